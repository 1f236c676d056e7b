"""Each group's final score, with its confidence interval over seeds."""

import csv
import importlib.resources
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from a3c_ps.config.settings import AgentSettings
from a3c_ps.report.runs import Run, RunGroup
from a3c_ps.rundir.files import INFO, Row

_SUCCESS = f"{INFO}is_success"


class Final(NamedTuple):
    """How the runs of one group have ended on one task."""

    group: RunGroup
    task: str
    measure: str  # "score" in training, or the name of the agent's `Measure`.
    values: list[float]  # One for each run that has any.
    successes: float | None  # The mean share of episodes that succeeded.
    human: float | None  # The mean's human-normalised score, on Atari.

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def ci95(self) -> tuple[float, float] | None:
        """Student's interval of the mean. A bootstrap's is far too narrow with few seeds."""
        count = len(self.values)
        if count < 2:
            return None
        half = student_quantile(count - 1) * statistics.stdev(self.values) / math.sqrt(count)
        return self.mean - half, self.mean + half


def finals_of(groups: Sequence[RunGroup]) -> Iterator[Final]:
    """Takes each run's last evaluation, or its training score unless all have an evaluation."""
    for group in groups:
        runs = [run for run in group.runs if run.metrics]
        for task, own in group.runs[0].settings.tasks().items():
            rows = [_last_evaluation(run, task) for run in runs]
            key, measure = own.measure.key, own.measure.name
            if not all(rows):
                rows, key, measure = [_last_training(run, task) for run in runs], "score", "score"
            if values := [row[key] for row in rows if row.get(key) is not None]:
                shares = [row[_SUCCESS] for row in rows if _SUCCESS in row]
                successes = statistics.fmean(shares) if shares else None
                human = human_normalised(own, statistics.fmean(values))
                yield Final(group, task or own.task_name(), measure, values, successes, human)


def _last_evaluation(run: Run, task: str) -> Row:
    return next((row for row in reversed(run.evals) if row.get("game", "") == task), {})


def _last_training(run: Run, task: str) -> Row:
    if task:
        return {"score": run.metrics[-1].get("scores", {}).get(task)}
    successes = next(({_SUCCESS: r[_SUCCESS]} for r in reversed(run.metrics) if _SUCCESS in r), {})
    return successes | {"score": run.metrics[-1]["score"]}


def human_normalised(settings: AgentSettings, score: float) -> float | None:
    """Returns (score - random) / (human - random), for one of the 57 usual Atari games.

    The table is from DQN Zoo (google-deepmind/dqn_zoo, Apache-2.0).
    """
    from a3c_ps.envs.atari import atari_id

    if settings.env.lower().endswith(".bin") or not (game := atari_id(settings.env)):
        return None
    table = importlib.resources.files(__package__) / "human_scores.csv"
    for row in csv.DictReader(table.read_text().splitlines()):
        if row["game"] == game.rom.stem:
            return (score - float(row["random"])) / (float(row["human"]) - float(row["random"]))
    return None


def student_quantile(freedom: int) -> float:
    """Returns the t within ±t of which Student's distribution has 95% of its mass.

    With t = sqrt(freedom) * tan(a), the density of a is proportional to cos(a)^(freedom - 1).
    """
    angles = np.linspace(0, np.pi / 2, 100_001)
    mass = np.cumsum(np.cos(angles) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, angles))


def rounded(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
