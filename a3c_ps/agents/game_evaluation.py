"""Plays whole games from saved weights, in environments of its own."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from a3c_ps.agents.base import Row, Trial
from a3c_ps.agents.player import Player
from a3c_ps.config.games import EVAL_EPISODES, GameSettings
from a3c_ps.envs.base import EnvBatch, Scoreboard
from a3c_ps.envs.factory import batch_of, make_batch, make_game
from a3c_ps.errors import describe
from a3c_ps.rl.scores import score_summary
from a3c_ps.runs.video import Video

log = logging.getLogger(__name__)

_MAX_BATCH = 16


class Game(NamedTuple):
    score: float
    length: int
    capped: bool  # The evaluation or a time limit cut it short.


class Evaluation:
    """Each game of a batch counts once, so short games weigh no more than long ones."""

    def __init__(self, settings: GameSettings, player: Player, trial: Trial) -> None:
        self._settings, self._player, self._trial = settings, player, trial

    def run(self) -> Row:
        settings, trial = self._settings, self._trial
        cap, episodes = settings.eval_max_steps, trial.episodes or EVAL_EPISODES
        steps = settings.eval_steps if trial.is_routine else 0
        games = [g for path in trial.recordings for g in self._record(path, min(cap, steps or cap))]
        while (left := steps - sum(game.length for game in games)) > 0:
            games += self.play(make_batch(settings, 1, trial.threads), min(cap, left))
        while not steps and len(games) < episodes:
            count = min(episodes - len(games), _MAX_BATCH)
            games += self.play(make_batch(settings, count, trial.threads), cap)
        total = sum(game.score for game in games)
        spent = sum(game.length for game in games)
        if steps == spent and games[-1].capped and games[-1].length < cap and len(games) > 1:
            games.pop()  # What the last steps cut short counts only if there is nothing else.
        row = score_summary([game.score for game in games], sum(game.capped for game in games))
        row |= {"lengths": [game.length for game in games], "total": total}
        return row | self._player.measures()

    def play(
        self, envs: EnvBatch, cap: int, each_step: Callable[[], None] = lambda: None
    ) -> list[Game]:
        """One game of each of `envs`, which it closes."""
        random = self._trial.random
        self._player.start(self._trial.tensors, envs.count)
        observations, board = envs.reset(random), Scoreboard(envs.count)
        done: dict[int, Game] = {}
        for _ in range(cap):
            self._trial.check_cancelled()
            each_step()
            step = envs.step(self._player.act(observations, random))
            ended = {i: Game(*each, bool(step.truncated[i])) for i, each in board.add(step).items()}
            observations, done = step.observations, ended | done
            if len(done) == envs.count:
                break
        envs.close()
        return [done.get(i, Game(float(score), cap, True)) for i, score in enumerate(board.scores)]

    def _record(self, path: Path, cap: int) -> list[Game]:
        try:
            env = make_game(self._settings, render=True)
            env.reset(seed=0)
            np.asarray(env.render(), np.uint8).shape[2]
        except Exception as error:  # Many environments cannot draw, each in its own way.
            log.debug("No video, since the environment does not render: %s", describe(error))
            return []
        video = Video(path.with_name(f"{path.name}.webm"), env.metadata.get("render_fps") or 30)

        def film() -> None:
            if not video.is_full:
                video.add(np.asarray(env.render(), np.uint8))

        try:
            return self.play(batch_of([env], self._settings), cap, film)
        finally:
            video.close()
