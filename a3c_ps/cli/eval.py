"""usage: a3c-ps eval --logdir=D [--episodes=N] [--json] [flags]

Plays whole games from a run's newest checkpoint, and prints the raw scores. The run may still be
training; its folder is only read.
"""

import dataclasses
import json
from collections.abc import Sequence

from a3c_ps.cli import flags
from a3c_ps.cli.reading import ReadOptions, choose_games, open_folder
from a3c_ps.config.fields import setting
from a3c_ps.errors import Exit, UsageError
from a3c_ps.runtime import machine


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalOptions(ReadOptions):
    """Evaluation."""

    episodes: int | None = setting(None, "Games to play. Unset: 10.", minimum=1)
    game: str = setting("", "Play only this one, of a run whose workers play several games.")
    column: int | None = setting(
        None, "Play this frozen column on its own task. model.txt lists them.", minimum=0
    )


def usage(arguments: Sequence[str]) -> str:
    return flags.help_text(__doc__, EvalOptions)


def run(arguments: Sequence[str]) -> int:
    options = flags.parse(arguments, EvalOptions).build(EvalOptions)
    folder, settings = open_folder(options)

    from a3c_ps.agents.transfer import earlier_run
    from a3c_ps.cli.quiet import divert_native_output
    from a3c_ps.runs.checkpoints import Checkpoints
    from a3c_ps.runs.logs import TaskLog

    checkpoint = Checkpoints(folder.checkpoints).newest()
    if checkpoint is None:
        raise UsageError(f"{folder.path} has no checkpoint yet. Train first.")
    if options.column is not None:
        settings, checkpoint = earlier_run(settings, checkpoint, options.column)
    games = choose_games(settings, options.game)
    divert_native_output(TaskLog(None, "eval"))

    from a3c_ps.agents.base import Trial, create_agent
    from a3c_ps.runtime import devices
    from a3c_ps.runtime.evaluator import evaluation_random

    devices.use_gpus([])
    devices.use_threads(1)
    agent, steps, results = create_agent(settings), checkpoint.progress.steps, {}
    for game, own in games.items():
        trial = Trial(
            tensors=checkpoint.tensors,
            random=evaluation_random(own.seed, checkpoint),
            episodes=options.episodes,
            game=game,
            threads=machine.usable_cores(),
        )
        results[game] = result = agent.evaluate(trial) | {"steps": steps}
        numbers = ", ".join(f"{k} {result[k]:.1f}" for k in ("mean", "median", "std", "min", "max"))
        if not options.json:
            print(f"{result['episodes']} games of {game or own.env} at step {steps:,}: {numbers}")
    if options.json:
        first = next(iter(results.values()))
        print(json.dumps(first | ({"games": results} if len(results) > 1 else {})))
    return Exit.FINISHED
