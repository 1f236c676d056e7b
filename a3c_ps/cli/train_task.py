"""`a3c-ps train` as one task of a cluster."""

import contextlib
import dataclasses
import hashlib
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from a3c_ps.cluster.topology import EVALUATOR, Task
from a3c_ps.config.options import FolderOptions, HostOptions
from a3c_ps.errors import Exit
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runs.logs import TaskLog
from a3c_ps.runtime import machine
from a3c_ps.runtime.context import LeaveError
from a3c_ps.runtime.keeper import Keeper
from a3c_ps.runtime.launcher import check_port, keep_task, toucher
from a3c_ps.runtime.nursery import Nursery
from a3c_ps.runtime.signals import Halt

log = logging.getLogger(__name__)


def run_task(
    task: Task, given: Mapping[str, Any], where: FolderOptions, options: HostOptions, heartbeat: str
) -> int:
    if task.role == EVALUATOR:
        log.info("The chief evaluates, so this evaluator task has nothing to do.")
        return Exit.FINISHED
    halt, touch = Halt().catch_signals(), toucher(heartbeat)
    options = dataclasses.replace(
        options, worker_threads=options.worker_threads or machine.usable_cores()
    )
    if task.role == "chief":
        try:
            return _run_chief(task, given, where, options, halt, touch)
        except LeaveError as leave:
            return leave.code
    if task.role == "ps":
        check_port(task)
    logs = RunFolder(where.logdir).logs if where.logdir else None
    with contextlib.closing(Nursery([task.role])) as nursery:
        return keep_task(Keeper(task, options, nursery, TaskLog(logs, task.name)), halt, touch)


def _run_chief(
    task: Task,
    given: Mapping[str, Any],
    where: FolderOptions,
    options: HostOptions,
    halt: Halt,
    touch: Callable[[], None],
) -> int:
    # Only the chief's keeper needs the environments and OpenCV.
    from a3c_ps.cli.display import progress_display
    from a3c_ps.cli.outcome import print_outcome
    from a3c_ps.runtime.prepare import open_run

    def wait_for_lock(folder: RunFolder) -> int:
        log.info("Waiting for another chief to let go of %s.", folder.path)
        deadline = time.monotonic() + options.wait_timeout
        while (lock := folder.try_lock()) is None:
            touch()
            if halt.code is not None:
                raise LeaveError(halt.code)
            if time.monotonic() > deadline:
                log.error("Another chief still has %s after --wait_timeout.", folder.path)
                raise LeaveError(Exit.RESTART)
        return lock

    digest = hashlib.sha256(repr((task, sorted(given.items()))).encode()).hexdigest()
    given = {**given, "ps": len(task.ps_hosts)}
    run = open_run(given, where, wait_for_lock=wait_for_lock, command_digest=digest)
    folder = run.folder
    nursery = Nursery([task.role])
    keeper = Keeper(
        task, options, nursery, TaskLog(folder.logs, task.name), str(folder.path), run.lock
    )
    with contextlib.closing(nursery), progress_display(folder, run.config.settings) as refresh:

        def each_poll() -> None:
            refresh()
            touch()

        code = keep_task(keeper, halt, each_poll)
    if code != Exit.USAGE:
        print_outcome(folder)
    return code
