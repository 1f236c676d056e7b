"""Embedded training within someone else's program, which goes on afterwards."""

import os
from collections.abc import Mapping
from typing import Any

from a3c_ps.config.options import FolderOptions, HostOptions
from a3c_ps.errors import Exit
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runs.progress import progress_logger
from a3c_ps.runtime.memory import check_this_host
from a3c_ps.runtime.prepare import open_run
from a3c_ps.runtime.signals import Halt


def train_in_caller(
    given: Mapping[str, Any], where: FolderOptions, options: HostOptions
) -> tuple[RunFolder, int]:
    """Returns the exit code that `a3c-ps train` would have. It leaves signals alone."""
    run = open_run(given, where, check_this_host)
    try:
        if run.limit_met:
            return run.folder, Exit.FINISHED
        from a3c_ps.runtime.embedded import train_embedded

        each_poll = progress_logger(run.folder, run.config.settings)
        return run.folder, train_embedded(run, options, Halt(), each_poll, tidy=True)
    finally:
        os.close(run.lock)
