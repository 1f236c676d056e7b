"""The policy-and-value model, feed-forward or recurrent."""

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.config.settings import NetworkSettings
from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.inputs import Normalize
from a3c_ps.networks.torsos import Initializers, apply_torso
from a3c_ps.rl.action_spaces import Continuous


class ActorCritic(keras.Model):
    """Torso, optional LSTM, and two linear heads.

    The recurrent state is one [B, state_size] tensor, of width 0 without an LSTM. A value torso of
    its own is feed-forward; its head also reads the LSTM's output, if there is one.
    """

    def __init__(
        self, settings: NetworkSettings, spec: EnvSpec, random: np.random.Generator | None = None
    ) -> None:
        super().__init__(name="actor_critic")
        self.spec = spec
        self.state_size = 2 * settings.lstm_size if settings.lstm else 0
        initial = Initializers(settings.initializer, random)
        observations = keras.Input(spec.shape, dtype=spec.dtype, name="observations")
        inputs = Normalize(settings, spec)(observations)
        prefixes = [""] if settings.shared_torso else ["", "value_"]
        features = {
            f"{prefix}features": apply_torso(inputs, settings, initial, prefix)
            for prefix in prefixes
        }
        self.torso = keras.Model(observations, features, name="torso")
        self.core = None
        if settings.lstm:
            self.core = keras.layers.LSTMCell(
                settings.lstm_size,
                kernel_initializer=initial(1.0),
                recurrent_initializer=initial(1.0),
                name="lstm",
            )
        continuous = isinstance(spec.actions, Continuous)
        self.head = keras.layers.Dense(
            spec.actions.width if continuous else spec.actions.outputs,
            kernel_initializer=initial(0.01),
            name="means" if continuous else "logits",
        )
        self.log_spread = None  # It is the same in every state.
        if continuous:
            self.log_spread = self.add_weight((spec.actions.width,), "zeros", name="log_spread")
        self.value = keras.layers.Dense(1, kernel_initializer=initial(1.0), name="value")
        self.call(tf.zeros((1, *spec.shape), spec.dtype), tf.zeros((1, self.state_size)))
        self.built = True

    def call(
        self, observations: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One step of B games: the policy's outputs [B, A], values [B] and the next state."""
        features = self.torso(observations)
        hidden = features["features"]
        if self.core:
            hidden, state = self._recur(hidden, state)
        return *self._heads(hidden, features), state

    def unroll(
        self, observations: tf.Tensor, state: tf.Tensor, ended: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Outputs [T * B, A] and values [T * B] of [T, B, ...] observations, from `state`.

        `ended` is [T, B]: the state is zeroed after each step where it is true.
        """
        features = self.torso(tf.reshape(observations, (-1, *self.spec.shape)))
        hidden = features["features"]
        if self.core:

            def advance(carry: tuple[tf.Tensor, ...], row: tuple[tf.Tensor, ...]) -> object:
                output, next_state = self._recur(row[0], carry[1])
                return output, tf.where(row[1][:, None], 0.0, next_state)

            rows = tf.reshape(hidden, (-1, tf.shape(state)[0], hidden.shape[1]))
            outputs, _ = tf.scan(advance, (rows, ended), (state[:, : self.core.units], state))
            hidden = tf.reshape(outputs, (-1, self.core.units))
        return self._heads(hidden, features)

    def _recur(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        assert self.core
        output, parts = self.core(features, tf.split(state, 2, axis=1))
        return output, tf.concat(parts, axis=1)

    def _heads(
        self, hidden: tf.Tensor, features: dict[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        for_value = features.get("value_features", hidden)
        if self.core and "value_features" in features:
            for_value = tf.concat([for_value, tf.stop_gradient(hidden)], axis=1)
        outputs = self.head(hidden)
        if self.log_spread is not None:
            outputs = tf.concat([outputs, tf.zeros_like(outputs) + self.log_spread], axis=1)
        return outputs, self.value(for_value)[:, 0]
