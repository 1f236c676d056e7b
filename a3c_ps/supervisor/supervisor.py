"""Keeps one task alive: starts its process again and again, and holds all its deadlines.

The deadlines live here, outside the task, because a call to a frozen ps can hold the GIL.
"""

import dataclasses
import logging
import signal
import time

from a3c_ps.errors import GIVE_UP, Exit
from a3c_ps.heartbeat import HEALTHY_SECONDS, Activity, Clock
from a3c_ps.rundir.folder import RunFolder, TaskLog
from a3c_ps.supervisor.process import LaunchSpec, Process, Starter

log = logging.getLogger(__name__)

_MAX_BACK_OFF = 5.0
_TAIL_BYTES, _TAIL_LINES = 8192, 12
_TERMINATED = (Exit.TERMINATED, Exit.INTERRUPTED, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)
# How far each kind of death counts towards --max_crashes. Preemptions may come by bad luck.
_CRASH, _KILL = 1.0, 0.5


class _Child:
    """A process, and what its supervisor has seen of it."""

    def __init__(self, process: Process, now: float) -> None:
        self.process = process
        self.reading = process.heartbeat()
        self.beat_at = now
        self.started_at: float | None = None  # When its start-up was over.
        self.has_spoken = False
        self.last_output = b""

    def tail(self) -> str:
        return "\n".join(self.last_output.decode(errors="replace").splitlines()[-_TAIL_LINES:])


class Supervisor:
    """Watches one task's process and restarts it. It starts nothing until it is polled."""

    def __init__(
        self,
        spec: LaunchSpec,
        starter: Starter,
        clock: Clock,
        task_log: TaskLog,
        folder: RunFolder | None = None,
    ) -> None:
        """`task_log` takes all that the task prints. Only the chief needs the `folder`."""
        self.task = spec.task
        self.outcome: int | None = None  # An exit code, once there will be no further process.
        self.last_message = ""
        self._spec, self._options, self._folder = spec, spec.options, folder
        self._starter, self._clock, self._log = starter, clock, task_log
        self._child: _Child | None = None
        self._stopping = self._has_worked = False
        # Since the task's last lasting progress: its deaths, and their weight.
        self._deaths, self._strikes = 0, 0.0
        self._false_starts = 0
        self._start_at: float | None = None
        self._advanced_at = clock.now()

    def poll(self) -> None:
        if self.outcome is not None:
            return
        if self._child is None:
            self._start_when_due()
            return
        child = self._child
        code = child.process.poll()
        self._listen(child)
        if code is not None:
            self._after_exit(child, code)
        elif not self._stopping:
            self._check_deadlines(child)

    @property
    def is_coming_back(self) -> bool:
        """The task has worked before, and its next process is on the way and waits for nobody."""
        if self.outcome is not None or not self._has_worked:
            return False
        reading = self._child.reading if self._child else None
        return not reading or not (reading.has_started or reading.activity == Activity.WAITING)

    @property
    def silence(self) -> float:
        """The seconds since the task's last sign of life."""
        return self._clock.now() - self._child.beat_at if self._child else 0.0

    def terminate(self) -> None:
        """Asks the task to save what it must and exit."""
        self._stopping = True
        if self._child:
            self._child.process.terminate()
        elif self.outcome is None:
            self.outcome = Exit.TERMINATED

    def kill(self) -> None:
        self._end_child()
        if self.outcome is None:
            self.outcome = Exit.TERMINATED

    def close(self) -> None:
        self.kill()
        self._log.close()

    def _start_when_due(self) -> None:
        now = self._clock.now()
        if not self._starter.is_ready() or now < (self._start_at or now):
            return
        if self._start_at is None:  # Imports do not count as waiting.
            self._advanced_at = now
        last_chance = self._strikes + _CRASH >= self._options.max_crashes
        spec = dataclasses.replace(self._spec, last_chance=last_chance)
        if folder := self._folder:
            spec = dataclasses.replace(spec, logdir=str(folder.path), run_id=folder.run_id)
        self._child = _Child(self._starter.start(spec), now)
        self._write_log(f"Started as process {self._child.process.pid}.")

    def _listen(self, child: _Child) -> None:
        if output := child.process.output():
            self._log.write(output)
            child.last_output = (child.last_output + output)[-_TAIL_BYTES:]
        for message in child.process.messages():
            child.has_spoken = True
            self._say(message)
        before, child.reading = child.reading, child.process.heartbeat()
        now = self._clock.now()
        if child.reading.beats != before.beats:
            child.beat_at = now
        if child.reading.advances != before.advances:
            self._advanced_at = now
        if child.reading.has_started and child.started_at is None:
            child.started_at, self._has_worked = now, True

    def _check_deadlines(self, child: _Child) -> None:
        options, reading = self._options, child.reading
        # Imports, tracing and the building of environments may take longer than anything later.
        is_timed = reading.has_started or reading.activity in (Activity.CALLING, Activity.STEPPING)
        if self.silence > options.stall_timeout and (is_timed or child.process.is_suspended()):
            self._after_silence(child)
        elif self._clock.now() - self._advanced_at > options.wait_timeout:
            limit = f"{options.wait_timeout:g} s (--wait_timeout)"
            if self.task.role == "worker" and not reading.note:
                # The fault is its own, and the chief will judge whether the run can do without.
                self._advanced_at = self._clock.now()
                self._after_kill(child, f"Made no progress in {limit}")
                return
            awaited = reading.note or "its own work to advance"
            self._say(f"Gave up after waiting {limit} for {awaited}.")
            self._end_child()
            # Asking for a restart without ever having seen the cluster would go on for ever.
            again = self._has_worked and not self._spec.is_launched
            self.outcome = Exit.RESTART if again else Exit.FAILED

    def _after_silence(self, child: _Child) -> None:
        limit = f"{self._options.stall_timeout:g} s (--stall_timeout)"
        activity = None if child.process.is_suspended() else child.reading.activity
        if activity == Activity.CALLING:
            self._say(f"No answer from {child.reading.note} for {limit}.")
            self._restart(child)
            if self._leaves_restarts_to_scheduler:
                self.outcome = Exit.RESTART
        else:
            where = " in a step of the environment" if activity == Activity.STEPPING else ""
            self._after_kill(child, f"Frozen for {limit}{where}")

    def _after_exit(self, child: _Child, code: int) -> None:
        if code in (Exit.FINISHED, Exit.USAGE, GIVE_UP) or self._stopping:
            self._end_child()
            self.outcome = Exit.FAILED if code == GIVE_UP else code
        elif code == Exit.RESTART:
            self._restart(child)
        elif code == -signal.SIGKILL:
            self._after_kill(child, "Was killed", " The kernel does that when memory runs out.")
        elif code in _TERMINATED and self._leaves_restarts_to_scheduler:
            self._say("Was terminated.")
            self._restart(child)
            self.outcome = Exit.TERMINATED
        elif code in _TERMINATED:
            self._after_kill(child, "Was terminated")
        else:
            self._after_crash(child, code)

    def _after_kill(self, child: _Child, cause: str, hint: str = "") -> None:
        self._restart(child, _KILL)
        if self._strikes < self._options.max_crashes:
            self._say(f"{cause}. Restarting it.")
            return
        self._say(f"{cause}. Giving up after {self._deaths} deaths with no lasting progress.{hint}")
        self.outcome = Exit.FAILED

    def _after_crash(self, child: _Child, code: int) -> None:
        if code != Exit.FAILED or not child.has_spoken:
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            self._say(f"Crashed ({how}). Its last output:\n{child.tail()}")
        cause = self.last_message
        self._restart(child, _CRASH)
        if self._strikes < self._options.max_crashes:
            return
        where = f" See {self._log.path}." if self._log.path else ""
        self._say(f"Giving up after {self._deaths} crashes in a row.{where}")
        if not self._log.path and code == Exit.FAILED:
            self._say(f"Its last output:\n{child.tail()}")
        self.outcome, self.last_message = Exit.FAILED, cause

    def _restart(self, child: _Child, strike: float = 0.0) -> None:
        """Ends the process, counts its death, and sets the time for the next one."""
        now, has_started = self._clock.now(), child.started_at is not None
        worked = 0.0 if child.started_at is None else now - child.started_at
        # A fault that returns after a few updates is still a crash loop.
        if child.reading.commits and (strike < _CRASH or worked > HEALTHY_SECONDS):
            self._deaths, self._strikes = 0, 0.0
        if strike:
            self._deaths, self._strikes = self._deaths + 1, self._strikes + strike
        self._false_starts = 0 if has_started else self._false_starts + 1
        self._start_at = now + min(0.5 * self._false_starts, _MAX_BACK_OFF)
        self._end_child()

    @property
    def _leaves_restarts_to_scheduler(self) -> bool:
        return not (self._spec.is_launched or self._spec.restarts_in_place)

    def _end_child(self) -> None:
        if self._child:
            self._log.write(self._child.process.output())
            self._child.process.kill()
            self._child = None

    def _say(self, message: str) -> None:
        self.last_message = message
        self._write_log(message)
        log.info("%s: %s", self.task.name, message)

    def _write_log(self, message: str) -> None:
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self._clock.wall()))
        self._log.write(f"{moment} {message}\n".encode(errors="replace"))
