"""Sample Factory's asynchronous PPO on Pong, with the nature network and one pass.

usage: peer_sf.py SECONDS GAMES

Runs in the peer's own virtual environment, and prints its steps per second.
"""

import os
import sys
import tempfile
import time

import ale_py  # noqa: F401 (Each of the peer's processes imports this file, and needs the games.)
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.train import make_runner
from sf_examples.atari.train_atari import parse_atari_args, register_atari_components

WARM_UP = 5.0
FRAME_SKIP = 4  # It counts frames.


class Stopwatch(AlgoObserver):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.marks: dict[int, float] = {}  # When each count of frames had been learnt from.

    def on_training_step(self, runner: Runner, _: int) -> None:
        self.marks.setdefault(runner.env_steps[0], time.monotonic())
        timed = self.timed()
        if timed and timed[-1][1] - timed[0][1] >= self.seconds:
            runner.cfg.train_for_env_steps = 0  # Its own limit on seconds never fires.

    def timed(self) -> list[tuple[int, float]]:
        start = min(self.marks.values()) + WARM_UP
        return [mark for mark in self.marks.items() if mark[1] >= start]


if __name__ == "__main__":
    seconds, games = float(sys.argv[1]), int(sys.argv[2])
    workers = len(os.sched_getaffinity(0))
    register_atari_components()
    with tempfile.TemporaryDirectory() as scratch:
        options = {
            "env": "atari_pong",
            "train_dir": scratch,
            "device": "cpu",
            "async_rl": True,
            "num_workers": workers,
            "num_envs_per_worker": games // workers,
            "worker_num_splits": 2,
            "rollout": 20,
            "batch_size": 20 * games,
            "num_batches_per_epoch": 1,
            "num_epochs": 1,
            "decorrelate_envs_on_one_worker": False,
            "with_wandb": False,
        }
        _, runner = make_runner(parse_atari_args([f"--{k}={v}" for k, v in options.items()]))
        watch = Stopwatch(seconds)
        runner.register_observer(watch)
        runner.init()
        runner.run()
    first, *_, last = watch.timed()
    print((last[0] - first[0]) / FRAME_SKIP / (last[1] - first[1]))
