"""One life of one cluster task: the process that a keeper starts.

Tasks are crash-only. TensorFlow cannot safely connect twice in a process, so after any trouble with
the store this process ends, and its keeper starts a new one.
"""

import contextlib
import faulthandler
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from a3c_ps.cluster.states import ReplacedError, StoreError
from a3c_ps.cluster.topology import Task, why_unreachable
from a3c_ps.errors import Exit, UsageError, describe_crash
from a3c_ps.runs import status
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runtime import machine
from a3c_ps.runtime.context import GIVE_UP, Context, LeaveError
from a3c_ps.runtime.nursery import die_with_parent
from a3c_ps.runtime.orders import Orders
from a3c_ps.runtime.pulse import Pulse
from a3c_ps.runtime.signals import Halt

if TYPE_CHECKING:
    from a3c_ps.cluster.control import Control

log = logging.getLogger("a3c_ps")

_FAREWELL_SECONDS = 60.0


def main(encoded_orders: str, descriptors: Sequence[int]) -> NoReturn:
    """The descriptors: the pulse, a pipe to the keeper, and any that need only stay open."""
    code: int = Exit.FAILED
    try:
        orders = Orders.decode(encoded_orders)
        machine.keep_to(orders.cores)
        _die_with(orders.keeper_pid, orders.task.name)
        faulthandler.enable()
        machine.find_own_modules()
        log.addHandler(_ToKeeper(descriptors[1]))
        log.setLevel(logging.INFO)
        log.propagate = False
        code = _exit_code(orders, Pulse(descriptors[0]))
    finally:
        os._exit(code)  # An orderly exit would wait on servers that cannot be stopped.


def _exit_code(orders: Orders, pulse: Pulse) -> int:
    # A worker holds nothing worth saving, so a signal just ends it.
    halt = Halt() if orders.task.role == "worker" else Halt().catch_signals()
    try:
        _live(orders, Context(orders.options, pulse, halt))
    except LeaveError as leave:
        if str(leave):
            log.info("%s", leave)
        return leave.code
    except StoreError as error:
        with contextlib.suppress(OSError):  # The log's disk may be full.
            print(error, file=sys.stderr)
        log.info("Lost %s: %s.", error.callee, type(error.__cause__).__name__)
        return halt.code or Exit.RESTART
    except ReplacedError as error:
        log.error("Quitting: %s.", error)
        return GIVE_UP
    except UsageError as error:
        log.error("%s", error)
        return Exit.USAGE
    except (Exception, SystemExit) as error:  # An environment may call `sys.exit`.
        with contextlib.suppress(OSError):
            traceback.print_exc()
        log.error("%s", describe_crash(error))
    return Exit.FAILED


def _live(orders: Orders, context: Context) -> None:
    # Each role imports only what it needs, and only once signals are caught.
    from a3c_ps.runtime import devices

    task, options = orders.task, orders.options
    if task.role == "worker":
        from a3c_ps.runtime.worker import run_worker

        gpu = options.gpu_of(task.index)
        device = devices.use_gpus([gpu], options.gpu_memory_fraction)[gpu]
        devices.use_threads(options.worker_threads)
        run_worker(_connect(task, context), context, task.index, device, orders.last_chance)
    elif task.role == "chief":
        from a3c_ps.runtime.chief import Chief

        devices.use_gpus([])
        devices.use_threads(1)
        folder = RunFolder(orders.logdir)
        finished = status.read_status(folder)["state"] == status.FINISHED
        Chief(_connect(task, context, finished), context, folder).run()
    else:
        from a3c_ps.runtime.ps import run_ps

        devices.use_gpus([])
        run_ps(task, context)


def _connect(task: Task, context: Context, finished: bool = False) -> "Control":
    """The chief of a `finished` run only looks for ps tasks to tell, and they may have left."""
    from a3c_ps.cluster.control import Control
    from a3c_ps.cluster.opening import why_closed
    from a3c_ps.cluster.remote import RemoteHome

    farewell_at = time.monotonic() + min(_FAREWELL_SECONDS, context.options.wait_timeout / 2)

    def first_missing() -> str | None:
        if finished and time.monotonic() > farewell_at:
            raise LeaveError(Exit.FINISHED)
        for index, address in enumerate(task.ps_hosts):
            if why := why_unreachable(address) or why_closed(address):
                return f"ps {index} ({address}: {why})"
        return None

    context.wait(first_missing)  # TensorFlow itself would wait for ever, and say nothing.
    control = Control(RemoteHome(task.ps_hosts, context.pulse.calling), task.name)
    context.wait(lambda: None if control.has_started() else "the ps tasks to start")
    return control


def _die_with(keeper: int, name: str) -> None:
    """Leaves no orphan, even after SIGKILL of the keeper."""

    def watch() -> None:
        while os.getppid() == keeper:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)

    die_with_parent(f"a3c-{name}")
    threading.Thread(target=watch, daemon=True).start()


class _ToKeeper(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        os.set_blocking(descriptor, False)  # A suspended keeper must not stop its task.

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            os.write(self._descriptor, json.dumps(record.getMessage()[:2000]).encode() + b"\n")


if __name__ == "__main__":
    main(sys.argv[1], [int(number) for number in sys.argv[2:]])
