"""An exploration bonus for rarely seen frames, from pseudo-counts (Bellemare et al. 2016).

The density model is one histogram per pixel or feature, which is simpler than the paper's. All
workers add to one table of counts on the ps.
"""

import collections

import cv2
import numpy as np

from a3c_ps.envs.preprocessing import grey
from a3c_ps.envs.spec import EnvSpec
from a3c_ps.interface.actor_critic_settings import CountSettings
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.networks.inputs import Normalize
from a3c_ps.rl.input_statistics import parts_of, unpacked

COUNTS = "pixel_counts"  # The shared table's name.

_LEVELS_PER_DEVIATION = 4  # Of a feature that is no byte.
_USUAL_STEPS = 4096  # The usual bonus is a moving average over so many.
_MOST_VISITS = 10_000  # An episode that never ends must forget.


class CountBonus:
    """One worker's bonus. It counts locally, and now and then merges with the shared table."""

    def __init__(self, settings: CountSettings, spec: EnvSpec, worker: WorkerContext) -> None:
        self._settings, self._spec, self._worker = settings, spec, worker
        empty = np.zeros(counts_shape(settings, spec), np.int64)
        self._counts = PixelCounts(worker.add(COUNTS, empty))
        self._unshared_steps = 0
        self._visited = collections.defaultdict[int, set[int]](set)  # By environment.
        self._steps, self._usual = 0, 0.0

    def __call__(self, frames: np.ndarray, restarts: np.ndarray, inputs: Normalize) -> np.ndarray:
        """Counts the [T, B, ...] frames that steps led to, and returns their [T, B] bonuses.

        Where an episode `restarts`, the frame is the next one's, and earns nothing.
        """
        settings = self._settings
        levels = self._levels(frames.reshape(-1, *frames.shape[2:]), inputs)
        levels = levels.reshape(*restarts.shape, -1)
        counts = np.array(list(map(self._counts.observe, levels)))
        self._unshared_steps += counts.size
        if self._unshared_steps >= settings.count_sync_steps:
            self._counts.replace_table(self._worker.add(COUNTS, self._counts.unshared))
            self._unshared_steps = 0
        bonuses = 1 / np.sqrt(counts + settings.count_offset)
        if settings.episodic_bonus:
            self._steps = min(self._steps + counts.size, max(_USUAL_STEPS, counts.size))
            self._usual += (bonuses.mean() - self._usual) * counts.size / self._steps
            bonuses *= self._first_visits(levels, restarts) / self._usual
        return np.where(restarts, 0, self._worker.scheduled()["count_bonus"] * bonuses)

    def end_episodes(self) -> None:
        self._visited.clear()

    def _levels(self, frames: np.ndarray, inputs: Normalize) -> np.ndarray:
        """Returns [N, values] integers below --count_levels."""
        settings, spec = self._settings, self._spec
        if spec.facts.is_image:
            frames, size = spec.first_image(frames), (settings.count_size, settings.count_size)
            if frames.shape[1:] != size:
                shrunk = [cv2.resize(grey(f), size, interpolation=cv2.INTER_AREA) for f in frames]
                frames = np.stack(shrunk)
            return frames.reshape(len(frames), -1).astype(int) * settings.count_levels // 256
        values, parts = unpacked(frames, spec), parts_of(spec)
        deviations = (values - inputs.mean.numpy()) * inputs.scale.numpy()
        levels = np.rint(deviations * _LEVELS_PER_DEVIATION) + settings.count_levels // 2
        is_byte = np.repeat([p.dtype == "uint8" for p in parts], [p.size for p in parts])
        return np.where(is_byte, values, levels).clip(0, settings.count_levels - 1).astype(int)

    def _first_visits(self, levels: np.ndarray, restarts: np.ndarray) -> np.ndarray:
        is_first = np.zeros(restarts.shape, bool)
        for (step, env), is_new in np.ndenumerate(restarts):
            visited, key = self._visited[env], hash(levels[step, env].astype(np.uint8).tobytes())
            if is_new or len(visited) > _MOST_VISITS:
                visited.clear()
            is_first[step, env] = key not in visited
            visited.add(key)
        return is_first


class PixelCounts:
    """A density model of frames that takes pixels as independent, with a histogram for each."""

    def __init__(self, table: np.ndarray) -> None:
        """`table` is [pixels, levels] of integers."""
        self._offsets = np.arange(0, table.size, table.shape[1])
        self.replace_table(table)

    def replace_table(self, table: np.ndarray) -> None:
        self._shared = table.copy()
        self.table = table.copy()

    @property
    def unshared(self) -> np.ndarray:
        """The counts that were added since the last `replace_table`."""
        return np.asarray(self.table - self._shared)

    def observe(self, frames: np.ndarray) -> np.ndarray:
        """Counts [B, pixels] frames of levels, and returns their [B] pseudo-counts from before.

        After n frames, of which c_i had this frame's level in pixel i, its probability is p = Π c_i
        / n. Once it has been counted, that becomes p' = Π (c_i + 1) / (n + 1). Its pseudo-count is
        (1 - p') / (p' / p - 1) (Bellemare et al. 2016).
        """
        cells = frames + self._offsets
        counts = self.table.ravel()[cells].astype(float)
        total = int(self.table[0].sum())
        np.add.at(self.table.ravel(), cells.ravel(), 1)
        result = np.zeros(len(frames))
        seen = counts.all(axis=1)  # A frame with any new pixel value has a count of 0.
        if seen.any():
            # In logs, since a product over all pixels underflows, and the gain is tiny.
            counts = counts[seen]
            gain = (np.log1p(1 / counts) - np.log1p(1 / total)).sum(axis=1)  # log(p' / p)
            recoded = np.exp(np.log((counts + 1) / (total + 1)).sum(axis=1))  # p'
            estimate = (1 - recoded) / np.maximum(np.expm1(np.minimum(gain, 700)), 1e-8)
            # If all frames so far equal this one, the formula is 0 / 0, and the count is n.
            result[seen] = np.where((counts == total).all(axis=1), total, estimate)
        return result


def counts_shape(settings: CountSettings, spec: EnvSpec) -> tuple[int, int]:
    values = sum(part.size for part in parts_of(spec))
    return settings.count_size**2 if spec.facts.is_image else values, settings.count_levels
