"""A Keras model's weights by name, and as the flat vector that the store holds."""

import functools
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.compiled import Compiled
from a3c_ps.networks.custom import CustomTorso


class Weights:
    def __init__(self, models: Mapping[str, keras.Model]) -> None:
        """`models` are keyed by the prefix of their weights' names."""
        weights = [(prefix, w) for prefix, model in models.items() for w in model.weights]
        # A path's start depends on how the layer was first called; "layer/weight" does not.
        names = {id(w): "/".join(w.path.split("/")[-2:]) for _, w in weights}
        for layer in (layer for model in models.values() for layer in model.layers):
            names |= layer.weight_names() if isinstance(layer, CustomTorso) else {}
        self._by_name = {prefix + names[id(w)]: w for prefix, w in weights}
        assert len(self._by_name) == len(weights), "layer names must be unique"
        self.trainable = [w.value for w in self._by_name.values() if w.trainable]
        self.sizes = [w.shape.num_elements() for w in self.trainable]
        self._load = Compiled(
            functools.partial(assign_flat, self.trainable), tf.TensorSpec([sum(self.sizes)])
        )

    @property
    def variables(self) -> list[tf.Variable]:
        return [weight.value for weight in self._by_name.values()]

    def shapes(self, trainable: bool) -> dict[str, tuple[int, ...]]:
        return {n: tuple(w.shape) for n, w in self._by_name.items() if w.trainable == trainable}

    def read(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in self._by_name.items()}

    def write(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            self._by_name[name].assign(value)

    def load(self, flat: np.ndarray | tf.Tensor) -> None:
        """Sets all trainable weights from one vector."""
        self._load(flat)

    def flatten(self, gradients: Sequence[tf.Tensor | None]) -> tf.Tensor:
        """Gradients of `trainable` as one vector, with zeros where a loss has none."""
        parts = zip(gradients, self.sizes, strict=True)
        return tf.concat([tf.zeros(n) if g is None else tf.reshape(g, [n]) for g, n in parts], 0)

    def table(self) -> str:
        rows = [
            f"{name:<36}{tuple(w.shape)!s:<20}{w.shape.num_elements():>12,}"
            + ("" if w.trainable else "  fixed")
            for name, w in self._by_name.items()
        ]
        return "\n".join([*rows, f"{'trainable':<56}{sum(self.sizes):>12,}"])


def assign_flat(variables: Sequence[tf.Variable], flat: tf.Tensor) -> None:
    parts = tf.split(flat, [variable.shape.num_elements() for variable in variables])
    for variable, part in zip(variables, parts, strict=True):
        variable.assign(tf.reshape(part, variable.shape))
