"""Several agents: who gets which reward, who shares a policy, self-play, and using the result."""

import signal

import games
import numpy as np
import pytest
import tensorflow as tf
from inprocess import Solo, saved, settings_for

import a3c_ps
from a3c_ps.envs.sides import competes, sides_of
from a3c_ps.errors import UsageError
from a3c_ps.learning.game_actor import GameActor
from a3c_ps.learning.seats import Seats
from a3c_ps.ps.layout import member_versions

RAW = {"normalize_rewards": False, "input_norm": "scale", "envs_per_worker": 1, "agent": "ppo"}


def steps_by_team(env, **flags):
    """Returns each team's first steps: what it saw, its reward, and whether it terminated."""
    solo, found = Solo(env, t_max=6, **RAW | flags), {}
    teams = solo.agent.teams.values()
    seats = [Seats(team.settings, team.policy, solo) for team in teams]
    actor = GameActor(solo.settings, seats, solo)
    while len(found) < len(seats):
        number, rollout = actor.unroll()
        own = rollout.observations[:, 0, 0, 0], rollout.rewards[:, 0], rollout.terminal[:, 0]
        found.setdefault(number, sorted(set(zip(*(each.tolist() for each in own), strict=True))))
    return [found[number] for number in sorted(found)], solo


def test_a_turn_earns_all_that_comes_up_to_the_same_agents_next():
    steps, solo = steps_by_team("games:Script", policies="separate")
    assert steps == [[(0, 1, False), (1, 2 + 3, False), (3, 4, False)], [(2, 30 + 40, True)]]
    assert solo.episodes[0] == (55, 4)
    assert solo.episodes[0].info == {"return/first": 10, "return/second": 100}


def test_our_own_time_limit_cuts_every_agents_episode():
    steps, solo = steps_by_team("games:Script", policies="separate", max_episode_steps=3)
    assert steps == [[(0, 1, False), (1, 2 + 3, False)], [(2, 30, False)]]
    assert solo.episodes[0] == (33, 3)


def test_agents_may_leave_and_join_and_a_step_is_one_agents_action():
    steps, solo = steps_by_team("games:Relay")
    assert steps == [[(0, 1, False), (1, 2, True)], [(1, 2, False), (2, 3, False), (3, 4, False)]]
    assert solo.episodes[0] == ((3 + 9) / 2, 5)


@pytest.mark.parametrize(
    ("env", "flags", "teams", "sides"),
    [
        ("games:Roles", {}, [["a", "b", "c"]], []),
        ("games:Roles", {"policies": "separate"}, [["a"], ["b"], ["c"]], []),
        ("games:Relay", {}, [["0"], ["1"]], []),
        ("games:Kuhn", {}, [["first", "second"]], [["first"], ["second"]]),
        ("classic/tictactoe-v3", {}, [["player_1", "player_2"]], [["player_1"], ["player_2"]]),
    ],
)
def test_teams_follow_from_spaces_and_sides_from_rewards(env, flags, teams, sides):
    settings = settings_for(env, **flags)
    assert (settings.environment.team_names(), settings.environment.side_names()) == (teams, sides)
    assert ("compete" in settings.validate()[-1]) == bool(sides)


def test_sides_hold_for_any_unit_and_origin():
    won, luck = np.random.default_rng(0).normal(size=(2, 40, 1))
    for unit, origin in ((1, 0), (1e-9, 0), (1e6, 1e7)):
        two_on_one = np.hstack([won, -won, won]) * unit + origin
        assert sides_of(two_on_one) == [[0, 2], [1]] and competes(two_on_one)
        assert not competes(np.hstack([won, luck]) * unit + origin)


@pytest.mark.parametrize(
    ("env", "flags", "said"),
    [
        ("games:Kuhn", {"agent": "dqn"}, "Use --agent=ppo or --agent=a3c"),
        ("games:Kuhn", {"lstm": True}, "--lstm is not for"),
        ("games:Kuhn", {"target_score": 5.0}, "share of wins"),
        ("games:Roles", {"opponents": "pool"}, "gain and lose together"),
        ("classic/tictactoe-v2", {}, "Did you mean classic/tictactoe-v3"),
        ("CartPole-v1", {"opponents": "pool"}, "are for games"),
    ],
)
def test_what_cannot_work_is_refused(env, flags, said):
    with pytest.raises(UsageError, match=said):
        settings_for(env, **flags)


@pytest.mark.learns
def test_a_team_learns_its_roles_and_only_the_critic_sees_the_state(tmp_path):
    solo = Solo("games:Roles", 4000, agent="a3c").train()
    policy = solo.agent.teams["team_0/"].policy
    low, high = (
        policy(np.float32([[[1, 0, 0, 0.5, 0.5, state]]]), policy.initial_state(1))
        for state in (0, 1)
    )
    assert (low.outputs == high.outputs).all() and low.values != high.values
    run, seen = saved(solo, tmp_path / "run"), np.float32([0.3, 0.6])
    assert a3c_ps.evaluate(run, 10, greedy=True).details["info/return/b"] == 3
    assert [a3c_ps.load_policy(run, agent=n, greedy=True).act(seen) for n in "abc"] == [0, 1, 2]
    model = tf.saved_model.load(a3c_ps.export(run, agent="c"))
    exported = model.act(observations=seen[None, None])
    logits = a3c_ps.load_policy(run, agent="c").outputs(seen)["logits"]
    np.testing.assert_allclose(exported["logits"][0], logits, atol=1e-4)
    with pytest.raises(UsageError, match="a, b, c"):
        a3c_ps.load_policy(run)


@pytest.mark.learns
def test_self_play_learns_nim_and_beats_an_untrained_run(tmp_path):
    quick = {"batch_size": 128, "update_epochs": 6, "average_decay": 0.9}
    solo = Solo("games:Nim", 12_000, agent="ppo", workers=1, pool_size=3, **quick).train()
    assert sorted(member_versions("pool", solo.store.read()).values()) == [3, 4, 5]
    assert [each["rating"] for each in solo.metrics if "rating" in each][-1] > 30
    run = saved(solo, tmp_path / "run")
    assert a3c_ps.evaluate(run, 100, opponent="random").details["win_rate"] > 0.8
    other = saved(Solo("games:Nim", agent="a3c", policies="separate"), tmp_path / "other")
    assert a3c_ps.evaluate(other, 100, opponent=run).details["loss_rate"] > 0.8
    policy = a3c_ps.load_policy(run, agent="first", greedy=True)
    mask = {"action_mask": np.ones(3, np.int8)}
    assert [policy.act(np.eye(10)[stones], mask) for stones in (5, 6, 7)] == [0, 1, 2]


@pytest.mark.slow
def test_a_rival_meets_the_average_policy_without_its_unlikely_moves(tmp_path):
    solo = Solo("games:Nim", agent="ppo")
    tensors = solo.store.read()
    (bias,) = (n for n, v in tensors.items() if n.startswith("averages/") and v.shape == (3,))
    solo.store.write(tensors | {bias: np.log(np.float32([0.6, 0.36, 0.04]))})
    run, seen, mask = saved(solo, tmp_path / "run"), np.eye(10, dtype="f")[5], np.ones(3, np.int8)
    outputs = a3c_ps.load_policy(run, agent="first").outputs(seen, {"action_mask": mask})
    assert outputs["probabilities"] == pytest.approx([0.625, 0.375, 0], abs=0.01)
    model = tf.saved_model.load(a3c_ps.export(run, agent="first"))
    exported = model.act(observations=seen[None, None], action_mask=mask[None].astype("f"))
    np.testing.assert_allclose(exported["logits"][0], outputs["logits"], atol=1e-4)


def test_uniform_play_has_kuhn_pokers_known_exploitability():
    assert games.kuhn_exploitability(lambda card, history: 0.5) == pytest.approx(0.458, abs=1e-3)


@pytest.mark.cluster
def test_the_pool_and_the_ratings_outlive_the_chief_and_the_ps(lab):
    flags = ("--agent=ppo", "--env=games:Nim", "--workers=1", "--checkpoint_every=1")
    program = lab.start("launch", lab.logdir, *flags, "--eval_episodes=10")

    def saved_pool():
        checkpoint = lab.checkpoint()
        return member_versions("pool", checkpoint.tensors) if checkpoint else {}

    program.until(lambda: len(saved_pool()) > 2, "a pool")
    lab.send(signal.SIGKILL, "chief")
    lab.until(lambda: lab.events("adopt"), "the next chief")
    before, pool = lab.checkpoint(), saved_pool()
    lab.send(signal.SIGKILL, "ps")
    lab.until(lambda: lab.events("load")[1:], "the restore")
    lab.until(lambda: lab.status()["steps"] > lab.events("load")[-1]["steps"], "more steps")
    lab.stop(program)
    after = lab.checkpoint()
    assert pool.items() <= saved_pool().items()
    ratings = [each.tensors["tables/ratings"] for each in (before, after)]
    assert (ratings[1][list(pool), 0] == ratings[0][list(pool), 0]).all()
    assert ratings[1][-1, 3] >= ratings[0][-1, 3] > 0 and after.progress.rating is not None
    assert "rating" in program.stdout and "wins" in program.stdout
    assert "play/" in lab.run("play", lab.logdir).stdout
