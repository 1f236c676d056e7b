"""Builds the layers of a built-in architecture."""

import math
from typing import Any

import keras
import numpy as np

from a3c_ps.config.architectures import Pool
from a3c_ps.config.settings import NetworkSettings

_HIDDEN_GAIN = math.sqrt(2)


class Initializers:
    """Seeded initializers, or zeros for a copy whose weights will be loaded."""

    def __init__(self, kind: str, random: np.random.Generator | None) -> None:
        self._kind = kind
        self._random = random

    def __call__(self, gain: float) -> Any:
        if self._random is None:
            return "zeros"
        seed = int(self._random.integers(2**31 - 1))
        if self._kind == "glorot":
            return keras.initializers.GlorotUniform(seed)
        return keras.initializers.Orthogonal(gain, seed)


def apply_torso(x: Any, settings: NetworkSettings, initial: Initializers, prefix: str = "") -> Any:
    """Maps normalised inputs to [N, features]. Layer names are the names in checkpoints."""
    architecture = settings.architecture()
    for i, layer in enumerate(architecture.layers):
        if isinstance(layer, Pool):
            x = keras.layers.MaxPool2D(layer.size, name=f"{prefix}pool_{i}")(x)
        else:
            x = keras.layers.Conv2D(
                layer.filters,
                layer.size,
                layer.stride,
                architecture.padding,
                activation="relu",
                kernel_initializer=initial(_HIDDEN_GAIN),
                name=f"{prefix}conv_{i}",
            )(x)
    x = keras.layers.Flatten(name=f"{prefix}flatten")(x)
    prelu = architecture.dense_activation == "prelu"
    for i, size in enumerate(architecture.dense):
        x = keras.layers.Dense(
            size,
            None if prelu else architecture.dense_activation,
            kernel_initializer=initial(_HIDDEN_GAIN),
            name=f"{prefix}dense_{i}",
        )(x)
        if prelu:
            slope = keras.initializers.Constant(0.001)
            x = keras.layers.PReLU(slope, shared_axes=[1], name=f"{prefix}prelu_{i}")(x)
    return x
