"""What the chief publishes on the ps, so that a worker needs no flags and cannot disagree."""

import dataclasses
from typing import Any

from a3c_ps.config.registry import settings_from
from a3c_ps.config.schedules import Timeline
from a3c_ps.config.settings import Settings
from a3c_ps.errors import UsageError
from a3c_ps.version import __version__


@dataclasses.dataclass(frozen=True)
class Plan:
    run_id: str
    settings: Settings
    timeline: Timeline
    shards: int
    loads: int  # How often the run was loaded before, so that a rollback draws new streams.

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"version": __version__}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Plan":
        if values["version"] != __version__:
            raise UsageError(
                f"The cluster runs a3c_ps {values['version']}, and this task has {__version__}. "
                "Use one version for all tasks."
            )
        settings, timeline = settings_from(values["settings"]), Timeline(**values["timeline"])
        return cls(values["run_id"], settings, timeline, values["shards"], values["loads"])
