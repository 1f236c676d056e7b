"""The child process that runs a task: what it is told, and how its supervisor watches it.

Supervision needs no disk: the heartbeat is in memory, and all that the task prints goes through a
pipe, so that a full disk cannot make an environment's `print` fail.
"""

import contextlib
import dataclasses
import faulthandler
import fcntl
import json
import logging
import mmap
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

import psutil

from a3c_ps.cluster.topology import Task
from a3c_ps.config.options import HostOptions
from a3c_ps.runs import files
from a3c_ps.runs.folder import FolderLock
from a3c_ps.supervisor import host
from a3c_ps.supervisor.heartbeat import HEARTBEAT_BYTES, Heartbeat, Reading

GIVE_UP = 76  # The exit code by which a task tells its supervisor to exit 1, with no restart.
_PIPE_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class LaunchSpec:
    """What a supervisor tells the process that it starts."""

    task: Task
    options: HostOptions
    is_launched: bool = False  # `launch` supervises all tasks, and no scheduler restarts it.
    cores: Sequence[int] = ()  # The task keeps to these, if there are any.
    logdir: str = ""  # Where the chief's folder is now.
    run_id: str = ""  # The run that it must hold.
    last_chance: bool = False  # Another early crash will not be restarted.

    def encode(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def decode(cls, text: str) -> "LaunchSpec":
        values = json.loads(text)
        task = Task(**values["task"] | {"ps_hosts": tuple(values["task"]["ps_hosts"])})
        return cls(**values | {"task": task, "options": HostOptions(**values["options"])})


class Process(Protocol):
    """A task's process, as its supervisor sees it."""

    pid: int

    def poll(self) -> int | None:
        """Returns the exit code, or minus the signal, once the process has ended."""

    def heartbeat(self) -> Reading: ...

    def messages(self) -> list[str]:
        """Returns what the task has said for the user's screen since the last call."""

    def output(self) -> bytes:
        """Returns what it has printed since the last call."""

    def is_suspended(self) -> bool: ...

    def terminate(self) -> None:
        """Asks it to save what it must and exit."""

    def kill(self) -> None:
        """Ends it, and all that it has started."""


class Starter(Protocol):
    """A way to start processes."""

    def is_ready(self) -> bool:
        """Tells whether `start` will answer at once."""

    def start(self, spec: LaunchSpec) -> Process: ...


class ChildProcess:
    """A real `Process`. Its other half is `attach_to_supervisor`."""

    def __init__(self, spawn: Callable[[int, list[int]], int], lock: FolderLock | None) -> None:
        """`spawn` takes the descriptor for output and those to inherit, and returns the pid."""
        memory = files.anonymous_file()
        os.ftruncate(memory, HEARTBEAT_BYTES)
        self._memory = mmap.mmap(memory, HEARTBEAT_BYTES)
        self._output, output = _pipe_to_poll()
        self._messages, messages = _pipe_to_poll()
        lifeline, self._lifeline = os.pipe()
        self._unread = b""
        self._code: int | None = None
        inherited = [memory, messages, lifeline]
        self.pid = spawn(output, [*inherited, lock.descriptor] if lock else inherited)
        for descriptor in (output, *inherited):
            os.close(descriptor)

    def poll(self) -> int | None:
        if self._code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._code = os.waitstatus_to_exitcode(status) if pid else None
        return self._code

    def heartbeat(self) -> Reading:
        return Heartbeat(self._memory).read()

    def messages(self) -> list[str]:
        *lines, self._unread = (self._unread + _read_waiting(self._messages)).split(b"\n")
        messages = []
        for line in lines:
            with contextlib.suppress(ValueError):  # A full pipe has cut the line short.
                messages.append(json.loads(line))
        return messages

    def output(self) -> bytes:
        return _read_waiting(self._output)

    def is_suspended(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)
        return False

    def terminate(self) -> None:
        if self._code is None:
            os.kill(self.pid, signal.SIGTERM)
            os.kill(self.pid, signal.SIGCONT)

    def kill(self) -> None:
        # What an environment has started shares the task's process group.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-self.pid, 0)
        self._memory.close()
        for descriptor in (self._output, self._messages, self._lifeline):
            os.close(descriptor)


def attach_to_supervisor(spec: LaunchSpec, descriptors: Sequence[int]) -> Heartbeat:
    """Sets up a new child process, from the descriptors that `ChildProcess` has handed it."""
    memory, messages, lifeline, *locks = descriptors
    host.keep_to(spec.cores)
    host.name_process(f"a3c-{spec.task.name}")
    _die_with_supervisor(lifeline)
    for lock in locks:
        FolderLock(lock)
    faulthandler.enable()
    log = logging.getLogger("a3c_ps")
    log.addHandler(_ToSupervisor(messages))
    log.setLevel(logging.INFO)
    log.propagate = False
    return Heartbeat(mmap.mmap(memory, HEARTBEAT_BYTES))


def _die_with_supervisor(lifeline: int) -> None:
    """Ends this whole process group when the supervisor's end of the pipe closes."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        # The kernel does it too, since a stopped task, or one that holds the GIL, runs no thread.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, daemon=True).start()


def _pipe_to_poll() -> tuple[int, int]:
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # A user's pipes share a quota.
            fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return reader, writer


def _read_waiting(pipe: int) -> bytes:
    try:
        return os.read(pipe, _PIPE_BYTES)
    except BlockingIOError:
        return b""


class _ToSupervisor(logging.Handler):
    """Sends each message as one line of JSON."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        os.set_blocking(descriptor, False)  # A suspended supervisor must not stop its task.

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            os.write(self._descriptor, json.dumps(record.getMessage()[:2000]).encode() + b"\n")
