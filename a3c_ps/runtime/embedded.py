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
from a3c_ps.errors import Exit, describe_crash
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
    run: Run, options: HostOptions, halt: Halt, each_poll: Callable[[], None]
) -> int:
    """Returns the run's exit code. A worker's error ends the run, after a save."""
    count = run.config.settings.workers or 1
    options = dataclasses.replace(options, threads=options.threads or machine.share_of_cores(count))
    gpus = [options.gpu_of(index) for index in range(count)]
    device_of = devices.use_gpus(gpus, options.gpu_memory_fraction)
    devices.use_threads(options.threads, count + 1)
    home, context = LocalHome(), Context(options, Pulse(), halt)
    code: int = Exit.FAILED

    def spawn(name: str, life: Callable[[Control], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                life(Control(home, name))
            except LeaveError:
                pass
            except (Exception, SystemExit) as error:
                TaskLog(run.folder.logs, name).write(traceback.format_exc())
                cause = describe_crash(error)
                log.error("%s: %s", name, cause)
                halt.request(Exit.FAILED, f"{name}: {cause}")

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def supervise(control: Control) -> None:
        nonlocal code
        with tf.device(device_of[None]):
            chief = Chief(control, context, run.folder)
            for index, gpu in enumerate(gpus):
                work = functools.partial(
                    run_worker, context=context, index=index, device=device_of[gpu]
                )
                spawn(f"worker-{index}", work)
            try:
                chief.run()
            except LeaveError as leave:
                if str(leave):
                    log.error("%s", leave)
                code = Exit.FAILED if leave.code == GIVE_UP else leave.code

    chief = spawn("chief-0", supervise)
    while chief.is_alive() and not halt.insistent:
        each_poll()
        time.sleep(POLL_SECONDS)
    if code == Exit.FAILED and halt.code is Exit.FAILED:
        status.write_status(run.folder, status.FAILED, reason=halt.reason)
    return Exit.INTERRUPTED if chief.is_alive() else code
