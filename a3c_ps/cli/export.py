"""usage: a3c-ps export --logdir=D [--output=FOLDER] [flags]

Writes a checkpoint's policy as a SavedModel that needs only TensorFlow, and beside it
protocol.json, which says what the model takes and gives, and how its environment was played.
"""

import dataclasses
from collections.abc import Sequence

from a3c_ps.cli import flags
from a3c_ps.cli.reading import make_folder, start_agent
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.reading import PolicyOptions
from a3c_ps.errors import Exit, UsageError

_PROTOCOL = "protocol.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions(Checked):
    """Exporting."""

    output: str = setting(
        "", "A new folder, or an earlier export. Unset: export/ in the run folder."
    )


def usage(arguments: Sequence[str]) -> str:
    return flags.help_text(__doc__, PolicyOptions, ExportOptions)


def run(arguments: Sequence[str]) -> int:
    given = flags.parse(arguments, PolicyOptions, ExportOptions)

    from a3c_ps.runtime.saved import open_saved

    if given.values.get("greedy") is False or "seed" in given.values:
        raise UsageError("An export gives the best action, and what you need to sample another.")
    saved = open_saved(given.build(PolicyOptions)).of_one_game()
    folder = make_folder(
        given.build(ExportOptions).output or saved.folder.path / "export", "--output"
    )
    if any(folder.iterdir()) and not (folder / _PROTOCOL).exists():
        raise UsageError(f"--output: {folder} holds other files. Name a new folder.")
    agent = start_agent(saved, "export")

    from a3c_ps.runtime.export import write_export

    write_export(agent, saved, folder / _PROTOCOL)
    print(folder)
    return Exit.FINISHED
