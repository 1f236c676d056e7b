"""Exploration that persists, for when a policy's own dithering finds no reward at all."""

import numpy as np


class Whims:
    """After `drought` steps with no reward, each game leans to some actions for as many steps.

    A whim is a random offset to the logits, which a game keeps for about `length` of its steps.
    """

    def __init__(self, drought: int, spread: float, length: int) -> None:
        self._drought, self._spread, self._length = drought, spread, length
        self._dry_steps = self._steps_left = 0
        self._offsets: np.ndarray | None = None

    def apply(self, logits: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self._steps_left <= 0:
            self._offsets = None
            return logits
        fresh = random.normal(0, self._spread, logits.shape).astype(logits.dtype)
        if self._offsets is not None:
            kept = random.random((len(logits), 1)) >= 1 / self._length
            fresh = np.where(kept, self._offsets, fresh)
        self._offsets = fresh
        return np.asarray(logits + fresh)

    def observe(self, rewards: np.ndarray) -> None:
        self._steps_left -= len(rewards)
        self._dry_steps = 0 if rewards.any() else self._dry_steps + len(rewards)
        if self._dry_steps >= self._drought:
            self._dry_steps, self._steps_left = 0, self._drought
