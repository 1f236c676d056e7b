"""A task's signs of life, in memory that its keeper can read even when the task is frozen."""

import contextlib
import mmap
import os
import struct
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

_FORMAT = struct.Struct("QQ?400s")


class Reading(NamedTuple):
    beats: int
    advances: int
    calling: bool  # If so, `note` names the callee; if not, it says what the task waits for.
    note: str


class Pulse:
    def __init__(self, descriptor: int | None = None) -> None:
        """Makes a new pulse, or opens the one whose descriptor this process inherited."""
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                file.write(bytes(_FORMAT.size))
                descriptor = os.dup(file.fileno())
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _FORMAT.size)
        self._beats = self._advances = 0
        self._awaited = ""

    def beat(self) -> None:
        """The task is not frozen."""
        self._write(False, self._awaited)

    def advance(self) -> None:
        """The task is doing its job."""
        self._advances += 1
        self.waiting("")

    def waiting(self, awaited: str) -> None:
        self._awaited = awaited
        self.beat()

    @contextlib.contextmanager
    def calling(self, callee: str) -> Iterator[None]:
        self._write(True, callee)
        try:
            yield
        finally:
            self.beat()

    def read(self) -> Reading:
        beats, advances, calling, note = _FORMAT.unpack_from(self._memory)
        return Reading(beats, advances, calling, note.rstrip(b"\0").decode(errors="replace"))

    def close(self) -> None:
        self._memory.close()
        os.close(self.descriptor)

    def _write(self, calling: bool, note: str) -> None:
        self._beats += 1
        # Not `pack_into`, which zeroes the memory first: a reader could see that.
        self._memory[:] = _FORMAT.pack(self._beats, self._advances, calling, note.encode())
