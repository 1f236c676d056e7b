"""SAC's updates (Haarnoja et al. 2018), with distributional critics, on a worker's own copy."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from a3c_ps.agents.sac.batches import Batch
from a3c_ps.agents.sac.cloning import cloning_loss
from a3c_ps.agents.sac.config import SACSettings
from a3c_ps.agents.sac.networks import Networks
from a3c_ps.envs.spec import EnvSpec
from a3c_ps.learning.optimizer import LocalOptimizer
from a3c_ps.networks.layers import Weights
from a3c_ps.rl.distributions import squashed_sample
from a3c_ps.rl.gradients import clip_gradient_op
from a3c_ps.rl.losses import projected
from a3c_ps.tf_compat import Compiled, as_array

_CRITIC_METRICS = ("q_loss", "q_value", "explained_variance", "gradient_norm")
_ACTOR_METRICS = ("policy_loss", "entropy", "temperature")


class Learner:
    """Holds the learning networks and their targets. Only one thread may use it at a time."""

    def __init__(self, settings: SACSettings, spec: EnvSpec) -> None:
        self._settings, self._width = settings, spec.actions.width
        self._online, self._target = Networks(settings, spec), Networks(settings, spec)
        online = self._online
        self._critics = LocalOptimizer(settings.optimization, online.critic_weights)
        self._actor = LocalOptimizer(settings.optimization, online.actor_weights)
        size = settings.batch_size
        seen = tf.TensorSpec((size, *spec.shape), spec.dtype)
        reals, numbers = tf.TensorSpec((size, self._width)), tf.TensorSpec((size,))
        shared = tf.TensorSpec(()), reals, seen  # The learning rate, noise, and observations.
        # XLA makes these no faster: their time goes to products of matrices, where oneDNN wins.
        self._critics_step = Compiled(self._critics_op, *shared, reals, numbers, numbers, seen)
        self._actor_step = Compiled(self._actor_op, *shared, reals, tf.TensorSpec(()))
        self._read = Compiled(lambda: online.weights.flatten(online.weights.trainable))
        self._updates = 0
        self._loaded = self._lagging = np.zeros(0, np.float32)

    def write(self, constants: dict[str, np.ndarray]) -> None:
        for networks in (self._online, self._target):
            networks.weights.write(constants)

    def load(self, weights: np.ndarray, updates: int) -> None:
        """Takes the ps's weights, which all workers have made so many more updates of."""
        if len(self._lagging):
            kept = np.float32((1 - self._settings.target_rate) ** updates)
            self._lagging = weights + kept * (self._lagging - weights)
        else:
            self._lagging = weights
        self._loaded = weights
        self._online.weights.load(weights)
        self._target.weights.load(self._lagging)

    def learn(
        self, batches: Sequence[Batch], noise: np.ndarray, rate: float, cloning_cost: float
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Makes an update from each batch. Returns the [1, size] change, and mean metrics.

        `noise` is [batches, 2, batch size, width], from the standard normal distribution.
        """
        of_critics, of_actor = [], []
        with tf.device(self._online.weights.trainable[0].device):  # A scope holds for one thread.
            for batch, own in zip(batches, noise, strict=True):
                of_critics.append(self._critics_step(rate, own[0], *batch))
                self._critics.advance(1)
                if self._updates % self._settings.actor_every == 0:
                    taken = batch.observations, batch.actions
                    of_actor.append(self._actor_step(rate, own[1], *taken, cloning_cost))
                    self._actor.advance(1)
                self._updates += 1
            change = as_array(self._read()) - self._loaded
        metrics: dict[str, float] = {}
        for names, rows in ((_CRITIC_METRICS, of_critics), (_ACTOR_METRICS, of_actor)):
            metrics |= zip(names, np.mean(rows, axis=0).tolist(), strict=True) if rows else ()
        return change[None], metrics

    def _critics_op(self, rate: tf.Tensor, noise: tf.Tensor, *arrays: tf.Tensor) -> tf.Tensor:
        batch, online = Batch(*arrays), self._online
        following = online.inputs.normalize(batch.following)
        actions, logs = squashed_sample(online.actor.run(following), noise)
        both, means = self._target.values(following, actions)
        lower = tf.where((means[0] < means[1])[:, None], both[0], both[1])
        soft = online.atoms - tf.exp(online.actor.log_temperature) * logs[:, None]
        points = batch.rewards[:, None] + batch.discounts[:, None] * soft
        targets = projected(points, lower, online.atoms)
        inputs = online.inputs.normalize(batch.observations)
        own = [tf.nn.log_softmax(critic.run(inputs, batch.actions)) for critic in online.critics]
        loss = -tf.add_n([tf.reduce_mean(tf.reduce_sum(targets * each, axis=1)) for each in own])
        norm = self._apply_op(self._critics, online.critic_weights, loss, rate)
        values, wanted = (tf.reduce_sum(p * online.atoms, 1) for p in (tf.exp(own[0]), targets))
        variances = map(tf.math.reduce_variance, (wanted - values, wanted))
        explained = 1 - tf.math.divide_no_nan(*variances)
        return tf.stack([loss / 2, tf.reduce_mean(values), explained, norm])

    def _actor_op(
        self,
        rate: tf.Tensor,
        noise: tf.Tensor,
        observations: tf.Tensor,
        taken: tf.Tensor,
        cloning_cost: tf.Tensor,
    ) -> tf.Tensor:
        online = self._online
        inputs, log_temperature = (
            online.inputs.normalize(observations),
            online.actor.log_temperature[0],
        )
        outputs = online.actor.run(inputs)
        actions, logs = squashed_sample(outputs, noise)
        values = tf.reduce_min(online.values(inputs, actions)[1], axis=0)
        temperature, entropy = tf.stop_gradient(tf.exp(log_temperature)), -tf.reduce_mean(logs)
        loss = -temperature * entropy - tf.reduce_mean(values)
        if shown := self._settings.imitation.samples_in(self._settings.batch_size):
            loss += cloning_cost * cloning_loss(outputs[-shown:], taken[-shown:])
            loss /= 1 + cloning_cost  # Else the optimizer would go on expecting huge gradients.
        excess = tf.stop_gradient(entropy / self._width - self._settings.target_entropy)
        self._apply_op(self._actor, online.actor_weights, loss + log_temperature * excess, rate)
        return tf.stack([loss, entropy, temperature])

    def _apply_op(
        self, optimizer: LocalOptimizer, weights: Weights, loss: tf.Tensor, rate: tf.Tensor
    ) -> tf.Tensor:
        gradient = weights.flatten(tf.gradients(loss, weights.trainable))
        gradient, norm = clip_gradient_op(gradient, self._settings.optimization.clip_norm)
        optimizer.apply_op(gradient, rate)
        return norm
