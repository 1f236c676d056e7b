"""The general path: gymnasium environments, stepped one after another."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from a3c_ps import liveness
from a3c_ps.config.games import EnvSettings
from a3c_ps.envs.actions import adapt_actions
from a3c_ps.envs.base import EnvBatch, EnvSpec, Step
from a3c_ps.envs.frames import Frames, first_stack
from a3c_ps.errors import RunError

Env = gymnasium.Env[Any, Any]


class GymBatch(EnvBatch):
    def __init__(self, envs: Sequence[Env], settings: EnvSettings) -> None:
        self.envs = envs
        self.count = len(envs)
        self._settings = settings
        self._frames = Frames(envs[0].observation_space, settings)
        actions, self._translate = adapt_actions(envs[0].action_space, settings)
        self.spec = EnvSpec((settings.frame_stack or 1, *self._frames.shape), actions)
        self._stacks = np.zeros((self.count, *self.spec.shape), self.spec.dtype)
        self._lives = [0] * self.count
        self._lengths = [0] * self.count

    def reset(self, random: np.random.Generator) -> np.ndarray:
        for i, seed in enumerate(self._seeds(random)):
            self._restart(i, int(seed))
            liveness.beat()
        return self._checked(self._stacks.copy())

    def step(self, actions: np.ndarray) -> Step:
        rewards = np.zeros(self.count)
        terminated, truncated, life_lost = np.zeros((3, self.count), bool)
        self._stacks[:, :-1] = self._stacks[:, 1:]
        for i, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            liveness.beat(stepping=True)
            observation, reward, terminated[i], cut, info = env.step(self._translate(action))
            if not math.isfinite(reward):
                raise RunError(f"{self._settings.env} gave a reward of {reward}")
            rewards[i] = reward
            self._stacks[i, -1] = self._frames(observation)
            self._lengths[i] += 1
            cut = cut or self._lengths[i] == self._settings.max_episode_steps
            truncated[i] = cut and not terminated[i]
            lives = info.get("lives", 0)
            life_lost[i] = lives < self._lives[i] and not (terminated[i] or cut)
            self._lives[i] = lives
        final = self._checked(self._stacks[truncated])
        for ended in np.flatnonzero(terminated | truncated).tolist():
            liveness.beat(stepping=True)
            self._restart(ended)
        liveness.beat()
        observations = self._checked(self._stacks.copy())
        return Step(observations, rewards, terminated, truncated, life_lost, final)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _restart(self, i: int, seed: int | None = None) -> None:
        observation, info = self.envs[i].reset(seed=seed)
        self._stacks[i] = first_stack(self._frames(observation), self._settings)
        self._lives[i] = info.get("lives", 0)
        self._lengths[i] = 0

    def _checked(self, observations: np.ndarray) -> np.ndarray:
        if not self.spec.is_image and not np.isfinite(observations).all():
            raise RunError(f"{self._settings.env} gave an observation with NaN or infinity")
        return observations


class RepeatAction(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Frame skip for any environment: repeats an action and sums the rewards."""

    def __init__(self, env: Env, least: int, most: int) -> None:
        super().__init__(env)
        self._skip = least, most

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.np_random.integers(*self._skip, endpoint=True)):
            liveness.beat(stepping=True)
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
