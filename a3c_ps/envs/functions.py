"""Names the functions that build or wrap environments, since a run's settings hold only text."""

import contextlib
import importlib
import itertools
import pkgutil
import re
from collections.abc import Callable
from typing import Any

from a3c_ps.errors import UsageError

_LOCAL = "python_function:"  # Begins the name of one that no other process can import.
_local_functions: dict[str, Callable[..., Any]] = {}


def name_of(function: Callable[..., Any]) -> str:
    """Returns MODULE:NAME if that finds the function, or else a name within this process."""
    own = getattr(function, "__qualname__", type(function).__name__)
    name = f"{getattr(function, '__module__', '')}:{own}"
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        if pkgutil.resolve_name(name) is function:
            return name
    stem = _LOCAL + re.sub(r"\W", "", own.rpartition(".")[2])
    # Two lambdas must not share a name, or one's run would be evaluated on the other.
    names = (f"{stem}_{number}" for number in itertools.count(1))
    return next(name for name in names if _local_functions.setdefault(name, function) is function)


def function_named(name: str) -> Callable[..., Any]:
    """Raises UsageError for another program's function, and else whatever an import raises."""
    if name in _local_functions:
        return _local_functions[name]
    try:
        function: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        if name.startswith((_LOCAL, "__main__:")):
            raise UsageError(
                f"{name} is a function that only the program which started the run has. Use the "
                "run from that program, or move the function to a module."
            ) from None
        raise
    return function


def env_function(name: str) -> Callable[..., Any] | None:
    """Returns the function or class that --env names, or None if it names a gymnasium id."""
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        return None
    import gymnasium  # Late, since importing `a3c_ps` loads no NumPy.

    module, _, own = name.partition(":")
    if not name.startswith(_LOCAL):
        importlib.import_module(module)
        if any(spec.name == own for spec in gymnasium.registry.values()):
            return None
    with contextlib.suppress(AttributeError):
        return function_named(name)
    return None
