"""A local copy of the actor-critic that takes and gives NumPy arrays."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from a3c_ps.compiled import Compiled
from a3c_ps.config.transfer import TransferSettings
from a3c_ps.envs.base import EnvSpec
from a3c_ps.errors import RunError
from a3c_ps.networks.actor_critic import ActorCritic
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
        joined = forward(self.forward, observations, state)
        actions = self.model.spec.actions.outputs
        return PolicyOutput(joined[:, :actions], joined[:, actions], joined[:, actions + 1 :])

    def _forward(self, observations: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        outputs, values, state = self.model.call(observations, state)
        return tf.concat([outputs, values[:, None], state], axis=1)  # One fetch costs less than 3.


def forward(network: Compiled, *batches: np.ndarray) -> np.ndarray:
    """Calls a network that gives one row per input."""
    count = len(batches[0])
    if count == 1:  # oneDNN multiplies one row about 15 times as slowly as two.
        batches = tuple(batch.repeat(2, axis=0) for batch in batches)
    rows: np.ndarray = network(*batches).numpy()[:count]
    if not np.isfinite(rows).all():
        raise RunError("The network's output is not finite: try a lower --learning_rate")
    return rows


def merge_time(tensor: tf.Tensor) -> tf.Tensor:
    """[T, B, ...] to [T * B, ...], in the order of `ActorCritic.unroll`."""
    return tf.reshape(tensor, (-1, *tensor.shape[2:]))
