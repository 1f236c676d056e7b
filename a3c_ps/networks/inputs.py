"""Input normalisation: fixed statistics, and the layer that applies them."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from a3c_ps.compiled import fused
from a3c_ps.config.games import NetworkSettings
from a3c_ps.envs.base import EnvSpec


def input_statistics(frames: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and scale for [N, ...] single frames from random play."""
    mean = frames.mean(axis=0, dtype=np.float64)
    if frames.dtype == np.uint8:
        # One spread for all pixels, since most never change. It is taken after centring, so
        # that the few things that move come out large.
        variance = np.mean([np.mean(np.square(frame - mean)) for frame in frames])
        spread = np.full(mean.shape, 2 * np.sqrt(variance))
    else:
        spread = frames.std(axis=0, dtype=np.float64)
    scale = 1 / np.where(spread > 1e-6, spread, 1)
    return {"input/mean": mean.astype(np.float32), "input/scale": scale.astype(np.float32)}


class Normalize(keras.layers.Layer):
    """[N, stack, ...] observations to floats. The last axis holds the stack, for each colour."""

    def __init__(self, settings: NetworkSettings, spec: EnvSpec) -> None:
        super().__init__(name="input", autocast=False)
        standardize = settings.input_norm == "standardize"
        self._clip = settings.input_clip if standardize else 0
        self._is_image = spec.is_image
        self._differences = settings.frame_differences and spec.shape[0] > 1
        self._stack_last = (0, *range(2, len(spec.shape) + 1), 1)
        places = spec.shape[1:3]
        self._shape = (*places, math.prod(spec.shape) // math.prod(places))
        scale = keras.initializers.Constant(1 / settings.input_scale if spec.is_image else 1)
        self.mean = self.add_weight(spec.shape[1:], "zeros", trainable=False, name="mean")
        self.scale = self.add_weight(spec.shape[1:], scale, trainable=False, name="scale")

    def call(self, observations: Any) -> Any:
        normalize = fused(self._normalize) if self._is_image else self._normalize
        return normalize(observations, *map(tf.convert_to_tensor, (self.mean, self.scale)))

    def _normalize(self, observations: Any, mean: Any, scale: Any) -> Any:
        frames = (keras.ops.cast(observations, "float32") - mean) * scale
        if self._clip:
            frames = keras.ops.clip(frames, -self._clip, self._clip)
        if self._differences:
            frames = keras.ops.concatenate([frames[:, :-1] - frames[:, 1:], frames[:, -1:]], axis=1)
        return keras.ops.reshape(keras.ops.transpose(frames, self._stack_last), (-1, *self._shape))
