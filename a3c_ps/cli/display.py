"""A run's progress on stderr: one live line on a terminal, plain lines elsewhere."""

import contextlib
import sys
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
from a3c_ps.runs.progress import at_most_every, progress_line, progress_logger

_LIVE_EVERY = 0.5


@contextlib.contextmanager
def progress_display(folder: RunFolder, settings: Settings) -> Iterator[Callable[[], None]]:
    """Yields a function to call often."""
    console = Console(file=sys.stderr)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield progress_logger(folder, settings)
        return
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    def draw() -> None:
        with contextlib.suppress(OSError):  # The terminal is gone.
            live.update(_render(status.read_status(folder), settings), refresh=True)

    live.start()
    try:
        draw()
        yield at_most_every(_LIVE_EVERY, draw)
    finally:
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
