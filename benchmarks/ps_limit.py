"""How many updates one ps takes from clients that do nothing but push.

    python benchmarks/ps_limit.py

The clients share the ps's cores here, so the ps's own CPU time per update is given too.
"""

import argparse
import multiprocessing
import os
import time
from multiprocessing.connection import Connection

import psutil

from a3c_ps import host

host.prepare_environment()
ADDRESS = "127.0.0.1:2222"
SIZES = {"small": 674_871, "nature": 1_687_719}  # Weights for Pong, as in model.txt.


def serve() -> None:
    from a3c_ps.ps.topology import Task
    from a3c_ps.roles.ps import ParameterServer

    _server = ParameterServer(Task("ps", 0, (ADDRESS,)), {}, host.usable_cores())
    time.sleep(1e6)


def client(index: int, orders: Connection) -> None:
    import numpy as np

    from a3c_ps.config.settings import OptimizerSettings
    from a3c_ps.ps.backends import RemoteBackend
    from a3c_ps.ps.control import Control, Phase
    from a3c_ps.ps.layout import Group, Layout
    from a3c_ps.ps.store import Store
    from a3c_ps.tf_compat import why_closed

    while why_closed(ADDRESS):
        time.sleep(0.1)
    control = Control(RemoteBackend([ADDRESS]), f"worker-{index}")
    while not control.has_started():
        time.sleep(0.1)
    settings = OptimizerSettings(half_wire=True)
    groups = {name: Group({"w": (size,)}, settings) for name, size in SIZES.items()}
    store = Store(control, Layout(groups))
    gradients = {name: np.ones((1, size), np.float32) for name, size in SIZES.items()}
    if index == 0:
        store.write({f"weights/{name}/w": gradient[0] for name, gradient in gradients.items()})
        control.mark(Phase.READY, 1)
    for name in SIZES:
        store.groups[name].push(gradients[name], 1e-4, 1, "")
    orders.send(0)
    while True:
        name, seconds = orders.recv()
        deadline, pushes = time.monotonic() + seconds, 0
        while time.monotonic() < deadline:
            store.groups[name].push(gradients[name], 1e-4, 1, "")
            pushes += 1
        orders.send(pushes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each row")
    seconds = parser.parse_args().seconds
    if problem := host.isolate():
        print(f"Warning: the ps's port is open to the network: {problem}")
    import tensorflow  # noqa: F401  Once, for all the forks.

    forks, pipes = multiprocessing.get_context("fork"), []
    server = forks.Process(target=serve, daemon=True)
    server.start()
    for index in range(8):
        ours, theirs = forks.Pipe()
        forks.Process(target=client, args=(index, theirs), daemon=True).start()
        theirs.close()
        ours.recv()
        pipes.append(ours)
    ps = psutil.Process(server.pid)
    print(f"{os.cpu_count()} cores\n| Network | Clients | Updates/s | MB/s | ps CPU per update |")
    for name, size in SIZES.items():
        for count in (1, 2, 4, 8):
            start, cpu = time.monotonic(), sum(ps.cpu_times()[:2])
            for pipe in pipes[:count]:
                pipe.send((name, seconds))
            pushes = sum(pipe.recv() for pipe in pipes[:count])
            rate, cost = (
                pushes / (time.monotonic() - start),
                (sum(ps.cpu_times()[:2]) - cpu) / pushes,
            )
            megabytes = rate * size * 4e-6  # Two bytes per weight, each way.
            print(f"| {name} | {count} | {rate:.0f} | {megabytes:.0f} | {cost * 1e3:.1f} ms |")


if __name__ == "__main__":
    main()
