"""Carries weights and gradients from TensorFlow to NumPy and back without a copy.

`Tensor.numpy` copies once, and `tf.convert_to_tensor` usually twice.
"""

from typing import Any

import numpy as np
import tensorflow as tf


class _Owner:
    """The base of a view, which knows its tensor."""

    def __init__(self, tensor: tf.Tensor) -> None:
        self.tensor, self.memory = tensor, np.asarray(memoryview(tensor))
        self.__array_interface__ = self.memory.__array_interface__


def as_array(tensor: tf.Tensor) -> Any:
    """A float32 array is a read-only view of the tensor. All else is as `Tensor.numpy` gives it."""
    can_view = tensor.dtype == tf.float32 and tensor.shape.rank and "CPU" in tensor.backing_device
    return np.asarray(_Owner(tensor)) if can_view else tensor.numpy()


def as_tensor(value: Any, dtype: tf.DType) -> tf.Tensor:
    """Finds the tensor again behind all of an `as_array`, in any shape."""
    base = value
    while isinstance(base, np.ndarray):
        base = base.base
    if (
        isinstance(base, _Owner)
        and value.dtype == dtype.as_numpy_dtype == np.float32
        and value.size == base.memory.size
        and value.flags.c_contiguous
    ):
        is_same = value.shape == base.memory.shape
        return base.tensor if is_same else tf.reshape(base.tensor, value.shape)
    return tf.convert_to_tensor(value, dtype)
