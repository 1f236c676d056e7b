"""PPO's learner: its loss, and the loop over a rollout's batches as one graph."""

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from a3c_ps.agents.ppo.config import PPOSettings
from a3c_ps.agents.ppo.samplers import Batches, Samples
from a3c_ps.interface.extra_loss import LossInputs
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.learning.auxiliary import AuxiliaryLoss
from a3c_ps.learning.inverse_dynamics import moves_spec
from a3c_ps.learning.optimizer import LocalOptimizer
from a3c_ps.networks.actor_critic import Policy, merge_time
from a3c_ps.ps.layout import POLICY
from a3c_ps.rl import losses
from a3c_ps.rl.distributions import distribution
from a3c_ps.rl.gradients import clip_gradient_op
from a3c_ps.tf_compat import Compiled, as_tensor

# "clipped_share" is the clip fraction, and "divergence" the approximate KL.
_METRICS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "clipped_share",
    "divergence",
    "gradient_norm",
)
_KL = _METRICS.index("divergence")
# XLA takes seconds to compile, and then saves a millisecond per small batch. A run that is
# shorter than this never pays for it. The count, not the clock, decides, so a seed's run repeats.
_UPDATES_BEFORE_XLA, _SMALL_BATCH = 1500, 256
_NO_CLIP = 1e9  # A clip range that no ratio reaches.


class Learner:
    """Learns from a worker's batches. `average` is for the trust region and the magnet."""

    def __init__(self, settings: PPOSettings, policy: Policy, average: Policy | None) -> None:
        self._settings = settings
        self._policy = policy
        self._average = average
        space, (observations, state, ended) = policy.model.spec.actions, policy.sequence_signature
        self._data = (
            *(state, ended, observations),
            # The rest of `Samples`: outputs, actions, four numbers for each step, and the moves.
            tf.TensorSpec((None, None, space.outputs)),
            tf.TensorSpec((None, None, space.width), space.dtype),
            *[tf.TensorSpec((None, None))] * 4,
            moves_spec(space),
        )
        self._auxiliary = AuxiliaryLoss(policy.model, settings.extra_loss)
        self._metrics = (*_METRICS, *self._auxiliary.metrics)
        rates = tf.TensorSpec((3,))  # The learning rate, the entropy cost and the clip range.
        picks = tf.TensorSpec((None, None), tf.int32)
        span = tf.TensorSpec((2,), tf.int32)
        self._gradient = Compiled(self._one_gradient_op, rates, picks, span, *self._data)
        self._updates = Compiled(self._updates_op, rates, picks, span, *self._data)
        self._fast_updates = Compiled(self._updates_op, rates, picks, span, *self._data, xla=True)
        self._updates_until_xla = _UPDATES_BEFORE_XLA if _suits_xla(settings, policy) else math.inf
        self._optimizer: LocalOptimizer | None = None
        if settings.updates_per_push != 1:
            self._optimizer = LocalOptimizer(settings.optimization, policy.weights)

    def take(self, batches: Batches) -> None:
        """Puts the samples on the device, where they stay for all of their updates."""
        samples, first_state, ended, picks = batches
        arrays = zip((first_state, ended, *samples), self._data, strict=True)
        self._samples = [as_tensor(array, spec.dtype) for array, spec in arrays]
        self._picks = as_tensor(picks, tf.int32)

    def learn(
        self, worker: WorkerContext, updates: range, scheduled: Mapping[str, float]
    ) -> tuple[dict[str, float], float]:
        """Makes some updates, and pushes them. Returns their mean metrics and the last KL."""
        rates = [scheduled[name] for name in ("learning_rate", "entropy_cost", "clip_range")]
        span = np.array([updates.start, updates.stop], np.int32)
        arguments = np.array(rates, np.float32), self._picks, span, *self._samples
        if self._optimizer is None:
            gradient, metrics = self._gradient(*arguments)
            weights = worker.push(POLICY, gradient, rates[0])
        else:
            compiled = self._updates if self._updates_until_xla > 0 else self._fast_updates
            self._updates_until_xla -= len(updates) * max(1, self._picks.shape[1] / _SMALL_BATCH)
            change, metrics = compiled(*arguments)
            weights = worker.push_change(POLICY, change, len(updates))
            self._optimizer.advance(len(updates))
        self._policy.weights.load(weights)
        *means, last_kl = metrics.numpy().tolist()
        return dict(zip(self._metrics, means, strict=True)), last_kl

    def _one_gradient_op(
        self, rates: tf.Tensor, picks: tf.Tensor, span: tf.Tensor, *data: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        gradient, metrics = self._gradient_op(rates, picks[span[0]], *data)
        return gradient[None], tf.concat([metrics, metrics[_KL][None]], axis=0)

    def _updates_op(
        self, rates: tf.Tensor, picks: tf.Tensor, span: tf.Tensor, *data: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        optimizer, weights = self._optimizer, self._policy.weights
        assert optimizer
        start, stop = tf.unstack(span)

        def update(number: tf.Tensor, sums: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
            gradient, metrics = self._gradient_op(rates, tf.gather(picks, number), *data)
            optimizer.apply_op(gradient, rates[0])
            return number + 1, sums + metrics, metrics[_KL]

        before = weights.flatten(weights.trainable)
        zeros = tf.zeros(len(self._metrics))
        first = start, zeros, tf.zeros(())
        _, sums, kl = tf.while_loop(lambda i, *_: i < stop, update, first, parallel_iterations=1)
        change = weights.flatten(weights.trainable) - before
        return change[None], tf.concat([sums / tf.cast(stop - start, tf.float32), kl[None]], axis=0)

    def _gradient_op(
        self, rates: tf.Tensor, picks: tf.Tensor, state: tf.Tensor, *data: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the clipped gradient of the sequences that `picks` names, and metrics."""
        _, entropy_cost, clip_range = tf.unstack(rates)
        state = tf.gather(state, picks)
        ended, observations, *rest = (tf.gather(each, picks, axis=1) for each in data)
        settings = self._settings
        weights = self._policy.weights
        space = self._policy.model.spec.actions
        epsilon = settings.probability_epsilon
        old = Samples(observations, *map(merge_time, rest))
        outputs, values, _, evidence = self._policy.model.unroll(observations, state, ended)
        policy = distribution(space, outputs, epsilon)
        log_probabilities = policy.log_probability(old.actions)
        surrogate = losses.clipped_surrogate(
            log_probabilities,
            distribution(space, old.outputs, epsilon).log_probability(old.actions),
            old.advantages,
            clip_range if settings.clip_policy else _NO_CLIP,
        )
        policy_loss = -surrogate.objective
        if self._average:
            average = distribution(space, self._average.model.unroll(observations, state, ended)[0])
            if settings.trust_region:
                policy_loss = losses.trust_region_loss(
                    policy, average, old.actions, surrogate.slope, settings.trust_delta
                )
            if settings.magnet_cost:  # Magnetic mirror descent (Sokota et al. 2023).
                policy_loss += settings.magnet_cost * policy.divergence(average)
        if settings.clip_value:
            value_loss = losses.clipped_value_loss(values, old.values, old.targets, clip_range)
        else:
            value_loss = losses.value_loss(values, old.targets)
        entropy = distribution(space, outputs, settings.entropy_epsilon).entropy()
        bounded = (
            losses.bounded_value_loss(value_loss)
            if settings.environment.normalize_rewards
            else value_loss
        )
        loss = policy_loss + settings.value_cost * old.weights * bounded - entropy_cost * entropy
        seen = merge_time(observations), old.actions, old.advantages, old.targets
        inputs = LossInputs(*seen, outputs, log_probabilities, values, weights.trainable)
        auxiliary, added = self._auxiliary(inputs, evidence, old.previous_moves)
        gradient, norm = clip_gradient_op(
            weights.flatten(tf.gradients(tf.reduce_mean(loss + auxiliary), weights.trainable)),
            settings.optimization.clip_norm,
            settings.clip_elements,
            settings.clip_average_norm,
            weights.sizes,
        )
        # An estimate of KL(the policy that acted || this one): r - 1 - log r, for the ratio r.
        approximate_kl = tf.math.expm1(surrogate.log_ratio) - surrogate.log_ratio
        clipped = tf.cast(surrogate.clipped, tf.float32)
        metrics = (-surrogate.objective, value_loss, entropy, clipped, approximate_kl, norm, *added)
        return gradient, tf.stack([tf.reduce_mean(each) for each in metrics])


def _suits_xla(settings: PPOSettings, policy: Policy) -> bool:
    """XLA saves the cost of each operation, but on a CPU its convolutions are slower than oneDNN's.

    A user's own code may hold operations that it lacks, and an LSTM's loop is slow to compile.
    """
    networks, spec = settings.networks, policy.model.spec
    is_foreign = settings.extra_loss or networks.has_custom_torso or settings.transfer.frozen
    return not (is_foreign or networks.lstm or spec.unpacked.is_image or spec.needs_encoder)
