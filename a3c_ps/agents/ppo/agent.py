"""Asynchronous PPO (Schulman et al. 2017), with an optional trust region."""

import dataclasses

import numpy as np
import tensorflow as tf

from a3c_ps.agents.actor import Actor
from a3c_ps.agents.base import Job
from a3c_ps.agents.policy_agent import PolicyAgent
from a3c_ps.agents.ppo.samplers import Batch, Samples, make_sampler
from a3c_ps.cluster.layout import POLICY, Group
from a3c_ps.compiled import Compiled
from a3c_ps.config.ppo import PPOSettings
from a3c_ps.networks.policy import Policy, merge_time
from a3c_ps.rl import losses
from a3c_ps.rl.action_spaces import Choices
from a3c_ps.rl.distributions import distribution
from a3c_ps.rl.gradients import clip_by_average_norm, clip_by_norm, clip_elements
from a3c_ps.rl.whims import Whims
from a3c_ps.views import as_array

_TERMS = ("policy_loss", "value_loss", "entropy", "clipped_share", "divergence")
_NO_CLIP = 1e9


class PPO(PolicyAgent[PPOSettings]):
    def group(self) -> Group:
        decay = self.settings.average_decay if self.settings.trust_region else None
        return dataclasses.replace(super().group(), average_decay=decay)

    def work(self, job: Job) -> None:
        settings = self.settings
        envs, policy = self.start_worker(job)
        whims, average = None, None
        if settings.drought_steps and isinstance(envs.spec.actions, Choices):
            whims = Whims(settings.drought_steps, settings.whim_spread, settings.whim_steps)
        actor = Actor(settings, envs, policy, job, whims)
        sampler = make_sampler(settings, job.random)
        if settings.trust_region:
            average = Policy(settings, envs.spec)
            average.weights.write(policy.weights.read())
        learner = Learner(settings, policy, average)
        while job.keep_going():
            rollout = actor.unroll(settings.t_max)
            for number, batch in enumerate(sampler.batches(rollout)):
                if number and not job.keep_going():
                    break
                if average and not number:  # It moves slowly, so once per rollout will do.
                    average.weights.load(job.pull_average(POLICY))
                now = job.scheduled()
                gradient, terms = learner.gradient(batch, now["entropy_cost"], now["clip_range"])
                gradient, terms["gradient_norm"] = learner.clip(gradient)
                job.record_terms(terms | now)
                policy.weights.load(job.push(POLICY, gradient[None], now["learning_rate"]))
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
        gradient, terms = self._gradient(
            entropy_cost, clip_range, observations, batch.first_state, batch.ended, *rest
        )
        return as_array(gradient), dict(zip(_TERMS, terms.numpy().tolist(), strict=True))

    def clip(self, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        settings, sizes = self._settings, self._policy.weights.sizes
        gradient = clip_elements(gradient, settings.clip_elements)
        gradient = clip_by_average_norm(gradient, sizes, settings.clip_average_norm)
        return clip_by_norm(gradient, settings.clip_norm)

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
        terms = (-surrogate.objective, value_loss, entropy, clipped, divergence)
        return gradient, tf.stack([tf.reduce_mean(term) for term in terms])
