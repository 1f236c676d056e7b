"""Sample Factory's asynchronous PPO on Pong, with the nature network and one pass.

usage: peer_sf.py GAMES ROLLOUT

Runs in the peer's own virtual environment, and prints marks for `race.py`. It writes its run
into the working directory.
"""

import os
import sys
import time

import ale_py  # noqa: F401 (Each of the peer's processes imports this file, and needs the games.)
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.train import make_runner
from sf_examples.atari.train_atari import parse_atari_args, register_atari_components

FRAME_SKIP = 4  # It counts frames.


class Marks(AlgoObserver):
    frames = 0

    def on_training_step(self, runner: Runner, _: int) -> None:
        if runner.env_steps[0] > self.frames:
            self.frames = runner.env_steps[0]
            print("mark", time.monotonic(), self.frames // FRAME_SKIP, flush=True)


if __name__ == "__main__":
    games, workers = int(sys.argv[1]), len(os.sched_getaffinity(0))
    register_atari_components()
    options = {
        "env": "atari_pong",
        "device": "cpu",
        "async_rl": True,
        "num_workers": workers,
        "num_envs_per_worker": games // workers,
        "worker_num_splits": 2,
        "rollout": int(sys.argv[2]),
        "batch_size": int(sys.argv[2]) * games,
        "num_batches_per_epoch": 1,
        "num_epochs": 1,
        "decorrelate_envs_on_one_worker": False,
        "with_wandb": False,
    }
    _, runner = make_runner(parse_atari_args([f"--{k}={v}" for k, v in options.items()]))
    runner.register_observer(Marks())
    runner.init()
    runner.run()
