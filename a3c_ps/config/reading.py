"""The options of whatever reads an existing run."""

import dataclasses

from a3c_ps.config import syntax
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.limits import MAX_FRAMES
from a3c_ps.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(Checked):
    """The run."""

    logdir: str = setting("", "The run folder.")

    def require_logdir(self) -> str:
        if not self.logdir:
            raise UsageError("--logdir is needed: the folder that training printed.")
        return self.logdir


@dataclasses.dataclass(frozen=True, kw_only=True)
class JsonOptions(Checked):
    """Output."""

    json: bool = setting(False, "Print one JSON object.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyOptions(RunOptions):
    """The run."""

    checkpoint: str = setting("newest", "newest, best, a step count, or a checkpoint's path.")
    column: int | None = setting(
        None, "Use this frozen column, on its own task. model.txt lists them.", minimum=0
    )
    game: str = setting("", "Use only this one, of a run whose workers play several games.")
    greedy: bool | None = setting(
        None, "Take the best action; --nogreedy samples. Unset: as the run's evaluations do."
    )
    seed: int | None = setting(None, "For the games and the sampling. Unset: the run's.", minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProtocolOptions(Checked):
    """Playing by other rules than the run's."""

    env: str = setting("", "Another environment with the same spaces, such as ALE/Pong-v5.")
    env_kwargs: str = setting("", "Its arguments.", syntax=syntax.keywords)
    sticky_actions: float | None = setting(
        None, "Atari: the chance that a frame repeats the last action.", minimum=0, below=1
    )
    noop_max: int | None = setting(
        None, "Atari: the most idle frames before a game.", minimum=0, maximum=MAX_FRAMES
    )
    fire_reset: bool | None = setting(None, "Atari: press FIRE to start a game.")
    frame_skip: str | None = setting(None, "Frames per step.", syntax=syntax.skip_range)
    variant: str = setting("", "Change the picture.", syntax=syntax.variants)
    max_episode_steps: int | None = setting(None, "A game's time limit; 0: none.", minimum=0)
    eval_max_steps: int | None = setting(None, "Steps at which any game is cut.", minimum=1)
