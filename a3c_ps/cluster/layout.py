"""What an agent shares, and how named tensors map to a flat vector. No TensorFlow here."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from a3c_ps.config.settings import OptimizerSettings
from a3c_ps.errors import UsageError

Shapes = Mapping[str, tuple[int, ...]]
Tensors = dict[str, np.ndarray]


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


@dataclasses.dataclass(frozen=True)
class Layout:
    """In a checkpoint, a group's weights are `weights/<group>/<name>`; see `weights_of`."""

    groups: Mapping[str, Group]
    constants: Shapes = dataclasses.field(default_factory=dict)  # Float32, written by the chief.
    tables: Shapes = dataclasses.field(default_factory=dict)  # Int64 sums, which workers add to.
    # Groups of which each worker trains and publishes its own; see `member_name`.
    ensembles: Mapping[str, Group] = dataclasses.field(default_factory=dict)
    shelves: Sequence[str] = ()  # For posts between workers, which no checkpoint keeps.
    queues: Mapping[str, int] = dataclasses.field(default_factory=dict)  # Their capacities.
    images: Shapes = dataclasses.field(default_factory=dict)  # Constants too, but of uint8.

    def check(self, tensors: Mapping[str, np.ndarray]) -> None:
        """Raises UsageError if a checkpoint is another network's, as after an edit of a torso."""
        groups = dict(self.groups)
        for name, group in self.ensembles.items():
            groups |= {member_name(name, index): group for index in member_stamps(name, tensors)}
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


CONSTANTS = "constants/"
TABLES = "tables/"
POLICY = "policy"  # The group of an agent's actor-critic.


def weights_of(group: str) -> str:
    return f"weights/{group}/"


def member_name(ensemble: str, index: int) -> str:
    """What stands for a group's name, for one worker's copy."""
    return f"{ensemble}/member_{index}"


def stamp_of(member: str) -> str:
    return f"stamps/{member}"


def member_stamps(ensemble: str, tensors: Mapping[str, np.ndarray]) -> dict[int, int]:
    """The members in a checkpoint, by index."""
    stamps = under(stamp_of(f"{ensemble}/member_"), tensors)
    return dict(sorted((int(index), int(stamp)) for index, stamp in stamps.items()))


def prefixed(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    return {prefix + name: value for name, value in tensors.items()}


def under(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    """The tensors whose names start with `prefix`, without it."""
    return {n.removeprefix(prefix): value for n, value in tensors.items() if n.startswith(prefix)}
