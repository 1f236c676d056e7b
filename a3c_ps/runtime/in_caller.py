"""Embedded training within someone else's program, which goes on afterwards."""

import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from a3c_ps.config.options import FolderOptions, HostOptions
from a3c_ps.errors import Exit
from a3c_ps.runs import status
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runs.progress import progress_line
from a3c_ps.runtime.memory import check_this_host
from a3c_ps.runtime.prepare import open_run
from a3c_ps.runtime.signals import Halt

log = logging.getLogger(__name__)

_LINE_EVERY = 10.0


def train_in_caller(
    given: Mapping[str, Any], where: FolderOptions, options: HostOptions
) -> tuple[RunFolder, int]:
    """Returns the exit code that `a3c-ps train` would have. It leaves signals alone."""
    run = open_run(given, where, lambda settings: check_this_host(settings, processes=1))
    due = time.monotonic() + _LINE_EVERY

    def each_poll() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LINE_EVERY
            row = status.read_status(run.folder)["metrics"]
            log.info("%s", progress_line(row, run.config.settings))

    try:
        if run.limit_met:
            return run.folder, Exit.FINISHED
        from a3c_ps.runtime.embedded import train_embedded

        return run.folder, train_embedded(run, options, Halt(), each_poll, tidy=True)
    finally:
        os.close(run.lock)
