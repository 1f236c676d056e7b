"""Plays whole games from saved weights, in environments of its own."""

import concurrent.futures
import logging
import statistics
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from a3c_ps.agents.base import Agent, Player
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
Row = dict[str, Any]


class Game(NamedTuple):
    score: float
    length: int
    capped: bool  # The evaluation cut it short.


class Evaluation:
    """Each game of a batch counts once, so short games weigh no more than long ones."""

    def __init__(
        self,
        settings: Settings,
        player: Player,
        checkpoint: Checkpoint,
        threads: int = 1,
        cancelled: threading.Event | None = None,
    ) -> None:
        self._settings, self._player, self._threads = settings, player, threads
        self._cancelled = cancelled or threading.Event()
        self._tensors: Tensors = checkpoint.tensors
        self._random = np.random.default_rng(
            [settings.seed, Stream.EVALUATION, checkpoint.progress.steps]
        )

    def run(self, episodes: int, video: Path | None = None, steps: int = 0) -> Row:
        """With `steps`, plays one game after another for that long, in place of `episodes`."""
        cap = self._settings.eval_max_steps
        games = self._record(video, min(cap, steps or cap)) if video else []
        while (left := steps - sum(game.length for game in games)) > 0:
            games += self._play(make_batch(self._settings, 1, self._threads), min(cap, left))
        while not steps and len(games) < episodes:
            count = min(episodes - len(games), _MAX_BATCH)
            games += self._play(make_batch(self._settings, count, self._threads), cap)
        total = sum(game.score for game in games)
        if steps and games[-1].capped and games[-1].length < cap and len(games) > 1:
            games.pop()  # What the last steps cut short counts only if there is nothing else.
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
            "total": total,
            "capped": sum(game.capped for game in games),
        } | self._player.measures()

    def _record(self, path: Path, cap: int) -> list[Game]:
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
            return self._play(batch_of([env], self._settings), cap, film)
        finally:
            video.close()

    def _play(
        self, envs: EnvBatch, cap: int, each_step: Callable[[], None] = lambda: None
    ) -> list[Game]:
        self._player.start(self._tensors, envs.count)
        observations, board = envs.reset(self._random), Scoreboard(envs.count)
        done: dict[int, Episode] = {}
        for _ in range(cap):
            if self._cancelled.is_set():
                raise concurrent.futures.CancelledError
            each_step()
            step = envs.step(self._player.act(observations, self._random))
            observations, done = step.observations, board.add(step) | done
            if len(done) == envs.count:
                break
        envs.close()
        return [
            Game(*done[i], False) if i in done else Game(float(score), cap, True)
            for i, score in enumerate(board.scores)
        ]


class BackgroundEvaluator:
    """Evaluates one checkpoint at a time in a thread. A failure is a warning, not the run's end."""

    def __init__(self, settings: Settings, agent: Agent[Settings], videos: Path) -> None:
        self._settings, self._videos = settings, videos
        self._players = {game: agent.player(game) for game in settings.games()}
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
        video = video_path(self._videos, progress.steps) if settings.keep_videos else None
        rows = []
        for game, own in settings.games().items():
            evaluation = Evaluation(own, self._players[game], checkpoint, cancelled=cancelled)
            row = evaluation.run(settings.eval_episodes, video, settings.eval_steps)
            rows.append(when | ({"game": game} if game else {}) | row)
            video = None
        with files.tolerating("the videos"):
            for old in videos_in(self._videos)[: -settings.keep_videos]:
                old.unlink()
        return rows
