"""Training in one process: the same chief and agent, with workers as threads and no socket."""

import dataclasses
import functools
import logging
import threading
import time
import traceback
from collections.abc import Callable

import tensorflow as tf

from a3c_ps.cluster.control import Control
from a3c_ps.cluster.home import LocalHome
from a3c_ps.config.options import HostOptions
from a3c_ps.errors import Exit, UsageError, describe_crash
from a3c_ps.runs import status
from a3c_ps.runs.folder import Run
from a3c_ps.runs.logs import TaskLog
from a3c_ps.runtime import devices, machine
from a3c_ps.runtime.chief import Chief
from a3c_ps.runtime.context import GIVE_UP, POLL_SECONDS, Context, LeaveError
from a3c_ps.runtime.pulse import Pulse
from a3c_ps.runtime.signals import Halt
from a3c_ps.runtime.worker import run_worker

log = logging.getLogger(__name__)


def train_embedded(
    run: Run, options: HostOptions, halt: Halt, each_poll: Callable[[], None], tidy: bool = False
) -> int:
    """Returns the run's exit code. A worker's error ends the run, after a save.

    With `tidy`, for a process that lives on, it waits until the workers' threads have ended. They
    are then not pinned, since a library's pool that one of them started would stay so.
    """
    count = run.config.settings.workers or 1
    options = dataclasses.replace(
        options, worker_threads=options.worker_threads or machine.share_of_cores(count)
    )
    gpus = [options.gpu_of(index) for index in range(count)]
    device_of = devices.use_gpus(gpus, options.gpu_memory_fraction)
    devices.use_threads(options.worker_threads, count + 1)
    cores = machine.deal_cores(count, options.worker_threads)
    home, context = LocalHome(), Context(options, Pulse(), halt)
    code: int = Exit.FAILED
    threads: list[threading.Thread] = []
    refusals: list[UsageError] = []

    def spawn(name: str, life: Callable[[Control], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                life(Control(home, name))
            except LeaveError:
                pass
            except (Exception, SystemExit) as error:
                TaskLog(run.folder.logs, name).write(traceback.format_exc())
                cause = describe_crash(error)
                if isinstance(error, UsageError) and name == "chief-0":
                    refusals.append(error)
                else:
                    log.error("%s: %s", name, cause)
                halt.request(Exit.FAILED, f"{name}: {cause}")

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        threads.append(thread)
        return thread

    def work(index: int, control: Control) -> None:
        if options.pin_workers and not tidy:
            machine.keep_to(cores[index])
        run_worker(control, context, index, device_of[gpus[index]])

    def supervise(control: Control) -> None:
        nonlocal code
        with tf.device(device_of[None]):
            chief = Chief(control, context, run.folder)
            for index in range(count):
                spawn(f"worker-{index}", functools.partial(work, index))
            try:
                chief.run()
            except LeaveError as leave:
                if str(leave):
                    log.error("%s", leave)
                code = Exit.FAILED if leave.code == GIVE_UP else leave.code

    chief = spawn("chief-0", supervise)
    while chief.is_alive() and not halt.insistent:
        try:
            each_poll()
            time.sleep(POLL_SECONDS)
        except KeyboardInterrupt:  # Where no handler has taken the signal.
            halt.interrupt()
    if code == Exit.FAILED and halt.code is Exit.FAILED:
        status.write_status(run.folder, status.FAILED, reason=halt.reason)
    if refusals:
        raise refusals[0]
    if halt.insistent and chief.is_alive():
        return Exit.INTERRUPTED
    halt.request(Exit.FINISHED, "")
    for thread in threads if tidy else ():
        thread.join(options.stall_timeout)
    if not any(thread.is_alive() for thread in threads):
        context.pulse.close()
    return code
