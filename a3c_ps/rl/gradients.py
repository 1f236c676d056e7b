"""Clipping of flat gradients."""

import numpy as np


def clip_by_norm(gradient: np.ndarray, limit: float) -> float:
    """Scales a vector in place to a norm of at most `limit` (0: any), and returns its old norm."""
    norm = float(np.sqrt(np.dot(gradient, gradient)))
    if 0 < limit < norm < np.inf:
        gradient *= limit / norm
    return norm
