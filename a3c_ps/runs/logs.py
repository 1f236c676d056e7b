"""A task's log file, which catches all that the process prints and never grows without bound."""

import contextlib
import os
import tempfile
from pathlib import Path

_MAX_BYTES = 5 * 2**20


class TaskLog:
    """Processes write straight to `descriptor`, so a crash loses no output."""

    def __init__(self, directory: Path | None, task: str) -> None:
        """A task that cannot write to the run folder logs to a file with no name."""
        self.path = None
        if directory:
            with contextlib.suppress(OSError):
                path = directory / f"{task}.log"
                self.descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
                self.path = path
        if self.path is None:
            with tempfile.TemporaryFile("a+b") as file:
                self.descriptor = os.dup(file.fileno())

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self.descriptor, f"{line}\n".encode(errors="replace"))

    def tail(self, since: int, lines: int = 12) -> str:
        start = max(min(since, self.size()), self.size() - 8192)
        text = os.pread(self.descriptor, 8192, start).decode(errors="replace")
        return "\n".join(text.splitlines()[-lines:])

    def trim(self) -> None:
        """Moves a full log's newest part to `<name>.1`."""
        size = self.size()
        if size > _MAX_BYTES:
            newest = os.pread(self.descriptor, _MAX_BYTES, size - _MAX_BYTES)
            os.ftruncate(self.descriptor, 0)
            if self.path:
                with contextlib.suppress(OSError):
                    self.path.with_name(self.path.name + ".1").write_bytes(newest)
