"""Tries an environment before a new run starts: is it what it declares, and what does it need?"""

import concurrent.futures
import contextlib
import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import passive_env_checker

from a3c_ps.config import syntax
from a3c_ps.envs.actions import ActionAdapter
from a3c_ps.envs.base import MASK, leaves, value_at
from a3c_ps.envs.config import ONE_PROCESS_EACH, EnvSettings
from a3c_ps.envs.gym_batch import Env, as_number
from a3c_ps.envs.observations import Leaf, is_same_shape, plan_observation
from a3c_ps.errors import RunError, UsageError, describe, describe_crash, shorten

log = logging.getLogger(__name__)

_STEPS = 50
_SECONDS = 2.0  # A slower environment gets fewer steps.
_SECOND_COPY_SECONDS = 20.0  # One that takes longer to make is waiting for the first to close.
_HARMLESS_EXCESS = 0.05  # Of a picture's range.
_OLD_INTERFACE = (
    "That is the interface of the old gym. Follow gymnasium's: reset(seed=None, options=None) "
    "returns (observation, info), and step returns (observation, reward, terminated, truncated, "
    "info)."
)


def check_spaces(env: Env, settings: EnvSettings) -> None:
    for name, check in (
        ("observation_space", passive_env_checker.check_observation_space),
        ("action_space", passive_env_checker.check_action_space),
    ):
        try:
            with warnings.catch_warnings(action="ignore"):
                check(getattr(env, name))
        except (AttributeError, AssertionError, TypeError, ValueError) as error:
            raise UsageError(
                f"--env={settings.env} needs an {name} from gymnasium.spaces. {describe(error)}"
            ) from None


def check_episodes(env: Env, settings: EnvSettings) -> str:
    """Plays a few random steps, and raises UsageError for anything that would be misread.

    Returns where the environment's action masks are, as --action_mask says it.
    """
    try:
        return _Trial(env, settings).run()
    except RunError as error:
        raise UsageError(str(error)) from None
    except UsageError:
        raise
    except Exception as error:  # The user's code runs here, and may raise anything.
        hint = f" {_OLD_INTERFACE}" if _is_old_interface(error) else ""
        raise UsageError(
            f"--env={settings.env} fails in its first steps. {describe_crash(error)}.{hint}"
        ) from None


def processes_needed(make: Callable[[], Env], settings: EnvSettings) -> int:
    """Returns --env_processes for an environment of which one copy is open in this thread."""

    def try_copy() -> None:
        with contextlib.closing(make()) as env:
            env.reset(seed=1)

    error = _error_in_thread(try_copy)
    if error and "main thread" in str(error):
        try:
            try_copy()
        except Exception as other:
            error = other
        else:
            log.info("%s needs a main thread, so it runs in a child process.", settings.env)
            return max(1, settings.env_processes or 0)
    if error:
        message = "A second copy of %s fails in one process (%s), so each gets its own."
        log.info(message, settings.env, describe(error.__cause__ or error))
        return ONE_PROCESS_EACH
    return settings.env_processes or 0


class _Trial:
    """Compares what an environment gives in its first steps with what it declares."""

    def __init__(self, env: Env, settings: EnvSettings) -> None:
        self._env = env
        self._settings = settings
        self._name = f"--env={settings.env}"
        self._actions = ActionAdapter(env.action_space, settings)
        self._plan = plan_observation(env.observation_space, settings)
        self._mask_source = self._declared_mask_source()
        self._brightest: dict[str, float] = {}  # By picture.
        self._unseen_keys = set(syntax.names(settings.log_info))
        self._has_ended = False

    def run(self) -> str:
        random, deadline = np.random.default_rng(0), time.monotonic() + _SECONDS
        mask = self._reset()
        for _ in range(_STEPS):
            action = self._actions.space.uniform(1, random)
            if self._actions.discrete:
                logits = np.where(self._actions.read_mask(mask), 0, -np.inf)[None]
                choices = self._actions.choices.sample(logits, random)
                action[:, : choices.shape[1]] = choices
            mask = self._step(self._actions(action[0]))
            if time.monotonic() > deadline:
                break
        self._check_brightness()
        if self._has_ended and self._unseen_keys:
            keys = ", ".join(sorted(self._unseen_keys))
            log.warning("Warning: --log_info names %s, which no info has held so far.", keys)
        return self._checked_mask_source()

    def _reset(self) -> Any:
        result = self._env.reset(seed=0)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise UsageError(f"{self._name}: reset returns no info. {_OLD_INTERFACE}")
        return self._look_at(*result)

    def _step(self, action: Any) -> Any:
        result = self._env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            count = len(result) if isinstance(result, tuple | list) else 1
            raise UsageError(f"{self._name}: step returns {count} value(s). {_OLD_INTERFACE}")
        observation, reward, terminated, truncated, info = result
        if not _is_number(reward):
            raise UsageError(
                f"{self._name}: a reward must be one finite number, and it gives "
                f"{shorten(repr(reward))}. Sum or weigh its parts, for example with --wrappers."
            )
        for name, value in (("terminated", terminated), ("truncated", truncated)):
            if not (_is_number(value) and as_number(value) in (0, 1)):
                raise UsageError(
                    f"{self._name}: {name} must be True or False, and is {shorten(repr(value))}. "
                    "step returns (observation, reward, terminated, truncated, info)."
                )
        if not isinstance(info, Mapping):
            raise UsageError(f"{self._name}: info must be a dict, and is {shorten(repr(info))}.")
        mask = self._look_at(observation, info)
        if terminated or truncated:
            self._has_ended = True
            return self._reset()
        return mask

    def _look_at(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Checks an observation and its info, and returns the action mask if there is one."""
        for leaf in self._plan:
            if leaf.is_read:
                self._check_leaf(leaf, observation)
        for key in self._unseen_keys & info.keys():
            if not _is_number(info[key]):
                raise UsageError(
                    f"--log_info needs numbers, and info[{key!r}] is {shorten(repr(info[key]))}."
                )
            self._unseen_keys.remove(key)
        if not self._mask_source and info.get(MASK) is not None and self._actions.discrete:
            self._mask_source = "info"
        if self._mask_source == "observation":
            return value_at(observation, next(self._mask_paths()))
        if self._mask_source == "method":
            return self._env.get_wrapper_attr("action_masks")()
        return info.get(MASK) if self._mask_source == "info" else None

    def _check_leaf(self, leaf: Leaf, observation: Any) -> None:
        space = leaf.space
        declared = f"{self._name} declares {space}" + (f" for {leaf.name}" if leaf.path else "")
        remedy = "Correct the space, or the observation."
        try:
            value = np.asarray(value_at(observation, leaf.path))
        except (KeyError, IndexError, TypeError, ValueError):
            raise UsageError(f"{declared}, and gives {shorten(observation)}. {remedy}") from None
        if space.shape is None or isinstance(space, spaces.Text):
            return
        if value.dtype.kind not in "biuf" or not np.isfinite(value).all():
            raise UsageError(
                f"{declared}, and gives {shorten(value)}, not finite numbers. {remedy}"
            )
        if not is_same_shape(value.shape, space.shape):
            raise UsageError(
                f"{declared} with the shape {space.shape}, and gives the shape {value.shape}. "
                f"{remedy}"
            )
        least, most = float(value.min()), float(value.max())
        given = f"gives {value.dtype} from {least:g} to {most:g}"
        is_whole = bool((value == value.round()).all()) if value.dtype.kind == "f" else True
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            offsets = value.reshape(space.shape) - space.start
            if value.dtype.kind == "f" or ((offsets < 0) | (offsets >= sizes)).any():
                raise UsageError(f"{declared}, and {given}. {remedy}")
        elif leaf.layout:  # Its pixels are rounded to bytes. Vectors are read as they come.
            top = 255 / leaf.layout.to_bytes
            if least < -_HARMLESS_EXCESS * top or most > (1 + _HARMLESS_EXCESS) * top:
                raise UsageError(f"{declared}, a picture from 0 to {top:g}, and {given}. {remedy}")
            if top > 1 and not is_whole:
                self._brightest[leaf.name] = max(most, self._brightest.get(leaf.name, 0))
        elif leaf.kind == "grid" and space.dtype == np.uint8:
            fits_a_byte = is_whole and least >= 0 and most <= 255
            if not fits_a_byte:
                raise UsageError(f"{declared}, and {given}. {remedy}")

    def _check_brightness(self) -> None:
        for name, most in self._brightest.items():
            if most <= 1:
                raise UsageError(
                    f"{self._name} declares {name} as a picture from 0 to 255, and gives fractions "
                    f"from 0 to {most:g}, which would be black. Declare Box(0, 1) of floats."
                )

    def _mask_paths(self) -> Iterator[tuple[str | int, ...]]:
        return (path for path, _ in leaves(self._env.observation_space) if path[-1:] == (MASK,))

    def _declared_mask_source(self) -> str:
        """Returns "" unless the spaces or the settings decide it."""
        wanted = self._settings.action_mask
        if not self._actions.discrete or wanted == "none":
            return "none"
        if any(self._mask_paths()) and wanted in (None, "observation"):
            return "observation"
        if self._env.has_wrapper_attr("action_masks") and wanted in (None, "method"):
            return "method"
        return "" if wanted in (None, "info") else "none"

    def _checked_mask_source(self) -> str:
        wanted, found = self._settings.action_mask, self._mask_source or "none"
        if wanted == "info" and self._actions.discrete:  # Its first mask may come later.
            return wanted
        if wanted not in (None, found):
            raise UsageError(f"--action_mask={wanted}, and {self._settings.env} has no such mask.")
        return found


def _is_number(value: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return not isinstance(value, str | bytes) and bool(np.isfinite(as_number(value)))
    return False


def _is_old_interface(error: Exception) -> bool:
    return any(words in str(error) for words in ("keyword argument 'seed'", "values to unpack"))


def _error_in_thread(function: Callable[[], None]) -> BaseException | None:
    outcome = concurrent.futures.Future[BaseException | None]()

    def run() -> None:
        try:
            function()
        except (Exception, SystemExit) as error:
            outcome.set_result(error)
        else:
            outcome.set_result(None)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(_SECOND_COPY_SECONDS)
    return outcome.result() if outcome.done() else TimeoutError("it waits for the first")
