"""SPIRAL's discriminator: a Wasserstein critic, which scores real pictures above paintings."""

import math

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.networks.painter import signed
from a3c_ps.networks.torsos import Initializers
from a3c_ps.networks.weights import Weights


class Critic:
    def __init__(self, settings: SpiralSettings, random: np.random.Generator | None = None) -> None:
        self._conditional, initial = settings.conditional, Initializers("glorot", random)
        side, channels = settings.screen_size, (settings.channels or 1) * (1 + self._conditional)
        x = inputs = keras.Input((side, side, channels))
        for i in range(settings.disc_layers or int(math.log2(side))):
            filters = settings.disc_dim * 2**i
            x = keras.layers.Conv2D(
                filters, 5, 2, "same", kernel_initializer=initial(1), name=f"conv_{i}"
            )(x)
            # Batch normalisation would tie each sample's gradient penalty to the others.
            if i and settings.disc_layer_norm:
                x = keras.layers.LayerNormalization(name=f"norm_{i}")(x)
            x = keras.layers.LeakyReLU(0.2)(x)
        self._model = keras.Model(inputs, initial.dense(1, 1, "score")(x))
        self.weights = Weights({"": self._model})

    def inputs(self, pictures: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """From bytes. A conditional critic sees each picture together with its target."""
        return signed(tf.concat([pictures, targets], axis=3) if self._conditional else pictures)

    def scores(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._model.call(inputs)[:, 0]
