"""Small tasks with continuous actions."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Echo(gymnasium.Env):
    """Pays 1 less the action's distance from what is shown, for five steps and a time limit."""

    observation_space = spaces.Box(10, 14, (1,))
    action_space = spaces.Box(10, 14, (1,))

    def __init__(self, pause=0):
        self.pause = pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def show(self):
        self.shown = self.np_random.uniform(10.5, 13.5, 1).astype(np.float32)
        return self.shown

    def step(self, action):
        assert self.action_space.contains(action)
        time.sleep(self.pause)
        self.time += 1
        reward = 1 - abs(action - self.shown).item()
        return self.show(), reward, False, self.time == 5, {}


class Rescaled(Echo):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, unit=1.0, origin=0.0, reward=1.0):
        super().__init__()
        self.unit, self.origin, self.reward = unit, origin, reward

    def show(self):
        return super().show().astype(np.float64) * self.unit + self.origin

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * self.reward, *rest


class Unbounded(Echo):
    action_space = spaces.Box(0, np.inf, (1,))


class Reach(gymnasium.Env):
    """A point must come near a goal in four dimensions, which chance almost never does."""

    box = spaces.Box(-1, 1, (4,), np.float64)
    observation_space = spaces.Dict(observation=box, achieved_goal=box, desired_goal=box)
    action_space = spaces.Box(-1, 1, (4,))

    def __init__(self, bonus=0):
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = np.zeros(4), self.np_random.uniform(-0.7, 0.7, 4)
        return self.show(), {}

    def show(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.2) - 1.0

    def step(self, action):
        self.place = np.clip(self.place + 0.2 * action, -1, 1)
        reward = self.compute_reward(self.place, self.goal, {})
        return self.show(), reward + self.bonus, False, False, {"is_success": reward == 0}


gymnasium.register("Reach-v0", "reachers:Reach", max_episode_steps=10)


class Corridor(gymnasium.Env):
    """Pays only in cell 20. One action waits, and one leads back to the start."""

    action_space = spaces.Discrete(3)

    def __init__(self, unit=1, origin=0):
        self.unit, self.origin = unit, origin
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return self.show(), {}

    def show(self):
        return np.array([self.origin + self.unit * self.place], np.float64)

    def step(self, action):
        self.place, self.time = (0, self.place, self.place + 1)[action], self.time + 1
        is_there = self.place == 20
        return self.show(), self.unit * is_there, is_there, self.time == 40, {}
