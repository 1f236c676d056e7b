"""Trains PPO's defaults on games, with two workers, and judges the last checkpoint.

    python benchmarks/self_play.py TASK... --out=runs/games

Each result is added to benchmarks/results/games.jsonl as it comes, and one that is there already is
skipped. The judges play the agent as its evaluations do, from each seat in turn. The last
two tasks need `pip install mpe2`.
"""

import argparse
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import launched
from suites import HERE, RESULTS

import a3c_ps
from a3c_ps.rundir.files import append_rows, read_rows

TEST_GAMES = str(HERE.parent / "tests/support")  # It has Kuhn poker.
_GAMES = 500
Board = tuple[int, ...]  # Row by row: 1 for the player to move, and -1 for the other.


class Search:
    """Minimax to a depth, for a game of so many in a line. It picks at random among the best."""

    def __init__(self, rows: int, columns: int, length: int, falls: bool) -> None:
        self._rows, self._columns, self._falls = rows, columns, falls
        cells, ways = list(np.ndindex(rows, columns)), ((0, 1), (1, 0), (1, 1), (1, -1))
        lines = [[(r + i * y, c + i * x) for i in range(length)] for r, c in cells for y, x in ways]
        lines = [list(map(cells.index, line)) for line in lines if set(line) <= set(cells)]
        self._lines = [[line for line in lines if cell in line] for cell in range(len(cells))]
        self._value = functools.cache(self._value)

    def choose(self, board: Board, depth: int, random: np.random.Generator) -> int:
        values = {move: self._value(board, cell, depth) for move, cell in self._moves(board)}
        return int(
            random.choice([m for m, value in values.items() if value == max(values.values())])
        )

    def _moves(self, board: Board) -> list[tuple[int, int]]:
        free = [cell for cell, stone in enumerate(board) if not stone]
        return list({cell % self._columns if self._falls else cell: cell for cell in free}.items())

    def _value(self, board: Board, cell: int, depth: int) -> int:
        if any(all(board[c] == 1 or c == cell for c in line) for line in self._lines[cell]):
            return 1
        after = tuple(-1 if i == cell else -stone for i, stone in enumerate(board))
        replies = self._moves(after) if depth > 1 else []
        return -max((self._value(after, own, depth - 1) for _, own in replies), default=0)


def against_search(logdir: Path, env_id: str, search: Search, depth: int) -> dict[str, float]:
    import pettingzoo

    env, random, results = pettingzoo.make("aec", env_id), np.random.default_rng(0), []
    policies = {name: a3c_ps.load_policy(logdir, agent=name) for name in env.possible_agents}
    for game in range(_GAMES):
        env.reset(seed=game)
        own = env.possible_agents[game % 2]
        policies[own].reset()
        for agent in env.agent_iter():
            seen, reward, *ends, _ = env.last()
            if any(ends):
                results += [reward] * (agent == own)
                env.step(None)
            elif agent == own:
                env.step(policies[own].act(seen))
            else:
                board = seen["observation"] @ np.array([1, -1])
                env.step(search.choose(tuple(board.ravel().tolist()), depth, random))
    return {"win_rate": results.count(1) / _GAMES, "loss_rate": results.count(-1) / _GAMES}


def connect_four(logdir: Path) -> dict[str, float]:
    searched = against_search(logdir, "classic/connect_four-v3", Search(6, 7, 4, True), 2)
    return searched | {"against_random": a3c_ps.evaluate(logdir, _GAMES).details["win_rate"]}


def tic_tac_toe(logdir: Path) -> dict[str, float]:
    return against_search(logdir, "classic/tictactoe-v3", Search(3, 3, 3, False), 9)


def kuhn(logdir: Path) -> dict[str, float]:
    import games

    seats = [a3c_ps.load_policy(logdir, agent=name) for name in games.Kuhn.possible_agents]

    def bets(card: int, history: tuple[int, ...]) -> float:
        outputs = seats[len(history) % 2].outputs(games.Kuhn.shown(card, history))
        return float(outputs["probabilities"][1])

    return {"exploitability": round(games.kuhn_exploitability(bets), 4)}


def mean_return(logdir: Path) -> dict[str, float]:
    return {"mean": round(a3c_ps.evaluate(logdir, 200).mean, 2)}


TASKS: dict[str, tuple[str, int, Callable[[Path], dict[str, float]]]] = {
    "connect_four": ("classic/connect_four-v3", 500_000, connect_four),
    "connect_four_long": ("classic/connect_four-v3", 2_000_000, connect_four),
    "tic_tac_toe": ("classic/tictactoe-v3", 300_000, tic_tac_toe),
    "kuhn": ("games:Kuhn", 300_000, kuhn),
    "kuhn_long": ("games:Kuhn", 500_000, kuhn),  # The default length.
    "spread": ("mpe/simple_spread-v4", 3_000_000, mean_return),
    "speaker": ("mpe/simple_speaker_listener-v4", 2_000_000, mean_return),
}


def measure(task: str, seed: int, logdir: Path, more: list[str]) -> dict[str, Any]:
    env, steps, judge = TASKS[task]
    flags = ["--agent=ppo", "--workers=2", "--eval_every=0", f"--env={env}", f"--seed={seed}"]
    variables = {"PYTHONPATH": os.pathsep.join([TEST_GAMES, str(HERE.parent)])}
    flags += [f"--max_steps={steps}", *more]
    with launched(logdir, *flags, resume=True, variables=variables) as run:
        if run.process.wait():
            sys.exit(f"{logdir} did not finish. The same command resumes it.")
    last = run.rows("metrics")[-1]
    return {"task": task, "seed": seed, "steps": last["steps"], "seconds": last["seconds"]} | judge(
        logdir
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--out", type=Path, required=True, help="The folder for the runs.")
    parser.add_argument("--results", type=Path, help="Another file, as other flags need.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, flags = parser.parse_known_args()
    if flags and not options.results:
        parser.error("results with other flags than the defaults need --results")
    sys.path.append(TEST_GAMES)
    path = options.results or RESULTS / "games.jsonl"
    done = {(row["task"], row["seed"]) for row in read_rows(path)}
    for seed in options.seeds:
        for task in (each for each in options.tasks if (each, seed) not in done):
            row = measure(task, seed, options.out / path.stem / f"{task}-{seed}", flags)
            append_rows(path, [row])
            print(row, flush=True)


if __name__ == "__main__":
    main()
