"""A report's numbers as CSV."""

import csv
import io
from collections.abc import Sequence

from a3c_ps.reports.curves import curves_of
from a3c_ps.reports.groups import RunGroup

_COLUMNS = ("group", "settings", "game", "measure", "axis", "x", "runs", "mean", "min", "max")


def as_csv(groups: Sequence[RunGroup]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for group, game, measure, axis, *numbers in curves_of(groups):
        for row in zip(*numbers, strict=True):
            names = group.name, group.label, _as_text(game), measure, axis
            writer.writerow([*names, *(f"{number:.12g}" for number in row)])
    for group in groups:
        totals = {
            "total_steps": [run.status["steps"] for run in group.runs],
            "total_seconds": [run.status["seconds"] for run in group.runs],
            "restarts": [len(run.restarts) for run in group.runs],
        }
        for measure, values in totals.items():
            summary = len(values), f"{sum(values) / len(values):.12g}", min(values), max(values)
            writer.writerow([group.name, group.label, "", measure, "", "", *summary])
    return text.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet would take some names for formulas."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name
