"""A sliding window over one game's newest steps, in which steps before a reward weigh more."""

import numpy as np


class RewardWindow:
    """Keeps the numbers of each slot; the caller keeps what else belongs to it."""

    def __init__(self, size: int, trace: float, floor: float, decay: float) -> None:
        """`trace` is gamma times lambda; `floor` and `decay` shape the priorities."""
        self.priorities = np.full(size, floor)
        self.advantages = np.zeros(size)  # GAE from each slot up to the newest.
        self.length = 0
        self._floor, self._next = floor, 0
        self._traces, self._credits = trace ** np.arange(size), decay ** np.arange(size)

    def add(self, error: float, rewarded: bool) -> int:
        """Takes a step's TD error, and returns the slot that the step now has."""
        slot, size = self._next, len(self.priorities)
        self._next, self.length = (slot + 1) % size, min(self.length + 1, size)
        self.priorities[slot], self.advantages[slot] = self._floor, 0
        newest_first = (slot - np.arange(self.length)) % size
        self.advantages[newest_first] += error * self._traces[: self.length]
        if rewarded:
            self.priorities[newest_first] += self._credits[: self.length]
        return slot

    def retire_oldest(self) -> None:
        self.priorities[(self._next - self.length) % len(self.priorities)] = self._floor
        self.length -= 1

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Slots in proportion to priority. A draw of an empty slot yields nothing."""
        bounds = np.cumsum(self.priorities)
        slots = np.searchsorted(bounds, random.random(count) * bounds[-1])
        return slots[(self._next - 1 - slots) % len(bounds) < self.length]

    def weights(self, slots: np.ndarray) -> np.ndarray:
        return self.priorities.min() / self.priorities[slots]
