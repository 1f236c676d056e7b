"""A report as CSV."""

import csv
import io
from collections.abc import Sequence

from a3c_ps.report.finals import finals_of
from a3c_ps.report.runs import RunGroup, curves_of

# The column "game" holds the task.
_COLUMNS = ("group", "settings", "game", "measure", "axis", "x", "runs", "mean", "min", "max")


def as_csv(groups: Sequence[RunGroup]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for group, task, measure, axis, *numbers in curves_of(groups):
        for row in zip(*numbers, strict=True):
            names = group.name, group.label, _as_text(task), measure, axis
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
    for final in finals_of(groups):
        values = final.values
        summaries = {f"final_{final.measure}": (final.mean, min(values), max(values))}
        if final.ci95:
            summaries["final_ci95"] = (final.mean, *final.ci95)
        for measure, share in (("successes", final.successes), ("human_normalised", final.human)):
            if share is not None:
                summaries[f"final_{measure}"] = (share, share, share)
        for measure, three in summaries.items():
            labels = final.group.name, final.group.label, _as_text(final.task), measure, "", ""
            writer.writerow([*labels, len(values), *(f"{number:.12g}" for number in three)])
    return text.getvalue()


def _as_text(name: str) -> str:
    """Quotes a name that a spreadsheet would take for a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name
