"""A local copy of the actor-critic that takes and gives NumPy arrays."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from a3c_ps.compiled import Compiled
from a3c_ps.config.transfer import TransferSettings
from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.actor_critic import ActorCritic
from a3c_ps.networks.forward import finite, forward
from a3c_ps.networks.recall import Record, Tap
from a3c_ps.networks.weights import Weights


class PolicyOutput(NamedTuple):
    outputs: np.ndarray  # [B, A]: see `rl.action_spaces`.
    values: np.ndarray  # [B]
    state: np.ndarray  # [B, state_size]


class Policy:
    def __init__(
        self, settings: TransferSettings, spec: EnvSpec, random: np.random.Generator | None = None
    ) -> None:
        """Without `random`, the weights are zeros until they are loaded."""
        self.model = ActorCritic(settings, spec, random)
        self.weights = Weights(self.model.columns)
        step = (
            tf.TensorSpec((None, *spec.shape), spec.dtype, "observations"),
            tf.TensorSpec((None, self.model.state_size), name="state"),
        )
        self.forward = Compiled(self._forward, *step)
        self._recording = Compiled(self._recording_op, *step)
        self.lateral_terms = Compiled(self.model.lateral_terms, *step)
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

    def recording(
        self, observations: np.ndarray, state: np.ndarray
    ) -> tuple[PolicyOutput, list[tf.Tensor]]:
        """Also returns the activations, for a `Recall`."""
        joined, *activations = self._recording(observations, state)
        return self._split(finite(joined.numpy())), activations

    def recorded_signature(self) -> list[tf.TensorSpec]:
        return list(map(tf.TensorSpec.from_tensor, self._recording.concrete.outputs[1:]))

    def _split(self, joined: np.ndarray) -> PolicyOutput:
        actions = self.model.spec.actions.outputs
        return PolicyOutput(joined[:, :actions], joined[:, actions], joined[:, actions + 1 :])

    def _recording_op(self, observations: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        record = Record()
        return [self._forward(observations, state, record), *record.outputs]

    def _forward(
        self, observations: tf.Tensor, state: tf.Tensor, tap: Tap | None = None
    ) -> tf.Tensor:
        outputs, values, state = self.model.call(observations, state, tap)
        return tf.concat([outputs, values[:, None], state], axis=1)  # One fetch costs less than 3.


def merge_time(tensor: tf.Tensor) -> tf.Tensor:
    """[T, B, ...] to [T * B, ...], in the order of `ActorCritic.unroll`."""
    return tf.reshape(tensor, (-1, *tensor.shape[2:]))
