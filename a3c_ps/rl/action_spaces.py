"""The kinds of action, and how one is drawn from a policy's outputs. No TensorFlow here."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Choices:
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
class Continuous:
    """Real numbers, where -1 and 1 stand for the bounds. The outputs: means, then log spreads."""

    width: int
    dtype = "float32"

    @property
    def outputs(self) -> int:
        return 2 * self.width

    def __str__(self) -> str:
        return f"{self.width} continuous action{'s' * (self.width > 1)}"

    def sample(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        mean, log_spread = np.split(outputs, 2, axis=1)
        return random.normal(mean, np.exp(log_spread)).astype(self.dtype)

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, : self.width]

    def uniform(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.uniform(-1, 1, (count, self.width)).astype(self.dtype)


ActionSpace = Choices | Continuous  # Actions are [B, width] in both.
