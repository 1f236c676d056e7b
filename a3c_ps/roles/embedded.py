"""Training in one process: the same chief and agent, with workers as threads and no socket."""

import contextlib
import dataclasses
import functools
import logging
import threading
import time
import traceback
from collections.abc import Callable

import tensorflow as tf

from a3c_ps import host
from a3c_ps.config.options import HostOptions
from a3c_ps.errors import GIVE_UP, Exit, ExitError, UsageError, describe_crash
from a3c_ps.heartbeat import CLOSE_SECONDS, Clock, Heartbeat, Shutdown
from a3c_ps.ps.backends import LocalBackend
from a3c_ps.ps.control import Control
from a3c_ps.roles.chief import Chief
from a3c_ps.roles.task import POLL_SECONDS, Context
from a3c_ps.roles.worker import run_worker
from a3c_ps.rundir import status
from a3c_ps.rundir.folder import Run, TaskLog

log = logging.getLogger(__name__)


def train_embedded(
    run: Run,
    options: HostOptions,
    shutdown: Shutdown,
    each_poll: Callable[[], None],
    tidy: bool = False,
) -> int:
    """Returns the run's exit code. A worker's error ends the run, after a save.

    With `tidy`, for a process that lives on, it waits longer for the workers' threads to end. They
    are then not pinned, since a library's pool that one of them started would stay so.
    """
    count = run.config.settings.workers or 1
    options = dataclasses.replace(
        options, worker_threads=options.worker_threads or host.share_of_cores(count)
    )
    gpus = [options.gpu_of(index) for index in range(count)]
    device_of = host.use_gpus(gpus, options.gpu_memory_fraction)
    host.use_threads(options.worker_threads, count + 1)
    cores = host.assign_cores(count, options.worker_threads)
    backend, context = LocalBackend(), Context(options, Heartbeat(), shutdown, Clock())
    code: int = Exit.FAILED
    threads: list[threading.Thread] = []
    refusals: list[UsageError] = []

    def spawn(name: str, role: Callable[[Control], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                role(Control(backend, name))
            except ExitError:
                pass
            except (Exception, SystemExit) as error:
                with contextlib.closing(TaskLog(run.folder, name)) as task_log:
                    task_log.write(traceback.format_exc().encode(errors="replace"))
                cause = describe_crash(error)
                if isinstance(error, UsageError) and name == "chief-0":
                    refusals.append(error)
                else:
                    log.error("%s: %s", name, cause)
                shutdown.request(Exit.FAILED, f"{name}: {cause}")

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        threads.append(thread)
        return thread

    def work(index: int, control: Control) -> None:
        if options.pin_workers and not tidy:
            host.pin_to_cores(cores[index])
        run_worker(control, context, index, tf.device(device_of[gpus[index]]))

    def supervise(control: Control) -> None:
        nonlocal code
        with tf.device(device_of[None]):
            try:
                chief = Chief(control, context, run.folder)
                for index in range(count):
                    spawn(f"worker-{index}", functools.partial(work, index))
                chief.run()
            except ExitError as ending:
                if str(ending):
                    log.error("%s", ending)
                code = Exit.FAILED if ending.code == GIVE_UP else ending.code

    with context.clock:
        chief = spawn("chief-0", supervise)
        while chief.is_alive() and not shutdown.insistent:
            try:
                each_poll()
                context.clock.sleep(POLL_SECONDS)
            except KeyboardInterrupt:  # Where no handler has taken the signal.
                shutdown.interrupt()
    has_reason = status.read_status(run.folder)["state"] == status.FAILED
    if code == Exit.FAILED and shutdown.code is Exit.FAILED and not has_reason:
        status.write_status(run.folder, status.FAILED, reason=shutdown.reason)
    if code in (Exit.INTERRUPTED, Exit.TERMINATED):  # The signal may have come during the start.
        status.write_status(run.folder, status.INTERRUPTED, reason=shutdown.reason)
    if code == Exit.FINISHED:
        run.folder.forget_stop_request()
    if shutdown.insistent and chief.is_alive():
        return Exit.INTERRUPTED
    shutdown.request(Exit.FINISHED, "")
    deadline = time.monotonic() + (options.stall_timeout if tidy else CLOSE_SECONDS)
    for thread in threads:  # They close their environments.
        while thread.is_alive() and not shutdown.insistent and time.monotonic() < deadline:
            thread.join(POLL_SECONDS)
    if refusals:
        raise refusals[0]
    return code
