"""Asynchronous PPO (Schulman et al. 2017), with an optional trust region.

Exploration that persists, for when a policy's own dithering finds no reward at all.
"""

import dataclasses

import numpy as np
import tensorflow as tf

from a3c_ps.agents.actor_critic import Actor, ActorCriticAgent
from a3c_ps.agents.interface import WorkerContext
from a3c_ps.agents.ppo.config import PPOSettings
from a3c_ps.agents.ppo.samplers import Batch, Samples, make_sampler
from a3c_ps.envs.base import DiscreteActions
from a3c_ps.networks.actor_critic import Policy, merge_time
from a3c_ps.ps.layout import POLICY, Group
from a3c_ps.rl import losses
from a3c_ps.rl.distributions import distribution
from a3c_ps.rl.gradients import clip_gradients
from a3c_ps.tf_compat import Compiled, as_array

_METRICS = ("policy_loss", "value_loss", "entropy", "clipped_share", "divergence")
_NO_CLIP = 1e9


class PPO(ActorCriticAgent[PPOSettings]):
    def group(self) -> Group:
        decay = self.settings.average_decay if self.settings.trust_region else None
        return dataclasses.replace(super().group(), average_decay=decay)

    def work(self, worker: WorkerContext) -> None:
        settings = self.settings
        envs, policy = self.start_worker(worker)
        offsets, average = None, None
        if settings.steps_without_reward and isinstance(envs.spec.actions, DiscreteActions):
            offsets = ExplorationOffsets(
                settings.steps_without_reward,
                settings.exploration_offset_std,
                settings.exploration_offset_steps,
            )
        actor = Actor(settings, envs, policy, worker, offsets)
        sampler = make_sampler(settings, worker.random)
        if settings.trust_region:
            average = Policy(settings, envs.spec)
            average.weights.write(policy.weights.read())
        learner = Learner(settings, policy, average)
        while worker.keep_going():
            rollout = actor.unroll(settings.t_max)
            for number, batch in enumerate(sampler.batches(rollout)):
                if number and not worker.keep_going():
                    break
                if average and not number:  # It moves slowly, so once per rollout will do.
                    average.weights.load(worker.pull_average(POLICY))
                now = worker.scheduled()
                gradient, metrics = learner.gradient(batch, now["entropy_cost"], now["clip_range"])
                gradient, metrics["gradient_norm"] = learner.clip(gradient)
                worker.record_metrics(metrics | now)
                policy.weights.load(worker.push(POLICY, gradient[None], now["learning_rate"]))
        envs.close()


class Learner:
    def __init__(self, settings: PPOSettings, policy: Policy, average: Policy | None) -> None:
        self._settings, self._policy, self._average = settings, policy, average
        space, number = policy.model.spec.actions, tf.TensorSpec(())
        self._gradient = Compiled(
            self._gradient_op,
            number,
            number,
            *policy.sequence_signature,
            tf.TensorSpec((None, None, space.outputs)),
            tf.TensorSpec((None, None, space.width), space.dtype),
            *[tf.TensorSpec((None, None))] * 4,
        )

    def gradient(
        self, batch: Batch, entropy_cost: float, clip_range: float
    ) -> tuple[np.ndarray, dict[str, float]]:
        observations, *rest = batch.samples
        gradient, metrics = self._gradient(
            entropy_cost, clip_range, observations, batch.first_state, batch.ended, *rest
        )
        return as_array(gradient), dict(zip(_METRICS, metrics.numpy().tolist(), strict=True))

    def clip(self, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        settings, sizes = self._settings, self._policy.weights.sizes
        limits = settings.clip_norm, settings.clip_elements, settings.clip_average_norm
        return clip_gradients(gradient, *limits, sizes)

    def _gradient_op(
        self,
        entropy_cost: tf.Tensor,
        clip_range: tf.Tensor,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor,
        *rest: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        settings, weights = self._settings, self._policy.weights
        space, epsilon = self._policy.model.spec.actions, settings.probability_epsilon
        old = Samples(observations, *map(merge_time, rest))
        outputs, values = self._policy.model.unroll(observations, state, ended)
        policy = distribution(space, outputs, epsilon)
        surrogate = losses.clipped_surrogate(
            policy.log_probability(old.actions),
            distribution(space, old.outputs, epsilon).log_probability(old.actions),
            old.advantages,
            clip_range if settings.clip_policy else _NO_CLIP,
        )
        policy_loss = -surrogate.objective
        if self._average:
            average = distribution(space, self._average.model.unroll(observations, state, ended)[0])
            policy_loss = losses.trust_region_loss(
                policy, average, old.actions, surrogate.slope, settings.trust_delta
            )
        if settings.clip_value:
            value_loss = losses.clipped_value_loss(values, old.values, old.targets, clip_range)
        else:
            value_loss = losses.value_loss(values, old.targets)
        entropy = distribution(space, outputs, settings.entropy_epsilon).entropy()
        loss = policy_loss + settings.value_cost * old.weights * value_loss - entropy_cost * entropy
        gradient = weights.flatten(tf.gradients(tf.reduce_mean(loss), weights.trainable))
        divergence = tf.math.expm1(surrogate.log_ratio) - surrogate.log_ratio  # From the actor.
        clipped = tf.cast(surrogate.clipped, tf.float32)
        metrics = (-surrogate.objective, value_loss, entropy, clipped, divergence)
        return gradient, tf.stack([tf.reduce_mean(term) for term in metrics])


class ExplorationOffsets:
    """After `drought` steps with no reward, each game leans to some actions for as many steps.

    A whim is a random offset to the logits, which a game keeps for about `length` of its steps.
    """

    def __init__(self, drought: int, spread: float, length: int) -> None:
        self._drought, self._std, self._length = drought, spread, length
        self._dry_steps = self._steps_left = 0
        self._offsets: np.ndarray | None = None

    def apply(self, logits: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self._steps_left <= 0:
            self._offsets = None
            return logits
        fresh = random.normal(0, self._std, logits.shape).astype(logits.dtype)
        if self._offsets is not None:
            kept = random.random((len(logits), 1)) >= 1 / self._length
            fresh = np.where(kept, self._offsets, fresh)
        self._offsets = fresh
        return np.asarray(logits + fresh)

    def observe(self, rewards: np.ndarray) -> None:
        self._steps_left -= len(rewards)
        self._dry_steps = 0 if rewards.any() else self._dry_steps + len(rewards)
        if self._dry_steps >= self._drought:
            self._dry_steps, self._steps_left = 0, self._drought
