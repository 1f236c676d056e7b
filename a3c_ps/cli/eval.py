"""usage: a3c-ps eval --logdir=D [--episodes=N] [--json] [flags]

Plays whole games from a checkpoint, and prints the raw scores. A SPIRAL run paints its held-out
images, and prints their mean squared error. The run may still be training; its folder is only read.
"""

import dataclasses
import json
import logging
from collections.abc import Sequence

from a3c_ps.cli import flags
from a3c_ps.cli.reading import make_folder, start_agent
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.games import EVAL_EPISODES
from a3c_ps.config.measures import Measure, Row
from a3c_ps.config.reading import JsonOptions, PolicyOptions, ProtocolOptions
from a3c_ps.errors import Exit
from a3c_ps.supervisor import host

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalOptions(Checked):
    """Evaluation."""

    episodes: int | None = setting(
        None, f"Games to play. Unset: {EVAL_EPISODES}, or all held-out images.", minimum=1
    )
    record: str = setting("", "A folder for a video of each game, or a grid of the paintings.")


_OPTIONS = (PolicyOptions, EvalOptions, JsonOptions, ProtocolOptions)


def usage(arguments: Sequence[str]) -> str:
    return flags.help_text(__doc__, *_OPTIONS)


def run(arguments: Sequence[str]) -> int:
    given = flags.parse(arguments, *_OPTIONS)
    options = given.build(EvalOptions)

    from a3c_ps.runtime.saved import open_saved

    saved = open_saved(given.build(PolicyOptions), given.of(ProtocolOptions))
    folder = make_folder(options.record, "--record") if options.record else None
    agent, results = start_agent(saved, "eval"), {}

    from a3c_ps.agents.base import Trial

    for game in saved.games:
        names = (f"{game or 'episode'}-{i + 1}" for i in range(options.episodes or EVAL_EPISODES))
        trial = Trial(
            tensors=saved.checkpoint.tensors,
            random=saved.random(game),
            episodes=options.episodes,
            game=game,
            recordings=[folder / name for name in names] if folder else (),
            threads=host.usable_cores(),
        )
        results[game] = agent.evaluate(trial) | {"steps": saved.checkpoint.progress.steps}
        if folder and not any(folder.glob(f"{trial.recordings[0].name}.*")):
            log.warning("Nothing was recorded: the environment does not render.")
    if given.build(JsonOptions).json:
        print(json.dumps(results[saved.game] | ({"games": results} if len(results) > 1 else {})))
    else:
        for game, own in saved.games.items():
            print(_in_words(game or own.env, results[game], own.measure))
    return Exit.FINISHED


def _in_words(name: str, row: Row, measure: Measure) -> str:
    count = row["episodes"]
    played = f"{count} {measure.episode}{'s' * (count > 1)} of {name} at step {row['steps']:,}"
    return f"{played}: {measure.headline(row)}{measure.details(row)}"
