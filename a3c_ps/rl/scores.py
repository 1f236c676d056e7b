"""Summarises the scores of an evaluation."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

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
