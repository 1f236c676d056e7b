"""A task's log file, which takes all that the process prints and never grows without bound."""

import contextlib
import os

from a3c_ps.runs import files
from a3c_ps.runs.folder import RunFolder

_MAX_BYTES = 5 * 2**20


class TaskLog:
    """Never raises: what a full disk refuses is dropped."""

    def __init__(self, folder: RunFolder | None, task: str) -> None:
        """A task that cannot write to the run folder logs to memory."""
        self.path = None
        if folder:
            with contextlib.suppress(OSError):
                # The descriptors follow the folder if it is moved.
                self._directory = os.open(folder.logs, os.O_RDONLY)
                self.descriptor = self._open(f"{task}.log", os.O_RDWR | os.O_APPEND)
                self.path = folder.logs / f"{task}.log"
        if self.path is None:
            self.descriptor = files.anonymous_file()

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self.descriptor, data)
        self.trim()

    def trim(self) -> None:
        """Moves a full log's newest part to `<name>.1`."""
        with contextlib.suppress(OSError):
            size = os.fstat(self.descriptor).st_size
            if size <= _MAX_BYTES:
                return
            newest = os.pread(self.descriptor, _MAX_BYTES, size - _MAX_BYTES)
            os.ftruncate(self.descriptor, 0)
            os.lseek(self.descriptor, 0, os.SEEK_SET)
            if self.path:
                with open(self._open(f"{self.path.name}.1", os.O_WRONLY | os.O_TRUNC), "wb") as old:
                    old.write(newest)

    def close(self) -> None:
        os.close(self.descriptor)
        if self.path:
            os.close(self._directory)

    def _open(self, name: str, mode: int) -> int:
        return os.open(name, mode | os.O_CREAT, 0o666, dir_fd=self._directory)
