"""A view of the picture from the place of whatever the agent controls.

Convolutions followed by a dense layer must learn each situation anew in each place. In this view, a
situation looks the same wherever it happens. The place is found by predicting the last action from
the view (after Choi et al. 2019), and the view is sharp in its middle and coarse at its edges
(after Mnih et al. 2014).
"""

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.networks.layers import HIDDEN_GAIN, Initializers, flat

_STRIDE = 2  # Pixels between the places that it can attend to.
_BAND_WIDTHS = np.array([1, 1, 1, 1, 2, 4, 8, 16])  # In pixels, from the middle outwards.
_FRAME_SIZE = 42  # Larger frames get wider bands.
# 16 x 16 bands of so many channels are few enough for SOAP to rotate, on which learning depends.
_CHANNELS = 3
_FEATURES = 128
_ATTENTION_GAIN = 2.0  # Even attention would blur the first views to nothing.


class Glimpse(keras.layers.Layer):
    """Takes [N, height, width, colours * stack] inputs, as `Normalize` gives them."""

    def __init__(self, stack: int, head_size: int, initial: Initializers) -> None:
        super().__init__(name="glimpse")
        self._stack = stack
        self.detector = keras.layers.Conv2D(
            8, 6, _STRIDE, "same", kernel_initializer=initial(HIDDEN_GAIN), name="glimpse_conv"
        )
        self.attention = keras.layers.Conv2D(
            1,
            3,
            padding="same",
            use_bias=False,
            kernel_initializer=initial(_ATTENTION_GAIN),
            name="glimpse_attention",
        )
        self.dense = initial.dense(_FEATURES, HIDDEN_GAIN, "glimpse_dense")
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5, name="glimpse_norm")
        self.inverse = initial.dense(head_size, 0.1, "inverse")

    def build(self, input_shape: tuple[int, ...]) -> None:
        colours = input_shape[-1] // self._stack
        newest = np.tile(np.eye(self._stack, _CHANNELS)[::-1], (colours, 1)) / (2 * colours)
        first = keras.initializers.Constant(newest)  # At first, the newest frames in grey.
        self.mix = self.add_weight(newest.shape, first, name="mix")
        self.call(tf.zeros((2, *input_shape[1:])))

    def call(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the features of the view and its place, and its evidence of the last action."""
        rows, columns = self.place(inputs)
        # Squashed, a small thing in a wide band counts for nearly as much as a large one.
        view = tf.tanh(tf.tensordot(view_from(inputs, rows, columns), self.mix, axes=1))
        features = tf.nn.relu(self.norm(self.dense(view)))
        return tf.concat([features, rows, columns], axis=1), self.inverse(features)

    def place(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the attention's distributions over rows and over columns.

        It sees only the newest frame. With more it would follow whichever limb moves, and the view
        would shake.
        """
        newest = inputs[..., self._stack - 1 :: self._stack]
        logits = self.attention(tf.nn.relu(self.detector(newest)))
        shares = tf.reshape(tf.nn.softmax(flat(logits)), (-1, *logits.shape[1:3]))
        return tf.reduce_sum(shares, axis=2), tf.reduce_sum(shares, axis=1)


def view_from(pictures: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Sums [N, height, width, C] pictures in bands around a place, as [N, bands, bands, C].

    The result's columns come before its rows.
    """
    return _sum_rows(tf.transpose(_sum_rows(pictures, rows), (0, 2, 1, 3)), columns)


def _sum_rows(pictures: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
    height, width, channels = pictures.shape[1:]
    bands = tf.tensordot(shares, _bands(shares.shape[1], height), axes=1)
    sums = bands @ tf.reshape(pictures, (-1, height, width * channels))
    return tf.reshape(sums, (-1, bands.shape[1], width, channels))


def _bands(places: int, side: int) -> np.ndarray:
    """Returns each pixel's weight in each band around each place, as [places, bands, side].

    Neighbouring bands share a pixel by its distances, so even wide ones tell where a thing is.
    """
    widths = np.r_[_BAND_WIDTHS[::-1], _BAND_WIDTHS] * max(1, round(side / _FRAME_SIZE))
    middles = np.cumsum(widths) - widths / 2 - widths.sum() / 2
    offsets = np.arange(side) + 0.5 - _STRIDE * (np.arange(places)[:, None] + 0.5)
    shares = np.stack([np.interp(offsets, middles, own) for own in np.eye(len(widths))], axis=1)
    return shares.astype(np.float32)
