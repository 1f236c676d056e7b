"""The store: an agent's weights on their shards, and the optimizers that update them there."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from a3c_ps.config.settings import OptimizerSettings
from a3c_ps.errors import DivergedError
from a3c_ps.ps.backends import StoreBackend
from a3c_ps.ps.control import Control, Reply, when
from a3c_ps.ps.layout import (
    CONSTANTS,
    SLOTS,
    TABLES,
    Group,
    Layout,
    State,
    Tensors,
    from_tensors,
    prefixed,
    to_tensors,
)
from a3c_ps.ps.log import Log
from a3c_ps.ps.mailboxes import Ensemble, Mailbox, Queue
from a3c_ps.ps.soap import Soap
from a3c_ps.tf_compat import Compiled, as_array


class Store:
    """All that an agent shares, built from its `Layout` on either backend."""

    def __init__(self, control: Control, layout: Layout) -> None:
        self.control = control
        self.groups = {name: SharedGroup(control, name, g) for name, g in layout.groups.items()}
        dtypes = dict.fromkeys(layout.constants, tf.float32)
        dtypes |= dict.fromkeys(layout.doubles, tf.float64) | dict.fromkeys(layout.images, tf.uint8)
        self._constants = {
            name: control.backend.variable(0, CONSTANTS + name, shape, dtypes[name])
            for name, shape in {**layout.constants, **layout.images}.items()
        }
        self._read_constants = control.backend.function(
            0, lambda: {name: variable.read_value() for name, variable in self._constants.items()}
        )
        self.tables = {name: Table(control.backend, name, s) for name, s in layout.tables.items()}
        self._sums, self._upgrade = layout.sums, layout.upgrade
        for name, sums in layout.sums.items():
            self.tables[name] = Table(control.backend, name, sums.shape, tf.float64)
        self.ensembles = {name: Ensemble(control, name, g) for name, g in layout.ensembles.items()}
        self.mailboxes = {name: Mailbox(control, name) for name in layout.mailboxes}
        self.queues = {name: Queue(control.backend, name, n) for name, n in layout.queues.items()}
        self.logs = {name: Log(control.backend, name, size) for name, size in layout.logs.items()}

    def constants(self) -> Tensors:
        return dict(self._read_constants())

    def read(self) -> Tensors:
        """Returns every tensor that a checkpoint holds."""
        tensors = prefixed(CONSTANTS, self.constants())
        for group in self._weights():
            tensors |= group.read()
        tensors |= {TABLES + name: table.read() for name, table in self.tables.items()}
        for name, sums in self._sums.items():
            if sums.constants and tensors[TABLES + name].any():
                constants = prefixed(CONSTANTS, sums.constants(tensors[TABLES + name]))
                tensors |= {n: value.astype(tensors[n].dtype) for n, value in constants.items()}
        return tensors

    def write(self, tensors: Mapping[str, np.ndarray]) -> None:
        if self._upgrade:
            tensors = {**tensors, **self._upgrade(dict(tensors))}
        for group in self._weights():
            group.write(tensors)
        for name, table in self.tables.items():
            table.write(tensors.get(TABLES + name, np.zeros(table.shape, table.dtype)))
        for name, variable in self._constants.items():
            value = tf.constant(
                np.asarray(tensors[CONSTANTS + name], variable.dtype.as_numpy_dtype)
            )
            with self.control.backend.on(0):
                variable.assign(value)

    def _weights(self) -> list["SharedGroup | Ensemble"]:
        return [*self.groups.values(), *self.ensembles.values()]


class SharedGroup:
    """A group of weights, as one flat vector that is cut into equal parts, one for each shard."""

    def __init__(self, control: Control, name: str, group: Group) -> None:
        self._name = name
        self._group = group
        self.counted = group.counted
        self.round_trip = 0.0  # The seconds for which the last push waited for the ps tasks.
        count = control.backend.shards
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
        self, gradients: np.ndarray | tf.Tensor, learning_rate: float, steps: int, message: str
    ) -> tuple[np.ndarray, Reply]:
        """Applies [gradients, size] gradients and returns fresh weights, in one call per shard."""
        if self._group.optimizer.optimizer == "soap":
            gradients = self._precondition(gradients)
            for soap in self._soaps:
                soap.advance()
        return self._send("push", gradients, learning_rate, steps, message)

    def push_change(
        self, change: np.ndarray | tf.Tensor, updates: int, steps: int, message: str
    ) -> tuple[np.ndarray, Reply]:
        """Adds the [1, size] change that so many of a worker's own updates have made."""
        return self._send("add", change, updates, steps, message)

    def _send(
        self, call: str, rows: np.ndarray | tf.Tensor, number: float, steps: int, message: str
    ) -> tuple[np.ndarray, Reply]:
        """Shard 0 also counts the work and takes the message.

        It goes last, so an update is counted only when every shard has applied it.
        """
        rows = as_array(rows) if isinstance(rows, tf.Tensor) else rows
        require_finite(rows, "An update")
        first, *others = self._shards
        sent_at = time.monotonic()
        results = [getattr(shard, call)(rows[:, shard.part], number) for shard in others]
        parts = [part for part, _ in results]
        is_whole = all(applied for _, applied in results)
        weights, row = getattr(first, call)(rows[:, first.part], number, steps, message, is_whole)
        self.round_trip = time.monotonic() - sent_at
        return np.concatenate([weights, *parts]) if parts else weights, Reply(row)

    def read(self) -> Tensors:
        """Returns whole, named tensors, which do not depend on the number of shards."""
        vectors, counts = zip(*(shard.read() for shard in self._shards), strict=True)
        state = State(np.concatenate(vectors, axis=1), int(counts[0]))
        return to_tensors(self._name, self._group, state)

    def write(self, tensors: Mapping[str, np.ndarray]) -> None:
        vectors, updates = from_tensors(self._name, self._group, tensors)
        for shard in self._shards:
            shard.write(vectors[:, shard.part], updates)

    @functools.cached_property
    def _soaps(self) -> list[Soap]:
        """One for each gradient, on the device of the worker that pushes."""
        group = self._group
        return [Soap(group.shapes, group.optimizer) for _ in range(group.gradients)]

    @functools.cached_property
    def _precondition(self) -> Compiled:
        soaps = self._soaps

        def steps(gradients: tf.Tensor) -> tf.Tensor:
            rows = zip(soaps, tf.unstack(gradients), strict=True)
            return tf.stack([soap.step_op(row) for soap, row in rows])

        return Compiled(steps, tf.TensorSpec((self._group.gradients, self._group.size)))


class _Shard:
    """One part of a group's vector, with the optimizer's slots beside it."""

    def __init__(self, control: Control, index: int, name: str, group: Group, part: slice) -> None:
        backend, size = control.backend, part.stop - part.start
        self.part = part
        self._control, self._index, self._group = control, index, group
        # The weights, then each gradient's slots, then the average if there is one.
        vectors = 1 + group.gradients * len(SLOTS[group.optimizer.optimizer])
        if group.average_decay is not None:
            vectors += 1
        self._vectors = [
            backend.variable(index, f"{name}/{i}", (size,), tf.float32) for i in range(vectors)
        ]
        self._count = backend.variable(index, f"{name}/count", (), tf.int64)
        number = tf.TensorSpec((), tf.int64)
        update = [tf.TensorSpec((group.gradients, size)), tf.TensorSpec(())]
        report = []
        if index == 0:  # The steps, the message, and whether the other shards applied the push.
            report = [number, tf.TensorSpec((), tf.string), tf.TensorSpec((), tf.bool)]
        halved = group.optimizer.half_wire
        self.push = backend.function(index, self._push_op, *update, *report, halved=halved)
        change = tf.TensorSpec((1, size))
        self.add = backend.function(index, self._add_op, change, number, *report, halved=halved)
        self.pull = backend.function(index, lambda: self._vectors[0].read_value())
        self.pull_average = backend.function(index, lambda: self._vectors[-1].read_value())
        self.read = backend.function(index, self._read_op)
        self.write = backend.function(index, self._write_op, tf.TensorSpec((vectors, size)), number)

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

        return self._update_op(apply, tf.constant(1, tf.int64), report)

    def _add_op(self, change: tf.Tensor, updates: tf.Tensor, *report: tf.Tensor) -> object:
        def apply() -> None:
            self._vectors[0].assign_add(tf.squeeze(change, 0), read_value=False)

        return self._update_op(apply, updates, report)

    def _update_op(
        self, change: Callable[[], None], updates: tf.Tensor, report: Sequence[tf.Tensor]
    ) -> object:
        weights, decay = self._vectors[0], self._group.average_decay

        def apply() -> None:
            change()
            if decay is not None:
                average = self._vectors[-1]
                gap = average.read_value() - weights.read_value()
                average.assign_sub((1 - decay ** tf.cast(updates, tf.float32)) * gap)

        def push(ready: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if not report:
                applied = when(ready, apply)
                return weights.read_value(), applied
            steps, message, others_applied = report
            applied = when(ready & others_applied, apply)
            counted = updates if self._group.counted else 0
            return weights.read_value(), self._control.report_op(applied, steps, counted, message)

        return self._control.fenced_op(self._index, push)

    def _read_op(self) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.stack([vector.read_value() for vector in self._vectors]), self._count.read_value()

    def _write_op(self, vectors: tf.Tensor, count: tf.Tensor) -> None:
        for variable, value in zip(self._vectors, tf.unstack(vectors), strict=True):
            variable.assign(value)
        self._count.assign(count)


class Table:
    """An array that all workers change. It is on the last ps, as the first has the reports."""

    def __init__(
        self, backend: StoreBackend, name: str, shape: tuple[int, ...], dtype: tf.DType = tf.int64
    ) -> None:
        self.shape, self.dtype = shape, dtype.as_numpy_dtype
        shard, spec = backend.shards - 1, tf.TensorSpec(shape, dtype)
        variable = backend.variable(shard, TABLES + name, shape, dtype)

        def write(new: tf.Tensor) -> None:
            variable.assign(new)

        def scatter(places: tf.Tensor, values: tf.Tensor) -> None:
            tf.raw_ops.ResourceScatterNdUpdate(ref=variable.handle, indices=places, updates=values)

        cells = tf.TensorSpec((None, len(shape)), tf.int32), tf.TensorSpec((None,), dtype)
        self._scatter = backend.function(shard, scatter, *cells)
        self.add = backend.function(shard, lambda more: variable.assign_add(more), spec)
        self.read = backend.function(shard, lambda: variable.read_value())
        self.write = backend.function(shard, write, spec)

    def replace(self, values: np.ndarray) -> None:
        """Writes `values`, but leaves the table as it is where they are NaN."""
        is_given = ~np.isnan(values)
        self._scatter(np.argwhere(is_given).astype(np.int32), values[is_given])


def apply_gradient(
    settings: OptimizerSettings,
    weights: tf.Variable,
    slots: Sequence[tf.Variable],
    gradient: tf.Tensor,
    learning_rate: tf.Tensor,
    count: tf.Tensor,
) -> None:
    """Makes one update where the weights are, with one of TensorFlow's fused kernels.

    `assign(read + g)` lost 14% of the updates from three clients, and these kernels lost none.
    `slots` are in the order of `SLOTS`, and `count` numbers the updates from 1.
    """
    shared = {"var": weights.handle, "use_locking": True}
    if settings.optimizer == "adam":
        power = tf.cast(count, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=settings.adam_beta1**power,
            beta2_power=settings.adam_beta2**power,
            lr=learning_rate,
            beta1=float(settings.adam_beta1),
            beta2=float(settings.adam_beta2),
            epsilon=float(settings.optimizer_epsilon),
            grad=gradient,
            **shared,
        )
    elif settings.optimizer == "rmsprop":
        tf.raw_ops.ResourceApplyRMSProp(
            ms=slots[0].handle,
            mom=slots[1].handle,
            lr=learning_rate,
            rho=float(settings.rmsprop_decay),
            momentum=float(settings.rmsprop_momentum),
            epsilon=float(settings.optimizer_epsilon),
            grad=gradient,
            **shared,
        )
    elif settings.optimizer == "soap":  # `Soap` has made `gradient` a step already.
        tf.raw_ops.ResourceApplyMomentum(
            accum=slots[0].handle,
            lr=(1 - settings.soap_momentum) * learning_rate,
            momentum=float(settings.soap_momentum),
            grad=gradient,
            **shared,
        )
    else:
        tf.raw_ops.ResourceApplyGradientDescent(alpha=learning_rate, delta=gradient, **shared)


def require_finite(values: np.ndarray, what: str) -> None:
    if not np.isfinite(values).all():
        raise DivergedError(
            f"{what} is not finite, and was not shared: try a lower --learning_rate"
        )
