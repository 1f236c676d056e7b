"""The layers of a built-in architecture, and their first weights."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Layer

from a3c_ps.config.architectures import Pool
from a3c_ps.config.games import NetworkSettings
from a3c_ps.networks.custom import CustomTorso

HIDDEN_GAIN = math.sqrt(2)


class Initializers:
    """Seeded initializers, or zeros for a copy whose weights will be loaded."""

    def __init__(self, kind: str, random: np.random.Generator | None) -> None:
        self._kind = kind
        self._random = random

    def seed(self) -> int | None:
        return None if self._random is None else int(self._random.integers(2**31 - 1))

    def __call__(self, gain: float) -> Any:
        if (seed := self.seed()) is None:
            return "zeros"
        if self._kind == "glorot":
            return keras.initializers.GlorotUniform(seed)
        if self._kind == "fan_in":  # Uniform within 1 / sqrt(fan in).
            return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", seed)
        if self._kind == "he":
            return keras.initializers.HeNormal(seed)
        return keras.initializers.Orthogonal(gain, seed)

    def bias(self, dense: bool) -> Any:
        raised = self._kind == "he" or (self._kind == "fan_in" and dense)
        return keras.initializers.Constant(0.1 * raised)

    def dense(self, size: int, gain: float, name: str, use_bias: bool = True) -> "Dense":
        bias = self.bias(dense=True)
        return Dense(
            size, use_bias=use_bias, kernel_initializer=self(gain), bias_initializer=bias, name=name
        )


class Dense(keras.layers.Dense):
    """Takes feature maps too, so that they keep their shape for whoever else reads them."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build((None, math.prod(input_shape[1:])))
        self.input_spec = None

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], self.units

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return super().call(flat(inputs))


def flat(x: tf.Tensor) -> tf.Tensor:
    return x if len(x.shape) == 2 else tf.reshape(x, (-1, math.prod(x.shape[1:])))


def torso_layers(settings: NetworkSettings, initial: Initializers, prefix: str = "") -> list[Layer]:
    """To be applied in order to normalised inputs. Their names are the names in checkpoints.

    Activations are layers of their own, since a lateral connection enters just before them.
    """
    architecture, layers = settings.architecture(), []
    if settings.has_custom_torso:
        layers.append(CustomTorso(settings.network, initial.seed(), f"{prefix}torso"))
    for i, layer in enumerate(architecture.layers):
        if isinstance(layer, Pool):
            layers.append(keras.layers.MaxPool2D(layer.size))
        else:
            convolution = keras.layers.Conv2D(
                layer.filters,
                layer.size,
                layer.stride,
                architecture.padding,
                kernel_initializer=initial(HIDDEN_GAIN),
                bias_initializer=initial.bias(dense=False),
                name=f"{prefix}conv_{i}",
            )
            layers += [convolution, keras.layers.Activation("relu")]
    for i, size in enumerate(architecture.dense):
        layers.append(initial.dense(size, HIDDEN_GAIN, f"{prefix}dense_{i}"))
        if settings.layer_norm:
            layers.append(keras.layers.LayerNormalization(epsilon=1e-5, name=f"{prefix}norm_{i}"))
        if architecture.dense_activation == "prelu":
            slope = keras.initializers.Constant(0.001)
            layers.append(keras.layers.PReLU(slope, shared_axes=[1], name=f"{prefix}prelu_{i}"))
        else:
            layers.append(keras.layers.Activation(architecture.dense_activation))
    return layers
