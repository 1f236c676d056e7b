"""Settles how an environment is played: fills in what its name implies, and says it in words."""

import dataclasses
from typing import Any, TypeVar

import gymnasium

from a3c_ps.config import syntax
from a3c_ps.config.games import EnvSettings
from a3c_ps.config.settings import EnvKind
from a3c_ps.envs.atari_ids import atari_id
from a3c_ps.envs.atari_native import native_can_serve
from a3c_ps.envs.base import EnvSpec
from a3c_ps.envs.factory import make_gym_env
from a3c_ps.envs.frames import image_layout
from a3c_ps.errors import UsageError

_ATARI_FRAME_LIMIT = 108_000  # 30 minutes of play.
_ATARI_ONLY = {"noop_max": 30, "fire_reset": True, "max_pool": True, "full_action_space": False}
_IMAGE_ONLY = ("width", "height", "crop", "variant", "colour")

AnySettings = TypeVar("AnySettings", bound=EnvSettings)


def canonical_name(name: str) -> str:
    """The usual spelling of an environment's name; for a ROM file, its absolute path."""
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


def resolve_protocol(settings: AnySettings, kind: EnvKind, frame_size: int) -> AnySettings:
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
    stack, *frame = spec.shape
    shown = f"{frame[0]} features"
    if spec.is_image:
        shown = f"{frame[1]}x{frame[0]} {f'in {frame[2]} channels' if frame[2:] else 'grey'}"
    parts = [str(spec.actions), f"{stack} x {shown}", f"frame skip {settings.frame_skip}"]
    if settings.crop:
        parts.append(f"crop {settings.crop}")
    if settings.variant:
        parts.append(f"variant {settings.variant}")
    limit = settings.max_episode_steps
    if limit is not None:
        parts.append(f"games cut at {limit:,} steps" if limit else "no time limit")
    parts.append("clipped rewards" if settings.clip_rewards else "unclipped rewards")
    atari = atari_id(settings.env)
    if atari:
        parts += [
            f"sticky actions {settings.sticky_actions:g}",
            f"no-ops up to {settings.noop_max}",
        ]
        parts += ["FIRE at reset"] * bool(settings.fire_reset)
        parts += ["flicker pooling"] * bool(settings.max_pool)
        parts += ["a lost life cuts the return"] * settings.life_loss
    path = "ale-py's native batch" if atari and native_can_serve(settings) else "gymnasium"
    return f"{settings.env} through {path}: {', '.join(parts)}"


def _refuse(settings: EnvSettings, names: tuple[str, ...], users: str) -> None:
    for name in names:
        if getattr(settings, name):
            raise UsageError(f"--{name} is only for {users}. Leave it out for {settings.env}.")
