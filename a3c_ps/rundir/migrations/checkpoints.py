"""Format 1's running statistics, which were plain sums, as format 2's tables."""

import math
from collections.abc import Mapping

import numpy as np

from a3c_ps.envs.spec import EnvSpec
from a3c_ps.rl.input_statistics import CHANGE_ROWS, parts_of, sample_shape

_PERIODS = _PERIOD_STEPS = 1024
_SUMS = 3  # Of ones, of values and of squares.


def migrated_tables(
    tensors: Mapping[str, np.ndarray], specs: Mapping[str, EnvSpec]
) -> dict[str, np.ndarray]:
    """Returns the tables that give the same statistics as a checkpoint's sums, if it has any.

    They stand for as many steps as the sums did, so new steps change them as slowly as before.
    `specs` has each network's spaces, by the prefix of its tables' names.
    """
    tables = {}
    for prefix, spec in specs.items():
        own = f"tables/{prefix}"
        if (moments := tensors.get(f"{own}input_moments")) is not None:
            pair = [tensors[f"constants/{prefix}input/{name}"] for name in ("mean", "scale")]
            statistics = np.array(pair, np.float64)
            tables[f"{own}input_steps"] = moments.ravel()[:1]
            tables[f"{own}input_sample"] = _sample_like(statistics, spec)
            tables[f"{own}pixel_moments"] = moments.reshape(_SUMS, -1)[:, _is_pixel(spec)]
            tables[f"{own}input_statistics"] = statistics
        pixels = (dict(tensors) | tables).get(f"{own}pixel_moments")
        if pixels is not None and len(pixels) == _SUMS:  # Such a run has no use for the changes.
            tables[f"{own}pixel_moments"] = np.pad(pixels, [(0, 1), (0, 0)])
        if (moments := tensors.get(f"{own}return_moments")) is not None and moments[0]:
            tables[f"{own}return_periods"] = _periods_like(*moments)
    return tables


def _periods_like(steps: float, total: float, squares: float) -> np.ndarray:
    mean, size = total / steps, math.sqrt(squares / steps)
    std = math.sqrt(max(size**2 - mean**2, 0))
    periods = np.zeros((_PERIODS, 6))
    count = min(math.ceil(steps / _PERIOD_STEPS), _PERIODS)
    for number in range(1, count + 1):
        # Sums do not tell the peaks, so new periods alone decide what is usual.
        periods[number % _PERIODS] = number, steps / count, mean, std, size, 0
    return periods


def _sample_like(statistics: np.ndarray, spec: EnvSpec) -> np.ndarray:
    """Returns a sample for which `input_statistics` gives these [2, ...] running statistics."""
    rows, _ = sample_shape(spec)
    even = np.linspace(-1, 1, rows - CHANGE_ROWS)
    standard = np.concatenate([np.zeros(CHANGE_ROWS), even / even.std()])
    mean, scale = statistics.reshape(2, -1)[:, _sampled_inputs(spec)]
    return np.asarray(mean + np.outer(standard, (scale > 0) / np.where(scale > 0, scale, 1)))


def _is_pixel(spec: EnvSpec) -> np.ndarray:
    """Marks the pixels among the inputs."""
    parts = parts_of(spec)
    return np.repeat([part.kind == "image" for part in parts], [part.size for part in parts])


def _sampled_inputs(spec: EnvSpec) -> list[int]:
    """Returns the place of an input for each of a sample's columns."""
    places, start = list[int](), 0
    for part in parts_of(spec):
        if part.kind != "image":
            places += range(start, start + part.shape[-1])
        start += part.size
    return places
