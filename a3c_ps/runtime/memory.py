"""Refuses replays that cannot fit, before they grow until the kernel ends a task."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import psutil

from a3c_ps.config.games import GameSettings
from a3c_ps.config.settings import Settings
from a3c_ps.envs.factory import spec_of
from a3c_ps.errors import UsageError

_CGROUP = Path("/sys/fs/cgroup")
_TASK_BYTES = 700_000_000  # What a process with TensorFlow holds anyway.


def host_memory(only_free: bool, cgroup: Path = _CGROUP) -> int:
    """Respects a container's limit."""
    memory = psutil.virtual_memory()
    limits = [memory.available if only_free else memory.total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # No such file, or a limit of "max".
            limits.append(int((cgroup / name).read_text()))
    return min(limits)


def check_memory(
    settings: Settings, workers: Iterable[int], processes: int, limit: int, place: str
) -> None:
    """`limit`, which `place` names, must hold these workers' replays and so many processes."""
    if not (isinstance(settings, GameSettings) and settings.has_replay):
        return
    games = {name: spec_of(own).facts for name, own in settings.games().items()}
    sizes = [settings.for_worker(i).replay_bytes(games[settings.game_of(i)]) for i in workers]
    rest = processes * _TASK_BYTES
    if sum(sizes) + rest > limit:
        raise UsageError(
            f"The replay does not fit in memory: {len(sizes)} worker(s) need {_gb(sum(sizes))} for "
            f"it, and {_gb(rest)} for the rest, but {place} is {_gb(limit)}. "
            "Lower --replay_size, or the frames' --width and --height."
        )


def check_this_host(settings: Settings, embedded: bool = True) -> None:
    """For a run whose workers will all start here."""
    processes = 1 if embedded else 1 + settings.ps + (settings.workers or 1)
    workers, limit = range(settings.workers or 1), host_memory(only_free=True)
    check_memory(settings, workers, processes, limit, "this host's free memory")


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
