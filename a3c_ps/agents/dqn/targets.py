"""A local copy of a Q network that takes and gives NumPy arrays.

The frozen networks, from which targets come.

Draws batches from a replay, with their targets and bounds.

What Q-learning aims at, from frozen networks' values. In NumPy, so no gradient can pass.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.agents.dqn.config import DQNSettings
from a3c_ps.agents.dqn.replay import MultiStep, Replay
from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.config import NetworkSettings
from a3c_ps.networks.layers import Initializers, Normalize, Weights, torso_layers
from a3c_ps.ps.layout import Tensors
from a3c_ps.tf_compat import Compiled, forward

QFunction = Callable[[np.ndarray], np.ndarray]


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


class TargetNetworks:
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


def current_members(versions: Mapping[int, int], patience: int) -> list[int]:
    """A stamp is the run's step count when a member last published, or 0 if it is untrained.

    The long silent don't count, and neither do the untrained beside trained ones.
    """
    newest = max(versions.values())
    oldest = max(newest - patience, min(newest, 1))
    return [index for index, version in versions.items() if version >= oldest]


_SAMPLES_AT_ONCE = 256  # The frozen networks are faster on several small batches together.


class Batch(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    targets: np.ndarray
    lower: np.ndarray  # Infinite where there is no bound.
    upper: np.ndarray


def draw_batches(
    settings: DQNSettings,
    replay: Replay,
    target: QFunction,
    online: QFunction,
    count: int,
    random: np.random.Generator,
) -> Iterator[Batch]:
    together = 1 if settings.double_q else max(1, _SAMPLES_AT_ONCE // settings.batch_size)
    for done in range(0, count, together):
        parts = min(together, count - done)
        ids = replay.sample(parts * settings.batch_size, random)
        whole = batch_of(settings, replay, target, online, ids, random)
        yield from map(Batch._make, zip(*(np.split(each, parts) for each in whole), strict=True))


def batch_of(
    settings: DQNSettings,
    replay: Replay,
    target: QFunction,
    online: QFunction,
    ids: np.ndarray,
    random: np.random.Generator,
) -> Batch:
    last = _columns(replay.ahead(ids, settings.n_steps), np.array([-1]))
    following = replay.observations(last.ids[:, 0])
    values = target(following)
    best = (online(following) if settings.double_q else values).argmax(axis=1)
    targets = bootstrapped(last, np.take_along_axis(values, best[:, None], axis=1))[:, 0]
    lower, upper = np.full(len(ids), -np.inf), np.full(len(ids), np.inf)
    if settings.tightening:
        near = _neighbours(settings, random)
        ahead = _columns(replay.ahead(ids, near.max() + 1), near[near > 0])  # 0 is the target.
        best_values = _values(target, replay, ahead, taken=False)
        lower = lower_bounds(ahead, best_values, replay.field("to_go", ids))
    if settings.tightening and not settings.one_bound:
        near = _neighbours(settings, random)
        behind = _columns(replay.behind(ids, near.max() + 1), near)
        upper = upper_bounds(behind, _values(target, replay, behind, taken=True))
        upper[replay.field("terminal", ids)] = np.inf  # Such a step's value is known.
    numbers = (each.astype(np.float32) for each in (targets, lower, upper))
    return Batch(replay.observations(ids), replay.field("action", ids), *numbers)


def _neighbours(settings: DQNSettings, random: np.random.Generator) -> np.ndarray:
    """Their distances, less 1."""
    if settings.neighbour_choice == "nearest":
        return np.arange(settings.neighbours)
    return random.choice(settings.neighbour_range, settings.neighbours, replace=False)


def _columns(hops: MultiStep, columns: np.ndarray) -> MultiStep:
    return MultiStep(*(each[:, columns] for each in hops))


def _values(target: QFunction, replay: Replay, hops: MultiStep, taken: bool) -> np.ndarray:
    """Of the action that was taken in each state that was found, or else of its best one."""
    result, ids = np.zeros(hops.ids.shape), hops.ids[hops.found]
    if len(ids):
        values = target(replay.observations(ids))
        actions = replay.field("action", ids) if taken else values.argmax(axis=1)
        result[hops.found] = values[np.arange(len(ids)), actions]
    return result


def percentile_rank(count: int, percentile: float) -> int:
    """How many of `count` values lie above the one that counts."""
    return round((count - 1) * (1 - percentile / 100))


def percentile_values(values: Sequence[np.ndarray], percentile: float) -> np.ndarray:
    """Per element, one of the networks' own values: never a blend of two."""
    if len(values) == 1:
        return values[0]
    return np.sort(values, axis=0)[-1 - percentile_rank(len(values), percentile)]


def bootstrapped(hops: MultiStep, values: np.ndarray) -> np.ndarray:
    """The k-step returns for steps `hops` ahead, whose states have these values."""
    return np.asarray(hops.rewards + hops.discounts * values)


def lower_bounds(ahead: MultiStep, best_values: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The most that some way of playing on is known to earn (He et al. 2017)."""
    bounds = np.where(ahead.found, bootstrapped(ahead, best_values), -np.inf)
    return np.asarray(np.maximum(bounds.max(axis=1, initial=-np.inf), returns))


def upper_bounds(behind: MultiStep, taken_values: np.ndarray) -> np.ndarray:
    """The most that a step can be worth, given what the steps before it are. Can be infinite."""
    known = behind.found & (behind.discounts > 0)
    bounds = (taken_values - behind.rewards) / np.where(known, behind.discounts, 1)
    return np.asarray(np.where(known, bounds, np.inf).min(axis=1))
