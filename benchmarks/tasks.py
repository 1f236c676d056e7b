"""Small tasks for comparisons, such as `--env=tasks:Rooms-v0` and `--wrappers=tasks:Remote`."""

import os
import time
from typing import Any

import gymnasium
import numpy as np

Outcome = tuple[np.ndarray, float, bool, bool, dict[str, Any]]

STEP_SECONDS = "BENCHMARK_STEP_SECONDS"
_SIDE = 22  # The small network's strides cover it exactly: give --width=22 --height=22.
_ROOMS = """
#####################
#S...#....#....#....#
#....#.........#....#
#....#....#....#....#
#.........#.........#
#################.###
#....#....#....#....#
#.........#.........#
#....#....#....#....#
#G...#.........#....#
#####################
"""


class Rooms(gymnasium.Env[np.ndarray, int]):
    """Eight rooms in a row. The only reward is 1 at the far end, 49 steps away."""

    observation_space = gymnasium.spaces.Box(0, 255, (_SIDE, _SIDE), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)
    _MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))

    def __init__(self) -> None:
        self._map = np.array([list(row) for row in _ROOMS.split()])
        self._empty = np.zeros((_SIDE, _SIDE), np.uint8)
        self._empty[: len(self._map), : self._map.shape[1]] = 80 * (self._map == "#")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._place = tuple(np.argwhere(self._map == "S")[0])
        return self._screen(), {}

    def step(self, action: int) -> Outcome:
        down, right = self._MOVES[action]
        place = self._place[0] + down, self._place[1] + right
        if self._map[place] != "#":
            self._place = place
        arrived = bool(self._map[self._place] == "G")
        return self._screen(), float(arrived), arrived, False, {}

    def _screen(self) -> np.ndarray:
        screen = self._empty.copy()
        screen[self._place] = 255
        return screen


class Catch(gymnasium.Env[np.ndarray, int]):
    """A ball falls for 20 steps. Then the paddle has caught it (1) or not (-1)."""

    observation_space = gymnasium.spaces.Box(0, 255, (_SIDE, _SIDE), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._row, self._column, self._paddle = 0, int(self.np_random.integers(21)), 10
        return self._screen(), {}

    def step(self, action: int) -> Outcome:
        self._paddle = min(max(self._paddle + action - 1, 1), 19)
        self._row += 1
        landed = self._row == 20
        reward = 1.0 if abs(self._column - self._paddle) <= 1 else -1.0
        return self._screen(), reward * landed, landed, False, {}

    def _screen(self) -> np.ndarray:
        screen = np.zeros((_SIDE, _SIDE), np.uint8)
        screen[20, self._paddle - 1 : self._paddle + 2] = 128
        screen[self._row, self._column] = 255
        return screen


class Remote(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Waits in each step, as a remote simulator would, if the variable `STEP_SECONDS` says so."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        time.sleep(float(os.getenv(STEP_SECONDS, "0")))
        return super().step(action)


gymnasium.register("Rooms-v0", Rooms, max_episode_steps=300)
gymnasium.register("Catch-v0", Catch)
