"""Starts the processes of tasks. On Linux it forks them from one that has TensorFlow imported.

The import costs seconds of CPU. Paid once, it makes a cluster's start cheaper, and a restart
almost free. The server runs no TensorFlow operation, so it has no thread, context or GPU.

`multiprocessing`'s fork server does not serve: it needs a socket file, and so a disk with room; it
blocks its caller during the import; and a child's exit code is lost if that server dies.
"""

import contextlib
import functools
import importlib
import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Sequence

from a3c_ps.runs.folder import FolderLock
from a3c_ps.supervisor import host
from a3c_ps.supervisor.process import ChildProcess, LaunchSpec, Process

_MAX_SPEC_BYTES = 2**16
_ROLES_PACKAGE = "a3c_ps.roles"
_TASK_MODULE = f"{_ROLES_PACKAGE}.task"
# With -P, a file in the working directory cannot shadow a library.
_PYTHON = (sys.executable, "-P", "-u", "-m")


class ForkServer:
    """A `Starter` of real processes. Use it from the main thread, with which the server dies."""

    def __init__(self, roles: Collection[str], lock: FolderLock | None = None) -> None:
        """The chief inherits `lock`, so that the folder is taken for as long as it can write."""
        self._roles, self._lock = roles, lock
        self._server: subprocess.Popen[bytes] | None = None
        self._channel: socket.socket | None = None
        self._ready = False
        self._forks = host.adopt_orphans()

    def is_ready(self) -> bool:
        if self._server and self._server.poll() is not None:
            # If an import failed, a plain process will fail the same way and say why in its log.
            # One that was killed while importing might be killed there for ever.
            self._forks = self._ready and self._server.returncode < 0
            self.close()
        if not self._forks:
            return True
        if self._channel is None:
            self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._channel.settimeout(30)
            with theirs:
                self._server = subprocess.Popen(
                    [*_PYTHON, __name__, *self._roles],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        if not self._ready and select.select([self._channel], [], [], 0)[0]:
            self._ready = bool(self._channel.recv(16))
        return self._ready

    def start(self, spec: LaunchSpec) -> Process:
        lock = self._lock if spec.task.role == "chief" else None
        return ChildProcess(functools.partial(self._spawn, spec.encode()), lock)

    def close(self) -> None:
        if self._server and self._channel:
            self._server.kill()
            self._server.wait()
            self._channel.close()
        self._server, self._channel, self._ready = None, None, False

    def _spawn(self, spec: str, output: int, descriptors: Sequence[int]) -> int:
        """Runs the task module in a child of this process, and returns its pid.

        The child leads a session of its own, so Ctrl-C reaches only this process, which stops
        tasks in order.
        """
        if self._channel and self._ready:
            try:
                socket.send_fds(self._channel, [spec.encode()], [output, *descriptors])
                return int(self._channel.recv(16))
            except (OSError, ValueError):
                self.close()
        process = subprocess.Popen(
            [*_PYTHON, _TASK_MODULE, spec, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=descriptors,
            start_new_session=True,
        )
        process.returncode = 0  # The caller reaps it by pid, so `subprocess` must not.
        return process.pid


def _serve(roles: Sequence[str]) -> None:
    host.die_with_parent()
    host.name_process("a3c-forkserver")
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    host.keep_freed_memory()
    with host.importing():
        task = importlib.import_module(_TASK_MODULE)
        for role in roles:
            importlib.import_module(f"{_ROLES_PACKAGE}.{role}")
        importlib.import_module("tensorflow" if set(roles) == {"ps"} else "keras")
    channel.send(b"ready")
    while True:
        spec, descriptors, _, _ = socket.recv_fds(channel, _MAX_SPEC_BYTES, 8)
        if not spec:  # The supervisor has gone.
            return
        reader, writer = os.pipe()
        if (between := os.fork()) == 0:
            channel.close()
            _fork_orphan(writer)
            output, *others = descriptors
            for standard in (1, 2):
                os.dup2(output, standard)
            task.main(spec.decode(), others)
        os.waitpid(between, 0)  # From here on the task is the supervisor's child.
        os.close(writer)
        pid = os.read(reader, 16)
        for descriptor in (reader, *descriptors):
            os.close(descriptor)
        channel.send(pid or b"failed")


def _fork_orphan(pipe: int) -> None:
    """Returns in a new process once the supervisor has adopted it, and tells `pipe` its pid."""
    between = os.getpid()
    if os.fork():
        os._exit(0)
    os.setsid()
    while os.getppid() == between:
        time.sleep(0.001)
    with contextlib.suppress(OSError):
        os.write(pipe, str(os.getpid()).encode())


if __name__ == "__main__":
    _serve(sys.argv[1:])
