"""Turns every way to name an Atari game into a ROM and the protocol that the name implies."""

import dataclasses
import re
from pathlib import Path

import ale_py
from ale_py import roms

from a3c_ps.config.limits import read_small_file
from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import UsageError

_MULTI_PLAYER = {"combat", "joust", "maze_craze", "warlords"}  # The emulator aborts on these.
_ROMS = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids() if rom not in _MULTI_PLAYER}
_V5 = re.compile(r"ale/(?P<game>\w+)-v5")
_LEGACY = re.compile(r"(?P<game>\w+?)(?P<form>noframeskip|deterministic)?-v(?P<version>[04])")

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


@dataclasses.dataclass(frozen=True)
class AtariId:
    name: str  # As it is usually spelt.
    rom: Path
    frame_skip: str = "4"
    sticky_actions: float = 0.0


def atari_id(name: str) -> AtariId | None:
    """Returns None for a name that is no Atari game's."""
    lower = name.lower()
    if lower.endswith(".bin"):
        return _rom_file(name)
    match = _V5.fullmatch(lower) or _LEGACY.fullmatch(lower)
    rom = _ROMS.get(re.sub(r"[_ -]", "", match["game"] if match else lower))
    if rom is None:
        return None
    path = Path(str(roms.get_rom_path(rom)))
    if match is None:
        return AtariId(rom, path)
    if match.re is _V5:
        return AtariId(f"ALE/{_title(rom)}-v5", path, sticky_actions=0.25)
    form = {"noframeskip": "NoFrameskip", "deterministic": "Deterministic", None: ""}[match["form"]]
    return AtariId(
        f"{_title(rom)}{form}-v{match['version']}",
        path,
        frame_skip="4" if form else "2-4",
        sticky_actions=0.25 if match["version"] == "0" else 0.0,
    )


def rom_names() -> list[str]:
    return list(_ROMS.values())


def _title(rom: str) -> str:
    return rom.title().replace("_", "")


def _rom_file(name: str) -> AtariId:
    path = expand_path(name).absolute()
    try:
        size = len(read_small_file(path, f"--env={name}"))
    except OSError as error:
        raise UsageError(f"--env={name} cannot be read: {error.strerror}.") from None
    if not size or ale_py.ALEInterface.isSupportedROM(path) is None:
        raise UsageError(
            f"--env={name} is not a ROM that the emulator can score. "
            "The supported games ship with ale-py: name one, such as --env=pong."
        )
    return AtariId(str(path), path)
