"""How a chief takes over the ps tasks: by loading blank ones, or by adopting live ones.

A ps serves one generation. The chief loads only when all are blank and adopts only when all are
live with one stamp; any mixture is retired. So old and restored shards never meet, and a push
meant for an old generation dies with its connection.
"""

import dataclasses
import logging
import secrets
import time
from typing import Any

import numpy as np

from a3c_ps.agents.base import Agent, create_agent
from a3c_ps.cluster.control import Control
from a3c_ps.cluster.states import Phase, PsState, one_generation
from a3c_ps.cluster.store import Store
from a3c_ps.config.schedules import Timeline
from a3c_ps.config.settings import Settings
from a3c_ps.errors import Exit, RunError, UsageError
from a3c_ps.runs import files
from a3c_ps.runs.checkpoints import Checkpoint, Checkpoints, Progress
from a3c_ps.runs.folder import RunConfig, RunFolder
from a3c_ps.runs.video import recording_stem, recordings_in
from a3c_ps.runtime.context import LeaveError, Stream, restart
from a3c_ps.runtime.plan import Plan

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Generation:
    stamp: int
    plan: Plan  # As the workers follow it: an adopted one may have older settings.
    agent: Agent[Settings]
    store: Store
    progress: Progress

    def notes(self) -> dict[str, Any]:
        """What a chief leaves on the ps for its successor."""
        return {"time": time.time(), "progress": dataclasses.asdict(self.progress)}


def take_over(control: Control, folder: RunFolder, config: RunConfig) -> Generation:
    published = control.read("plan")
    if published and published["run_id"] == config.replaces:
        published = None  # What --reset has thrown away: its ps tasks are retired below.
    if published and published["run_id"] != config.run_id:
        raise UsageError(
            f"The ps tasks hold another run than the one in {folder.path}. "
            "Give that run's --logdir, or start ps tasks of this run's own."
        )
    control.claim()
    states = control.states(as_chief=True)
    checkpoint = Checkpoints(folder.checkpoints).newest(set_aside=True)
    if all(state.phase is Phase.BLANK for state in states):
        return _load(control, folder, config, checkpoint)
    stamp = states[0].generation
    if published and _is_adoptable(control, states, checkpoint):
        plan = Plan.from_dict(published)
        if not any(state.phase is Phase.FINISHED for state in states):
            return _adopt(control, folder, plan, stamp)
        if plan.settings == config.settings:  # The last chief died as it said so.
            control.mark(Phase.FINISHED, stamp)
            raise LeaveError(Exit.FINISHED)
    used = [shard for shard, state in enumerate(states) if state.phase is not Phase.BLANK]
    control.mark(Phase.RETIRED, stamp, used)
    raise restart("The ps tasks do not hold one live state. Restarting them, to restore.")


def _is_adoptable(control: Control, states: list[PsState], saved: Checkpoint | None) -> bool:
    # A ps that is behind the folder was left running while the run went on without it.
    current = control.read("updates") >= (saved.progress.updates if saved else 0)
    return current and one_generation(states, Phase.READY, Phase.SEALED, Phase.FINISHED)


def _adopt(control: Control, folder: RunFolder, plan: Plan, stamp: int) -> Generation:
    notes = control.read("notes")
    progress = Progress.from_dict(notes["progress"])
    for row in files.read_rows(folder.episodes):
        if row["episode"] > progress.episodes:  # Written after the last notes.
            progress.add_score(row["score"], row.get("game", ""), plan.settings.game_of(0))
    agent = create_agent(plan.settings)
    store = Store(control, agent.layout())
    steps = control.read("steps")
    if progress.steps:
        # The workers trained on with no chief, but maybe not for all of the time.
        at_usual_speed = (steps - progress.steps) * progress.seconds / progress.steps
        progress.seconds += max(0.0, min(time.time() - notes["time"], at_usual_speed))
    progress.steps, progress.updates = steps, control.read("updates")
    control.mark(Phase.READY, stamp)
    folder.record("adopt", steps=steps, updates=progress.updates)
    log.info("Took up the live state at step %s.", f"{steps:,}")
    return Generation(stamp, plan, agent, store, progress)


def _load(
    control: Control, folder: RunFolder, config: RunConfig, checkpoint: Checkpoint | None
) -> Generation:
    settings = config.settings
    agent = create_agent(settings)
    if checkpoint is None:
        tensors = agent.first_tensors(np.random.default_rng([settings.seed, Stream.FIRST_WEIGHTS]))
        checkpoint = Checkpoint(Progress(Timeline(settings.schedule_steps())), tensors)
        try:
            Checkpoints(folder.checkpoints).save(checkpoint, settings)
        except OSError as error:
            raise RunError(f"Cannot write to {folder.checkpoints}: {error.strerror}") from None
    elif checkpoint.path:
        agent.layout().check(checkpoint.tensors)
        log.info("Restoring step %s from %s.", f"{checkpoint.progress.steps:,}", checkpoint.path)
    progress = checkpoint.progress
    progress.timeline = progress.timeline.with_limit(settings.schedule_steps(), progress.steps)
    _roll_back(folder, progress)
    plan = Plan(
        config.run_id, settings, progress.timeline, control.home.shards, folder.count("load")
    )
    store = Store(control, agent.layout())
    generation = Generation(secrets.randbits(62) + 1, plan, agent, store, progress)

    control.mark(Phase.LOADING, generation.stamp)
    control.write("plan", plan.to_dict())
    control.write("notes", generation.notes())
    control.write("steps", progress.steps)
    control.write("updates", progress.updates)
    store.write(checkpoint.tensors)
    folder.record("load", steps=progress.steps, updates=progress.updates)
    control.mark(Phase.READY, generation.stamp)
    return generation


def _roll_back(folder: RunFolder, progress: Progress) -> None:
    """Drops what was recorded after the checkpoint, so that no curve bends."""
    seconds = round(progress.seconds, 3)

    def is_before(row: dict[str, Any]) -> bool:
        return bool(row["steps"] <= progress.steps and row["seconds"] <= seconds)

    with files.tolerating("the run's rows"):
        files.roll_back(folder.metrics, is_before)
        files.roll_back(folder.evals, lambda row: row["steps"] <= progress.steps)
        files.roll_back(folder.episodes, lambda row: row["episode"] <= progress.episodes)
        for video in recordings_in(folder.videos):
            if video.with_suffix("") > recording_stem(folder.videos, progress.steps):
                video.unlink()
