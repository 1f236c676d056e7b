"""The chief's books: turns workers' reports into progress, rows, curves and the status."""

import collections
import contextlib
import logging
import statistics
import time
from typing import Any

from a3c_ps.cluster.control import Reply
from a3c_ps.runs import files, status
from a3c_ps.runs.board import Board
from a3c_ps.runs.checkpoints import Progress
from a3c_ps.runs.folder import RunFolder
from a3c_ps.runs.video import recording_stem
from a3c_ps.runtime.roster import Roster

log = logging.getLogger(__name__)

_ROW_EVERY = 3.0


class Ledger:
    def __init__(
        self,
        folder: RunFolder,
        progress: Progress,
        roster: Roster,
        servers: list[dict[str, Any]],
        stall_timeout: float,
        games: list[str],
    ) -> None:
        """`servers` are the status rows of the chief and the ps; `games`, `worker_games()`."""
        self._games = games
        self.progress = progress
        self.board = Board(folder.tensorboard, progress.steps)
        self._folder, self._roster, self._servers = folder, roster, servers
        self._stall_timeout = stall_timeout
        self._ticked_at = time.monotonic()
        self._advanced_at = time.time()
        self._episode_steps = progress.steps
        self._row_steps, self._row_updates = progress.steps, progress.updates
        self._row_seconds = progress.seconds
        self._row_at = self._ticked_at
        self._speed = 0.0
        self._worker_work: dict[int, list[float]] = collections.defaultdict(lambda: [0, 0])
        self._terms: dict[str, list[float]] = collections.defaultdict(lambda: [0, 0])

    def add(self, reply: Reply, reports: list[dict[str, Any]]) -> None:
        progress, now = self.progress, time.monotonic()
        if self._roster.is_learning or reply.steps > progress.steps:
            progress.seconds += now - self._ticked_at
        if reply.steps > progress.steps or reply.updates > progress.updates:
            self._advanced_at = time.time()
        self._ticked_at = now
        progress.steps, progress.updates = reply.steps, reply.updates
        episodes = []
        for report in reports:
            known = self._roster.members.get(report["worker"])
            if known and (known.host, known.pid) != (report["host"], report["pid"]):
                self._folder.record("rejoin", worker=report["worker"], steps=progress.steps)
            self._roster.hear(report)
            if "error" in report:
                self._add_error(report)
            else:
                episodes += self._add_work(report)
        if episodes:
            with files.tolerating(self._folder.episodes.name):
                files.append_rows(self._folder.episodes, episodes)

    def add_evaluation(self, row: dict[str, Any]) -> None:
        with files.tolerating(self._folder.evals.name):
            files.append_rows(self._folder.evals, [row])
        section = "_".join(filter(None, ["eval", row.get("game")]))
        numbers = {name: value for name, value in row.items() if isinstance(value, float)}
        del numbers["seconds"]
        self.board.scalars(row["steps"], {f"{section}/{k}": v for k, v in numbers.items()})
        picture = recording_stem(self._folder.videos, row["steps"]).with_suffix(".png")
        with contextlib.suppress(OSError):  # Most agents make none.
            self.board.image(row["steps"], f"{section}/paintings", picture.read_bytes())

    def row_is_due(self) -> bool:
        has_begun = bool(self.progress.updates) and not self._row_updates
        return has_begun or time.monotonic() - self._row_at >= _ROW_EVERY

    def write_row(self, state: str = status.RUNNING, reason: str | None = None) -> None:
        progress = self.progress
        seconds, steps = progress.seconds - self._row_seconds, progress.steps - self._row_steps
        if state == status.RUNNING or not self._speed:  # A last row's window is mostly the wait.
            self._speed = steps / seconds if seconds else 0.0
        terms = {name: total / count for name, (total, count) in self._terms.items()}
        row: dict[str, Any] = {
            "seconds": round(progress.seconds, 3),
            "steps": progress.steps,
            "updates": progress.updates,
            "episodes": progress.episodes,
            "score": progress.score,
            "steps_per_second": round(self._speed, 1),
            "workers": self._roster.alive,
        }
        row |= {name: value for name, value in terms.items() if "/" not in name and name not in row}
        if progress.game_scores:
            row["scores"] = {game: statistics.fmean(s) for game, s in progress.game_scores.items()}
        with files.tolerating(self._folder.metrics.name):
            files.append_rows(self._folder.metrics, [row])
        if steps:
            self._draw(row, terms)
        self.write_status(state, metrics=row, reason=reason)
        self._row_steps, self._row_seconds = progress.steps, progress.seconds
        self._row_at, self._row_updates = time.monotonic(), progress.updates
        self._terms.clear()
        self._worker_work.clear()

    def write_status(self, state: str, **fields: Any) -> None:
        workers = [
            {"role": "worker", "index": index, "host": member.host, "pid": member.pid}
            | {"steps": self.progress.worker_steps.get(str(index), 0), "alive": member.alive}
            for index, member in sorted(self._roster.members.items())
        ]
        servers = [task | {"steps": self.progress.steps, "alive": True} for task in self._servers]
        stalled_at = self._advanced_at + self._stall_timeout
        status.write_status(
            self._folder, state, tasks=servers + workers, stalled_at=stalled_at, **fields
        )

    def _add_error(self, report: dict[str, Any]) -> None:
        self._folder.record("crash", **report)
        if report["host"] != self._servers[0]["host"]:  # Its own keeper tells this host's screen.
            log.warning("Worker %d on %s: %s", report["worker"], report["host"], report["error"])

    def _add_work(self, report: dict[str, Any]) -> list[dict[str, Any]]:
        progress, index = self.progress, report["worker"]
        game = self._games[index % len(self._games)]
        progress.worker_steps[str(index)] = (
            progress.worker_steps.get(str(index), 0) + report["steps"]
        )
        self._worker_work[index][0] += report["steps"]
        self._worker_work[index][1] += report["seconds"]
        for name, (total, count) in report["terms"].items():
            self._add_term(name, index, total, count)
        rows = []
        for score, length, steps in report["episodes"]:
            progress.add_score(score, game, self._games[0])
            self._add_term("episode_score", index, score, 1)
            self._add_term("episode_length", index, length, 1)
            # Each worker estimates the count from its last push, so they disagree a little.
            self._episode_steps = max(self._episode_steps, min(steps, progress.steps))
            rows.append(
                {"episode": progress.episodes, "steps": self._episode_steps}
                | {"seconds": round(progress.seconds, 3), "worker": index}
                | {"score": score, "length": length}
                | ({"game": game} if game else {})
            )
        return rows

    def _add_term(self, name: str, worker: int, total: float, count: int) -> None:
        game = self._games[worker % len(self._games)]
        keys = [f"worker_{worker}/{name}", *[name] * (game == self._games[0])]
        for key in keys + [f"game_{game}/{name}"] * bool(game):
            self._terms[key][0] += total
            self._terms[key][1] += count

    def _draw(self, row: dict[str, Any], terms: dict[str, float]) -> None:
        scalars = {f"run/{name}": row[name] for name in status.NO_METRICS if name != "steps"}
        scalars |= {name if "/" in name else f"train/{name}": v for name, v in terms.items()}
        scalars |= {f"game_{game}/score": score for game, score in row.get("scores", {}).items()}
        for index, (steps, seconds) in self._worker_work.items():
            scalars[f"worker_{index}/steps_per_second"] = steps / max(seconds, 1e-6)
        self.board.scalars(self.progress.steps, scalars)
