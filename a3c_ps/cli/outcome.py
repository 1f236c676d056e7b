"""What the commands that train say at the end, on stdout."""

import shlex

from a3c_ps.runs import status
from a3c_ps.runs.checkpoints import Checkpoints
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runs.progress import duration
from a3c_ps.runs.video import recordings_in


def print_outcome(folder: RunFolder) -> None:
    try:
        _print_outcome(folder)
    except OSError as error:
        print(f"The outcome cannot be read from {folder.path}: {error.strerror}.")


def _print_outcome(folder: RunFolder) -> None:
    recordings, current = recordings_in(folder.videos), status.read_status(folder)
    state, reason, row = current["state"], current["reason"], current["metrics"]
    if state in (status.STARTING, status.RUNNING):
        state = "left unfinished"
    score = "" if row["score"] is None else f", score {row['score']:.1f}"
    why = f" ({reason})" if reason else ""
    print(
        f"{state.capitalize()}{why}: {row['steps']:,} steps in {duration(row['seconds'])}{score}."
    )
    for label, paths in (
        ("Checkpoint", Checkpoints(folder).paths()),
        ("Video", [path for path in recordings if path.suffix == ".webm"]),
        ("Paintings", [path for path in recordings if path.suffix == ".png"]),
    ):
        if paths:
            print(f"{label}: {paths[-1]}")
    print(f"Curves: tensorboard --logdir {shlex.quote(str(folder.tensorboard))}")
