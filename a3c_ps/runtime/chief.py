"""The chief: keeps the books, saves, evaluates, and decides when the run ends."""

import copy
import dataclasses
import logging
import time
from typing import Any, NoReturn

from a3c_ps.cluster.control import Control, Reply
from a3c_ps.cluster.layout import under
from a3c_ps.cluster.states import Phase, one_generation
from a3c_ps.config.fields import values_of
from a3c_ps.config.settings import Settings
from a3c_ps.errors import Exit, RunError
from a3c_ps.runs import files, status
from a3c_ps.runs.checkpoints import Checkpoint, Checkpoints
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runs.live import LiveFlags
from a3c_ps.runtime import machine
from a3c_ps.runtime.context import GIVE_UP, POLL_SECONDS, Context, LeaveError, restart
from a3c_ps.runtime.evaluator import BackgroundEvaluator
from a3c_ps.runtime.generation import take_over
from a3c_ps.runtime.ledger import Ledger
from a3c_ps.runtime.roster import Roster

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 0.3  # For pushes that passed the phase check just before the seal.
_RETRY_RENEWAL_SECONDS = 60.0


class Chief:
    def __init__(self, control: Control, context: Context, folder: RunFolder) -> None:
        """Takes over the store. Workers can start once this returns."""
        self._control, self._context, self._folder = control, context, folder
        self._config = config = folder.require_config()
        self._live_flags = LiveFlags(folder.live_flags)
        self._generation = take_over(control, folder, config)
        self._progress, agent = self._generation.progress, self._generation.agent
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._roster = Roster(self._settings, context.options.wait_timeout)
        servers = [{"role": "chief", "index": 0, **machine.identity()}] + [
            {"role": "ps", "index": shard, **identity}
            for shard in range(control.home.shards)
            if (identity := control.read("identity", shard))
        ]
        books = servers, context.options.stall_timeout, self._settings.worker_games()
        self._ledger = Ledger(folder, self._progress, self._roster, *books)
        self._evaluator = BackgroundEvaluator(self._settings, agent, folder.videos)
        self._evaluated_at = self._evaluation_clock()
        self._saved_at = self._renewable_at = time.monotonic()
        with files.tolerating(folder.model.name):
            folder.model.write_text(agent.summary())
        flags = values_of(self._settings, type(self._settings))
        self._ledger.board.settings(flags, f"{folder.path.absolute().name}-{config.run_id[:6]}")
        if graph := agent.graph():
            self._ledger.board.graph(graph)

    @property
    def _settings(self) -> Settings:
        return self._config.settings

    def run(self) -> NoReturn:
        """Ends by raising: `LeaveError` tells how."""
        self._ledger.write_row()
        try:
            while True:
                self._supervise()
                time.sleep(POLL_SECONDS)
        except RunError as error:
            self._fail(str(error))
        finally:
            self._evaluator.close()

    def _supervise(self) -> None:
        settings, progress, halt = self._settings, self._progress, self._context.halt
        states = self._control.states(as_chief=True)
        reply = self._collect()
        serving = one_generation(states, Phase.READY, Phase.SEALED)
        if not serving or states[0].generation != self._generation.stamp:
            raise restart("The ps tasks no longer hold this chief's state.")
        self._context.pulse.advance()
        leaving = any(state.leaving for state in states)
        if halt.code is not None:
            self._leave(halt.code, halt.reason, leaving)
        if self._folder.stop_request.exists():
            self._finish("stop")
        if limit := settings.limit_reached(progress.steps, progress.seconds, progress.scores):
            self._finish(limit)
        if failure := self._roster.review():
            self._save(sealed=True)
            self._fail(failure)
        phase = Phase.SEALED if self._roster.lacks_essential else Phase.READY
        if reply.phase is not phase:
            self._control.mark(phase, self._generation.stamp)
        if reason := self._why_renew(reply, leaving):
            self._renew(reason)
        if 0 < settings.checkpoint_every <= time.monotonic() - self._saved_at:
            self._save()
        if edits := self._live_flags.poll(settings):
            self._apply(edits, reply.edition + 1)
        self._tend_evaluation()
        if self._ledger.row_is_due():
            self._ledger.write_row()

    def _collect(self) -> Reply:
        reply, reports = self._control.collect(self._generation.notes())
        self._ledger.add(reply, reports)
        return reply

    def _apply(self, edits: dict[str, Any], edition: int) -> None:
        """Workers read the plan again when they see a new edition."""

        def edited(settings: Settings) -> Settings:
            return dataclasses.replace(settings, **edits).derived(edits, is_new=False)

        old = self._settings
        self._config = dataclasses.replace(self._config, settings=edited(old))
        with files.tolerating(self._folder.config_file.name):
            self._folder.write_config(self._config)
        self._folder.record_changes(old, self._settings)
        plan = self._generation.plan
        plan = dataclasses.replace(plan, settings=edited(plan.settings))
        self._generation = dataclasses.replace(self._generation, plan=plan)
        self._control.write("plan", plan.to_dict())
        self._control.write("edition", edition)

    def _snapshot(self) -> Checkpoint:
        self._collect()
        checkpoint = Checkpoint(copy.deepcopy(self._progress), self._generation.store.read())
        self._control.report()  # Raises if another chief has taken over meanwhile.
        return checkpoint

    def _save(self, sealed: bool = False) -> Checkpoint | None:
        """None if the disk refused. With `sealed`, no update can come after this checkpoint."""
        if sealed:
            self._control.mark(Phase.SEALED, self._generation.stamp)
            time.sleep(_SETTLE_SECONDS)
        checkpoint = self._snapshot()
        self._saved_at = time.monotonic()
        if self._settings.histograms:
            weights = under("weights/", checkpoint.tensors)
            self._ledger.board.histograms(checkpoint.progress.steps, weights)
        with files.tolerating("a checkpoint"):
            self._checkpoints.save(checkpoint, self._settings)
            return checkpoint
        return None

    def _why_renew(self, reply: Reply, leaving: bool) -> str | None:
        if time.monotonic() < self._renewable_at:
            return None
        if leaving:
            return "a ps is being terminated"
        if self._generation.plan.settings != self._settings:
            return "the settings have changed"
        lost = reply.rejoins + len(self._roster.members) - self._roster.alive
        if 0 < self._context.options.renew_ps_after <= lost:
            return f"{lost} lost clients hold memory there"
        return None

    def _renew(self, reason: str) -> None:
        if self._save(sealed=True):
            counts = {"steps": self._progress.steps, "updates": self._progress.updates}
            self._folder.record("renew", **counts, reason=reason)
            self._control.mark(Phase.RETIRED, self._generation.stamp)
            raise restart(f"Saved, and renewing the ps tasks: {reason}.")
        self._renewable_at = time.monotonic() + _RETRY_RENEWAL_SECONDS

    def _leave(self, code: Exit, reason: str, ps_is_leaving: bool) -> NoReturn:
        """Saves and goes. The run is not finished, so the other tasks may carry on."""
        if not self._save(sealed=ps_is_leaving):
            code, reason = Exit.FAILED, f"the checkpoint after {reason} could not be written"
            log.error("Stopping without a last checkpoint: the disk refused it.")
        elif ps_is_leaving:
            self._control.mark(Phase.RETIRED, self._generation.stamp)
        self._ledger.write_row(status.FAILED if code is Exit.FAILED else status.INTERRUPTED, reason)
        raise LeaveError(code)

    def _fail(self, reason: str) -> NoReturn:
        self._ledger.write_row(status.FAILED, reason)
        self._folder.record("fail", steps=self._progress.steps, reason=reason)
        self._control.mark(Phase.FAILED, self._generation.stamp)
        raise LeaveError(GIVE_UP, f"The run failed: {reason}.")

    def _finish(self, reason: str) -> NoReturn:
        checkpoint = self._save(sealed=True)
        if checkpoint is None:
            checkpoint = self._save_when_there_is_room()
        self._ledger.write_row(status.FINISHED, reason)
        self._folder.record("finish", steps=self._progress.steps, reason=reason)
        self._control.mark(Phase.FINISHED, self._generation.stamp)
        self._folder.stop_request.unlink(missing_ok=True)
        if self._settings.eval_every:
            log.info("Saved. Playing a last evaluation, which Ctrl-C skips.")
            self._evaluator.start(checkpoint)
            deadline = time.monotonic() + self._context.options.wait_timeout
            while self._evaluator.is_busy and self._context.halt.code is None:
                if time.monotonic() > deadline:
                    raise LeaveError(Exit.FINISHED, "The last evaluation outlasted --wait_timeout.")
                self._context.pulse.advance()
                self._take_evaluation()
                time.sleep(POLL_SECONDS)
        raise LeaveError(Exit.FINISHED)

    def _save_when_there_is_room(self) -> Checkpoint:
        """The trained weights exist only on the ps, so a full disk is worth waiting for."""
        deadline = time.monotonic() + self._context.options.wait_timeout
        log.warning("The run is done. Waiting for room in %s to save it.", self._folder.checkpoints)
        while time.monotonic() < deadline and self._context.halt.code is None:
            time.sleep(2)
            self._control.states(as_chief=True)
            self._context.pulse.advance()
            if checkpoint := self._save():
                return checkpoint
        raise RunError(f"the last checkpoint could not be written to {self._folder.checkpoints}")

    def _evaluation_clock(self) -> float:
        """In periods between evaluations."""
        if self._settings.eval_every_steps:
            return self._progress.steps // self._settings.eval_every_steps
        return self._progress.seconds // (self._settings.eval_every or float("inf"))

    def _tend_evaluation(self) -> None:
        self._take_evaluation()
        due = self._settings.eval_every and self._evaluation_clock() > self._evaluated_at
        if due and not self._evaluator.is_busy:
            self._evaluator.start(self._snapshot())
            self._evaluated_at = self._evaluation_clock()

    def _take_evaluation(self) -> None:
        for row in self._evaluator.result():
            self._ledger.add_evaluation(row)
            game = f" of {row['game']}" if "game" in row else ""
            headline = self._settings.measure.headline(row)
            log.info("Evaluation%s at step %s: %s.", game, f"{row['steps']:,}", headline)
