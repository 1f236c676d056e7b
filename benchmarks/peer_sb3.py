"""A Stable-Baselines3 agent on Pong with the nature network. Prints marks for `race.py`.

usage: peer_sb3.py a3c|ppo|dqn dummy|subprocess [KEY=NUMBER ...]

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


class Marks(BaseCallback):
    """Marks whole cycles of playing and learning."""

    def _on_rollout_start(self) -> None:
        print("mark", time.monotonic(), self.num_timesteps, flush=True)

    def _on_step(self) -> bool:
        return True


if __name__ == "__main__":
    agent, stepping, *pairs = sys.argv[1:]
    options = {key: json.loads(value) for key, value in (pair.split("=") for pair in pairs)}
    kind = {"dummy": DummyVecEnv, "subprocess": SubprocVecEnv}[stepping]
    games = make_atari_env("PongNoFrameskip-v4", options.pop("games"), vec_env_cls=kind)
    peer = {"a3c": A2C, "ppo": PPO, "dqn": DQN}[agent]
    peer("CnnPolicy", VecFrameStack(games, 4), device="cpu", **options).learn(10**9, Marks())
