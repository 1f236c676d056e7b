"""A ps's life: serve, and watch its own variables for the moment to go."""

import logging
import time
from typing import NoReturn

from a3c_ps.cluster.server import ParameterServer
from a3c_ps.cluster.states import Phase
from a3c_ps.cluster.topology import Task
from a3c_ps.errors import Exit
from a3c_ps.runtime import machine
from a3c_ps.runtime.context import GIVE_UP, POLL_SECONDS, Context, LeaveError, restart

log = logging.getLogger(__name__)

_LINGER_SECONDS = 10.0  # After the end, so that every worker can learn of it.
_SAVE_SECONDS = 20.0  # After SIGTERM, for the chief to save. Kubernetes grants 30.
_REMARK_EVERY = 60.0


def run_ps(task: Task, context: Context) -> NoReturn:
    """Ends by raising: `LeaveError` tells how."""
    server = ParameterServer(task, machine.identity(), machine.usable_cores())
    halt, beats = context.halt, 0
    first_remark = min(_REMARK_EVERY, context.options.wait_timeout / 2)
    remark_at = time.monotonic() + first_remark
    while True:
        numbers = server.numbers()
        phase = Phase(numbers["phase"])
        if phase in (Phase.FINISHED, Phase.FAILED):
            _linger(context)
            raise LeaveError(Exit.FINISHED if phase is Phase.FINISHED else GIVE_UP)
        if halt.code is not None:
            if phase in (Phase.READY, Phase.SEALED) and not _let_chief_save(server, context):
                continue
            raise LeaveError(halt.code)
        if phase is Phase.RETIRED:
            time.sleep(POLL_SECONDS)  # The chief's call that said so needs its answer.
            raise restart("")
        if numbers["chief_beats"] > beats:
            beats, remark_at = numbers["chief_beats"], time.monotonic() + first_remark
            context.pulse.advance()
        else:
            context.pulse.waiting("the chief")
            if time.monotonic() >= remark_at:
                log.info("Waiting for the chief.")
                remark_at += _REMARK_EVERY
        time.sleep(POLL_SECONDS)


def _linger(context: Context) -> None:
    deadline = time.monotonic() + _LINGER_SECONDS
    while time.monotonic() < deadline and context.halt.code is None:
        context.pulse.advance()
        time.sleep(POLL_SECONDS)


def _let_chief_save(server: ParameterServer, context: Context) -> bool:
    """False if the run ended instead."""
    log.info("Waiting up to %g s for the chief to save.", _SAVE_SECONDS)
    server.announce_leaving()
    deadline = time.monotonic() + _SAVE_SECONDS
    phase = Phase.READY
    while phase in (Phase.READY, Phase.SEALED) and time.monotonic() < deadline:
        context.pulse.advance()
        phase = Phase(server.numbers()["phase"])
        time.sleep(POLL_SECONDS)
    return phase not in (Phase.FINISHED, Phase.FAILED)
