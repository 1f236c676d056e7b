"""Environments that make trouble for the processes which run them."""

import multiprocessing
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from toys import Paced, current_fault


def is_first(name):
    """Returns True to one caller only, among all the processes of a test."""
    try:
        Path(os.environ["TOY_FAULT"]).with_name(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Troubled(Paced):
    """Misbehaves as the file in TOY_FAULT says."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode, self.task = render_mode, psutil.Process().name()
        if current_fault() == "child" and "worker" in self.task:
            multiprocessing.get_context("fork").Process(target=time.sleep, args=(999,)).start()

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)

    def step(self, action):
        fault = current_fault()
        if fault == "chatty":
            print("The environment has stepped.")
        if fault == "slow":
            time.sleep(0.5)
        if fault == "hang once" and self.task.startswith("a3c-") and is_first(f"hung-{self.task}"):
            time.sleep(999)
        while current_fault() == "hold the video" and self.render_mode:
            time.sleep(0.05)
        return super().step(action)


gymnasium.register("Troubled-v0", Troubled)
