"""Compares settings over seeds at equal steps. Prints a table, and draws the curves.

    python benchmarks/compare.py --out=runs/bonus --arm plain= --arm bonus=--pseudo_counts \\
        --task Freeway=--env=freeway --agent=ppo --max_steps=150000

Each arm runs on each task, and other flags go to every run. `{seed}` in a flag stands for the seed.
Runs are embedded, with two workers unless a flag says otherwise; finished ones are read, and others
resumed. The area is that between a curve and the task's worst score, as a share of the first arm's:
the transfer score of Rusu et al. 2016.
"""

import argparse
import math
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import matplotlib.figure
import numpy as np
from common import A3C_PS, curve

from a3c_ps.config.settings import SCORE_WINDOW
from a3c_ps.rundir.folder import RunFolder

_POINTS = 200
_PANELS_PER_ROW = 3


class Comparison(NamedTuple):
    """The arms' curves on one task."""

    steps: np.ndarray  # [points]
    scores: dict[str, np.ndarray]  # [seeds, points] by arm.
    worst: float


def named_flags(text: str) -> tuple[str, list[str]]:
    name, _, flags = text.partition("=")
    return name, shlex.split(flags)


def train(logdir: Path, flags: list[str]) -> None:
    """A finished run returns at once, and one with other fixed settings is an error."""
    command = [*A3C_PS, "train", f"--logdir={logdir}", "--workers=2", "--eval_every=0", *flags]
    subprocess.run(command, check=True, stdout=2)


def compare(out: Path, arms: dict[str, list[str]], seeds: int, shared: list[str]) -> Comparison:
    curves: dict[str, list[np.ndarray]] = {name: [] for name in arms}
    for seed in range(seeds):
        for name, own in arms.items():
            flags = [flag.replace("{seed}", str(seed)) for flag in [*shared, *own]]
            logdir = out / f"{name}-{seed}"
            train(logdir, [*flags, f"--seed={seed}"])
            curves[name].append(curve(logdir))
    steps = np.linspace(0, RunFolder(logdir).require_config().settings.max_steps, _POINTS)
    worst = min(rows[:, 2].min() for runs in curves.values() for rows in runs)
    # Until its first games have ended, a run has shown nothing better than the worst.
    scores = {
        name: np.array([np.interp(steps, rows[:, 0], rows[:, 2], left=worst) for rows in runs])
        for name, runs in curves.items()
    }
    return Comparison(steps, scores, worst)


def print_table(tasks: dict[str, Comparison]) -> None:
    print("| Task | Arm | Last score, by seed | Area, by seed | Area |\n|---|---|---|---|---|")
    for task, (_, scores, worst) in tasks.items():
        unit = (next(iter(scores.values())) - worst).mean() or np.nan
        for name, seeds in scores.items():
            last = "; ".join(f"{score:.3g}" for score in seeds[:, -1])
            areas = (seeds - worst).mean(axis=1) / unit
            each, mean = "; ".join(f"{area:.0%}" for area in areas), f"{areas.mean():.0%}"
            print(f"| {task} | {name} | {last} | {each} | {mean} |".replace("nan%", "-"))


def draw(tasks: dict[str, Comparison], path: Path) -> None:
    rows = math.ceil(len(tasks) / _PANELS_PER_ROW)
    columns = math.ceil(len(tasks) / rows)
    size = max(6, 3.2 * columns), 0.8 + 2.2 * rows
    figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
    for place, (task, (steps, scores, _)) in enumerate(tasks.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=task, xlabel="thousand steps")
        for name, seeds in scores.items():
            (line,) = axes.plot(steps / 1e3, seeds.mean(axis=0), label=name, linewidth=2)
            axes.plot(steps / 1e3, seeds.T, color=line.get_color(), linewidth=0.6, alpha=0.45)
    figure.supylabel(f"mean of the last {SCORE_WINDOW} episodes", fontsize="medium")
    lines, names = axes.get_legend_handles_labels()
    figure.legend(lines, names, frameon=False, loc="outside upper center", ncols=len(names))
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    repeated = {"action": "append", "type": named_flags, "metavar": "NAME=FLAGS"}
    parser.add_argument("--arm", required=True, **repeated)
    parser.add_argument("--task", **repeated)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--title", default="", help="The task's name, without --task.")
    options, shared = parser.parse_known_args()
    tasks = {
        name or options.title: compare(
            options.out / name, dict(options.arm), options.seeds, [*shared, *own]
        )
        for name, own in options.task or [("", [])]
    }
    print_table(tasks)
    draw(tasks, options.out / "curves.png")


if __name__ == "__main__":
    main()
