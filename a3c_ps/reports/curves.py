"""A group's curves: the mean over its runs, and the band from the least to the most."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from a3c_ps.reports.groups import Run, RunGroup

_POINTS = 200
AXES = ("steps", "seconds")


class Curve(NamedTuple):
    group: RunGroup
    game: str
    measure: str  # "score", "steps_per_second", or the name of the agent's `Measure`.
    axis: str
    x: np.ndarray
    runs: np.ndarray  # How many of them have reached each x.
    mean: np.ndarray
    least: np.ndarray
    most: np.ndarray


def curves_of(groups: Sequence[RunGroup]) -> list[Curve]:
    curves = []
    for group in groups:
        series: dict[tuple[str, str], list[np.ndarray]] = {}
        for run in group.runs:
            for key, rows in _series(run):
                if rows:
                    series.setdefault(key, []).append(np.array(rows, float))
        for (game, measure), runs in series.items():
            for column, axis in enumerate(AXES):
                band = _band([rows[:, [column, -1]] for rows in runs])
                curves.append(Curve(group, game, measure, axis, *band))
    return curves


def _series(run: Run) -> Iterator[tuple[tuple[str, str], list[tuple[float, ...]]]]:
    """Rows of steps, seconds and a value, by game and measure."""

    def rows(source: list[dict[str, Any]], values: list[Any]) -> list[tuple[float, ...]]:
        pairs = zip(source, values, strict=True)
        return [(row["steps"], row["seconds"], value) for row, value in pairs if value is not None]

    for game, own in run.settings.games().items():
        name, evals = game or own.env, [row for row in run.evals if row.get("game", "") == game]
        scores = [row.get("scores", {}).get(game) if game else row["score"] for row in run.metrics]
        yield (name, "score"), rows(run.metrics, scores)
        yield (name, own.measure.name), rows(evals, [row[own.measure.key] for row in evals])
    speeds = [row["steps_per_second"] or None for row in run.metrics]
    yield ("", "steps_per_second"), rows(run.metrics, speeds)


def _band(runs: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    x = np.unique(np.concatenate([rows[:, 0] for rows in runs]))
    if len(x) > _POINTS:
        x = x[np.linspace(0, len(x) - 1, _POINTS).round().astype(int)]
    table = np.array([np.interp(x, rows[:, 0], rows[:, 1], np.nan, np.nan) for rows in runs])
    summaries = (summary(table, axis=0) for summary in (np.nanmean, np.nanmin, np.nanmax))
    return x, np.isfinite(table).sum(axis=0), *summaries
