"""Advantages and value targets. Arrays are time-major: [T, B].

Summarises the scores of an evaluation.
"""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Estimates(NamedTuple):
    advantages: np.ndarray
    targets: np.ndarray


def generalized_advantages(
    rewards: np.ndarray,
    discounts: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    ends: np.ndarray,
    gae_lambda: float,
) -> Estimates:
    """GAE (Schulman et al. 2016). With `gae_lambda` 1 these are n-step returns.

    Args:
        rewards: the reward that followed each action.
        discounts: gamma, or 0 where the return ends for real.
        values: the value of the state that each action was chosen in.
        next_values: the value of the state that it led to; at a time limit, of the final state.
        ends: true where the next row belongs to another episode. With a discount above 0 this is
            a time limit: the return bootstraps there and takes nothing from later rows.
        gae_lambda: how far advantages look ahead.
    """
    _check_shapes(rewards, discounts, values, next_values, ends)
    errors = rewards + discounts * next_values - values
    advantages = _sum_ahead(errors, np.where(ends, 0, discounts * gae_lambda))
    return Estimates(advantages, advantages + values)


def vtrace(
    rewards: np.ndarray,
    discounts: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    ends: np.ndarray,
    ratios: np.ndarray,
    gae_lambda: float = 1.0,
    max_rho: float = 1.0,
    max_c: float = 1.0,
) -> Estimates:
    """V-trace (Espeholt et al. 2018), which is GAE where all `ratios` are 1.

    `ratios` are each action's probability under the policy being learnt, over that under the one
    that acted. The other arrays are as for `generalized_advantages`.
    """
    _check_shapes(rewards, discounts, values, next_values, ends, ratios)
    errors, rho = rewards + discounts * next_values - values, np.minimum(ratios, max_rho)
    carried = np.where(ends, 0, discounts * gae_lambda)
    corrections = _sum_ahead(rho * errors, carried * np.minimum(ratios, max_c))
    errors[:-1] += carried[:-1] * corrections[1:]
    return Estimates(rho * errors, values + corrections)


def standardize(advantages: np.ndarray) -> np.ndarray:
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


def _sum_ahead(metrics: np.ndarray, carried: np.ndarray) -> np.ndarray:
    sums = metrics.copy()
    for t in reversed(range(len(sums) - 1)):
        sums[t] += carried[t] * sums[t + 1]
    return sums


def _check_shapes(*arrays: np.ndarray) -> None:
    shapes = {array.shape for array in arrays}
    if len(shapes) != 1 or arrays[0].ndim != 2:
        raise ValueError(f"Expected [T, B] arrays, got shapes {sorted(shapes)}")


_RESAMPLES = 2000


def score_summary(scores: Sequence[float], capped: int = 0) -> dict[str, Any]:
    """`capped` counts the episodes that a limit cut short."""
    return {
        "episodes": len(scores),
        "mean": statistics.fmean(scores),
        "median": statistics.median(scores),
        "std": statistics.pstdev(scores),
        "min": min(scores),
        "max": max(scores),
        "ci95": confidence_interval(scores),
        "scores": list(scores),
        "capped": capped,
    }


def confidence_interval(scores: Sequence[float]) -> list[float] | None:
    """Of the mean, at 95%, by the percentile bootstrap. One score gives none."""
    if len(scores) < 2:
        return None
    random, values = np.random.default_rng(0), np.asarray(scores)
    means = [random.choice(values, len(values)).mean() for _ in range(_RESAMPLES)]
    return [float(end) for end in np.percentile(means, (2.5, 97.5))]
