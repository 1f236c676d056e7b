"""`a3c-ps train` as one task of a cluster."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

from a3c_ps.cluster.topology import EVALUATOR, Task
from a3c_ps.config.options import FolderOptions, HostOptions
from a3c_ps.errors import Exit
from a3c_ps.runs.folder import FolderLock, RunFolder
from a3c_ps.supervisor import host
from a3c_ps.supervisor.fork_server import ForkServer
from a3c_ps.supervisor.heartbeat import Clock, Shutdown
from a3c_ps.supervisor.launcher import Launcher, check_port, toucher

log = logging.getLogger(__name__)


def run_task(
    task: Task, given: Mapping[str, Any], where: FolderOptions, options: HostOptions, heartbeat: str
) -> int:
    if task.role == EVALUATOR:
        log.info("The chief evaluates, so this evaluator task has nothing to do.")
        return Exit.FINISHED
    shutdown, touch = Shutdown().catch_signals(), toucher(heartbeat)
    options = dataclasses.replace(
        options, worker_threads=options.worker_threads or host.usable_cores()
    )
    with Clock() as clock:
        if task.role == "chief":
            return _run_chief(task, given, where, options, shutdown, clock, touch)
        if task.role == "ps":
            check_port(task)
        folder = RunFolder(where.logdir) if where.logdir else None
        with contextlib.closing(ForkServer([task.role])) as starter:
            return Launcher(options, starter, clock, shutdown, touch).run_task(task, folder)


def _run_chief(
    task: Task,
    given: Mapping[str, Any],
    where: FolderOptions,
    options: HostOptions,
    shutdown: Shutdown,
    clock: Clock,
    touch: Callable[[], None],
) -> int:
    # Only the chief's supervisor needs the environments and OpenCV.
    from a3c_ps.cli.display import progress_display
    from a3c_ps.cli.outcome import print_outcome
    from a3c_ps.roles.context import ExitError
    from a3c_ps.runtime.prepare import open_run

    def wait_for_lock(folder: RunFolder) -> FolderLock:
        log.info("Waiting for another chief to let go of %s.", folder.path)
        deadline = clock.now() + options.wait_timeout
        while (lock := folder.try_lock()) is None:
            touch()
            if shutdown.code is not None:
                raise ExitError(shutdown.code)
            if clock.now() > deadline:
                log.error("Another chief still has %s after --wait_timeout.", folder.path)
                raise ExitError(Exit.RESTART)
        return lock

    given = {**given, "ps": len(task.ps_hosts)}
    try:
        run = open_run(given, where, wait_for_lock=wait_for_lock, by_scheduler=True)
    except ExitError as ending:
        return ending.code
    starter = ForkServer([task.role], run.lock)
    with contextlib.closing(starter), progress_display(run.folder, run.config.settings) as refresh:

        def each_poll() -> None:
            refresh()
            touch()

        code = Launcher(options, starter, clock, shutdown, each_poll).run_task(task, run.folder)
    if code != Exit.USAGE:
        print_outcome(run.folder)
    return code
