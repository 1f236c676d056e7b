"""One Atari game as a gymnasium environment, for what the native batch cannot do.

It takes any ROM file, skips frames at random, and renders. Its frames equal the native batch's.
"""

from pathlib import Path
from typing import Any

import ale_py
import gymnasium
import numpy as np

from a3c_ps.config import syntax
from a3c_ps.config.games import EnvSettings


class AtariGame(gymnasium.Env[np.ndarray, int]):
    def __init__(self, rom: Path, settings: EnvSettings) -> None:
        self._rom = rom
        self._settings = settings
        self._skip = syntax.skip_range(str(settings.frame_skip))
        self._ale = ale_py.ALEInterface()
        self._ale.setFloat("repeat_action_probability", settings.sticky_actions or 0.0)
        self._ale.loadROM(rom)
        full = settings.full_action_space
        self._actions = self._ale.getLegalActionSet() if full else self._ale.getMinimalActionSet()
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))  # type: ignore[assignment]
        self.observation_space = gymnasium.spaces.Box(0, 255, self._ale.getScreenDims(), np.uint8)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 120 / sum(self._skip)}
        self.render_mode = "rgb_array"

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._ale.setInt("random_seed", seed)
            self._ale.loadROM(self._rom)  # The emulator takes a seed only when it loads.
        self._ale.reset_game()
        if self._settings.fire_reset and ale_py.Action.FIRE in self._actions:
            self._ale.act(ale_py.Action.FIRE)
        for _ in range(self.np_random.integers((self._settings.noop_max or 0) + 1)):
            self._ale.act(ale_py.Action.NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        return self._ale.getScreenGrayscale(), {"lives": self._ale.lives()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frames = int(self.np_random.integers(*self._skip, endpoint=True))
        reward, earlier = 0.0, None
        for frame in range(frames):
            if self._settings.max_pool and frame == frames - 1 > 0:
                earlier = self._ale.getScreenGrayscale()
            reward += self._ale.act(self._actions[action])
            if self._ale.game_over():
                break
        screen = self._ale.getScreenGrayscale()
        if earlier is not None:
            screen = np.maximum(screen, earlier)
        return screen, reward, self._ale.game_over(), False, {"lives": self._ale.lives()}

    def render(self) -> Any:
        return self._ale.getScreenRGB()
