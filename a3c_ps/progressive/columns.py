"""A progressive network (Rusu et al. 2016): frozen columns, and lateral connections from them."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Layer

from a3c_ps.config.fields import stored_values
from a3c_ps.envs.spec import EnvSpec
from a3c_ps.networks.actor_critic import (
    POLICY_GAIN,
    ActivationHook,
    ActorCritic,
    Column,
    ColumnOutput,
    Policy,
)
from a3c_ps.networks.config import ColumnSettings, Head
from a3c_ps.networks.inputs import Normalize
from a3c_ps.networks.layers import HIDDEN_GAIN, Initializers, flat
from a3c_ps.progressive.config import ProgressiveSettings, TransferSettings, column_prefix, task_key

_POLICY = "policy"  # The policy's last layer, under one name for all kinds of action.
_FEATURE_SIZE = 0.5  # The root mean square of a new network's activations, roughly.


def build_policy(
    settings: ProgressiveSettings, spec: EnvSpec, random: np.random.Generator | None = None
) -> Policy:
    """Builds a run's network, with any frozen columns. Without `random`, its weights are zeros."""
    initial = Initializers(settings.networks.initializer, random)
    if settings.transfer.frozen:
        return Policy(ProgressiveNetwork(settings, spec, initial))
    return Policy(ActorCritic(settings.networks, spec, initial))


class ProgressiveNetwork(ActorCritic):
    """Runs the frozen columns in order, and then the one that learns.

    Their recurrent states stand side by side in one tensor.
    """

    columns: Mapping[str, "LateralColumn"]

    def __init__(self, settings: ProgressiveSettings, spec: EnvSpec, initial: Initializers) -> None:
        self._settings = settings
        self._frozen = settings.transfer.frozen_columns()
        # The places of the columns that each one reads. The learning column reads them all.
        self._parents = [each.parents for each in self._frozen]
        self._parents.append(list(range(len(self._frozen))))
        super().__init__(settings.networks, spec, initial)

    def lateral_metrics(self, observations: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        metrics = {}
        _, learning = self._run_all(observations, state)[-1]
        for name, (own, lateral) in learning.terms.items():
            metrics[f"laterals/{name}_share"] = share(own, lateral)
            for j, scale in enumerate(tf.unstack(self.columns[""].adapters[name].scales.value)):
                metrics[f"laterals/{name}_scale_{j}"] = scale
        return metrics

    def _make_columns(
        self, settings: ColumnSettings, head: Head, initial: Initializers
    ) -> Mapping[str, Column]:
        learning = LateralColumn(self._settings, self.spec, head, initial)
        frozen = {}
        for place, each in enumerate(self._frozen):
            column = LateralColumn(each.network_settings(), self.spec, Head(**each.head), initial)
            frozen[column_prefix(place)] = column
        return frozen | {"": learning}

    def _run(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor | None,
        hook: ActivationHook | None,
    ) -> ColumnOutput:
        outputs = [output for output, _ in self._run_all(observations, state, ended, hook)]
        return outputs[-1]._replace(state=tf.concat([each.state for each in outputs], axis=1))

    def _run_all(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor | None = None,
        hook: ActivationHook | None = None,
    ) -> list[tuple[ColumnOutput, "Activations"]]:
        results: list[tuple[ColumnOutput, Activations]] = []
        shared = self.columns[""].normalize(observations)
        start = 0
        for (prefix, column), parents in zip(self.columns.items(), self._parents, strict=True):
            own_state = state[:, start : start + column.state_size]
            start += column.state_size
            inputs = shared
            if prefix and self._settings.transfer.source_statistics is not False:
                statistics = self._statistics_for(len(results))
                inputs = column.normalize.with_statistics_of(statistics, observations)
            seen = Activations([results[j][1] for j in parents])
            lateral = functools.partial(column.add_lateral, seen)
            output = column.run(inputs, own_state, ended, hook, lateral)
            if (place := column.settings.transfer.copied_column) is not None:
                copied, _ = results[parents[place]]
                output = output._replace(
                    outputs=output.outputs + copied.outputs, values=output.values + copied.values
                )
            results.append((output, seen))
        return results

    def _statistics_for(self, place: int) -> Normalize:
        """Returns the input layer through whose statistics a frozen column sees this run's task.

        By default, a column from another task borrows those of the first that learnt this one.
        """
        columns = list(self.columns.values())
        tasks = [task_key(each.settings) for each in self._frozen]
        tasks.append(task_key(stored_values(self._settings)))
        own, first = columns[place], columns[tasks.index(tasks[-1])]
        can_borrow = (
            own.settings.networks.input_norm == first.settings.networks.input_norm == "standardize"
        )
        borrows = (
            can_borrow
            and tasks[place] != tasks[-1]
            and not self._settings.transfer.source_statistics
        )
        return first.normalize if borrows else own.normalize


@dataclasses.dataclass
class Activations:
    """What one column's layers have seen in a forward pass, by their names."""

    parents: Sequence["Activations"]  # The same, of the columns that it reads.
    inputs: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    # A layer's own term, and its lateral's.
    terms: dict[str, tuple[tf.Tensor, tf.Tensor]] = dataclasses.field(default_factory=dict)


class LateralColumn(Column):
    """A column whose layers also read what the same layers of earlier columns read."""

    def __init__(
        self, settings: ProgressiveSettings, spec: EnvSpec, head: Head, initial: Initializers
    ) -> None:
        super().__init__(settings.networks, spec, head, initial)
        self.settings = settings
        self._initial = initial
        self.adapters: dict[str, Adapter] = {}

    def add_lateral(
        self, seen: Activations, layer: Layer, x: tf.Tensor, own: tf.Tensor
    ) -> tf.Tensor:
        """Returns a layer's `own` output plus its adapter's, which the first call builds."""
        name = _POLICY if layer is self.policy_head[-1] else layer.name
        seen.inputs[name] = x
        if not (seen.parents and self.settings.has_lateral(name)):
            return own
        earlier = [parent.inputs[name] for parent in seen.parents]
        if name not in self.adapters:
            gain = POLICY_GAIN if name == _POLICY else 1.0
            shapes = [h.shape for h in earlier]
            self.adapters[name] = Adapter(
                layer, gain, shapes, self.settings.transfer, self._initial
            )
        lateral = self.adapters[name](earlier)
        seen.terms[name] = own, lateral
        return own + lateral


class Adapter(Layer):
    """A lateral connection into one layer (Rusu et al. 2016): U·relu(V·[scale_j·h_j]).

    h_j is what the same layer reads in earlier column j: [N, features], or [N, height, width,
    channels] feature maps. The brackets join these on the last axis, and each scale_j is a learnt
    number. V reduces them to --adapter_width times one column's width, and U gives them the shape
    of the layer's output.

    With --normalize_laterals, each sample's h_j is first brought to the size of a new network's
    features, and U starts at 0. So neither the output nor the gradient depends on how large an
    earlier column's features are.

    The result is linear, and is added to the layer's own output before its activation. An LSTM has
    four activations, so there it is added to the input.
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
        self._normalizes = settings.normalize_laterals
        gain = 0 if self._normalizes else gain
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
        if self._normalizes:
            inputs = [_normalized(h) for h in inputs]
        scaled = [self.scales[j] * (flat(h) if self._flatten else h) for j, h in enumerate(inputs)]
        return self.u(self.v(tf.concat(scaled, axis=-1)))


def _normalized(features: tf.Tensor) -> tf.Tensor:
    squares = tf.reduce_mean(tf.square(features), range(1, len(features.shape)), keepdims=True)
    return features * (_FEATURE_SIZE * tf.math.rsqrt(squares + 1e-12))


def share(own: tf.Tensor, lateral: tf.Tensor) -> tf.Tensor:
    """Returns ‖lateral‖ / (‖lateral‖ + ‖own‖), the lateral's part in a layer's pre-activation."""
    return tf.math.divide_no_nan(tf.norm(lateral), tf.norm(lateral) + tf.norm(own))


def silent_heads(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns zeros for a new network's weights that would add to a copied column's heads."""
    own = re.compile(r"(logits|means|value)(_lateral_u)?/(kernel|bias)|column/log_spread")
    return {name: np.zeros_like(value) for name, value in weights.items() if own.fullmatch(name)}
