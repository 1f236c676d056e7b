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
from a3c_ps.supervisor import host
from a3c_ps.supervisor.heartbeat import Shutdown


def run_embedded(given: Mapping[str, Any], where: FolderOptions, options: HostOptions) -> int:
    run = open_here(given, where, options, embedded=True)
    code: int = Exit.FINISHED
    if not run.limit_met:
        shutdown, task_log = Shutdown().catch_signals(), TaskLog(run.folder, "chief-0")
        divert_native_output(task_log)
        with progress_display(run.folder, run.config.settings) as refresh:

            def each_poll() -> None:
                refresh()
                task_log.trim()

            host.keep_freed_memory()
            with host.importing():
                from a3c_ps.roles.embedded import train_embedded

            code = train_embedded(run, options, shutdown, each_poll)
    print_outcome(run.folder)
    return code
