"""SAC's batches: n-step transitions, some with goals from hindsight (Andrychowicz et al. 2017)."""

from typing import NamedTuple

import numpy as np

from a3c_ps.agents.sac.config import SACSettings
from a3c_ps.agents.sac.networks import LARGEST_VALUE
from a3c_ps.envs.factory import make_env
from a3c_ps.envs.goals import ACHIEVED, DESIRED, Goals, check_goals
from a3c_ps.envs.spec import EnvSpec
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.learning.demonstrations import DEMONSTRATIONS, fetch_rows
from a3c_ps.learning.replay import Replay
from a3c_ps.learning.rewards import RewardScale

_HEADROOM = 1.25  # Values may exceed the largest return so far by this factor.


class Batch(NamedTuple):
    """N transitions, of which those from demonstrations come last."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray  # Discounted and summed, up to the `following` observations.
    discounts: np.ndarray  # Of those; 0 past a terminal.
    following: np.ndarray


class Sampler:
    """Holds a worker's copies of the replay and the demonstrations, and draws batches from them."""

    def __init__(
        self, settings: SACSettings, spec: EnvSpec, worker: WorkerContext, scale: RewardScale
    ) -> None:
        self._settings, self._random, self._scale = settings, worker.random, scale
        environment, discount = settings.environment, settings.discount
        relabels = settings.hindsight == "auto" and not check_goals(environment).obstacle
        self._env = make_env(environment) if relabels else None
        self._goals = Goals(self._env, environment) if self._env else None
        self.replay = Replay(settings.replay_size, spec, discount, knows_futures=relabels)
        borrowed = settings.imitation.samples_in(settings.batch_size)
        self._sources = [(self.replay, settings.batch_size - borrowed, settings.recency)]
        self.shown_returns: list[float] = []
        if borrowed:
            rows = fetch_rows(worker, DEMONSTRATIONS, spec, scale)
            episodes = np.split(rows["reward"], rows["ended"].nonzero()[0][:-1] + 1)
            self.shown_returns = [each.sum() for each in episodes]
            shown = Replay(len(rows), spec, discount, knows_futures=relabels)
            shown.extend(rows)
            self._sources.append((shown, borrowed, 1))

    @property
    def is_warm(self) -> bool:
        replay = self.replay
        return replay.size >= max(1, self._settings.warm_up) or replay.written > replay.capacity

    def draw(self, count: int) -> tuple[list[Batch], np.ndarray]:
        """Returns batches, with rewards in the critics' unit, and the noise for their updates."""
        settings, parts = self._settings, []
        for replay, size, recency in self._sources:
            relabelled = round(settings.hindsight_share * size) if self._goals else 0
            if own := size - relabelled:
                ids = replay.sample(count * own, self._random, recency)
                parts.append(transitions(replay, ids, settings.n_steps))
            if self._goals and relabelled:
                ids = replay.sample(count * relabelled, self._random, recency)
                parts.append(in_hindsight(replay, ids, self._goals, self._random))
        whole = Batch._make(
            np.concatenate([each.reshape(count, -1, *each.shape[1:]) for each in arrays], axis=1)
            for arrays in zip(*parts, strict=True)
        )
        rewards = self._scale(whole.rewards) / max(1, _HEADROOM * self._scale.peak / LARGEST_VALUE)
        whole = whole._replace(rewards=rewards.astype("f"), discounts=whole.discounts.astype("f"))
        noise = self._random.standard_normal((count, 2, *whole.actions.shape[1:]), np.float32)
        return list(map(Batch, *whole)), noise

    def close(self) -> None:
        if self._env:
            self._env.close()


def transitions(replay: Replay, ids: np.ndarray, n_steps: int) -> Batch:
    later, _, rewards, discounts = (each[:, -1] for each in replay.ahead(ids, n_steps))
    seen, following = replay.observations(ids), replay.observations(later)
    return Batch(seen, replay.field("action", ids), rewards, discounts, following)


def in_hindsight(
    replay: Replay, ids: np.ndarray, goals: Goals, random: np.random.Generator
) -> Batch:
    """Returns single steps, each with a goal that its episode has reached then or later.

    A reward keeps whatever did not depend on the goal. A terminal step stays as it is, since the
    replay does not hold what it achieved.
    """
    batch = transitions(replay, ids, 1)
    (rows,) = batch.discounts.nonzero()
    if not len(rows):
        return batch
    frames = batch.following[rows, -1]
    achieved, old = goals.read(ACHIEVED, frames), goals.read(DESIRED, frames)
    new = goals.read(ACHIEVED, replay.observations(replay.later(ids[rows], random))[:, -1])
    batch.rewards[rows] += goals.rewards(achieved, new) - goals.rewards(achieved, old)
    for observations in (batch.observations, batch.following):
        observations[rows] = goals.with_desired(observations[rows], new)
    return batch
