"""The run's histories, as JSON Lines. A restart reads them from the end, whatever their length."""

import contextlib
import json
import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from a3c_ps.runs import files

log = logging.getLogger(__name__)

Row = dict[str, Any]

_NUMBER = (int, float)
# What readers rely on in each file's rows. A line that lacks any of it is no row.
_REQUIRED: dict[str, dict[str, tuple[type, ...]]] = {
    "metrics": dict.fromkeys(("steps", "seconds", "steps_per_second"), _NUMBER)
    | {"score": (*_NUMBER, type(None))},
    "episodes": dict.fromkeys(("episode", "steps", "score"), _NUMBER),
    "evals": dict.fromkeys(("steps", "seconds"), _NUMBER),
    "events": {"time": _NUMBER, "event": (str,)},
}
_EPISODES_IN_FULL = 2**20
_BLOCK_BYTES = 2**16


def append_rows(path: Path, rows: Iterable[Row]) -> None:
    files.append(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def read_rows(path: Path) -> Iterator[Row]:
    """Yields the rows from the first, and warns of whole lines that are none."""
    skipped = []
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if row := _decode(path, line):
                yield row
            elif line.strip() and line.endswith(b"\n"):  # The last may still be being written.
                skipped.append(number)
    if skipped:
        message = "%s has %d line(s) that are no row of a run, from line %d. They are left out."
        log.warning(message, path, len(skipped), skipped[0])


def newest_rows(path: Path) -> Iterator[Row]:
    """Yields the rows from the last."""
    return (row for row, _ in _backwards(path))


def roll_back(path: Path, keep: Callable[[Row], bool]) -> None:
    """Cuts the file after its last row that passes `keep`. This needs no free space."""
    with contextlib.closing(_backwards(path)) as rows:
        end = next((end for row, end in rows if keep(row)), 0)
    with path.open("ab") as file:
        file.truncate(end)


def has_row(episode: int) -> bool:
    """Tells whether episodes.jsonl records an episode, by its number.

    All of the first million do. Each doubling of the count then adds half a million rows, so the
    file stays below a gigabyte however short the episodes are.
    """
    return episode % (1 << ((episode - 1) // _EPISODES_IN_FULL).bit_length()) == 0


def _backwards(path: Path) -> Generator[tuple[Row, int], None, None]:
    """Yields each row with the position at which it ends."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        position = end = file.seek(0, os.SEEK_END)
        data = b""
        while end:
            start = data.rfind(b"\n", 0, max(0, end - position - 1)) + 1
            if not start and position:  # The line begins in an earlier block.
                size = min(position, max(_BLOCK_BYTES, end - position))
                data, position = data[: end - position], file.seek(position - size)
                data = file.read(size) + data
                continue
            if row := _decode(path, data[start : end - position]):
                yield row, end
            end = position + start


def _decode(path: Path, line: bytes) -> Row | None:
    """Returns None for a line that a power cut has torn, or that someone else has written."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(row, dict) and line.endswith(b"\n")):
        return None
    required = _REQUIRED.get(path.stem, {}).items()
    return row if all(isinstance(row.get(key, ()), kinds) for key, kinds in required) else None
