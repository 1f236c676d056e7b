"""A run as those who only read it see it: one checkpoint, and the settings to act with."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from a3c_ps.agents.setup import setup_of
from a3c_ps.agents.transfer import earlier_run
from a3c_ps.config.reading import PolicyOptions
from a3c_ps.config.settings import Settings
from a3c_ps.errors import UsageError
from a3c_ps.roles.context import evaluation_random
from a3c_ps.runs.checkpoints import Checkpoint, Checkpoints
from a3c_ps.runs.folder import RunFolder

if TYPE_CHECKING:
    from a3c_ps.agents.base import Agent


@dataclasses.dataclass(frozen=True)
class SavedRun:
    folder: RunFolder
    settings: Settings
    checkpoint: Checkpoint
    games: Mapping[str, Settings]  # Those of `settings.games()` that were asked for.
    seed: int | None

    @property
    def game(self) -> str:
        return next(iter(self.games))

    def of_one_game(self) -> "SavedRun":
        if len(self.games) > 1:
            raise UsageError(
                f"The run has several games. Pick one: --game={' or '.join(self.games)}."
            )
        return self

    def random(self, game: str) -> np.random.Generator:
        seed = self.games[game].seed if self.seed is None else self.seed
        return evaluation_random(seed, self.checkpoint.progress.steps)

    def agent(self) -> "Agent[Settings]":
        """This imports TensorFlow."""
        from a3c_ps.agents.base import create_agent

        agent = create_agent(self.settings)
        agent.layout().check(self.checkpoint.tensors)
        return agent


def open_saved(options: PolicyOptions, protocol: Mapping[str, Any] | None = None) -> SavedRun:
    """`protocol` holds `ProtocolOptions` to play by, in place of the run's own."""
    folder = RunFolder(options.require_logdir())
    config = folder.require_config()
    settings, checkpoint = (
        config.settings,
        Checkpoints(folder, config.run_id).pick(options.checkpoint),
    )
    if options.column is not None:
        settings, checkpoint = earlier_run(settings, checkpoint, options.column)
    if options.greedy is not None:
        settings = settings.acting(options.greedy)
    chosen = _choose_games(settings, options.game)
    setup = setup_of(type(settings))
    if protocol:
        settings = setup.with_protocol(settings, protocol)
    games = settings.games()
    return SavedRun(folder, settings, checkpoint, {g: games[g] for g in chosen}, options.seed)


def _choose_games(settings: Settings, name: str) -> list[str]:
    """All of a run's games, or the one with this name or environment."""
    games = settings.games()
    for game, own in games.items():
        if name and name.lower() in (game.lower(), own.env.lower()):
            return [game]
    if name:
        known = ", ".join(game or own.env for game, own in games.items())
        raise UsageError(f"--game={name} must be one of the run's games: {known}.")
    return list(games)
