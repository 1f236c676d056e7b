"""The `Setup` of the agents that play games. No TensorFlow here."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from a3c_ps.agents.setup import Setup
from a3c_ps.agents.transfer import attach_sources
from a3c_ps.config.actor_critic import ActorCriticSettings
from a3c_ps.config.games import GameSettings
from a3c_ps.config.settings import EnvKind
from a3c_ps.envs import protocol
from a3c_ps.envs.base import EnvSpec
from a3c_ps.envs.factory import spec_of
from a3c_ps.errors import UsageError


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
        specs = {game: spec_of(own) for game, own in games.items()}
        for index in settings.distinct_workers():
            own, spec = settings.for_worker(index), specs[settings.game_of(index)]
            own.check_environment(spec.facts)
            _check_network(own, spec)
        return [protocol.describe_protocol(own, specs[game]) for game, own in games.items()]

    def attach(self, settings: GameSettings, logdir: Path) -> GameSettings:
        if isinstance(settings, ActorCriticSettings) and (settings.columns or settings.init_from):
            return attach_sources(settings, spec_of(settings), logdir)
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
