"""Asynchronous advantage actor-critic (Mnih et al. 2016)."""

import numpy as np
import tensorflow as tf

from a3c_ps.agents.actor import Actor, Rollout
from a3c_ps.agents.base import Job
from a3c_ps.agents.policy_agent import POLICY, PolicyAgent
from a3c_ps.compiled import Compiled
from a3c_ps.config.a3c import A3CSettings
from a3c_ps.config.schedules import scheduled
from a3c_ps.networks.policy import Policy
from a3c_ps.rl.gradients import clip_by_norm
from a3c_ps.rl.losses import actor_critic_loss
from a3c_ps.rl.returns import generalized_advantages, standardize

_TERMS = ("policy_loss", "value_loss", "entropy")


class A3C(PolicyAgent[A3CSettings]):
    @property
    def gradients_per_push(self) -> int:
        return 2 if self.settings.separate_optimizers else 1

    def work(self, job: Job) -> None:
        settings = self.settings
        envs, policy = self.start_worker(job, settings.envs_per_worker)
        actor, learner = Actor(settings, envs, policy, job), Learner(settings, policy)
        while job.keep_going():
            rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, job.progress)
            entropy_cost = scheduled(settings.entropy_cost, settings.entropy_schedule, job.progress)
            for _ in range(settings.rollouts_per_update):
                rollout = actor.unroll(settings.t_max, settings.cut_rollouts)
                job.record_terms(learner.accumulate(rollout, entropy_cost))
            gradients = learner.take()
            norm = np.hypot.reduce([clip_by_norm(row, settings.clip_norm) for row in gradients])
            job.record_terms(
                {"gradient_norm": norm, "learning_rate": rate, "entropy_cost": entropy_cost}
            )
            policy.weights.load(job.push(POLICY, gradients, rate))
        envs.close()


class Learner:
    """Accumulates the gradients of rollouts on the local copy that played them."""

    def __init__(self, settings: A3CSettings, policy: Policy) -> None:
        self._settings, self._policy = settings, policy
        self._total: np.ndarray | None = None
        spec = policy.model.spec
        self._gradients = Compiled(
            self._gradients_op,
            tf.TensorSpec((None, None, *spec.shape), spec.dtype),
            tf.TensorSpec((None, policy.model.state_size)),
            tf.TensorSpec((None, None), tf.bool),
            tf.TensorSpec((None,), tf.int32),
            tf.TensorSpec((None,)),
            tf.TensorSpec((None,)),
            tf.TensorSpec(()),
        )

    def accumulate(self, rollout: Rollout, entropy_cost: float) -> dict[str, float]:
        """Returns the loss's terms, as means per step."""
        settings = self._settings
        advantages, targets = generalized_advantages(
            rollout.rewards,
            np.float32(settings.discount) * ~rollout.terminal,
            rollout.values,
            rollout.next_values,
            rollout.ended,
            settings.gae_lambda,
        )
        if settings.standardize_advantages:
            advantages = standardize(advantages)
        gradients, terms = self._gradients(
            rollout.observations,
            rollout.first_state,
            rollout.ended,
            rollout.actions.ravel(),
            advantages.ravel(),
            targets.ravel(),
            entropy_cost,
        )
        self._total = gradients.numpy() if self._total is None else self._total + gradients.numpy()
        return dict(zip(_TERMS, terms.numpy().tolist(), strict=True))

    def take(self) -> np.ndarray:
        """The accumulated gradients, one row per optimizer. Starts a new sum."""
        total, self._total = self._total, None
        assert total is not None
        return total

    def _gradients_op(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor,
        actions: tf.Tensor,
        advantages: tf.Tensor,
        targets: tf.Tensor,
        entropy_cost: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        settings, weights = self._settings, self._policy.weights
        logits, values = self._policy.model.unroll(observations, state, ended)
        loss = actor_critic_loss(
            logits, values, actions, advantages, targets, settings.probability_epsilon
        )
        parts = [loss.policy - entropy_cost * loss.entropy, settings.value_cost * loss.value]
        if not settings.separate_optimizers:
            parts = [tf.add_n(parts)]
        if settings.loss_reduction == "sum":
            totals = [tf.reduce_sum(part) for part in parts]
        else:
            totals = [tf.reduce_mean(part) / settings.rollouts_per_update for part in parts]
        gradients = [weights.flatten(tf.gradients(total, weights.trainable)) for total in totals]
        return tf.stack(gradients), tf.stack([tf.reduce_mean(term) for term in loss])
