"""Kills tasks at random, in all roles, and checks that the run still reaches its target.

    python benchmarks/chaos.py --out=runs/chaos

The learning rate is low, so that all the kills fall within the learning. Other flags go to
`a3c-ps launch`.
"""

import argparse
import collections
import contextlib
import itertools
import random
import signal
import sys
import time
from pathlib import Path

import psutil
from common import launched

RUN = (
    *("--env=CartPole-v1", "--ps=2", "--workers=2", "--checkpoint_every=2", "--eval_every=0"),
    *("--max_steps=0", "--max_seconds=900", "--learning_rate=5e-5", "--target_score=475"),
    *("--optimizer=adam", "--reward_scale=0.1", "--envs_per_worker=16", "--t_max=16"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--gap", type=float, default=4, help="mean seconds between kills")
    options, flags = parser.parse_known_args()
    chance, kills = random.Random(0), collections.Counter[str]()
    with launched(options.out, *RUN, *flags) as run:
        run.until(lambda: run.status()["steps"])
        while run.is_running and kills.total() < options.kills:
            time.sleep(chance.uniform(0, 2 * options.gap))
            if tasks := run.tasks():  # Whatever they are doing: training, saving or starting.
                name = chance.choice(sorted(tasks))
                with contextlib.suppress(psutil.Error):
                    tasks[name].send_signal(signal.SIGKILL)
                    kills[name.split("-")[0]] += 1
        during, seconds = run.status(), time.monotonic() - run.started_at
        run.process.wait()
    end, steps = run.status(), [row["steps"] for row in run.rows("metrics")]
    print(f"{kills.total()} kills in {seconds:.0f} s: {dict(kills)}")
    print(f"events: {dict(collections.Counter(row['event'] for row in run.rows('events')))}")
    print(f"at the last kill: {during['steps']:,} steps, score {during['score']:.0f}")
    print(f"at the end ({end['reason']}): {end['steps']:,} steps, score {end['score']:.0f}")
    unbent = all(a <= b for a, b in itertools.pairwise(steps))
    sys.exit(not (unbent and kills.total() == options.kills and end["reason"] == "target_score"))


if __name__ == "__main__":
    main()
