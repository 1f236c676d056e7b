"""What an agent keeps in the store, and the names that it has in a checkpoint.

A group's state has two forms: flat vectors in the store, and named tensors in a checkpoint. This
module converts between them, and imports no TensorFlow.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from a3c_ps.config.settings import OptimizerSettings
from a3c_ps.errors import UsageError

Shapes = Mapping[str, tuple[int, ...]]
Tensors = dict[str, np.ndarray]

CONSTANTS = "constants/"
TABLES = "tables/"
POLICY = "policy"  # The group of an agent's actor-critic.

# Each optimizer's slots, with their first values.
SLOTS: dict[str, dict[str, float]] = {
    "adam": {"adam_mean": 0.0, "adam_square": 0.0},
    "rmsprop": {"rmsprop_square": 1.0, "rmsprop_momentum": 0.0},
    "sgd": {},
    "soap": {"soap_momentum": 0.0},  # The rest of its state is in the workers; see `soap`.
}


@dataclasses.dataclass(frozen=True)
class Group:
    """Weights that are pulled and pushed together, as one float32 vector."""

    shapes: Shapes
    optimizer: OptimizerSettings
    gradients: int = 1  # Per push. Each has optimizer slots of its own.
    average_decay: float | None = None  # If set, the ps also keeps a moving average.
    counted: bool = True  # Its updates are the run's updates.

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def flatten(self, tensors: Mapping[str, np.ndarray], prefix: str) -> np.ndarray:
        parts = [tensors[prefix + name].ravel() for name in self.shapes]
        return np.concatenate(parts, dtype=np.float32)

    def unflatten(self, flat: np.ndarray, prefix: str) -> Tensors:
        tensors, start = {}, 0
        for name, shape in self.shapes.items():
            tensors[prefix + name] = flat[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return tensors


class Sums(NamedTuple):
    """A table of float64, which workers add to or write in."""

    shape: tuple[int, ...]
    # Returns the constants that follow from the sums, which a checkpoint then holds as they stand.
    constants: Callable[[np.ndarray], Tensors] | None = None


@dataclasses.dataclass(frozen=True)
class Layout:
    """Declares all that an agent keeps in the store.

    In a checkpoint, a group's weights are `weights/<group>/<name>`; see `weights_of`.
    """

    groups: Mapping[str, Group]
    constants: Shapes = dataclasses.field(default_factory=dict)  # Float32, written by the chief.
    tables: Shapes = dataclasses.field(default_factory=dict)  # Int64 sums, which workers add to.
    # Groups of which each worker trains and publishes its own; see `member_name`.
    ensembles: Mapping[str, Group] = dataclasses.field(default_factory=dict)
    mailboxes: Sequence[str] = ()  # For messages between workers, which no checkpoint keeps.
    queues: Mapping[str, int] = dataclasses.field(default_factory=dict)  # Their capacities.
    images: Shapes = dataclasses.field(default_factory=dict)  # Constants too, but of uint8.
    sums: Mapping[str, Sums] = dataclasses.field(default_factory=dict)  # Saved as `tables` are.
    doubles: Sequence[str] = ()  # The constants that are float64.
    # The bytes that each log may hold. Its name is one of `rundir.files.LOG_NAMES`.
    logs: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # Returns the tables that an earlier release's checkpoint holds in another form.
    upgrade: Callable[[Tensors], Tensors] | None = None

    def check(self, tensors: Mapping[str, np.ndarray]) -> None:
        """Raises UsageError if a checkpoint is another network's, as after an edit of a torso."""
        groups = dict(self.groups)
        for name, group in self.ensembles.items():
            groups |= {member_name(name, index): group for index in member_versions(name, tensors)}
        wanted = {
            CONSTANTS + name: shape for name, shape in {**self.constants, **self.images}.items()
        }
        for name, group in groups.items():
            wanted |= {weights_of(name) + weight: shape for weight, shape in group.shapes.items()}
        saved = {n: t.shape for n, t in tensors.items() if n.startswith((CONSTANTS, "weights/"))}
        for name in sorted(wanted | saved):
            if wanted.get(name) != saved.get(name):
                raise UsageError(
                    f"The checkpoint does not fit the network: {name} is "
                    f"{saved.get(name, 'missing')} there and {wanted.get(name, 'missing')} here. "
                    "Has the code of the network or the environment changed?"
                )


class State(NamedTuple):
    """A group's weights and its optimizer's state, as flat vectors."""

    vectors: np.ndarray  # The weights, then each gradient's slots, then the average if any.
    updates: int  # How many the optimizer has made.


def weights_of(group: str) -> str:
    return f"weights/{group}/"


def team_prefix(team: int) -> str:
    """Returns what begins the names of a team's groups, constants and tables."""
    return f"team_{team}/"


def averages_of(group: str) -> str:
    """Returns the prefix of the moving average of a group's weights."""
    return f"averages/{group}/"


def team_tensors(team: int, tensors: Mapping[str, np.ndarray]) -> Tensors:
    """Returns a team's tensors as a run of one agent would name them."""
    parts = ((name.partition("/"), value) for name, value in tensors.items())
    prefix = team_prefix(team)
    return {
        f"{kind}/{rest.removeprefix(prefix)}": v
        for (kind, _, rest), v in parts
        if rest.startswith(prefix)
    }


def member_name(ensemble: str, index: int) -> str:
    """Returns the group name under which one worker's member of an ensemble is saved."""
    return f"{ensemble}/member_{index}"


def version_of(member: str) -> str:
    """Returns the name of the tensor that holds a member's version."""
    return f"stamps/{member}"


def member_versions(ensemble: str, tensors: Mapping[str, np.ndarray]) -> dict[int, int]:
    """Returns the version of each member in a checkpoint, by index."""
    versions = under(version_of(f"{ensemble}/member_"), tensors)
    return dict(sorted((int(index), int(version)) for index, version in versions.items()))


def prefixed(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    return {prefix + name: value for name, value in tensors.items()}


def under(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    """Returns the tensors whose names start with `prefix`, without it."""
    return {n.removeprefix(prefix): value for n, value in tensors.items() if n.startswith(prefix)}


def to_tensors(name: str, group: Group, state: State) -> Tensors:
    tensors = {_updates_name(name, group): np.asarray(state.updates, np.int64)}
    prefixes = [weights_of(name), *_slots(name, group), *_averages(name, group)]
    for prefix, flat in zip(prefixes, state.vectors, strict=True):
        tensors |= group.unflatten(flat, prefix)
    return tensors


def from_tensors(name: str, group: Group, tensors: Mapping[str, np.ndarray]) -> State:
    """Reads a group's state out of a checkpoint's tensors.

    The slots start afresh if any is missing, as in a new run or after a change of optimizer.
    """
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
    """Returns the state of these weights with an optimizer that has not run."""
    slots = [np.full_like(weights, first) for first in _slots("", group).values()]
    return State(np.stack([weights, *slots]), 0)


def _slots(name: str, group: Group) -> dict[str, float]:
    """Returns the prefix of each slot's tensors, with the slot's first value."""
    return {
        f"slots/{name}/{gradient}/{slot}/": first
        for gradient in range(group.gradients)
        for slot, first in SLOTS[group.optimizer.optimizer].items()
    }


def _averages(name: str, group: Group) -> list[str]:
    return [] if group.average_decay is None else [averages_of(name)]


def _updates_name(name: str, group: Group) -> str:
    return f"slots/{name}/{group.optimizer.optimizer}_updates"
