"""What Q-learning aims at, from frozen networks' values. In NumPy, so no gradient can pass."""

from collections.abc import Sequence

import numpy as np

from a3c_ps.rl.replay import Hops


def percentile_rank(count: int, percentile: float) -> int:
    """How many of `count` values lie above the one that counts."""
    return round((count - 1) * (1 - percentile / 100))


def percentile_values(values: Sequence[np.ndarray], percentile: float) -> np.ndarray:
    """Per element, one of the networks' own values: never a blend of two."""
    if len(values) == 1:
        return values[0]
    return np.sort(values, axis=0)[-1 - percentile_rank(len(values), percentile)]


def bootstrapped(hops: Hops, values: np.ndarray) -> np.ndarray:
    """The k-step returns for steps `hops` ahead, whose states have these values."""
    return np.asarray(hops.rewards + hops.discounts * values)


def lower_bounds(ahead: Hops, best_values: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The most that some way of playing on is known to earn (He et al. 2017)."""
    bounds = np.where(ahead.found, bootstrapped(ahead, best_values), -np.inf)
    return np.asarray(np.maximum(bounds.max(axis=1, initial=-np.inf), returns))


def upper_bounds(behind: Hops, taken_values: np.ndarray) -> np.ndarray:
    """The most that a step can be worth, given what the steps before it are. Can be infinite."""
    known = behind.found & (behind.discounts > 0)
    bounds = (taken_values - behind.rewards) / np.where(known, behind.discounts, 1)
    return np.asarray(np.where(known, bounds, np.inf).min(axis=1))
