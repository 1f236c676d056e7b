"""The fast path: a batch of Atari games stepped and preprocessed in ale-py's C++."""

from pathlib import Path

import ale_py
import numpy as np

from a3c_ps import liveness
from a3c_ps.config import syntax
from a3c_ps.config.games import EnvSettings
from a3c_ps.envs.base import EnvBatch, EnvSpec, Step
from a3c_ps.envs.variants import changes_the_screen
from a3c_ps.rl.action_spaces import Choices

_NO_LIMIT = 2**31 - 1  # Frames. The emulator reads 0 as "end at once".


def native_can_serve(settings: EnvSettings) -> bool:
    least, most = syntax.skip_range(str(settings.frame_skip))
    plain = settings.resize == "area" and settings.stack_padding == "zero"
    extras = settings.crop or settings.actions or changes_the_screen(settings)
    return least == most and plain and not extras


class NativeAtari(EnvBatch):
    def __init__(self, rom: Path, settings: EnvSettings, count: int, threads: int) -> None:
        skip, _ = syntax.skip_range(str(settings.frame_skip))
        stack, height, width = settings.frame_stack, settings.height, settings.width
        assert stack and height and width, "the settings are not resolved"
        # The emulator's own life handling restarts the whole game, and its clipping hides the
        # score, so both stay off.
        self._ale = ale_py.ALEVectorInterface(
            rom_path=rom,
            num_envs=count,
            frame_skip=skip,
            stack_num=stack,
            img_height=height,
            img_width=width,
            grayscale=True,
            maxpool=bool(settings.max_pool) and skip > 1,
            noop_max=settings.noop_max or 0,
            use_fire_reset=bool(settings.fire_reset),
            episodic_life=False,
            life_loss_info=False,
            reward_clipping=False,
            max_episode_steps=min((settings.max_episode_steps or _NO_LIMIT) * skip, _NO_LIMIT),
            repeat_action_probability=settings.sticky_actions or 0.0,
            full_action_space=bool(settings.full_action_space),
            batch_size=0,
            num_threads=min(threads, count),
            thread_affinity_offset=-1,
            autoreset_mode="SameStep",
        )
        self.count = count
        self._actions = len(self._ale.get_action_set())
        self.spec = EnvSpec((stack, height, width), Choices((self._actions,)))
        self._paddle_strength = np.ones(count, np.float32)
        self._lives = np.zeros(count, np.int32)

    def reset(self, random: np.random.Generator) -> np.ndarray:
        observations, info = self._ale.reset(np.arange(self.count), self._seeds(random))
        self._lives = info["lives"]
        return observations

    def step(self, actions: np.ndarray) -> Step:
        if actions.min() < 0 or actions.max() >= self._actions:  # The emulator would hang.
            raise ValueError(f"Actions must be in 0..{self._actions - 1}, got {actions}")
        self._ale.send(actions.ravel(), self._paddle_strength)
        observations, rewards, terminated, truncated, info = self._ale.recv()
        liveness.beat()
        truncated = truncated & ~terminated
        # Where a game ended, `lives` is the new game's already.
        life_lost = (info["lives"] < self._lives) & ~terminated & ~truncated
        self._lives = info["lives"]
        # The other rows of `final_obs` are uninitialised memory.
        final = info.get("final_obs", observations)[truncated]
        return Step(observations, rewards.astype(float), terminated, truncated, life_lost, final)

    def close(self) -> None:
        del self._ale  # Joins its threads.
