"""Trades whole episodes between the replays of a team's workers."""

import itertools

import numpy as np

from a3c_ps.agents.base import Job
from a3c_ps.cluster.wire import from_bytes, to_bytes
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.rl.replay import Replay, Trajectory


class EpisodeExchange:
    """An offer replaces the worker's last one, so a slow peer misses some and holds nobody up."""

    def __init__(self, settings: DQNSettings, replay: Replay, shelf: str, job: Job) -> None:
        self._settings, self._replay, self._job = settings, replay, job
        self._shelf = job.shelf(shelf)
        self._unoffered: list[np.ndarray] = []
        self._taken: dict[int, int] = {}  # The stamp of each peer's last offer.

    def note(self, episodes: list[np.ndarray]) -> None:
        if self._settings.share_episodes:
            self._unoffered += episodes

    def trade(self) -> None:
        if self._settings.share_episodes:
            self._offer()
            self._take()

    def _offer(self) -> None:
        """The newest episodes that fit."""
        most = self._settings.share_steps
        newest, self._unoffered = [e for e in reversed(self._unoffered) if len(e) <= most], []
        totals = itertools.accumulate(map(len, newest))
        fit = (e for e, n in zip(newest, totals, strict=True) if n <= most)
        if offer := [each for each in map(self._replay.export, fit) if each]:
            frames, fields = (np.concatenate(each) for each in zip(*offer, strict=True))
            ends = np.cumsum([len(each.frames) for each in offer])
            self._shelf.put(self._job.index, self._job.steps, to_bytes(ends, frames, fields))

    def _take(self) -> None:
        # Any more at once could overwrite the steps of the games in progress.
        room, taken = self._replay.capacity // 2, 0
        peers = [(i, stamp) for i, stamp in self._shelf.stamps().items() if i != self._job.index]
        for peer, stamp in sorted(peers, key=lambda each: self._taken.get(each[0], -1)):
            if self._taken.get(peer) == stamp or taken >= room:
                continue
            self._taken[peer] = stamp
            ends, frames, fields = from_bytes(self._shelf.get(peer)[0])
            for start, end in itertools.pairwise([0, *ends]):
                if taken + end - start <= room:
                    self._replay.insert(Trajectory(frames[start:end], fields[start:end]))
                    taken += end - start
        self._job.record_terms({"frames_from_peers": taken})
