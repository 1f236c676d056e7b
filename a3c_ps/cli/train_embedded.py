"""`a3c-ps train` with no cluster."""

from collections.abc import Mapping
from typing import Any

from a3c_ps.cli.display import progress_display
from a3c_ps.cli.gpus import check_gpus
from a3c_ps.cli.outcome import print_outcome
from a3c_ps.cli.quiet import divert_native_output
from a3c_ps.config.options import FolderOptions, HostOptions
from a3c_ps.config.settings import Settings
from a3c_ps.errors import Exit
from a3c_ps.runs.logs import TaskLog
from a3c_ps.runtime.memory import check_this_host
from a3c_ps.runtime.prepare import open_run
from a3c_ps.runtime.signals import Halt


def run_embedded(given: Mapping[str, Any], where: FolderOptions, options: HostOptions) -> int:
    def check(settings: Settings) -> None:
        check_this_host(settings, processes=1)
        check_gpus(options)

    run = open_run(given, where, check)
    code: int = Exit.FINISHED
    if not run.limit_met:
        halt, task_log = Halt().catch_signals(), TaskLog(run.folder.logs, "chief-0")
        divert_native_output(task_log)
        with progress_display(run.folder, run.config.settings) as refresh:

            def each_poll() -> None:
                refresh()
                task_log.trim()

            refresh()
            from a3c_ps.runtime.embedded import train_embedded

            code = train_embedded(run, options, halt, each_poll)
    print_outcome(run.folder)
    return code
