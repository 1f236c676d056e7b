"""Fits SPIRAL's settings to its canvas, dataset and brush."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from a3c_ps.agents.setup import Setup
from a3c_ps.config.canvas import CANVASES
from a3c_ps.config.settings import EnvKind
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.errors import UsageError, suggest
from a3c_ps.painting import canvas


class CanvasSetup(Setup[SpiralSettings]):
    def canonical_name(self, env: str) -> str:
        name = env.lower().replace("-", "_")
        if name not in CANVASES:
            known = ", ".join(CANVASES)
            raise UsageError(f"--env={env} must be one of {known}.{suggest(env, CANVASES)}")
        return name

    def kind_of(self, env: str, given: Mapping[str, Any]) -> EnvKind:
        return EnvKind.IMAGE

    def fill_in(self, settings: SpiralSettings, kind: EnvKind) -> SpiralSettings:
        return dataclasses.replace(settings, **canvas.fill_in(settings))

    def check(self, settings: SpiralSettings) -> list[str]:
        if settings.loss == "l2" and not settings.conditional:
            raise UsageError("--loss=l2 needs a target to compare with. Use --loss=gan.")
        side, grid = settings.screen_size, settings.location_size
        targets = "random stamps" if settings.env == "simple" else settings.dataset
        return [
            f"{settings.env}: {settings.episode_length} actions on a {grid}x{grid} grid over "
            f"{side}x{side} pixels, {'copying' if settings.conditional else 'in the manner of'} "
            f"{targets}, drawn by {settings.brush or 'OpenCV'}, judged by {settings.loss}"
        ]

    def attach(self, settings: SpiralSettings, logdir: Path) -> SpiralSettings:
        return dataclasses.replace(settings, **canvas.attach(settings)[0])
