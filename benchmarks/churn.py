"""The ps's memory while one worker is killed over and over, and whether any update is lost.

python benchmarks/churn.py --out=runs/churn
"""

import argparse
import collections
import contextlib
import signal
import sys
from pathlib import Path

import psutil
from common import Launched, launched

RUN = (
    "--env=CartPole-v1",
    "--workers=1",
    "--max_steps=0",
    "--eval_every=0",
    "--checkpoint_every=0",
)


def has_connected(run: Launched) -> bool:
    """Joining costs a worker less CPU time than this."""
    with contextlib.suppress(KeyError, psutil.Error):
        return sum(run.tasks()["worker-0"].cpu_times()[:2]) > 1.5
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=55)
    options = parser.parse_args()
    sizes = collections.defaultdict(list)  # By the ps's process.
    with launched(options.out, *RUN) as run:
        for _ in range(options.kills):
            run.until(lambda: has_connected(run))
            with contextlib.suppress(KeyError, psutil.Error):
                tasks = run.tasks()
                sizes[tasks["ps-0"].pid].append(tasks["ps-0"].memory_info().rss / 1e6)
                tasks["worker-0"].send_signal(signal.SIGKILL)
                run.until(lambda old=tasks["worker-0"]: not old.is_running())
    events = run.rows("events")
    renewed, loaded = ([e["updates"] for e in events if e["event"] == k] for k in ("renew", "load"))
    for number, series in enumerate(sizes.values()):
        print(
            f"ps process {number}: {len(series)} kills, {series[0]:.0f} MB to {max(series):.0f} MB"
        )
    print(f"updates when saved: {renewed}; when loaded again: {loaded[1:]}")
    sys.exit(not renewed or renewed != loaded[1:])


if __name__ == "__main__":
    main()
