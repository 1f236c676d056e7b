"""Starts task processes. On Linux they are forked from a process that has TensorFlow imported.

The import costs seconds of CPU. Paid once, it makes a cluster's start cheaper, and a restart
almost free. The forking process runs no TensorFlow operation, so it has no thread, context or GPU.
"""

import contextlib
import ctypes
import importlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Sequence

from a3c_ps.runtime import machine

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_MAX_ORDERS = 2**16
_TASK_MODULE = "a3c_ps.runtime.task"
# -P: a file in the working directory must not shadow a library.
_PYTHON = (sys.executable, "-P", "-u", "-m")


class Nursery:
    """Use from the main thread: a child dies with the thread that started it."""

    def __init__(self, roles: Collection[str]) -> None:
        self._roles = roles
        self._server: subprocess.Popen[bytes] | None = None
        self._channel: socket.socket | None = None
        self._ready = False
        self._forks = sys.platform == "linux" and _prctl(_PR_SET_CHILD_SUBREAPER, 1) == 0

    def is_ready(self) -> bool:
        """Whether `start` will answer at once."""
        if self._server and self._server.poll() is not None:
            # If an import failed, a plain process will fail the same way, and say why in its log.
            self._forks = self._server.returncode < 0
            self.close()
        if not self._forks:
            return True
        if self._channel is None:
            self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._channel.settimeout(30)
            with theirs:
                self._server = subprocess.Popen(
                    [*_PYTHON, "a3c_ps.runtime.nursery", str(os.getpid()), *self._roles],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        if not self._ready and select.select([self._channel], [], [], 0)[0]:
            self._ready = bool(self._channel.recv(16))
        return self._ready

    def start(self, orders: str, output: int, descriptors: Sequence[int]) -> int:
        """Runs the task module in a child of this process, and returns its pid.

        The child leads a session of its own, so Ctrl-C reaches only this process, which stops
        tasks in order.
        """
        if self._channel and self._ready:
            try:
                socket.send_fds(self._channel, [orders.encode()], [output, *descriptors])
                return int(self._channel.recv(16))
            except (OSError, ValueError):
                self.close()
        process = subprocess.Popen(
            [*_PYTHON, _TASK_MODULE, orders, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=descriptors,
            start_new_session=True,
        )
        process.returncode = 0  # The caller reaps it by pid, so `subprocess` must not.
        return process.pid

    def close(self) -> None:
        if self._server and self._channel:
            self._server.kill()
            self._server.wait()
            self._channel.close()
        self._server, self._channel, self._ready = None, None, False


def die_with_parent(name: str) -> None:
    """Works after SIGKILL of the parent, and while a blocked call holds the GIL. Linux only."""
    if sys.platform == "linux":
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _prctl(_PR_SET_NAME, name.encode())


def _prctl(option: int, value: int | bytes) -> int:
    return int(ctypes.CDLL(None).prctl(option, value, 0, 0, 0))


def _serve(keeper: int, roles: Sequence[str]) -> None:
    die_with_parent("a3c-nursery")
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    machine.keep_freed_memory()
    with machine.importing():
        task = importlib.import_module(_TASK_MODULE)
        for role in roles:
            importlib.import_module(f"a3c_ps.runtime.{role}")
        if set(roles) - {"ps"}:
            importlib.import_module("keras")
    channel.send(b"ready")
    while os.getppid() == keeper:
        orders, descriptors, _, _ = socket.recv_fds(channel, _MAX_ORDERS, 8)
        if not orders:
            return
        reader, writer = os.pipe()
        if (between := os.fork()) == 0:
            channel.close()
            _fork_orphan(writer)
            output, *others = descriptors
            for standard in (1, 2):
                os.dup2(output, standard)
            task.main(orders.decode(), others)
        os.waitpid(between, 0)  # From here on the task is the keeper's child.
        os.close(writer)
        pid = os.read(reader, 16)
        for descriptor in (reader, *descriptors):
            os.close(descriptor)
        channel.send(pid or b"failed")


def _fork_orphan(pipe: int) -> None:
    """Returns in a new process, once the keeper has adopted it. Tells its pid to `pipe`."""
    between = os.getpid()
    if os.fork():
        os._exit(0)
    os.setsid()
    while os.getppid() == between:
        time.sleep(0.001)
    with contextlib.suppress(OSError):
        os.write(pipe, str(os.getpid()).encode())


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2:])
