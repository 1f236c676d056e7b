"""File operations that a kill or a full disk cannot leave half done."""

import contextlib
import errno
import json
import logging
import mmap
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

log = logging.getLogger(__name__)

PARTIAL = ".partial"
_WARN_EVERY = 60.0
_last_warned: dict[str, float] = {}


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Writes beside `path`, then renames. `durable` also outlasts a power cut."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        directory = os.open(path.parent, os.O_RDONLY)
        with contextlib.suppress(OSError):  # Some mounted buckets cannot sync a directory.
            os.fsync(directory)
        os.close(directory)


def write_json(path: Path, value: Any, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def append(path: Path, data: bytes) -> None:
    """Appends all of `data` or none."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        if file.write(data) < len(data):
            file.truncate(size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def append_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    append(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        yield from filter(None, map(_decode, file))


def roll_back(path: Path, keep: Callable[[dict[str, Any]], bool]) -> None:
    """Cuts the file after its last whole row that passes `keep`. Needs no free space."""
    with path.open("a+b") as file:
        end = file.tell()
        if end:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                while end:
                    start = data.rfind(b"\n", 0, end - 1) + 1
                    row = _decode(data[start:end])
                    if row and keep(row):
                        break
                    end = start
        file.truncate(end)


@contextlib.contextmanager
def tolerating(what: str) -> Iterator[None]:
    """Turns a failed write into an occasional warning: a full disk must not end the run."""
    try:
        yield
    except OSError as error:
        now = time.monotonic()
        if now - _last_warned.get(what, -_WARN_EVERY) >= _WARN_EVERY:
            _last_warned[what] = now
            log.warning("Could not write %s: %s. Training goes on.", what, error.strerror or error)


def _decode(line: bytes) -> dict[str, Any] | None:
    """None for a line that a power cut tore."""
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) and line.endswith(b"\n") else None
