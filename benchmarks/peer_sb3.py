"""A Stable-Baselines3 agent on Pong with the nature network. Prints its steps per second.

usage: peer_sb3.py a3c|ppo|dqn SECONDS dummy|subprocess [KEY=NUMBER ...]

Runs in the peer's own virtual environment. The numbers are arguments of the agent, and `games`.
"""

import json
import sys
import time

import ale_py
import gymnasium
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

gymnasium.register_envs(ale_py)
WARM_UP = 5.0


class Stopwatch(BaseCallback):
    """Times whole cycles of playing and learning."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.marks: list[tuple[float, int]] = []

    def timed(self) -> list[tuple[float, int]]:
        return [mark for mark in self.marks if mark[0] - self.marks[0][0] >= WARM_UP]

    def _on_rollout_start(self) -> None:
        self.marks.append((time.monotonic(), self.num_timesteps))

    def _on_step(self) -> bool:
        timed = self.timed()
        return not timed or timed[-1][0] - timed[0][0] < self.seconds


if __name__ == "__main__":
    agent, seconds, stepping, *pairs = sys.argv[1:]
    options = {key: json.loads(value) for key, value in (pair.split("=") for pair in pairs)}
    kind = {"dummy": DummyVecEnv, "subprocess": SubprocVecEnv}[stepping]
    games = make_atari_env("PongNoFrameskip-v4", options.pop("games"), vec_env_cls=kind)
    envs, watch = VecFrameStack(games, 4), Stopwatch(float(seconds))
    peer = {"a3c": A2C, "ppo": PPO, "dqn": DQN}[agent]
    peer("CnnPolicy", envs, device="cpu", **options).learn(10**9, watch)
    first, *_, last = watch.timed()
    print((last[1] - first[1]) / (last[0] - first[0]))
    envs.close()
