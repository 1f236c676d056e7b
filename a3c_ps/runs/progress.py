"""A run's progress in words."""

import datetime
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from a3c_ps.config.settings import Settings
from a3c_ps.runs import status
from a3c_ps.runs.folder import RunFolder

log = logging.getLogger(__name__)

_LINE_EVERY = 10.0


def progress_logger(folder: RunFolder, settings: Settings) -> Callable[[], None]:
    """Returns a function to call often, which logs a line now and then."""

    def write() -> None:
        current = status.read_status(folder)
        if current["state"] == status.RUNNING and current["metrics"]["steps_per_second"]:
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


def progress_line(row: dict[str, Any], settings: Settings, running: bool = True) -> str:
    limit = f"/{settings.max_steps:,}" if settings.max_steps else ""
    score = "no score yet" if row["score"] is None else f"score {row['score']:.1f}"
    parts = [f"{row['steps']:,}{limit} steps", score]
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


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
