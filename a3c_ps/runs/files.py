"""File operations that a kill, a full disk or a passing I/O error cannot leave half done."""

import contextlib
import errno
import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from a3c_ps import liveness
from a3c_ps.errors import RunError, UsageError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

PARTIAL = ".partial"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_RETRY_SECONDS = (0.1, 0.4, 1.5, 3.0)
_WARN_EVERY = 60.0
_last_warned: dict[str, float] = {}


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True, spare: Path | None = None) -> Iterator[IO[bytes]]:
    """Writes beside `path`, then renames.

    With `durable`, the file also outlasts a power cut. A `spare` file is used up, so that a full
    disk has to find no new room.
    """
    partial = path.with_name(path.name + PARTIAL)
    try:
        if spare:
            spare.replace(partial)
        with partial.open("r+b" if spare else "wb") as file:
            yield file
            file.truncate()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
    if durable:
        with contextlib.suppress(OSError):  # Some mounted buckets cannot sync a directory.
            directory = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def append(path: Path, data: bytes) -> None:
    """Appends all of `data` or none."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        if file.write(data) < len(data):
            file.truncate(size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def retrying(action: Callable[[], Result]) -> Result:
    """Repeats `action` for five seconds while it meets an I/O error that may pass."""
    for seconds in _RETRY_SECONDS:
        try:
            return action()
        except OSError as error:
            if _is_lasting(error):
                raise
        liveness.beat()
        time.sleep(seconds)
    return action()


def read_failure(error: OSError, path: Path) -> UsageError | RunError:
    """Returns the error to report for a read that `retrying` has given up."""
    message = f"{error.filename or path} cannot be read: {error.strerror}."
    if _is_lasting(error):
        return UsageError(message)
    return RunError(f"{message} Nothing was changed. Try again once the disk is well.")


def _is_lasting(error: OSError) -> bool:
    return isinstance(error, _LASTING) or error.errno in (*NO_ROOM, errno.ENAMETOOLONG, errno.EROFS)


@contextlib.contextmanager
def tolerating(what: str) -> Iterator[None]:
    """Turns a failed write into an occasional warning, since a full disk must not end the run."""
    try:
        yield
    except OSError as error:
        warn_of(what, error)


def warn_of(what: str, error: OSError, remedy: str = "Training goes on") -> None:
    now = time.monotonic()
    if now - _last_warned.get(what + remedy, -_WARN_EVERY) >= _WARN_EVERY:
        _last_warned[what + remedy] = now
        log.warning("Could not write %s: %s. %s.", what, error.strerror or error, remedy)


def anonymous_file() -> int:
    """Returns the descriptor of a file with no name, which on Linux needs no disk."""
    if sys.platform == "linux":
        return os.memfd_create("a3c_ps")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
