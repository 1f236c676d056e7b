"""What every role needs to know about its own process."""

import dataclasses
import enum
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from a3c_ps.config.options import HostOptions
from a3c_ps.errors import Exit
from a3c_ps.runtime.pulse import Pulse
from a3c_ps.runtime.signals import Halt

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
HEALTHY_SECONDS = 30.0  # Of work, after which a task's earlier crashes are forgiven.
_FIRST_REMARK = 15.0  # Tasks that start together are up within this many seconds.
_REMARK_EVERY = 60.0

GIVE_UP = 76  # A task's process tells its keeper: exit 1, and do not start me again.


class Stream(enum.IntEnum):
    """Keeps the random streams of a run's parts apart."""

    FIRST_WEIGHTS = 0
    WORKER = 1
    EVALUATION = 2


def evaluation_random(seed: int, steps: int) -> "np.random.Generator":
    import numpy as np  # Not above: keepers import this module, and stay light.

    return np.random.default_rng([seed, Stream.EVALUATION, steps])


class LeaveError(Exception):
    """Ends a task from any depth, with an exit code."""

    def __init__(self, code: int, reason: str = "") -> None:
        super().__init__(reason)
        self.code = code


@dataclasses.dataclass(frozen=True)
class Context:
    options: HostOptions
    pulse: Pulse
    halt: Halt

    def wait(self, obstacle: Callable[[], str | None]) -> None:
        """Polls until `obstacle` names nothing to wait for. The keeper holds the deadline."""
        remark_at = time.monotonic() + min(_FIRST_REMARK, self.options.wait_timeout / 2)
        while awaited := obstacle():
            if self.halt.code is not None:
                raise LeaveError(self.halt.code)
            self.pulse.waiting(awaited)
            if time.monotonic() >= remark_at:
                log.info("Waiting for %s.", awaited)
                remark_at += _REMARK_EVERY
            time.sleep(POLL_SECONDS)
        self.pulse.waiting("")


def restart(reason: str) -> LeaveError:
    return LeaveError(Exit.RESTART, reason)
