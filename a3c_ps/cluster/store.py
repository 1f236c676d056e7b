"""All that an agent shares, in either home."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from a3c_ps.cluster.control import Control
from a3c_ps.cluster.groups import SharedGroup
from a3c_ps.cluster.layout import CONSTANTS, Layout, Tensors, prefixed


class Store:
    def __init__(self, control: Control, layout: Layout) -> None:
        self.control = control
        self.groups = {name: SharedGroup(control, name, g) for name, g in layout.groups.items()}
        self._constants = {
            name: control.home.variable(0, CONSTANTS + name, shape, tf.float32)
            for name, shape in layout.constants.items()
        }

    def constants(self) -> Tensors:
        with self.control.home.on(0):
            return {name: variable.numpy() for name, variable in self._constants.items()}

    def read(self) -> Tensors:
        """Every tensor that a checkpoint holds."""
        tensors = prefixed(CONSTANTS, self.constants())
        for group in self.groups.values():
            tensors |= group.read()
        return tensors

    def write(self, tensors: Mapping[str, np.ndarray]) -> None:
        for group in self.groups.values():
            group.write(tensors)
        for name, variable in self._constants.items():
            value = tf.constant(tensors[CONSTANTS + name])
            with self.control.home.on(0):
                variable.assign(value)
