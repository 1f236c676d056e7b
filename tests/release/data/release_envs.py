"""The stored runs' own environment. Their recorded scores depend on every line of it."""

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE = 14


class Catch(gymnasium.Env):
    """Move a paddle under a falling ball. The nearer it ends, the more it pays."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8)
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.ball, self.paddle = 0, int(self.np_random.integers(SIDE)), SIDE // 2
        return self._screen(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + int(action) - 1, 0), SIDE - 1)
        self.row += 1
        landed = self.row == SIDE - 1
        reward = 1 - abs(self.ball - self.paddle) / 8 if landed else 0.0
        return self._screen(), reward, landed, False, {}

    def render(self):
        return self._screen().repeat(3, axis=2)

    def _screen(self):
        screen = np.zeros((SIDE, SIDE, 1), np.uint8)
        screen[-1, self.paddle], screen[self.row, self.ball] = 128, 255
        return screen


gymnasium.register("ReleasedCatch-v0", Catch)
