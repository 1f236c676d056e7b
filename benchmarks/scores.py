"""Writes the tables and curves of the docs from the results of `suites.py` and `self_play.py`.

python benchmarks/scores.py
"""

import csv
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib.figure
import numpy as np
from suites import RESULTS, SUITES

from a3c_ps.rundir.files import read_rows

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/scores.md"
# The best published PPO, tuned per task. The page names the sources.
PUBLISHED = {
    "HalfCheetah-v5": 5819,
    "Hopper-v5": 2410,
    "Walker2d-v5": 3479,
    "Humanoid-v5": 716,
    "LunarLander-v3": 242,
}
GAMES = (  # A task of `self_play.py`, a key of its rows, and how it is shown.
    ("connect_four", "against_random", "Connect four: wins against a random player", ".1%"),
    ("connect_four", "win_rate", "Connect four: wins against a search of depth 2", ".1%"),
    ("connect_four_long", "win_rate", "Connect four: wins against a search of depth 2", ".1%"),
    ("tic_tac_toe", "loss_rate", "Tic-tac-toe: losses to exact minimax", ".1%"),
    ("kuhn", "exploitability", "Kuhn poker: exploitability, which is 0.458 at random", ".3f"),
    ("kuhn_long", "exploitability", "The same, in a run of the default length", ".3f"),
    ("spread", "mean", "`simple_spread_v4`: each agent's return, which is -26.5 at random", ".1f"),
    ("speaker", "mean", "`simple_speaker_listener_v4`: return, -15.4 for a deaf script", ".1f"),
)
Runs = dict[str, list[dict[str, Any]]]


def runs_of(*suites: str) -> Runs:
    runs: Runs = {}
    for suite in suites:
        for row in sorted(read_rows(RESULTS / f"{suite}.jsonl"), key=lambda row: row["seed"]):
            runs.setdefault(row["env"], []).append(row | {"mean": statistics.fmean(row["scores"])})
    return runs


def table(heading: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if not lines:
        return "This suite has no results yet."
    return "\n".join([f"| {heading} |", "|---" * (heading.count("|") + 1) + "|", *lines])


def by_seed(runs: list[dict[str, Any]], key: str) -> list[str]:
    """Returns two cells: each seed's number, and their median."""
    numbers = [run[key] for run in runs]
    return ["; ".join(f"{each:,.0f}" for each in numbers), f"{statistics.median(numbers):,.0f}"]


def control_table(runs: Runs) -> str:
    rows = []
    for env, own in runs.items():
        published = f"{PUBLISHED[env]:,}" if env in PUBLISHED else ""
        rows.append(
            [f"`{env}`", f"{round(own[0]['steps'], -4):,}", *by_seed(own, "mean"), published]
        )
    return table("Task | Steps | Score, by seed | Median | Published PPO, 1M steps", rows)


def sticky_table() -> str:
    methods = {"rainbow": "Rainbow", "iqn_impala": "IQN", "bbf": "BBF"}
    runs, rows, shares = runs_of("sticky"), [], []
    with (HERE / "published_sticky.csv").open(newline="") as file:
        for game in csv.DictReader(file):
            if not (own := [run["mean"] for run in runs.get(f"ALE/{game['game']}-v5", [])]):
                continue
            scores = np.array([statistics.median(own), *(game[name] for name in methods)], float)
            random, human = float(game["random"]), float(game["human"])
            shares.append((scores - random) / (human - random))
            cells = [f"{s:,.1f} ({h:.0%})" for s, h in zip(scores, shares[-1], strict=True)]
            rows.append([game["game"], "; ".join(f"{score:,.1f}" for score in own), *cells])
    if len(shares) == len(SUITES["sticky"].envs):
        rows.append(["Median", "", *(f"{share:.0%}" for share in np.median(shares, axis=0))])
    published = " | ".join(f"Published {name}" for name in methods.values())
    return table(f"Game | By seed | Median (human-normalised) | {published}", rows)


def dqn_table() -> str:
    rows = []
    for suite in ("dqn", "dqn_long"):
        for own in runs_of(suite).values():
            means = [run["mean"] for run in own]
            cells = "; ".join(f"{mean:.1f}" for mean in means), f"{statistics.median(means):.1f}"
            rows.append([f"`{suite}`", f"{SUITES[suite].steps:,}", *cells])
    return table("Suite | Steps | Score on Pong, by seed | Median", rows)


def time_table(**names: str) -> str:
    """Takes a name for each suite."""
    rows = []
    for suite, name in names.items():
        for own in runs_of(suite).values():
            cpus = "; ".join(run["cpu"] for run in own)
            if len({run["cpu"] for run in own}) == 1:
                cpus = own[0]["cpu"]
            scores = "; ".join(f"{run['mean']:,.1f}" for run in own)
            rows.append([name, *by_seed(own, "steps"), *by_seed(own, "seconds"), scores, cpus])
    heading = "Goal | Steps, by seed | Median | Seconds, by seed | Median | Score then | CPU"
    return table(heading, rows)


def published_for(env: str) -> dict[str, dict[int, float]]:
    """Returns the off-policy methods' scores on the task's version 4, by steps."""
    methods: dict[str, dict[int, float]] = {}
    with (HERE / "published_offpolicy.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if row["env"] == env.replace("-v5", "-v4"):
                methods.setdefault(row["method"], {})[int(row["steps"])] = float(row["score"])
    return methods


def sac_table(runs: Runs) -> str:
    rows = []
    for env, own in runs.items():
        last = {method: scores[100_000] for method, scores in published_for(env).items()}
        best = max(last, key=last.__getitem__)
        rows.append(
            [
                f"`{env}`",
                *by_seed(own, "mean"),
                f"{last['SAC']:,.0f}",
                f"{last[best]:,.0f} ({best})",
            ]
        )
    return table("Task | Score, by seed | Median | Published SAC | The best published", rows)


def more_sac_table() -> str:
    rows = []
    for suite in ("sac_reach", "sac_push", "sac_long"):
        for env, own in runs_of(suite).items():
            cells = (f"{r['success']:.0%}" if "success" in r else f"{r['mean']:,.0f}" for r in own)
            steps = f"{round(own[0]['steps'], -3):,}"
            rows.append([f"`{suite}`", f"`{env.split(':')[-1]}`", steps, "; ".join(cells)])
    return table("Suite | Task | Steps | Successes or score, by seed", rows)


def shown_table() -> str:
    rows = []
    for name, suite in (("SAC", "sac_shown"), ("PPO", "ppo_shown")):
        steps = [f"{SUITES[each].steps:,}" for each in (SUITES[suite].teacher, suite)]
        for own in runs_of(suite).values():
            shares = "; ".join(f"{run['mean'] / run['teacher']:.0%}" for run in own)
            rows.append([name, steps[0], by_seed(own, "teacher")[0], steps[1], shares])
    heading = "Agent | The teacher's steps | Its score, by seed | New steps | Share of that score"
    return table(heading, rows)


def games_table() -> str:
    rows = []
    results = list(read_rows(RESULTS / "games.jsonl"))
    for task, key, name, form in GAMES:
        if own := sorted((row for row in results if row["task"] == task), key=lambda r: r["seed"]):
            numbers = "; ".join(format(row[key], form) for row in own)
            rows.append([name, f"{round(own[0]['steps'], -5):,}", numbers])
    return table("Game and measure | Steps | By seed", rows)


def counts_table() -> str:
    def successes(run: dict[str, Any]) -> str:
        worst = -200 if run["env"] == "MountainCar-v0" else 0
        return f"{np.mean(np.greater(run['scores'], worst)):.0%}"

    plain, rows = runs_of("maze_plain", "sparse_plain", "classic"), []
    for suite in ("maze", "sparse", "dense"):
        shown = (lambda run: f"{run['mean']:.0f}") if suite == "dense" else successes
        for env, own in runs_of(suite).items():
            cells = ("; ".join(map(shown, each)) or "not run" for each in (own, plain.get(env, [])))
            name = env.removeprefix("minigrid:")
            rows.append([f"`{suite}`", f"`{name}`", f"{SUITES[suite].steps:,}", *cells])
    return table("Suite | Task | Steps | With the bonus, by seed | Without", rows)


def workers_table() -> str:
    lander = runs_of("classic")["LunarLander-v3"]
    rows = [
        [
            f"`{own[0]['env']}`",
            str(workers),
            f"{round(own[0]['steps'] / 25e3) * 25_000:,}",
            *by_seed(own, "mean"),
        ]
        for workers, each in (
            (2, runs_of("cheetah_2").values()),
            (16, runs_of("cheetah_16").values()),
            (2, [lander]),
            (16, runs_of("lander_16").values()),
        )
        for own in each
    ]
    return table("Task | Workers | Steps | Score, by seed | Median", rows)


def draw(runs: Runs, path: Path, is_off_policy: bool = False) -> None:
    lines, columns = -(-len(runs) // 4), min(len(runs), 4)
    size = (max(2.75 * columns, 6), 2.4 * lines)
    figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
    for place, (env, own) in enumerate(runs.items(), start=1):
        axes = figure.add_subplot(lines, columns, place, title=env.removesuffix("NoFrameskip-v4"))
        for run in own:
            steps, scores = np.transpose(run["curve"])
            axes.plot(steps / 1e3, scores, linewidth=1.2)
        if is_off_policy:
            for marker, (method, own) in zip("os^v", published_for(env).items(), strict=False):
                steps = [each / 1e3 for each in own]
                axes.plot(steps, list(own.values()), marker, c="grey", mfc="none", label=method)
        elif env in PUBLISHED:
            axes.axhline(PUBLISHED[env], color="grey", linestyle=":")
    if is_off_policy:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="lower right")
    figure.supxlabel("thousand steps", fontsize="medium")
    figure.supylabel("score in training", fontsize="medium")
    figure.savefig(path, dpi=90)


def fill(page: Path, tables: dict[str, str]) -> None:
    """Puts each table between the page's comments <!-- NAME --> and <!-- end -->."""
    text = page.read_text()
    for name, rows in tables.items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{rows}\n\2", text)
    page.write_text(text)


def main() -> None:
    control = runs_of("mujoco", "classic")
    times = time_table(
        cheetah="HalfCheetah to 3,000",
        cheetah_sb3="The same, Stable-Baselines3",
        pong="Pong to +18",
    )
    fill(PAGE, {"control": control_table(control), "time": times, "sticky": sticky_table()})
    fill(PAGE.with_name("dqn.md"), {"pong": dqn_table()})
    fill(PAGE.with_name("scale.md"), {"last": workers_table()})
    times = time_table(
        sac_cheetah="HalfCheetah to 5,000",
        sac_sb3="The same, Stable-Baselines3",
        sac_sbx="The same, SBX",
    )
    fill(
        PAGE.with_name("sac.md"),
        {"sac": sac_table(runs_of("sac")), "more": more_sac_table(), "time": times},
    )
    fill(PAGE.with_name("demonstrations.md"), {"shown": shown_table()})
    fill(PAGE.with_name("games.md"), {"games": games_table()})
    fill(PAGE.with_name("benchmarks.md"), {"counts": counts_table()})
    draw(runs_of("dqn", "dqn_long"), PAGE.with_name("dqn-pong.png"))
    draw(runs_of("sac"), PAGE.with_name("sac.png"), is_off_policy=True)
    for name in ("control", "sticky", "pong"):
        if runs := control if name == "control" else runs_of(name):
            draw(runs, PAGE.with_name(f"scores-{name}.png"))


if __name__ == "__main__":
    main()
