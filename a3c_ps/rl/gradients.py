"""Checks and clips flat gradients."""

from collections.abc import Sequence

import numpy as np

from a3c_ps.errors import RunError


def require_finite(values: np.ndarray, what: str) -> None:
    if not np.isfinite(values).all():
        raise RunError(f"{what} is not finite, and was not shared: try a lower --learning_rate")


def clip_by_norm(gradient: np.ndarray, limit: float) -> float:
    """Scales a vector in place to a norm of at most `limit` (0: any), and returns its old norm."""
    norm = float(np.sqrt(np.dot(gradient, gradient)))
    if 0 < limit < norm < np.inf:
        gradient *= limit / norm
    return norm


def clip_elements(gradient: np.ndarray, limit: float) -> None:
    """Clips each finite element in place; 0: not at all. An infinite one must still be noticed."""
    if limit:
        np.clip(gradient, -limit, limit, out=gradient, where=np.isfinite(gradient))


def clip_by_average_norm(gradient: np.ndarray, sizes: Sequence[int], limit: float) -> None:
    """Scales each tensor of a flat gradient in place to a norm of at most `limit` per element."""
    if limit:
        for part in np.split(gradient, np.cumsum(sizes[:-1], dtype=int)):
            clip_by_norm(part, limit * part.size)
