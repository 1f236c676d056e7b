"""Steps per second, as ratios within one run. Prints a table, and progress on stderr.

    python benchmarks/speed.py cartpole           PPO on one core, against rejax, SBX and SB3
    python benchmarks/speed.py a3c | ppo | dqn    on Pong, against Stable-Baselines3
    python benchmarks/speed.py factory            A3C on Pong, against Sample Factory
    python benchmarks/speed.py scaling            A3C on Pong, against the emulator and itself
    python benchmarks/speed.py features           what some features cost PPO on Pong
    python benchmarks/speed.py release --baseline=PATH    against another checkout

It takes two cores, and needs the rest of the machine idle. `race.py` has the method.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import peers
from common import A3C_PS, Launched, launched
from race import Runner, race, script, warmed_up

from a3c_ps.config.resolve import resolve

PONG = "--env=PongNoFrameskip-v4"
CARTPOLE = "--env=CartPole-v1"
NATURE = "--network=nature"
EMULATOR = (sys.executable, peers.HERE / "emulator.py")
WORKERS = 2
_COMPILED_AFTER = 1600  # Batches of 256. No side's time to compile is counted.
Table = Iterator[tuple[str, str]]


@contextlib.contextmanager
def started(
    *flags: str, command: str = "launch", workers: int = WORKERS, checkout: Path = peers.HERE.parent
) -> Iterator[Launched]:
    """With one core per worker, for all tasks together. The task is Pong, unless `flags` say."""
    flags = (PONG, f"--workers={workers}", "--eval_every=0", "--max_steps=0", *flags)
    cores = sorted(os.sched_getaffinity(0))[:workers]
    place = {"command": command, "cores": cores, "variables": {"PYTHONPATH": str(checkout)}}
    with (
        tempfile.TemporaryDirectory() as scratch,
        launched(Path(scratch, "run"), *flags, **place) as run,
    ):
        yield run


@contextlib.contextmanager
def own(*flags: str, workers: int = WORKERS, after: int = 0, **options: Any) -> Iterator[Runner]:
    """Its warm-up begins `after` so many updates of each worker."""
    with started(*flags, workers=workers, **options) as run:

        def marks() -> list[tuple[float, int]]:
            rows = [row for row in run.rows("metrics") if row["updates"] > after * workers]
            return [(row["seconds"], row["steps"]) for row in rows if row["workers"] == workers]

        yield Runner(run.process, marks)


def speeds(seconds: float, *runners: AbstractContextManager[Runner]) -> list[float]:
    with contextlib.ExitStack() as stack:
        return race(seconds, *(stack.enter_context(warmed_up(each)) for each in runners))


def seconds_to_first_update(agent: str, checkout: Path) -> float:
    with started(CARTPOLE, f"--agent={agent}", command="train", checkout=checkout) as run:
        run.until(lambda: run.status()["updates"])
        return time.monotonic() - run.started_at


def megabytes_beyond_games(runner: Runner, games: int) -> float:
    """Of the largest worker process."""
    most = max(each.memory_info().rss for each in runner.family() if "worker" in each.name())
    return most / 1e6 - float(subprocess.check_output([*EMULATOR, "0", str(games)]))


def ratio(ours: float, theirs: float, unit: str = "steps/s") -> str:
    return f"{ours / theirs:.2f} ({ours:,.0f} against {theirs:,.0f} {unit})"


def stable_baselines(agent: str, **options: float) -> list[AbstractContextManager[Runner]]:
    """The faster of these counts."""
    return [peers.stable_baselines(agent, way, **options) for way in peers.STEPPINGS]


def cartpole(seconds: float) -> Table:
    """All have two networks of 64x64, and the same rollouts, epochs and batches."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    def ours(copies: int, steps: int, epochs: int, batches: int) -> AbstractContextManager[Runner]:
        flags = [f"--envs_per_worker={copies}", f"--t_max={steps}", f"--update_epochs={epochs}"]
        flags.append(f"--batch_size={copies * steps // batches}")
        after = _COMPILED_AFTER * 256 * batches // (copies * steps)
        return own(CARTPOLE, "--agent=ppo", *flags, command="train", workers=1, after=after)

    small, large = (16, 128, 6, 8), (1024, 32, 2, 8)
    same = {"games": 16, "n_steps": 128, "n_epochs": 6, "batch_size": 256}
    others = [peers.stable_baselines(each, "dummy", "cartpole", **same) for each in ("sbx", "ppo")]
    first, *theirs = speeds(seconds, ours(*small), peers.rejax(*small), *others)
    for name, speed in zip(("rejax", "SBX", "Stable-Baselines3"), theirs, strict=True):
        yield f"16 copies, against {name}", ratio(first, speed)
    yield "1,024 copies, against rejax", ratio(*speeds(seconds, ours(*large), peers.rejax(*large)))


def release(seconds: float, baseline: Path) -> Table:
    checkouts = peers.HERE.parent, baseline.absolute()
    tasks = {"HalfCheetah-v5": _COMPILED_AFTER, "minigrid:MiniGrid-DoorKey-8x8-v0": 0, "pong": 0}
    for env, after in tasks.items():
        runs = (
            own(f"--env={env}", "--agent=ppo", after=after, checkout=each) for each in checkouts
        )
        yield f"PPO's defaults on `{env}`", ratio(*speeds(seconds, *runs))
    for agent in ("a3c", "ppo"):
        times = [[seconds_to_first_update(agent, each) for each in checkouts] for _ in range(3)]
        now, then = (1000 * statistics.median(each) for each in zip(*times, strict=True))
        yield f"To {agent.upper()}'s first update on CartPole", ratio(now, then, "ms")


def defaults(agent: str) -> Any:
    return resolve({"agent": agent, "env": "pong"})[0]


def a3c(seconds: float) -> Table:
    usual = defaults("a3c")
    games = usual.envs_per_worker
    others = stable_baselines("a3c", games=WORKERS * games, n_steps=usual.t_max, ent_coef=0.01)
    nature, *a2c = speeds(seconds, own(NATURE), *others)
    yield "Nature network, against Stable-Baselines3's A2C", ratio(nature, max(a2c))


def factory(seconds: float) -> Table:
    usual = defaults("a3c")
    other = peers.sample_factory(WORKERS * usual.envs_per_worker, usual.t_max)
    yield "Nature network, against Sample Factory", ratio(*speeds(seconds, own(NATURE), other))


def scaling(seconds: float) -> Table:
    games = defaults("a3c").envs_per_worker
    emulators = script(*EMULATOR, WORKERS, games)
    cluster, bare, embedded, single = speeds(
        seconds, own(), emulators, own(command="train"), own(workers=1)
    )
    yield "Default network, against the bare emulator", ratio(cluster, bare)
    yield "The cluster against embedded", ratio(cluster, embedded)
    yield "Two workers on two cores against one on one", ratio(cluster, single)
    yield from ten_times(seconds, games)


def ten_times(seconds: float, games: int) -> Table:
    with own() as long:
        long.run_for(10 * seconds)
        with own() as usual, own(f"--envs_per_worker={10 * games}") as wide:
            plain, *others = race(seconds, usual, wide, long)
            memory = megabytes_beyond_games(usual, games)
            cases = (("games per worker", wide, 10 * games), ("run length", long, games))
            for (name, runner, count), speed in zip(cases, others, strict=True):
                yield f"Ten times the {name}: speed", ratio(speed, plain)
                beyond = ratio(megabytes_beyond_games(runner, count), memory, "MB")
                yield f"Ten times the {name}: memory beyond the emulators'", beyond


def ppo(seconds: float) -> Table:
    """Uses as many environments in all, and the same epochs and batches."""
    usual = defaults("ppo")
    same = {"n_steps": usual.t_max, "n_epochs": usual.update_epochs, "batch_size": usual.batch_size}
    others = stable_baselines("ppo", games=WORKERS * usual.envs_per_worker, **same)
    ours = [own("--agent=ppo", NATURE, f"--optimizer={name}") for name in ("soap", "adam")]
    soap, adam, *theirs = speeds(seconds, *ours, *others)
    yield "PPO, against Stable-Baselines3's", ratio(soap, max(theirs))
    yield "PPO with Adam, against Stable-Baselines3's", ratio(adam, max(theirs))


def dqn(seconds: float) -> Table:
    """Both play 32 games, and make an update of 32 samples per 4 steps, with one-step targets."""
    flags = ("--agent=dqn", NATURE, "--batch_size=32", "--steps_per_update=4", "--n_steps=1")
    flags += ("--optimizer=adam", "--advantage_learning=0", "--nodueling", "--nolayer_norm")
    flags += ("--envs_per_worker=16", "--t_max=2", "--target_update=125", "--noframe_differences")
    flags += ("--warm_up=100", "--epsilon=0.05", "--epsilon_schedule=constant")
    flags += ("--priority_exponent=0",)
    same = {"batch_size": 32, "train_freq": 1, "gradient_steps": 8, "learning_starts": 100}
    same |= {"buffer_size": 20_000, "exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
    modes = [own(*flags, f"--mode={mode}") for mode in ("shared", "ensemble")]
    shared, ensemble, *theirs = speeds(seconds, *modes, *stable_baselines("dqn", games=32, **same))
    yield "Shared DQN, against Stable-Baselines3's", ratio(shared, max(theirs))
    yield "Ensemble DQN, against Stable-Baselines3's", ratio(ensemble, max(theirs))


def features(seconds: float) -> Table:
    with tempfile.TemporaryDirectory() as source:
        brief = ("--agent=ppo", PONG, "--max_steps=1000", "--eval_every=0")
        subprocess.run([*A3C_PS, "train", f"--logdir={source}", *brief], check=True, stdout=2)
        flags = ("--pseudo_counts", "--trust_region", f"--columns={source}")
        plain, *others = speeds(
            seconds, own("--agent=ppo"), *(own("--agent=ppo", flag) for flag in flags)
        )
    for flag, speed in zip(flags, others, strict=True):
        yield f"PPO with `{flag.partition('=')[0]}`", ratio(speed, plain)


def main() -> None:
    subjects = {
        each.__name__: each
        for each in (cartpole, a3c, factory, ppo, dqn, scaling, features, release)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=subjects)
    parser.add_argument("--baseline", type=Path, help="for release: the other checkout")
    parser.add_argument("--seconds", type=float, default=15, help="of timing, for each program")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])
    table = subjects[options.subject](options.seconds, *filter(None, [options.baseline]))
    rows = [f"| {name} | {value} |" for name, value in table]
    print("| Figure | Measured |", "|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
