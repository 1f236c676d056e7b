"""The standard streams: kept from ending a run, and kept free of TensorFlow's native logging."""

import contextlib
import faulthandler
import io
import os
import select
import sys
from typing import Any, TextIO

from a3c_ps.runs.logs import TaskLog

_PATIENCE = 2.0  # Seconds to wait for a reader that has stopped reading.


class _LossyOutput(io.FileIO):
    """Drops what a closed or stopped terminal, a broken pipe or a full disk does not take."""

    _is_stuck = False

    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            patience = 0 if self._is_stuck else _PATIENCE
            self._is_stuck = not select.select([], [self], [], patience)[1]
            if not self._is_stuck:
                return os.write(self.fileno(), data[: select.PIPE_BUF])
        return len(data)


def _lossy(descriptor: int, errors: str) -> TextIO:
    raw = _LossyOutput(descriptor, "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(raw), errors=errors, line_buffering=True)


def outlast_the_terminal() -> None:
    """Makes printing harmless, for us and for environments, in a command that trains."""
    # A stream that was closed from the start must not leave its number to one of the run's files.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _lossy(1, "surrogateescape"), _lossy(2, "backslashreplace")


def divert_native_output(task_log: TaskLog) -> None:
    """Sends descriptor 2, which native code writes to, to a log. `sys.stderr` stays on screen."""
    sys.stderr.flush()
    sys.stderr = _lossy(os.dup(2), "backslashreplace")
    os.dup2(task_log.descriptor, 2)
    faulthandler.enable(sys.stderr)
