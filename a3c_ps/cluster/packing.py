"""A group's state in two forms: flat vectors in the store, and named tensors in a checkpoint."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from a3c_ps.cluster.layout import Group, Tensors, weights_of
from a3c_ps.cluster.optimizers import SLOTS


class State(NamedTuple):
    vectors: np.ndarray  # The weights, then each gradient's slots, then the average if any.
    updates: int  # That the optimizer has made.


def to_tensors(name: str, group: Group, state: State) -> Tensors:
    tensors = {_updates_name(name, group): np.asarray(state.updates, np.int64)}
    prefixes = [weights_of(name), *_slots(name, group), *_averages(name, group)]
    for prefix, flat in zip(prefixes, state.vectors, strict=True):
        tensors |= group.unflatten(flat, prefix)
    return tensors


def from_tensors(name: str, group: Group, tensors: Mapping[str, np.ndarray]) -> State:
    """Slots start afresh if `tensors` lacks any: at first, or after a change of optimizer."""
    weights = group.flatten(tensors, weights_of(name))
    try:
        vectors = [weights, *(group.flatten(tensors, prefix) for prefix in _slots(name, group))]
        updates = int(tensors[_updates_name(name, group)])
    except KeyError:
        vectors, updates = list(first_state(group, weights).vectors), 0
    for prefix in _averages(name, group):  # A new average starts as a copy of the weights.
        saved = any(each.startswith(prefix) for each in tensors)
        vectors.append(group.flatten(tensors, prefix) if saved else weights)
    return State(np.stack(vectors), updates)


def first_state(group: Group, weights: np.ndarray) -> State:
    """These weights, with an optimizer that has not run."""
    slots = [np.full_like(weights, first) for first in _slots("", group).values()]
    return State(np.stack([weights, *slots]), 0)


def _slots(name: str, group: Group) -> dict[str, float]:
    return {
        f"slots/{name}/{gradient}/{slot}/": first
        for gradient in range(group.gradients)
        for slot, first in SLOTS[group.optimizer.optimizer].items()
    }


def _averages(name: str, group: Group) -> list[str]:
    return [] if group.average_decay is None else [f"averages/{name}/"]


def _updates_name(name: str, group: Group) -> str:
    return f"slots/{name}/{group.optimizer.optimizer}_updates"
