"""Reads a folder of pictures. A slow one is cached, since a run's start reads it twice."""

import contextlib
import hashlib
import logging
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from a3c_ps.downloads import cache_folder
from a3c_ps.errors import LimitError, UsageError
from a3c_ps.painting.pictures import read_picture

log = logging.getLogger(__name__)

_SUFFIXES = (".png", ".jpg", ".jpeg")
_SLOW_SECONDS = 10.0


def picture_paths(folder: Path, most: int) -> list[Path]:
    """At any depth, but not hidden or through a link to a folder. `most` of 0 takes all."""
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    chosen = np.random.RandomState(0).permutation(len(paths))[: most or None]
    return [paths[i] for i in sorted(chosen)]


def read_pictures(paths: list[Path], side: int) -> np.ndarray:
    """Leaves out, with a warning, those that cannot be read. One that is too large is an error."""
    stamps = [(str(p.absolute()), p.stat().st_size, p.stat().st_mtime_ns) for p in paths]
    digest = hashlib.sha256(ascii((side, stamps)).encode()).hexdigest()
    cached = cache_folder() / f"pictures-{digest[:16]}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(cached, allow_pickle=False))
    images, started_at, remarks = [], time.monotonic(), 0
    for number, path in enumerate(paths, start=1):
        try:
            images.append(read_picture(path, side))
        except LimitError:
            raise
        except UsageError as error:
            log.warning("Leaving out an image: %s", error)
        if time.monotonic() - started_at >= (remarks + 1) * _SLOW_SECONDS:
            log.info("Read %d of %d images.", number, len(paths))
            remarks += 1
    result = np.array(images, np.uint8).reshape(-1, side, side, 3)
    if remarks:
        with contextlib.suppress(OSError):  # Then it is only slower.
            cached.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
                np.save(Path(scratch, cached.name), result)
                os.replace(Path(scratch, cached.name), cached)
    return result
