"""All that an agent shares, in either home."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from a3c_ps.cluster.control import Control
from a3c_ps.cluster.groups import SharedGroup
from a3c_ps.cluster.home import Home
from a3c_ps.cluster.layout import CONSTANTS, TABLES, Layout, Tensors, prefixed
from a3c_ps.cluster.queues import Queue
from a3c_ps.cluster.shelves import Ensemble, Shelf


class Store:
    def __init__(self, control: Control, layout: Layout) -> None:
        self.control = control
        self.groups = {name: SharedGroup(control, name, g) for name, g in layout.groups.items()}
        self._constants = {
            name: control.home.variable(0, CONSTANTS + name, shape, dtype)
            for dtype, shapes in ((tf.float32, layout.constants), (tf.uint8, layout.images))
            for name, shape in shapes.items()
        }
        self._read_constants = control.home.function(
            0, lambda: {name: variable.read_value() for name, variable in self._constants.items()}
        )
        self.tables = {name: Table(control.home, name, s) for name, s in layout.tables.items()}
        self.ensembles = {name: Ensemble(control, name, g) for name, g in layout.ensembles.items()}
        self.shelves = {name: Shelf(control, name) for name in layout.shelves}
        self.queues = {name: Queue(control.home, name, n) for name, n in layout.queues.items()}

    def constants(self) -> Tensors:
        return dict(self._read_constants())

    def read(self) -> Tensors:
        """Every tensor that a checkpoint holds."""
        tensors = prefixed(CONSTANTS, self.constants())
        for group in self._weights():
            tensors |= group.read()
        return tensors | {TABLES + name: table.read() for name, table in self.tables.items()}

    def write(self, tensors: Mapping[str, np.ndarray]) -> None:
        for group in self._weights():
            group.write(tensors)
        for name, table in self.tables.items():
            table.write(tensors.get(TABLES + name, np.zeros(table.shape, np.int64)))
        for name, variable in self._constants.items():
            value = tf.constant(tensors[CONSTANTS + name])
            with self.control.home.on(0):
                variable.assign(value)

    def _weights(self) -> list[SharedGroup | Ensemble]:
        return [*self.groups.values(), *self.ensembles.values()]


class Table:
    """Whole on the last ps, since the first has the reports."""

    def __init__(self, home: Home, name: str, shape: tuple[int, ...]) -> None:
        self.shape = shape
        shard, spec = home.shards - 1, tf.TensorSpec(shape, tf.int64)
        variable = home.variable(shard, TABLES + name, shape, tf.int64)

        def write(new: tf.Tensor) -> None:
            variable.assign(new)

        self.add = home.function(shard, lambda more: variable.assign_add(more), spec)
        self.read = home.function(shard, lambda: variable.read_value())
        self.write = home.function(shard, write, spec)
