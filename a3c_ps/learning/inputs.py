"""Keeps the input statistics up to date with what all workers see."""

import math

import numpy as np

from a3c_ps.envs.spec import EnvSpec
from a3c_ps.interface.gym_settings import GymSettings
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.networks.config import NetworkSettings
from a3c_ps.ps.layout import Sums, Tensors, prefixed
from a3c_ps.rl import input_statistics as measure
from a3c_ps.rl.input_statistics import MEAN, SCALE

STEPS, SAMPLE, PIXELS, STATISTICS = (
    "input_steps",
    "input_sample",
    "pixel_moments",
    "input_statistics",
)

# The statistics are computed each time that the run has grown by this share. A worker shares its
# frames once they are as large a share of the run, or are this many, or this large.
_GROWTH = 0.05
_MOST_FRAMES = 1024
_MOST_BYTES = 2**24


def input_tables(settings: GymSettings, spec: EnvSpec, prefix: str = "") -> dict[str, Sums]:
    """Declares what `RunningInputs` keeps on the ps. `prefix` tells several networks apart."""
    if not settings.networks.has_running_inputs:
        return {}
    tables = {
        STEPS: Sums((1,)),
        SAMPLE: Sums(measure.sample_shape(spec)),
        PIXELS: Sums((4, measure.pixel_count(spec))),
        STATISTICS: Sums((2, *spec.unpacked.shape[1:]), lambda own: as_weights(own, prefix)),
    }
    return {prefix + name: table for name, table in tables.items() if all(table.shape)}


def statistics_for(
    networks: NetworkSettings, sample: np.ndarray, moments: np.ndarray, spec: EnvSpec
) -> np.ndarray:
    """Returns `input_statistics` as the settings ask for them."""
    how = networks.has_running_inputs, networks.sparse_input_size, networks.slow_pixel_gain
    return measure.input_statistics(sample, moments, spec, *how)


def as_weights(statistics: np.ndarray, prefix: str = "") -> Tensors:
    """Names [2, ...] statistics as the input layer's weights."""
    return prefixed(prefix, dict(zip((MEAN, SCALE), statistics, strict=True)))


class RunningInputs:
    """One worker's part in the running statistics of the inputs.

    All workers draw into one sample, in which a step's chance grows in proportion to its place in
    the run. So the sample changes ever more slowly, and yet forgets the start. The worker whose
    frames take the run past the next mark computes the statistics, and the others read them.
    """

    def __init__(
        self, settings: GymSettings, spec: EnvSpec, worker: WorkerContext, prefix: str = ""
    ) -> None:
        self._spec, self._networks = spec, settings.networks
        self._tables = {name: worker.table(prefix + name) for name in input_tables(settings, spec)}
        self._frames: list[np.ndarray] = []  # The newest two of each stack.
        self._steps = 0
        self._statistics = self._given = np.zeros(0)
        if self._tables:
            self._steps = int(self._tables[STEPS].read()[0])
            self._statistics = self._tables[STATISTICS].read()

    @property
    def is_blank(self) -> bool:
        """Tells whether every input is hidden, because nothing has been seen yet."""
        return bool(self._tables) and not self._steps

    def observe(self, observations: np.ndarray) -> None:
        """Takes [T, B, stack, ...] observations."""
        if not self._tables:
            return
        stacks = observations.reshape(-1, *observations.shape[2:])
        self._frames.append(stacks[:, -2:].copy())
        count = sum(map(len, self._frames))
        most = min(_GROWTH * self._steps, _MOST_FRAMES, _MOST_BYTES / stacks[0, -1].nbytes)
        if count >= most:
            self._share(np.concatenate(self._frames))
            self._frames = []

    def new_weights(self) -> Tensors:
        """Returns the weights of the network's input layer, if they changed since the last call."""
        if self._statistics is self._given:
            return {}
        self._given = self._statistics
        return as_weights(self._statistics)

    def _share(self, pairs: np.ndarray) -> None:
        spec, tables, frames = self._spec, self._tables, pairs[:, -1]
        self._steps = int(tables[STEPS].add(np.array([len(frames)], float))[0])
        before = self._steps - len(frames)
        moments = np.zeros((4, 0))
        if PIXELS in tables:
            moments = tables[PIXELS].add(measure.pixel_moments(frames, pairs[:, 0], spec))
        if SAMPLE in tables:
            share, random = 1 - (before / self._steps) ** 2, np.random.default_rng(before)
            tables[SAMPLE].replace(measure.draw_sample(frames, spec, share, random))
        if _mark(before) < _mark(self._steps) or self._reveals_an_input(frames):
            empty = np.zeros(measure.sample_shape(spec))
            sample = tables[SAMPLE].read() if SAMPLE in tables else empty
            tables[STATISTICS].write(statistics_for(self._networks, sample, moments, spec))
        statistics = tables[STATISTICS].read()
        if not np.array_equal(statistics, self._statistics):
            self._statistics = statistics

    def _reveals_an_input(self, frames: np.ndarray) -> bool:
        mean, scale = self._statistics.reshape(2, -1)
        if not (hidden := scale == 0).any():
            return False
        return bool((measure.unpacked(frames, self._spec)[:, hidden] != mean[hidden]).any())


def _mark(steps: int) -> int:
    return math.ceil(math.log1p(steps) / math.log1p(_GROWTH))
