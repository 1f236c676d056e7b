"""Acts from a checkpoint: on the shared network, or on the percentile over an ensemble."""

import functools

import numpy as np
import tensorflow as tf

from a3c_ps.agents.dqn.actor import epsilon_greedy
from a3c_ps.agents.dqn.frozen import FrozenNetworks, current_members
from a3c_ps.agents.player import Graph, Player
from a3c_ps.agents.random_play import random_observations
from a3c_ps.cluster.layout import (
    CONSTANTS,
    Group,
    Tensors,
    member_name,
    member_stamps,
    under,
    weights_of,
)
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.envs.base import EnvSpec
from a3c_ps.rl.q_targets import percentile_rank

_HELD_BATCH = 256


class QPlayer(Player):
    def __init__(self, settings: DQNSettings, spec: EnvSpec, name: str, group: Group) -> None:
        self._settings, self._spec, self._name, self._group = settings, spec, name, group
        self.values = FrozenNetworks(settings, spec)

    def start(self, tensors: Tensors, count: int) -> None:
        names = [self._name]
        if stamps := member_stamps(self._name, tensors):
            members = current_members(stamps, self._settings.member_patience)
            names = [member_name(self._name, index) for index in members]
        weights = [self._group.flatten(tensors, weights_of(name)) for name in names]
        self.values.load(under(f"{CONSTANTS}{self._name}/", tensors), weights)
        self._is_first = True

    def act(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        at_random, self._is_first = self._is_first and self._settings.random_first_action, False
        epsilon = 1 if at_random else self._settings.eval_epsilon
        return epsilon_greedy(self.values, self._spec, observations, epsilon, random)

    def graph(self) -> Graph:
        networks = self.values.networks[: self.values.count]
        rank = percentile_rank(len(networks), self._settings.percentile)

        def step(
            observations: tf.Tensor, state: tf.Tensor
        ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            values = tf.stack([network.model.call(observations) for network in networks], axis=2)
            return {"q_values": tf.math.top_k(values, rank + 1).values[..., rank]}, state

        return Graph(step, [each for network in networks for each in network.weights.variables])

    def measures(self) -> dict[str, float]:
        if not self._settings.held_states:
            return {}
        parts = np.split(self._held, range(_HELD_BATCH, len(self._held), _HELD_BATCH))
        return {"max_q": float(np.concatenate([self.values(p).max(axis=1) for p in parts]).mean())}

    @functools.cached_property
    def _held(self) -> np.ndarray:
        """Of random play, as a replay's first are; but the same after every restart."""
        random = np.random.default_rng(self._settings.seed)
        return random_observations(self._settings, self._settings.held_states, random)
