"""Steps and time to a score, over seeds, with default settings. Draws the curves.

    python benchmarks/learning.py --env=PongNoFrameskip-v4 --score=18 --out=runs/pong

A seed whose folder exists in --out is read, not run again. Other flags go to `a3c-ps launch`.
"""

import argparse
import statistics
from pathlib import Path

import matplotlib.figure
import numpy as np
from common import curve, launched

from a3c_ps.config.settings import SCORE_WINDOW


def draw(curves: dict[int, np.ndarray], title: str, score: float, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(9, 3.2), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    for seed, rows in curves.items():
        by_steps.plot(rows[:, 0] / 1e6, rows[:, 2], label=f"seed {seed}")
        by_time.plot(rows[:, 1] / 60, rows[:, 2])
    for axes in (by_steps, by_time):
        axes.axhline(score, color="grey", linestyle=":")
    by_steps.set(xlabel="million steps", ylabel=f"mean of the last {SCORE_WINDOW} games")
    by_time.set(xlabel="minutes of training")
    by_steps.legend(frameon=False, loc="lower right")
    figure.suptitle(title)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--env", required=True)
    parser.add_argument("--score", type=float, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True)
    options, flags = parser.parse_known_args()
    curves, arrivals = {}, []
    for seed in range(options.seeds):
        logdir = options.out / f"seed-{seed}"
        if not logdir.exists():
            given = (f"--env={options.env}", f"--seed={seed}", f"--target_score={options.score}")
            with launched(logdir, *given, *flags) as run:
                if run.process.wait():
                    raise SystemExit(f"Seed {seed} did not finish.")
        curves[seed] = curve(logdir)
        reached = curves[seed][curves[seed][:, 2] >= options.score]
        arrivals.append(reached[0, :2] if len(reached) else (np.inf, np.inf))
    for seed, (steps, seconds) in enumerate(arrivals):
        print(f"seed {seed}: {steps:,.0f} steps, {seconds:.0f} s")
    steps, seconds = map(statistics.median, zip(*arrivals, strict=True))
    print(f"median: {steps:,.0f} steps, {seconds:.0f} s")
    draw(curves, options.env, options.score, options.out / "curves.png")


if __name__ == "__main__":
    main()
