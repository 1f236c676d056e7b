"""Keeps one task alive: starts its process again and again, and holds all its deadlines.

The deadlines live here, outside the task, because a call to a frozen ps can hold the GIL.
"""

import logging
import os
import signal
import time
from collections.abc import Sequence

from a3c_ps.cluster.topology import Task
from a3c_ps.config.options import HostOptions
from a3c_ps.errors import Exit
from a3c_ps.runs.logs import TaskLog
from a3c_ps.runtime.context import GIVE_UP, HEALTHY_SECONDS
from a3c_ps.runtime.life import Life
from a3c_ps.runtime.nursery import Nursery
from a3c_ps.runtime.orders import Orders

log = logging.getLogger(__name__)

_MAX_BACK_OFF = 5.0
_MAX_TICK = 1.0  # A longer gap between polls means that the keeper itself was suspended.
_TERMINATED = (Exit.TERMINATED, Exit.INTERRUPTED, -signal.SIGTERM, -signal.SIGINT)


class Keeper:
    def __init__(
        self,
        task: Task,
        options: HostOptions,
        nursery: Nursery,
        task_log: TaskLog,
        logdir: str = "",
        lock: int | None = None,
        outermost: bool = False,
        cores: Sequence[int] = (),
    ) -> None:
        """Starts nothing until it is polled.

        Args:
            task: what to keep.
            options: the deadlines, and what the task needs of this host.
            nursery: starts its processes.
            task_log: takes all that the task prints.
            logdir: the run folder, for the chief.
            lock: the run folder's lock, which the chief must hold for as long as it lives.
            outermost: no scheduler will restart this keeper, so it never asks for a restart.
            cores: the task keeps to these, if there are any.
        """
        self.task = task
        self.outcome: int | None = None  # An exit code, once there will be no further life.
        self.last_message = ""
        self.has_advanced = False
        self._options, self._log, self._logdir = options, task_log, logdir
        self._nursery, self._lock, self._outermost = nursery, lock, outermost
        self._cores = list(cores)
        self._life: Life | None = None
        self._stopping = False
        self._crashes = self._idle_lives = 0
        self._polled_at = time.monotonic()
        self._clock = self._advanced_at = self._start_at = 0.0

    def poll(self) -> None:
        """Call often, from the main thread: a task dies with the thread that started it."""
        now = time.monotonic()
        self._clock += min(now - self._polled_at, _MAX_TICK)
        self._polled_at = now
        if self.outcome is not None:
            return
        if self._life is None:
            if self._clock >= self._start_at and self._nursery.is_ready():
                if not self._start_at:  # Imports do not count as waiting.
                    self._advanced_at = self._clock
                self._life = self._start()
            return
        life = self._life
        code = life.poll()
        for message in life.messages():
            self._say(message)
        if life.listen(self._clock):
            self._advanced_at, self.has_advanced = self._clock, True
        self._log.trim()
        if code is not None:
            self._after_exit(life, code)
        elif not self._stopping:
            self._check_deadlines(life)

    @property
    def is_coming_back(self) -> bool:
        """The task has worked before, and its next process is on the way and waits for nobody."""
        if self.outcome is not None or not self.has_advanced:
            return False
        reading = self._life.reading if self._life else None
        return not reading or not (reading.advances or (reading.note and not reading.calling))

    def terminate(self) -> None:
        """Asks the task to save what it must and go."""
        self._stopping = True
        if self._life:
            self._life.terminate()
        elif self.outcome is None:
            self.outcome = Exit.TERMINATED

    def kill(self) -> None:
        self._end_life()
        if self.outcome is None:
            self.outcome = Exit.TERMINATED

    def _start(self) -> Life:
        last_chance = self._crashes + 1 >= self._options.max_crashes
        orders = Orders(
            self.task, self._options, self._logdir, os.getpid(), last_chance, self._cores
        )
        life = Life(self._nursery, orders, self._log, self._lock, self._clock)
        self._log.write(f"{_timestamp()} Started as process {life.pid}.")
        return life

    def _check_deadlines(self, life: Life) -> None:
        options, reading = self._options, life.reading
        silent = self._clock - life.beat_at > options.stall_timeout
        # Imports and the building of environments may take longer than anything later on.
        if silent and (reading.calling or reading.advances or life.is_suspended()):
            silence = f"{options.stall_timeout:g} s (--stall_timeout)"
            if reading.calling and not life.is_suspended():
                self._say(f"No answer from {reading.note} for {silence}.")
                self._restart_or_exit(life, Exit.RESTART)
            else:
                self._say(f"Frozen for {silence}. Restarting it.")
                self._restart(life)
        elif self._clock - self._advanced_at > options.wait_timeout:
            if self.task.role == "worker" and not reading.note:
                # The fault is its own, and the chief will judge whether the run can do without.
                self._say(f"No update in {options.wait_timeout:g} s. Restarting it.")
                self._advanced_at = self._clock
                self._restart(life)
                return
            awaited = reading.note or "its own work to advance"
            self._say(
                f"Gave up after waiting {options.wait_timeout:g} s (--wait_timeout) for {awaited}."
            )
            self._end_life()
            # Asking for a restart without ever having seen the cluster would go on for ever.
            again = self.has_advanced and not self._outermost
            self.outcome = Exit.RESTART if again else Exit.FAILED

    def _after_exit(self, life: Life, code: int) -> None:
        if code in (Exit.FINISHED, Exit.USAGE, GIVE_UP) or self._stopping:
            self._end_life()
            self.outcome = Exit.FAILED if code == GIVE_UP else code
        elif code in _TERMINATED:
            self._say("Was terminated.")
            self._restart_or_exit(life, Exit.TERMINATED)
        elif code == -signal.SIGKILL:
            self._say("Was killed. Restarting it.")
            self._restart(life)
        elif code == Exit.RESTART:
            self._restart(life)
        else:
            self._after_crash(life, code)

    def _after_crash(self, life: Life, code: int) -> None:
        if code != Exit.FAILED or not life.has_spoken:
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            self._say(f"Crashed ({how}). Its last output:\n{self._log.tail(life.log_start)}")
        cause = self.last_message
        self._crashes = 1 if life.worked_for(self._clock) > HEALTHY_SECONDS else self._crashes + 1
        if self._crashes < self._options.max_crashes:
            self._restart(life)
            return
        where = f" See {self._log.path}." if self._log.path else ""
        self._say(f"Giving up after {self._crashes} crashes in a row.{where}")
        if not self._log.path and code == Exit.FAILED:
            self._say(f"Its last output:\n{self._log.tail(life.log_start)}")
        self._end_life()
        self.outcome, self.last_message = Exit.FAILED, cause

    def _restart_or_exit(self, life: Life, code: Exit) -> None:
        self._restart(life)
        if not self._outermost:
            self.outcome = code

    def _restart(self, life: Life) -> None:
        if life.worked_for(self._clock) > HEALTHY_SECONDS:
            self._crashes = min(self._crashes, 1)
        self._idle_lives = 0 if life.reading.advances else self._idle_lives + 1
        self._start_at = self._clock + min(0.5 * self._idle_lives, _MAX_BACK_OFF)
        self._end_life()

    def _end_life(self) -> None:
        if self._life:
            self._life.end()
            self._life = None

    def _say(self, message: str) -> None:
        self.last_message = message
        self._log.write(f"{_timestamp()} {message}")
        log.info("%s: %s", self.task.name, message)


def _timestamp() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")
