"""Changes to what a game looks like, for transfer experiments (Rusu et al. 2016)."""

import cv2
import numpy as np

from a3c_ps.config import syntax
from a3c_ps.config.games import EnvSettings
from a3c_ps.envs.base import EnvBatch, Step

_FLIPS = {"hflip": 3, "vflip": 2}  # The axis of each.
_BACKGROUNDS = {"black": 0, "white": 255}


def changes_the_screen(settings: EnvSettings) -> bool:
    """Some variants need the full-size picture, which only the gymnasium path has."""
    return bool({"zoom", *_BACKGROUNDS} & set(syntax.variants(settings.variant)))


def change_screen(screen: np.ndarray, settings: EnvSettings) -> np.ndarray:
    """Applies background and zoom to a grey screen. Its commonest shade is the background."""
    names = syntax.variants(settings.variant)
    background = int(np.bincount(screen[::4, ::4].ravel()).argmax())
    for name in _BACKGROUNDS.keys() & names:
        screen = np.where(screen == background, np.uint8(_BACKGROUNDS[name]), screen)
        background = _BACKGROUNDS[name]
    if "zoom" in names:
        scale = settings.variant_zoom
        small = cv2.resize(screen, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        screen = np.full_like(screen, background)
        top, left = (np.subtract(screen.shape, small.shape) // 2).tolist()
        screen[top : top + len(small), left : left + small.shape[1]] = small
    return screen


def vary_frames(envs: EnvBatch, settings: EnvSettings) -> EnvBatch:
    """Applies flips and noise, if any. They work on shrunk frames, and so on either path."""
    names = syntax.variants(settings.variant)
    return _Varied(envs, settings) if {"noise", *_FLIPS} & set(names) else envs


class FrameVariant:
    """Flips and noise, on [N, stack, ...] shrunk frames."""

    def __init__(self, settings: EnvSettings, shape: tuple[int, ...]) -> None:
        names = syntax.variants(settings.variant)
        self._axes = tuple(axis for name, axis in _FLIPS.items() if name in names)
        self._noise = None
        if "noise" in names:  # One pattern for all frames, runs and seeds: it is part of the task.
            noise = np.random.RandomState(0).normal(0, settings.variant_noise, shape)
            self._noise = noise.round().clip(-255, 255).astype(np.int16)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        frames = np.flip(frames, self._axes)
        if self._noise is not None:
            frames = (frames + self._noise).clip(0, 255)
        return np.ascontiguousarray(frames, np.uint8)


class _Varied(EnvBatch):
    def __init__(self, envs: EnvBatch, settings: EnvSettings) -> None:
        self._envs, self.spec, self.count = envs, envs.spec, envs.count
        self._vary = FrameVariant(settings, envs.spec.shape[1:])

    def reset(self, random: np.random.Generator) -> np.ndarray:
        return self._vary(self._envs.reset(random))

    def step(self, actions: np.ndarray) -> Step:
        step = self._envs.step(actions)
        return step._replace(
            observations=self._vary(step.observations),
            final_observations=self._vary(step.final_observations),
        )

    def close(self) -> None:
        self._envs.close()
