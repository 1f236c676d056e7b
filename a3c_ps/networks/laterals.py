"""The lateral connections of a progressive network (Rusu et al. 2016)."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf
from keras.layers import Layer

from a3c_ps.config.transfer import TransferSettings
from a3c_ps.networks.torsos import HIDDEN_GAIN, Initializers, flat


class Adapter(Layer):
    """U·relu(V·[scale_j·h_j]) of what the same layer reads in each earlier column j.

    The result is linear, and is added to `layer`'s own before the activation. An LSTM has four of
    those, so there it is added to the input.
    """

    def __init__(
        self,
        layer: Layer,
        gain: float,
        shapes: Sequence[tf.TensorShape],
        settings: TransferSettings,
        initial: Initializers,
    ) -> None:
        """`shapes` are those of the earlier columns' inputs to the layer."""
        name = f"{layer.name}_lateral"
        super().__init__(name=name)
        first = keras.initializers.Constant(settings.lateral_scale)
        self.scales = self.add_weight((len(shapes),), first, name="scales")
        shape = shapes[0][1:]
        self._flatten = settings.laterals == "single"
        width = math.prod(shape) if self._flatten else shape[-1]
        width = max(1, round(width * settings.adapter_width))
        # On feature maps, Keras's own Dense is a 1x1 convolution.
        self.v = keras.layers.Dense(
            width, "relu", use_bias=False, kernel_initializer=initial(HIDDEN_GAIN), name=f"{name}_v"
        )
        if isinstance(layer, keras.layers.Conv2D):
            self.u = keras.layers.Conv2D(
                layer.filters,
                layer.kernel_size,
                layer.strides,
                layer.padding,
                use_bias=False,
                kernel_initializer=initial(gain),
                name=f"{name}_u",
            )
        else:
            size = math.prod(shape) if isinstance(layer, keras.layers.LSTMCell) else layer.units
            self.u = initial.dense(size, gain, f"{name}_u", use_bias=False)

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        scaled = [self.scales[j] * (flat(h) if self._flatten else h) for j, h in enumerate(inputs)]
        return self.u(self.v(tf.concat(scaled, axis=-1)))


def share(own: tf.Tensor, lateral: tf.Tensor) -> tf.Tensor:
    """The lateral's part of a layer's input, from 0 to 1, by their norms."""
    return tf.math.divide_no_nan(tf.norm(lateral), tf.norm(lateral) + tf.norm(own))
