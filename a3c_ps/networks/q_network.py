"""A local copy of a Q network that takes and gives NumPy arrays."""

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.compiled import Compiled
from a3c_ps.config.games import NetworkSettings
from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.forward import forward
from a3c_ps.networks.inputs import Normalize
from a3c_ps.networks.torsos import Initializers, torso_layers
from a3c_ps.networks.weights import Weights


class QNetwork:
    def __init__(
        self, settings: NetworkSettings, spec: EnvSpec, random: np.random.Generator | None = None
    ) -> None:
        """Without `random`, the weights are zeros until they are loaded."""
        initial = Initializers(settings.initializer, random)
        x = observations = keras.Input(spec.shape, dtype=spec.dtype)
        head = initial.dense(spec.actions.outputs, 0.1, "q")  # Linear: values can be negative.
        for layer in (Normalize(settings, spec), *torso_layers(settings, initial), head):
            x = layer(x)
        self.model = keras.Model(observations, x)
        self.weights = Weights({"": self.model})
        self.signature = tf.TensorSpec((None, *spec.shape), spec.dtype, "observations")
        self.forward = Compiled(self.model.call, self.signature)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """[N, actions]"""
        return forward(self.forward, observations)
