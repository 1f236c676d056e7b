"""Parses the small text forms that some settings take, and flag files.

A parser's ValueError names the form that it expects, so as to follow "--flag=value must be".
"""

import ast
import codecs
import contextlib
import copy
import functools
import json
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from a3c_ps.config import limits
from a3c_ps.errors import LimitError, UsageError, shorten

VARIANTS = ("noise", "hflip", "vflip", "zoom", "black", "white")
_LONGEST_NAME, _LONGEST_PATH = 255, 4095  # In bytes, as Linux has them.

# One space stands before the #, since a search for several takes quadratic time on a run of them.
_COMMENT = re.compile(r"^\s*(#|//).*|\s#.*")
_FLAG = re.compile(r"(--?[\w-]+)(?:(?:\s*=\s*|\s+)(.*))?")
_QUOTED = re.compile(r"""(["'])(.*?)\1(\s+#.*)?""")


def whole_numbers(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*(\d{1,18}\s*(,\s*\d{1,18}\s*)*+)?", text):
        raise ValueError("whole numbers with commas between them, such as 0,1,2")
    return tuple(int(part) for part in re.findall(r"\d+", text))


def numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError:
        raise ValueError("numbers with commas between them, such as 0.8,0.5") from None


def layer_sizes(text: str) -> tuple[int, ...]:
    sizes = whole_numbers(text)
    if not sizes or 0 in sizes:
        raise ValueError("one or more sizes above 0, such as 64,64")
    if len(sizes) > limits.LAYERS.most or max(sizes) > limits.MAX_UNITS:
        raise ValueError(f"at most {limits.LAYERS.most} sizes of at most {limits.MAX_UNITS} each")
    return sizes


def skip_range(text: str) -> tuple[int, int]:
    """Returns the least and the most frames that one step lasts."""
    match = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise ValueError("a count of at least 1, such as 4, or a range, such as 2-4")
    if int(match[2] or match[1]) > limits.MAX_FRAMES:
        raise ValueError(f"at most {limits.MAX_FRAMES}")
    return int(match[1]), int(match[2] or match[1])


def crop_box(text: str) -> tuple[slice, slice]:
    """Returns the rows and columns to keep."""
    if not text:
        return slice(None), slice(None)
    match = re.fullmatch(r"(\d{1,18}):(\d{1,18})(?:,(\d{1,18}):(\d{1,18}))?", text.replace(" ", ""))
    if match:
        rows = slice(int(match[1]), int(match[2]))
        columns = slice(int(match[3]), int(match[4])) if match[3] else slice(None)
        if all(side.stop is None or side.start < side.stop for side in (rows, columns)):
            return rows, columns
    raise ValueError("TOP:BOTTOM or TOP:BOTTOM,LEFT:RIGHT in pixels, such as 34:194")


def names(text: str) -> tuple[str, ...]:
    parts = tuple(part.strip() for part in text.split(",")) if text.strip() else ()
    if not all(parts):
        raise ValueError("names with one comma between them, such as image,position")
    return parts


def import_names(text: str) -> tuple[str, ...]:
    parts = tuple(part.strip() for part in text.split(",")) if text.strip() else ()
    if not all(re.fullmatch(r"[\w.]+:[\w.]+", part) for part in parts):
        raise ValueError("MODULE:NAME with commas between them, such as my_env:Shaped")
    return parts


def paths(text: str) -> tuple[str, ...]:
    parts = tuple(part.strip() for part in text.split(",")) if text else ()
    if not all(parts):
        raise ValueError("folders with one comma between them, such as runs/a,runs/b")
    return parts


@functools.cache
def variants(text: str) -> tuple[str, ...]:
    names = tuple(part.strip().lower() for part in text.split(",")) if text else ()
    if not set(names) <= set(VARIANTS) or {"black", "white"} <= set(names):
        raise ValueError(f"some of {', '.join(VARIANTS)}, with commas, and one background at most")
    return names


def shallow(text: str) -> None:
    if (depth := limits.nesting(text)) > limits.NESTING.most:
        raise ValueError(f"nested at most {limits.NESTING.most} levels deep, not {depth:,}")


def table(text: str) -> dict[Any, Any]:
    """Parses a dict from JSON or a Python literal. Nothing in it is ever run."""
    return copy.deepcopy(_table(text))


@functools.lru_cache(maxsize=16)  # Every copy of the settings checks it, and a long one is slow.
def _table(text: str) -> dict[Any, Any]:
    shallow(text)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        try:
            value = json.loads(text.strip() or "{}")
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text.strip())
        if isinstance(value, dict):
            repr(value)  # Refuses a number with too many digits to appear in a message.
            return value
    raise ValueError("""JSON or a Python literal, such as {"size": 8}""")


def keywords(text: str) -> dict[str, Any]:
    if not all(isinstance(name, str) for name in _table(text)):
        raise ValueError("""names with their values, such as {"size": 8}""")
    return table(text)


def not_empty(text: str) -> None:
    if not text.strip():
        raise ValueError("a path, or left out")


def expand_path(text: str) -> Path:
    encoded = os.fsencode(text)
    if len(encoded) > _LONGEST_PATH or max(map(len, encoded.split(b"/"))) > _LONGEST_NAME:
        raise LimitError(
            f"The path {shorten(text)} is too long. The limit is {_LONGEST_PATH:,} bytes, and "
            f"{_LONGEST_NAME} for each name in it."
        )
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise UsageError(f"{text} starts with ~, but names no user. Give the whole path.") from None


def expand_flagfiles(arguments: Sequence[str]) -> list[str]:
    """Replaces each --flagfile by its flags. They go first, so that all others beat them.

    absl's own reader takes neither byte-order marks nor trailing comments, and lets a file beat a
    flag that stands before it.
    """
    return _expand(arguments, (), [])


def _expand(arguments: Sequence[str], parents: tuple[Path, ...], counts: list[int]) -> list[str]:
    """`counts` gathers the number of flags in each file that the command has included so far."""
    from_files: list[str] = []
    direct = []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            direct.append(argument)
            continue
        value = value if equals else next(remaining, "")
        if not value:
            raise UsageError("--flagfile needs a value. Write --flagfile=PATH.")
        path = expand_path(value)
        if parents and not os.path.exists(path):
            path = parents[-1].parent / path
        if path.absolute() in parents:
            raise UsageError(f"--flagfile={path} includes itself.")
        included = _read_once(path.absolute())
        counts.append(len(included))
        subject = f"With --flagfile={path}, the command"
        limits.FLAG_FILES.check(len(counts), subject)
        limits.FLAGS.check(sum(counts), subject)
        from_files += _expand(included, (*parents, path.absolute()), counts)
    return from_files + direct


def read_flagfile(path: Path) -> tuple[str, ...]:
    """Returns the flags in a file, as any editor may have saved it."""
    try:
        data = limits.read_small_file(path, f"The flag file {path}")
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
        if "\0" in text:  # No argument can hold one.
            raise UsageError(f"--flagfile={path} holds NUL characters. Save it as UTF-8 text.")
    except OSError as error:
        raise UsageError(f"--flagfile={path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"--flagfile={path} is not UTF-8 text. Save it as UTF-8.") from None
    arguments = []
    for number, line in enumerate(text.splitlines(), start=1):
        if not _COMMENT.sub("", line).strip():
            continue
        match = _FLAG.fullmatch(line.strip())
        if not match:
            raise UsageError(
                f"Line {number} of {path} must be one --name=value, not {line[:60]!r}."
            )
        name, value = match[1], match[2] or ""
        quoted = _QUOTED.fullmatch(value)
        value = quoted[2] if quoted else re.sub(r"(^|\s)#.*", "", value).rstrip()
        if not quoted and re.search(r"(^|\s)--\w", value):
            raise UsageError(
                f"Line {number} of {path} has several flags. Put each on its own line."
            )
        has_value = value or "=" in _COMMENT.sub("", line)
        arguments.append(f"{name}={value}" if has_value else name)
    limits.FLAGS.check(len(arguments), f"The flag file {path}")
    # As they would come from a command line, so that accents work in an ASCII locale too.
    return tuple(os.fsdecode(argument.encode()) for argument in arguments)


# The command line is parsed more than once, and a pipe can be read only once.
_read_once = functools.cache(read_flagfile)
