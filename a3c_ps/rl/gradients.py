"""Checks and clips flat gradients. A limit of 0 is none, and what needs no clip is not copied."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf


def clip_gradients(
    gradients: np.ndarray,
    norm: float,
    element: float = 0,
    average_norm: float = 0,
    sizes: Sequence[int] = (),
) -> tuple[np.ndarray, float]:
    """Applies each of the three limits that is set, with the global norm's last.

    Returns the clipped gradients, and their global norm from before that last step.
    """
    gradients = clip_by_average_norm(clip_elements(gradients, element), sizes, average_norm)
    return clip_by_norm(gradients, norm)


def clip_by_norm_op(
    gradients: Sequence[tf.Tensor], limit: float
) -> tuple[Sequence[tf.Tensor], tf.Tensor]:
    """Does what `clip_by_norm` does, for a gradient that never leaves TensorFlow's graph."""
    norm = tf.linalg.global_norm(gradients)
    if limit:
        factor = tf.minimum(1.0, limit / norm)
        gradients = [factor * gradient for gradient in gradients]
    return gradients, norm


def clip_by_norm(gradients: np.ndarray, limit: float) -> tuple[np.ndarray, float]:
    """Scales a vector, or each row, to a norm of at most `limit`. Also returns the old norm."""
    norms = np.sqrt([_square_norm(row) for row in np.atleast_2d(gradients)])
    factors = [limit / norm if 0 < limit < norm < np.inf else 1 for norm in norms]
    if min(factors) < 1:
        gradients = gradients * np.array(factors, np.float32).reshape(*gradients.shape[:-1], 1)
    return gradients, float(np.hypot.reduce(norms))


def _square_norm(vector: np.ndarray) -> np.floating:
    with np.errstate(over="ignore"):
        square: np.floating = np.dot(vector, vector)
    if np.isinf(square):  # Elements from 1e19 up are finite in 32 bits, but their squares are not.
        square = np.square(vector, dtype=np.float64).sum()
    return square


def clip_elements(gradients: np.ndarray, limit: float) -> np.ndarray:
    """Leaves infinite elements, since they must still be noticed."""
    if not limit:
        return gradients
    return np.where(np.isfinite(gradients), np.clip(gradients, -limit, limit), gradients)


def clip_by_average_norm(gradient: np.ndarray, sizes: Sequence[int], limit: float) -> np.ndarray:
    """Scales each tensor of a vector to a norm of at most `limit` per element."""
    if not limit:
        return gradient
    parts = np.split(gradient, np.cumsum(sizes[:-1], dtype=int))
    return np.concatenate([clip_by_norm(part, limit * part.size)[0] for part in parts])
