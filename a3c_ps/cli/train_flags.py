"""The flags of the commands that describe a run, which depend on its agent."""

import dataclasses
import textwrap
from collections.abc import Sequence

from a3c_ps.cli import flags
from a3c_ps.config.aliases import Alias
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.options import FolderOptions
from a3c_ps.config.registry import AGENTS, settings_class
from a3c_ps.config.settings import EnvKind, Settings
from a3c_ps.runs.folder import RunFolder

_NOTE = """
These are one agent's flags: name another in --agent. Defaults are its --preset's, on images.
--flagfile=PATH reads more flags, one per line. A flag beats the flag file, which beats the
stored run, which beats the preset."""

_FOLDER_ALIASES = {
    name: alias
    for cls in AGENTS.values()
    for name, alias in cls.aliases.items()
    if alias == Alias("logdir")
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Choice(FolderOptions):
    """What decides the agent."""

    agent: str = setting("", "", any_case=True)
    preset: str = setting("default", "", any_case=True)


def parse_train_flags(
    arguments: Sequence[str], *options: type[Checked]
) -> tuple[flags.Flags, type[Settings]]:
    cls = _settings_class(arguments)
    return flags.parse(arguments, FolderOptions, cls, *options, aliases=cls.aliases), cls


def train_help(usage: str, arguments: Sequence[str], *options: type[Checked]) -> str:
    cls, preset = _settings_class(arguments), _choice(arguments).preset
    preset = preset if preset in cls.presets else "default"
    agent = next((name for name, each in AGENTS.items() if each is cls), "")
    defaults = {"agent": agent, "preset": preset, "env": cls.preset_env(preset)}
    defaults |= cls.preset_values(preset, EnvKind.ATARI)
    text = flags.help_text(usage + _NOTE, FolderOptions, cls, *options, defaults=defaults)
    pairs = [f"--{old}=--{new.flag}" for old, new in cls.aliases.items() if isinstance(new, Alias)]
    lines = textwrap.wrap(", ".join(pairs), 98, break_on_hyphens=False)
    return "\n  ".join([f"{text}\n\nThe original program's names:", *lines]) if pairs else text


def _choice(arguments: Sequence[str]) -> _Choice:
    return flags.parse(arguments, _Choice, aliases=_FOLDER_ALIASES, known_only=True).build(_Choice)


def _settings_class(arguments: Sequence[str]) -> type[Settings]:
    choice = _choice(arguments)
    if not choice.agent and choice.logdir and not choice.reset:
        stored = RunFolder(choice.logdir).read_config()
        if stored:
            return type(stored.settings)
    return settings_class(choice.agent or Settings.agent)
