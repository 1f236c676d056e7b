"""The two ways in which a worker learns: into the shared network, or as an ensemble's member."""

import abc
import time

import numpy as np
import tensorflow as tf

from a3c_ps import liveness
from a3c_ps.agents.base import Job
from a3c_ps.agents.dqn.frozen import current_members
from a3c_ps.agents.dqn.targets import Batch
from a3c_ps.cluster.layout import Group
from a3c_ps.cluster.local import LocalOptimizer
from a3c_ps.cluster.packing import first_state
from a3c_ps.compiled import Compiled
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.networks.q_network import QNetwork
from a3c_ps.rl import losses
from a3c_ps.rl.gradients import clip_by_norm, require_finite
from a3c_ps.views import as_array

_TERMS = ("q_loss", "q_value", "tightened_share")
_PUBLISH_EVERY = 2.0  # Seconds. It bounds what a checkpoint misses of a member's work.
_IDLE_ROUNDS = 100


class Learner(abc.ABC):
    def __init__(self, settings: DQNSettings, network: QNetwork, name: str, job: Job) -> None:
        self._settings, self._network, self._name, self._job = settings, network, name, job
        self._signature = (
            network.signature,
            tf.TensorSpec((None,), tf.int32),
            *[tf.TensorSpec((None,))] * 3,
        )
        self._idle_rounds = 0

    @property
    def is_idle(self) -> bool:
        """It has neither learnt nor frozen for a while."""
        return self._idle_rounds >= _IDLE_ROUNDS

    def learn(self, batch: Batch, learning_rate: float) -> dict[str, float]:
        """Makes one update, and returns its terms."""
        self._idle_rounds = 0
        return dict(
            zip((*_TERMS, "gradient_norm"), self._update(batch, learning_rate), strict=True)
        )

    def freeze(self) -> list[np.ndarray]:
        """The weights of the next frozen networks."""
        self._idle_rounds = 0
        return self._current_weights()

    def end_round(self) -> None:
        self._idle_rounds += 1

    @abc.abstractmethod
    def _update(self, batch: Batch, learning_rate: float) -> list[float]: ...

    @abc.abstractmethod
    def _current_weights(self) -> list[np.ndarray]: ...

    def _gradients_op(self, batch: Batch) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        settings, targets = self._settings, batch.targets
        values = self._network.model.call(batch.observations)
        values = tf.reduce_sum(values * tf.one_hot(batch.actions, values.shape[1]), axis=1)
        if settings.tightening:
            bounds = batch.lower, batch.upper, settings.target_weight, settings.bound_margin
            targets = losses.tightened_targets(values, targets, *bounds)
        loss = losses.q_loss(values, targets, settings.huber_threshold * (settings.loss == "huber"))
        total = tf.reduce_sum(loss) if settings.loss_reduction == "sum" else tf.reduce_mean(loss)
        margin = settings.bound_margin
        broken = (values < batch.lower - margin) | (values > batch.upper + margin)
        terms = [tf.reduce_mean(term) for term in (loss, values, tf.cast(broken, tf.float32))]
        return tf.gradients(total, self._network.weights.trainable), terms


class Pusher(Learner):
    def __init__(
        self, settings: DQNSettings, network: QNetwork, name: str, group: Group, job: Job
    ) -> None:
        super().__init__(settings, network, name, job)
        self._gradient = Compiled(self._flat_gradient_op, *self._signature)

    def _update(self, batch: Batch, learning_rate: float) -> list[float]:
        gradient, terms = map(as_array, self._gradient(*batch))
        gradient, norm = clip_by_norm(gradient, self._settings.clip_norm)
        self._network.weights.load(self._job.push(self._name, gradient[None], learning_rate))
        return [*terms.tolist(), norm]

    def _current_weights(self) -> list[np.ndarray]:
        weights = self._job.pull(self._name)
        self._network.weights.load(weights)
        return [weights]

    def _flat_gradient_op(self, *batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        gradients, terms = self._gradients_op(Batch(*batch))
        return self._network.weights.flatten(gradients), tf.stack(terms)


class Member(Learner):
    """Takes up what it last published. A newcomer starts from the peer that published last."""

    def __init__(
        self, settings: DQNSettings, network: QNetwork, name: str, group: Group, job: Job
    ) -> None:
        super().__init__(settings, network, name, job)
        self._ensemble = job.ensemble(name)
        self._optimizer = LocalOptimizer(settings, network.weights.trainable)
        self._step = Compiled(self._step_op, tf.TensorSpec(()), *self._signature)
        stamps = self._ensemble.stamps()
        peer = max(stamps, key=stamps.__getitem__)
        self._is_trained = bool(stamps[peer])
        if job.index in stamps and (stamps[job.index] or not self._is_trained):
            self._optimizer.write(self._ensemble.state(job.index))
        else:
            self._optimizer.write(first_state(group, self._ensemble.weights(peer)))
        self._published_at, self._unpublished_updates = time.monotonic(), 0

    def end_round(self) -> None:
        super().end_round()
        at_limit = 0 < self._settings.max_steps <= self._job.steps
        if at_limit or time.monotonic() - self._published_at >= _PUBLISH_EVERY:
            self._publish()

    def _update(self, batch: Batch, learning_rate: float) -> list[float]:
        terms: list[float] = self._step(learning_rate, *batch).numpy().tolist()
        self._unpublished_updates += 1
        liveness.beat()
        self._is_trained = True
        return terms

    def _current_weights(self) -> list[np.ndarray]:
        own, ensemble = self._publish(), self._ensemble
        stamps = ensemble.stamps() | {self._job.index: self._stamp()}
        members = current_members(stamps, self._settings.member_patience)
        return [own, *(ensemble.weights(index) for index in members if index != self._job.index)]

    def _stamp(self) -> int:
        return max(1, self._job.steps) * self._is_trained

    def _publish(self) -> np.ndarray:
        state = self._optimizer.read()
        require_finite(state.vectors, "A member's weight")
        # Updates count only once they are on the ps, where a checkpoint finds them.
        if self._ensemble.publish(self._job.index, self._stamp(), state):
            self._job.record_updates(self._unpublished_updates)
            self._unpublished_updates = 0
        self._published_at = time.monotonic()
        return np.asarray(state.vectors[0])

    def _step_op(self, learning_rate: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        gradients, terms = self._gradients_op(Batch(*batch))
        return tf.stack([*terms, self._optimizer.apply_op(gradients, learning_rate)])
