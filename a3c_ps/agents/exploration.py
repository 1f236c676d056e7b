"""The pseudo-count bonus of one worker, from counts that all workers share."""

import cv2
import numpy as np

from a3c_ps.agents.base import Job
from a3c_ps.config.actor_critic import CountSettings
from a3c_ps.envs.frames import grey
from a3c_ps.rl.density import PixelCounts, count_bonus

COUNTS = "pixel_counts"


def counts_shape(settings: CountSettings) -> tuple[int, int]:
    return settings.count_size**2, settings.count_levels


class CountBonus:
    def __init__(self, settings: CountSettings, job: Job) -> None:
        self._settings, self._job = settings, job
        self._counts = PixelCounts(job.add(COUNTS, np.zeros(counts_shape(settings), np.int64)))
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
            self._counts.adopt(self._job.add(COUNTS, self._counts.unshared))
            self._unshared_steps = 0
        return count_bonus(counts, settings.count_bonus, settings.count_offset)
