"""Turns a stored config into settings, and decides whether the code that it names may run.

Nothing in a run folder can prove who made it, and neither can its files' owner, who after a copy is
whoever copied them. So the proof is kept outside, in the user's home: an empty file for each name
that they have typed or trusted in a run, named by a digest of that name and the run's id. It holds
wherever the folder is moved, and not for a name that someone has put into config.json since.
"""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import json
import keyword
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from a3c_ps import this_process
from a3c_ps.config import syntax
from a3c_ps.config.fields import fields_of, setting, stored_values
from a3c_ps.config.registry import AGENTS, builtin_agents, settings_class, settings_from
from a3c_ps.config.settings import AgentSettings
from a3c_ps.errors import UsageError, shorten
from a3c_ps.rundir.migrations.config import migrated_settings, renamed

Values = Mapping[str, Any]
Opener = Callable[[Values, str], AgentSettings]  # From stored values and their run's id.

CODE_FLAGS = ("agent", "env", "env_kwargs", "env_attributes", "wrappers", "network", "extra_loss")
_RECORDS = "~/.config/a3c_ps/trusted"
# Holds the digests where no home can be written, as in many containers. A run's tasks inherit it.
_VARIABLE = "A3C_PS_TRUSTED"
_OWN_CANVAS = re.compile(r"a3c_ps\.(painting|agents\.spiral\.canvas):(simple|simple_mnist|mnist)")
_BUILT_IN_PACKAGES = ("gymnasium.envs.", "ale_py.", "a3c_ps.")
_NAME_OR_PATH = re.compile(r"[/\\~]|[^\W\d][.:]|[.:][^\W\d]")


class UntrustedError(UsageError):
    """A run names code that the user has neither typed nor trusted."""


class _Name(NamedTuple):
    """A setting that names code, or that code takes as its arguments."""

    flag: str
    value: str


class _Consent(NamedTuple):
    typed: frozenset[str] = frozenset()
    trust_run: bool = False


_consent = contextvars.ContextVar("consent", default=_Consent())  # noqa: B039  It is immutable.


@contextlib.contextmanager
def consent(typed: Values, trust_run: bool) -> Iterator[None]:
    """Lets each run that is opened within use the names in `typed`, or with `trust_run` any."""
    flags = [flag for flag in typed if flag in CODE_FLAGS or flag not in _built_in_flags()]
    texts = {str(typed[flag]) for flag in flags}
    for row in syntax.table(typed.get("worker_settings", "")).values():
        texts |= set(map(str, row.values()))
    allow_imports(typed)
    token = _consent.set(_Consent(frozenset(texts), trust_run))
    try:
        yield
    finally:
        _consent.reset(token)


def allow_imports(chosen: Values) -> None:
    """Opens the working directory to imports, if settings that the user has chosen name code.

    It stays closed until then, since it may have come with someone else's run, and libraries try to
    import many optional modules.
    """
    rows = syntax.table(chosen.get("worker_settings", "")).values()
    if any(_common_names(chosen)) or any(":" in str(v) for row in rows for v in row.values()):
        _find_own_modules()


def runnable(values: Values, *run_ids: str) -> AgentSettings:
    """Returns settings to train or act with, if all that they name is trusted in these runs."""
    settings = with_agent(values, *run_ids)
    _require(_names_in(settings), run_ids)
    return settings


def with_agent(values: Values, *run_ids: str) -> AgentSettings:
    """Returns settings of their agent's own class. Nothing else that they name may be run."""
    if ":" in (agent := str(values.get("agent"))):
        _require({_Name("agent", agent)}, run_ids, others=_common_names(values))
    return _settings(values)


def inspected(values: Values, run_id: str) -> AgentSettings:
    """Returns settings to look at, whoever made the run. Nothing that they name may be run.

    An outside agent that is untrusted or missing gets a class that only holds its flags.
    """
    if (agent := str(values.get("agent"))) in AGENTS:
        return _settings(values)
    if _is_recorded(_Name("agent", agent), run_id):
        with contextlib.suppress(UsageError):
            return with_agent(values, run_id)
    known, values = fields_of(AgentSettings), renamed(values, AgentSettings)
    taken = {*known, *(field.name for field in dataclasses.fields(AgentSettings))}
    own: dict[str, Any] = {
        name: value
        for name, value in values.items()
        if re.fullmatch(r"[a-z]\w*", name, re.ASCII) and isinstance(value, str | int | float)
        if not (keyword.iskeyword(name) or hasattr(AgentSettings, name) or name in taken)
    }
    kinds: tuple[tuple[str, type], ...] = tuple((name, type(value)) for name, value in own.items())
    cls = _holder_of(kinds)
    return cls(**{name: values[name] for name in values if name in known}, **own)


def check_columns(settings: AgentSettings, run_id: str) -> None:
    """Raises UntrustedError if a new run has taken an untrusted network from its sources."""
    _require(set(_column_names(stored_values(settings))), [run_id])


def remember(settings: AgentSettings, run_id: str) -> None:
    """Records that this user has chosen what these settings name."""
    _record(_names_in(settings), run_id)


def _settings(values: Values) -> AgentSettings:
    return settings_from(migrated_settings(values, settings_class(str(values.get("agent")))))


def _require(names: set[_Name], run_ids: Iterable[str], others: Iterable[_Name] = ()) -> None:
    """Raises unless all `names` are trusted. The error also lists those of `others` that aren't."""
    typed, trust_run = _consent.get()
    run_id, *more = run_ids

    def is_trusted(name: _Name) -> bool:
        return name.value in typed or any(_is_recorded(name, each) for each in (run_id, *more))

    if not (trust_run or all(map(is_trusted, names))):
        refused = sorted(name for name in {*names, *others} if not is_trusted(name))
        listed = ", ".join(f"--{flag}={shorten(ascii(value))}" for flag, value in refused)
        raise UntrustedError(
            f"The run names code, and this account has no record of making it: {listed}. That "
            "code could do all that you can. If you trust it, add --trust_run (trust_run=True "
            "in Python), which is remembered for this run."
        )
    _record(names, run_id)
    if names:
        _find_own_modules()


def _find_own_modules() -> None:
    with contextlib.suppress(FileNotFoundError):
        if not {"", os.getcwd()} & set(sys.path):
            this_process.find_own_modules()


def _names_in(settings: AgentSettings) -> set[_Name]:
    values = stored_values(settings)
    names = {*_common_names(values), *_column_names(values)}
    for row in values.get("worker_values", ()):
        names |= set(_common_names(values | row))
    if settings.run.agent in AGENTS:
        return names
    # An outside agent may import or open anything that its own settings name.
    for flag, field in fields_of(type(settings)).items():
        value = values[flag]
        if flag not in _built_in_flags() and not field.rule.choices and _names_something(value):
            names.add(_Name(flag, value))
    # What its class names is trusted with the class.
    defaults = {field.default for field in fields_of(type(settings)).values()}
    for preset in settings.presets.values():
        defaults |= set(preset.each_value())
    return {name for name in names if name.flag == "agent" or name.value not in defaults}


def _common_names(values: Values) -> Iterator[_Name]:
    """Yields the names among the flags that the built-in agents have."""
    texts = {flag: str(values.get(flag) or "") for flag in CODE_FLAGS}
    is_built_in = _is_built_in(texts["env"])
    names_code = {
        "agent": ":" in texts["agent"],
        "env": not is_built_in,
        # A built-in task's numbers and words are harmless. What other code does with them is not.
        "env_kwargs": not is_built_in or _names_something(syntax.table(texts["env_kwargs"])),
        "env_attributes": _names_something(syntax.table(texts["env_attributes"])),
        "network": ":" in texts["network"],
    }
    return (_Name(f, text) for f, text in texts.items() if text and names_code.get(f, True))


def _column_names(values: Values) -> Iterator[_Name]:
    """Yields the networks of frozen columns. Their tasks are played only as runs of their own."""
    for column in values.get("frozen", ()):
        yield from _common_names({"network": column["settings"].get("network")})


def _is_built_in(env: str) -> bool:
    if ":" in env:
        return bool(_OWN_CANVAS.fullmatch(env))
    # Until gymnasium is imported, nothing can have added to its registry.
    for spec in getattr(sys.modules.get("gymnasium"), "registry", {}).values():
        if env == spec.id or spec.id.startswith(f"{env}-v"):
            entry = spec.entry_point
            module = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
            if not module.startswith(_BUILT_IN_PACKAGES):
                return False
    return True


def _names_something(value: object) -> bool:
    """Tells whether any text within a literal could be a module's name or a path."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set):
        return any(map(_names_something, value))
    return isinstance(value, str | bytes) and bool(_NAME_OR_PATH.search(os.fsdecode(value)))


@functools.cache
def _built_in_flags() -> set[str]:
    return {flag for cls in builtin_agents().values() for flag in fields_of(cls)}


@functools.cache
def _holder_of(flags: tuple[tuple[str, type], ...]) -> type[AgentSettings]:
    fields = [(name, kind, setting(kind(), "")) for name, kind in flags]
    return dataclasses.make_dataclass(
        "OutsideSettings", fields, bases=(AgentSettings,), frozen=True, kw_only=True
    )


def _digest(name: _Name, run_id: str) -> str:
    return hashlib.sha256(json.dumps([run_id, *name]).encode()).hexdigest()


def _is_recorded(name: _Name, run_id: str) -> bool:
    digest = _digest(name, run_id)
    with contextlib.suppress(OSError, RuntimeError):  # The second, for an account with no home.
        if (Path(_RECORDS).expanduser() / digest).exists():
            return True
    return digest in os.environ.get(_VARIABLE, "").split()


def _record(names: Iterable[_Name], run_id: str) -> None:
    for digest in (_digest(name, run_id) for name in names if not _is_recorded(name, run_id)):
        try:
            records = Path(_RECORDS).expanduser()
            records.parent.mkdir(0o700, parents=True, exist_ok=True)
            records.mkdir(0o700, exist_ok=True)
            (records / digest).touch()
        except (OSError, RuntimeError):
            os.environ[_VARIABLE] = f"{os.environ.get(_VARIABLE, '')} {digest}"
