"""Refuses runs that cannot fit in memory, before they grow until the kernel ends a task."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import psutil

from a3c_ps.agents import game_setup
from a3c_ps.config import limits
from a3c_ps.config.games import GameSettings
from a3c_ps.config.settings import Settings
from a3c_ps.config.spiral import SpiralSettings
from a3c_ps.envs.factory import spec_of
from a3c_ps.errors import LimitError, UsageError

_CGROUP = Path("/sys/fs/cgroup")
_TASK_BYTES = 700_000_000  # What a process with TensorFlow holds anyway.
_FORKED_BYTES = 100_000_000  # The least of that which a forked process does not share.
_BYTES_PER_WEIGHT = 12  # The weight, and its copies on the way from the store and back.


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
    _check_least_need(settings, processes, host_memory(only_free=False))


def _check_least_need(settings: Settings, processes: int, limit: int) -> None:
    """Adds up low estimates, so that it refuses only a run that could never fit."""
    workers = settings.workers or 1
    held: list[tuple[limits.Size, Settings]] = []
    if isinstance(settings, GameSettings):
        specs = {name: spec_of(own) for name, own in settings.games().items()}
        for index in range(workers):
            own, spec = settings.for_worker(index), specs[settings.game_of(index)]
            held += [(size, own) for size in game_setup.worker_sizes(own, spec)]
    elif isinstance(settings, SpiralSettings):
        from a3c_ps.agents.spiral.setup import role_sizes

        learners, actor = role_sizes(settings)
        actors = workers - len(settings.essential_workers())
        held = [(size, settings) for size in learners + actor * actors]
    needs = [s.amount * (_BYTES_PER_WEIGHT if s.limit is limits.WEIGHTS else 1) for s, _ in held]
    total = sum(needs) + processes * _FORKED_BYTES
    if total <= limit:
        return
    largest = ""
    if sum(needs) > total / 2:
        size, owner = held[needs.index(max(needs))]
        largest = f" {size.describe(owner)} takes {_gb(max(needs))} in one worker."
    raise LimitError(
        f"With --workers={workers}, the run needs at least {_gb(total)}, but this host's memory "
        f"is {_gb(limit)}.{largest}"
    )


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
