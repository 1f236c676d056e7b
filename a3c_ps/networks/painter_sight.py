"""How a painter sees a canvas and points at a place on it, in two sizes."""

import math

import keras
import tensorflow as tf

from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.networks.torsos import HIDDEN_GAIN, Initializers

_LOGITS_GAIN = 0.01
_REACHES = (0.1, 0.25)  # Of the bumps around a point, over the canvas's side.


def mlp(size: int, initial: Initializers, name: str) -> keras.Sequential:
    layers = []
    for i, width in enumerate((64, 64, size)):
        layers += [initial.dense(width, HIDDEN_GAIN, f"{name}_{i}"), keras.layers.ReLU()]
    return keras.Sequential(layers)


def _convolution(
    initial: Initializers, name: str, filters: int, size: int, stride: int = 1, **options: object
) -> keras.layers.Layer:
    kind = keras.layers.Conv2DTranspose if options.pop("up", False) else keras.layers.Conv2D
    gain = HIDDEN_GAIN if options.setdefault("activation", "relu") else _LOGITS_GAIN
    options.setdefault("padding", "same")
    return kind(filters, size, stride, kernel_initializer=initial(gain), name=name, **options)


class SmallSight(keras.layers.Layer):
    """Scores each grid point by the features there, so what it learns holds at every place."""

    def __init__(self, settings: SpiralSettings, initial: Initializers) -> None:
        super().__init__(name="sight")
        self._side, self._grid = settings.screen_size, settings.location_size
        stride = max(1, self._side // self._grid)
        self.first = _convolution(initial, "conv_0", 16, stride + 2, stride)
        self.second = _convolution(initial, "conv_1", 16, 3)
        self.third = _convolution(initial, "conv_2", 16, 4, 2)
        self.dense = initial.dense(settings.lstm_size, HIDDEN_GAIN, "dense")
        self.last_action = initial.dense(settings.lstm_size, 0.1, "last_action")
        places = [each.name for each in settings.components() if each.is_location]
        width = 16 + 2 * len(_REACHES)
        self.queries = {name: initial.dense(width, 0.1, f"{name}_query") for name in places}
        self.priors = {
            name: initial.dense(self._grid**2, _LOGITS_GAIN, f"{name}_prior") for name in places
        }

    def look(
        self, pictures: tf.Tensor, last_action: tf.Tensor, pen: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes [N, side, side, C] in [-1, 1]. Returns features, and maps for `point`."""
        marker = self._bump(pen, self._side, 0.05)
        x = self.second(self.first(tf.concat([(1 - pictures) / 2, marker[..., None]], axis=3)))
        features = tf.nn.relu(self.dense(self.third(x)) + self.last_action(last_action))
        if x.shape[1] != self._grid:
            x = tf.image.resize(x, (self._grid, self._grid))
        return features, tf.reshape(x, (-1, self._grid**2, x.shape[3]))

    def point(
        self, name: str, state: tf.Tensor, maps: tf.Tensor, pen: tf.Tensor, end: tf.Tensor
    ) -> tf.Tensor:
        """Logits over the grid. `pen` and `end` are [N, 2] in [0, 1], and equal at first."""
        points = (end, (pen + end) / 2)
        bumps = [self._bump(point, self._grid, reach) for point in points for reach in _REACHES]
        bumps = tf.reshape(tf.stack(bumps, axis=1), (-1, len(bumps), self._grid**2))
        wanted, near = tf.split(self.queries[name](state), [maps.shape[2], bumps.shape[1]], axis=1)
        logits = tf.linalg.matvec(maps, wanted) + 4 * tf.linalg.matvec(
            bumps, near, transpose_a=True
        )
        return logits + self.priors[name](state)

    @staticmethod
    def _bump(points: tf.Tensor, side: int, reach: float) -> tf.Tensor:
        """[N, side, side]"""
        along = tf.exp(-tf.square((tf.linspace(0.0, 1.0, side) - points[..., None]) / reach))
        return along[:, 1, :, None] * along[:, 0, None, :]


class _Residual(keras.layers.Layer):
    def __init__(self, initial: Initializers, name: str) -> None:
        super().__init__(name=name)
        self.first = _convolution(initial, f"{name}_a", 32, 3)
        self.second = _convolution(initial, f"{name}_b", 32, 3, activation=None)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.second(self.first(x))


class ResnetSight(keras.layers.Layer):
    """As in Ganin et al. 2018. It has `SmallSight`'s methods."""

    def __init__(self, settings: SpiralSettings, initial: Initializers) -> None:
        super().__init__(name="sight")

        def blocks(name: str) -> list[keras.layers.Layer]:
            return [_Residual(initial, f"{name}_{i}") for i in range(int(8 * settings.scale))]

        def decoder(name: str) -> keras.Sequential:
            count = int(math.log2(settings.location_size)) - 2
            first, *others = (
                _convolution(initial, f"{name}_up_{i}", 32, 4, 2, up=True) for i in range(count)
            )
            logits = _convolution(initial, f"{name}_logits", 1, 3, activation=None)
            square, flat = keras.layers.Reshape((4, 4, -1)), keras.layers.Flatten()
            return keras.Sequential(
                [square, first, *blocks(f"{name}_block"), *others, logits, flat]
            )

        self.first = _convolution(initial, "conv_0", 32, 5)
        self.last_action = initial.dense(32, HIDDEN_GAIN, "last_action")
        down = [_convolution(initial, f"conv_{i}", 32, 4, 2, padding="valid") for i in (1, 2, 3)]
        dense = initial.dense(settings.lstm_size, HIDDEN_GAIN, "dense")
        self.rest = keras.Sequential([*down, *blocks("block"), dense, keras.layers.ReLU()])
        self.decoders = {c.name: decoder(c.name) for c in settings.components() if c.is_location}

    def look(
        self, pictures: tf.Tensor, last_action: tf.Tensor, pen: tf.Tensor
    ) -> tuple[tf.Tensor, None]:
        at_every_pixel = tf.nn.relu(self.last_action(last_action))[:, None, None]
        return self.rest(self.first(pictures) + at_every_pixel), None

    def point(self, name: str, state: tf.Tensor, *unused: object) -> tf.Tensor:
        return self.decoders[name](state)
