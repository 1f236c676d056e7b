"""Plays whole games from saved weights, in environments of its own."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from a3c_ps import liveness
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
_REMARK_EVERY = 10.0
_SHARE_WITH_MEASURES = 1.15  # Of the time for games.


class Game(NamedTuple):
    score: float
    length: int
    capped: bool  # The evaluation or a time limit cut it short.


class _OutOfTimeError(BaseException):
    """Cuts a batch's step short. It is no `Exception`, which a user's wrapper might catch."""


class Evaluation:
    """Each game of a batch counts once, so short games weigh no more than long ones."""

    def __init__(self, settings: GameSettings, player: Player, trial: Trial) -> None:
        self._settings, self._player, self._trial = settings, player, trial
        self._games: list[Game] = []
        self._episodes = trial.episodes or EVAL_EPISODES
        self._steps = settings.eval_steps if trial.is_routine else 0  # If so, it goes by steps.
        self._started_at = trial.clock()
        self._remark_at = self._started_at + _REMARK_EVERY

    def run(self) -> Row:
        settings, trial, games, steps = self._settings, self._trial, self._games, self._steps
        cap, episodes = settings.eval_max_steps, self._episodes
        for path in trial.recordings:  # Filming is slow, so the other games keep half of the time.
            share = 1 if episodes == 1 and not steps else 0.5
            games += self._record(path, min(cap, steps or cap), share)
        while (left := steps - sum(game.length for game in games)) > 0 and self._has_time():
            games += self.play(make_batch(settings, 1, trial.threads), min(cap, left))
        while not steps and len(games) < episodes and self._has_time():
            count = min(episodes - len(games), _MAX_BATCH)
            games += self.play(make_batch(settings, count, trial.threads), cap)
        total = sum(game.score for game in games)
        spent = sum(game.length for game in games)
        if steps == spent and games[-1].capped and games[-1].length < cap and len(games) > 1:
            games.pop()  # What the last steps cut short counts only if there is nothing else.
        row = score_summary([game.score for game in games], sum(game.capped for game in games))
        row |= {"lengths": [game.length for game in games], "total": total}
        with self._within(_SHARE_WITH_MEASURES):
            row |= self._player.measures()
        return row

    def play(
        self,
        envs: EnvBatch,
        cap: int,
        share: float = 1,
        each_step: Callable[[], None] | None = None,
    ) -> list[Game]:
        """Plays one game in each of `envs`, until `share` of the time is up, and closes them."""
        random, board = self._trial.random, Scoreboard(envs.count)
        done: dict[int, Game] = {}
        with contextlib.closing(envs), self._within(share):
            self._player.start(self._trial.tensors, envs.count)
            observations = envs.reset(random)
            for length in range(cap):
                self._trial.check_cancelled()
                self._remark(len(done), length)
                if each_step:
                    each_step()
                step = envs.step(self._player.act(observations, random))
                ended = {i: Game(*e, bool(step.truncated[i])) for i, e in board.add(step).items()}
                observations, done = step.observations, ended | done
                if len(done) == envs.count:
                    break
        unfinished = zip(board.scores.tolist(), board.lengths.tolist(), strict=True)
        return [done.get(i, Game(*each, True)) for i, each in enumerate(unfinished)]

    def _has_time(self) -> bool:
        """A result needs one game, however late."""
        return not self._games or self._trial.clock() - self._started_at < self._trial.seconds

    @contextlib.contextmanager
    def _within(self, share: float) -> Iterator[None]:
        """Leaves the block at the first step of an environment after `share` of the time."""

        def check_time(stepping: bool) -> None:
            if self._trial.clock() - self._started_at >= share * self._trial.seconds:
                raise _OutOfTimeError

        with contextlib.suppress(_OutOfTimeError), liveness.listening(check_time):
            yield

    def _remark(self, ended: int, length: int) -> None:
        if self._trial.clock() < self._remark_at:
            return
        self._remark_at = self._trial.clock() + _REMARK_EVERY
        if self._steps:
            done = f"{sum(game.length for game in self._games) + length:,} of {self._steps:,} steps"
        else:
            done = f"{len(self._games) + ended} of {self._episodes} episodes"
            done += f", and step {length:,} of the current ones"
        log.info("Evaluating: %s.", done)

    def _record(self, path: Path, cap: int, share: float) -> list[Game]:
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
            return self.play(batch_of([env], self._settings), cap, share, film)
        finally:
            video.close()
