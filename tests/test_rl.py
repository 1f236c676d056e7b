import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from a3c_ps.rl.gradients import clip_by_norm
from a3c_ps.rl.losses import actor_critic_loss
from a3c_ps.rl.returns import generalized_advantages, standardize
from a3c_ps.rl.sampling import sample_categorical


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
        actor_critic_loss(tf.zeros((2, 3)), tf.zeros((2, 1)), *[tf.zeros(2)] * 3)


@pytest.mark.parametrize("epsilon", [0, 1e-8])
def test_worked_loss_and_where_its_gradients_go(epsilon):
    inputs = [tf.math.log([[0.5, 0.25, 0.25]]), *map(tf.constant, ([1.0], [2.0], [3.0]))]
    logits, values, advantages, targets = inputs
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        loss = actor_critic_loss(logits, values, tf.constant([1]), advantages, targets, epsilon)
    assert loss.entropy.numpy() == pytest.approx([1.039721], abs=1e-5)
    total = loss.policy + 0.5 * loss.value - 0.01 * loss.entropy
    assert total.numpy() == pytest.approx([4.762192], abs=1e-5)

    of_policy, of_value = tape.gradient(loss.policy, inputs), tape.gradient(loss.value, inputs)
    assert of_policy[0].numpy()[0] == pytest.approx([1, -1.5, 0.5], abs=1e-5)
    assert of_value[1].numpy() == pytest.approx([-4])
    assert [g is None for g in of_policy] == [False, True, True, True]
    assert [g is None for g in of_value] == [True, False, True, True]


@pytest.mark.parametrize(("limit", "expected"), [(1, (0.6, 0.8)), (9, (3, 4)), (0, (3, 4))])
def test_clipping(limit, expected):
    gradient = np.array([3, 4], np.float32)
    assert clip_by_norm(gradient, limit) == 5
    assert gradient == pytest.approx(expected)


def test_samples_follow_the_probabilities():
    logits = np.log(np.tile([0.7, 0.2, 0.1], (20_000, 1)))
    counts = np.bincount(sample_categorical(logits, np.random.default_rng(0)))
    assert counts / 20_000 == pytest.approx([0.7, 0.2, 0.1], abs=0.01)
