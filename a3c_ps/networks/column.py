"""One policy-and-value network, feed-forward or recurrent, which may read earlier ones."""

import dataclasses
from collections.abc import Sequence

import keras
import tensorflow as tf
from keras.layers import Layer

from a3c_ps.config.transfer import Head, TransferSettings
from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.inputs import Normalize
from a3c_ps.networks.laterals import Adapter
from a3c_ps.networks.recall import Tap
from a3c_ps.networks.torsos import HIDDEN_GAIN, Dense, Initializers, flat, torso_layers

_POLICY_GAIN = 0.01  # So that the first policy is close to uniform.
_POLICY = "policy"  # The policy's last layer, under one name for all kinds of action.


@dataclasses.dataclass
class Pass:
    """What one column computed for N observations."""

    parents: Sequence["Pass"]  # The same, of the columns that it reads.
    state: tf.Tensor
    tap: Tap | None
    outputs: tf.Tensor = None  # [N, A]
    values: tf.Tensor = None  # [N]
    inputs: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)  # By layer.
    # By layer: its own term and the lateral's.
    terms: dict[str, tuple[tf.Tensor, tf.Tensor]] = dataclasses.field(default_factory=dict)


class Column(keras.Model):
    """Torso, optional LSTM, and two heads. The first `run` builds the weights.

    A value torso of its own is feed-forward; its head also reads the LSTM's output, if any.
    """

    def __init__(
        self, settings: TransferSettings, spec: EnvSpec, head: Head, initial: Initializers
    ) -> None:
        super().__init__(name="column")
        self._settings, self._initial = settings, initial
        self.state_size = 2 * settings.lstm_size if settings.lstm else 0
        self.normalize = Normalize(settings, spec)
        self.torso = torso_layers(settings, initial)
        self.value_torso = (
            [] if settings.shared_torso else torso_layers(settings, initial, "value_")
        )
        self.core = None
        if settings.lstm:
            self.core = keras.layers.LSTMCell(
                settings.lstm_size,
                kernel_initializer=initial(1.0),
                recurrent_initializer=initial(1.0),
                name="lstm",
            )
        self.policy_head = self._head(_POLICY, head.size, _POLICY_GAIN, head.name)
        self.value_head = self._head("value", 1, 1.0, "value")
        self.log_spread = None  # It is the same in every state.
        if head.name == "means":
            self.log_spread = self.add_weight((head.size,), "zeros", name="log_spread")
        self.adapters: dict[str, Adapter] = {}

    def run(
        self,
        inputs: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor | None,
        parents: Sequence[Pass],
        tap: Tap | None,
    ) -> Pass:
        """One step of B games; or with [T, B] `ended`, T steps of them, as T * B rows.

        `inputs` come from this column's `normalize`, or another's.
        """
        done = Pass(parents, state, tap)
        hidden = for_value = self._apply(self.torso, inputs, done, is_first=True)
        if self.core:
            hidden = self._add_lateral(self.core, hidden, flat(hidden), done)
            hidden = for_value = self._recur(hidden, ended, done)
        if not self._settings.shared_torso:
            for_value = self._apply(self.value_torso, inputs, done, is_first=True)
            if self.core:
                for_value = tf.concat([flat(for_value), tf.stop_gradient(hidden)], axis=1)
        done.outputs = outputs = self._apply(self.policy_head, hidden, done)
        if self.log_spread is not None:
            done.outputs = tf.concat([outputs, tf.zeros_like(outputs) + self.log_spread], axis=1)
        done.values = self._apply(self.value_head, for_value, done)[:, 0]
        return done

    def _head(self, role: str, size: int, gain: float, name: str) -> list[Layer]:
        hidden = []
        if width := self._settings.head_size:
            dense = self._initial.dense(width, HIDDEN_GAIN, f"{role}_hidden")
            hidden = [dense, keras.layers.Activation("relu")]
        return [*hidden, self._initial.dense(size, gain, name)]

    def _apply(
        self, layers: Sequence[Layer], x: tf.Tensor, done: Pass, is_first: bool = False
    ) -> tf.Tensor:
        """The first layer of all reads only the observation, and so has no lateral."""
        for layer in layers:
            own = layer(x)
            if isinstance(layer, Dense | keras.layers.Conv2D):
                if done.tap and layers in (self.torso, self.value_torso):
                    own = done.tap(own)
                own = own if is_first else self._add_lateral(layer, x, own, done)
            x, is_first = own, False
        return x

    def _add_lateral(self, layer: Layer, x: tf.Tensor, own: tf.Tensor, done: Pass) -> tf.Tensor:
        name = _POLICY if layer is self.policy_head[-1] else layer.name
        done.inputs[name] = x
        if not (done.parents and self._settings.has_lateral(name)):
            return own
        earlier = [parent.inputs[name] for parent in done.parents]
        if name not in self.adapters:
            gain, shapes = _POLICY_GAIN if name == _POLICY else 1.0, [h.shape for h in earlier]
            self.adapters[name] = Adapter(layer, gain, shapes, self._settings, self._initial)
        lateral = self.adapters[name](earlier)
        done.terms[name] = own, lateral
        return own + lateral

    def _recur(self, features: tf.Tensor, ended: tf.Tensor | None, done: Pass) -> tf.Tensor:
        core = self.core
        assert core

        def step(row: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            output, parts = core(row, tf.split(state, 2, axis=1))
            return output, tf.concat(parts, axis=1)

        def advance(carry: tuple[tf.Tensor, ...], row: tuple[tf.Tensor, ...]) -> object:
            output, state = step(row[0], carry[1])
            return output, tf.where(row[1][:, None], 0.0, state)

        if ended is None:
            output, done.state = step(features, done.state)
            return output
        rows = tf.reshape(features, (-1, tf.shape(done.state)[0], features.shape[1]))
        outputs, _ = tf.scan(advance, (rows, ended), (done.state[:, : core.units], done.state))
        return tf.reshape(outputs, (-1, core.units))
