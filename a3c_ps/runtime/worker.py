"""A worker's life: join the run, do the agent's work, and report to the chief."""

import collections
import contextlib
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from a3c_ps.agents.base import create_agent
from a3c_ps.cluster.control import Control, Reply, encode
from a3c_ps.cluster.layout import Tensors
from a3c_ps.cluster.queues import Queue
from a3c_ps.cluster.shelves import Ensemble, Shelf
from a3c_ps.cluster.states import Phase, ReplacedError, StoreError, one_generation
from a3c_ps.cluster.store import Store
from a3c_ps.envs.base import Episode
from a3c_ps.errors import Exit, RunError, UsageError, describe
from a3c_ps.runtime import machine
from a3c_ps.runtime.context import GIVE_UP, HEALTHY_SECONDS, Context, LeaveError, Stream, restart
from a3c_ps.runtime.memory import check_memory, host_memory
from a3c_ps.runtime.plan import Plan

_REPORT_EVERY = 0.5  # Seconds. A finished game is reported with the very next push.
_IDLE_SECONDS = 0.02


def run_worker(
    control: Control, context: Context, index: int, device: str, last_chance: bool = False
) -> None:
    """Ends by raising: `LeaveError` tells how. `last_chance`: an early crash is the last."""
    claims = control.claim()
    context.wait(lambda: _why_not_ready(control))
    plan, started_at = _read_plan(control), time.monotonic()
    check_memory(plan.settings, [index], 1, host_memory(only_free=False), "this host's memory")
    try:
        with tf.device(device):
            agent = create_agent(plan.settings)
            job = WorkerJob(Store(control, agent.layout()), context, plan, index, claims)
            agent.work(job)
    except (LeaveError, StoreError, ReplacedError):
        raise
    except (Exception, SystemExit) as error:
        report = {"worker": index, **machine.identity(), "error": describe(error)}
        final = last_chance and time.monotonic() - started_at <= HEALTHY_SECONDS
        with contextlib.suppress(StoreError):
            control.report(report | {"final": final})
        if isinstance(error, UsageError):  # The chief has checked the settings, so try again.
            raise RunError(str(error)) from error
        raise
    raise job.outcome or LeaveError(Exit.FINISHED)


def _read_plan(control: Control) -> Plan:
    plan = Plan.from_dict(control.read("plan"))
    if control.home.shards != plan.shards:
        raise UsageError(
            f"This worker names {control.home.shards} ps, and the chief {plan.shards}. "
            "Give every task the same --ps_hosts."
        )
    return plan


def _why_not_ready(control: Control) -> str | None:
    states = control.states()
    for state in states:
        if outcome := _outcome_of(state.phase):
            raise outcome
    loaded = one_generation(states, Phase.READY, Phase.SEALED)
    return None if loaded else "the chief to load the ps tasks"


def _outcome_of(phase: Phase) -> LeaveError | None:
    if phase is Phase.FINISHED:
        return LeaveError(Exit.FINISHED)
    if phase is Phase.FAILED:
        return LeaveError(GIVE_UP, "The chief has ended the run as failed.")
    return restart("The ps tasks are being renewed.") if phase is Phase.RETIRED else None


class WorkerJob:
    """The runtime's side of `agents.base.Job`."""

    def __init__(self, store: Store, context: Context, plan: Plan, index: int, claims: int) -> None:
        self.index = index
        self.threads = context.options.worker_threads
        self._settings = plan.settings.for_worker(index)
        self.random = np.random.default_rng(
            [self._settings.seed, Stream.WORKER, index, plan.loads, claims]
        )
        self.outcome: LeaveError | None = None
        self._store, self._context, self._plan = store, context, plan
        self._unpushed_steps = self._own_updates = self._synced_at = self._edition = 0
        self._report = _Report(index)
        self._reply = store.control.report()

    @property
    def steps(self) -> int:
        return self._reply.steps + self._unpushed_steps

    @property
    def updates(self) -> int:
        return self._reply.updates

    def scheduled(self) -> dict[str, float]:
        if self._edition != self._reply.edition:
            self._edition, self._plan = self._reply.edition, _read_plan(self._store.control)
            self._settings = self._plan.settings.for_worker(self.index)
        return self._settings.scheduled(self._plan.timeline.progress(self._reply.steps))

    def keep_going(self) -> bool:
        if self._unpushed_steps or self._own_updates:
            work, self._own_updates = (self._unpushed_steps, self._own_updates), 0
            self._note_delivery(self._store.control.report(self._report.take_if_due(), *work))
        try:
            if self._why_paused():
                self._context.wait(self._why_still_paused)
        except LeaveError as outcome:
            self.outcome = outcome
        return self.outcome is None

    def idle(self) -> None:
        time.sleep(_IDLE_SECONDS)
        self._context.pulse.beat()
        if message := self._report.take_if_due():
            self._note_delivery(self._store.control.report(message, self._unpushed_steps))

    def constants(self) -> Tensors:
        return self._store.constants()

    def pull(self, group: str) -> np.ndarray:
        self._reply = self._store.control.report()
        self._synced_at = self._reply.updates
        return self._store.groups[group].pull()

    def pull_average(self, group: str) -> np.ndarray:
        return self._store.groups[group].pull_average()

    def add(self, table: str, increments: np.ndarray) -> np.ndarray:
        return np.asarray(self._store.tables[table].add(increments))

    def ensemble(self, name: str) -> Ensemble:
        return self._store.ensembles[name]

    def shelf(self, name: str) -> Shelf:
        return self._store.shelves[name]

    def queue(self, name: str) -> Queue:
        return self._store.queues[name]

    def push(self, group: str, gradients: np.ndarray, learning_rate: float) -> np.ndarray:
        steps, message = self._unpushed_steps, encode(self._report.take_if_due())
        weights, reply = self._store.groups[group].push(gradients, learning_rate, steps, message)
        counted = self._store.groups[group].counted and reply.phase is Phase.READY
        if counted and reply.updates > self._synced_at:
            self.record_terms({"staleness": reply.updates - self._synced_at - 1})
        self._synced_at = reply.updates
        self._note_delivery(reply)
        return weights

    def record_steps(self, count: int, episodes: Iterable[Episode] = ()) -> None:
        self._unpushed_steps += count
        self._report.episodes += [(*episode, self.steps) for episode in episodes]
        self._context.pulse.beat()

    def record_updates(self, count: int) -> None:
        self._own_updates += count
        self._context.pulse.beat()

    def record_terms(self, terms: Mapping[str, float]) -> None:
        for name, value in terms.items():
            self._report.terms[name].append(float(value))

    def _note_delivery(self, reply: Reply) -> None:
        if reply.phase is Phase.READY:
            self._report.steps += self._unpushed_steps
            self._context.pulse.advance()
        self._reply, self._unpushed_steps = reply, 0

    def _why_paused(self) -> str | None:
        if outcome := _outcome_of(self._reply.phase):
            raise outcome
        if self._context.halt.code is not None:
            raise LeaveError(self._context.halt.code)
        # Stopping here, not when the chief notices, makes a seeded run end on the same update.
        at_limit = 0 < self._plan.settings.max_steps <= self._reply.steps
        sealed = self._reply.phase is Phase.SEALED
        return "the chief to end the run or let it go on" if at_limit or sealed else None

    def _why_still_paused(self) -> str | None:
        self._reply = self._store.control.report(self._report.take())
        return self._why_paused()


class _Report:
    """What has happened since the last message to the chief."""

    def __init__(self, index: int) -> None:
        self._sender = {"worker": index, **machine.identity()}
        self._clear()
        self._sent_at = -np.inf

    def take_if_due(self) -> dict[str, Any] | None:
        due = self.episodes or time.monotonic() - self._sent_at >= _REPORT_EVERY
        return self.take() if due else None

    def take(self) -> dict[str, Any]:
        message = self._sender | {
            "seconds": time.monotonic() - self._since,
            "steps": self.steps,
            "episodes": self.episodes,
            "terms": {name: (sum(values), len(values)) for name, values in self.terms.items()},
        }
        self._clear()
        return message

    def _clear(self) -> None:
        self.steps = 0
        self.episodes: list[tuple[float, int, int]] = []
        self.terms: dict[str, list[float]] = collections.defaultdict(list)
        self._since = self._sent_at = time.monotonic()
