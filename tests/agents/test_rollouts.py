"""The rollouts that A3C and PPO learn from."""

import numpy as np
import pytest
import tensorflow as tf
from inprocess import Solo


@pytest.mark.slow
@pytest.mark.parametrize("shared_torso", [True, False])
def test_the_learner_sees_what_the_recurrent_actor_saw(shared_torso):
    solo = Solo("toys:Memory-v0", lstm=True, envs_per_worker=3, shared_torso=shared_torso)
    actor, policy = solo.actor()
    actor.unroll(3)
    rollout = actor.unroll(7)  # Starts within an episode, and crosses two ends.
    assert rollout.first_state.any()
    arguments = (rollout.observations, rollout.first_state, rollout.ended)
    values = policy.model.unroll(*map(tf.constant, arguments)).values
    np.testing.assert_allclose(values, rollout.values.ravel(), atol=1e-5)


@pytest.mark.slow
def test_a_time_limit_bootstraps_from_the_final_state():
    solo = Solo("toys:ThreeLives-v0", envs_per_worker=1, max_episode_steps=3)
    actor, policy = solo.actor()
    rollout = actor.unroll(4)
    final = policy(np.full((1, 1, 1), 3, np.float32), policy.initial_state(1)).values[0]
    assert rollout.next_values[2, 0] == pytest.approx(final, abs=1e-6) != rollout.values[3, 0]
    assert (rollout.ended[2, 0], rollout.terminal[2, 0]) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(("life_loss", "terminals"), [(True, [1, 3, 5]), (False, [5])])
def test_three_lives_are_three_returns_and_one_episode(life_loss, terminals):
    flags = {"envs_per_worker": 1, "clip_rewards": True, "normalize_rewards": False}
    solo = Solo("toys:ThreeLives-v0", life_loss=life_loss, **flags)
    rollout = solo.actor()[0].unroll(6)
    assert np.flatnonzero(rollout.terminal).tolist() == terminals
    assert rollout.observations.ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert rollout.rewards.ravel().tolist() == [1] * 6
    assert solo.episodes == [(30, 6)]


@pytest.mark.slow
def test_reference_rollouts_stop_at_an_end():
    actor, _ = Solo("toys:ThreeLives-v0", life_loss=True, envs_per_worker=1).actor()
    assert len(actor.unroll(5, stop_at_end=True).actions) == 2


@pytest.mark.slow
def test_values_that_are_computed_after_a_rollout_are_those_of_its_steps():
    solo = Solo("CartPole-v1", agent="ppo", frame_stack=2)  # NumPy does not act on a stack.
    rollout, policy = solo.actor()[0].unroll(20), solo.agent.policy
    steps = [policy(seen, rollout.first_state) for seen in rollout.observations]
    np.testing.assert_allclose(rollout.outputs, [step.outputs for step in steps], atol=1e-5)
    np.testing.assert_allclose(rollout.values, [step.values for step in steps], atol=1e-5)
