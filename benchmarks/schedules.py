"""Runs the recovery code under many simulated schedules of faults.

    python benchmarks/schedules.py [--first=0] [--count=10000]

A broken invariant is printed with its seed and the run's history.
"""

import argparse
import collections
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
from simulation import ViolationError, simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    started_at, faults, broken, simulated = time.monotonic(), collections.Counter[str](), [], 0.0
    for seed in range(options.first, options.first + options.count):
        try:
            world = simulate(seed)
        except ViolationError as error:
            print(error, flush=True)
            broken.append(seed)
        else:
            faults.update(filter(None, [*world.faults, world.lasting]))
            simulated += world.now
    print(f"{options.count:,} schedules in {time.monotonic() - started_at:.0f} s")
    print(f"{simulated / 3600:.0f} simulated hours, {faults.total():,} faults: {dict(faults)}")
    print(f"Broken invariants: {broken or 'none'}")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
