"""This host and this process: cores, the kernel's process controls, and TensorFlow's set-up."""

import contextlib
import ctypes
import gc
import math
import os
import signal
import socket
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

_CGROUP = Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36  # From prctl.h.


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Respects the affinity mask and a container's CPU quota."""
    has_mask = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def share_of_cores(workers: int) -> int:
    return max(1, usable_cores() // workers)


def deal_cores(workers: int, threads: int) -> list[list[int]]:
    """Each worker's own cores. None at all unless they come out even, or a core might lie idle.

    A worker's threads take turns, so on one core they find each other's data in its cache.
    """
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if workers * threads != len(cores):
        return [[] for _ in range(workers)]
    return [cores[index::workers] for index in range(workers)]


def keep_to(cores: Collection[int]) -> None:
    """Holds for this thread, and all that it starts."""
    if cores:
        with contextlib.suppress(OSError):  # A container's cores may have changed since.
            os.sched_setaffinity(0, cores)


def identity() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid()}


def name_process(name: str) -> None:
    """Sets the name that `top` shows."""
    _prctl(_PR_SET_NAME, name.encode())


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> bool:
    """Makes this process the parent of its orphaned descendants, if the system can do that."""
    return _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int | bytes) -> bool:
    return sys.platform == "linux" and ctypes.CDLL(None).prctl(option, value, 0, 0, 0) == 0


def find_own_modules() -> None:
    """Lets --env and --network name a module in the working directory. It shadows no library."""
    with contextlib.suppress(FileNotFoundError):
        sys.path.append(os.getcwd())


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Takes a fifth off TensorFlow's import, in a process of our own.

    The collector would scan its objects again and again, and Keras would load pyplot if it could.
    """
    gc.disable()
    modules: dict[str, Any] = sys.modules
    is_hidden = modules.setdefault("matplotlib", None) is None
    try:
        yield
    finally:
        if is_hidden:
            del modules["matplotlib"]
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Else glibc gives each update's large buffers back, and the next one faults them in again."""
    with contextlib.suppress(AttributeError):  # Another C library.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def prepare_environment() -> None:
    """Call before NumPy or TensorFlow is imported. Child processes inherit the result."""
    for name, value in {
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "TF_ENABLE_ONEDNN_OPTS": "1",  # Off by default on AMD, where gradients gain a third.
        "OPENBLAS_NUM_THREADS": "1",
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
        "SDL_AUDIODRIVER": "dummy",
        "SDL_NO_SIGNAL_HANDLERS": "1",
    }.items():
        os.environ.setdefault(name, value)
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # gRPC would send even loopback calls through a proxy.
    no_proxy = "grpc.enable_http_proxy=0"
    options = os.environ.get("TF_GRPC_DEFAULT_OPTIONS", "")
    if no_proxy not in options:
        os.environ["TF_GRPC_DEFAULT_OPTIONS"] = ",".join(filter(None, [options, no_proxy]))
