"""Turns a gymnasium observation into one frame of the stack."""

from typing import Any, NamedTuple

import cv2
import gymnasium
import numpy as np

from a3c_ps.config import syntax
from a3c_ps.config.games import EnvSettings
from a3c_ps.envs.variants import change_screen, changes_the_screen
from a3c_ps.errors import RunError, UsageError

_SMALLEST_IMAGE = 8  # A smaller array is a board or a vector, not a picture.
_MOST_CHANNELS = 4
_INTERPOLATION = {"area": cv2.INTER_AREA, "nearest": cv2.INTER_NEAREST}

cv2.setNumThreads(1)  # Frames are too small to gain from more, and workers own their cores.


class ImageLayout(NamedTuple):
    size: tuple[int, ...]  # Height and width.
    channels: int
    channels_first: bool
    to_bytes: float  # The factor that brings its pixels to 0..255.


def image_layout(space: gymnasium.Space[Any]) -> ImageLayout | None:
    """Images hold bytes, or any numbers that are bounded by 0 and either 1 or 255."""
    if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) not in (2, 3):
        return None
    top = float(space.high.max())
    if space.dtype != np.uint8 and not (space.low.min() == 0 and top in (1, 255)):
        return None
    shape = (*space.shape, 1)[:3]
    first = shape[2] > _MOST_CHANNELS
    size, channels = (shape[1:], shape[0]) if first else (shape[:2], shape[2])
    if min(size) < _SMALLEST_IMAGE or channels > _MOST_CHANNELS:
        return None
    return ImageLayout(size, channels, first, 255 if top == 1 else 1)


def grey(image: np.ndarray) -> np.ndarray:
    """Of [height, width] or [height, width, channels]."""
    if image.ndim == 2:
        return image
    if image.shape[2] >= 3:
        return cv2.cvtColor(np.ascontiguousarray(image[..., :3]), cv2.COLOR_RGB2GRAY)
    return image[..., 0]


class Frames:
    """Images are cropped and resized; anything else becomes a flat vector."""

    def __init__(self, space: gymnasium.Space[Any], settings: EnvSettings) -> None:
        self._space, self._env = space, settings.env
        self._layout = layout = image_layout(space)
        self._crop = syntax.crop_box(settings.crop)
        self._interpolation = _INTERPOLATION[settings.resize]
        self._variant = settings if changes_the_screen(settings) else None
        self.shape: tuple[int, ...]
        if layout:
            assert settings.height and settings.width, "the settings are not resolved"
            in_colour = settings.colour and layout.channels > 1 and not self._variant
            self.shape = (settings.height, settings.width, *[layout.channels] * bool(in_colour))
            if any((side.stop or 0) > n for side, n in zip(self._crop, layout.size, strict=True)):
                raise UsageError(
                    f"--crop={settings.crop} must fit the screen, which has "
                    f"{layout.size[0]} rows and {layout.size[1]} columns."
                )
        elif space.is_np_flattenable:
            self.shape = (gymnasium.spaces.flatdim(space),)
        else:
            raise UsageError(
                f"--env={settings.env} has observations of no fixed size ({space}). "
                "Wrap it so that it gives images, arrays or discrete values."
            )

    def __call__(self, observation: Any) -> np.ndarray:
        try:
            if self._layout:
                return self._image(np.asarray(observation).reshape(self._space.shape or ()))
            flat = np.asarray(gymnasium.spaces.flatten(self._space, observation), np.float32)
            return flat.reshape(self.shape)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise RunError(
                f"An observation does not fit the space of {self._env}, {self._space}: {error}"
            ) from error

    def _image(self, image: np.ndarray) -> np.ndarray:
        assert self._layout
        if image.dtype != np.uint8 or self._layout.to_bytes != 1:
            if not np.isfinite(image).all():
                raise RunError(f"{self._env} gave an observation with NaN or infinity")
            image = (image * float(self._layout.to_bytes)).round().clip(0, 255).astype(np.uint8)
        if self._layout.channels_first:
            image = np.moveaxis(image, 0, -1)
        if len(self.shape) == 2:
            image = grey(image)
        if self._variant:
            image = change_screen(image, self._variant)
        return cv2.resize(image[self._crop], self.shape[1::-1], interpolation=self._interpolation)


def first_stack(frame: np.ndarray, settings: EnvSettings) -> np.ndarray:
    """What a game's first observation is."""
    stack = np.repeat(frame[None], settings.frame_stack or 1, axis=0)
    if settings.stack_padding == "zero":
        stack[:-1] = 0
    return stack
