"""Compares settings over seeds at equal steps. Prints a table, and draws the curves.

    python benchmarks/compare.py --out=runs/bonus --arm plain= --arm bonus=--pseudo_counts \\
        --agent=ppo --env=tasks:Rooms-v0 --max_steps=150000

Other flags go to every run. `{seed}` in a flag stands for the seed. Runs are embedded, with two
workers; finished ones are read, and others resumed. The area is that between a curve and the worst
score of all, as a share of the first arm's: the transfer score of Rusu et al. 2016.
"""

import argparse
import os
import shlex
import subprocess
from pathlib import Path

import matplotlib.figure
import numpy as np
from common import A3C_PS, curve

from a3c_ps.config.settings import SCORE_WINDOW
from a3c_ps.rundir.folder import RunFolder

_POINTS = 200


def train(logdir: Path, flags: list[str]) -> None:
    """A finished run returns at once, and one with other fixed settings is an error."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    command = [*A3C_PS, "train", f"--logdir={logdir}", "--workers=2", "--eval_every=0", *flags]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": path})


def draw(steps: np.ndarray, scores: dict[str, np.ndarray], title: str, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, seeds in scores.items():
        (line,) = axes.plot(steps / 1e3, seeds.mean(axis=0), label=name, linewidth=2)
        axes.plot(steps / 1e3, seeds.T, color=line.get_color(), linewidth=0.6, alpha=0.45)
    axes.set(xlabel="thousand steps", ylabel=f"mean of the last {SCORE_WINDOW} games", title=title)
    figure.legend(frameon=False, loc="outside right center")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--arm", action="append", required=True, metavar="NAME=FLAGS")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--title", default="")
    options, shared = parser.parse_known_args()
    curves: dict[str, list[np.ndarray]] = {}
    for seed in range(options.seeds):
        for name, _, own in (arm.partition("=") for arm in options.arm):
            flags = [flag.replace("{seed}", str(seed)) for flag in [*shared, *shlex.split(own)]]
            logdir = options.out / f"{name}-{seed}"
            train(logdir, [*flags, f"--seed={seed}"])
            curves.setdefault(name, []).append(curve(logdir))
    steps = np.linspace(0, RunFolder(logdir).require_config().settings.max_steps, _POINTS)
    worst = min(rows[:, 2].min() for seeds in curves.values() for rows in seeds)
    # Until its first games have ended, a run has shown nothing better than the worst.
    scores = {
        name: np.array([np.interp(steps, rows[:, 0], rows[:, 2], left=worst) for rows in seeds])
        for name, seeds in curves.items()
    }
    unit = (next(iter(scores.values())) - worst).mean() or np.nan
    print(f"The worst score is {worst:.2f}.\n")
    print("| Arm | Last score, by seed | Area, by seed | Area |\n|---|---|---|---|")
    for name, seeds in scores.items():
        last = "; ".join(f"{score:.3g}" for score in seeds[:, -1])
        areas = (seeds - worst).mean(axis=1) / unit
        each, mean = "; ".join(f"{area:.0%}" for area in areas), f"{areas.mean():.0%}"
        print(f"| {name} | {last} | {each} | {mean} |".replace("nan%", "-"))
    draw(steps, scores, options.title, options.out / "curves.png")


if __name__ == "__main__":
    main()
