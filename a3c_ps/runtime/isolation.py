"""Moves this process, and so all that it starts, into a private network namespace.

TensorFlow's servers listen on every interface and run any code that they are sent.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_UP_LOOPBACK_RUNNING = 0x49


def isolate() -> str | None:
    """Returns why it could not, if so. Call while the process has one thread."""
    if sys.platform != "linux":
        return "only Linux has network namespaces"
    # Some hosts allow the first step and refuse the rest, which would leave no network at all.
    # So a child tries each way first.
    for flags in (_CLONE_NEWNET, _CLONE_NEWUSER | _CLONE_NEWNET):
        child = os.fork()
        if child == 0:
            try:
                _enter(flags)
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1] == 0:
            try:
                _enter(flags)
            except OSError as error:
                return str(error.strerror).lower()
            return None
    return "the kernel refuses a private network namespace"


def _enter(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if flags & _CLONE_NEWUSER:  # Stay the same user, so that files get their usual owner.
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
