"""A run's progress on stderr: one live line on a terminal, plain lines elsewhere."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from a3c_ps.config.settings import Settings
from a3c_ps.runs import status
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runs.progress import progress_line

log = logging.getLogger(__name__)

_LIVE_EVERY = 0.5
_PLAIN_EVERY = 10.0


@contextlib.contextmanager
def progress_display(folder: RunFolder, settings: Settings) -> Iterator[Callable[[], None]]:
    """Yields a function to call often."""
    console = Console(file=sys.stderr)
    live = None
    if sys.stderr.isatty() and console.is_interactive:
        live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        live.start()
    due = time.monotonic() + (0 if live else _PLAIN_EVERY)

    def refresh() -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        due = time.monotonic() + (_LIVE_EVERY if live else _PLAIN_EVERY)
        current = status.read_status(folder)
        if live:
            with contextlib.suppress(OSError):  # The terminal is gone.
                live.update(_render(current, settings), refresh=True)
        elif current["state"] == status.RUNNING and current["metrics"]["steps_per_second"]:
            log.info("%s", progress_line(current["metrics"], settings))

    try:
        yield refresh
    finally:
        if live:
            with contextlib.suppress(OSError):
                live.stop()


def _render(current: dict[str, Any], settings: Settings) -> Table:
    row = current["metrics"]
    limits = [(row["steps"], settings.max_steps), (row["seconds"], settings.max_seconds)]
    share = max((done / limit for done, limit in limits if limit), default=0)
    state = "finishing" if current["state"] == status.FINISHED else current["state"]
    text = progress_line(row, settings) if state == status.RUNNING else f"{state}..."
    grid = Table.grid()
    grid.add_row(ProgressBar(total=1, completed=share, width=78))
    grid.add_row(Text(text, no_wrap=True))
    return grid
