"""The chief's evaluations, which run beside its other duties."""

import concurrent.futures
import logging
import threading
from pathlib import Path

from a3c_ps.agents.base import Agent, Row, Trial
from a3c_ps.config.settings import Settings
from a3c_ps.errors import describe
from a3c_ps.runs import files
from a3c_ps.runs.checkpoints import Checkpoint
from a3c_ps.runs.video import recording_stem, recordings_in
from a3c_ps.runtime.context import evaluation_random

log = logging.getLogger(__name__)


class BackgroundEvaluator:
    """Evaluates one checkpoint at a time in a thread. A failure is a warning, not the run's end."""

    def __init__(self, settings: Settings, agent: Agent[Settings], videos: Path) -> None:
        self._settings, self._agent, self._videos = settings, agent, videos
        self._executor = concurrent.futures.ThreadPoolExecutor(1)
        self._running: concurrent.futures.Future[list[Row]] | None = None
        self._cancelled = threading.Event()

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    def start(self, checkpoint: Checkpoint) -> None:
        self.cancel()
        self._cancelled = threading.Event()
        self._running = self._executor.submit(self._evaluate, checkpoint, self._cancelled)

    def cancel(self) -> None:
        self._cancelled.set()
        self._running = None

    def close(self) -> None:
        self.cancel()
        self._executor.shutdown(wait=False)

    def result(self) -> list[Row]:
        """The rows of an evaluation that has just ended: one for each game."""
        if not (self._running and self._running.done()):
            return []
        future, self._running = self._running, None
        if error := future.exception():
            log.warning("An evaluation failed: %s", describe(error))
            return []
        return future.result()

    def _evaluate(self, checkpoint: Checkpoint, cancelled: threading.Event) -> list[Row]:
        settings, progress = self._settings, checkpoint.progress
        when: Row = {"steps": progress.steps, "seconds": round(progress.seconds, 3)}
        if settings.eval_every_steps:
            when["epoch"] = progress.steps // settings.eval_every_steps
        recordings = [recording_stem(self._videos, progress.steps)] * bool(settings.keep_videos)
        rows: list[Row] = []
        for game, own in settings.games().items():
            trial = Trial(
                tensors=checkpoint.tensors,
                random=evaluation_random(own.seed, progress.steps),
                episodes=settings.eval_episodes,
                is_routine=True,
                game=game,
                recordings=() if rows else recordings,
                cancelled=cancelled,
            )
            rows.append(when | ({"game": game} if game else {}) | self._agent.evaluate(trial))
        with files.tolerating("the videos"):
            for old in recordings_in(self._videos)[: -settings.keep_videos]:
                old.unlink()
        return rows
