"""The Python interface: train, load a policy, act, evaluate. `a3c_ps` exports these names.

Importing it loads neither NumPy nor TensorFlow, which is why some imports are inside functions.
"""

import contextlib
import dataclasses
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from a3c_ps import host
from a3c_ps.config.fields import flags_of, parse_values, with_present_names
from a3c_ps.config.limits import MAX_SAMPLES
from a3c_ps.config.options import FolderOptions, HostOptions, PolicyOptions, ProtocolOptions
from a3c_ps.config.resolve import check_this_host, settings_class
from a3c_ps.config.settings import RunSettings
from a3c_ps.envs.functions import name_of
from a3c_ps.errors import Exit, RunError, UsageError
from a3c_ps.heartbeat import Shutdown
from a3c_ps.rundir import status

if TYPE_CHECKING:
    import gymnasium

    from a3c_ps.agents.saved import SavedRun

MakeEnv = Callable[..., "gymnasium.Env[Any, Any]"]
Value = (
    MakeEnv | bool | int | float | str | os.PathLike[str] | Sequence[Any] | Mapping[Any, Any] | None
)


class Settings:
    """A run's flags, by their names on the command line. They are checked at once.

    What is left out, or None, comes from the stored run if there is one, and else from the preset.
    To give flags that A3C lacks, name the agent. `env` may be a function that builds the
    environment, and `wrappers` a list of importable classes or functions.
    """

    def __init__(
        self, agent: str | None = None, env: str | MakeEnv | None = None, **flags: Value
    ) -> None:
        cls = settings_class(parse_values({"agent": agent}, RunSettings).get("agent", "a3c"))
        self._flags = parse_values(
            _as_names({"agent": agent, "env": env, **flags}), cls, HostOptions
        )

    @property
    def flags(self) -> dict[str, Any]:
        return dict(self._flags)

    def replace(self, **flags: Value) -> "Settings":
        cls = settings_class(self._flags.get("agent", "a3c"))

        def names(values: Mapping[str, Any]) -> set[str]:
            """A renamed flag may be held under one of its names, and given under the other."""
            return set(with_present_names(with_present_names(values, cls), HostOptions))

        kept = {k: v for k, v in self._flags.items() if not names({k: v}) & names(flags)}
        merged: dict[str, Any] = kept | flags
        return Settings(**merged)

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{k}={v!r}' for k, v in self._flags.items())})"


@dataclasses.dataclass(frozen=True)
class Result:
    """How a run ended."""

    logdir: Path
    reason: str  # "max_steps", "max_seconds", "target_score" or "stop".
    steps: int
    seconds: float
    score: float | None  # The mean of the last 20 training episodes.


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The raw scores that `evaluate` has measured."""

    scores: list[float]
    mean: float
    ci95: tuple[float, float] | None  # The 95% confidence interval of the mean.
    capped: int  # The episodes that a limit on their steps cut short.
    details: Mapping[str, Any] = dataclasses.field(repr=False)  # All that `eval --json` prints.


class Policy:
    """Plays one episode at a time. `load_policy` makes one."""

    def __init__(self, saved: "SavedRun") -> None:
        from a3c_ps.agents.interface import SingleEnvPolicy

        self.steps: int = saved.checkpoint.progress.steps
        self._policy = SingleEnvPolicy(saved.agent(), saved.checkpoint.tensors)
        self._random = saved.random()

    def make_env(self, render: bool = False) -> "gymnasium.Env[Any, Any]":
        """Makes the environment as the run played it, with its frame skip and limits."""
        return self._policy.make_env(render)

    def reset(self) -> None:
        """Forgets earlier frames and the recurrent state. Call it before each episode."""
        self._policy.reset()

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Takes the environment's own observation, and returns an action for its `step`.

        `info` is needed only for its "action_mask", and not with an environment from `make_env`.
        """
        return self._policy.act(observation, self._random, info)


def train(
    settings: Settings, logdir: str | os.PathLike[str] | None = None, *, reset: bool = False
) -> Result:
    """Trains in this process until the run ends, or resumes the run in `logdir`.

    Raises:
        UsageError: for wrong settings or input.
        RunError: if the run fails.
        KeyboardInterrupt: once the run is saved.
    """
    host.prepare_environment()
    from a3c_ps.rundir.prepare import open_run

    options = flags_of(settings.flags, HostOptions)
    flags = flags_of(settings.flags, settings_class(settings.flags.get("agent", "a3c")))
    where = FolderOptions(logdir=None if logdir is None else os.fspath(logdir), reset=reset)
    code: int = Exit.FINISHED
    with _hosting_envs(), contextlib.closing(open_run(flags, where, check_this_host)) as run:
        folder = run.folder
        if not run.limit_met:
            from a3c_ps.roles.embedded import train_embedded

            # The caller's own signal handlers stay in place.
            each_poll = status.progress_logger(folder, run.config.settings)
            code = train_embedded(run, HostOptions(**options), Shutdown(), each_poll, tidy=True)
        final = status.read_status(folder)
    if code == Exit.INTERRUPTED:
        raise KeyboardInterrupt
    if code != Exit.FINISHED:
        raise RunError(
            f"The run failed: {final['reason'] or 'its folder is gone'}. See {folder.logs}."
        )
    row = final["metrics"]
    return Result(folder.path, final["reason"], row["steps"], row["seconds"], row["score"])


def load_policy(
    logdir: str | os.PathLike[str],
    *,
    checkpoint: str | int | os.PathLike[str] = "newest",
    greedy: bool | None = None,
    seed: int | None = None,
    **flags: Value,
) -> Policy:
    """Loads a run's policy. The arguments are flags of `a3c-ps play`, such as `column`."""
    with _hosting_envs():
        return Policy(_open(logdir, checkpoint=checkpoint, greedy=greedy, seed=seed, **flags))


def evaluate(
    logdir: str | os.PathLike[str],
    episodes: int | None = None,
    *,
    checkpoint: str | int | os.PathLike[str] = "newest",
    greedy: bool | None = None,
    seed: int | None = None,
    **flags: Value,
) -> Evaluation:
    """Does what `a3c-ps eval` does. `flags` are as for `load_policy`, such as `sticky_actions`."""
    if episodes is not None and not 1 <= episodes <= MAX_SAMPLES:
        raise UsageError(f"episodes={episodes} must be at least 1 and at most {MAX_SAMPLES}.")
    with _hosting_envs():
        saved = _open(logdir, checkpoint=checkpoint, greedy=greedy, seed=seed, **flags)
        from a3c_ps.agents.interface import EvaluationRequest

        tensors = saved.checkpoint.tensors
        request = EvaluationRequest(tensors=tensors, random=saved.random(), episodes=episodes)
        row = saved.agent().evaluate(request)
    row["steps"] = saved.checkpoint.progress.steps
    interval = (row["ci95"][0], row["ci95"][1]) if row["ci95"] else None
    return Evaluation(row["scores"], row["mean"], interval, row["capped"], row)


def _open(logdir: str | os.PathLike[str], **flags: Value) -> "SavedRun":
    from a3c_ps.agents.saved import open_saved

    values = parse_values(_as_names({"logdir": logdir, **flags}), PolicyOptions, ProtocolOptions)
    options = PolicyOptions(**flags_of(values, PolicyOptions))
    return open_saved(options, flags_of(values, ProtocolOptions))


def _as_names(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces the functions among `env` and `wrappers` by names, which a run can store."""
    named, env, wrappers = dict(flags), flags.get("env"), flags.get("wrappers")
    if hasattr(env, "action_space") and not isinstance(env, type):
        raise UsageError(
            "env must be an id or a function that builds the environment, since a run needs many "
            "copies: env=lambda: gymnasium.make(...)."
        )
    if callable(env):
        named["env"] = name_of(env)
    if wrappers is not None and not isinstance(wrappers, str):
        each = [wrappers] if callable(wrappers) else wrappers
        named["wrappers"] = [name_of(one) if callable(one) else one for one in each]
    return named


@contextlib.contextmanager
def _hosting_envs() -> Iterator[None]:
    """Keeps environments' prints off stdout, and gives the caller's global generators back."""
    host.prepare_environment()
    import numpy as np

    states = random.getstate(), np.random.get_state()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
