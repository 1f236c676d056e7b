"""The policy-and-value model: the column that learns, after any frozen ones."""

import numpy as np
import tensorflow as tf

from a3c_ps.config.transfer import Head, TransferSettings, column_prefix
from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.column import Column, Pass
from a3c_ps.networks.laterals import share
from a3c_ps.networks.recall import Tap
from a3c_ps.networks.torsos import Initializers
from a3c_ps.rl.action_spaces import Continuous


class ActorCritic:
    """The recurrent state of all columns is one [B, state_size] tensor; of width 0 with no LSTM."""

    def __init__(
        self, settings: TransferSettings, spec: EnvSpec, random: np.random.Generator | None = None
    ) -> None:
        self.spec, self._source_statistics = spec, settings.source_statistics
        initial = Initializers(settings.initializer, random)
        head = Head("logits", spec.actions.outputs)
        if isinstance(spec.actions, Continuous):
            head = Head("means", spec.actions.width)
        frozen = settings.frozen_columns()
        self.column = Column(settings, spec, head, initial)
        # By the prefix of their weights' names, in the order in which they run.
        self.columns = {
            column_prefix(j): Column(each.network_settings(), spec, Head(**each.head), initial)
            for j, each in enumerate(frozen)
        } | {"": self.column}
        self._parents = [each.parents for each in frozen] + [list(range(len(frozen)))]
        self.state_size = sum(column.state_size for column in self.columns.values())
        self._run(tf.zeros((2, *spec.shape), spec.dtype), tf.zeros((2, self.state_size)))
        for column in self.columns.values():
            if column is not self.column:
                column.trainable = False

    def call(
        self, observations: tf.Tensor, state: tf.Tensor, tap: Tap | None = None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One step of B games: the policy's outputs [B, A], values [B] and the next state."""
        passes = self._run(observations, state, tap=tap)
        return passes[-1].outputs, passes[-1].values, tf.concat([p.state for p in passes], axis=1)

    def unroll(
        self, observations: tf.Tensor, state: tf.Tensor, ended: tf.Tensor, tap: Tap | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Outputs [T * B, A] and values [T * B] of [T, B, ...] observations, from `state`.

        `ended` is [T, B]: the state is zeroed after each step where it is true.
        """
        last = self._run(tf.reshape(observations, (-1, *self.spec.shape)), state, ended, tap)[-1]
        return last.outputs, last.values

    def lateral_terms(self, observations: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """How much each layer leans on the frozen columns, in one step of B games."""
        terms = {}
        for name, parts in self._run(observations, state)[-1].terms.items():
            terms[f"laterals/{name}_share"] = share(*parts)
            for j, scale in enumerate(tf.unstack(self.column.adapters[name].scales.value)):
                terms[f"laterals/{name}_scale_{j}"] = scale
        return terms

    def _run(
        self,
        observations: tf.Tensor,
        state: tf.Tensor,
        ended: tf.Tensor | None = None,
        tap: Tap | None = None,
    ) -> list[Pass]:
        passes: list[Pass] = []
        start, shared = 0, self.column.normalize(observations)
        for column, parents in zip(self.columns.values(), self._parents, strict=True):
            own, start = state[:, start : start + column.state_size], start + column.state_size
            is_own = self._source_statistics and column is not self.column
            inputs = column.normalize(observations) if is_own else shared
            passes.append(column.run(inputs, own, ended, [passes[j] for j in parents], tap))
        return passes
