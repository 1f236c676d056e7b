"""The actor-critic network of A3C and PPO.

A `Column` holds the Keras layers. An `ActorCritic` runs one column on tensors, or several in a
progressive network. A `Policy` is a task's local copy of that, which takes and gives NumPy arrays.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Layer

from a3c_ps.envs.spec import EnvSpec
from a3c_ps.networks.config import ColumnSettings, Head, head_of
from a3c_ps.networks.glimpse import Glimpse
from a3c_ps.networks.inputs import Normalize
from a3c_ps.networks.layers import (
    HIDDEN_GAIN,
    Dense,
    Initializers,
    Weights,
    flat,
    torso_layers,
)
from a3c_ps.networks.parts import mask_outputs
from a3c_ps.tf_compat import Compiled, finite, forward

# Takes each costly layer's output, in the order in which they run, and returns the tensor to use.
ActivationHook = Callable[[tf.Tensor], tf.Tensor]

POLICY_GAIN = 0.01  # So that the first policy is close to uniform.
_ROWS = 128
# Beside a glimpse, the convolutions' features are scaled by this. At full size they learn the
# returns' noise by heart, before the glimpse can learn their cause.
_BESIDE_GLIMPSE = 0.5

# Takes a layer, its input and its output, and returns the output with any lateral term added.
Lateral = Callable[[Layer, tf.Tensor, tf.Tensor], tf.Tensor]


class PolicyOutput(NamedTuple):
    """What the network computes for N observations of B environments: arrays or tensors."""

    outputs: Any  # [N, A]: logits, or means and log standard deviations.
    values: Any  # [N]
    state: Any  # [B, state_size]


class ColumnOutput(NamedTuple):
    """A `PolicyOutput` of tensors, and what else a loss needs."""

    outputs: tf.Tensor
    values: tf.Tensor
    state: tf.Tensor
    evidence: tf.Tensor | None  # [N, logits and means]: a glimpse's, of the last action.


class Policy:
    """A local copy of the network, with compiled forward passes on NumPy arrays."""

    def __init__(self, model: "ActorCritic") -> None:
        self.model, spec = model, model.spec
        self.weights = Weights(self.model.columns)
        step = (
            tf.TensorSpec((None, *spec.shape), spec.dtype, "observations"),
            tf.TensorSpec((None, self.model.state_size), name="state"),
        )
        self.forward = Compiled(self._forward, *step)
        self._outputs = Compiled(lambda *both: model.call(*both).outputs, *step)
        self._values = Compiled(lambda *both: model.call(*both).values, *step)
        self._recording = Compiled(self._recording_op, *step)
        self.lateral_metrics = Compiled(self.model.lateral_metrics, *step)
        # The arguments of `model.unroll`.
        self.sequence_signature = (
            tf.TensorSpec((None, None, *spec.shape), spec.dtype),
            tf.TensorSpec((None, self.model.state_size)),
            tf.TensorSpec((None, None), tf.bool),
        )

    def initial_state(self, count: int) -> np.ndarray:
        return np.zeros((count, self.model.state_size), np.float32)

    def __call__(self, observations: np.ndarray, state: np.ndarray) -> PolicyOutput:
        return self._split(forward(self.forward, observations, state))

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        """Leaves out the critic's layers. This and `values` are for a network with no LSTM."""
        return forward(self._outputs, observations, self.initial_state(len(observations)))

    def values(self, observations: np.ndarray) -> np.ndarray:
        """Takes any number of rows, in parts that bound the activations' memory."""
        parts = np.split(observations, range(_ROWS, len(observations), _ROWS))
        return np.concatenate([forward(self._values, x, self.initial_state(len(x))) for x in parts])

    def recording(
        self, observations: np.ndarray, state: np.ndarray
    ) -> tuple[PolicyOutput, list[tf.Tensor]]:
        """Runs one step like a call, and also returns the activations for an `ActivationCache`."""
        joined, *activations = self._recording(observations, state)
        return self._split(finite(joined.numpy())), activations

    def recorded_signature(self) -> list[tf.TensorSpec]:
        return list(map(tf.TensorSpec.from_tensor, self._recording.concrete.outputs[1:]))

    def _split(self, joined: np.ndarray) -> PolicyOutput:
        actions = self.model.spec.actions.outputs
        return PolicyOutput(joined[:, :actions], joined[:, actions], joined[:, actions + 1 :])

    def _recording_op(self, observations: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        record = ActivationRecorder()
        return [self._forward(observations, state, record), *record.outputs]

    def _forward(
        self, observations: tf.Tensor, state: tf.Tensor, hook: ActivationHook | None = None
    ) -> tf.Tensor:
        outputs, values, state = self.model.call(observations, state, hook)
        return tf.concat([outputs, values[:, None], state], axis=1)  # One fetch costs less than 3.


class ActorCritic:
    """A network of one column. `ProgressiveNetwork` puts frozen ones beside it.

    The recurrent state is one [B, state_size] tensor, of width 0 with no LSTM.
    """

    def __init__(self, settings: ColumnSettings, spec: EnvSpec, initial: Initializers) -> None:
        self.spec = spec
        self.columns = self._make_columns(settings, head_of(spec.actions), initial)
        self.state_size = sum(column.state_size for column in self.columns.values())
        # The first call builds the weights.
        self.call(tf.zeros((2, *spec.shape), spec.dtype), tf.zeros((2, self.state_size)))
        for prefix, column in self.columns.items():
            if prefix:
                column.trainable = False

    def call(
        self, observations: tf.Tensor, state: tf.Tensor, hook: ActivationHook | None = None
    ) -> PolicyOutput:
        """Runs one step of B environments."""
        outputs, values, state, _ = self._run(observations, state, None, hook)
        return PolicyOutput(mask_outputs(outputs, observations, self.spec), values, state)

    def unroll(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor,
        hook: ActivationHook | None = None,
    ) -> ColumnOutput:
        """Returns T * B rows for [T, B, ...] observations.

        It starts from `state`, which is zeroed after each step where [T, B] `ended` is true.
        """
        observations = tf.reshape(observations, (-1, *self.spec.shape))
        output = self._run(observations, state, ended, hook)
        return output._replace(outputs=mask_outputs(output.outputs, observations, self.spec))

    @property
    def has_glimpse(self) -> bool:
        return self.columns[""].glimpse is not None

    def lateral_metrics(self, observations: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Measures how much each layer leans on frozen columns, in one step."""
        return {}

    def _make_columns(
        self, settings: ColumnSettings, head: Head, initial: Initializers
    ) -> Mapping[str, "Column"]:
        """Returns the columns by the prefix of their weights' names. The learning one has none."""
        return {"": Column(settings, self.spec, head, initial)}

    def _run(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor | None,
        hook: ActivationHook | None,
    ) -> ColumnOutput:
        column = self.columns[""]
        return column.run(column.normalize(observations), state, ended, hook)


class Column(keras.Model):
    """Torso, optional LSTM, and two heads. The first `run` builds the weights.

    A value torso of its own is feed-forward; its head also reads the LSTM's output, if any.
    """

    def __init__(
        self, settings: ColumnSettings, spec: EnvSpec, head: Head, initial: Initializers
    ) -> None:
        super().__init__(name="column")
        self._settings = settings
        self._initial = initial
        self.state_size = 2 * settings.lstm_size if settings.lstm else 0
        self.normalize = Normalize(settings, spec)
        self.visible = None  # 1 for each feature that the policy may see, unless that is all.
        if spec.state_size:
            features = np.arange(spec.unpacked.shape[1])[::-1, None]
            self.visible = (features >= spec.state_size).astype(np.float32)
        self.torso = torso_layers(settings, initial, "", spec)
        self.value_torso = []
        if not settings.shared_torso:
            self.value_torso = torso_layers(settings, initial, "value_", spec)
        self.glimpse = None
        if settings.architecture().has_glimpse and not spec.needs_encoder:
            self.glimpse = Glimpse(spec.shape[0], head.size, initial)
        self.core = None
        if settings.lstm:
            self.core = keras.layers.LSTMCell(
                settings.lstm_size,
                kernel_initializer=initial(1.0),
                recurrent_initializer=initial(1.0),
                name="lstm",
            )
        self.policy_head = self._head("policy", head.size, POLICY_GAIN, head.name)
        self.value_head = self._head("value", 1, 1.0, "value")
        self.log_std = None  # It is the same in every state.
        if reals := head.size if head.name == "means" else head.reals:
            # Checkpoints know the log standard deviation as "log_spread".
            first = keras.initializers.Constant(math.log(settings.initial_std))
            self.log_std = self.add_weight((reals,), first, name="log_spread")

    def run(
        self,
        inputs: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor | None,
        hook: ActivationHook | None,
        lateral: Lateral = lambda layer, x, own: own,
    ) -> ColumnOutput:
        """Runs one step of B environments; or with [T, B] `ended`, T steps, as T * B rows.

        `inputs` come from this column's `normalize`, or another's.
        """
        own = inputs if self.visible is None else inputs * self.visible
        glimpsed, evidence = self.glimpse(own) if self.glimpse else (None, None)
        hidden = for_value = _encode(self.torso, own, glimpsed, lateral, hook)
        if self.core:
            hidden, state = self._recur(lateral(self.core, hidden, flat(hidden)), state, ended)
            for_value = hidden
        if not self._settings.shared_torso:
            for_value = _encode(self.value_torso, inputs, glimpsed, lateral, hook)
            if self.core:
                for_value = tf.concat([flat(for_value), tf.stop_gradient(hidden)], axis=1)
        outputs = _apply(self.policy_head, hidden, lateral)
        if self.log_std is not None:
            means = outputs[:, -self.log_std.shape[0] :]
            outputs = tf.concat([outputs, tf.zeros_like(means) + self.log_std], axis=1)
        values = _apply(self.value_head, for_value, lateral)[:, 0]
        return ColumnOutput(outputs, values, state, evidence)

    def _head(self, role: str, size: int, gain: float, name: str) -> list[Layer]:
        hidden = []
        if width := self._settings.head_size:
            dense = self._initial.dense(width, HIDDEN_GAIN, f"{role}_hidden")
            hidden = [dense, keras.layers.Activation("relu")]
        return [*hidden, self._initial.dense(size, gain, name)]

    def _recur(
        self, features: tf.Tensor, first_state: tf.Tensor, ended: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the LSTM's outputs, and its next state after a single step."""
        core = self.core
        assert core

        def step(row: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            output, parts = core(row, tf.split(state, 2, axis=1))
            return output, tf.concat(parts, axis=1)

        def advance(carry: tuple[tf.Tensor, ...], row: tuple[tf.Tensor, ...]) -> object:
            (_, state), (inputs, is_last) = carry, row
            output, state = step(inputs, state)
            return output, tf.where(is_last[:, None], 0.0, state)

        if ended is None:
            return step(features, first_state)
        rows = tf.reshape(features, (-1, tf.shape(first_state)[0], features.shape[1]))
        outputs, _ = tf.scan(advance, (rows, ended), (first_state[:, : core.units], first_state))
        return tf.reshape(outputs, (-1, core.units)), first_state


def _encode(
    torso: Sequence[Layer],
    inputs: tf.Tensor,
    glimpsed: tf.Tensor | None,
    lateral: Lateral,
    hook: ActivationHook | None,
) -> tf.Tensor:
    """Applies a torso. A glimpse's features join it after the convolutions."""
    if glimpsed is None:
        return _apply(torso, inputs, lateral, hook, is_first=True)
    dense = next((i for i, layer in enumerate(torso) if isinstance(layer, Dense)), len(torso))
    maps = _apply(torso[:dense], inputs, lateral, hook, is_first=True)
    joined = tf.concat([_BESIDE_GLIMPSE * flat(maps), glimpsed], axis=1)
    return _apply(torso[dense:], joined, lateral, hook)


def _apply(
    layers: Sequence[Layer],
    x: tf.Tensor,
    lateral: Lateral,
    hook: ActivationHook | None = None,
    is_first: bool = False,
) -> tf.Tensor:
    """Applies the layers in order. The first of all reads the observation, and has no lateral."""
    for layer in layers:
        own = layer(x)
        if isinstance(layer, Dense | keras.layers.Conv2D):
            if hook:
                own = hook(own)
            if not is_first:
                own = lateral(layer, x, own)
        x = own
        is_first = False
    return x


def merge_time(tensor: tf.Tensor) -> tf.Tensor:
    """Reshapes [T, B, ...] to [T * B, ...], in the order of `ActorCritic.unroll`."""
    return tf.reshape(tensor, (-1, *tensor.shape[2:]))


class ActivationRecorder:
    """A hook that records each layer's output, and leaves it unchanged."""

    def __init__(self) -> None:
        self.outputs: list[tf.Tensor] = []

    def __call__(self, output: tf.Tensor) -> tf.Tensor:
        self.outputs.append(output)
        return output


class ActivationCache(ActivationRecorder):
    """A hook that puts recorded outputs in their place, so that the layers never run.

    A gradient then needs no second forward pass. The weights must not have changed since.
    """

    def __init__(self, recorded: Sequence[tf.Tensor]) -> None:
        """With nothing `recorded`, the hook changes nothing."""
        super().__init__()
        self._recorded = recorded

    def __call__(self, output: tf.Tensor) -> tf.Tensor:
        if not self._recorded:
            return output
        self.outputs.append(output)
        return self._recorded[len(self.outputs) - 1]

    def gradients(self, loss: tf.Tensor, weights: Sequence[tf.Variable]) -> list[tf.Tensor | None]:
        """Returns the gradients of `loss` with respect to `weights`.

        The graph is cut at each recorded output, so this carries the chain rule across the cuts,
        from the last layer to the first.
        """
        sources = [*weights, *self._recorded]
        sums: list[tf.Tensor | None] = tf.gradients(loss, sources)
        for output in reversed(self.outputs):
            sources.pop()
            if (slope := sums.pop()) is not None:
                more = tf.gradients(output, sources, slope)
                sums = [_add(*pair) for pair in zip(sums, more, strict=True)]
        return sums


def _add(first: tf.Tensor | None, second: tf.Tensor | None) -> tf.Tensor | None:
    if first is None:
        return second
    if second is None:
        return first
    return first + second
