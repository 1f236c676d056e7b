from statistics import NormalDist

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from a3c_ps.agents.ppo.samplers import RewardWindow
from a3c_ps.agents.pseudo_counts import PixelCounts, count_bonus
from a3c_ps.envs.base import ContinuousActions, DiscreteActions
from a3c_ps.rl import losses
from a3c_ps.rl.distributions import distribution
from a3c_ps.rl.gradients import clip_by_average_norm, clip_by_norm
from a3c_ps.rl.returns import generalized_advantages, standardize, vtrace


def column(*values):
    return np.array(values)[:, None]


def worked_example(gae_lambda, terminal):
    discounts = column(0.9, 0.9, 0 if terminal else 0.9)
    values, next_values = column(0.5, 1, 1.5), column(1, 1.5, 2)
    ends = column(False, False, terminal)
    return generalized_advantages(column(1, 0, 2), discounts, values, next_values, ends, gae_lambda)


@pytest.mark.parametrize(
    ("gae_lambda", "terminal", "advantages", "targets"),
    [
        (1.0, False, (3.578, 2.42, 2.3), (4.078, 3.42, 3.8)),
        (1.0, True, (2.12, 0.8, 0.5), (2.62, 1.8, 2.0)),
        (0.8, False, (2.84432, 2.006, 2.3), (3.34432, 3.006, 3.8)),
        (0.8, True, (1.9112, 0.71, 0.5), (2.4112, 1.71, 2.0)),
    ],
)
def test_worked_returns(gae_lambda, terminal, advantages, targets):
    result = worked_example(gae_lambda, terminal)
    assert result.advantages[:, 0] == pytest.approx(advantages, abs=1e-5)
    assert result.targets[:, 0] == pytest.approx(targets, abs=1e-5)


def test_worked_standardization():
    advantages = standardize(worked_example(0.8, True).advantages)
    assert advantages[:, 0] == pytest.approx((1.400702, -0.531456, -0.869246), abs=1e-5)
    assert standardize(np.array([3.0])) == [0]


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.integers(0, 2**32), st.integers(1, 9), st.floats(0, 1))
def test_advantages_equal_the_sum_of_discounted_errors(seed, length, gae_lambda):
    random = np.random.default_rng(seed)
    rewards, values, next_values = random.normal(size=(3, length, 2))
    terminal, ends = random.random((2, length, 2)) < 0.2
    discounts = 0.9 * ~terminal
    errors = rewards + discounts * next_values - values
    expected = np.zeros_like(errors)
    for start, game in np.ndindex(errors.shape):
        for t in range(start, length):
            expected[start, game] += (0.9 * gae_lambda) ** (t - start) * errors[t, game]
            if terminal[t, game] or ends[t, game]:
                break
    result = generalized_advantages(rewards, discounts, values, next_values, ends, gae_lambda)
    np.testing.assert_allclose(result.advantages, expected, atol=1e-9)


def test_shapes_that_would_broadcast_are_refused():
    row = np.zeros((3, 2))
    with pytest.raises(ValueError, match="shapes"):
        generalized_advantages(row, row[:, :1], row, row, row, 1)
    with pytest.raises(ValueError, match="incompatible"):
        losses.value_loss(tf.zeros(2), tf.zeros((2, 1)))


@pytest.mark.parametrize("epsilon", [0, 1e-8])
def test_worked_loss_and_where_its_gradients_go(epsilon):
    inputs = [tf.math.log([[0.5, 0.25, 0.25]]), *map(tf.constant, ([1.0], [2.0], [3.0]))]
    logits, values, advantages, targets = inputs
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        policy = distribution(DiscreteActions((3,)), logits, epsilon)
        policy_loss = losses.policy_gradient_loss(policy, tf.constant([[1]]), advantages)
        value_loss = losses.value_loss(values, targets)
    assert policy.entropy().numpy() == pytest.approx([1.039721], abs=1e-5)
    total = policy_loss + 0.5 * value_loss - 0.01 * policy.entropy()
    assert total.numpy() == pytest.approx([4.762192], abs=1e-5)

    of_policy, of_value = tape.gradient(policy_loss, inputs), tape.gradient(value_loss, inputs)
    assert of_policy[0].numpy()[0] == pytest.approx([1, -1.5, 0.5], abs=1e-5)
    assert of_value[1].numpy() == pytest.approx([-4])
    assert [g is None for g in of_policy] == [False, True, True, True]
    assert [g is None for g in of_value] == [True, False, True, True]


@pytest.mark.parametrize(("limit", "expected"), [(1, (0.6, 0.8)), (9, (3, 4)), (0, (3, 4))])
def test_clipping(limit, expected):
    gradient = np.array([3, 4], np.float32)
    clipped, norm = clip_by_norm(gradient, limit)
    assert (clipped, norm) == (pytest.approx(expected), 5)
    rows, norm = clip_by_norm(np.stack([gradient, 0 * gradient]), limit)
    assert (rows.tolist(), norm) == ([clipped.tolist(), [0, 0]], 5)


def test_samples_follow_the_probabilities():
    logits = np.log(np.tile([0.7, 0.2, 0.1], (20_000, 1)))
    counts = np.bincount(DiscreteActions((3,)).sample(logits, np.random.default_rng(0))[:, 0])
    assert counts / 20_000 == pytest.approx([0.7, 0.2, 0.1], abs=0.01)


@pytest.mark.parametrize(
    ("ratios", "advantages", "targets"),
    [
        ((2, 0.5, 0.8), (2.3027, 1.003, 1.84), (2.8027, 2.003, 3.34)),
        ((1, 1, 1), (3.578, 2.42, 2.3), (4.078, 3.42, 3.8)),
    ],
)
def test_worked_vtrace(ratios, advantages, targets):
    steps = (column(1, 0, 2), column(0.9, 0.9, 0.9), column(0.5, 1, 1.5), column(1, 1.5, 2))
    result = vtrace(*steps, column(False, False, False), column(*ratios))
    assert result.advantages[:, 0] == pytest.approx(advantages, abs=1e-5)
    assert result.targets[:, 0] == pytest.approx(targets, abs=1e-5)


def test_worked_trust_region_in_one_batch():
    logits = tf.math.log([[0.5, 0.25, 0.25]] * 3)
    average_logits = tf.math.log([[0.25, 0.5, 0.25]] * 3)
    actions, advantages = tf.ones((3, 1), tf.int32), tf.constant([-1.0, 1, 1])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([logits, average_logits, advantages])
        policy, average = (distribution(DiscreteActions((3,)), x) for x in (logits, average_logits))
        old = tf.math.log([0.25, 0.25, 0.2])
        surrogate = losses.clipped_surrogate(policy.log_probability(actions), old, advantages, 0.1)
        loss = losses.trust_region_loss(policy, average, actions, surrogate.slope, 1.0)
    gradient, *leaks = tape.gradient(loss, [logits, average_logits, advantages])
    expected = np.array([(-0.166667, 0.416667, -0.25), (0.5, -0.75, 0.25), (0, 0, 0)])
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
    assert leaks == [None, None]
    # Where the region does not bind, this is plain PPO.
    np.testing.assert_allclose(
        -tape.gradient(surrogate.objective, logits)[1:], expected[1:], 0, 1e-5
    )


def test_the_gaussian_against_its_formulas():
    outputs, other = tf.constant([[0.5, -1, 0.2, -0.3]]), tf.constant([[0.1, 0.4, -0.5, 0.6]])
    actions = tf.constant([[1.0, -2.0]])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(outputs)
        policy = distribution(ContinuousActions(2), outputs)
        log_probability = policy.log_probability(actions)
        (mean, log), (other_mean, other_log) = tf.split(outputs, 2, 1), tf.split(other, 2, 1)
        square = tf.exp(2 * other_log) + (other_mean - mean) ** 2
        divergence = log - other_log + square / (2 * tf.exp(2 * log))
    parts = (NormalDist(0.5, np.exp(0.2)).pdf(1), NormalDist(-1, np.exp(-0.3)).pdf(-2))
    assert log_probability.numpy() == pytest.approx([np.log(parts).sum()], abs=1e-5)
    assert policy.entropy().numpy() == pytest.approx([2 * 1.418939 - 0.1], abs=1e-5)
    np.testing.assert_allclose(policy.score(actions), tape.gradient(log_probability, outputs), 1e-5)
    away = policy.kl_gradient(distribution(ContinuousActions(2), other))
    np.testing.assert_allclose(away, tape.gradient(divergence, outputs), 1e-4)


def test_worked_value_clip_and_average_norm_clip():
    loss = losses.clipped_value_loss(*map(tf.constant, ([1.5], [1.0], [2.0])), 0.1)
    assert loss.numpy() / 2 == pytest.approx([0.405])
    gradient = np.array([3, 4, 0, 0, 0.05], np.float32)
    assert clip_by_average_norm(gradient, [4, 1], 0.1) == pytest.approx([0.24, 0.32, 0, 0, 0.05])


def test_worked_pseudo_counts():
    model = PixelCounts(np.zeros((2, 2), np.int64))
    frames = np.array([(0, 0), (0, 0), (0, 1), (0, 0), (1, 1), (0, 1)])
    counts = np.concatenate([model.observe(frame[None]) for frame in frames])
    assert counts == pytest.approx([0, 1, 0, 2, 0, 1.931034], abs=1e-5)
    bonuses = count_bonus(counts, 0.05, 0.01)[[0, 3, 5]]
    assert bonuses == pytest.approx([0.5, 0.035267, 0.035888], abs=1e-5)
    assert model.unshared.tolist() == [[5, 1], [3, 3]]


def test_pseudo_counts_survive_many_pixels_and_frames():
    table = np.zeros((1764, 2), np.int64)
    table[:, 0], table[0] = 10**8, (10**8 - 1000, 1000)
    rare = np.zeros((1, 1764), int)
    rare[0, 0] = 1
    assert PixelCounts(table).observe(rare) == pytest.approx([1000], rel=1e-4)


def test_worked_window():
    window = RewardWindow(4, trace=0.9 * 0.8, floor=0.01, decay=0.99)
    for error, rewarded in zip((1.4, 0.35, 2.3), (False, False, True), strict=True):
        window.add(error, rewarded)
    assert window.priorities == pytest.approx([0.9901, 1.0, 1.01, 0.01])
    assert window.weights(np.arange(3)) == pytest.approx([0.0101, 0.01, 0.009901], abs=1e-5)
    assert window.advantages[:3] == pytest.approx([2.84432, 2.006, 2.3])
    window.retire_oldest()
    assert set(window.draw(2000, np.random.default_rng(0))) == {1, 2}
