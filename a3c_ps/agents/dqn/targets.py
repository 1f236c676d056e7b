"""Draws batches from a replay, with their targets and bounds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from a3c_ps.agents.dqn.actor import QFunction
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.rl.q_targets import bootstrapped, lower_bounds, upper_bounds
from a3c_ps.rl.replay import Hops, Replay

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
    frozen: QFunction,
    online: QFunction,
    count: int,
    random: np.random.Generator,
) -> Iterator[Batch]:
    together = 1 if settings.double_q else max(1, _SAMPLES_AT_ONCE // settings.batch_size)
    for done in range(0, count, together):
        parts = min(together, count - done)
        ids = replay.sample(parts * settings.batch_size, random)
        whole = batch_of(settings, replay, frozen, online, ids, random)
        yield from map(Batch._make, zip(*(np.split(each, parts) for each in whole), strict=True))


def batch_of(
    settings: DQNSettings,
    replay: Replay,
    frozen: QFunction,
    online: QFunction,
    ids: np.ndarray,
    random: np.random.Generator,
) -> Batch:
    last = _columns(replay.ahead(ids, settings.n_steps), np.array([-1]))
    following = replay.observations(last.ids[:, 0])
    values = frozen(following)
    best = (online(following) if settings.double_q else values).argmax(axis=1)
    targets = bootstrapped(last, np.take_along_axis(values, best[:, None], axis=1))[:, 0]
    lower, upper = np.full(len(ids), -np.inf), np.full(len(ids), np.inf)
    if settings.tightening:
        near = _neighbours(settings, random)
        ahead = _columns(replay.ahead(ids, near.max() + 1), near[near > 0])  # 0 is the target.
        best_values = _values(frozen, replay, ahead, taken=False)
        lower = lower_bounds(ahead, best_values, replay.field("to_go", ids))
    if settings.tightening and not settings.one_bound:
        near = _neighbours(settings, random)
        behind = _columns(replay.behind(ids, near.max() + 1), near)
        upper = upper_bounds(behind, _values(frozen, replay, behind, taken=True))
        upper[replay.field("terminal", ids)] = np.inf  # Such a step's value is known.
    numbers = (each.astype(np.float32) for each in (targets, lower, upper))
    return Batch(replay.observations(ids), replay.field("action", ids), *numbers)


def _neighbours(settings: DQNSettings, random: np.random.Generator) -> np.ndarray:
    """Their distances, less 1."""
    if settings.neighbour_choice == "nearest":
        return np.arange(settings.neighbours)
    return random.choice(settings.neighbour_range, settings.neighbours, replace=False)


def _columns(hops: Hops, columns: np.ndarray) -> Hops:
    return Hops(*(each[:, columns] for each in hops))


def _values(frozen: QFunction, replay: Replay, hops: Hops, taken: bool) -> np.ndarray:
    """Of the action that was taken in each state that was found, or else of its best one."""
    result, ids = np.zeros(hops.ids.shape), hops.ids[hops.found]
    if len(ids):
        values = frozen(replay.observations(ids))
        actions = replay.field("action", ids) if taken else values.argmax(axis=1)
        result[hops.found] = values[np.arange(len(ids)), actions]
    return result
