"""A policy's outputs as distributions over [N, width] actions.

Each also has *statistics*, the space in which the trust region works: probabilities for choices,
and the outputs themselves for a Gaussian.
"""

import math

import tensorflow as tf

from a3c_ps.envs.base import ActionSpace, DiscreteActions

_TINY = 1e-30


class Categorical:
    def __init__(self, space: DiscreteActions, logits: tf.Tensor, epsilon: float = 0.0) -> None:
        """`epsilon` is added to the probabilities inside logarithms and denominators."""
        logits.shape.assert_is_compatible_with((None, space.outputs))
        self._sizes, self._logits, self._epsilon = space.sizes, logits, epsilon
        logs = tf.concat([tf.nn.log_softmax(part) for part in tf.split(logits, space.sizes, 1)], 1)
        self.statistics = tf.exp(logs)
        self._logs = tf.math.log(self.statistics + epsilon) if epsilon else logs

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._logs * self._one_hot(actions), axis=1)

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(self.statistics * self._logs, axis=1)

    def mode(self) -> tf.Tensor:
        """Returns the likeliest [N, width] actions."""
        parts = tf.split(self._logits, self._sizes, axis=1)
        return tf.stack([tf.argmax(part, axis=1) for part in parts], axis=1)

    def quantile(self, uniforms: tf.Tensor) -> tf.Tensor:
        """Turns [N, width] uniform samples from [0, 1) into actions, by the inverse CDF."""
        parts = tf.split(self.statistics, self._sizes, axis=1)
        passed = [tf.cumsum(p, axis=1)[:, :-1] <= uniforms[:, i, None] for i, p in enumerate(parts)]
        return tf.stack([tf.math.count_nonzero(each, axis=1) for each in passed], axis=1)

    def score(self, actions: tf.Tensor) -> tf.Tensor:
        """The gradient of `log_probability` with respect to the statistics."""
        return self._one_hot(actions) / (self.statistics + (self._epsilon or _TINY))

    def kl_gradient(self, other: "Distribution") -> tf.Tensor:
        """The gradient of KL(other || self) with respect to the statistics."""
        return -other.statistics / (self.statistics + (self._epsilon or 1e-8))

    def _one_hot(self, actions: tf.Tensor) -> tf.Tensor:
        actions.shape.assert_is_compatible_with((None, len(self._sizes)))
        return tf.concat([tf.one_hot(actions[:, i], n) for i, n in enumerate(self._sizes)], 1)


class Gaussian:
    def __init__(self, outputs: tf.Tensor) -> None:
        self.statistics = outputs
        self._mean, self._log_std = tf.split(outputs, 2, axis=1)
        self._std = tf.exp(self._log_std)

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        square = tf.square(self._standardized(actions))
        return -tf.reduce_sum(square / 2 + self._log_std + math.log(2 * math.pi) / 2, axis=1)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self._log_std + math.log(2 * math.pi * math.e) / 2, axis=1)

    def score(self, actions: tf.Tensor) -> tf.Tensor:
        distance = self._standardized(actions)
        return tf.concat([distance / self._std, tf.square(distance) - 1], axis=1)

    def kl_gradient(self, other: "Distribution") -> tf.Tensor:
        mean, log_std = tf.split(other.statistics, 2, axis=1)
        distance, ratio = self._standardized(mean), tf.exp(log_std) / self._std
        return tf.concat([-distance / self._std, 1 - ratio**2 - distance**2], axis=1)

    def _standardized(self, actions: tf.Tensor) -> tf.Tensor:
        actions.shape.assert_is_compatible_with(self._mean.shape)
        return (actions - self._mean) / self._std


Distribution = Categorical | Gaussian


def distribution(space: ActionSpace, outputs: tf.Tensor, epsilon: float = 0.0) -> Distribution:
    return (
        Categorical(space, outputs, epsilon)
        if isinstance(space, DiscreteActions)
        else Gaussian(outputs)
    )
