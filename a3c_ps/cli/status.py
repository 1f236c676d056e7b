"""usage: a3c-ps status --logdir=D [--json]

Shows a run's state, its newest metrics and its tasks. Exits 1 if it is stalled, dead or failed.
"""

import json
from collections.abc import Sequence

from a3c_ps.cli import flags
from a3c_ps.config.reading import JsonOptions, RunOptions
from a3c_ps.errors import Exit
from a3c_ps.runs import status
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runs.progress import progress_line


def usage(arguments: Sequence[str]) -> str:
    return flags.help_text(__doc__, RunOptions, JsonOptions)


def run(arguments: Sequence[str]) -> int:
    given = flags.parse(arguments, RunOptions, JsonOptions)
    folder = RunFolder(given.build(RunOptions).require_logdir())
    settings = folder.require_config().settings
    current = status.current_status(folder)
    if given.build(JsonOptions).json:
        print(json.dumps(current))
    else:
        print(current["state"] + (f" ({current['reason']})" if current["reason"] else ""))
        print(progress_line(current, settings, running=current["state"] == status.RUNNING))
        for task in current["tasks"]:
            name, life = f"{task['role']}-{task['index']}", "alive" if task["alive"] else "down"
            place = f"pid {task['pid']} on {task['host']}"
            print(f"{name:<11}{life:<6}{task['steps']:>14,} steps  {place}")
    unwell = current["state"] in (status.STALLED, status.DEAD, status.FAILED)
    return Exit.FAILED if unwell else Exit.FINISHED
