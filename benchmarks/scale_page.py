"""Writes the tables and the plot of docs/scale.md from the results of `scale.py`.

python benchmarks/scale_page.py
"""

import math
import statistics
from pathlib import Path
from typing import Any

import matplotlib.figure
from scale import TASKS
from scores import HERE, fill, table
from suites import RESULTS

from a3c_ps.rundir.files import read_rows

PAGE = HERE.parent / "docs/scale.md"
STEPS, SECONDS = 0, 1  # Columns of a curve.
Runs = dict[int, list[dict[str, Any]]]  # By the number of workers.


def runs_of(task: str) -> Runs:
    runs: Runs = {}
    rows = read_rows(RESULTS / "scale.jsonl")
    for row in sorted(rows, key=lambda row: (row["workers"], row["seed"])):
        if row["task"] == task:
            runs.setdefault(row["workers"], []).append(row)
    return runs


def costs(runs: list[dict[str, Any]], column: int) -> list[float]:
    """Returns what each run took to reach the goal, which is infinite if it never did."""
    return [run["curve"][-1][column] if run["reached"] else math.inf for run in runs]


def cells(runs: list[dict[str, Any]], column: int) -> list[str]:
    """Returns each seed's cost, and their median. Steps are in thousands."""
    numbers = [cost / (1e3 if column == STEPS else 1) for cost in costs(runs, column)]
    *seeds, median = (
        f"{number:,.0f}" if math.isfinite(number) else "never"
        for number in (*numbers, statistics.median(numbers))
    )
    return ["; ".join(seeds), median]


def steps_table() -> str:
    rows = []
    for name in ("pong", "cheetah", "lander", "a3c"):
        task, runs = TASKS[name], runs_of(name)
        for workers, own in runs.items():
            ratio = statistics.median(costs(own, STEPS)) / statistics.median(costs(runs[2], STEPS))
            goal = f"{task.agent.upper()}, `{task.env}`, {task.goal:,}" if workers == 2 else ""
            shown = f"{ratio:.1f}" if math.isfinite(ratio) else ""
            rows.append([goal, str(workers), *cells(own, STEPS), shown])
    return table("Goal | Workers | Thousand steps, by seed | Median | Against 2 workers", rows)


def time_table() -> str:
    alone, rows = statistics.median(costs(runs_of("remote")[1], SECONDS)), []
    for name, remark in (("remote", ""), ("killed", ", one killed every 10 s")):
        for workers, own in runs_of(name).items():
            sooner = f"{alone / statistics.median(costs(own, SECONDS)):.1f}"
            rows.append([f"{workers}{remark}", *cells(own, SECONDS), sooner, cells(own, STEPS)[0]])
    return table("Workers | Seconds, by seed | Median | Times sooner | Thousand steps", rows)


def draw(path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="workers", ylabel="seconds to the goal")
    axes.loglog()
    for name, label in (("remote", "median, and each seed"), ("killed", "one killed every 10 s")):
        seconds = {workers: costs(own, SECONDS) for workers, own in runs_of(name).items()}
        medians = [statistics.median(own) for own in seconds.values()]
        (line,) = axes.plot(list(seconds), medians, marker="o", label=label)
        for workers, own in seconds.items():
            axes.plot([workers] * len(own), own, "_", color=line.get_color())
    counts, alone = list(runs_of("remote")), statistics.median(costs(runs_of("remote")[1], SECONDS))
    axes.plot(counts, [alone / count for count in counts], ":", color="grey", label="in proportion")
    axes.minorticks_off()
    axes.set_xticks(counts, map(str, counts))
    ticks = [10, 20, 50, 100, 200, 500]
    axes.set_yticks(ticks, map(str, ticks))
    axes.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    fill(PAGE, {"steps": steps_table(), "time": time_table()})
    draw(PAGE.with_suffix(".png"))
