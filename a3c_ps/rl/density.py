"""Pseudo-counts (Bellemare et al. 2016) from a model of independent pixels."""

import numpy as np


class PixelCounts:
    """A histogram per pixel."""

    def __init__(self, table: np.ndarray) -> None:
        """`table` is [pixels, levels] of integers."""
        self._offsets = np.arange(0, table.size, table.shape[1])
        self.adopt(table)

    def adopt(self, table: np.ndarray) -> None:
        self._adopted, self.table = table.copy(), table.copy()

    @property
    def unshared(self) -> np.ndarray:
        """What was added since the last `adopt`."""
        return np.asarray(self.table - self._adopted)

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
