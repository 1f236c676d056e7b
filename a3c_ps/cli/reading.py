"""What the commands that take an existing run have in common."""

import dataclasses

from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.settings import Settings
from a3c_ps.errors import UsageError
from a3c_ps.runs.folder import RunFolder


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(Checked):
    """The run."""

    logdir: str = setting("", "The run folder.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(RunOptions):
    """The run."""

    json: bool = setting(False, "Print one JSON object.")


def open_folder(options: RunOptions) -> tuple[RunFolder, Settings]:
    if not options.logdir:
        raise UsageError("--logdir is needed: the folder that training printed.")
    folder = RunFolder(options.logdir)
    return folder, folder.require_config().settings


def choose_games(settings: Settings, name: str) -> dict[str, Settings]:
    """All of a run's games, or the one with this name or environment."""
    games = settings.games()
    for game, own in games.items():
        if name and name.lower() in (game.lower(), own.env.lower()):
            return {game: own}
    if name:
        known = ", ".join(game or own.env for game, own in games.items())
        raise UsageError(f"--game={name} must be one of the run's games: {known}.")
    return games
