"""Seconds from SIGKILL until a Pong run is loaded or adopted again, and advancing.

python benchmarks/recovery.py --out=runs/recovery
"""

import argparse
import contextlib
import time
from pathlib import Path

import psutil
from common import Launched, launched

from a3c_ps.rundir.status import read_status


def recover(run: Launched, victims: str) -> float:
    """Kills the tasks whose names start with `victims`."""
    events, start = len(run.rows("events")), time.monotonic()
    for name, process in run.tasks().items():
        if name.startswith(victims):
            with contextlib.suppress(psutil.Error):
                process.kill()
    run.until(lambda: len(run.rows("events")) > events)
    event = run.rows("events")[events]

    def has_advanced() -> bool:
        current = read_status(run.folder)
        return (
            current["written_at"] > event["time"] and current["metrics"]["steps"] > event["steps"]
        )

    run.until(has_advanced)
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    with launched(parser.parse_args().out, "--ps=2", "--workers=2", "--checkpoint_every=2") as run:
        run.until(lambda: run.status()["steps"])
        for label, victims in {"the chief": "chief", "one ps": "ps-1", "all tasks": ""}.items():
            print(f"{label}: {recover(run, victims):.0f} s")


if __name__ == "__main__":
    main()
