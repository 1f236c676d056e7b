"""A run's status: what the chief last wrote in status.json, what that means now, and in words."""

import contextlib
import datetime
import functools
import json
import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from a3c_ps.config.settings import AgentSettings
from a3c_ps.rundir import files
from a3c_ps.rundir.files import INFO
from a3c_ps.rundir.folder import RunFolder

log = logging.getLogger(__name__)

STARTING = "starting"
RUNNING = "running"
FINISHED = "finished"
INTERRUPTED = "interrupted"  # Saved after a signal.
FAILED = "failed"
# The next two are never written: they are what a reader concludes.
STALLED = "stalled"
DEAD = "dead"

_FRESH_SECONDS = 10.0
_START_SECONDS = 180.0  # A start that shows no progress for this long counts as stalled.
_LINE_EVERY = 10.0
_LEAST_BYTES = 4096
NO_METRICS = {
    "seconds": 0.0,
    "steps": 0,
    "updates": 0,
    "episodes": 0,
    "score": None,
    "steps_per_second": 0.0,
    "workers": 0,
}
_FIELDS: dict[str, Any] = {
    "state": STARTING,
    "reason": None,
    "metrics": NO_METRICS,
    "tasks": [],
    "written_at": 0.0,
    "stalled_at": None,  # The time from which a reader takes the run for stalled.
}


def write_status(folder: RunFolder, state: str, **fields: Any) -> None:
    """Changes the state and the given fields, and keeps the others."""
    status = read_status(folder) | fields | {"state": state, "written_at": time.time()}
    write = functools.partial(_write, folder, json.dumps(status).encode())
    with files.tolerating("status.json"):
        if state in (STARTING, RUNNING):  # Another write will follow soon.
            write()
        else:
            files.retrying(write)


def announce_start(folder: RunFolder) -> None:
    write_status(folder, STARTING, reason=None, tasks=[], stalled_at=time.time() + _START_SECONDS)


def extend_start(folder: RunFolder) -> None:
    """Keeps a run that starts slowly from being shown as stalled."""
    current = read_status(folder)
    if current["written_at"] and current["state"] == STARTING:
        announce_start(folder)


def read_status(folder: RunFolder) -> dict[str, Any]:
    for _ in range(3):  # On a full disk the file is rewritten in place, and may be caught halfway.
        with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
            return _FIELDS | dict(json.loads(folder.status.read_bytes()))
    return dict(_FIELDS)


def _write(folder: RunFolder, text: bytes) -> None:
    try:
        with files.replacing(folder.status, durable=False) as file:
            file.write(text.ljust(max(_LEAST_BYTES, 2 * len(text))))
    except OSError as error:
        if error.errno not in files.NO_ROOM:
            raise
        with folder.status.open("r+b") as file:  # The padding is the room for this.
            file.write(text.ljust(os.fstat(file.fileno()).st_size))


def current_status(folder: RunFolder) -> dict[str, Any]:
    """Returns the newest metrics row with `state` and `tasks`, judged as of now."""
    status, now = read_status(folder), time.time()
    state = status["state"]
    if state in (STARTING, RUNNING):
        # Another host's lock may not show here, so a fresh file also proves life.
        if not folder.is_locked() and now - status["written_at"] > _FRESH_SECONDS:
            state = DEAD
        elif now > (status["stalled_at"] or now):
            state = STALLED
    heard = state not in (FINISHED, INTERRUPTED, FAILED, DEAD)
    heard = heard and now - status["written_at"] <= _FRESH_SECONDS
    tasks = [task | {"alive": task["alive"] and heard} for task in status["tasks"]]
    return status["metrics"] | {"state": state, "reason": status["reason"], "tasks": tasks}


def progress_logger(folder: RunFolder, settings: AgentSettings) -> Callable[[], None]:
    """Returns a function to call often, which logs a line now and then."""

    def write() -> None:
        current = read_status(folder)
        if current["state"] == RUNNING and current["metrics"]["steps_per_second"]:
            log.info("%s", progress_line(current["metrics"], settings))

    return at_most_every(_LINE_EVERY, write)


def at_most_every(seconds: float, action: Callable[[], None]) -> Callable[[], None]:
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + seconds
            action()

    return when_due


def progress_line(row: dict[str, Any], settings: AgentSettings, running: bool = True) -> str:
    limit = f"/{settings.max_steps:,}" if settings.max_steps else ""
    score = "no score yet" if row["score"] is None else f"score {row['score']:.1f}"
    parts = [f"{row['steps']:,}{limit} steps", score]
    if (success := row.get(f"{INFO}is_success")) is not None:
        parts.append(f"success {success:.0%}")
    if not running:
        return " | ".join(parts)
    parts += [f"{row['steps_per_second']:,.0f}/s", f"workers {row['workers']}"]
    if (lag := row.get("policy_lag", row.get("staleness"))) is not None:
        parts.append(f"lag {lag:.1f}")
    left = settings.max_seconds - row["seconds"] if settings.max_seconds else math.inf
    if settings.max_steps and row["steps_per_second"]:
        left = min(left, (settings.max_steps - row["steps"]) / row["steps_per_second"])
    if 0 < left < 1e9:
        parts.append(f"{duration(left)} left")
    return " | ".join(parts)


def info_in_words(row: Mapping[str, Any]) -> str:
    """Returns a row's means from `info`, to follow its other numbers."""
    names = [name for name in row if name.startswith(INFO)]
    return "".join(f"; {name.removeprefix(INFO)} {row[name]:.3g}" for name in names)


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
