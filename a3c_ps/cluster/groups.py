"""A weight group on its shards: one flat vector cut into equal parts, with slots beside each."""

import itertools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from a3c_ps.cluster.control import Control
from a3c_ps.cluster.layout import Group, Tensors
from a3c_ps.cluster.ops import when
from a3c_ps.cluster.optimizers import SLOTS, apply_gradient
from a3c_ps.cluster.packing import State, from_tensors, to_tensors
from a3c_ps.cluster.states import Reply
from a3c_ps.rl.gradients import require_finite


class SharedGroup:
    def __init__(self, control: Control, name: str, group: Group) -> None:
        self._name = name
        self._group = group
        self.counted = group.counted
        count = control.home.shards
        edges = [group.size * shard // count for shard in range(count + 1)]
        self._shards = [
            _Shard(control, shard, name, group, slice(*ends))
            for shard, ends in enumerate(itertools.pairwise(edges))
        ]

    def pull(self) -> np.ndarray:
        return np.concatenate([shard.pull() for shard in self._shards])

    def pull_average(self) -> np.ndarray:
        return np.concatenate([shard.pull_average() for shard in self._shards])

    def push(
        self, gradients: np.ndarray, learning_rate: float, steps: int, message: str
    ) -> tuple[np.ndarray, Reply]:
        """Applies [gradients, size] gradients and returns fresh weights, in one call per shard.

        Shard 0 also counts the work and takes the message. It goes last, so an update is counted
        only when every shard has applied it.
        """
        require_finite(gradients, "A gradient")
        first, *others = self._shards
        results = [shard.push(gradients[:, shard.part], learning_rate) for shard in others]
        parts, is_whole = [part for part, _ in results], all(applied for _, applied in results)
        weights, row = first.push(gradients[:, first.part], learning_rate, steps, message, is_whole)
        return np.concatenate([weights, *parts]) if parts else weights, Reply(row)

    def read(self) -> Tensors:
        """Whole, named tensors, which do not depend on the number of shards."""
        vectors, counts = zip(*(shard.read() for shard in self._shards), strict=True)
        state = State(np.concatenate(vectors, axis=1), int(counts[0]))
        return to_tensors(self._name, self._group, state)

    def write(self, tensors: Mapping[str, np.ndarray]) -> None:
        vectors, updates = from_tensors(self._name, self._group, tensors)
        for shard in self._shards:
            shard.write(vectors[:, shard.part], updates)


class _Shard:
    def __init__(self, control: Control, index: int, name: str, group: Group, part: slice) -> None:
        home, size = control.home, part.stop - part.start
        self.part = part
        self._control, self._index, self._group = control, index, group
        # The weights, then each gradient's slots, then the average if there is one.
        vectors = 1 + group.gradients * len(SLOTS[group.optimizer.optimizer])
        vectors += group.average_decay is not None
        self._vectors = [
            home.variable(index, f"{name}/{i}", (size,), tf.float32) for i in range(vectors)
        ]
        self._count = home.variable(index, f"{name}/count", (), tf.int64)
        number = tf.TensorSpec((), tf.int64)
        update = [tf.TensorSpec((group.gradients, size)), tf.TensorSpec(())]
        report = [] if index else [number, tf.TensorSpec((), tf.string), tf.TensorSpec((), tf.bool)]
        halved = group.optimizer.half_wire
        self.push = home.function(index, self._push_op, *update, *report, halved=halved)
        self.pull = home.function(index, lambda: self._vectors[0].read_value())
        self.pull_average = home.function(index, lambda: self._vectors[-1].read_value())
        self.read = home.function(index, self._read_op)
        self.write = home.function(index, self._write_op, tf.TensorSpec((vectors, size)), number)

    def _push_op(self, gradients: tf.Tensor, rate: tf.Tensor, *report: tf.Tensor) -> object:
        weights, *slots = self._vectors
        each = len(SLOTS[self._group.optimizer.optimizer])
        # To unstack a single row would copy it.
        rows = tf.unstack(gradients) if self._group.gradients > 1 else [tf.squeeze(gradients, 0)]

        def apply() -> None:
            count = self._count.assign_add(1)
            for i, gradient in enumerate(rows):
                own = slots[i * each : (i + 1) * each]
                apply_gradient(self._group.optimizer, weights, own, gradient, rate, count)
            if self._group.average_decay is not None:
                average = self._vectors[-1]
                gap = average.read_value() - weights.read_value()
                average.assign_sub((1 - self._group.average_decay) * gap)

        def push(ready: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if not report:
                applied = when(ready, apply)
                return weights.read_value(), applied
            steps, message, others_applied = report
            applied, counted = when(ready & others_applied, apply), int(self._group.counted)
            return weights.read_value(), self._control.report_op(applied, steps, counted, message)

        return self._control.fenced_op(self._index, push)

    def _read_op(self) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.stack([vector.read_value() for vector in self._vectors]), self._count.read_value()

    def _write_op(self, vectors: tf.Tensor, count: tf.Tensor) -> None:
        for variable, value in zip(self._vectors, tf.unstack(vectors), strict=True):
            variable.assign(value)
        self._count.assign(count)
