"""SAC: its arithmetic, what it learns, its pace, and its replay on a cluster."""

import signal

import numpy as np
import pytest
import reachers
import tensorflow as tf
from inprocess import Solo, saved, settings_for
from scipy import stats

import a3c_ps
from a3c_ps.agents.sac.batches import in_hindsight
from a3c_ps.envs.factory import spec_of
from a3c_ps.envs.goals import ACHIEVED, DESIRED, Goals
from a3c_ps.envs.spec import Trajectory
from a3c_ps.errors import UsageError
from a3c_ps.learning.replay import Replay, rows_of
from a3c_ps.rl.distributions import squashed_sample
from a3c_ps.rl.losses import projected

ECHO, REACH = "reachers:Echo", "reachers:Reach-v0"
SMALL = {"agent": "sac", "workers": 1, "dense_sizes": "32,32", "batch_size": 64, "warm_up": 200}


def test_a_projection_keeps_the_mean_within_the_atoms():
    points, chances = tf.constant([[-0.25, 0.5, 9.0]]), tf.constant([[0.4, 0.4, 0.2]])
    shares = projected(points, chances, tf.constant([-1.0, 0.0, 1.0]))
    np.testing.assert_allclose(shares, [[0.1, 0.5, 0.4]], atol=1e-6)


def test_a_squashed_sample_has_the_density_of_its_tanh():
    actions, logs = squashed_sample(tf.constant([[0.3, -1.0]]), tf.constant([[1.5]]))
    drawn = 0.3 + np.exp(-1) * 1.5
    assert actions.numpy().item() == pytest.approx(np.tanh(drawn))
    density = stats.norm.pdf(drawn, 0.3, np.exp(-1)) * np.cosh(drawn) ** 2
    assert logs.numpy().item() == pytest.approx(np.log(density), abs=1e-5)


@pytest.mark.learns
def test_it_learns_at_its_pace_and_is_used_afterwards(tmp_path):
    solo = Solo(ECHO, 1400, **SMALL, steps_per_update=3.2, discount=0.5, average_decay=0.9).train()
    assert solo.updates == pytest.approx((solo.steps - 200) / 3.2, abs=16)
    run = saved(solo, tmp_path / "run")
    assert a3c_ps.evaluate(run, 20).mean > 4.3
    policy, shown = a3c_ps.load_policy(run), np.float32([13])
    model = tf.saved_model.load(a3c_ps.export(run))
    exported = model.act(observations=shown[None, None])
    assert exported["actions"].numpy()[0] == pytest.approx(policy.act(shown), abs=1e-4)
    assert policy.act(shown) == pytest.approx(13, abs=0.25)
    heir = Solo(ECHO, 100, agent="sac", workers=1, init_from=run).train()
    assert heir.score() > 3 > np.mean([each.score for each in solo.episodes[:20]])


@pytest.mark.parametrize(("workers", "ratio"), [(1, 0.25), (16, 3.0)])
@pytest.mark.slow
def test_updates_keep_pace_with_steps(workers, ratio):
    solo = Solo(ECHO, 80, **SMALL | {"workers": workers, "warm_up": 0}, steps_per_update=ratio)
    solo.live_workers = workers
    assert solo.train().updates == pytest.approx(solo.steps / ratio, rel=0.15)


@pytest.mark.slow
@pytest.mark.extended
def test_units_and_origins_change_nothing():
    def changes(**units):
        solo = Solo("reachers:Rescaled", 260, env_kwargs=repr(units), optimizer="sgd", **SMALL)
        return np.array(solo.train().gradients)

    plain = changes()
    assert np.abs(plain).max() > 1e-4
    moved = changes(unit=2.0**-200, origin=2.0**-180, reward=2.0**600)
    np.testing.assert_allclose(moved, plain, atol=1e-6)


@pytest.mark.learns
def test_hindsight_finds_goals_that_chance_does_not():
    solo = Solo(REACH, 2400, **SMALL | {"dense_sizes": "64,64", "batch_size": 128}).train()
    successes = [each.info["is_success"] for each in solo.episodes]
    assert np.mean(successes[:20]) == 0 and np.mean(successes[-40:]) > 0.6


def test_a_relabelled_step_is_paid_for_a_goal_that_its_episode_reached_later():
    environment = settings_for(REACH, agent="sac").environment
    goals, spec = Goals(reachers.Reach(), environment), spec_of(environment)
    places = np.arange(6.0)[:, None].repeat(4, 1)
    frames = np.hstack([places, places, np.full((6, 4), -9)])
    replay, random = Replay(50, spec, 0.9, knows_futures=True), np.random.default_rng(0)
    replay.extend(rows_of(Trajectory(frames, np.zeros((5, 4)), np.full(5, -1.5)), spec))
    batch = in_hindsight(replay, replay.sample(300, random), goals, random)
    reached, goal = (goals.read(name, batch.following[:, -1])[:, 0] for name in (ACHIEVED, DESIRED))
    assert (goals.read(DESIRED, batch.observations[:, -1])[:, 0] == goal).all()
    assert set(goal - reached) == {0, 1, 2, 3, 4}
    assert (batch.rewards == np.where(goal == reached, -0.5, -1.5)).all()


@pytest.mark.parametrize(
    ("flags", "said", "discount"),
    [
        ({}, "Hindsight is on", 0.95),
        ({"env_kwargs": '{"bonus": 3}'}, "compute_reward gives -1 where a step pays 2", 0.99),
        ({"observation_keys": "observation,desired_goal"}, "No hindsight", 0.99),
    ],
)
def test_hindsight_is_on_only_where_its_rewards_are_the_tasks(flags, said, discount):
    settings = settings_for(REACH, agent="sac", **flags)
    assert said in settings.validate()[0]
    assert settings.discount == discount


def test_other_actions_are_refused_and_other_agents_point_here():
    with pytest.raises(UsageError, match="Use --agent=ppo, a3c or dqn"):
        settings_for("CartPole-v1", agent="sac")
    with pytest.raises(UsageError, match="two bounds"):
        settings_for("reachers:Unbounded", agent="sac")
    assert "--agent=sac" in settings_for(ECHO, agent="ppo").validate()[0]
    assert "--agent=sac" not in settings_for("reachers:Unbounded", agent="ppo").validate()[0]


@pytest.mark.cluster
def test_no_counted_step_is_lost_with_any_task(lab):
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    flags += ["--env_kwargs={'pause': 0.01}", "--steps_per_update=8", "--checkpoint_every=2"]
    program = lab.start("launch", lab.logdir, f"--env={ECHO}", "--eval_every=0", *flags)

    def goes_on():
        before = lab.status()["updates"]
        program.until(lambda: lab.status()["updates"] > before, "more updates")

    goes_on()
    lab.send(signal.SIGKILL, "worker")
    lab.send(signal.SIGKILL, "chief")
    lab.until(lambda: lab.events("adopt"), "the next chief")
    goes_on()
    lab.send(signal.SIGKILL, "ps")
    lab.until(lambda: lab.events("load")[1:], "the restore")
    lab.until(lambda: lab.status()["steps"] > lab.events("load")[-1]["steps"], "more steps")
    lab.stop(program)
    before, known = lab.checkpoint().progress, len(lab.rows("metrics"))
    lab.run("train", lab.logdir, "--workers=2", f"--max_steps={before.steps + 150}")
    sizes = [row["replay_size"] for row in lab.rows("metrics")[known:] if "replay_size" in row]
    assert before.steps < min(sizes) < before.steps + 400
    assert lab.checkpoint().progress.updates > before.updates
