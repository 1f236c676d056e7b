"""Builds environments from settings, and works out the settings that an environment implies.

The *protocol* is how an environment is played: its frame skip, frame stack, time limit and so on.
"""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import gymnasium

from a3c_ps import heartbeat
from a3c_ps.config import syntax
from a3c_ps.config.settings import EnvKind
from a3c_ps.envs.atari import AtariEnv, NativeAtari, atari_id, native_can_serve, rom_names
from a3c_ps.envs.base import EnvBatch, EnvSpec
from a3c_ps.envs.config import EnvSettings
from a3c_ps.envs.gym_batch import Env, GymBatch, RepeatAction
from a3c_ps.envs.preprocessing import image_layout, vary_frames
from a3c_ps.errors import UsageError, describe, suggest

_ATARI_FRAME_LIMIT = 108_000  # 30 minutes of play.
_ATARI_ONLY = {"noop_max": 30, "fire_reset": True, "max_pool": True, "full_action_space": False}
_IMAGE_ONLY = ("width", "height", "crop", "variant", "colour")

SettingsT = TypeVar("SettingsT", bound=EnvSettings)


def make_batch(settings: EnvSettings, count: int, threads: int = 1) -> EnvBatch:
    """Builds `count` environments from resolved settings, by the fastest path that serves them."""
    atari = atari_id(settings.env)
    if atari and native_can_serve(settings):
        return vary_frames(NativeAtari(atari.rom, settings, count, threads), settings)
    return batch_of([make_env(settings) for _ in range(count)], settings)


def batch_of(games: Sequence[Env], settings: EnvSettings) -> EnvBatch:
    return vary_frames(GymBatch(games, settings), settings)


def make_env(settings: EnvSettings, render: bool = False) -> Env:
    """Builds one environment for a `GymBatch`, which does the preprocessing."""
    heartbeat.beat()
    if atari := atari_id(settings.env):
        return AtariEnv(atari.rom, settings)
    env = make_gym_env(
        settings.env, settings.env_kwargs, settings.max_episode_steps is None, render
    )
    least, most = syntax.skip_range(settings.frame_skip or "1")
    return RepeatAction(env, least, most) if most > 1 else env


def make_gym_env(name: str, kwargs: str, own_limit: bool = True, render: bool = False) -> Env:
    """Calls `gymnasium.make`. Without `own_limit`, the registered time limit is left off."""
    options: dict[str, Any] = {"disable_env_checker": True} | syntax.keywords(kwargs)
    if not own_limit:
        options["max_episode_steps"] = -1
    if render:
        options["render_mode"] = "rgb_array"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            return gymnasium.make(name, **options)
    except gymnasium.error.UnregisteredEnv:
        module, colon, own = name.rpartition(":")
        hint = suggest(own, [*gymnasium.registry, *rom_names()], module + colon)
        if module:
            raise UsageError(f"--env={name}: {module} registers no such id.{hint}") from None
        raise UsageError(
            f"--env={name} is no gymnasium id and no Atari game."
            f"{hint or ' Try PongNoFrameskip-v4, breakout or CartPole-v1.'}"
        ) from None
    except Exception as error:  # Third-party code runs here, and may raise anything.
        raise UsageError(f"--env={name} cannot be created. {describe(error)}") from error


def spec_of(settings: EnvSettings) -> EnvSpec:
    if not atari_id(settings.env):  # A program may register another environment under the same id.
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
    atari = atari_id(name)
    if atari:
        return atari.name
    return next((known for known in gymnasium.registry if known.lower() == name.lower()), name)


def kind_of(name: str, kwargs: str = "") -> EnvKind:
    if atari_id(name):
        return EnvKind.ATARI
    env = make_gym_env(name, kwargs)
    env.close()
    return EnvKind.IMAGE if image_layout(env.observation_space) else EnvKind.VECTOR


def resolve_protocol(settings: SettingsT, kind: EnvKind, frame_size: int) -> SettingsT:
    """Gives a value to each unset setting that applies, and refuses those that don't apply."""
    implied: dict[str, Any] = {"frame_skip": "1", "frame_stack": 1}
    if kind is EnvKind.VECTOR:
        _refuse(settings, _IMAGE_ONLY, "environments with images")
    else:
        implied |= {"frame_stack": 4, "width": frame_size, "height": frame_size}
        implied["colour"] = kind is EnvKind.IMAGE
    atari = atari_id(settings.env)
    if atari:
        _refuse(settings, ("env_kwargs", "colour"), "environments other than Atari's")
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
    if not spec.is_image:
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
    return f"{settings.env} through {path}: {', '.join(parts)}"


def _refuse(settings: EnvSettings, names: tuple[str, ...], users: str) -> None:
    for name in names:
        if getattr(settings, name):
            raise UsageError(f"--{name} is only for {users}. Leave it out for {settings.env}.")
