"""Pseudo-counts (Bellemare et al. 2016) from a model of independent pixels.

The pseudo-count bonus of one worker, from counts that all workers share.
"""

import cv2
import numpy as np

from a3c_ps.agents.config import CountSettings
from a3c_ps.agents.interface import WorkerContext
from a3c_ps.envs.preprocessing import grey


class PixelCounts:
    """A histogram per pixel."""

    def __init__(self, table: np.ndarray) -> None:
        """`table` is [pixels, levels] of integers."""
        self._offsets = np.arange(0, table.size, table.shape[1])
        self.replace_table(table)

    def replace_table(self, table: np.ndarray) -> None:
        self._shared, self.table = table.copy(), table.copy()

    @property
    def unshared(self) -> np.ndarray:
        """What was added since the last `replace_table`."""
        return np.asarray(self.table - self._shared)

    def observe(self, frames: np.ndarray) -> np.ndarray:
        """The pseudo-counts of [B, pixels] frames, all as of before any of them is added."""
        cells = frames + self._offsets
        counts, total = self.table.ravel()[cells].astype(float), int(self.table[0].sum())
        np.add.at(self.table.ravel(), cells.ravel(), 1)
        result = np.zeros(len(frames))
        seen = counts.all(axis=1)  # A frame with any new pixel value has a count of 0.
        if seen.any():
            # In logs, since a product over all pixels underflows, and the gain is tiny.
            counts = counts[seen]
            gain = (np.log1p(1 / counts) - np.log1p(1 / total)).sum(axis=1)
            recoded = np.exp(np.log((counts + 1) / (total + 1)).sum(axis=1))
            estimate = (1 - recoded) / np.maximum(np.expm1(np.minimum(gain, 700)), 1e-8)
            result[seen] = np.where((counts == total).all(axis=1), total, estimate)
        return result


def count_bonus(counts: np.ndarray, scale: float, offset: float) -> np.ndarray:
    return scale / np.sqrt(counts + offset)


COUNTS = "pixel_counts"


def counts_shape(settings: CountSettings) -> tuple[int, int]:
    return settings.count_size**2, settings.count_levels


class CountBonus:
    def __init__(self, settings: CountSettings, worker: WorkerContext) -> None:
        self._settings, self._worker = settings, worker
        self._counts = PixelCounts(worker.add(COUNTS, np.zeros(counts_shape(settings), np.int64)))
        self._unshared_steps = 0

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Counts a batch of frames, and returns their bonuses."""
        settings, size = self._settings, (self._settings.count_size,) * 2
        if frames.shape[1:] != size:
            shrunk = [cv2.resize(grey(f), size, interpolation=cv2.INTER_AREA) for f in frames]
            frames = np.stack(shrunk)
        levels = frames.reshape(len(frames), -1).astype(int) * settings.count_levels // 256
        counts = self._counts.observe(levels)
        self._unshared_steps += len(frames)
        if self._unshared_steps >= settings.count_sync_steps:
            self._counts.replace_table(self._worker.add(COUNTS, self._counts.unshared))
            self._unshared_steps = 0
        return count_bonus(counts, settings.count_bonus, settings.count_offset)
