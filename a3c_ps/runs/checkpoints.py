"""Checkpoints: NumPy archives of whole, named tensors, with the run's progress as JSON."""

import dataclasses
import json
import logging
import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from a3c_ps.config.schedules import Timeline
from a3c_ps.config.settings import SCORE_WINDOW, ChiefSettings
from a3c_ps.config.syntax import expand_path
from a3c_ps.errors import RunError, UsageError
from a3c_ps.runs import files

log = logging.getLogger(__name__)

_PROGRESS = "progress"
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError, EOFError, OSError)


@dataclasses.dataclass
class Progress:
    """How far a run has come."""

    timeline: Timeline
    steps: int = 0
    updates: int = 0
    episodes: int = 0
    seconds: float = 0.0
    scores: list[float] = dataclasses.field(default_factory=list)  # The first game's newest.
    game_scores: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # If several.
    worker_steps: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def score(self) -> float | None:
        return sum(self.scores) / len(self.scores) if self.scores else None

    def add_score(self, score: float, game: str = "", first_game: str = "") -> None:
        self.episodes += 1
        if game == first_game:
            self.scores = [*self.scores, score][-SCORE_WINDOW:]
        if game:
            self.game_scores[game] = [*self.game_scores.get(game, []), score][-SCORE_WINDOW:]

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Progress":
        return dataclasses.replace(cls(**values), timeline=Timeline(**values["timeline"]))


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    tensors: dict[str, np.ndarray]
    path: Path | None = None


def read_checkpoint(path: Path) -> Checkpoint | None:
    """None if the file is damaged. Reading checks every tensor's CRC."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            tensors = {name: archive[name] for name in archive.files}
        progress = Progress.from_dict(json.loads(tensors.pop(_PROGRESS).item()))
    except PermissionError:
        raise UsageError(f"{path} cannot be read: permission denied.") from None
    except (*_DAMAGE, NotImplementedError, RuntimeError):  # The last two: a zip header's flags.
        return None
    return Checkpoint(progress, tensors, path)


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.best = directory / "best.npz"
        self._checked: dict[Path, tuple[tuple[int, int], Progress | None]] = {}

    def paths(self) -> list[Path]:
        """The numbered checkpoints, oldest first."""
        found = self._directory.glob("step-*.npz")
        return sorted(path for path in found if re.fullmatch(r"step-\d+\.npz", path.name))

    def newest(self, set_aside: bool = False) -> Checkpoint | None:
        """The newest that loads; None if there never was one.

        With `set_aside`, the damaged ones before it are renamed, so that they stop ranking as
        newest.
        """
        damaged: list[Path] = []
        for path in [*reversed(self.paths()), *self._directory.glob(self.best.name)]:
            checkpoint = read_checkpoint(path)
            if checkpoint is None:
                damaged.append(path)
                continue
            for bad in damaged:
                log.warning("%s is damaged, so %s is loaded instead.", bad, path.name)
                if set_aside:
                    bad.replace(bad.with_name(bad.name + ".damaged"))
            return checkpoint
        if damaged:
            raise UsageError(
                f"Every checkpoint in {self._directory} is damaged. "
                "Put back a copy, or start over with --reset."
            )
        return None

    def pick(self, name: str) -> Checkpoint:
        """The newest, the best, that of a step count, or the one at a path."""
        known = {str(int(path.stem.removeprefix("step-"))): path for path in self.paths()}
        known |= {"best": self.best} if self.best.exists() else {}
        word = re.sub("[,_]", "", name.strip().lower())
        if word in ("newest", "latest"):
            if checkpoint := self.newest():
                return checkpoint
            raise UsageError(f"{self._directory.parent} has no checkpoint yet. Train first.")
        places = [known.get(word), expand_path(name), self._directory / name]
        path = next((place for place in places if place and place.is_file()), None)
        if path is None:
            raise UsageError(
                f"--checkpoint={name} must be a file, or one of newest, {', '.join(known)}."
            )
        if checkpoint := read_checkpoint(path):
            return checkpoint
        raise UsageError(f"--checkpoint: {path} is damaged, or is no checkpoint.")

    def save(self, checkpoint: Checkpoint, settings: ChiefSettings) -> Path:
        """Raises OSError on a full disk, with every earlier checkpoint intact."""
        progress = checkpoint.progress
        for name, tensor in checkpoint.tensors.items():
            if not np.isfinite(tensor).all():
                raise RunError(
                    f"{name} is not finite, and was not saved: try a lower --learning_rate"
                )
        path = self._directory / f"step-{progress.steps:012d}.npz"
        record = np.array(json.dumps(dataclasses.asdict(progress)))
        with files.replacing(path) as file:
            np.savez(file, allow_pickle=False, **checkpoint.tensors, **{_PROGRESS: record})
        self._prune(settings)
        if self._is_best(progress):
            with (
                files.tolerating(self.best.name),
                path.open("rb") as source,
                files.replacing(self.best) as target,
            ):
                shutil.copyfileobj(source, target)
        return path

    def _is_best(self, progress: Progress) -> bool:
        if progress.score is None:
            return False
        best = self._progress_of(self.best) if self.best.exists() else None
        # A mean of fewer games is too noisy to keep the title from a fuller one.
        return not best or (len(progress.scores), progress.score) >= (len(best.scores), best.score)

    def _prune(self, settings: ChiefSettings) -> None:
        """Only checkpoints that load count as kept, so a bad one never displaces a good one."""
        good = {path: p for path in self.paths() if (p := self._progress_of(path))}
        keep = set(list(good)[-settings.keep_checkpoints :])
        if period := settings.keep_checkpoint_hours * 3600:
            keep |= set({p.seconds // period: path for path, p in good.items()}.values())
        for path in good.keys() - keep:
            path.unlink(missing_ok=True)
            del self._checked[path]

    def _progress_of(self, path: Path) -> Progress | None:
        stat = path.stat()
        stamp = stat.st_size, stat.st_mtime_ns
        if path not in self._checked or self._checked[path][0] != stamp:
            checkpoint = read_checkpoint(path)
            self._checked[path] = stamp, checkpoint.progress if checkpoint else None
        return self._checked[path][1]
