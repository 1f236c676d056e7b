"""The frozen networks, from which targets come."""

from collections.abc import Mapping, Sequence

import numpy as np

from a3c_ps.cluster.layout import Tensors
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.q_network import QNetwork
from a3c_ps.rl.q_targets import percentile_values


class FrozenNetworks:
    """One is an ordinary target network."""

    def __init__(self, settings: DQNSettings, spec: EnvSpec) -> None:
        self._settings, self._spec = settings, spec
        self.networks: list[QNetwork] = []
        self.count = 0

    def load(self, constants: Tensors, members: Sequence[np.ndarray]) -> None:
        while len(self.networks) < len(members):
            self.networks.append(QNetwork(self._settings, self._spec))
            self.networks[-1].weights.write(constants)
        for network, weights in zip(self.networks, members, strict=False):
            network.weights.load(weights)
        self.count = len(members)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        values = [network(observations) for network in self.networks[: self.count]]
        return percentile_values(values, self._settings.percentile)


def current_members(stamps: Mapping[int, int], patience: int) -> list[int]:
    """A stamp is the run's step count when a member last published, or 0 if it is untrained.

    The long silent don't count, and neither do the untrained beside trained ones.
    """
    newest = max(stamps.values())
    oldest = max(newest - patience, min(newest, 1))
    return [index for index, stamp in stamps.items() if stamp >= oldest]
