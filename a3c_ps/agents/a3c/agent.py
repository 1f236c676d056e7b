"""A3C's worker (Mnih et al. 2016): it plays a rollout, and pushes its gradient to the ps."""

import dataclasses

import numpy as np
import tensorflow as tf

from a3c_ps.agents.a3c.config import A3CSettings
from a3c_ps.agents.base.actor_critic import ActorCriticAgent
from a3c_ps.interface.extra_loss import LossInputs
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.learning.actor import Actor, Rollout
from a3c_ps.learning.auxiliary import AuxiliaryLoss
from a3c_ps.learning.inverse_dynamics import moves_spec, previous_moves
from a3c_ps.learning.step_size import StepSize
from a3c_ps.networks.actor_critic import ActivationCache, Policy, PolicyOutput, merge_time
from a3c_ps.ps.layout import POLICY, Group
from a3c_ps.rl import losses
from a3c_ps.rl.distributions import distribution
from a3c_ps.rl.gradients import clip_gradient_op
from a3c_ps.rl.returns import (
    Estimates,
    explained_variance,
    generalized_advantages,
    standardize,
    vtrace,
)
from a3c_ps.tf_compat import Compiled

_METRICS = ("policy_loss", "value_loss", "entropy")
_MEASURE_KL_EVERY = 4  # Updates. It takes a forward pass.


class A3C(ActorCriticAgent[A3CSettings]):
    """Each worker learns from its own rollouts, and updates the shared network without waiting."""

    def group(self) -> Group:
        gradients = 2 if self.settings.separate_optimizers else 1  # The policy's and the value's.
        return dataclasses.replace(super().group(), gradients=gradients)

    def work(self, worker: WorkerContext) -> None:
        settings = self.settings
        envs, policy = self.start_worker(worker, adapts=True)
        trainer = self.trainer(worker)
        act = trainer.learner.act if trainer.learner.records else None
        actor = Actor(settings, envs, policy, worker, act=act)
        while trainer.is_accumulating or worker.keep_going():
            trainer.learn(actor.unroll(actor.adapt(), settings.cut_rollouts))
        actor.close()

    def trainer(self, worker: WorkerContext) -> "Trainer":
        return Trainer(self.settings, self.policy, worker)


class Trainer:
    """Pushes the gradient of every --rollouts_per_update rollouts, and steers the learning rate."""

    def __init__(self, settings: A3CSettings, policy: Policy, worker: WorkerContext) -> None:
        self.learner = Learner(settings, policy)
        self._settings, self._weights, self._worker = settings, policy.weights, worker
        self._step_size = StepSize(worker, settings.full_rate_workers)
        self._rollouts = 0
        self._scheduled = worker.scheduled()

    @property
    def is_accumulating(self) -> bool:
        return self._rollouts % self._settings.rollouts_per_update > 0

    def learn(self, rollout: Rollout) -> None:
        settings, worker, scheduled = self._settings, self._worker, self._scheduled
        update = self._rollouts // settings.rollouts_per_update
        self._rollouts += 1
        if settings.vtrace:  # The gradient is then fresh, and only the actions are stale.
            self._weights.load(worker.pull(POLICY))
        worker.record_metrics(self.learner.accumulate(rollout, scheduled["entropy_cost"]))
        if self.is_accumulating:
            return
        scheduled["learning_rate"] *= self._step_size.factor(scheduled["target_kl"])
        gradients, norm = self.learner.take()
        worker.record_metrics(scheduled | {"gradient_norm": norm})
        self._weights.load(worker.push(POLICY, gradients, scheduled["learning_rate"]))
        if scheduled["target_kl"] and update % _MEASURE_KL_EVERY == 0:
            kl = self.learner.approximate_kl(rollout)
            worker.record_metrics({"divergence": kl})
            self._step_size.steer(kl, scheduled["target_kl"])
        self._scheduled = worker.scheduled()


class Learner:
    """Accumulates the gradients of rollouts on the local copy."""

    def __init__(self, settings: A3CSettings, policy: Policy) -> None:
        self._settings = settings
        self._policy = policy
        self._space = space = policy.model.spec.actions
        self._total: tf.Tensor | None = None
        actions = tf.TensorSpec((None, None, space.width), space.dtype)
        seen = (*policy.sequence_signature, actions)  # As `_seen` returns them.
        rows = tf.TensorSpec((None, None))  # Advantages, or targets.
        # Recording gains nothing on a small network. For one environment it is slow, since it
        # does not pad the batch as `tf_compat.forward` does.
        worth_it = policy.model.spec.is_image and settings.envs_per_worker > 1
        worth_it &= not settings.environment.teams  # A game's rollouts are not in its turns' order.
        self.records = settings.reuse_activations and worth_it and not settings.vtrace
        self._activations: list[list[tf.Tensor]] = []  # By step, then by layer.
        recorded = policy.recorded_signature() if self.records else []
        self._gradients = Compiled(
            self._gradients_op, *seen, rows, rows, moves_spec(space), tf.TensorSpec(()), *recorded
        )
        self._auxiliary = AuxiliaryLoss(policy.model, settings.extra_loss)
        self._metrics = (*_METRICS, *self._auxiliary.metrics)
        total = tf.TensorSpec((2 if settings.separate_optimizers else 1, sum(policy.weights.sizes)))
        self._clip = Compiled(self._clip_op, total)
        self._review = Compiled(self._review_op, *seen, tf.TensorSpec((None, None, space.outputs)))

    def act(self, observations: np.ndarray, state: np.ndarray) -> PolicyOutput:
        """Runs the policy for the actor, and keeps the activations if the gradient reuses them."""
        if not self.records:
            return self._policy(observations, state)
        output, activations = self._policy.recording(observations, state)
        self._activations.append(activations)
        return output

    def accumulate(self, rollout: Rollout, entropy_cost: float) -> dict[str, float]:
        """Adds the gradient of the rollout that `act` has just played, and returns its metrics."""
        advantages, targets = self._estimate(rollout)
        if self._settings.standardize_advantages:
            advantages = standardize(advantages)
        advantages = advantages * rollout.importance
        recorded = [tf.concat(steps, axis=0) for steps in zip(*self._activations, strict=True)]
        self._activations.clear()
        gradients, metrics = self._gradients(
            *_seen(rollout), advantages, targets, previous_moves(rollout), entropy_cost, *recorded
        )
        self._total = gradients if self._total is None else self._total + gradients
        row = dict(zip(self._metrics, metrics.numpy().tolist(), strict=True))
        return row | explained_variance(targets, targets - rollout.values)

    def take(self) -> tuple[tf.Tensor, float]:
        """Returns the clipped sum, one row per optimizer, and its norm. It starts a new sum."""
        (gradients, norm), self._total = self._clip(self._total), None
        return gradients, float(norm)

    def _clip_op(self, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        limits = self._settings.optimization.clip_norm, self._settings.clip_elements
        rows, norms = zip(*(clip_gradient_op(r, *limits) for r in tf.unstack(total)), strict=True)
        return tf.stack(rows), tf.norm(tf.stack(norms))

    def approximate_kl(self, rollout: Rollout) -> float:
        """Estimates KL(the policy that acted || the local copy) as the mean of r - 1 - log r."""
        ratios = self._review(*_seen(rollout), rollout.outputs).numpy()[0].clip(1e-30, 1e30)
        return float(np.mean(ratios - 1 - np.log(ratios)))

    def _estimate(self, rollout: Rollout) -> Estimates:
        settings = self._settings
        if not settings.vtrace:
            return generalized_advantages(
                rollout.rewards,
                rollout.discounts,
                rollout.values,
                rollout.next_values,
                rollout.ended,
                settings.gae_lambda,
            )
        review = self._review(*_seen(rollout), rollout.outputs)
        ratios, values = review.numpy().reshape(2, *rollout.values.shape)
        # The states that follow the rollout, or a time limit, keep the actor's values.
        next_values = rollout.next_values.copy()
        next_values[:-1] = np.where(rollout.ended[:-1], next_values[:-1], values[1:])
        return vtrace(
            rollout.rewards,
            rollout.discounts,
            values,
            next_values,
            rollout.ended,
            ratios,
            settings.gae_lambda,
            settings.vtrace_rho,
            settings.vtrace_c,
        )

    def _review_op(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor,
        actions: tf.Tensor,
        old_outputs: tf.Tensor,
    ) -> tf.Tensor:
        """Returns [2, T * B]: V-trace's probability ratios, and the values on fresh weights."""
        outputs, values, *_ = self._policy.model.unroll(observations, state, ended)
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
        moves: tf.Tensor,
        entropy_cost: tf.Tensor,
        *recorded: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        settings = self._settings
        weights = self._policy.weights
        cache = ActivationCache(recorded)
        outputs, values, _, evidence = self._policy.model.unroll(observations, state, ended, cache)
        policy = distribution(self._space, outputs, settings.probability_epsilon)
        policy_loss = losses.policy_gradient_loss(
            policy, merge_time(actions), merge_time(advantages)
        )
        value_loss = losses.value_loss(values, merge_time(targets))
        entropy = policy.entropy()
        bounded = (
            losses.bounded_value_loss(value_loss)
            if settings.environment.normalize_rewards
            else value_loss
        )
        seen = map(merge_time, (observations, actions, advantages, targets))
        learnt = outputs, policy.log_probability(merge_time(actions)), values, weights.trainable
        inputs = LossInputs._make([*seen, *learnt])
        auxiliary, added = self._auxiliary(inputs, evidence, merge_time(moves))
        parts = [policy_loss - entropy_cost * entropy + auxiliary, settings.value_cost * bounded]
        if not settings.separate_optimizers:
            parts = [tf.add_n(parts)]
        if settings.loss_reduction == "sum":
            totals = [tf.reduce_sum(part) for part in parts]
        else:
            totals = [tf.reduce_mean(part) / settings.rollouts_per_update for part in parts]
        gradients = [weights.flatten(cache.gradients(total, weights.trainable)) for total in totals]
        metrics = [tf.reduce_mean(each) for each in (policy_loss, value_loss, entropy, *added)]
        return tf.stack(gradients), tf.stack(metrics)


def _seen(rollout: Rollout) -> tuple[np.ndarray, ...]:
    return rollout.observations, rollout.first_state, rollout.ended, rollout.actions
