"""Seconds from SIGKILL until a Pong run is loaded or adopted again, and advancing.

python benchmarks/recovery.py --out=runs/recovery
"""

import argparse
import contextlib
import time
from pathlib import Path

import psutil
from common import Launched, launched


def recover(run: Launched, victims: str) -> float:
    """Kills the tasks whose names start with `victims`."""
    events, start = len(run.rows("events")), time.monotonic()
    for name, process in run.tasks().items():
        if name.startswith(victims):
            with contextlib.suppress(psutil.Error):
                process.kill()
    run.until(lambda: len(run.rows("events")) > events)
    steps, rows = run.rows("events")[-1]["steps"], len(run.rows("metrics"))
    run.until(lambda: any(row["steps"] > steps for row in run.rows("metrics")[rows:]))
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
