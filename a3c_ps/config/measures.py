"""What an agent's evaluations measure, and how they are put into words."""

from collections.abc import Mapping
from typing import Any

Row = Mapping[str, Any]


class Measure:
    """The mean score of whole games."""

    key = "mean"  # The number in an evaluation's row.
    name = "evaluation"  # In a report's CSV.
    title = "Mean score in evaluation"
    episode = "game"

    def headline(self, row: Row) -> str:
        return f"mean {row['mean']:.1f}"

    def details(self, row: Row) -> str:
        """They follow the headline."""
        interval = " (95%: {:.1f} to {:.1f})".format(*row["ci95"]) if row["ci95"] else ""
        numbers = ", ".join(f"{key} {row[key]:.1f}" for key in ("median", "std", "min", "max"))
        return f"{interval}, {numbers}; {row['capped']} hit the cap"


class PaintingError(Measure):
    key = name = "mse"
    title = "Mean squared error on held-out images"
    episode = "painting"

    def headline(self, row: Row) -> str:
        return f"mean squared error {row['mse']:.4f}"

    def details(self, row: Row) -> str:
        shuffled = row["mse_shuffled"] and f", against other targets {row['mse_shuffled']:.4f}"
        return f"{shuffled or ''}, of a blank canvas {row['mse_blank']:.4f}"
