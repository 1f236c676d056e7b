"""Finds runs, and sorts them into groups that differ only in their seeds."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from a3c_ps.config.fields import values_of
from a3c_ps.config.settings import ChiefSettings, Settings
from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import UsageError
from a3c_ps.runs import rows, status
from a3c_ps.runs.folder import RunFolder

_DEPTHS = ("*", "*/*", "*/*/*")
# These change no learning curve.
_UNGROUPED = {"seed", *values_of(ChiefSettings(), ChiefSettings)}


class Run:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.name = str(path)
        self.settings: Settings = self.folder.require_config().settings
        self.flags = values_of(self.settings, type(self.settings))
        self.status = status.current_status(self.folder)

    @functools.cached_property
    def metrics(self) -> list[dict[str, Any]]:
        return list(rows.read_rows(self.folder.metrics))

    @functools.cached_property
    def evals(self) -> list[dict[str, Any]]:
        key = self.settings.measure.key
        return [row for row in rows.read_rows(self.folder.evals) if key in row]

    @functools.cached_property
    def restarts(self) -> list[dict[str, Any]]:
        """The events at which a task, or the whole run, started again."""
        kinds = ("load", "adopt", "rejoin")
        events = rows.read_rows(self.folder.events)
        return [row for row in events if row["event"] in kinds and "steps" in row][1:]


@dataclasses.dataclass(frozen=True)
class RunGroup:
    name: str  # A letter.
    label: str  # The flags that tell it from the other groups.
    runs: Sequence[Run]


def find_runs(paths: Sequence[str]) -> list[Run]:
    """A path names a run, a folder with runs in it, or several of those with commas between."""
    found: dict[Path, Path] = {}
    for text in paths:
        for part in [text] if RunFolder(text).path.exists() else filter(None, text.split(",")):
            path = expand_path(part.strip())
            below = (
                p.parent for depth in _DEPTHS for p in sorted(path.glob(f"{depth}/checkpoints"))
            )
            runs = [path] if (path / "config.json").exists() else list(below)
            runs = [each for each in runs if (each / "config.json").exists()]
            if not runs:
                raise UsageError(f"{path} holds no run. Give the --logdir that training printed.")
            found |= {each.resolve(): each for each in runs}
    return [Run(path) for path in found.values()]


def differing_flags(runs: Sequence[Run]) -> list[str]:
    """Those that two runs both have, with different values."""
    names = {name: None for run in runs for name in run.flags}
    return [n for n in names if len({str(run.flags[n]) for run in runs if n in run.flags}) > 1]


def group_runs(runs: Sequence[Run]) -> list[RunGroup]:
    by_flags: dict[str, list[Run]] = {}
    for run in runs:
        key = {name: value for name, value in run.flags.items() if name not in _UNGROUPED}
        by_flags.setdefault(json.dumps(key, sort_keys=True), []).append(run)
    groups = []
    for number, members in enumerate(by_flags.values()):
        first = members[0].flags
        # Another agent, preset or environment brings many other defaults along.
        family = [
            r for r in runs if all(r.flags[k] == first[k] for k in ("agent", "preset", "env"))
        ]
        names = ["agent", "env", *["preset"] * (first["preset"] != "default")]
        names += [name for name in differing_flags(family) if name not in _UNGROUPED]
        label = " ".join(f"{name}={shown(first[name]) or 'none'}" for name in names)
        letter = chr(ord("A") + number % 26) + str(number // 26 or "")
        groups.append(RunGroup(letter, label, members))
    return groups


def shown(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
