"""Reads the command line and flag files into checked values, through absl."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from absl import flags

from a3c_ps.config.fields import Checked, Field, fields_of
from a3c_ps.config.flagfile import expand_flagfiles
from a3c_ps.errors import UsageError, suggest

Options = TypeVar("Options", bound=Checked)


@dataclasses.dataclass(frozen=True)
class Flags:
    """The flags that the user gave, and no defaults."""

    values: Mapping[str, Any]

    def of(self, cls: type[Checked]) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name in fields_of(cls)}

    def build(self, cls: type[Options]) -> Options:
        return cls(**self.of(cls))


def parse(arguments: Sequence[str], *classes: type[Checked], known_only: bool = False) -> Flags:
    """With `known_only`, other flags are passed over."""
    fields = {name: field for cls in classes for name, field in fields_of(cls).items()}
    registry = flags.FlagValues()
    for name, field in fields.items():
        if field.kind is bool:
            flags.DEFINE_flag(_Switch(name, None, field.rule.help), registry, __name__)
        else:
            flags.DEFINE_string(name, None, field.rule.help, registry, module_name=__name__)
    try:
        normalised = _normalise(expand_flagfiles(arguments), fields)
        _, *rest = registry(["a3c-ps", *normalised], known_only=known_only)
    except flags.UnrecognizedFlagError as error:
        hint = suggest(error.flagname, fields, "--") or " See --help."
        raise UsageError(f"--{error.flagname} is not a flag of this command.{hint}") from None
    except flags.Error as error:
        raise UsageError(f"{error}. Write flags as --name=value.") from None
    if rest and not known_only:
        raise UsageError(f"{rest[0]!r} is not a flag. Write flags as --name=value.")
    given = {name: registry[name].value for name in fields if registry[name].present}
    return Flags({name: fields[name].parse(str(text)) for name, text in given.items()})


def help_text(usage: str, *classes: type[Checked], defaults: Mapping[str, Any] = {}) -> str:
    lines, group = [usage.strip()], None
    for field in (field for cls in classes for field in fields_of(cls).values()):
        if field.group != group:
            group = field.group
            lines += ["", f"{group}:"]
        head = f"  {spelling(field, defaults.get(field.name, field.default))}"
        text = textwrap.wrap(explanation(field), 64)
        if len(head) > 34:
            lines.append(head)
            head = ""
        lines += [f"{head if i == 0 else '':<36}{line}" for i, line in enumerate(text)]
    return "\n".join(lines)


def spelling(field: Field, value: Any) -> str:
    """The flag as one would type it to get `value`."""
    if value is None or value == "":
        return f"--{field.name}"
    return f"--{field.name}={str(value).lower() if field.kind is bool else value}"


def explanation(field: Field) -> str:
    choices = f" One of {', '.join(field.rule.choices)}." if field.rule.choices else ""
    return field.rule.help + choices


class _Switch(flags.BooleanFlag):
    """Takes --name and --noname, and leaves the meaning of a value to `Field.parse`."""

    def _parse(self, argument: Any) -> Any:
        return argument


def _normalise(arguments: Sequence[str], fields: Mapping[str, Field]) -> list[str]:
    """Allows hyphens for underscores, --no-name, and a switch's value as the next word."""
    result: list[str] = []
    for argument in arguments:
        previous = fields.get(result[-1][2:]) if result and result[-1][:2] == "--" else None
        if previous and not argument.startswith("--"):
            result[-1] += f"={argument}"
        elif argument.startswith("--"):
            if previous and previous.kind is not bool:
                raise UsageError(f"{result[-1]} needs a value. Write {result[-1]}=VALUE.")
            name, equals, value = argument[2:].partition("=")
            name = name.replace("-", "_").lower()
            if name.startswith("no_") and name[3:] in fields:
                name = f"no{name[3:]}"
            result.append(f"--{name}{equals}{value}")
        else:
            result.append(argument)
    return result
