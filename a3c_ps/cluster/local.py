"""An optimizer for weights that one worker trains alone. Its state is that of a group's."""

from collections.abc import Sequence

import tensorflow as tf

from a3c_ps.cluster.optimizers import SLOTS, apply_gradient
from a3c_ps.cluster.packing import State
from a3c_ps.compiled import Compiled
from a3c_ps.config.settings import OptimizerSettings
from a3c_ps.networks.weights import assign_flat


class LocalOptimizer:
    def __init__(self, settings: OptimizerSettings, weights: Sequence[tf.Variable]) -> None:
        self._settings = settings
        slots = [
            [tf.Variable(tf.zeros_like(w)) for w in weights] for _ in SLOTS[settings.optimizer]
        ]
        self._rows = [list(weights), *slots]
        self._updates = tf.Variable(0, dtype=tf.int64)
        self._read = Compiled(self._read_op)
        vectors = tf.TensorSpec((len(self._rows), sum(w.shape.num_elements() for w in weights)))
        self._write = Compiled(self._write_op, vectors, tf.TensorSpec((), tf.int64))

    def apply_op(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> tf.Tensor:
        """Clips and applies the gradients. Returns their norm from before."""
        norm = tf.linalg.global_norm(gradients)
        if self._settings.clip_norm:
            factor = tf.minimum(1.0, self._settings.clip_norm / norm)
            gradients = [factor * gradient for gradient in gradients]
        updates = self._updates.assign_add(1)
        for gradient, weight, *slots in zip(gradients, *self._rows, strict=True):
            apply_gradient(self._settings, weight, slots, gradient, learning_rate, updates)
        return norm

    def read(self) -> State:
        vectors, updates = self._read()
        return State(vectors.numpy(), int(updates))

    def write(self, state: State) -> None:
        self._write(*state)

    def _read_op(self) -> tuple[tf.Tensor, tf.Tensor]:
        flat = tf.concat([tf.reshape(each, [-1]) for row in self._rows for each in row], axis=0)
        return tf.reshape(flat, (len(self._rows), -1)), self._updates.read_value()

    def _write_op(self, vectors: tf.Tensor, updates: tf.Tensor) -> None:
        for row, vector in zip(self._rows, tf.unstack(vectors), strict=True):
            assign_flat(row, vector)
        self._updates.assign(updates)
