"""How a setting is declared, read from text and checked, and how old flag names map to it.

An agent also takes the flag names of the program that it follows. Each has an `AliasTable` of its
own, since some of those names clash.
"""

import dataclasses
import decimal
import functools
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from a3c_ps.config import limits
from a3c_ps.errors import UsageError, shorten, suggest

TRUTH = {"true": True, "yes": True, "on": True, "1": True, "t": True}
TRUTH |= {"false": False, "no": False, "off": False, "0": False, "f": False}
SUMMARIES_ADVICE = "metrics are written every 3 s; see --eval_every for evaluations"
GPUS_ADVICE = "list a GPU for each worker in --gpus"
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_LARGEST_INT = 2**53


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a setting means and which values it takes."""

    help: str
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    below: float | None = None
    choices: Sequence[str] = ()
    syntax: Callable[[str], object] | None = None  # Raises ValueError with the form it expects.
    any_case: bool = False  # Case is ignored, as for `choices`, except in a MODULE:NAME.
    fixed: bool = False  # A resumed run may not change it.
    live: bool = False  # It may even change while the run goes on.
    schedule: str = ""  # The setting that holds a live number's factors over the run.
    legacy: Any = None  # If set, the value of runs that were stored before the setting existed.
    old_name: str = ""  # Its released name, which still works, and under which runs store it.


def setting(default: Any, help: str, **rule: Any) -> Any:
    """Declares a dataclass field that is also a flag. `rule` takes the fields of `Rule`."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **rule)})


@dataclasses.dataclass(frozen=True)
class Field:
    """One setting of a dataclass, with all that is needed to make a flag of it."""

    name: str
    kind: type
    optional: bool  # None stands for "as the environment or the network implies".
    default: Any
    rule: Rule
    group: str

    @property
    def stored_name(self) -> str:
        return self.rule.old_name or self.name

    def parse(self, text: str) -> Any:
        """Turns a flag's text into a checked value."""
        value: Any = text
        try:
            if self.kind is bool:
                value = TRUTH[text.strip().lower()]
            elif self.kind is float:
                value = float(text)
            elif self.kind is int:
                number = decimal.Decimal(text)  # Takes 1e7 and 10_000_000 exactly.
                if number > _LARGEST_INT:
                    most = self.rule.maximum or _LARGEST_INT
                    raise self._error(text, f"must be at most {most}.")
                if number < -_LARGEST_INT or number != int(number):
                    raise ValueError(text)
                value = int(number)
            elif self.rule.choices or (self.rule.any_case and ":" not in text):
                value = text.strip().lower()
        except (KeyError, ValueError, ArithmeticError):
            raise self._error(text, f"must be {_KIND_NAMES[self.kind]}.") from None
        self.check(value)
        return value

    def check(self, value: Any) -> None:
        if value is None and self.optional:
            return
        rule = self.rule
        if type(value) not in ((int, float) if self.kind is float else (self.kind,)):
            raise self._error(value, f"must be {_KIND_NAMES[self.kind]}.")
        if isinstance(value, str):
            limits.VALUE.check(len(value), f"--{self.name}={shorten(value)}")
        if isinstance(value, float) and not math.isfinite(value):
            raise self._error(value, "must be finite.")
        if rule.minimum is not None and value < rule.minimum:
            raise self._error(value, f"must be at least {rule.minimum}.")
        if rule.above is not None and value <= rule.above:
            raise self._error(value, f"must be above {rule.above}.")
        if rule.maximum is not None and value > rule.maximum:
            raise self._error(value, f"must be at most {rule.maximum}.")
        if rule.below is not None and value >= rule.below:
            raise self._error(value, f"must be below {rule.below}.")
        if rule.choices and value not in rule.choices:
            choices = ", ".join(rule.choices)
            raise self._error(value, f"must be one of {choices}.{suggest(value, rule.choices)}")
        if rule.syntax:
            try:
                rule.syntax(value)
            except ValueError as error:
                raise self._error(value, f"must be {error}.") from None

    def _error(self, value: Any, problem: str) -> UsageError:
        return UsageError(f"--{self.name}={shorten(value)} {problem}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checked:
    """A dataclass of settings that checks itself. Its docstring's first line titles its flags."""

    def __post_init__(self) -> None:
        for field in fields_of(type(self)).values():
            field.check(getattr(self, field.name))


def fields_of(cls: type) -> dict[str, Field]:
    """Returns a class's flags by name, grouped by the class that declares them."""
    return _fields_of(cls)


@functools.cache
def _fields_of(cls: type) -> dict[str, Field]:
    hints = typing.get_type_hints(cls)
    declared = {field.name: field for field in dataclasses.fields(cls)}
    fields = {}
    for owner in reversed(cls.__mro__):
        for name in vars(owner).get("__annotations__", {}):
            if name in declared and declared[name].metadata and name not in fields:
                kinds = typing.get_args(hints[name]) or (hints[name],)
                fields[name] = Field(
                    name=name,
                    kind=kinds[0],
                    optional=type(None) in kinds,
                    default=declared[name].default,
                    rule=declared[name].metadata["rule"],
                    group=(owner.__doc__ or "").splitlines()[0].rstrip("."),
                )
    return fields


def legacy_values(cls: type) -> dict[str, Any]:
    """Returns the values of the runs that were stored before some of the settings existed."""
    return {n: f.rule.legacy for n, f in fields_of(cls).items() if f.rule.legacy is not None}


def values_of(settings: object, cls: type) -> dict[str, Any]:
    """Returns the values of those flags that `cls` has."""
    return {name: getattr(settings, name) for name in fields_of(cls)}


def flags_of(flags: Mapping[str, Any], cls: type) -> dict[str, Any]:
    """Returns those of some given flags that `cls` has, by their present names."""
    return {name: v for name, v in with_present_names(flags, cls).items() if name in fields_of(cls)}


def with_present_names(values: Mapping[str, Any], cls: type) -> dict[str, Any]:
    names = {field.stored_name: name for name, field in fields_of(cls).items()}
    return {names.get(name, name): value for name, value in values.items()}


def stored_values(settings: Checked) -> dict[str, Any]:
    """Returns all of the settings as config.json holds them."""
    names = {name: field.stored_name for name, field in fields_of(type(settings)).items()}
    return {names.get(name, name): value for name, value in dataclasses.asdict(settings).items()}


def parse_values(values: Mapping[str, Any], *classes: type) -> dict[str, Any]:
    """Checks flags that come from Python. None is as good as left out."""
    fields = {name: field for cls in classes for name, field in fields_of(cls).items()}
    fields |= {field.stored_name: field for field in fields.values()}
    for name in values.keys() - fields.keys():
        raise UsageError(f"{name} is not a flag here.{suggest(name, fields)}")
    return {
        name: fields[name].parse(_as_text(name, v)) for name, v in values.items() if v is not None
    }


def without_aliases(values: Mapping[str, Any], table: "AliasTable") -> dict[str, Any]:
    """Puts the flags that aliases stand for in their place, among flags that come from Python."""
    result = {name: value for name, value in values.items() if name not in table}
    for name, value in values.items():
        if name in table and value is not None:
            flags = translate_alias(name, _as_text(name, value), table, lambda flag: True)
            for flag in flags:
                if result.get(flag) is not None:
                    raise UsageError(f"{name} stands for {flag}, which is given too. Give one.")
            result |= flags
    return result


def _as_text(name: str, value: object) -> str:
    try:
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return str(dict(value) if isinstance(value, Mapping) else value)
    except RecursionError:
        raise limits.NESTING.error("too many", name) from None
    except ValueError:  # Python refuses to write out a number with thousands of digits.
        raise UsageError(f"{name} must be at most {_LARGEST_INT}.") from None


class Alias(NamedTuple):
    """Another program's name for one of our flags."""

    flag: str
    # For the values that are spelt otherwise here: other flags and their values.
    values: Mapping[str, Mapping[str, str]] = {}
    is_switch: bool = False


class RemovedFlag(NamedTuple):
    """A flag that has no meaning here."""

    advice: str
    harmless: tuple[str, ...] = ()  # Values that only ask for what happens anyway.


AliasTable = Mapping[str, Alias | RemovedFlag]
NO_ALIASES: AliasTable = {}


def switch_alias(flag: str, true: Mapping[str, str], false: Mapping[str, str]) -> Alias:
    return Alias(flag, {"true": true, "false": false}, is_switch=True)


def renamed_flags(**flags: str) -> AliasTable:
    return {old: Alias(new) for old, new in flags.items()}


def renamed_switches(**flags: str) -> AliasTable:
    return {old: Alias(new, is_switch=True) for old, new in flags.items()}


def removed_flags(advice: str, *names: str) -> AliasTable:
    return dict.fromkeys(names, RemovedFlag(advice))


COMMON_ALIASES = renamed_flags(threads="worker_threads")


def translate_alias(
    name: str, value: str, table: AliasTable, is_flag: Callable[[str], bool]
) -> Mapping[str, str]:
    """Returns the flags and values that `--name=value` from the table stands for."""
    entry, word = table[name], value.strip().lower()
    if word in TRUTH and (isinstance(entry, RemovedFlag) or entry.is_switch):
        words = (word, str(TRUTH[word]).lower())
    else:
        words = (word, word)
    if isinstance(entry, RemovedFlag):
        if set(words) & set(entry.harmless):
            return {}
        raise UsageError(f"--{name} has no meaning here: {entry.advice}.")
    if not is_flag(entry.flag):
        raise UsageError(f"--{name} stands for --{entry.flag}, which this command does not take.")
    return entry.values.get(words[1], {entry.flag: value})
