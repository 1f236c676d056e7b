"""Losses as pure functions of tensors. Most take and return one value per sample: [N]."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from a3c_ps.rl.distributions import Distribution


def policy_gradient_loss(
    policy: Distribution, actions: tf.Tensor, advantages: tf.Tensor
) -> tf.Tensor:
    """As in A3C (Mnih et al. 2016)."""
    log_probabilities = policy.log_probability(actions)
    _check_vectors(log_probabilities, advantages)
    return -log_probabilities * tf.stop_gradient(advantages)


def value_loss(values: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    _check_vectors(values, targets)
    return tf.square(values - tf.stop_gradient(targets))


def clipped_value_loss(
    values: tf.Tensor, old_values: tf.Tensor, targets: tf.Tensor, clip_range: tf.Tensor
) -> tf.Tensor:
    """Gives no credit for moving a value more than `clip_range` from where it was."""
    _check_vectors(values, old_values)
    old_values = tf.stop_gradient(old_values)
    clipped = old_values + tf.clip_by_value(values - old_values, -clip_range, clip_range)
    return tf.maximum(value_loss(values, targets), value_loss(clipped, targets))


class Surrogate(NamedTuple):
    objective: tf.Tensor  # To maximise.
    slope: tf.Tensor  # Its derivative with respect to the log-probability.
    clipped: tf.Tensor
    log_ratio: tf.Tensor


def clipped_surrogate(
    log_probabilities: tf.Tensor,
    old_log_probabilities: tf.Tensor,
    advantages: tf.Tensor,
    clip_range: tf.Tensor,
) -> Surrogate:
    """PPO's objective (Schulman et al. 2017)."""
    _check_vectors(log_probabilities, old_log_probabilities, advantages)
    log_ratio = log_probabilities - tf.stop_gradient(old_log_probabilities)
    ratio, advantages = tf.exp(log_ratio), tf.stop_gradient(advantages)
    plain = ratio * advantages
    bounded = tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range) * advantages
    clipped = bounded < plain
    return Surrogate(
        tf.where(clipped, bounded, plain), tf.where(clipped, 0.0, plain), clipped, log_ratio
    )


def trust_region_loss(
    policy: Distribution, average: Distribution, actions: tf.Tensor, slope: tf.Tensor, delta: float
) -> tf.Tensor:
    """A loss whose gradient is the surrogate's, projected as in ACER (Wang et al. 2017).

    Per sample, the step in the policy's statistics may raise the divergence from the average
    policy by at most `delta`, to first order.
    """
    _check_vectors(slope)
    step = slope[:, None] * policy.score(actions)
    away = policy.kl_gradient(average)
    excess = tf.nn.relu(tf.reduce_sum(away * step, axis=1) - delta)
    step -= tf.math.divide_no_nan(excess, tf.reduce_sum(away * away, axis=1))[:, None] * away
    return -tf.reduce_sum(tf.stop_gradient(step) * policy.statistics, axis=1)


def q_loss(values: tf.Tensor, targets: tf.Tensor, huber: float) -> tf.Tensor:
    """Half the squared error, and linear beyond an error of `huber`; 0: nowhere."""
    _check_vectors(values, targets)
    error = tf.abs(values - tf.stop_gradient(targets))
    inner = tf.where(error < huber, error, huber) if huber else error
    return inner * (error - inner / 2)


def tightened_targets(
    values: tf.Tensor,
    targets: tf.Tensor,
    lower: tf.Tensor,
    upper: tf.Tensor,
    target_weight: float,
    margin: float = 0.0,
) -> tf.Tensor:
    """Moves each target towards a bound that its value breaks by more than `margin`."""
    _check_vectors(values, targets, lower, upper)
    below, above = values < lower - margin, values > upper + margin
    bound = tf.where(above, upper, targets)
    bound = tf.where(below, tf.where(above, (lower + upper) / 2, lower), bound)
    return tf.stop_gradient(target_weight * targets + (1 - target_weight) * bound)


class CriticLoss(NamedTuple):
    """Means over the batch."""

    loss: tf.Tensor
    distance: tf.Tensor  # By which it scores real pictures above paintings.
    penalty: tf.Tensor  # Before its weight.


def critic_loss(
    critic: Callable[[tf.Tensor], tf.Tensor],
    real: tf.Tensor,
    fake: tf.Tensor,
    mixes: tf.Tensor,
    penalty_weight: float,
) -> CriticLoss:
    """WGAN-GP (Gulrajani et al. 2017). `mixes` are [N], uniform in [0, 1]."""
    _check_vectors(mixes)
    within = list(range(1, len(real.shape)))
    between = real + tf.reshape(mixes, [-1, *[1] * len(within)]) * (fake - real)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(between)
        scores = critic(between)
    slopes = tf.sqrt(tf.reduce_sum(tf.square(tape.gradient(scores, between)), within) + 1e-8)
    penalty = tf.reduce_mean(tf.square(slopes - 1))
    distance = tf.reduce_mean(critic(real)) - tf.reduce_mean(critic(fake))
    return CriticLoss(penalty_weight * penalty - distance, distance, penalty)


def _check_vectors(first: tf.Tensor, *others: tf.Tensor) -> None:
    """[N] against [N, 1] would broadcast silently."""
    first.shape.assert_has_rank(1)
    for other in others:
        other.shape.assert_is_compatible_with(first.shape)
