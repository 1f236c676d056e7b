"""PPO, and the options that it shares with A3C."""

import signal

import numpy as np
import pytest
from harness import until
from inprocess import Solo
from toys import Chain

from a3c_ps.agents.a3c.agent import Learner as A3CLearner
from a3c_ps.agents.ppo.agent import ExplorationOffsets, Learner
from a3c_ps.agents.ppo.samplers import make_sampler
from a3c_ps.agents.pseudo_counts import COUNTS, CountBonus

QUICK = {"discount": 0.5, "t_max": 16, "batch_size": 128, "learning_rate": 0.005}


@pytest.mark.parametrize(
    "flags",
    [
        {"trust_region": True, "clip_value": True},
        {"sampling": "episode", "replay_ratio": 3},
        {"sampling": "window", "window_size": 8, "window_floor": 1.0, "window_draws": 3},
    ],
    ids=str,
)
def test_every_way_to_sample_learns_the_values_of_a_chain(flags):
    # Rollouts that end within a game, and a low lambda, make the targets lean on the bootstrap.
    chain = {
        "discount": 0.8,
        "gae_lambda": 0.5,
        "t_max": 3,
        "envs_per_worker": 32,
        "update_epochs": 3,
    }
    steady = {"learning_rate": 0.003, "learning_rate_schedule": "linear", "batch_size": 64}
    job = Solo(
        "toys:Chain-v0", 4000, agent="ppo", reward_scale=1.0, **chain | steady | flags
    ).train()
    assert job.score(40) > 0.8  # Chance is 1 in 16.
    policy = job.agent.policy
    _, values, _ = policy(Chain.states[:, None], policy.initial_state(4))
    np.testing.assert_allclose(values, Chain.values(0.8), atol=0.12)


@pytest.mark.parametrize("env", ["toys:Aim-v0", "toys:Pair-v0"])
@pytest.mark.parametrize(
    "flags",
    [{"agent": "ppo", "trust_region": True, **QUICK}, {"vtrace": True, "t_max": 4, "discount": 0}],
    ids=["ppo", "a3c"],
)
def test_continuous_and_multiple_actions_are_learnt(env, flags):
    job = Solo(env, 10_000, **flags | {"learning_rate": 0.02, "reward_scale": 1.0})
    assert job.train().score(40) > 6  # Chance is 1.7 at most.


def test_ppo_with_an_lstm_remembers():
    flags = QUICK | {"discount": 0.99, "reward_scale": 1.0, "update_epochs": 3}
    assert Solo("toys:Memory-v0", 10_000, agent="ppo", lstm=True, **flags).train().score() > 0.9


@pytest.mark.parametrize(
    "flags", [{}, {"lstm": True}, {"sampling": "episode"}, {"sampling": "window"}], ids=str
)
def test_samples_still_belong_to_their_observations(flags):
    """With unchanged weights, the learner must find every ratio at 1 and every value as it was."""
    shape = {"envs_per_worker": 4, "batch_size": 16, "frame_stack": 3, "update_epochs": 2}
    job = Solo("toys:Match-v0", agent="ppo", standardize_advantages=False, **shape, **flags)
    actor, policy = job.actor()
    policy.weights.load(job.random.normal(size=job.pull("policy").size).astype("float32") / 4)
    sampler, learner = make_sampler(job.settings, job.random), Learner(job.settings, policy, None)
    batches = [batch for _ in range(2) for batch in sampler.batches(actor.unroll(16))]
    expected = {"rollout": 2 * 128 // 16, "episode": 5 * 4 * 22 // 16}.get(job.settings.sampling)
    assert len(batches) == expected if expected else len(batches) > 8
    for batch in batches:
        _, metrics = learner.gradient(batch, 0, 0.2)
        assert metrics["divergence"] == pytest.approx(0, abs=1e-6)
        assert metrics["value_loss"] == pytest.approx(
            np.mean(batch.samples.advantages**2), abs=1e-4
        )


def test_vtrace_is_plain_a3c_until_the_weights_move():
    plain, corrected = Solo("toys:Match-v0"), Solo("toys:Match-v0", vtrace=True)
    actor, policy = plain.actor()
    rollout = actor.unroll(12)

    def gradient(job):
        learner = A3CLearner(job.settings, policy)
        learner.accumulate(rollout, 0)
        return learner.take()

    np.testing.assert_allclose(gradient(plain), gradient(corrected), atol=1e-5)
    policy.weights.write({"logits/bias": np.float32([3, 0, 0])})
    assert np.abs(gradient(plain) - gradient(corrected)).max() > 1e-2


def test_the_average_starts_as_a_copy_and_moves_with_every_update():
    job = Solo("toys:Match-v0", agent="ppo", trust_region=True, optimizer="sgd", average_decay=0.9)
    first = job.pull("policy")
    np.testing.assert_array_equal(job.pull_average("policy"), first)
    for _ in range(2):
        job.push("policy", np.ones((1, first.size), np.float32), 1.0)
    np.testing.assert_allclose(job.pull_average("policy"), first - 0.29, atol=1e-5)


def test_two_workers_counts_add_up():
    job = Solo("toys:Lamp-v0", pseudo_counts=True, count_size=6, count_sync_steps=4)
    first, second = CountBonus(job.settings, job), CountBonus(job.settings, job)
    dark, light = np.zeros((2, 42, 42), np.uint8), np.full((2, 42, 42), 9, np.uint8)
    assert first(dark) == pytest.approx([0.5, 0.5])
    for bonus, frames in ((second, light), (first, dark), (second, light)):
        bonus(frames)
    assert (job.store.tables[COUNTS].read()[:, [0, 9]] == 4).all()
    assert second(dark).max() < 0.5  # It has never seen that frame itself.


def test_the_bonus_is_learnt_from_and_never_scored():
    job = Solo("toys:Lamp-v0", pseudo_counts=True, envs_per_worker=1)
    rollout = job.actor()[0].unroll(10)
    bonuses = (rollout.rewards - rollout.rewarded).ravel()
    assert (bonuses[:-1] > 0).all()
    assert bonuses[-1] == 0
    assert job.episodes == [(rollout.rewarded.sum(), 10)]


@pytest.mark.parametrize(
    ("flags", "expected"), [({}, [2] * 5), ({"eval_stuck_steps": 3}, [2, 2, 1, 1, 1])]
)
def test_greedy_evaluation_and_its_way_out_of_idling(flags, expected):
    job = Solo("toys:Match-v0", agent="ppo", eval_greedy=True, **flags)
    policy = job.agent.inference_policy()
    policy.load(job.first | {"weights/policy/logits/bias": np.float32([0, 0, 1])})
    policy.reset(1)
    observations = np.zeros((1, 1, 3), np.float32)
    assert [policy.act(observations, job.random)[0, 0] for _ in range(5)] == expected


def test_on_a_cluster_it_learns_and_its_average_and_counts_survive_a_restart(lab):
    task = ("--agent=ppo", "--env=toys:Lamp-v0", "--frame_stack=1", "--discount=0.5", "--t_max=8")
    extras = ("--trust_region", "--pseudo_counts", "--count_sync_steps=128", "--eval_every=0")
    lab.run("launch", lab.logdir, *task, *extras, "--ps=2", "--workers=2", "--target_score=9")
    before = lab.checkpoint()
    lab.run(
        "train",
        lab.logdir,
        "--workers=1",
        "--target_score=99",
        f"--max_steps={before.progress.steps + 1}",
    )
    after = lab.checkpoint()
    counted = [each.tensors["tables/pixel_counts"][0].sum() for each in (before, after)]
    assert counted[0] >= before.progress.steps
    assert counted[1] == counted[0] + 128
    average, weights = "averages/policy/logits/kernel", "weights/policy/logits/kernel"
    moved = 0.99 * before.tensors[average] + 0.01 * after.tensors[weights]
    np.testing.assert_allclose(after.tensors[average], moved, atol=1e-6)
    assert np.abs(after.tensors[average] - after.tensors[weights]).max() > 1e-3


def test_a_running_cluster_takes_edits_and_shrugs_off_bad_ones(lab):
    program = lab.launch("--agent=ppo", "--sampling=episode", "--batch_size=16", workers=1)
    worker, path = lab.row("worker")["pid"], lab.folder.live_flags

    def in_force(name, value):
        until(lambda: lab.rows("metrics")[-1].get(name) == pytest.approx(value), f"{name} {value}")

    path.write_text(path.read_text().replace("--clip_range=0.2", "--clip_range=0.05"))
    in_force("clip_range", 0.05)
    for text, warning in (
        ("--entropy_cost=lots", "must be a number"),
        ("--seed=3", "cannot change"),
    ):
        path.write_text(f"--clip_range=0.9\n{text}\n")
        program.says(warning)
    path.write_bytes("--learning_rate_schedule=0:0.5\r\n".encode("utf-16"))
    in_force("learning_rate", 0.005)
    in_force("clip_range", 0.05)
    assert lab.row("worker")["pid"] == worker
    assert lab.folder.read_config().settings.clip_range == 0.05
    assert len(lab.events("change")) == 2
    program.signal(signal.SIGTERM)
    program.wait()

    path.write_text("--clip_range=0.3\n--entropy_cost=0.3\n")  # While it is stopped; a flag wins.
    resumed = lab.run("train", lab.logdir, "--entropy_cost=0.1", "--max_steps=1")
    assert "clip_range 0.05 -> 0.3" in resumed.stderr
    assert "--entropy_cost=0.1\n" in path.read_text()


def test_whims_find_a_reward_that_dithering_does_not():
    given = {
        "agent": "ppo",
        "envs_per_worker": 8,
        "t_max": 32,
        "update_epochs": 2,
        "learning_rate": 0.02,
    }
    offsets, dithering = (
        Solo(
            "toys:Road-v0", 8000, steps_without_reward=steps, exploration_offset_steps=60, **given
        ).train()
        for steps in (200, 0)
    )
    assert offsets.score(20) > 0.8
    assert not any(episode.score for episode in dithering.episodes)


def test_whims_begin_only_after_a_drought_and_pass():
    offsets, random, logits = (
        ExplorationOffsets(8, 2.0, 1000),
        np.random.default_rng(0),
        np.zeros((2, 3)),
    )
    seen = []
    for reward in [0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1]:
        seen.append(offsets.apply(logits, random))
        offsets.observe(np.array([reward, 0]))
    assert [bool(each.any()) for each in seen] == [False] * 8 + [True] * 4 + [False]
    assert (seen[8] == seen[11]).all() and (seen[8][0] != seen[8][1]).all()
