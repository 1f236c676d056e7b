"""The bare emulator: Pong with random actions and the default frames, and nothing else."""

import multiprocessing
import time
from typing import NamedTuple

import ale_py
import numpy as np
import psutil

SIDE = 42


class Bare(NamedTuple):
    speed: float  # Steps per second, of all processes.
    megabytes: float  # Of one process's games.


def bare_emulator(processes: int, games: int, seconds: float) -> Bare:
    """`games` are each process's."""
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        speeds, sizes = zip(*pool.starmap(_play, [(games, seconds)] * processes, 1), strict=True)
    return Bare(sum(speeds), max(sizes))


def _play(games: int, seconds: float) -> Bare:
    before = psutil.Process().memory_info().rss
    envs = ale_py.AtariVectorEnv("pong", games, num_threads=1, img_height=SIDE, img_width=SIDE)
    envs.reset(seed=0)
    random, steps, start = np.random.default_rng(0), 0, time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        envs.step(random.integers(envs.single_action_space.n, size=games))
        steps += games
    return Bare(steps / elapsed, (psutil.Process().memory_info().rss - before) / 1e6)
