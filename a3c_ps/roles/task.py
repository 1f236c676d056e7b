"""The process that a supervisor starts for one task of a cluster.

Tasks are crash-only. TensorFlow cannot safely connect twice in a process, so after any trouble with
the store this process ends, and its supervisor starts a new one.
"""

import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from a3c_ps.cluster.states import ReplacedError, StoreError
from a3c_ps.cluster.topology import why_unreachable
from a3c_ps.errors import Exit, UsageError, describe_crash
from a3c_ps.roles.context import Context, ExitError
from a3c_ps.roles.ps import Server, run_ps
from a3c_ps.runs.folder import FolderLostError, RunFolder
from a3c_ps.supervisor import host
from a3c_ps.supervisor.heartbeat import Clock, Shutdown
from a3c_ps.supervisor.process import GIVE_UP, LaunchSpec, attach_to_supervisor

if TYPE_CHECKING:
    from a3c_ps.cluster.control import Control

log = logging.getLogger("a3c_ps")

_FAREWELL_SECONDS = 60.0  # How long the chief of a finished run looks for ps tasks to tell.


def main(encoded_spec: str, descriptors: Sequence[int]) -> NoReturn:
    code: int = Exit.FAILED
    try:
        spec = LaunchSpec.decode(encoded_spec)
        heartbeat = attach_to_supervisor(spec, descriptors)
        host.find_own_modules()
        # A worker holds nothing worth saving, so a signal just ends it.
        shutdown = Shutdown() if spec.task.role == "worker" else Shutdown().catch_signals()
        with Clock() as clock:
            code = TaskProcess(spec, Context(spec.options, heartbeat, shutdown, clock)).run()
    finally:
        os._exit(code)  # An orderly exit would wait on servers that cannot be stopped.


class TaskProcess:
    """Plays one role. A simulation overrides the methods that use TensorFlow or the network.

    Each role imports only what it needs, and only once signals are caught.
    """

    def __init__(self, spec: LaunchSpec, context: Context) -> None:
        self.spec, self.context = spec, context

    def run(self) -> int:
        """Returns the exit code."""
        try:
            roles = {"chief": self._run_chief, "worker": self._run_worker, "ps": self._run_ps}
            roles[self.spec.task.role]()
        except ExitError as ending:
            if str(ending):
                log.info("%s", ending)
            return ending.code
        except StoreError as error:
            self.print(str(error))
            log.info("Lost %s: %s.", error.callee, type(error.__cause__).__name__)
            return self.context.shutdown.code or Exit.RESTART
        except ReplacedError as error:
            log.error("Quitting: %s.", error)
            return GIVE_UP
        except FolderLostError as error:  # If it has only moved, the supervisor knows where to.
            log.error("Cannot start: %s.", error.strerror)
        except UsageError as error:
            log.error("%s", error)
            return Exit.USAGE
        except (Exception, SystemExit) as error:  # An environment may call `sys.exit`.
            self.print(traceback.format_exc())
            log.error("%s", describe_crash(error))
        return Exit.FAILED

    def print(self, text: str) -> None:
        """Writes to the task's log."""
        print(text, file=sys.stderr)

    def choose_device(
        self, gpu: int | None, threads: int
    ) -> contextlib.AbstractContextManager[object]:
        import tensorflow as tf

        from a3c_ps.roles import devices

        device = devices.use_gpus([gpu], self.spec.options.gpu_memory_fraction)[gpu]
        devices.use_threads(threads)
        placement: contextlib.AbstractContextManager[object] = tf.device(device)
        return placement

    def serve(self) -> Server:
        from a3c_ps.cluster.server import ParameterServer
        from a3c_ps.roles import devices

        devices.use_gpus([])
        return ParameterServer(self.spec.task, self.context.identity, host.usable_cores())

    def why_unavailable(self, address: str) -> str | None:
        from a3c_ps.cluster.opening import why_closed

        return why_unreachable(address) or why_closed(address)

    def open_control(self) -> "Control":
        from a3c_ps.cluster.control import Control
        from a3c_ps.cluster.remote import RemoteHome

        task = self.spec.task
        return Control(RemoteHome(task.ps_hosts, self.context.heartbeat.calling), task.name)

    def _run_ps(self) -> None:
        run_ps(self.serve(), self.context)

    def _run_worker(self) -> None:
        from a3c_ps.roles.worker import run_worker

        index, options = self.spec.task.index, self.spec.options
        device = self.choose_device(options.gpu_of(index), options.worker_threads)
        run_worker(self._connect(), self.context, index, device, self.spec.last_chance)

    def _run_chief(self) -> None:
        from a3c_ps.roles.chief import Chief, conclude_finished_run

        self.choose_device(None, 1)
        folder = RunFolder(self.spec.logdir)
        folder.claim(self.spec.run_id)
        try:
            finished = conclude_finished_run(folder, self.context)
            if finished and self.spec.is_launched:  # The launcher ends the other tasks.
                raise ExitError(Exit.FINISHED)
            Chief(self._connect(finished), self.context, folder, finished).run()
        finally:
            folder.release()

    def _connect(self, finished: bool = False) -> "Control":
        """The chief of a `finished` run only looks for ps tasks to tell, and they may have left."""
        context, clock = self.context, self.context.clock
        farewell_at = clock.now() + min(_FAREWELL_SECONDS, context.options.wait_timeout / 2)

        def first_missing() -> str | None:
            if finished and clock.now() > farewell_at:
                raise ExitError(Exit.FINISHED)
            for index, address in enumerate(self.spec.task.ps_hosts):
                if why := self.why_unavailable(address):
                    return f"ps {index} ({address}: {why})"
            return None

        context.wait(first_missing)  # TensorFlow itself would wait for ever, and say nothing.
        control = self.open_control()
        context.wait(lambda: None if control.has_started() else "the ps tasks to start")
        return control


if __name__ == "__main__":
    main(sys.argv[1], [int(number) for number in sys.argv[2:]])
