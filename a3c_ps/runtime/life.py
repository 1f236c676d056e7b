"""One process of a task, as its keeper sees it."""

import contextlib
import json
import os
import signal

import psutil

from a3c_ps.runs.logs import TaskLog
from a3c_ps.runtime.nursery import Nursery
from a3c_ps.runtime.orders import Orders
from a3c_ps.runtime.pulse import Pulse


class Life:
    """Times are on the keeper's clock."""

    def __init__(
        self, nursery: Nursery, orders: Orders, task_log: TaskLog, lock: int | None, now: float
    ) -> None:
        self._pulse = Pulse()
        self._pipe, writer = os.pipe()
        os.set_blocking(self._pipe, False)
        self.log_start = task_log.size()
        self.reading = self._pulse.read()
        self.beat_at = now
        self.has_spoken = False
        self._unread = b""
        self._working_since: float | None = None
        self._code: int | None = None
        inherited = [self._pulse.descriptor, writer, *([] if lock is None else [lock])]
        self.pid = nursery.start(orders.encode(), task_log.descriptor, inherited)
        os.close(writer)

    def poll(self) -> int | None:
        """The exit code, or minus the signal, once the process has ended."""
        if self._code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._code = os.waitstatus_to_exitcode(status) if pid else None
        return self._code

    def messages(self) -> list[str]:
        """What the task has said for the user's screen: one JSON string per line."""
        with contextlib.suppress(BlockingIOError):
            self._unread += os.read(self._pipe, 2**16)
        *lines, self._unread = self._unread.split(b"\n")
        messages = []
        for line in lines:
            with contextlib.suppress(ValueError):  # Cut short by a full pipe.
                messages.append(json.loads(line))
                self.has_spoken = True
        return messages

    def listen(self, now: float) -> bool:
        """Reads the pulse. True if the task has advanced since the last time."""
        before, self.reading = self.reading, self._pulse.read()
        if self.reading.beats != before.beats:
            self.beat_at = now
        if self.reading.advances and self._working_since is None:
            self._working_since = now
        return self.reading.advances != before.advances

    def worked_for(self, now: float) -> float:
        return 0.0 if self._working_since is None else now - self._working_since

    def is_suspended(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)
        return False

    def terminate(self) -> None:
        if self._code is None:
            os.kill(self.pid, signal.SIGTERM)
            os.kill(self.pid, signal.SIGCONT)

    def end(self) -> None:
        """Also ends what an environment started, which shares the task's process group."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-self.pid, 0)
        self._pulse.close()
        os.close(self._pipe)
