"""Plays whole games from saved weights, in environments of its own."""

import concurrent.futures
import logging
import statistics
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from a3c_ps.agents.base import Player
from a3c_ps.cluster.layout import Tensors
from a3c_ps.config.settings import Settings
from a3c_ps.envs.base import EnvBatch, Episode, Scoreboard
from a3c_ps.envs.factory import batch_of, make_batch, make_game
from a3c_ps.errors import describe
from a3c_ps.runs import files
from a3c_ps.runs.checkpoints import Checkpoint
from a3c_ps.runs.video import Video, video_path, videos_in
from a3c_ps.runtime.context import Stream

log = logging.getLogger(__name__)

_MAX_BATCH = 16


class Evaluation:
    """Each game of a batch counts once, so short games weigh no more than long ones."""

    def __init__(
        self, settings: Settings, player: Player, checkpoint: Checkpoint, threads: int = 1
    ) -> None:
        self.cancelled = threading.Event()
        self._settings, self._player, self._threads = settings, player, threads
        self._tensors: Tensors = checkpoint.tensors
        self._random = np.random.default_rng(
            [settings.seed, Stream.EVALUATION, checkpoint.progress.steps]
        )

    def run(self, episodes: int, video: Path | None = None) -> dict[str, Any]:
        games = self._record(video) if video else []
        while len(games) < episodes:
            count = min(episodes - len(games), _MAX_BATCH)
            games += self._play(make_batch(self._settings, count, self._threads))
        scores = [game.score for game in games]
        return {
            "episodes": len(games),
            "mean": statistics.fmean(scores),
            "median": statistics.median(scores),
            "std": statistics.pstdev(scores),
            "min": min(scores),
            "max": max(scores),
            "scores": scores,
            "lengths": [game.length for game in games],
        }

    def _record(self, path: Path) -> list[Episode]:
        try:
            env = make_game(self._settings, render=True)
            env.reset(seed=0)
            np.asarray(env.render(), np.uint8).shape[2]
        except Exception as error:  # Many environments cannot draw, each in its own way.
            log.debug("No video, since the environment does not render: %s", describe(error))
            return []
        video = Video(path, env.metadata.get("render_fps") or 30)

        def film() -> None:
            if not video.is_full:
                video.add(np.asarray(env.render(), np.uint8))

        try:
            return self._play(batch_of([env], self._settings), film)
        finally:
            video.close()

    def _play(self, envs: EnvBatch, each_step: Callable[[], None] = lambda: None) -> list[Episode]:
        self._player.start(self._tensors, envs.count)
        observations, board = envs.reset(self._random), Scoreboard(envs.count)
        done: dict[int, Episode] = {}
        for _ in range(self._settings.eval_max_steps):
            if self.cancelled.is_set():
                raise concurrent.futures.CancelledError
            each_step()
            step = envs.step(self._player.act(observations, self._random))
            observations, done = step.observations, board.add(step) | done
            if len(done) == envs.count:
                break
        envs.close()
        cut = [Episode(float(s), int(n)) for s, n in zip(board.scores, board.lengths, strict=True)]
        return [done.get(i, episode) for i, episode in enumerate(cut)]


class BackgroundEvaluator:
    """Runs one evaluation at a time in a thread. A failed one is a warning, not the run's end."""

    def __init__(self, settings: Settings, player: Player, videos: Path) -> None:
        self._settings, self._player, self._videos = settings, player, videos
        self._executor = concurrent.futures.ThreadPoolExecutor(1)
        self._running: tuple[Evaluation, concurrent.futures.Future[dict[str, Any]]] | None = None

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    def start(self, checkpoint: Checkpoint) -> None:
        self.cancel()
        evaluation = Evaluation(self._settings, self._player, checkpoint)
        self._running = evaluation, self._executor.submit(self._evaluate, evaluation, checkpoint)

    def cancel(self) -> None:
        if self._running:
            self._running[0].cancelled.set()
            self._running = None

    def result(self) -> dict[str, Any] | None:
        """The row of an evaluation that has just ended."""
        if not (self._running and self._running[1].done()):
            return None
        future, self._running = self._running[1], None
        if error := future.exception():
            log.warning("An evaluation failed: %s", describe(error))
            return None
        return future.result()

    def _evaluate(self, evaluation: Evaluation, checkpoint: Checkpoint) -> dict[str, Any]:
        keep, progress = self._settings.keep_videos, checkpoint.progress
        video = video_path(self._videos, progress.steps) if keep else None
        row = evaluation.run(self._settings.eval_episodes, video)
        with files.tolerating("the videos"):
            for old in videos_in(self._videos)[:-keep]:
                old.unlink()
        return {"steps": progress.steps, "seconds": round(progress.seconds, 3)} | row
