"""What an agent sees of any environment: its spaces, and a batch that steps together."""

import abc
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from a3c_ps.envs.config import EnvFacts, EnvSettings


@dataclasses.dataclass(frozen=True)
class DiscreteActions:
    """Independent choices. The policy's outputs are their logits, side by side."""

    sizes: tuple[int, ...]
    dtype = "int32"

    @property
    def width(self) -> int:
        """The number of components in one action."""
        return len(self.sizes)

    @property
    def outputs(self) -> int:
        return sum(self.sizes)

    def __str__(self) -> str:
        return f"{' x '.join(map(str, self.sizes))} actions"

    def sample(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draws from the softmax of the logits by the Gumbel-max trick, so always in range."""
        return self.mode(outputs + random.gumbel(size=outputs.shape))

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        actions = np.empty((len(outputs), self.width), self.dtype)
        start = 0
        for i, size in enumerate(self.sizes):  # `np.split` would cost more than all the rest.
            actions[:, i] = outputs[:, start : start + size].argmax(axis=1)
            start += size
        return actions

    def uniform(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.integers(self.sizes, size=(count, self.width)).astype(self.dtype)


@dataclasses.dataclass(frozen=True)
class ContinuousActions:
    """Real numbers, where -1 and 1 stand for the environment's bounds.

    The policy's outputs are the means, followed by the log standard deviations.
    """

    width: int
    dtype = "float32"

    @property
    def outputs(self) -> int:
        return 2 * self.width

    def __str__(self) -> str:
        noun = "actions" if self.width > 1 else "action"
        return f"{self.width} continuous {noun}"

    def sample(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        mean, log_std = np.split(outputs, 2, axis=1)
        return random.normal(mean, np.exp(log_std)).astype(self.dtype)

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, : self.width]

    def uniform(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.uniform(-1, 1, (count, self.width)).astype(self.dtype)


ActionSpace = DiscreteActions | ContinuousActions  # Actions are [B, width] in both.


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """The shape of one preprocessed observation, and the action space."""

    # [stack, height, width] of uint8, maybe with channels; or [stack, features] of float32.
    shape: tuple[int, ...]
    actions: ActionSpace

    @property
    def is_image(self) -> bool:
        return len(self.shape) >= 3

    @property
    def dtype(self) -> str:
        return "uint8" if self.is_image else "float32"

    @property
    def facts(self) -> EnvFacts:
        frame_bytes = math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize
        one_choice = isinstance(self.actions, DiscreteActions) and self.actions.width == 1
        return EnvFacts(self.is_image, frame_bytes, str(self.actions), one_choice)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} to {self.actions}"


class Step(NamedTuple):
    """One step of every environment. One whose episode ends is reset within the same step."""

    observations: np.ndarray  # The first of the new episode, where one ended.
    rewards: np.ndarray  # Neither clipped nor scaled.
    terminated: np.ndarray
    truncated: np.ndarray  # By a time limit; never true together with `terminated`.
    life_lost: np.ndarray  # Only where the episode goes on.
    final_observations: np.ndarray  # The last states of the truncated episodes, one row each.

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def terminal(self, settings: EnvSettings) -> np.ndarray:
        """Marks where the return ends: at termination, and with --life_loss at a lost life."""
        return self.terminated | (self.life_lost & settings.life_loss)

    def clipped_rewards(self, settings: EnvSettings) -> np.ndarray:
        return np.clip(self.rewards, -1, 1) if settings.clip_rewards else self.rewards


class Episode(NamedTuple):
    """The sum of a finished episode's raw rewards, and its length in steps."""

    score: float
    length: int


class EnvBatch(abc.ABC):
    """Several copies of one environment, stepped together."""

    spec: EnvSpec
    count: int

    @abc.abstractmethod
    def reset(self, random: np.random.Generator) -> np.ndarray:
        """Resets every environment, each with its own seed drawn from `random`."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Takes [count, width] actions."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def _seeds(self, random: np.random.Generator) -> np.ndarray:
        return random.integers(2**31 - 1, size=self.count)


class EpisodeTracker:
    """Sums raw rewards over whole episodes, whatever happens to lives."""

    def __init__(self, count: int) -> None:
        self.scores = np.zeros(count)
        self.lengths = np.zeros(count, int)

    def add(self, step: Step) -> dict[int, Episode]:
        """Returns the episodes that ended, by their place in the batch."""
        self.scores += step.rewards
        self.lengths += 1
        episodes = {}
        for i in np.flatnonzero(step.ended):
            episodes[int(i)] = Episode(float(self.scores[i]), int(self.lengths[i]))
            self.scores[i] = self.lengths[i] = 0
        return episodes
