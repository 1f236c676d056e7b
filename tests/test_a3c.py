"""The networks and the agent's loop, shown to learn on tasks whose answers are known."""

import numpy as np
import pytest
import tensorflow as tf
from inprocess import Solo, saved, settings_for

from a3c_ps.agents.a3c.agent import Learner
from a3c_ps.config.resolve import builtin_agents
from a3c_ps.envs.base import DiscreteActions, EnvSpec
from a3c_ps.networks.actor_critic import Policy
from a3c_ps.networks.config import ARCHITECTURES
from a3c_ps.networks.layers import input_statistics


@pytest.mark.parametrize(
    ("network", "side", "features"),
    [
        ("small", 42, 2592),
        ("nips", 84, 3872),
        ("nature", 84, 3136),
        ("tensorpack", 84, 6400),
        ("vgg", 128, 2048),
        ("linear", 84, 28224),
        ("mlp", 42, 7056),
    ],
)
def test_every_network_has_its_published_size_and_trains(network, side, features):
    given = {"envs_per_worker": 2, "t_max": 2, "initializer": "glorot", "colour": False}
    job = Solo("toys:Lamp-v0", 8, network=network, **given)
    assert job.agent.spec.shape == (4, side, side)
    shapes = job.agent.layout().groups["policy"].shapes
    assert shapes.get("dense_0/kernel", shapes["logits/kernel"])[0] == features
    convolutions = [shape for name, shape in shapes.items() if len(shape) == 4]
    if convolutions:
        assert ARCHITECTURES[network].output_side(side) ** 2 * convolutions[-1][3] == features
    after = job.train().store.read()
    learnt = [name for name in job.first if name.startswith("weights/")]
    assert all((after[name] != job.first[name]).any() for name in learnt)


def test_input_statistics_scale_by_what_moves():
    frames = np.zeros((4, 2, 2), np.uint8)
    frames[:, 0, 0] = 200  # A bright wall, which must not shrink the ball.
    frames[:, 1, 1] = (0, 8, 0, 8)
    statistics = input_statistics(frames)
    np.testing.assert_array_equal(statistics["input/mean"], [[200, 0], [0, 4]])
    np.testing.assert_allclose(statistics["input/scale"], 1 / 4)


def test_pixels_are_learnt_from():
    given = {"width": 14, "height": 14, "frame_stack": 1, "t_max": 2, "discount": 0.5}
    assert Solo("toys:Lamp-v0", 5000, **given).train().score(50) > 9


@pytest.mark.parametrize(
    ("agent", "preset"),
    [(name, preset) for name in ("a3c", "ppo") for preset in builtin_agents()[name].presets],
)
def test_every_preset_learns_and_runs_on_atari(agent, preset):
    # With one game and RMSProp, the higher rate can lock a wrong answer in.
    rate = 0.002 if agent == "a3c" and preset != "default" else 0.005
    job = Solo("toys:Match-v0", 6000, agent=agent, preset=preset, discount=0.5, learning_rate=rate)
    assert job.train().score(30) > 8
    short = {"envs_per_worker": 2, "max_episode_steps": 20}
    atari = Solo(
        builtin_agents()[agent].preset_env(preset), 100, agent=agent, preset=preset, **short
    ).train()
    name = "weights/policy/logits/kernel"
    assert (atari.store.read()[name] != atari.first[name]).any()


def test_only_the_lstm_remembers():
    flags = {"t_max": 8, "reward_scale": 1.0, "learning_rate": 0.005}
    assert Solo("toys:Memory-v0", 20_000, lstm=True, **flags).train().score(500) > 0.95
    assert Solo("toys:Memory-v0", 20_000, **flags).train().score(500) < 0.6


@pytest.mark.parametrize("shared_torso", [True, False])
def test_the_learner_sees_what_the_recurrent_actor_saw(shared_torso):
    job = Solo("toys:Memory-v0", lstm=True, envs_per_worker=3, shared_torso=shared_torso)
    actor, policy = job.actor()
    actor.unroll(3)
    rollout = actor.unroll(7)  # Starts within a game, and crosses two ends.
    assert rollout.first_state.any()
    arguments = (rollout.observations, rollout.first_state, rollout.ended)
    _, values = policy.model.unroll(*map(tf.constant, arguments))
    np.testing.assert_allclose(values, rollout.values.ravel(), atol=1e-5)


def test_the_value_looks_through_time_limits():
    job = Solo(
        "toys:Forever-v0", 40_000, discount=0.9, reward_scale=1.0, learning_rate=0.02
    ).train()
    policy = job.agent.policy
    value = policy(np.ones((1, 1, 1), np.float32), policy.initial_state(1)).values[0]
    assert value == pytest.approx(10, abs=0.3)  # It would be about 2 if the limit were an end.


def test_a_time_limit_bootstraps_from_the_final_state():
    job = Solo("toys:ThreeLives-v0", envs_per_worker=1, max_episode_steps=3)
    actor, policy = job.actor()
    rollout = actor.unroll(4)
    final = policy(np.full((1, 1, 1), 3, np.float32), policy.initial_state(1)).values[0]
    assert rollout.next_values[2, 0] == final != rollout.values[3, 0]
    assert (rollout.ended[2, 0], rollout.terminal[2, 0]) == (True, False)


@pytest.mark.parametrize(("life_loss", "terminals"), [(True, [1, 3, 5]), (False, [5])])
def test_three_lives_are_three_returns_and_one_game(life_loss, terminals):
    flags = {"envs_per_worker": 1, "clip_rewards": True, "reward_scale": 1.0}
    job = Solo("toys:ThreeLives-v0", life_loss=life_loss, **flags)
    rollout = job.actor()[0].unroll(6)
    assert np.flatnonzero(rollout.terminal).tolist() == terminals
    assert rollout.observations.ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert rollout.rewards.ravel().tolist() == [1] * 6
    assert job.episodes == [(30, 6)]


def test_reference_rollouts_stop_at_an_end():
    actor, _ = Solo("toys:ThreeLives-v0", envs_per_worker=1).actor()
    assert len(actor.unroll(5, stop_at_end=True).actions) == 2


def test_accumulated_and_separate_gradients_add_up():
    job = Solo("toys:Match-v0", shared_torso=True)
    actor, policy = job.actor()
    rollouts = [actor.unroll(4), actor.unroll(4)]

    def gradient(rollouts, **given):
        learner = Learner(settings_for("toys:Match-v0", **given), policy)
        for rollout in rollouts:
            learner.accumulate(rollout, 0.01)
        return learner.take()

    first, second = gradient(rollouts[:1]), gradient(rollouts[1:])
    close = {"atol": 1e-5, "rtol": 1e-4}
    both = gradient(rollouts, rollouts_per_update=2)
    np.testing.assert_allclose(both, (first + second) / 2, **close)
    np.testing.assert_allclose(gradient(rollouts[:1], loss_reduction="sum"), first * 64, **close)
    apart = gradient(rollouts[:1], separate_optimizers=True)
    assert len(apart) == 2
    np.testing.assert_allclose(apart.sum(axis=0), first[0], **close)


@pytest.mark.parametrize(
    "given", [{"columns": True}, {"lstm": True, "shared_torso": False, "separate_optimizers": True}]
)
def test_reused_activations_give_the_same_gradient(tmp_path, given):
    given = given | {"width": 12, "height": 12, "envs_per_worker": 3, "t_max": 12, "lstm_size": 8}
    if given.pop("columns", False):
        given["columns"] = saved(Solo("toys:Lamp-v0", 1, **given).train(), tmp_path / "source")
    reused, afresh = (
        Solo("toys:Lamp-v0", 1, reuse_activations=reuse, **given).train() for reuse in (True, False)
    )
    assert np.count_nonzero(afresh.gradients[0]) > 500
    np.testing.assert_allclose(reused.gradients, afresh.gradients, rtol=1e-3, atol=1e-6)


def test_the_loop_accumulates_clips_and_follows_its_schedules():
    flags = {"envs_per_worker": 2, "t_max": 5, "rollouts_per_update": 2, "clip_norm": 1e-3}
    schedules = {"learning_rate_schedule": "linear", "entropy_schedule": "0:1,0.5:0"}
    job = Solo("toys:Match-v0", 80, learning_rate=0.4, entropy_cost=0.2, **flags, **schedules)
    pushes = [metrics for metrics in job.train().metrics if "learning_rate" in metrics]
    assert [metrics["learning_rate"] for metrics in pushes] == pytest.approx([0.4, 0.3, 0.2, 0.1])
    assert [metrics["entropy_cost"] for metrics in pushes] == pytest.approx([0.2, 0.1, 0, 0])
    assert [np.linalg.norm(g) for g in job.gradients] == pytest.approx([1e-3] * 4)


def test_first_weights_depend_on_the_seed_alone():
    def kernel(seed):
        policy = Policy(
            settings_for("CartPole-v1"),
            EnvSpec((1, 4), DiscreteActions((2,))),
            np.random.default_rng(seed),
        )
        return policy.weights.read()["dense_0/kernel"]

    assert (kernel(1) == kernel(1)).all()
    assert (kernel(1) != kernel(2)).all()
