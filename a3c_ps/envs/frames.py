"""Turns a gymnasium observation into one frame of the stack."""

from typing import Any

import cv2
import gymnasium
import numpy as np

from a3c_ps.config import syntax
from a3c_ps.config.games import EnvSettings
from a3c_ps.envs.variants import change_screen, changes_the_screen
from a3c_ps.errors import UsageError

_SMALLEST_IMAGE = 8  # A smaller array of bytes is a board or a vector, not a picture.
_TO_GREY = {3: cv2.COLOR_RGB2GRAY, 4: cv2.COLOR_RGBA2GRAY}
_CHANNELS = (1, *_TO_GREY)
_INTERPOLATION = {"area": cv2.INTER_AREA, "nearest": cv2.INTER_NEAREST}

cv2.setNumThreads(1)  # Frames are too small to gain from more, and workers own their cores.


def image_size(space: gymnasium.Space[Any]) -> tuple[int, ...] | None:
    """The height and width of a space of grey or colour images, else None."""
    if not isinstance(space, gymnasium.spaces.Box) or space.dtype != np.uint8:
        return None
    size = space.shape
    if len(size) == 3 and size[2] in _CHANNELS:
        size = size[:2]
    elif len(size) == 3 and size[0] in _CHANNELS:
        size = size[1:]
    return size if len(size) == 2 and min(size) >= _SMALLEST_IMAGE else None


class Frames:
    """Images become grey, cropped and resized; anything else becomes a flat vector."""

    def __init__(self, space: gymnasium.Space[Any], settings: EnvSettings) -> None:
        self._space = space
        self._size = image_size(space)
        self._crop = syntax.crop_box(settings.crop)
        self._interpolation = _INTERPOLATION[settings.resize]
        self._variant = settings if changes_the_screen(settings) else None
        self.shape: tuple[int, ...]
        if self._size:
            assert settings.height and settings.width, "the settings are not resolved"
            self.shape = (settings.height, settings.width)
            if any((side.stop or 0) > n for side, n in zip(self._crop, self._size, strict=True)):
                raise UsageError(
                    f"--crop={settings.crop} must fit the screen, which has "
                    f"{self._size[0]} rows and {self._size[1]} columns."
                )
        elif space.is_np_flattenable:
            self.shape = (gymnasium.spaces.flatdim(space),)
        else:
            raise UsageError(
                f"--env={settings.env} has observations of no fixed size ({space}). "
                "Wrap it so that it gives images, arrays or discrete values."
            )

    def __call__(self, observation: Any) -> np.ndarray:
        if not self._size:
            return np.asarray(gymnasium.spaces.flatten(self._space, observation), np.float32)
        image: np.ndarray = np.asarray(observation, np.uint8)
        if image.ndim == 3:
            if image.shape[:2] != self._size:
                image = np.moveaxis(image, 0, -1)
            channels = image.shape[2]
            image = image[..., 0] if channels == 1 else cv2.cvtColor(image, _TO_GREY[channels])
        if self._variant:
            image = change_screen(image, self._variant)
        return cv2.resize(image[self._crop], self.shape[::-1], interpolation=self._interpolation)
