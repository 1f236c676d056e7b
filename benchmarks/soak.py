"""Each task's memory over a long run.

    python benchmarks/soak.py --out=runs/soak

Growth compares the mean over the last minute with the mean over the minute after the warm-up,
which covers the first evaluation. Other flags go to `a3c-ps launch`.
"""

import argparse
import statistics
import time
from pathlib import Path

from common import launched


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--warm_up", type=float, default=6, help="minutes, out of --minutes")
    options, flags = parser.parse_known_args()
    samples: list[tuple[float, dict[str, float]]] = []
    with launched(options.out, f"--max_seconds={options.minutes * 60}", *flags) as run:
        while run.is_running:
            time.sleep(2)
            if run.status()["state"] == "running":
                samples.append((run.status()["seconds"] / 60, run.megabytes()))
    end = samples[-1][0]
    print(f"{end:.1f} minutes of training")
    for name in sorted(samples[len(samples) // 2][1]):
        series = [(minute, sizes[name]) for minute, sizes in samples if name in sizes]
        early, late = (
            statistics.mean(size for minute, size in series if start <= minute <= start + 1)
            for start in (options.warm_up, end - 1)
        )
        peak = max(size for _, size in series)
        print(
            f"{name}: {early:.0f} MB to {late:.0f} MB ({late / early - 1:+.1%}), peak {peak:.0f} MB"
        )
        print("  by minute:", *{int(minute): round(size) for minute, size in series}.values())


if __name__ == "__main__":
    main()
