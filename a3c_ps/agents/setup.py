"""Fits an agent's settings to its environment before a run begins. No TensorFlow here."""

import abc
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from a3c_ps.config.settings import EnvKind, Settings
from a3c_ps.errors import UsageError

Own = TypeVar("Own", bound=Settings)


class Setup(abc.ABC, Generic[Own]):
    """Any method may raise UsageError."""

    @abc.abstractmethod
    def canonical_name(self, env: str) -> str: ...

    @abc.abstractmethod
    def kind_of(self, env: str, given: Mapping[str, Any]) -> EnvKind: ...

    @abc.abstractmethod
    def fill_in(self, settings: Own, kind: EnvKind) -> Own:
        """Gives a new run's unset settings the values that its environment implies."""

    @abc.abstractmethod
    def check(self, settings: Own) -> list[str]:
        """Tries the environments, and returns a sentence on how each is played."""

    @abc.abstractmethod
    def attach(self, settings: Own, logdir: Path) -> Own:
        """Reads the files that a new run takes in, on the chief's host, and records their facts."""

    def with_protocol(self, settings: Own, protocol: Mapping[str, Any]) -> Own:
        """A trained run's settings, with some `ProtocolOptions` in place of its own."""
        raise UsageError(f"--{next(iter(protocol))} is not for runs of {settings.agent}.")


def setup_of(cls: type[Settings]) -> Setup[Settings]:
    setup: Setup[Settings] = pkgutil.resolve_name(cls.setup)()
    return setup
