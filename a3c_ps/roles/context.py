"""What every role knows of its own process, and what the chief publishes for the workers."""

import dataclasses
import enum
import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from a3c_ps.config.options import HostOptions
from a3c_ps.config.registry import settings_from
from a3c_ps.config.schedules import Timeline
from a3c_ps.config.settings import Settings
from a3c_ps.errors import Exit, UsageError
from a3c_ps.supervisor import host
from a3c_ps.supervisor.heartbeat import Clock, Heartbeat, Shutdown
from a3c_ps.version import __version__

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
_FIRST_REMARK = 15.0  # Tasks that start together are up within this many seconds.
_REMARK_EVERY = 60.0


class Stream(enum.IntEnum):
    """Keeps the random streams of a run's parts apart."""

    FIRST_WEIGHTS = 0
    WORKER = 1
    EVALUATION = 2


def evaluation_random(seed: int, steps: int) -> np.random.Generator:
    return np.random.default_rng([seed, Stream.EVALUATION, steps])


class ExitError(Exception):
    """Ends a task from any depth, with an exit code."""

    def __init__(self, code: int, reason: str = "") -> None:
        super().__init__(reason)
        self.code = code


def restart(reason: str) -> ExitError:
    return ExitError(Exit.RESTART, reason)


def _start_thread(function: Callable[[], None]) -> None:
    threading.Thread(target=function, daemon=True).start()


@dataclasses.dataclass(frozen=True)
class Context:
    """All that a role takes from its process, so that a simulation can stand in for it."""

    options: HostOptions
    heartbeat: Heartbeat
    shutdown: Shutdown
    clock: Clock
    identity: dict[str, Any] = dataclasses.field(default_factory=host.identity)
    start_thread: Callable[[Callable[[], None]], None] = _start_thread

    def wait(self, obstacle: Callable[[], str | None]) -> None:
        """Polls until `obstacle` names nothing to wait for. The supervisor holds the deadline."""
        remark_at = self.clock.now() + min(_FIRST_REMARK, self.options.wait_timeout / 2)
        while awaited := obstacle():
            self.heed_shutdown()
            self.heartbeat.waiting(awaited)
            if self.clock.now() >= remark_at:
                log.info("Waiting for %s.", awaited)
                remark_at += _REMARK_EVERY
            self.clock.sleep(POLL_SECONDS)
        self.heartbeat.waiting("")

    def heed_shutdown(self) -> None:
        if self.shutdown.code is not None:
            raise ExitError(self.shutdown.code)


@dataclasses.dataclass(frozen=True)
class PublishedConfig:
    """What the chief puts on the ps, so that a worker needs no flags and cannot disagree."""

    run_id: str
    settings: Settings
    timeline: Timeline
    shards: int
    loads: int  # How often the run was loaded before, so that a rollback draws new streams.

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"version": __version__}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "PublishedConfig":
        if values["version"] != __version__:
            raise UsageError(
                f"The cluster runs a3c_ps {values['version']}, and this task has {__version__}. "
                "Use one version for all tasks."
            )
        settings, timeline = settings_from(values["settings"]), Timeline(**values["timeline"])
        return cls(values["run_id"], settings, timeline, values["shards"], values["loads"])
