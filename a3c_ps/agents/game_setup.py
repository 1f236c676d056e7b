"""The `Setup` of the agents that play games. No TensorFlow here."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from a3c_ps.agents.setup import Setup
from a3c_ps.agents.transfer import attach_sources
from a3c_ps.config import limits, syntax
from a3c_ps.config.actor_critic import ActorCriticSettings
from a3c_ps.config.architectures import Pool
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.config.games import GameSettings
from a3c_ps.config.limits import Size
from a3c_ps.config.ppo import PPOSettings
from a3c_ps.config.settings import EnvKind
from a3c_ps.envs import protocol
from a3c_ps.envs.base import EnvSpec
from a3c_ps.envs.factory import spec_of
from a3c_ps.errors import UsageError

_FRAME_FLAGS = ("frame_stack", "width", "height")
_LAYER_FLAGS = ("network", "dense_sizes", "head_size")
_STEP_BYTES = 32  # A step's action, reward, value and so on, beside its observation.


class GameSetup(Setup[GameSettings]):
    def canonical_name(self, env: str) -> str:
        return protocol.canonical_name(env)

    def kind_of(self, env: str, given: Mapping[str, Any]) -> EnvKind:
        return protocol.kind_of(env, given.get("env_kwargs", ""))

    def fill_in(self, settings: GameSettings, kind: EnvKind) -> GameSettings:
        architecture = settings.architecture()
        if kind is EnvKind.VECTOR and architecture.layers:
            raise UsageError(
                f"--network={settings.network} needs images, and {settings.env} has none. "
                "Use --network=mlp."
            )
        return protocol.resolve_protocol(settings, kind, architecture.frame_size)

    def check(self, settings: GameSettings) -> list[str]:
        games = settings.games()
        for own in games.values():  # Before an environment sets aside room for its frames.
            pixels = math.prod(getattr(own, name) or 1 for name in _FRAME_FLAGS)
            Size("An observation", pixels, _FRAME_FLAGS, limits.OBSERVATION).check(own)
        specs = {game: spec_of(own) for game, own in games.items()}
        for index in settings.distinct_workers():
            own, spec = settings.for_worker(index), specs[settings.game_of(index)]
            own.check_environment(spec.facts)
            _check_network(own, spec)
            for size in (*worker_sizes(own, spec), *_chief_sizes(own, spec)):
                size.check(own)
        return [protocol.describe_protocol(own, specs[game]) for game, own in games.items()]

    def attach(self, settings: GameSettings, logdir: Path) -> GameSettings:
        if isinstance(settings, ActorCriticSettings) and (settings.columns or settings.init_from):
            settings = attach_sources(settings, spec := spec_of(settings), logdir)
            for size in worker_sizes(settings, spec):  # A source may bring columns of its own.
                size.check(settings)
        return settings

    def with_protocol(self, settings: GameSettings, protocol: Mapping[str, Any]) -> GameSettings:
        if len(settings.games()) > 1:
            raise UsageError(f"--{next(iter(protocol))} is not for a run with several games.")
        own, changes = settings.games()[""], dict(protocol)
        if "env" in changes:
            implied = dict.fromkeys(("frame_skip", "sticky_actions", "max_episode_steps"))
            changes = implied | {"env_kwargs": ""} | changes
            changes["env"] = self.canonical_name(changes["env"])
        changed = dataclasses.replace(own, **changes)
        changed = self.fill_in(
            changed, self.kind_of(changed.env, {"env_kwargs": changed.env_kwargs})
        )
        if (spec := spec_of(changed)) != (trained := spec_of(own)):
            raise UsageError(f"{changed.env} needs {spec}, and the run has learnt {trained}.")
        return changed


def worker_sizes(settings: GameSettings, spec: EnvSpec) -> list[Size]:
    """Estimates a worker's network and buffers. A replay is left to `runtime.memory`."""
    weights, activations = _network_size(settings, spec)
    layers = (*_LAYER_FLAGS, "lstm_size") if getattr(settings, "lstm", False) else _LAYER_FLAGS
    laterals = ("columns", "adapter_width") if getattr(settings, "columns", "") else ()
    sizes = [Size("The network", weights, (*layers, *_FRAME_FLAGS, *laterals), limits.WEIGHTS)]
    step = spec.shape[0] * spec.facts.frame_bytes + _STEP_BYTES

    def add(name: str, *factors: str, learns: bool = False) -> None:
        count = math.prod(getattr(settings, factor) for factor in factors)
        flags = (*factors, *_FRAME_FLAGS, *layers * learns)
        sizes.append(Size(name, count * (step + 4 * activations * learns), flags))

    if isinstance(settings, DQNSettings):
        add("A step of all games", "envs_per_worker", learns=True)
        add("A batch", "batch_size", learns=True)
        if settings.mode == "ensemble":
            copies = 4 * weights * (settings.workers or 1)
            sizes.append(Size("The ensemble", copies, ("workers", *layers)))
    elif isinstance(settings, PPOSettings):
        add("A rollout", "envs_per_worker", "t_max")
        batch: tuple[str, ...] = ("batch_size",)
        if settings.sampling == "window":
            add("The window", "envs_per_worker", "window_size")
            add("A step's draw", "window_draws")
        elif settings.sampling == "episode":
            add("A step's draw", "replay_ratio")
        elif settings.batch_size > settings.envs_per_worker * settings.t_max:
            batch = ("envs_per_worker", "t_max")
        add("A batch", *batch, learns=True)
    elif isinstance(settings, ActorCriticSettings):
        # A rollout that ends with the game may never come near --t_max.
        length = () if getattr(settings, "cut_rollouts", False) else ("t_max",)
        add("A rollout", "envs_per_worker", *length, learns=True)
    return sizes


def _chief_sizes(settings: GameSettings, spec: EnvSpec) -> list[Size]:
    frame, sizes = spec.facts.frame_bytes, []
    if settings.input_norm == "standardize":
        flags = ("input_norm_steps", "width", "height")
        sizes.append(Size("The random play", settings.input_norm_steps * frame, flags))
    if isinstance(settings, DQNSettings):
        held = settings.held_states * spec.shape[0] * frame
        sizes.append(Size("The set of held states", held, ("held_states", *_FRAME_FLAGS)))
    return sizes


def _network_size(settings: GameSettings, spec: EnvSpec) -> tuple[int, int]:
    """Counts the kernels' trainable weights, and the activations for one observation."""
    architecture, features = settings.architecture(), math.prod(spec.shape)
    channels = features // math.prod(spec.shape[1:3]) if spec.is_image else features
    activations = features
    if settings.has_custom_torso:  # Its size is unknown until TensorFlow has built it.
        features = channels = 1
    kernels = []  # Each is (the input's channels, the kernel's weights).
    for depth, layer in enumerate(architecture.layers, start=1):
        if not isinstance(layer, Pool):
            kernels.append((channels, layer.size**2 * channels * layer.filters))
            channels = layer.filters
        so_far = dataclasses.replace(architecture, layers=architecture.layers[:depth])
        features = channels * math.prod(map(so_far.output_side, spec.shape[1:3]))
        activations += features
    last_dense = 0, 0  # Its inputs and units.
    for units in architecture.dense:
        kernels.append((channels, features * units))
        last_dense = features, units
        features = channels = units
        activations += units
    weights = sum(count for _, count in kernels)
    if not isinstance(settings, ActorCriticSettings):
        return weights + features * spec.actions.outputs, activations
    if columns := len(settings.frozen) or len(set(syntax.paths(settings.columns))):
        adapted = kernels[1:]
        if settings.laterals == "single":
            adapted = [(last_dense[0], math.prod(last_dense))]
        weights += int(settings.adapter_width * sum(columns * c * c + n for c, n in adapted))
    weights *= 1 if settings.shared_torso else 2
    if settings.lstm:
        weights += 4 * settings.lstm_size * (features + settings.lstm_size)
        features = settings.lstm_size
        activations += 4 * features
    if settings.head_size:
        weights += 2 * features * settings.head_size
        features = settings.head_size
        activations += 2 * features
    return weights + features * (spec.actions.outputs + 1), activations


def _check_network(settings: GameSettings, spec: EnvSpec) -> None:
    if settings.has_custom_torso:  # This imports TensorFlow, but runs nothing in it.
        from a3c_ps.networks.custom import builder_of

        builder_of(settings.network)
    architecture = settings.architecture()
    if spec.is_image and architecture.output_side(min(spec.shape[1:3])) < 1:
        least = next(side for side in range(1, 1025) if architecture.output_side(side) >= 1)
        raise UsageError(
            f"--width={settings.width} and --height={settings.height} must each be at least "
            f"{least} for --network={settings.network}."
        )
