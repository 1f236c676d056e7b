"""Behaviour cloning: fits a new policy to the actions in demonstrations."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from a3c_ps import heartbeat
from a3c_ps.config.settings import OptimizerSettings
from a3c_ps.envs.spec import EnvSpec, Trajectory
from a3c_ps.learning.demonstrations import as_rows
from a3c_ps.learning.optimizer import LocalOptimizer
from a3c_ps.learning.replay import Replay
from a3c_ps.networks.actor_critic import Policy, merge_time
from a3c_ps.networks.layers import Weights
from a3c_ps.rl.distributions import distribution
from a3c_ps.tf_compat import Compiled

log = logging.getLogger(__name__)

_OPTIMIZER = OptimizerSettings(optimizer="soap", optimizer_epsilon=1e-8, learning_rate=3e-3)
BATCH, _SEQUENCE = 256, 32  # A batch's steps; and with an LSTM, how many of them come in a row.
_EPOCHS, _LEAST_UPDATES, _MOST_UPDATES = 20, 400, 3000
# So that the policy can still explore, if the demonstrations are not random at all.
_ENTROPY_COST, _LEAST_STD = 0.1, 0.15


class Cloner:
    """The demonstrations as a replay, and an optimizer that fits some weights to them."""

    def __init__(self, weights: Weights, spec: EnvSpec, shown: Sequence[Trajectory]) -> None:
        rows = as_rows(shown, spec)
        self.replay = Replay(len(rows), spec, discount=1)
        self.replay.extend(rows)
        self._weights, self._optimizer = weights, LocalOptimizer(_OPTIMIZER, weights)
        log.info("Cloning %s steps of %d episodes.", f"{self.replay.size:,}", len(shown))

    def minimize_op(self, loss: tf.Tensor, rate: tf.Tensor) -> None:
        parts = tf.gradients(loss, self._weights.trainable, unconnected_gradients="zero")
        self._optimizer.apply_op(self._weights.flatten(parts), rate)

    def rates(self) -> Iterator[float]:
        """Yields the learning rate of each update that the caller is to make."""
        updates = min(max(_EPOCHS * self.replay.size // BATCH, _LEAST_UPDATES), _MOST_UPDATES)
        for done in range(updates):
            yield _OPTIMIZER.learning_rate * (1 - done / updates)
            self._optimizer.advance(1)
            heartbeat.beat()


def clone(policy: Policy, shown: Sequence[Trajectory], random: np.random.Generator) -> None:
    """Maximises the likelihood of the actions. The values are left to be learnt from play."""
    spec = policy.model.spec
    cloner = Cloner(policy.weights, spec, shown)
    replay = cloner.replay

    def update_op(rate: tf.Tensor, actions: tf.Tensor, counts: tf.Tensor, *seen: tf.Tensor) -> None:
        own = distribution(spec.actions, policy.model.unroll(*seen).outputs)
        gains = own.log_probability(merge_time(actions)) + _ENTROPY_COST * own.entropy()
        cloner.minimize_op(-tf.reduce_mean(merge_time(counts) * gains), rate)
        if (log_std := policy.model.columns[""].log_std) is not None:
            log_std.assign(tf.maximum(log_std, math.log(_LEAST_STD)))

    actions = tf.TensorSpec((None, None, spec.actions.width), spec.actions.dtype)
    numbers = tf.TensorSpec(()), actions, tf.TensorSpec((None, None))
    update = Compiled(update_op, *numbers, *policy.sequence_signature)
    length = _SEQUENCE if policy.model.state_size else 1
    for rate in cloner.rates():
        first = replay.sample(BATCH // length, random)
        later = replay.ahead(first, length)
        ids = np.vstack([first, later.ids.T[:-1]])
        counts = np.vstack([first >= 0, later.found.T[:-1]]) & replay.field("acted", ids)
        observations = replay.observations(ids.ravel()).reshape(*ids.shape, *spec.shape)
        seen = observations, policy.initial_state(len(first)), np.zeros(ids.shape, bool)
        update(rate, replay.field("action", ids), counts.astype(np.float32), *seen)
