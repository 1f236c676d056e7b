"""Builds one environment from settings, in this process or in a child."""

import contextlib
import dataclasses
import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from a3c_ps import heartbeat
from a3c_ps.config import syntax
from a3c_ps.envs import hosting
from a3c_ps.envs.atari import AtariEnv, atari_id, rom_names
from a3c_ps.envs.attributes import live_attributes, set_attributes
from a3c_ps.envs.config import EnvSettings
from a3c_ps.envs.functions import env_function, function_named
from a3c_ps.envs.games import PlayerEnv, game_ids, is_game, registered_game
from a3c_ps.envs.gym_batch import Env, GymBatch, MaskInInfo, RepeatAction
from a3c_ps.envs.infos import keep_true_score
from a3c_ps.envs.vector import FirstCopy, Vector
from a3c_ps.errors import UsageError, describe, shorten, suggest

Function = Callable[..., Any]
_INDEX = "env_index"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that builds an environment, so that a child needs no names from its parent's script."""

    settings: EnvSettings
    render: bool
    function: Function | None  # What --env names, unless that is an id.
    wrappers: tuple[tuple[str, Function], ...]  # Each with its name.
    registered: tuple[Registration, ...]  # The ids that a child would not know otherwise.
    last_wrapper: Callable[[Env], Env] | None

    @classmethod
    def of(
        cls,
        settings: EnvSettings,
        render: bool = False,
        last_wrapper: Callable[[Env], Env] | None = None,
    ) -> "Recipe":
        """Looks up the names in the settings, and imports their modules."""
        name, function, registered = settings.env, None, []
        if (attributes := live_attributes.get()) is not None:
            settings = dataclasses.replace(settings, env_attributes=attributes)
        if not atari_id(name):
            with _creating(name):
                function = env_function(name)
                registered = _registrations(None if function else name)
                function = function or (None if registered else registered_game(name))
        wrappers = []
        for each in syntax.import_names(settings.wrappers):
            with _wrapping(each):
                wrappers.append((each, function_named(each)))
        return cls(settings, render, function, tuple(wrappers), tuple(registered), last_wrapper)

    @functools.cached_property
    def creator(self) -> Function | None:
        """The function or class that returns the environment, if the user has one."""
        if self.function or not self.registered:
            return self.function
        entry = self.registered[0].entry_point
        with _creating(self.settings.env):
            return load_env_creator(entry) if isinstance(entry, str) else entry

    @contextlib.contextmanager
    def reserved_index(self) -> Iterator[int | None]:
        """Holds an `env_index` for one copy, if the environment or a wrapper takes one."""
        if not any(map(_takes_index, [self.creator, *(each for _, each in self.wrappers)])):
            yield None
            return
        index = hosting.take_index()
        try:
            yield index
        finally:
            hosting.release_index(index)

    def open(self) -> Env:
        """Builds a copy that has an `env_index` of its own until it is closed."""
        with contextlib.ExitStack() as stack:
            index = stack.enter_context(self.reserved_index())
            env = self.make_env(index)
            return env if index is None else _HoldsIndex(env, stack.pop_all().close)

    def batch(self, indices: Sequence[int | None]) -> GymBatch:
        """Builds a child's batch, with numbers that its parent holds."""
        return gym_batch([functools.partial(self.make_env, i) for i in indices], self.settings)

    def make_env(self, index: int | None) -> Env:
        heartbeat.beat()
        settings, atari = self.settings, atari_id(self.settings.env)
        env: Env = AtariEnv(atari.rom, settings, self.render) if atari else self._create(index)
        for name, wrapper in self.wrappers:
            with contextlib.ExitStack() as stack, _wrapping(name):
                stack.callback(env.close)
                env = _checked(wrapper(env, **{_INDEX: index} if _takes_index(wrapper) else {}))
                stack.pop_all()
        with contextlib.ExitStack() as stack:
            stack.callback(env.close)
            if is_game(env):
                with _creating(settings.env):
                    env = PlayerEnv(env, settings)
            set_attributes(env, settings.env_attributes)
            stack.pop_all()
        keep_true_score(env)
        least, most = syntax.skip_range(settings.frame_skip or "1")
        if most > 1 and not atari:
            env = RepeatAction(env, least, most)
        if settings.action_mask == "method":
            env = MaskInInfo(env)
        heartbeat.beat()
        return self.last_wrapper(env) if self.last_wrapper else env

    def open_vector(self, count: int) -> Vector:
        """Builds a vector environment, of `count` copies if it takes a number of them."""
        with _creating(self.settings.env):
            if self.function:
                envs = _call(self.function, self._options(), count)
            else:
                mode = "vector_entry_point"
                envs = gymnasium.make_vec(self.settings.env, count, mode, **self._options())
            if not isinstance(envs, VectorEnv):
                raise TypeError("--vector_env needs a gymnasium VectorEnv")
        set_attributes(envs, self.settings.env_attributes)
        return envs

    @property
    def can_be_vector(self) -> bool:
        """Tells whether the settings ask for nothing that must be done to each copy."""
        own = self.settings
        skips = syntax.skip_range(own.frame_skip or "1") != (1, 1)
        is_each = skips or own.max_episode_steps is not None or own.action_mask == "method"
        is_wrapped = self.wrappers or self.last_wrapper or self.render
        return not (is_each or is_wrapped or own.env_processes or _takes_index(self.creator))

    def _options(self) -> dict[str, Any]:
        for each in self.registered:
            gymnasium.registry.setdefault(each.id, each)
        options: dict[str, Any] = syntax.with_arrays(syntax.keywords(self.settings.env_kwargs))
        return options | ({"render_mode": "rgb_array"} if self.render else {})

    def _create(self, index: int | None) -> Env:
        name, options = self.settings.env, self._options()
        if _takes_index(self.creator):
            options.setdefault(_INDEX, index)
        with _creating(name):
            if self.function:
                env = _call(self.function, options, 1)
                return FirstCopy(env) if isinstance(env, VectorEnv) else _checked(env)
            if self.registered and not self.registered[0].entry_point:
                return FirstCopy(self.open_vector(1))
            if self.settings.max_episode_steps is not None:  # Ours replaces the registered one.
                options["max_episode_steps"] = -1
            return gymnasium.make(name, **{"disable_env_checker": True} | options)


def gym_batch(makers: Sequence[Callable[[], Env]], settings: EnvSettings) -> GymBatch:
    """Builds a batch, and closes what it has made if that fails."""
    with contextlib.ExitStack() as stack:
        envs = [stack.enter_context(contextlib.closing(make())) for make in makers]
        batch = GymBatch(envs, settings)
        stack.pop_all()
    return batch


class _HoldsIndex(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives its `env_index` back once it is closed, or else forgotten."""

    def __init__(self, env: Env, release: Callable[[], None]) -> None:
        super().__init__(env)
        self._release = weakref.finalize(self, release)

    def close(self) -> None:
        self.env.close()
        self._release()


def _takes_index(function: Function | None) -> bool:
    """Tells whether it has the parameter, or passes its keywords on to a base class that has."""
    if isinstance(function, functools.partial):
        return _INDEX not in function.keywords and _takes_index(function.func)
    for each in function.__mro__ if isinstance(function, type) else filter(None, [function]):
        try:
            own = each.__init__ if isinstance(each, type) else each  # type: ignore[misc]
            parameters = inspect.signature(own).parameters
        except (TypeError, ValueError):  # Native code may have no signature.
            return False
        if _INDEX in parameters or all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
            return _INDEX in parameters
    return False


def _registrations(name: str | None) -> list[Registration]:
    """Returns the registration of the id `name`, and then those of the script's own classes."""
    found = []
    if name:
        module, _, own = name.rpartition(":")
        if module:
            __import__(module)
        versions = [each for each in gymnasium.registry.values() if own in _names_of(each)]
        found = sorted(versions, key=lambda each: each.version or 0)[-1:]
        if not found:
            return []
    for each in list(gymnasium.registry.values()):
        if getattr(each.entry_point, "__module__", "") == "__main__":
            found.append(each)
    return [_with_own_class(each) for each in found]


def _names_of(registration: Registration) -> tuple[str, str]:
    """Returns an id with its version and without, which stands for the newest."""
    return registration.id, registration.id.removesuffix(f"-v{registration.version}")


def _with_own_class(registration: Registration) -> Registration:
    entry = registration.entry_point
    if isinstance(entry, str) and entry.startswith("__main__:"):
        creator: Any = load_env_creator(entry)
        return dataclasses.replace(registration, entry_point=creator)
    return registration


@contextlib.contextmanager
def _creating(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")  # We try it.
            yield
    except gymnasium.error.UnregisteredEnv:
        module, colon, own = name.rpartition(":")
        games = [known for _, known in game_ids()]
        hint = suggest(own, [*gymnasium.registry, *rom_names(), *games], module + colon)
        if module:
            raise UsageError(f"--env={name}: {module} registers no such id.{hint}") from None
        raise UsageError(
            f"--env={name} is no gymnasium id and no Atari game.{hint} If a module of yours or a "
            f"package registers it, name that too: --env=MODULE:{name}."
            + " PettingZoo's ids need `pip install 'a3c-ps[pettingzoo]'`."
            * (not games)
        ) from None
    except UsageError:
        raise
    except Exception as error:  # Third-party code runs here, and may raise anything.
        raise UsageError(f"--env={name} cannot be created. {describe(error)}") from error


@contextlib.contextmanager
def _wrapping(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # The user's code runs here, and may raise anything.
        raise UsageError(
            f"--wrappers: {name} must take an environment alone, and wrap it. {describe(error)}"
        ) from error


def _call(function: Function, options: dict[str, Any], count: int) -> object:
    signature = inspect.signature(function)
    try:
        signature.bind_partial(render_mode=None)
    except TypeError:  # It may still return an environment that renders.
        options.pop("render_mode", None)
    if "num_envs" in signature.parameters:
        options["num_envs"] = count
    return function(**options)


def _checked(env: Any) -> Any:
    if not (isinstance(env, gymnasium.Env) or is_game(env)):
        raise TypeError(
            f"it must return a gymnasium.Env or a PettingZoo one, and returns {shorten(repr(env))}"
        )
    return env
