"""What a ps says about itself, and how talking to one fails. No TensorFlow here."""

import enum
from typing import Any, NamedTuple


class Phase(enum.IntEnum):
    """Set by the chief. A ps serves one generation: it never returns to BLANK."""

    BLANK = 0
    LOADING = 1  # Stamped with a generation, and being filled.
    READY = 2  # The only phase in which pushes are applied.
    PAUSED = 3  # Held still: for a last checkpoint, or while an essential worker is away.
    RETIRED = 4  # To be replaced by a new process.
    FINISHED = 5
    FAILED = 6


class PsState(NamedTuple):
    phase: Phase
    generation: int
    leaving: bool  # It got SIGTERM, and waits for the chief to save and retire it.
    pushes_in_flight: int  # Those that have begun, and may still be applied despite a pause.
    chief_beats: int


def one_generation(states: list[PsState], *phases: Phase) -> bool:
    """Whether all shards belong together, and each is in one of the phases."""
    return len({s.generation for s in states}) == 1 and all(s.phase in phases for s in states)


class Reply:
    """What shard 0 answers to every report. Raises if the task has been replaced."""

    def __init__(self, row: Any) -> None:
        # `rejoins` counts the clients that took an earlier one's name.
        phase, self.steps, self.updates, self.config_version, self.rejoins, holds = map(int, row)
        self.phase = Phase(phase)
        if not holds:
            raise ReplacedError


class StoreError(Exception):
    """A ps is gone, or is not the one we knew. Only a new process can connect again."""

    def __init__(self, callee: str, cause: str) -> None:
        super().__init__(f"A call to {callee} failed. {cause}")
        self.callee = callee


class ReplacedError(Exception):
    """Another process has taken this task's role and index."""

    def __init__(self) -> None:
        super().__init__("another process has started with this role and index")
