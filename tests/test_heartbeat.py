"""Requests to stop."""

import time

from a3c_ps.errors import Exit
from a3c_ps.heartbeat import Shutdown


def test_a_signal_that_comes_twice_at_once_is_no_second_ctrl_c(monkeypatch):
    shutdown, insistent = Shutdown(), []
    for now in (5.0, 5.01, 6.0):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda now=now: now)
            shutdown.interrupt()
        insistent.append(shutdown.insistent)
    assert (shutdown.code, insistent) == (Exit.INTERRUPTED, [False, False, True])
