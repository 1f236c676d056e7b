"""live.flags: the settings that a user may change by editing a file while a run goes on."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from a3c_ps.config.fields import Field, fields_of
from a3c_ps.config.flagfile import read_flagfile
from a3c_ps.config.settings import Settings
from a3c_ps.errors import UsageError, suggest
from a3c_ps.runs import files
from a3c_ps.runs.folder import RunFolder

log = logging.getLogger(__name__)

_HEADING = "# Edit and save, and the run takes the new values up. Each is scaled by its schedule.\n"


def write_live_flags(path: Path, settings: Settings) -> None:
    lines = [f"--{name}={getattr(settings, name)}\n" for name in _live_fields(settings)]
    with files.tolerating(path.name), files.replacing(path, durable=False) as file:
        file.write("".join([_HEADING, *lines]).encode())


def read_edits(path: Path, settings: Settings) -> dict[str, Any]:
    """How the file differs from `settings`. A bad edit is a warning, and changes nothing."""
    fields, edits = _live_fields(settings), {}
    try:
        for argument in read_flagfile(path) if os.path.isfile(path) else ():
            flag, _, text = argument.partition("=")
            name = flag.lstrip("-").replace("-", "_").lower()
            if name not in fields:
                hint = suggest(name, fields, "--") or f" These can: {', '.join(fields)}."
                raise UsageError(f"{flag} cannot change while the run goes on.{hint}")
            edits[name] = fields[name].parse(text)
    except UsageError as error:
        log.warning("Ignoring the edit of %s: %s", path, error)
        return {}
    return {name: value for name, value in edits.items() if value != getattr(settings, name)}


@dataclasses.dataclass
class LiveFlags:
    """Watches the file."""

    folder: RunFolder
    _seen: object = None
    _handled: object = None

    def poll(self, settings: Settings) -> dict[str, Any]:
        """New edits, once the file has stood still from one call to the next."""
        try:
            path = self.folder.live_flags
            stat = path.stat()
        except OSError:
            return {}
        stamp, before = (stat.st_mtime_ns, stat.st_size), self._seen
        self._seen = stamp
        if stamp != before or stamp == self._handled:
            return {}
        self._handled = stamp
        return read_edits(path, settings)


def _live_fields(settings: Settings) -> dict[str, Field]:
    return {name: field for name, field in fields_of(type(settings)).items() if field.rule.live}
