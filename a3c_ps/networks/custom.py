"""A torso that the user's own function builds: `--network=my_module:build`."""

import inspect
import pkgutil
import random
from typing import Any

import keras
import tensorflow as tf

from a3c_ps.errors import UsageError, describe


def builder_of(name: str) -> Any:
    try:
        build = pkgutil.resolve_name(name)
    except Exception as error:  # The user's module runs here, and may raise anything.
        raise UsageError(f"--network={name} cannot be imported. {describe(error)}") from None
    if not callable(build):
        raise UsageError(f"--network={name} must name a function that returns a Keras model.")
    return build


class CustomTorso(keras.layers.Layer):
    """It always runs in inference mode, so dropout is off and batch statistics never change."""

    def __init__(self, function: str, seed: int | None, name: str) -> None:
        super().__init__(name=name)
        self._function, self._seed = function, seed

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = input_shape[1:] if len(input_shape) == 4 else (input_shape[1] * input_shape[2],)
        self._shape = tuple(shape)
        build, outside = builder_of(self._function), random.getstate()
        if self._seed is not None:
            random.seed(self._seed)  # Where Keras's initializers get their own seeds.
        try:
            self.model = build(self._shape) if inspect.signature(build).parameters else build()
            if not isinstance(self.model, keras.layers.Layer):
                raise TypeError(f"it returned {type(self.model).__name__}")
            self._features = tuple(self.model(keras.Input(self._shape)).shape[1:])
        except Exception as error:
            raise UsageError(
                f"--network={self._function} must take the shape {self._shape}, and return a "
                f"Keras model with one output for such inputs. {describe(error)}"
            ) from None
        finally:
            if self._seed is not None:
                random.setstate(outside)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], *self._features

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.model(tf.reshape(inputs, (-1, *self._shape)), training=False)

    def weight_names(self) -> dict[int, str]:
        """By position, since the names that Keras makes up differ from process to process."""
        return {
            id(weight): f"{self.name}/{i}_{weight.name}" for i, weight in enumerate(self.weights)
        }
