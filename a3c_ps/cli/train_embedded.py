"""`a3c-ps train` with no cluster."""

from collections.abc import Mapping
from typing import Any

from a3c_ps.cli.display import progress_display
from a3c_ps.cli.here import open_here
from a3c_ps.cli.outcome import print_outcome
from a3c_ps.cli.quiet import divert_native_output
from a3c_ps.config.options import FolderOptions, HostOptions
from a3c_ps.errors import Exit
from a3c_ps.runs.logs import TaskLog
from a3c_ps.runtime import machine
from a3c_ps.runtime.signals import Halt


def run_embedded(given: Mapping[str, Any], where: FolderOptions, options: HostOptions) -> int:
    run = open_here(given, where, options, embedded=True)
    code: int = Exit.FINISHED
    if not run.limit_met:
        halt, task_log = Halt().catch_signals(), TaskLog(run.folder.logs, "chief-0")
        divert_native_output(task_log)
        with progress_display(run.folder, run.config.settings) as refresh:

            def each_poll() -> None:
                refresh()
                task_log.trim()

            machine.keep_freed_memory()
            with machine.importing():
                from a3c_ps.runtime.embedded import train_embedded

            code = train_embedded(run, options, halt, each_poll)
    print_outcome(run.folder)
    return code
