"""status.json: what the chief last said of the run, and what that means now."""

import contextlib
import json
import time
from typing import Any

from a3c_ps.runs import files
from a3c_ps.runs.folder import RunFolder

STARTING = "starting"
RUNNING = "running"
FINISHED = "finished"
INTERRUPTED = "interrupted"  # Saved after a signal.
FAILED = "failed"
# The next two are never written: they are what a reader concludes.
STALLED = "stalled"
DEAD = "dead"

_FRESH_SECONDS = 10.0
NO_METRICS = {
    "seconds": 0.0,
    "steps": 0,
    "updates": 0,
    "episodes": 0,
    "score": None,
    "steps_per_second": 0.0,
    "workers": 0,
}


def write_status(folder: RunFolder, state: str, **fields: Any) -> None:
    """Changes the state and the given fields, and keeps the others."""
    status = read_status(folder) | fields | {"state": state, "written_at": time.time()}
    with files.tolerating(folder.status.name):
        files.write_json(folder.status, status, durable=False)


def read_status(folder: RunFolder) -> dict[str, Any]:
    status = {"state": STARTING, "metrics": NO_METRICS, "tasks": [], "written_at": 0.0}
    with contextlib.suppress(OSError, ValueError, TypeError):
        status |= json.loads(folder.status.read_bytes())
    return status


def current_status(folder: RunFolder) -> dict[str, Any]:
    """The newest metrics row with `state` and `tasks`, judged as of now."""
    status, now = read_status(folder), time.time()
    state = status["state"]
    if state in (STARTING, RUNNING):
        # Another host's lock may not show here, so a fresh file also proves life.
        if not folder.is_locked() and now - status["written_at"] > _FRESH_SECONDS:
            state = DEAD
        elif now > status.get("stalled_at", now):
            state = STALLED
    heard = state not in (FINISHED, INTERRUPTED, FAILED, DEAD)
    heard = heard and now - status["written_at"] <= _FRESH_SECONDS
    tasks = [task | {"alive": task["alive"] and heard} for task in status["tasks"]]
    return status["metrics"] | {"state": state, "reason": status.get("reason"), "tasks": tasks}
