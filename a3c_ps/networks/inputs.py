"""A network's input layer, and the statistics of observations by which it standardises them."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.envs.base import EnvSpec
from a3c_ps.networks.config import NetworkSettings
from a3c_ps.networks.parts import unpack
from a3c_ps.tf_compat import fused

_NO_SPREAD = 1e-6


class Normalize(keras.layers.Layer):
    """Turns [N, stack, ...] observations into floats: (frame - mean) * scale.

    The stack moves to the last axis, where it is repeated for each colour.
    """

    def __init__(self, settings: NetworkSettings, spec: EnvSpec) -> None:
        super().__init__(name="input", autocast=False)
        self._packed = spec if spec.parts else None
        first_scale = _first_scale(spec, 1 / settings.input_scale)
        spec = spec.unpacked
        standardize = settings.input_norm == "standardize"
        self.limit = settings.input_clip if standardize else 0
        self._is_image = spec.is_image
        self._differences = settings.frame_differences and spec.shape[0] > 1
        self._stack_last = (0, *range(2, len(spec.shape) + 1), 1)
        places = spec.shape[1:3]
        self._shape = (*places, math.prod(spec.shape) // math.prod(places))
        scale = keras.initializers.Constant(first_scale)
        self.mean = self.add_weight(spec.shape[1:], "zeros", trainable=False, name="mean")
        self.scale = self.add_weight(spec.shape[1:], scale, trainable=False, name="scale")

    def call(self, observations: Any) -> Any:
        return self.with_statistics_of(self, observations)

    def with_statistics_of(self, other: "Normalize", observations: Any) -> Any:
        if self._packed:
            observations = unpack(observations, self._packed)
        normalize = fused(self._normalize) if self._is_image else self._normalize
        return normalize(observations, *map(tf.convert_to_tensor, (other.mean, other.scale)))

    def _normalize(self, observations: Any, mean: Any, scale: Any) -> Any:
        frames = (keras.ops.cast(observations, "float32") - mean) * scale
        if self.limit:
            frames = keras.ops.clip(frames, -self.limit, self.limit)
        if self._differences:
            frames = keras.ops.concatenate([frames[:, :-1] - frames[:, 1:], frames[:, -1:]], axis=1)
        return keras.ops.reshape(keras.ops.transpose(frames, self._stack_last), (-1, *self._shape))


def _first_scale(spec: EnvSpec, for_pixels: float) -> float | np.ndarray:
    if not spec.needs_encoder:
        return for_pixels if spec.unpacked.is_image else 1
    scales = [for_pixels if part.kind == "image" else 1 for part in spec.inputs]
    return np.repeat(np.array(scales, np.float32), [part.size for part in spec.inputs])


def input_statistics(frames: np.ndarray, spec: EnvSpec | None = None) -> dict[str, np.ndarray]:
    """Returns the weights of `Normalize`, a mean and a scale, for [N, ...] single frames.

    Only frames with parts need their `spec`.
    """
    return statistics_from(moments_of(frames, spec), spec, running=False)


def moments_of(frames: np.ndarray, spec: EnvSpec | None) -> np.ndarray:
    """Returns the count, the sum and the sum of squares of each input, as [3, ...] of float64."""
    if spec and spec.parts:
        parts = spec.split(frames)
        columns = [parts[part].reshape(len(frames), -1) for part in spec.inputs]
        frames = np.hstack(columns).reshape(-1, *spec.unpacked.shape[1:])
    total = frames.sum(axis=0, dtype=np.float64)
    squares = np.einsum("n...,n...->...", frames, frames, dtype=np.float64)
    return np.stack([np.full_like(total, len(frames)), total, squares])


def statistics_from(
    moments: np.ndarray, spec: EnvSpec | None, running: bool
) -> dict[str, np.ndarray]:
    """Returns the weights of `Normalize` for the result of `moments_of`, or a sum of such.

    An input that has never varied has no known unit. `running` statistics hide it until it does
    vary, and fixed ones leave it as it is.
    """
    if spec and spec.needs_encoder:
        ends = np.cumsum([part.size for part in spec.inputs])
        pairs = [
            _mean_and_std(own.reshape(3, *part.shape), part.kind)
            for part, own in zip(spec.inputs, np.split(moments, ends[:-1], axis=1), strict=True)
        ]
        mean, std = (np.concatenate([a.ravel() for a in each]) for each in zip(*pairs, strict=True))
    else:
        mean, std = _mean_and_std(moments, "image" if moments.ndim > 2 else "vector")
    if running:
        varies = std > np.maximum(_NO_SPREAD * np.abs(mean), np.finfo(np.float32).tiny)
        scale = varies / np.where(varies, std, 1)
    else:
        scale = 1 / np.where(std > _NO_SPREAD * np.maximum(np.abs(mean), 1), std, 1)
    return {"input/mean": mean.astype(np.float32), "input/scale": scale.astype(np.float32)}


def _mean_and_std(moments: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    if kind == "grid":  # A channel means the same in every cell.
        moments = np.broadcast_to(moments.sum(axis=(1, 2), keepdims=True), moments.shape)
    count, total, squares = moments
    mean = total / count
    variance = np.maximum(squares / count - np.square(mean), 0)
    if kind == "image":
        # All pixels share one standard deviation, since most never change. It is taken after
        # centring, so that the few things that move come out large.
        return mean, np.full(mean.shape, 2 * np.sqrt(variance.mean()))
    return mean, np.sqrt(variance)
