"""The first release's base classes for an outside agent's settings, on top of today's."""

import abc
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from a3c_ps.agents.config import GymSettings
from a3c_ps.config.settings import AgentSettings, EnvKind
from a3c_ps.errors import UsageError

SettingsT = TypeVar("SettingsT", bound=AgentSettings)


class Setup(abc.ABC, Generic[SettingsT]):
    """Its methods are those of `AgentSettings` that `Settings` hands on to it."""

    @abc.abstractmethod
    def canonical_name(self, env: str) -> str: ...

    @abc.abstractmethod
    def kind_of(self, env: str, given: Mapping[str, Any]) -> EnvKind: ...

    @abc.abstractmethod
    def fill_in(self, settings: SettingsT, kind: EnvKind) -> SettingsT: ...

    @abc.abstractmethod
    def check(self, settings: SettingsT) -> list[str]: ...

    @abc.abstractmethod
    def attach(self, settings: SettingsT, logdir: Path) -> SettingsT: ...

    def with_protocol(self, settings: SettingsT, protocol: Mapping[str, Any]) -> SettingsT:
        raise UsageError(f"--{next(iter(protocol))} is not for runs of {settings.agent}.")


class Settings(AgentSettings):
    setup: ClassVar[str]  # "module:Class" of its `Setup`.

    @classmethod
    def _setup(cls) -> Setup[Self]:
        setup: Setup[Self] = pkgutil.resolve_name(cls.setup)()
        return setup

    @classmethod
    def canonical_env(cls, env: str) -> str:
        return cls._setup().canonical_name(env)

    @classmethod
    def env_kind(cls, env: str, given: Mapping[str, Any]) -> EnvKind:
        return cls._setup().kind_of(env, given)

    def with_env_defaults(self, kind: EnvKind) -> Self:
        return self._setup().fill_in(self, kind)

    def validate(self) -> list[str]:
        return self._setup().check(self)

    def with_input_files(self, logdir: Path) -> Self:
        return self._setup().attach(self, logdir)

    def with_protocol(self, protocol: Mapping[str, Any]) -> Self:
        return self._setup().with_protocol(self, protocol)

    games = AgentSettings.tasks


class GameSettings(GymSettings):
    games = AgentSettings.tasks
