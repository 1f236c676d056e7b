"""PettingZoo's environments, turn-based or parallel, behind one interface.

`Game` plays all agents. `PlayerEnv` is one agent's seat as a gymnasium environment, so that checks,
spaces, policies and exports are the same for it as for any other.
"""

import collections
import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from a3c_ps import heartbeat
from a3c_ps.envs.actions import ActionAdapter
from a3c_ps.envs.config import EnvSettings
from a3c_ps.envs.infos import as_number, is_number
from a3c_ps.envs.nesting import leaves, value_at
from a3c_ps.envs.spec import AGENT, MASK, OWN, STATE
from a3c_ps.errors import RunError, UsageError, shorten

Seen = tuple[dict[str, Any], Mapping[str, Any]]  # A `PlayerEnv`'s observation, and its info.

_LARGEST_STATE = 4096  # Numbers. A larger one is a picture, which the critic does without.
_MOST_DEALS = 1000  # Games in a row in which an agent may fail to get a turn.


def is_game(env: object) -> bool:
    zoo = sys.modules.get("pettingzoo")
    return zoo is not None and isinstance(env, zoo.AECEnv | zoo.ParallelEnv)


def registered_game(name: str) -> Callable[..., Any] | None:
    """Returns what makes the environment with this PettingZoo id, in its parallel form if any."""
    own = re.sub(r"_v(\d+)$", r"-v\1", name.rpartition(":")[2])
    for kind, known in game_ids():
        if own in (known, known.rpartition("/")[2]):
            return _maker(kind, known)
    return None


def game_ids() -> Iterator[tuple[str, str]]:
    """Yields the kind and the id of each installed game."""
    for package in ("pettingzoo", "mpe2"):  # Each registers its own when it is imported.
        with contextlib.suppress(ImportError):
            importlib.import_module(package)
            for kind in ("parallel", "aec"):
                registry = getattr(sys.modules["pettingzoo"], f"{kind}_registry")
                yield from ((kind, known) for known in registry)


@functools.cache
def _maker(kind: str, name: str) -> Callable[..., Any]:
    return functools.partial(sys.modules["pettingzoo"].make, kind, name)


class Turn(NamedTuple):
    """What has happened up to the next moment at which agents act. Agents are numbered."""

    acting: dict[int, Seen]  # Empty once the game is over.
    rewards: np.ndarray  # Each agent's, for its own last action.
    # The agents that are done, each with its last observation if a time limit has cut it short.
    finished: dict[int, Seen | None]


class Game:
    """One copy of a PettingZoo environment."""

    def __init__(self, env: Any, settings: EnvSettings) -> None:
        self.env, self._settings = env, settings
        self.agents = list(env.possible_agents)
        self.names = list(map(str, self.agents))
        if not self.agents or len(set(self.names)) < len(self.names):
            raise UsageError(f"--env={settings.env} needs possible_agents with distinct names.")
        self._numbers = {agent: number for number, agent in enumerate(self.agents)}
        self._takes_turns = isinstance(env, sys.modules["pettingzoo"].AECEnv)
        own = [(env.observation_space(agent), env.action_space(agent)) for agent in self.agents]
        self.actions = [ActionAdapter(actions, settings) for _, actions in own]
        self._own_spaces = own
        leaders = range(len(own)) if settings.policies == "separate" else map(own.index, own)
        teams = collections.defaultdict(list)
        for number, leader in enumerate(leaders):
            teams[leader].append(number)
        self.teams = list(teams.values())
        self._places = {n: (team.index(n), len(team)) for team in self.teams for n in team}
        self._state_space = _state_space(env) if settings.global_state is not False else None
        self._state: np.ndarray | None = None  # As of now, once it has been asked for.
        self.returns, self.steps = np.zeros(len(own)), 0

    def spaces_of(self, agent: int) -> tuple[spaces.Dict, Space[Any]]:
        """Beside its own observation, an agent is told which of its team it is, and any state."""
        observations, actions = self._own_spaces[agent]
        size = self._places[agent][1]
        parts: dict[str, Space[Any]] = {AGENT: spaces.Discrete(size)} if size > 1 else {}
        parts |= {OWN: observations} | ({STATE: self._state_space} if self._state_space else {})
        return spaces.Dict(parts), actions

    def reset(self, seed: int | None = None) -> Turn:
        self.returns, self.steps, self._done = np.zeros(len(self.agents)), 0, set[int]()
        self._state = None
        heartbeat.beat(stepping=True)
        result = self.env.reset(seed=seed)
        turn = (
            self._next_turn()
            if self._takes_turns
            else self._round(result[0], {}, {}, {}, result[1])
        )
        if not turn.acting:
            raise RunError(f"{self._settings.env} has no agent to act after a reset")
        return self._counted(turn)

    def step(self, actions: Mapping[int, Any]) -> Turn:
        """Takes the environment's own action for each agent of the last turn."""
        heartbeat.beat(stepping=True)
        self.steps += 1
        if self._takes_turns:
            self.env.step(*actions.values())
            turn = self._next_turn()
        else:
            turn = self._round(*self.env.step({self.agents[n]: a for n, a in actions.items()}))
        if self.steps == self._settings.max_episode_steps:
            turn = self._cut(turn)
        return self._counted(turn)

    def random_action(self, agent: int, seen: Seen, random: np.random.Generator) -> Any:
        """Draws uniformly from the actions that any mask allows."""
        adapter, (observation, info) = self.actions[agent], seen
        paths = [path for path, _ in leaves(self._own_spaces[agent][0]) if path[-1:] == (MASK,)]
        mask = value_at(observation[OWN], paths[0]) if paths else info.get(MASK)
        return adapter.random(None if self._settings.action_mask == "none" else mask, random)

    def _next_turn(self) -> Turn:
        """A finished agent is selected once more, and only then learns of its last reward."""
        env, turn = self.env, Turn({}, np.zeros(len(self.agents)), {})
        for _ in range(len(self.agents) + 1):
            if not env.agents:
                return turn
            number = self._number(env.agent_selection)
            observation, reward, terminated, truncated, info = env.last()
            turn.rewards[number] += self._reward(reward)
            self._state = None
            seen = None if terminated else self._seen(number, observation, info)
            if seen and not truncated:
                turn.acting[number] = seen
                return turn
            turn.finished[number] = seen
            env.step(None)
        raise RunError(f"{self._settings.env} keeps selecting agents that are done")

    def _round(self, observations: Any, rewards: Any, ends: Any, cuts: Any, infos: Any) -> Turn:
        """The dicts may hold other keys than agents, and may leave out an agent that waits."""
        turn, live, self._state = (
            Turn({}, np.zeros(len(self.agents)), {}),
            set(self.env.agents),
            None,
        )
        for agent, number in self._numbers.items():
            turn.rewards[number] = self._reward(rewards.get(agent, 0))
            is_over = ends.get(agent) or cuts.get(agent) or agent not in live
            if is_over and number in self._done:
                continue
            seen = None
            if agent in observations and not ends.get(agent) and (cuts.get(agent) or not is_over):
                seen = self._seen(number, observations[agent], infos.get(agent) or {})
            if is_over:
                turn.finished[number] = seen
                self._done.add(number)
            elif seen:
                turn.acting[number] = seen
                self._done.discard(number)
        return turn

    def _cut(self, turn: Turn) -> Turn:
        """Ends the game by our own time limit."""
        finished = turn.finished | turn.acting
        for agent in self.env.agents if self._takes_turns else ():
            if (number := self._number(agent)) not in finished:
                finished[number] = self._seen(
                    number, self.env.observe(agent), self.env.infos[agent]
                )
                turn.rewards[number] += self._reward(self.env._cumulative_rewards[agent])
        return Turn({}, turn.rewards, finished)

    def _counted(self, turn: Turn) -> Turn:
        self.returns = self.returns + turn.rewards
        heartbeat.beat()
        return turn

    def _seen(self, agent: int, observation: Any, info: Mapping[str, Any]) -> Seen:
        place, size = self._places[agent]
        parts = {AGENT: place, OWN: observation} if size > 1 else {OWN: observation}
        if self._state_space:
            if self._state is None:
                self._state = np.ravel(self.env.state())
            parts[STATE] = self._state
        return parts, info

    def _number(self, agent: Any) -> int:
        if agent not in self._numbers:
            raise RunError(f"{self._settings.env} has an agent {agent!r} outside possible_agents")
        return self._numbers[agent]

    def _reward(self, reward: Any) -> float:
        if not is_number(reward):
            raise RunError(f"{self._settings.env} gave a reward of {shorten(repr(reward))}")
        return as_number(reward)


def _state_space(env: Any) -> spaces.Box | None:
    space = getattr(env, "state_space", None)
    if not isinstance(space, spaces.Box) or space.low.size > _LARGEST_STATE:
        return None
    return spaces.Box(space.low.ravel(), space.high.ravel(), dtype=space.low.dtype.type)


class PlayerEnv(gymnasium.Env[Any, Any]):
    """The seat of the settings' `player`, or else of the first agent. The others play at random."""

    def __init__(self, env: Any, settings: EnvSettings) -> None:
        self.env, self.game = env, Game(env, settings)
        game = self.game
        self._name, self._agent = settings.env, game.names.index(settings.player or game.names[0])
        self.observation_space, self.action_space = game.spaces_of(self._agent)
        self.metadata = dict(getattr(env, "metadata", {}))
        self.render_mode = getattr(env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        for deal in range(_MOST_DEALS):
            turn, _ = self._own_turn(self.game.reset(None if deal else seed), has_acted=False)
            if self._agent in turn.acting:
                self._turn = turn
                return turn.acting[self._agent][0], dict(turn.acting[self._agent][1])
        raise RunError(f"{self.game.names[self._agent]} never gets a turn in {self._name}")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        agent, before = self._agent, self._turn.acting[self._agent]
        after = self.game.step(self._random_actions(self._turn) | {agent: action})
        self._turn, reward = turn, _ = self._own_turn(after, has_acted=True)
        seen = turn.acting.get(agent) or turn.finished.get(agent)
        observation, info = seen or before
        return observation, reward, not seen, bool(seen) and agent not in turn.acting, dict(info)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _own_turn(self, turn: Turn, has_acted: bool) -> tuple[Turn, float]:
        reward = turn.rewards[self._agent]
        while turn.acting and self._agent not in turn.acting:
            if has_acted and self._agent in turn.finished:
                break
            turn = self.game.step(self._random_actions(turn))
            reward += turn.rewards[self._agent]
        return turn, float(reward)

    def _random_actions(self, turn: Turn) -> dict[int, Any]:
        return {
            n: self.game.random_action(n, seen, self.np_random) for n, seen in turn.acting.items()
        }


def game_of(env: gymnasium.Env[Any, Any]) -> Game | None:
    return env.unwrapped.game if isinstance(env.unwrapped, PlayerEnv) else None
