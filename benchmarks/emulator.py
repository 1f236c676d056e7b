"""The bare emulator: Pong with random actions and the default frames, and nothing else.

usage: emulator.py PROCESSES GAMES    prints marks for `race.py`
       emulator.py 0 GAMES            prints the megabytes that so many games take
"""

import itertools
import multiprocessing
import os
import sys
import time
from typing import Any

import ale_py
import numpy as np
import psutil

SIDE = 42


def start(games: int) -> ale_py.AtariVectorEnv:
    envs = ale_py.AtariVectorEnv("pong", games, num_threads=1, img_height=SIDE, img_width=SIDE)
    envs.reset(seed=0)
    return envs


def play(core: int, games: int, steps: Any) -> None:
    os.sched_setaffinity(0, [core])  # As a worker does.
    envs, random = start(games), np.random.default_rng(0)
    while True:
        for actions in random.integers(envs.single_action_space.n, size=(1000, games)):
            envs.step(actions)
            steps.value += games


def main(processes: int, games: int) -> None:
    if not processes:
        before, envs = psutil.Process().memory_info().rss, start(games)
        print((psutil.Process().memory_info().rss - before) / 1e6)
        envs.close()
        return
    counts = [multiprocessing.RawValue("q") for _ in range(processes)]
    for steps, core in zip(counts, itertools.cycle(os.sched_getaffinity(0))):
        multiprocessing.Process(target=play, args=(core, games, steps)).start()
    while True:
        time.sleep(1)
        if all(steps.value for steps in counts):
            print("mark", time.monotonic(), sum(steps.value for steps in counts), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
