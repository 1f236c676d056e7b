"""Trains an agent with its defaults on a suite of tasks, on a cluster, and scores it.

    python benchmarks/suites.py SUITE --out=runs/suites

A suite has PPO and two workers, unless its flags say otherwise. Each result is added to
benchmarks/results/SUITE.jsonl as it comes, and a task that is there already is skipped. Stop it at
any time: the same command resumes. `scores.py` makes the docs' tables.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import launched
from peers import HERE, python_of

import a3c_ps
from a3c_ps.rundir.archive import read_checkpoint
from a3c_ps.rundir.checkpoints import Checkpoints
from a3c_ps.rundir.files import append_rows, read_rows

RESULTS = HERE / "results"
_STICKY = "Alien Asterix BankHeist Boxing Breakout DemonAttack Frostbite Gopher MsPacman Pong"
_CURVE_POINTS = 20
_SHOWN = 20  # Episodes of demonstrations.


class Suite(NamedTuple):
    envs: list[str]
    seeds: int
    steps: int
    episodes: int  # In an evaluation.
    # If set, the result is the first checkpoint from which all evaluate to this score or more.
    goal: float | None = None
    checkpoint_every: float = 60
    flags: tuple[str, ...] = ()
    peer: tuple[str, ...] = ()  # Another trainer's script, with its arguments, in place of ours.
    teacher: str = ""  # A suite that has run, whose policy with the same seed gives demonstrations.


_SAC, _DQN, _MANY = ("--agent=sac",), ("--agent=dqn",), ("--workers=16",)
_PONG = ["PongNoFrameskip-v4"]
_CHEETAH, _FETCH = ["HalfCheetah-v5"], "gymnasium_robotics:Fetch"
_MUJOCO = [*_CHEETAH, "Hopper-v5", "Walker2d-v5", "Humanoid-v5"]
_COUNTS, _MAZE = ("--pseudo_counts",), "minigrid:MiniGrid-MultiRoom-N4-S5-v1"
_SPARSE = ["MountainCar-v0", "minigrid:MiniGrid-KeyCorridorS3R2-v0"]
_ONE_MAZE = "--wrappers=" + ",".join(
    f"minigrid.wrappers:{name}Wrapper" for name in ("Reseed", "RGBImgPartialObs", "ImgObs")
)
SUITES = {
    "classic": Suite(["LunarLander-v3", "CartPole-v1", "Pendulum-v1"], 5, 300_000, 100),
    "mujoco": Suite(_MUJOCO, 3, 10**6, 10),
    "sticky": Suite([f"ALE/{game}-v5" for game in _STICKY.split()], 1, 500_000, 10),
    "pong": Suite(_PONG, 5, 2 * 10**6, 10, goal=18, checkpoint_every=15),
    "dqn": Suite(_PONG, 5, 150_000, 10, flags=_DQN),
    "dqn_long": Suite(_PONG, 1, 10**6, 10, flags=_DQN),
    "maze": Suite([_MAZE], 3, 150_000, 100, flags=(*_COUNTS, _ONE_MAZE)),
    "maze_plain": Suite([_MAZE], 3, 150_000, 100, flags=(_ONE_MAZE,)),
    "sparse": Suite(_SPARSE, 3, 150_000, 100, flags=_COUNTS),
    "sparse_plain": Suite(_SPARSE, 3, 150_000, 100),
    "dense": Suite(["LunarLander-v3"], 3, 300_000, 100, flags=_COUNTS),
    "cheetah": Suite(["HalfCheetah-v5"], 3, 10**6, 5, goal=3000, checkpoint_every=3),
    "cheetah_sb3": Suite(_CHEETAH, 3, 0, 0, peer=("peer_sb3_cheetah.py", "240")),
    "cheetah_2": Suite(_CHEETAH, 3, 250_000, 10),
    "cheetah_16": Suite(_CHEETAH, 3, 375_000, 10, flags=_MANY),
    "lander_16": Suite(["LunarLander-v3"], 3, 450_000, 100, flags=_MANY),
    "sac": Suite([*_MUJOCO, "Ant-v5"], 3, 100_000, 10, flags=_SAC),
    "sac_reach": Suite([f"{_FETCH}Reach-v4"], 3, 5000, 100, flags=_SAC),
    "sac_push": Suite([f"{_FETCH}Push-v4"], 3, 300_000, 100, flags=_SAC),
    "sac_long": Suite(_CHEETAH, 1, 500_000, 10, flags=_SAC),
    "sac_cheetah": Suite(_CHEETAH, 3, 100_000, 5, goal=5000, checkpoint_every=5, flags=_SAC),
    "sac_shown": Suite(_CHEETAH, 3, 20_000, 10, flags=_SAC, teacher="sac"),
    "ppo_shown": Suite(_CHEETAH, 3, 50_000, 10, teacher="cheetah_2"),
    "sac_sb3": Suite(_CHEETAH, 1, 0, 0, peer=("peer_sac.py", "stable_baselines3", "600")),
    "sac_sbx": Suite(_CHEETAH, 1, 0, 0, peer=("peer_sac.py", "sbx", "600")),
}


def evaluate(checkpoint: Path, episodes: int) -> dict[str, Any]:
    result = a3c_ps.evaluate(checkpoint.parent.parent, episodes, checkpoint=checkpoint)
    progress = read_checkpoint(checkpoint).progress
    row = {"steps": progress.steps, "seconds": round(progress.seconds, 1)}
    if (success := result.details.get("info/is_success")) is not None:
        row["success"] = success
    return row | {"scores": [round(score, 2) for score in result.scores]}


def training_curve(logdir: Path, steps: int) -> list[tuple[int, float]]:
    """Returns the mean score of the training episodes that ended in each part of the run."""
    parts: dict[int, list[float]] = {}
    for row in read_rows(logdir / "episodes.jsonl"):
        part = min(row["steps"] * _CURVE_POINTS // steps + 1, _CURVE_POINTS)
        parts.setdefault(part * steps // _CURVE_POINTS, []).append(row["score"])
    return [(end, round(float(np.mean(scores)), 1)) for end, scores in sorted(parts.items())]


def measure(suite: Suite, env: str, seed: int, logdir: Path, more: list[str]) -> dict[str, Any]:
    flags = ["--agent=ppo", "--workers=2", "--eval_every=0", f"--env={env}", f"--seed={seed}"]
    flags += [f"--max_steps={suite.steps}", f"--checkpoint_every={suite.checkpoint_every}"]
    if suite.goal is not None:
        flags += [f"--target_score={suite.goal}", "--keep_checkpoints=1000"]
    taught = {}
    if suite.teacher:
        teachers = logdir.parents[1] / suite.teacher
        shown = teachers / f"{logdir.name}.npz"
        shown.unlink(missing_ok=True)
        teacher = a3c_ps.evaluate(teachers / logdir.name, _SHOWN, save_demonstrations=shown)
        taught["teacher"] = round(teacher.mean, 2)
        flags.append(f"--demonstrations={shown}")
    with launched(logdir, *flags, *suite.flags, *more, resume=True) as run:
        if run.process.wait():
            sys.exit(f"{logdir} did not finish. The same command resumes it.")
    *earlier, last = Checkpoints(run.folder).paths()
    result = evaluate(last, suite.episodes)
    curve = training_curve(logdir, result["steps"])
    while suite.goal is not None and earlier:
        before = evaluate(earlier.pop(), suite.episodes)
        if np.mean(before["scores"]) < suite.goal:
            break
        result = before
    return {"env": env, "seed": seed, **result, **taught, "curve": curve, "cpu": processor()}


def measure_peer(script: str, *arguments: object) -> dict[str, Any]:
    command = [python_of("sb3"), HERE / script, *arguments]
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE)
    return {**json.loads(output.stdout.splitlines()[-1]), "cpu": processor()}


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    vectors = " (AVX-512)" if "avx512f" in info else " (AVX2)" if "avx2" in info else ""
    return (name[1] if name else platform.machine()) + vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--out", type=Path, required=True, help="The folder for the runs.")
    parser.add_argument("--results", type=Path, help="Another file, as other flags need.")
    parser.add_argument("--seeds", type=int, nargs="+", help="Only these seeds.")
    parser.add_argument("--envs", nargs="+", help="Only these of the suite's tasks.")
    options, flags = parser.parse_known_args()
    if flags and not options.results:
        parser.error("results with other flags than the defaults need --results")
    is_peer = bool(SUITES[options.suite].peer)
    if flags and is_peer:
        parser.error(f"The other trainer has its zoo's settings, and cannot take {flags[0]}")
    suite, path = SUITES[options.suite], options.results or RESULTS / f"{options.suite}.jsonl"
    done = {(row["env"], row["seed"]) for row in read_rows(path)}
    for seed in options.seeds or range(suite.seeds):
        for env in options.envs or suite.envs:
            if (env, seed) not in done:
                logdir = options.out / path.stem / f"{env.replace('/', '-')}-{seed}"
                row = (
                    measure_peer(*suite.peer, seed)
                    if is_peer
                    else measure(suite, env, seed, logdir, flags)
                )
                append_rows(path, [row])
                print(
                    f"{env}, seed {seed}: {np.mean(row['scores']):.1f} at {row['steps']:,} steps",
                    flush=True,
                )


if __name__ == "__main__":
    main()
