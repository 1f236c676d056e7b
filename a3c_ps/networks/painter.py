"""SPIRAL's policy: recurrent over strokes, and choosing each stroke's components in turn."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.compiled import Compiled
from a3c_ps.config.canvas import Component
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.networks.forward import forward
from a3c_ps.networks.painter_sight import ResnetSight, SmallSight, mlp
from a3c_ps.networks.torsos import HIDDEN_GAIN, Initializers
from a3c_ps.networks.weights import Weights

_CODE = 16  # Numbers that stand for one choice.
NO_ACTION = -1


class Seen(NamedTuple):
    """What the policy decides on, for N canvases."""

    canvases: tf.Tensor  # [N, side, side, C] of uint8.
    targets: tf.Tensor  # The same. An unconditional policy ignores them.
    noise: tf.Tensor  # [N, z_dim], which a conditional one ignores.
    last_actions: tf.Tensor  # [N, K]; `NO_ACTION` at the start.


class Decisions(NamedTuple):
    actions: tf.Tensor  # [N, K]
    log_probabilities: tf.Tensor  # [N, K]
    entropies: tf.Tensor  # [N, K]
    values: tf.Tensor  # [N]


def signed(pictures: tf.Tensor) -> tf.Tensor:
    """From bytes to [-1, 1]."""
    return tf.cast(pictures, tf.float32) / 127.5 - 1


class PainterModel(keras.Model):
    def __init__(self, settings: SpiralSettings, initial: Initializers) -> None:
        super().__init__(name="painter")
        self._settings, self._components = settings, tuple(settings.components())
        size, parts = settings.lstm_size, self._components
        self.sight = (SmallSight if settings.network == "small" else ResnetSight)(settings, initial)
        if settings.embed_actions:
            self.codes = {
                each.name: keras.layers.Embedding(
                    each.size + 1, _CODE, initial(1.0), name=f"{each.name}_code"
                )
                for each in parts
            }
        else:
            self.codes = {role: mlp(_CODE, initial, role) for role in ("last_code", "choice_code")}
        self.from_noise = None if settings.conditional else mlp(size, initial, "noise")
        self.core = keras.layers.LSTMCell(
            size, kernel_initializer=initial(1.0), recurrent_initializer=initial(1.0), name="lstm"
        )
        self.value = initial.dense(1, 1.0, "value")
        self.heads = {
            c.name: initial.dense(c.size, 0.01, c.name) for c in parts if not c.is_location
        }
        self.merges = {
            c.name: initial.dense(size, HIDDEN_GAIN, f"after_{c.name}") for c in parts[:-1]
        }

    def run(
        self,
        seen: Seen,
        state: tf.Tensor,
        steps: int,
        choose: Callable[[int, tf.Tensor], tf.Tensor],
    ) -> tuple[Decisions, tf.Tensor]:
        """`steps` steps of B canvases, as steps * B rows. Also returns the next [B, ...] state.

        `choose` takes a component's place and its log-probabilities, and returns the choices.
        """
        parts, lasts = self._components, tf.unstack(seen.last_actions, axis=1)
        pictures = signed(seen.canvases)
        if self.from_noise is None:
            pictures = tf.concat([pictures, signed(seen.targets)], axis=3)
        codes = [self._code("last_code", c, last) for c, last in zip(parts, lasts, strict=True)]
        pen = end = self._place(lasts[[each.name for each in parts].index("end")])
        features, maps = self.sight.look(pictures, tf.concat(codes, axis=1), pen)
        if self.from_noise is not None:
            features += self.from_noise(seen.noise)
        outputs, memory = [], tf.split(state, 2, axis=1)
        for row in tf.split(features, steps):
            output, memory = self.core(row, memory)
            outputs.append(output)
        output = tf.concat(outputs, axis=0)
        hidden, columns = tf.nn.relu(output), []
        for k, part in enumerate(parts):
            if part.is_location:
                logs = tf.nn.log_softmax(self.sight.point(part.name, hidden, maps, pen, end))
            else:
                logs = tf.nn.log_softmax(self.heads[part.name](hidden))
            choice = choose(k, logs)
            chosen = tf.reduce_sum(logs * tf.one_hot(choice, part.size), axis=1)
            columns.append((choice, chosen, -tf.reduce_sum(tf.exp(logs) * logs, axis=1)))
            end = self._place(choice) if part.name == "end" else end
            if part.name in self.merges:
                code = self._code("choice_code", part, choice)
                hidden = tf.nn.relu(self.merges[part.name](tf.concat([hidden, code], axis=1)))
        actions, logs, entropies = (tf.stack(each, axis=1) for each in zip(*columns, strict=True))
        return Decisions(actions, logs, entropies, self.value(output)[:, 0]), tf.concat(memory, 1)

    def _code(self, role: str, part: Component, choice: tf.Tensor) -> tf.Tensor:
        if self._settings.embed_actions:
            return self.codes[part.name](choice + 1)
        return self.codes[role](tf.cast(choice, tf.float32)[:, None])

    def _place(self, index: tf.Tensor) -> tf.Tensor:
        """[N, 2] in [0, 1]; far off the canvas for `NO_ACTION`."""
        side = self._settings.location_size
        place = tf.cast(tf.stack([index % side, index // side], axis=1), tf.float32) / (side - 1)
        return tf.where(index[:, None] == NO_ACTION, -9.0, place)


class Painter:
    """A local copy of the policy that takes and gives NumPy arrays."""

    def __init__(self, settings: SpiralSettings, random: np.random.Generator | None = None) -> None:
        self.model = PainterModel(settings, Initializers("orthogonal", random))
        self.state_size, self.width = 2 * settings.lstm_size, len(settings.components())
        side = settings.screen_size
        self.pictures = tf.TensorSpec((None, side, side, settings.channels), tf.uint8)
        self.signature = (
            tf.TensorSpec(self.pictures.shape, tf.uint8, "canvases"),
            tf.TensorSpec(self.pictures.shape, tf.uint8, "targets"),
            tf.TensorSpec((None, settings.z_dim), name="noise"),
            tf.TensorSpec((None, self.width), tf.int32, "last_actions"),
            tf.TensorSpec((None, self.state_size), name="state"),
            tf.TensorSpec((None, self.width), name="dice"),
        )
        self._z_dim = settings.z_dim
        self.step = Compiled(self._step_op, *self.signature)
        self._step_op(*(tf.zeros((2, *each.shape[1:]), each.dtype) for each in self.signature))
        self.weights = Weights({"": self.model})

    def __call__(
        self, seen: Seen, state: np.ndarray, dice: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Actions, their log-probabilities, values and the next state.

        `dice` is [N, K], uniform in [0, 1); or negative, for the likeliest choice.
        """
        rows = forward(self.step, *seen, state, dice)
        actions, logs, values, state = np.split(
            rows, np.cumsum([self.width, self.width, 1]), axis=1
        )
        return actions.astype(np.int32), logs, values[:, 0], state

    def draw_noise(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.uniform(-0.5, 0.5, (count, self._z_dim)).astype(np.float32)

    def decide_op(
        self, seen: Seen, state: tf.Tensor, dice: tf.Tensor
    ) -> tuple[Decisions, tf.Tensor]:
        def choose(k: int, logs: tf.Tensor) -> tf.Tensor:
            passed = tf.cumsum(tf.exp(logs), axis=1)[:, :-1] <= dice[:, k, None]
            drawn = tf.reduce_sum(tf.cast(passed, tf.int32), axis=1)
            return tf.where(dice[:, k] < 0, tf.argmax(logs, axis=1, output_type=tf.int32), drawn)

        return self.model.run(seen, state, 1, choose)

    def _step_op(self, *inputs: tf.Tensor) -> tf.Tensor:
        *seen, state, dice = inputs
        made, state = self.decide_op(Seen(*seen), state, dice)
        parts = [tf.cast(made.actions, tf.float32), made.log_probabilities, made.values[:, None]]
        return tf.concat([*parts, state], axis=1)
