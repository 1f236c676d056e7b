"""A policy's outputs as distributions over [N, width] actions.

Each also has *statistics*, the space in which the trust region works: probabilities for choices,
and the outputs themselves for a Gaussian.
"""

import math

import tensorflow as tf

from a3c_ps.rl.action_spaces import ActionSpace, Choices

_TINY = 1e-30


class Categorical:
    def __init__(self, space: Choices, logits: tf.Tensor, epsilon: float = 0.0) -> None:
        """`epsilon` is added to the probabilities inside logarithms and denominators."""
        logits.shape.assert_is_compatible_with((None, space.outputs))
        self._sizes, self._epsilon = space.sizes, epsilon
        logs = tf.concat([tf.nn.log_softmax(part) for part in tf.split(logits, space.sizes, 1)], 1)
        self.statistics = tf.exp(logs)
        self._logs = tf.math.log(self.statistics + epsilon) if epsilon else logs

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._logs * self._one_hot(actions), axis=1)

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(self.statistics * self._logs, axis=1)

    def score(self, actions: tf.Tensor) -> tf.Tensor:
        """The gradient of `log_probability` with respect to the statistics."""
        return self._one_hot(actions) / (self.statistics + (self._epsilon or _TINY))

    def divergence_gradient(self, other: "Distribution") -> tf.Tensor:
        """The gradient of KL(other || self) with respect to the statistics."""
        return -other.statistics / (self.statistics + (self._epsilon or 1e-8))

    def _one_hot(self, actions: tf.Tensor) -> tf.Tensor:
        actions.shape.assert_is_compatible_with((None, len(self._sizes)))
        return tf.concat([tf.one_hot(actions[:, i], n) for i, n in enumerate(self._sizes)], 1)


class Gaussian:
    def __init__(self, outputs: tf.Tensor) -> None:
        self.statistics = outputs
        self._mean, self._log_spread = tf.split(outputs, 2, axis=1)
        self._spread = tf.exp(self._log_spread)

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        square = tf.square(self._standardized(actions))
        return -tf.reduce_sum(square / 2 + self._log_spread + math.log(2 * math.pi) / 2, axis=1)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self._log_spread + math.log(2 * math.pi * math.e) / 2, axis=1)

    def score(self, actions: tf.Tensor) -> tf.Tensor:
        distance = self._standardized(actions)
        return tf.concat([distance / self._spread, tf.square(distance) - 1], axis=1)

    def divergence_gradient(self, other: "Distribution") -> tf.Tensor:
        mean, log_spread = tf.split(other.statistics, 2, axis=1)
        distance, ratio = self._standardized(mean), tf.exp(log_spread) / self._spread
        return tf.concat([-distance / self._spread, 1 - ratio**2 - distance**2], axis=1)

    def _standardized(self, actions: tf.Tensor) -> tf.Tensor:
        actions.shape.assert_is_compatible_with(self._mean.shape)
        return (actions - self._mean) / self._spread


Distribution = Categorical | Gaussian


def distribution(space: ActionSpace, outputs: tf.Tensor, epsilon: float = 0.0) -> Distribution:
    return Categorical(space, outputs, epsilon) if isinstance(space, Choices) else Gaussian(outputs)
