"""The settings that every agent takes. A run stores them, and the chief publishes them."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from a3c_ps.config.aliases import NONE, Table
from a3c_ps.config.fields import Checked, fields_of, setting
from a3c_ps.config.limits import MAX_PS, MAX_SAMPLES
from a3c_ps.config.measures import Measure
from a3c_ps.config.schedules import schedule_points, scheduled
from a3c_ps.errors import UsageError

SCORE_WINDOW = 20  # The training games whose mean is "the score".


class EnvKind(enum.Enum):
    """Defaults depend on this, and on nothing else about an environment."""

    ATARI = "atari"
    IMAGE = "image"
    VECTOR = "vector"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset:
    """Values that replace the fields' own defaults: for all environments, and for some."""

    env: str = ""
    always: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    vector: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pixels: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    atari: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # On top of `pixels`.

    def values(self, kind: EnvKind) -> dict[str, Any]:
        if kind is EnvKind.VECTOR:
            return {**self.always, **self.vector}
        return {**self.always, **self.pixels, **(self.atari if kind is EnvKind.ATARI else {})}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    """The run."""

    agent: str = setting(
        "a3c",
        "The learning algorithm: a3c, ppo, dqn, spiral, or MODULE:CLASS of your own.",
        any_case=True,
        fixed=True,
    )
    preset: str = setting(
        "default",
        "The defaults to start from: default learns fastest, reference is the agent as published.",
        any_case=True,
        fixed=True,
    )
    seed: int = setting(0, "The root of every random stream.", minimum=0, fixed=True)
    workers: int | None = setting(
        None, "Workers to start. Unset: one per core, up to 8.", minimum=1, maximum=4096
    )
    ps: int = setting(1, "Parameter servers to start.", minimum=1, maximum=MAX_PS)
    max_steps: int = setting(2_000_000, "Finish after this many steps; 0: no limit.", minimum=0)
    max_seconds: float = setting(0.0, "Finish after this training time; 0: no limit.", minimum=0)
    target_score: float | None = setting(
        None, f"Finish once the mean of the last {SCORE_WINDOW} training games reaches this."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChiefSettings(Checked):
    """Checkpoints and evaluation."""

    checkpoint_every: float = setting(
        60.0, "Seconds between checkpoints; 0: only at the start and the end.", minimum=0
    )
    keep_checkpoints: int = setting(5, "How many of the newest checkpoints to keep.", minimum=2)
    keep_checkpoint_hours: float = setting(
        2.0, "Also keep one checkpoint per this many hours of training; 0: none.", minimum=0
    )
    eval_every: float = setting(
        300.0, "Seconds between evaluations, with one more at the end; 0: none.", minimum=0
    )
    eval_every_steps: int = setting(
        0, "Evaluate every so many steps, in place of --eval_every; 0: go by seconds.", minimum=0
    )
    eval_episodes: int = setting(3, "Games per evaluation.", minimum=1, maximum=MAX_SAMPLES)
    last_eval_seconds: float = setting(
        60.0,
        "The most time for the evaluation at the end; 0: up to --wait_timeout.",
        minimum=0,
        legacy=0.0,
    )
    keep_videos: int = setting(10, "How many of the newest videos to keep; 0: none.", minimum=0)
    histograms: bool = setting(False, "Log a histogram of every weight with each checkpoint.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings(Checked):
    """The shared optimizer."""

    optimizer: str = setting(
        "adam", "The update rule on the ps.", choices=("adam", "rmsprop", "sgd")
    )
    learning_rate: float = setting(
        1e-3,
        "The step size, before its schedule.",
        minimum=0,
        live=True,
        schedule="learning_rate_schedule",
    )
    learning_rate_schedule: str = setting(
        "constant",
        "Factors over the run: constant, linear (to 0), or FRACTION:FACTOR points.",
        syntax=schedule_points,
        live=True,
    )
    adam_beta1: float = setting(0.9, "Adam's decay of the mean.", minimum=0, below=1)
    adam_beta2: float = setting(0.999, "Adam's decay of the mean square.", minimum=0, below=1)
    rmsprop_decay: float = setting(0.99, "RMSProp's decay.", minimum=0, below=1)
    rmsprop_momentum: float = setting(0.0, "RMSProp's momentum.", minimum=0, below=1)
    optimizer_epsilon: float = setting(1e-5, "The epsilon of Adam or RMSProp.", above=0)
    use_locking: bool = setting(True, "Apply one update at a time to each shard.")
    half_wire: bool = setting(
        False, "On a cluster, a push's gradient and weights travel in 16 bits. The ps keeps 32."
    )
    clip_norm: float = setting(0.5, "Clip gradients to this global norm; 0: off.", minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvChoice(Checked):
    """The environment."""

    env: str = setting(
        "PongNoFrameskip-v4", "A gymnasium id, a ROM's name or a .bin file.", fixed=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(EnvChoice, OptimizerSettings, ChiefSettings, RunSettings):
    """All that the runtime knows of an agent before it imports TensorFlow."""

    implementation: ClassVar[str]  # "module:Class" of the agent, imported when a task needs it.
    setup: ClassVar[str]  # "module:Class" of its `agents.setup.Setup`.
    aliases: ClassVar[Table] = NONE
    measure: ClassVar[Measure] = Measure()
    presets: ClassVar[Mapping[str, Preset]] = {"default": Preset()}

    @classmethod
    def preset_env(cls, preset: str) -> str:
        """The environment that a preset plays when none is named."""
        return cls.presets[preset].env or cls.env

    @classmethod
    def preset_values(cls, preset: str, kind: EnvKind) -> dict[str, Any]:
        """How a preset differs from the fields' own defaults on this kind of environment."""
        return cls.presets[preset].values(kind)

    @classmethod
    def fetch(cls, given: Mapping[str, Any]) -> None:
        """Downloads what a new run will need, while there is a network. Starts no thread."""

    def derived(self, given: Mapping[str, Any], is_new: bool) -> Self:
        """Fills in what follows from other settings, but for the flags that were given."""
        return self

    def acting(self, greedy: bool) -> Self:
        """The same, with evaluations that take the best action, or else sample as training does."""
        raise UsageError(f"--greedy and --nogreedy are not for runs of {self.agent}.")

    def with_workers(self, resolve: Callable[[Mapping[str, Any]], "Settings"]) -> Self:
        """Records how a new run's workers differ. `resolve` gives the run with some other flags."""
        return self

    def for_worker(self, index: int) -> Self:
        return self

    def distinct_workers(self) -> range:
        """Every other worker has the settings of one of these."""
        return range(1)

    def warnings(self, steps: int) -> list[str]:
        """What the user may not expect of training on from this step."""
        return []

    def worker_games(self) -> list[str]:
        """The name of each of the first workers' games. A run's only game has none."""
        return [""]

    def game_of(self, index: int) -> str:
        games = self.worker_games()
        return games[index % len(games)]

    def games(self) -> dict[str, Self]:
        """Each game's first worker's settings. The run's score is that of the first game."""
        games = self.worker_games()
        return {game: self.for_worker(games.index(game)) for game in games}

    def schedule_steps(self) -> int:
        """The steps over which schedules run; 0: they stand still."""
        return self.max_steps

    def scheduled(self, progress: float) -> dict[str, float]:
        """Each live number, as its schedule leaves it at this point of the run."""
        now = {}
        for name, field in fields_of(type(self)).items():
            if field.rule.live and field.kind in (int, float):
                schedule = getattr(self, field.rule.schedule) if field.rule.schedule else "constant"
                now[name] = scheduled(getattr(self, name), schedule, progress)
        return now

    def essential_workers(self) -> tuple[str, ...]:
        """Short names for the first workers, if the run cannot learn without them."""
        return ()

    def min_workers(self) -> int:
        return max(1, len(self.essential_workers()))

    def limit_reached(self, steps: int, seconds: float, scores: list[float]) -> str | None:
        """Names the limit that ends the run, given the newest scores."""
        window = scores[-SCORE_WINDOW:]
        full = len(window) == SCORE_WINDOW
        if (
            self.target_score is not None
            and full
            and sum(window) / len(window) >= self.target_score
        ):
            return "target_score"
        if 0 < self.max_steps <= steps:
            return "max_steps"
        if 0 < self.max_seconds <= seconds:
            return "max_seconds"
        return None
