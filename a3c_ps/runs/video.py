"""Videos as WebM with VP8, which browsers play and OpenCV's wheel can write."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np

_MAX_SECONDS = 300
_LEAST_HEIGHT = 400  # Small screens are enlarged by a whole factor, to keep their pixels sharp.


class Video:
    """Appears under its name only when whole, and only if it got a frame."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
        self.path = path
        self._partial = path.with_suffix(".partial.webm")  # The suffix picks the container.
        self._rate = frames_per_second
        self._room = int(_MAX_SECONDS * frames_per_second)
        self._writer: cv2.VideoWriter | None = None

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def add(self, rgb: np.ndarray) -> None:
        if self.is_full:
            return
        zoom = max(1, -(-_LEAST_HEIGHT // rgb.shape[0]))
        size = (rgb.shape[1] * zoom // 2 * 2, rgb.shape[0] * zoom // 2 * 2)
        if self._writer is None:
            codec = cv2.VideoWriter.fourcc(*"VP80")
            # FFmpeg would read a protocol out of a relative path, and OpenCV crashes on text that
            # is not UTF-8.
            path: Any = os.fsencode(self._partial.absolute())
            self._writer = cv2.VideoWriter(path, codec, self._rate, size)
        frame = cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST)
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        self._room -= 1

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
            with contextlib.suppress(FileNotFoundError):  # The disk had no room for it.
                self._partial.replace(self.path)


def recordings_in(directory: Path) -> list[Path]:
    """A run's videos or pictures, oldest first."""
    return sorted(p for p in directory.glob("*") if re.fullmatch(r"step-\d+\.(webm|png)", p.name))


def delete_old_recordings(directory: Path, keep: int) -> None:
    """Also deletes the halves of videos that a killed or hung evaluation has left."""
    halves = [p for p in directory.glob("*") if re.fullmatch(r"step-\d+\.partial\.webm", p.name)]
    for path in [*halves, *recordings_in(directory)[:-keep]]:
        path.unlink(missing_ok=True)


def recording_stem(directory: Path, steps: int) -> Path:
    return directory / f"step-{steps:012d}"
