"""Steps per second on Pong, as ratios within one run. Prints a table, and progress on stderr.

    python benchmarks/speed.py              A3C against peers, the emulator and itself
    python benchmarks/speed.py ppo | dqn    against Stable-Baselines3, on the nature network
    python benchmarks/speed.py features     what some features cost PPO with its defaults

It takes two cores, and needs the rest of the machine idle.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import peers
from common import A3C_PS, launched
from emulator import bare_emulator

from a3c_ps.config.a3c import A3CSettings
from a3c_ps.config.ppo import PPOSettings
from a3c_ps.config.settings import EnvKind

PONG = "--env=PongNoFrameskip-v4"
NATURE = "--network=nature"
WORKERS = 2
WARM_UP = 5.0
Table = Iterator[tuple[str, str]]


class Timing(NamedTuple):
    speed: float  # Steps per second.
    start: float  # Seconds from the command to the first update.
    megabytes: float  # Of the largest worker process, at the end.


def own(seconds: float, *flags: str, command: str = "launch", workers: int = WORKERS) -> Timing:
    """With one core per worker, for all tasks together."""
    flags = (PONG, f"--workers={workers}", "--eval_every=0", *flags)
    cores = sorted(os.sched_getaffinity(0))[:workers]
    with (
        tempfile.TemporaryDirectory() as scratch,
        launched(Path(scratch, "run"), *flags, command=command, cores=cores) as run,
    ):
        run.until(lambda: run.status()["updates"])
        start = time.monotonic() - run.started_at
        run.until(lambda: run.status()["workers"] == workers)
        warm = run.status()["seconds"] + WARM_UP
        run.until(lambda: run.status()["seconds"] >= warm)
        time.sleep(seconds + 1)  # Polling would take from the two cores.
        sizes = [size for name, size in run.megabytes().items() if name.startswith("worker")]
        first, *_, last = [row for row in run.rows("metrics") if row["seconds"] >= warm]
    speed = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    timing = Timing(speed, start, max(sizes, default=0))
    print(command, *flags, timing, file=sys.stderr)
    return timing


def ratio(ours: float, theirs: float, unit: str = "steps/s") -> str:
    return f"{ours / theirs:.2f} ({ours:,.0f} against {theirs:,.0f} {unit})"


def a3c(seconds: float) -> Table:
    """The two sides of a ratio run one right after the other, since machines drift."""
    games = A3CSettings.preset_values("default", EnvKind.ATARI)["envs_per_worker"]
    for peer in peers.PACKAGES:
        peers.python_of(peer)
    a2c = peers.stable_baselines("a3c", seconds, games=WORKERS * games, ent_coef=0.01)
    nature = own(seconds, NATURE).speed
    factory = peers.sample_factory(seconds, WORKERS * games)
    yield "Nature network, against Stable-Baselines3's A2C", ratio(nature, a2c)
    yield "Nature network, against Sample Factory", ratio(nature, factory)

    bare_one, bare = (bare_emulator(count, games, seconds / 2) for count in (1, WORKERS))
    cluster, embedded = own(seconds), own(seconds, command="train")
    single, again = own(seconds, workers=1), own(seconds)
    yield "Default network, against the bare emulator", ratio(cluster.speed, bare.speed)
    yield "The cluster against embedded", ratio(cluster.speed, embedded.speed)
    yield "Two workers on two cores against one on one", ratio(again.speed, single.speed)
    yield "The same for the bare emulator", ratio(bare.speed, bare_one.speed)
    yield "To the first update, embedded", f"{embedded.start:.1f} s"
    yield "To the first update, cluster", f"{statistics.mean([cluster.start, again.start]):.1f} s"

    wide = own(seconds, f"--envs_per_worker={10 * games}")
    long = own(10 * seconds)
    usual = again.megabytes - bare.megabytes
    for name, timing, emulators in (
        ("games per worker", wide, bare_emulator(1, 10 * games, 1)),
        ("run length", long, bare),
    ):
        yield f"Ten times the {name}: speed", ratio(timing.speed, again.speed)
        beyond = timing.megabytes - emulators.megabytes
        yield f"Ten times the {name}: memory beyond the emulators'", ratio(beyond, usual, "MB")


def ppo(seconds: float) -> Table:
    """With the same games in all, and the same passes and batches."""
    ours = PPOSettings(**PPOSettings.preset_values("default", EnvKind.ATARI))
    same = {"n_steps": ours.t_max, "n_epochs": ours.passes, "batch_size": ours.batch_size}
    peer = peers.stable_baselines("ppo", seconds, games=WORKERS * ours.envs_per_worker, **same)
    yield "PPO, against Stable-Baselines3's", ratio(own(seconds, "--agent=ppo", NATURE).speed, peer)


def dqn(seconds: float) -> Table:
    """Both play 32 games, and make an update of 32 samples per 4 steps, with one-step targets."""
    flags = ("--agent=dqn", NATURE, "--batch_size=32", "--steps_per_update=4", "--n_steps=1")
    flags += ("--warm_up=100", "--epsilon=0.05", "--epsilon_schedule=constant")
    same = {"batch_size": 32, "train_freq": 1, "gradient_steps": 8, "learning_starts": 100}
    same |= {"buffer_size": 20_000, "exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
    shared = own(seconds, *flags, "--mode=shared").speed
    peer = peers.stable_baselines("dqn", seconds, games=32, **same)
    ensemble = own(seconds, *flags, "--mode=ensemble").speed
    yield "Shared DQN, against Stable-Baselines3's", ratio(shared, peer)
    yield "Ensemble DQN, against Stable-Baselines3's", ratio(ensemble, peer)


def features(seconds: float) -> Table:
    """Each stands between two plain runs, which evens out the machine's drift."""
    with tempfile.TemporaryDirectory() as source:
        brief = ("--agent=ppo", PONG, "--max_steps=1000", "--eval_every=0")
        subprocess.run([*A3C_PS, "train", f"--logdir={source}", *brief], check=True, stdout=2)
        before = own(seconds, "--agent=ppo").speed
        for flag in ("--pseudo_counts", "--trust_region", f"--columns={source}"):
            speed, after = (
                own(seconds, "--agent=ppo", flag).speed,
                own(seconds, "--agent=ppo").speed,
            )
            yield f"PPO with `{flag.partition('=')[0]}`", ratio(speed, (before + after) / 2)
            before = after


def main() -> None:
    subjects = {each.__name__: each for each in (a3c, ppo, dqn, features)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=subjects, nargs="?", default="a3c")
    parser.add_argument("--seconds", type=float, default=20, help="of timing, for each; 10 or more")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])
    rows = [f"| {name} | {value} |" for name, value in subjects[options.subject](options.seconds)]
    print("| Figure | Measured |", "|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
