"""Lets slow code show that it is still moving, without knowing who watches it.

Environments, checkpoint files and evaluations call `beat`. The role that runs them listens, and
passes the news on to its supervisor and to the chief. Each thread has listeners of its own.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

# A listener is told whether an environment is about to step. It may raise, to end the work.
Listener = Callable[[bool], None]

_listeners = contextvars.ContextVar[tuple[Listener, ...]]("listeners", default=())


def beat(stepping: bool = False) -> None:
    """Says that a piece of work is done, and with `stepping` that an environment steps next."""
    for listener in _listeners.get():
        listener(stepping)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
