"""Stable-Baselines3's A2C on Pong with the nature network. Prints its steps per second.

usage: peer_a2c.py SECONDS dummy|subprocess. Runs in the peer's own virtual environment.
"""

import sys
import time

import ale_py
import gymnasium
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

gymnasium.register_envs(ale_py)
WARM_UP = 5.0


class Stopwatch(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.marks: list[tuple[float, int]] = []

    def _on_rollout_start(self) -> None:
        self.marks.append((time.monotonic(), self.num_timesteps))

    def _on_step(self) -> bool:
        return time.monotonic() - self.marks[0][0] < WARM_UP + self.seconds


if __name__ == "__main__":
    kind = {"dummy": DummyVecEnv, "subprocess": SubprocVecEnv}[sys.argv[2]]
    envs = VecFrameStack(make_atari_env("PongNoFrameskip-v4", 16, vec_env_cls=kind), 4)
    watch = Stopwatch(float(sys.argv[1]))
    A2C("CnnPolicy", envs, ent_coef=0.01, vf_coef=0.25, device="cpu").learn(10**9, watch)
    timed = [mark for mark in watch.marks if mark[0] - watch.marks[0][0] >= WARM_UP]
    print((timed[-1][1] - timed[0][1]) / (timed[-1][0] - timed[0][0]))
    envs.close()
