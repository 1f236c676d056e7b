"""Where every flag's value comes from, in a new run. The first of these that has one decides:

1. The user: the command line, a flag file, or `a3c_ps.Settings`.
2. The run that --init_from or --columns names, for the shape of the network.
3. The preset, for this kind of environment. An agent's presets are in its folder.
4. The environment, for how it is played.
5. The flag's declaration.

In place of a value, any but the first may give an `Auto`, which computes one from the values of
other flags. It cannot tell which of those were typed, so typing a flag at the value that it would
have had anyway changes nothing.
"""

import copy
import dataclasses
import enum
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class EnvKind(enum.Enum):
    """The kind of an environment, which selects a preset's values."""

    ATARI = "atari"
    IMAGE = "image"
    VECTOR = "vector"


class Auto(NamedTuple):
    """A default that adapts to other flags."""

    rule: Callable[["Values"], Any]
    # A resumed run keeps its stored value, unless one of these flags changes.
    follows: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset:
    """Values that replace the declared defaults: for all environments, and for some."""

    env: str = ""
    always: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    vector: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pixels: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    atari: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # On top of `pixels`.
    # On top of all those, if agents compete.
    self_play: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    vector_self_play: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    vector_teams: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # If they do not.

    def values(
        self, kind: EnvKind, is_game: bool = False, competes: bool = False
    ) -> dict[str, Any]:
        is_vector = kind is EnvKind.VECTOR
        layers = (
            ({"env": self.env}, self.env),
            (self.always, True),
            (self.vector if is_vector else self.pixels, True),
            (self.atari, kind is EnvKind.ATARI),
            (self.self_play, competes),
            (self.vector_self_play, competes and is_vector),
            (self.vector_teams, is_game and not competes and is_vector),
        )
        return {name: own[name] for own, applies in layers if applies for name in own}

    def each_value(self) -> list[Any]:
        """Lists every value that it gives in any environment."""
        cases = itertools.product(EnvKind, (False, True), (False, True))
        return [value for case in cases for value in self.values(*case).values()]


@dataclasses.dataclass(frozen=True)
class Facts:
    """All that defaults depend on, beside other flags."""

    kind: EnvKind
    cores: int = 1  # Only --workers depends on them.
    has_continuous_actions: bool = False
    found: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # The environment's values.
    inherited: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # An earlier run's.

    @property
    def is_game(self) -> bool:
        return bool(self.found.get("teams"))

    @property
    def competes(self) -> bool:
        return bool(self.found.get("sides"))


class Values:
    """Resolves the flags of one run. It is pure: it reads nothing but its arguments."""

    def __init__(
        self, typed: Mapping[str, Any], preset: Preset, facts: Facts, declared: Mapping[str, Any]
    ) -> None:
        self.facts = facts
        self._typed = typed
        own = preset.values(facts.kind, facts.is_game, facts.competes)
        self._defaults = {**declared, **facts.found, **own, **facts.inherited}

    def __getitem__(self, name: str) -> Any:
        return self._typed[name] if name in self._typed else self.default(name)

    def default(self, name: str) -> Any:
        """Returns the value that the flag has, or would have had, when left out."""
        default = self._defaults[name]
        return default.rule(self) if isinstance(default, Auto) else default

    def all(self) -> dict[str, Any]:
        return {name: self[name] for name in {**self._defaults, **self._typed}}

    def chosen(self) -> dict[str, Any]:
        """Returns the typed flags without those that make no difference."""
        values, rest = self.all(), copy.copy(self)
        for name in self._typed:
            before, rest._typed = rest._typed, {k: v for k, v in rest._typed.items() if k != name}
            if name not in self._defaults or rest.all() != values:
                rest._typed = before
        return dict(rest._typed)


def by_optimizer(soap: float, others: float) -> Auto:
    """Returns a learning rate that suits the optimizer, since SOAP takes a larger one."""
    return Auto(lambda values: soap if values["optimizer"] == "soap" else others, ("optimizer",))
