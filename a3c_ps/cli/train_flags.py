"""The flags of the commands that describe a run, which depend on its agent."""

import dataclasses
from collections.abc import Sequence

from a3c_ps.cli import flags
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.options import FolderOptions
from a3c_ps.config.registry import settings_class
from a3c_ps.config.settings import EnvKind, Settings
from a3c_ps.runs.folder import RunFolder

_NOTE = """
Defaults are shown for Atari; docs/flags.md has those for other environments and presets.
--flagfile=PATH reads more flags, one per line. A flag beats the flag file, which beats the
stored run, which beats the preset."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Choice(FolderOptions):
    """What decides the agent."""

    agent: str = setting("", "")


def parse_train_flags(
    arguments: Sequence[str], *options: type[Checked]
) -> tuple[flags.Flags, type[Settings]]:
    cls = _settings_class(arguments)
    return flags.parse(arguments, FolderOptions, cls, *options), cls


def train_help(usage: str, arguments: Sequence[str], *options: type[Checked]) -> str:
    cls = _settings_class(arguments)
    defaults = cls.preset_values("default", EnvKind.ATARI)
    return flags.help_text(usage + _NOTE, FolderOptions, cls, *options, defaults=defaults)


def _settings_class(arguments: Sequence[str]) -> type[Settings]:
    choice = flags.parse(arguments, _Choice, known_only=True).build(_Choice)
    if not choice.agent and choice.logdir and not choice.reset:
        stored = RunFolder(choice.logdir).read_config()
        if stored:
            return type(stored.settings)
    return settings_class(choice.agent or Settings.agent)
