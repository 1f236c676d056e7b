"""Asynchronous advantage actor-critic (Mnih et al. 2016)."""

import dataclasses

import numpy as np
import tensorflow as tf

from a3c_ps.agents.actor import Actor, Rollout
from a3c_ps.agents.base import Job
from a3c_ps.agents.policy_agent import PolicyAgent
from a3c_ps.cluster.layout import POLICY, Group
from a3c_ps.compiled import Compiled
from a3c_ps.config.a3c import A3CSettings
from a3c_ps.networks.policy import Policy, PolicyOutput, merge_time
from a3c_ps.networks.recall import Recall
from a3c_ps.rl import losses
from a3c_ps.rl.distributions import distribution
from a3c_ps.rl.gradients import clip_by_norm, clip_elements
from a3c_ps.rl.returns import Estimates, generalized_advantages, standardize, vtrace
from a3c_ps.views import as_array

_TERMS = ("policy_loss", "value_loss", "entropy")


class A3C(PolicyAgent[A3CSettings]):
    def group(self) -> Group:
        return dataclasses.replace(super().group(), gradients=1 + self.settings.separate_optimizers)

    def work(self, job: Job) -> None:
        settings = self.settings
        envs, policy = self.start_worker(job)
        learner = Learner(settings, policy)
        actor = Actor(settings, envs, policy, job, act=learner.act)
        while job.keep_going():
            now = job.scheduled()
            for _ in range(settings.rollouts_per_update):
                rollout = actor.unroll(settings.t_max, settings.cut_rollouts)
                if settings.vtrace:  # The gradient is then fresh, and only the actions are stale.
                    policy.weights.load(job.pull(POLICY))
                job.record_terms(learner.accumulate(rollout, now["entropy_cost"]))
            gradients = clip_elements(learner.take(), settings.clip_elements)
            gradients, norm = clip_by_norm(gradients, settings.clip_norm)
            job.record_terms(now | {"gradient_norm": norm})
            policy.weights.load(job.push(POLICY, gradients, now["learning_rate"]))
        envs.close()


class Learner:
    """Accumulates the gradients of rollouts on the local copy."""

    def __init__(self, settings: A3CSettings, policy: Policy) -> None:
        self._settings, self._policy = settings, policy
        self._space = space = policy.model.spec.actions
        self._total: np.ndarray | None = None
        seen = (*policy.sequence_signature, tf.TensorSpec((None, None, space.width), space.dtype))
        rows = tf.TensorSpec((None, None))
        # Recording gains nothing on a small network, and is slow for one game: see `forward`.
        worth_it = policy.model.spec.is_image and settings.envs_per_worker > 1
        self._records = settings.reuse_activations and worth_it and not settings.vtrace
        self._activations: list[list[tf.Tensor]] = []  # By step, then by layer.
        recorded = policy.recorded_signature() if self._records else []
        self._gradients = Compiled(
            self._gradients_op, *seen, rows, rows, tf.TensorSpec(()), *recorded
        )
        self._review = Compiled(self._review_op, *seen, tf.TensorSpec((None, None, space.outputs)))

    def act(self, observations: np.ndarray, state: np.ndarray) -> PolicyOutput:
        if not self._records:
            return self._policy(observations, state)
        output, activations = self._policy.recording(observations, state)
        self._activations.append(activations)
        return output

    def accumulate(self, rollout: Rollout, entropy_cost: float) -> dict[str, float]:
        """Of the rollout that `act` has just played. Returns the loss's terms, as means."""
        advantages, targets = self._estimate(rollout)
        if self._settings.standardize_advantages:
            advantages = standardize(advantages)
        recorded = [tf.concat(steps, axis=0) for steps in zip(*self._activations, strict=True)]
        self._activations.clear()
        gradients, terms = self._gradients(
            *_seen(rollout), advantages, targets, entropy_cost, *recorded
        )
        gradients = as_array(gradients)
        self._total = gradients if self._total is None else self._total + gradients
        return dict(zip(_TERMS, terms.numpy().tolist(), strict=True))

    def take(self) -> np.ndarray:
        """The accumulated gradients, one row per optimizer. Starts a new sum."""
        total, self._total = self._total, None
        assert total is not None
        return total

    def _estimate(self, rollout: Rollout) -> Estimates:
        settings, steps = self._settings, (rollout.rewards, rollout.discounts)
        if not settings.vtrace:
            return generalized_advantages(
                *steps, rollout.values, rollout.next_values, rollout.ended, settings.gae_lambda
            )
        review = self._review(*_seen(rollout), rollout.outputs)
        ratios, values = review.numpy().reshape(2, *rollout.values.shape)
        # The states that follow the rollout, or a time limit, keep the actor's values.
        next_values = rollout.next_values.copy()
        next_values[:-1] = np.where(rollout.ended[:-1], next_values[:-1], values[1:])
        limits = (settings.gae_lambda, settings.vtrace_rho, settings.vtrace_c)
        return vtrace(*steps, values, next_values, rollout.ended, ratios, *limits)

    def _review_op(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor,
        actions: tf.Tensor,
        old_outputs: tf.Tensor,
    ) -> tf.Tensor:
        """Each action's probability now over its probability when it was taken; and the values."""
        outputs, values = self._policy.model.unroll(observations, state, ended)
        now, then = (
            distribution(self._space, each).log_probability(merge_time(actions))
            for each in (outputs, merge_time(old_outputs))
        )
        return tf.stack([tf.exp(now - then), values])

    def _gradients_op(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor,
        actions: tf.Tensor,
        advantages: tf.Tensor,
        targets: tf.Tensor,
        entropy_cost: tf.Tensor,
        *recorded: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        settings, weights, recall = self._settings, self._policy.weights, Recall(recorded)
        outputs, values = self._policy.model.unroll(observations, state, ended, recall)
        policy = distribution(self._space, outputs, settings.probability_epsilon)
        policy_loss = losses.policy_gradient_loss(policy, *map(merge_time, (actions, advantages)))
        value_loss, entropy = losses.value_loss(values, merge_time(targets)), policy.entropy()
        parts = [policy_loss - entropy_cost * entropy, settings.value_cost * value_loss]
        if not settings.separate_optimizers:
            parts = [tf.add_n(parts)]
        if settings.loss_reduction == "sum":
            totals = [tf.reduce_sum(part) for part in parts]
        else:
            totals = [tf.reduce_mean(part) / settings.rollouts_per_update for part in parts]
        gradients = [
            weights.flatten(recall.gradients(total, weights.trainable)) for total in totals
        ]
        terms = [tf.reduce_mean(term) for term in (policy_loss, value_loss, entropy)]
        return tf.stack(gradients), tf.stack(terms)


def _seen(rollout: Rollout) -> tuple[np.ndarray, ...]:
    return rollout.observations, rollout.first_state, rollout.ended, rollout.actions
