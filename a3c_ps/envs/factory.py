"""Builds a batch of environments from resolved settings, by the fastest path that serves them."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium

from a3c_ps import liveness
from a3c_ps.config import syntax
from a3c_ps.config.games import EnvSettings
from a3c_ps.envs.atari_ids import atari_id, rom_names
from a3c_ps.envs.atari_native import NativeAtari, native_can_serve
from a3c_ps.envs.atari_single import AtariGame
from a3c_ps.envs.base import EnvBatch, EnvSpec
from a3c_ps.envs.gym_batch import Env, GymBatch, RepeatAction
from a3c_ps.envs.variants import vary_frames
from a3c_ps.errors import UsageError, describe, suggest


def make_batch(settings: EnvSettings, count: int, threads: int = 1) -> EnvBatch:
    atari = atari_id(settings.env)
    if atari and native_can_serve(settings):
        return vary_frames(NativeAtari(atari.rom, settings, count, threads), settings)
    return batch_of([make_game(settings) for _ in range(count)], settings)


def batch_of(games: Sequence[Env], settings: EnvSettings) -> EnvBatch:
    return vary_frames(GymBatch(games, settings), settings)


def make_game(settings: EnvSettings, render: bool = False) -> Env:
    """One game for the gymnasium path."""
    liveness.beat()
    if atari := atari_id(settings.env):
        return AtariGame(atari.rom, settings)
    env = make_gym_env(
        settings.env, settings.env_kwargs, settings.max_episode_steps is None, render
    )
    least, most = syntax.skip_range(settings.frame_skip or "1")
    return RepeatAction(env, least, most) if most > 1 else env


def spec_of(settings: EnvSettings) -> EnvSpec:
    if not atari_id(settings.env):  # A program may register another game under the same id.
        return _measured_spec(settings)
    names = [field.name for field in dataclasses.fields(EnvSettings)]
    return _remembered_spec(EnvSettings(**{name: getattr(settings, name) for name in names}))


def _measured_spec(settings: EnvSettings) -> EnvSpec:
    batch = make_batch(settings, 1)
    batch.close()
    return batch.spec


_remembered_spec = functools.cache(_measured_spec)  # An emulator takes 0.15 s to start.


def make_gym_env(name: str, kwargs: str, own_limit: bool = True, render: bool = False) -> Env:
    options: dict[str, Any] = {"disable_env_checker": True} | syntax.keywords(kwargs)
    options |= {} if own_limit else {"max_episode_steps": -1}
    options |= {"render_mode": "rgb_array"} if render else {}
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
