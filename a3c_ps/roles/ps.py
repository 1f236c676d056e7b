"""A ps: it serves, and watches its own variables for the moment to exit."""

import logging
from typing import NoReturn, Protocol

from a3c_ps.cluster.states import Phase
from a3c_ps.errors import Exit
from a3c_ps.roles.context import POLL_SECONDS, Context, ExitError, restart
from a3c_ps.supervisor.process import GIVE_UP

log = logging.getLogger(__name__)

_LINGER_SECONDS = 10.0  # After the end, so that every worker can learn of it.
_NOTICE_SECONDS = 20.0  # After SIGTERM, for the chief to begin its save.
_REMARK_EVERY = 60.0


class Server(Protocol):
    def numbers(self) -> dict[str, int]:
        """Returns the control variables that this ps holds."""

    def announce_leaving(self) -> None: ...


def run_ps(server: Server, context: Context) -> NoReturn:
    """Ends by raising `ExitError`."""
    clock, heartbeat = context.clock, context.heartbeat
    first_remark = min(_REMARK_EVERY, context.options.wait_timeout / 2)
    remark_at, chief_beats, saves = clock.now() + first_remark, 0, 0
    while True:
        if context.shutdown.code is not None:
            _let_chief_save(server, context)
        numbers = server.numbers()
        phase = Phase(numbers["phase"])
        if numbers["saves"] > saves:  # All else that a ps holds dies with it.
            saves = numbers["saves"]
            heartbeat.commit()
        if phase in (Phase.FINISHED, Phase.FAILED):
            _linger(context)
            raise ExitError(Exit.FINISHED if phase is Phase.FINISHED else GIVE_UP)
        if phase is Phase.RETIRED:
            clock.sleep(POLL_SECONDS)  # The chief's call that said so needs its answer.
            context.heed_shutdown()
            raise restart("")
        if numbers["leaving"]:
            context.heed_shutdown()
        if numbers["chief_beats"] > chief_beats:
            chief_beats, remark_at = numbers["chief_beats"], clock.now() + first_remark
            heartbeat.advance()
        else:
            heartbeat.waiting("the chief")
            if clock.now() >= remark_at:
                log.info("Waiting for the chief.")
                remark_at += _REMARK_EVERY
        clock.sleep(POLL_SECONDS)


def _linger(context: Context) -> None:
    deadline = context.clock.now() + _LINGER_SECONDS
    while context.clock.now() < deadline and context.shutdown.code is None:
        context.heartbeat.advance()
        context.clock.sleep(POLL_SECONDS)


def _let_chief_save(server: Server, context: Context) -> None:
    """Waits for the chief to notice, and then, once it has paused this ps, for its save."""
    server.announce_leaving()
    patience = {Phase.READY: _NOTICE_SECONDS}
    patience[Phase.PAUSED] = _NOTICE_SECONDS + context.options.stall_timeout
    if server.numbers()["phase"] in patience:
        log.info("Waiting for the chief to save.")
    started_at = context.clock.now()
    while context.clock.now() - started_at < patience.get(Phase(server.numbers()["phase"]), 0):
        context.heartbeat.advance()
        context.clock.sleep(POLL_SECONDS)
