"""Builds environments from settings, and works out the settings that an environment implies.

The *protocol* is how an environment is played: its frame skip, frame stack, time limit and so on.
"""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import signal
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import gymnasium

from a3c_ps import heartbeat
from a3c_ps.config import syntax
from a3c_ps.config.settings import EnvKind
from a3c_ps.envs.atari import (
    AtariEnv,
    NativeAtari,
    atari_id,
    native_can_serve,
    rom_names,
    shows_ram,
)
from a3c_ps.envs.base import EnvBatch, EnvSpec
from a3c_ps.envs.checks import check_episodes, check_spaces, processes_needed
from a3c_ps.envs.config import EnvSettings
from a3c_ps.envs.functions import env_function, function_named
from a3c_ps.envs.gym_batch import Env, GymBatch, MaskInInfo, RepeatAction
from a3c_ps.envs.observations import plan_observation
from a3c_ps.envs.preprocessing import vary_frames
from a3c_ps.envs.processes import ProcessBatch
from a3c_ps.errors import UsageError, describe, shorten, suggest

_ATARI_FRAME_LIMIT = 108_000  # 30 minutes of play.
_ATARI_ONLY = {"noop_max": 30, "fire_reset": True, "max_pool": True, "full_action_space": False}
IMAGE_ONLY = ("width", "height", "crop", "variant", "colour")

_closer = contextvars.ContextVar[contextlib.ExitStack | None]("closer", default=None)

SettingsT = TypeVar("SettingsT", bound=EnvSettings)


def make_batch(
    settings: EnvSettings, count: int, threads: int = 1, render: bool = False
) -> EnvBatch:
    """Builds `count` environments from resolved settings, by the fastest path that serves them."""
    atari = atari_id(settings.env)
    batch: EnvBatch
    if atari and native_can_serve(settings) and not render:
        batch = NativeAtari(atari.rom, settings, count, threads)
    elif settings.env_processes:
        make = functools.partial(_gym_batch, settings, render)
        batch = ProcessBatch(make, count, settings.env_processes)
    else:
        batch = _gym_batch(settings, render, count)
    if (stack := _closer.get()) is not None:
        stack.callback(batch.close)
    return vary_frames(batch, settings)


@contextlib.contextmanager
def closing_batches() -> Iterator[None]:
    """Closes the batches that this thread makes within, however the block ends."""
    with contextlib.ExitStack() as stack:
        token = _closer.set(stack)
        stack.callback(_closer.reset, token)
        yield


def _gym_batch(settings: EnvSettings, render: bool, count: int) -> GymBatch:
    with contextlib.ExitStack() as stack:
        envs = [
            stack.enter_context(contextlib.closing(make_env(settings, render)))
            for _ in range(count)
        ]
        batch = GymBatch(envs, settings)
        stack.pop_all()
    return batch


def make_env(settings: EnvSettings, render: bool = False) -> Env:
    """Builds one environment for a `GymBatch`, which does the preprocessing."""
    heartbeat.beat()
    atari = atari_id(settings.env)
    env: Env = AtariEnv(atari.rom, settings, render) if atari else _make_gym_env(settings, render)
    for name in syntax.import_names(settings.wrappers):
        env = _wrap(env, name)
    least, most = syntax.skip_range(settings.frame_skip or "1")
    if most > 1 and not atari:
        env = RepeatAction(env, least, most)
    return MaskInInfo(env) if settings.action_mask == "method" else env


@contextlib.contextmanager
def opened_env(settings: EnvSettings) -> Iterator[Env]:
    """Yields an environment to look at, then closes it and takes back any signal handlers."""
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        with contextlib.closing(make_env(settings)) as env:
            check_spaces(env, settings)
            yield env
    finally:
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


def _make_gym_env(settings: EnvSettings, render: bool) -> Env:
    name, options = settings.env, syntax.keywords(settings.env_kwargs)
    if render:
        options["render_mode"] = "rgb_array"
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            if function := env_function(name):
                return _call(function, options)
            if settings.max_episode_steps is not None:  # Ours takes the registered one's place.
                options["max_episode_steps"] = -1
            return gymnasium.make(name, **{"disable_env_checker": True} | options)
    except gymnasium.error.UnregisteredEnv:
        module, colon, own = name.rpartition(":")
        hint = suggest(own, [*gymnasium.registry, *rom_names()], module + colon)
        if module:
            raise UsageError(f"--env={name}: {module} registers no such id.{hint}") from None
        raise UsageError(
            f"--env={name} is no gymnasium id and no Atari game.{hint} If a module of yours or a "
            f"package registers it, name that too: --env=MODULE:{name}."
        ) from None
    except UsageError:
        raise
    except Exception as error:  # Third-party code runs here, and may raise anything.
        raise UsageError(f"--env={name} cannot be created. {describe(error)}") from error


def _call(function: Callable[..., Any], options: dict[str, Any]) -> Env:
    try:
        inspect.signature(function).bind_partial(render_mode=None)
    except TypeError:  # It may still return an environment that renders.
        options.pop("render_mode", None)
    env = function(**options)
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"it must return a gymnasium.Env, and returns {shorten(repr(env))}")
    return env


def _wrap(env: Env, name: str) -> Env:
    try:
        wrapped = function_named(name)(env)
        if not isinstance(wrapped, gymnasium.Env):
            raise TypeError(f"it must return a gymnasium.Env, and returns {shorten(repr(wrapped))}")
    except Exception as error:  # The user's code runs here, and may raise anything.
        env.close()
        raise UsageError(
            f"--wrappers: {name} must take an environment alone, and wrap it. {describe(error)}"
        ) from error
    return wrapped


def spec_of(settings: EnvSettings) -> EnvSpec:
    # A program may register another environment under the same id, or redefine a wrapper.
    if not atari_id(settings.env) or settings.wrappers:
        return _measured_spec(settings)
    names = [field.name for field in dataclasses.fields(EnvSettings)]
    return _remembered_spec(EnvSettings(**{name: getattr(settings, name) for name in names}))


def _measured_spec(settings: EnvSettings) -> EnvSpec:
    batch = make_batch(settings, 1)
    batch.close()
    return batch.spec


_remembered_spec = functools.cache(_measured_spec)  # An emulator takes 0.15 s to start.


def canonical_name(name: str) -> str:
    """Returns the usual spelling of an environment's name; for a ROM file, its absolute path."""
    if atari := atari_id(name.removeprefix("ale_py:")):
        return atari.name
    return next((known for known in gymnasium.registry if known.lower() == name.lower()), name)


def kind_of(settings: EnvSettings) -> EnvKind:
    """Takes settings with at least their `observation_kind` resolved."""
    atari = atari_id(settings.env)
    if atari and not settings.wrappers:
        is_vector = shows_ram(settings) or settings.observation_kind == "vector"
        return EnvKind.VECTOR if is_vector else EnvKind.ATARI
    with opened_env(settings) as env:
        if not any(leaf.layout for leaf in plan_observation(env.observation_space, settings)):
            return EnvKind.VECTOR
    return EnvKind.ATARI if atari else EnvKind.IMAGE


def try_env(settings: SettingsT) -> SettingsT:
    """Checks an environment, and settles what it needs: masks, processes and a frame stack."""
    if atari_id(settings.env) and not settings.wrappers:
        if settings.action_mask not in (None, "none"):
            raise UsageError(f"--action_mask is not for {settings.env}, which has no masks.")
        processes = settings.env_processes or 0
        return dataclasses.replace(settings, action_mask="none", env_processes=processes)
    # Without our own wrappers, whose errors would hide the environment's.
    bare = dataclasses.replace(settings, frame_skip=None, action_mask=None)
    with opened_env(bare) as env:
        found: dict[str, Any] = {"action_mask": check_episodes(env, settings)}
        if settings.env_processes != 0:
            found["env_processes"] = processes_needed(lambda: make_env(bare), settings)
        plan = plan_observation(env.observation_space, settings)
    if settings.frame_stack is None and any(leaf.layout and leaf.layout.stack for leaf in plan):
        found["frame_stack"] = 1
    return dataclasses.replace(settings, **found)


def resolve_protocol(settings: SettingsT, kind: EnvKind, height: int, width: int) -> SettingsT:
    """Gives a value to each unset setting that applies, and refuses those that don't apply."""
    implied: dict[str, Any] = {"frame_skip": "1", "frame_stack": 1}
    if kind is EnvKind.VECTOR:
        _refuse(settings, IMAGE_ONLY, "environments with images")
    else:
        implied |= {"frame_stack": 4, "width": width, "height": height}
        implied["colour"] = kind is EnvKind.IMAGE
    atari = atari_id(settings.env)
    if atari:
        _refuse(settings, ("colour",), "environments other than Atari's")
        skip = settings.frame_skip or atari.frame_skip
        # A step takes the mean of the skip range's two ends, in frames.
        implied |= _ATARI_ONLY | {
            "frame_skip": skip,
            "sticky_actions": atari.sticky_actions,
            "max_episode_steps": 2 * _ATARI_FRAME_LIMIT // sum(syntax.skip_range(skip)),
        }
    else:
        _refuse(settings, (*_ATARI_ONLY, "sticky_actions"), "Atari games")
    unset = {name: value for name, value in implied.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **unset)


def describe_protocol(settings: EnvSettings, spec: EnvSpec) -> str:
    """Returns the protocol as one line of text."""
    stack, *frame = spec.shape
    if spec.parts:
        shown = f"{sum(part.size for part in spec.inputs)} features"
    elif not spec.is_image:
        shown = f"{frame[0]} features"
    elif len(frame) > 2:
        shown = f"{frame[1]}x{frame[0]} in {frame[2]} channels"
    else:
        shown = f"{frame[1]}x{frame[0]} grey"
    parts = [str(spec.actions), f"{stack} x {shown}", f"frame skip {settings.frame_skip}"]
    if settings.crop:
        parts.append(f"crop {settings.crop}")
    if settings.variant:
        parts.append(f"variant {settings.variant}")
    limit = settings.max_episode_steps
    if limit is not None:
        parts.append(f"episodes cut at {limit:,} steps" if limit else "no time limit")
    parts.append("clipped rewards" if settings.clip_rewards else "unclipped rewards")
    atari = atari_id(settings.env)
    if atari:
        parts += [
            f"sticky actions {settings.sticky_actions:g}",
            f"no-ops up to {settings.noop_max}",
        ]
        if settings.fire_reset:
            parts.append("FIRE at reset")
        if settings.max_pool:
            parts.append("flicker pooling")
        if settings.life_loss:
            parts.append("a lost life cuts the return")
    path = "ale-py's native batch" if atari and native_can_serve(settings) else "gymnasium"
    if settings.env_processes:
        path += " in child processes"
    reading = f". It reads {spec.reading}" if spec.reading else ""
    return f"{settings.env} through {path}: {', '.join(parts)}{reading}"


def _refuse(settings: EnvSettings, names: tuple[str, ...], users: str) -> None:
    for name in names:
        if getattr(settings, name):
            raise UsageError(f"--{name} is only for {users}. Leave it out for {settings.env}.")
