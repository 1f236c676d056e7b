"""A run's progress in words."""

import datetime
import math
from typing import Any

from a3c_ps.config.settings import Settings


def progress_line(row: dict[str, Any], settings: Settings, running: bool = True) -> str:
    limit = f"/{settings.max_steps:,}" if settings.max_steps else ""
    score = "no score yet" if row["score"] is None else f"score {row['score']:.1f}"
    parts = [f"{row['steps']:,}{limit} steps", score]
    if not running:
        return " | ".join(parts)
    parts += [f"{row['steps_per_second']:,.0f}/s", f"workers {row['workers']}"]
    if (lag := row.get("policy_lag", row.get("staleness"))) is not None:
        parts.append(f"lag {lag:.1f}")
    left = settings.max_seconds - row["seconds"] if settings.max_seconds else math.inf
    if settings.max_steps and row["steps_per_second"]:
        left = min(left, (settings.max_steps - row["steps"]) / row["steps_per_second"])
    if 0 < left < 1e9:
        parts.append(f"{duration(left)} left")
    return " | ".join(parts)


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
