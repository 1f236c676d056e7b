"""Runs keepers until the end: a whole cluster on this host, or one task of a cluster."""

import contextlib
import dataclasses
import logging
import random
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from a3c_ps.cluster.topology import ROLES, Task, split_address
from a3c_ps.config.options import HostOptions
from a3c_ps.errors import Exit, UsageError
from a3c_ps.runs import status
from a3c_ps.runs.folder import Run
from a3c_ps.runs.logs import TaskLog
from a3c_ps.runtime import machine
from a3c_ps.runtime.keeper import Keeper
from a3c_ps.runtime.nursery import Nursery
from a3c_ps.runtime.signals import Halt

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 25.0  # To save after a signal. Kubernetes grants 30.
_PORTS = range(20_000, 30_000)  # Below the ephemeral range, which a client could take a port from.


def launch(run: Run, options: HostOptions, halt: Halt, each_poll: Callable[[], None]) -> int:
    """Starts ps, chief and workers as processes, and returns the run's exit code."""
    settings, folder = run.config.settings, run.folder
    workers = settings.workers or 1
    options = dataclasses.replace(
        options, worker_threads=options.worker_threads or machine.share_of_cores(workers)
    )
    hosts = tuple(f"127.0.0.1:{port}" for port in free_ports(settings.ps))
    nursery = Nursery(ROLES)
    cores = machine.deal_cores(workers, options.worker_threads)

    def keepers_of(role: str, count: int) -> list[Keeper]:
        tasks = [Task(role, index, hosts) for index in range(count)]
        return [
            Keeper(
                task,
                options,
                nursery,
                TaskLog(folder.logs, task.name),
                str(folder.path),
                run.lock,
                outermost=True,
                cores=cores[task.index] if role == "worker" and options.pin_workers else (),
            )
            for task in tasks
        ]

    (chief,) = keepers_of("chief", 1)
    servers, learners = keepers_of("ps", settings.ps), keepers_of("worker", workers)
    keepers = [*servers, chief, *learners]
    try:
        failed = None
        while chief.outcome is None and halt.code is None and failed is None:
            _poll(keepers, each_poll)
            failed = next((keeper for keeper in keepers if keeper.outcome), None)
        for keeper in learners:
            keeper.kill()
        _let_go(chief, halt, each_poll)
    finally:
        for keeper in keepers:
            keeper.kill()
        nursery.close()
    if chief.outcome == Exit.FINISHED:
        return Exit.FINISHED
    if failed:
        if status.read_status(folder)["state"] != status.FAILED:
            status.write_status(
                folder, status.FAILED, reason=f"{failed.task.name}: {failed.last_message}"
            )
        return Exit.USAGE if failed.outcome == Exit.USAGE else Exit.FAILED
    if chief.outcome == Exit.FAILED:
        return Exit.FAILED
    status.write_status(folder, status.INTERRUPTED, reason=halt.reason)
    return halt.code or Exit.FAILED


def keep_task(keeper: Keeper, halt: Halt, each_poll: Callable[[], None]) -> int:
    """Keeps one task of a cluster that someone else lays out, and returns its exit code."""
    try:
        while keeper.outcome is None and halt.code is None:
            _poll([keeper], each_poll)
        _let_go(keeper, halt, each_poll)
    finally:
        keeper.kill()
    if halt.code is not None and keeper.outcome not in (Exit.FINISHED, Exit.FAILED):
        return halt.code
    return keeper.outcome or Exit.FINISHED


def check_port(task: Task) -> None:
    """TensorFlow's own complaint about a taken port does not name it."""
    _, port = split_address(task.ps_hosts[task.index])
    if problem := _why_taken(port):
        raise UsageError(
            f"ps {task.index} cannot listen on port {port}: {problem}. Choose another."
        )


def toucher(path: str) -> Callable[[], None]:
    """Returns a function that keeps a liveness probe's file fresh."""
    due = 0.0

    def touch() -> None:
        nonlocal due
        if path and time.monotonic() >= due:
            due = time.monotonic() + 2
            with contextlib.suppress(OSError):
                Path(path).touch()

    return touch


def _poll(keepers: Sequence[Keeper], each_poll: Callable[[], None]) -> None:
    for keeper in keepers:
        keeper.poll()
    each_poll()
    time.sleep(_POLL_SECONDS)


def _let_go(keeper: Keeper, halt: Halt, each_poll: Callable[[], None]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS

    def poll_while(condition: Callable[[], bool]) -> None:
        while condition() and not halt.insistent and time.monotonic() < deadline:
            _poll([keeper], each_poll)

    # The ps may hold updates that only the chief's next process can save.
    poll_while(lambda: keeper.task.role == "chief" and keeper.is_coming_back)
    keeper.terminate()
    poll_while(lambda: keeper.outcome is None)
    if keeper.outcome is None:
        log.warning("%s was ended before it could save.", keeper.task.name)


def free_ports(count: int) -> list[int]:
    candidates = random.SystemRandom().sample(_PORTS, len(_PORTS))
    free = (port for port in candidates if not _why_taken(port))
    return [next(free) for _ in range(count)]


def _why_taken(port: int) -> str | None:
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("", port))
    except OSError as error:
        return str(error.strerror).lower()
    return None
