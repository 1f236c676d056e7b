"""The kinds of action, and how one is drawn from a policy's outputs. No TensorFlow here.

What agents see of any environment.
"""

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
        """Numbers per action."""
        return len(self.sizes)

    @property
    def outputs(self) -> int:
        return sum(self.sizes)

    def __str__(self) -> str:
        return f"{' x '.join(map(str, self.sizes))} actions"

    def sample(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """By the Gumbel-max trick, so always in range."""
        return self.mode(outputs + random.gumbel(size=outputs.shape))

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        actions, start = np.empty((len(outputs), self.width), self.dtype), 0
        for i, size in enumerate(self.sizes):  # `np.split` would cost more than all the rest.
            actions[:, i] = outputs[:, start : start + size].argmax(axis=1)
            start += size
        return actions

    def uniform(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.integers(self.sizes, size=(count, self.width)).astype(self.dtype)


@dataclasses.dataclass(frozen=True)
class ContinuousActions:
    """Real numbers, where -1 and 1 stand for the bounds. The outputs: means, then log spreads."""

    width: int
    dtype = "float32"

    @property
    def outputs(self) -> int:
        return 2 * self.width

    def __str__(self) -> str:
        return f"{self.width} continuous action{'s' * (self.width > 1)}"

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
    """One step of every game. A game that ends is restarted within the same step."""

    observations: np.ndarray  # Of the new game, where one ended.
    rewards: np.ndarray  # Raw.
    terminated: np.ndarray
    truncated: np.ndarray  # By a time limit; never true together with `terminated`.
    life_lost: np.ndarray  # While the game goes on.
    final_observations: np.ndarray  # The last states of the truncated games, one row for each.

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def terminal(self, settings: EnvSettings) -> np.ndarray:
        """Where the return ends: at a game's true end, or at a lost life."""
        return self.terminated | (self.life_lost & settings.life_loss)

    def clipped_rewards(self, settings: EnvSettings) -> np.ndarray:
        return np.clip(self.rewards, -1, 1) if settings.clip_rewards else self.rewards


class Episode(NamedTuple):
    score: float
    length: int


class EnvBatch(abc.ABC):
    """Several copies of one environment, stepped together."""

    spec: EnvSpec
    count: int

    @abc.abstractmethod
    def reset(self, random: np.random.Generator) -> np.ndarray:
        """Starts every game, each with its own seed drawn from `random`."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Takes [count, width] actions."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def _seeds(self, random: np.random.Generator) -> np.ndarray:
        return random.integers(2**31 - 1, size=self.count)


class EpisodeTracker:
    """Sums raw rewards over whole games, whatever happens to lives."""

    def __init__(self, count: int) -> None:
        self.scores = np.zeros(count)
        self.lengths = np.zeros(count, int)

    def add(self, step: Step) -> dict[int, Episode]:
        """Returns the games that ended, by their place in the batch."""
        self.scores += step.rewards
        self.lengths += 1
        episodes = {}
        for i in np.flatnonzero(step.ended):
            episodes[int(i)] = Episode(float(self.scores[i]), int(self.lengths[i]))
            self.scores[i] = self.lengths[i] = 0
        return episodes
