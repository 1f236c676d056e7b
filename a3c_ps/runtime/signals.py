"""A request to stop that any thread or signal handler may make, and that loops poll."""

import signal
from types import FrameType

from a3c_ps.errors import Exit


class Halt:
    def __init__(self) -> None:
        self.code: Exit | None = None
        self.reason = ""
        self.insistent = False  # Ctrl-C came again: the user will not wait for a save.

    def request(self, code: Exit, reason: str) -> None:
        if self.code is None:
            self.reason = reason
            self.code = code

    def interrupt(self) -> None:
        self._on_signal(signal.SIGINT, None)

    def catch_signals(self) -> "Halt":
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            signal.signal(signal.SIGHUP, self._on_signal)
        return self

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        interrupt = number == signal.SIGINT
        self.insistent = interrupt and self.code is not None
        self.request(
            Exit.INTERRUPTED if interrupt else Exit.TERMINATED, signal.Signals(number).name
        )
