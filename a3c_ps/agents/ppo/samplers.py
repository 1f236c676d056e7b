"""PPO's three ways to turn rollouts into batches, among which --sampling chooses."""

import abc
import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from a3c_ps.agents.ppo.config import PPOSettings
from a3c_ps.learning.actor import Rollout
from a3c_ps.learning.inverse_dynamics import previous_moves
from a3c_ps.rl.returns import generalized_advantages, standardize

_RATE_DECAY = 0.9  # Per rollout, of the share of steps that have a reward.
_REWARDS_PER_TRACE = 0.2


class Samples(NamedTuple):
    """Steps that are ready to learn from, as arrays with the same leading axes."""

    observations: np.ndarray
    outputs: np.ndarray  # Of the policy that acted.
    actions: np.ndarray
    values: np.ndarray
    advantages: np.ndarray
    targets: np.ndarray
    weights: np.ndarray  # Of the value loss.
    previous_moves: np.ndarray


class Batches(NamedTuple):
    """Samples as [T, B] sequences from `first_state`, and each update's share of them.

    With no LSTM, T is 1.
    """

    samples: Samples
    first_state: np.ndarray
    ended: np.ndarray
    picks: np.ndarray  # [updates, size], of the B sequences.


class Sampler(abc.ABC):
    """Decides which steps each update learns from."""

    def __init__(self, settings: PPOSettings, random: np.random.Generator) -> None:
        self._settings = settings
        self._random = random

    @abc.abstractmethod
    def batches(self, rollout: Rollout, workers: float = 1) -> Iterator[Batches]:
        """Takes in a rollout, and yields the batches that are due with so many live workers."""


def make_sampler(settings: PPOSettings, random: np.random.Generator) -> Sampler:
    kinds = {"rollout": FreshRollout, "episode": PreviousEpisode, "window": SlidingWindow}
    return kinds[settings.sampling](settings, random)  # type: ignore[abstract]


class FreshRollout(Sampler):
    """Standard PPO: several epochs over the rollout, in shuffled batches.

    With an LSTM, a batch holds some environments' whole sequences.
    """

    def __init__(self, settings: PPOSettings, random: np.random.Generator) -> None:
        super().__init__(settings, random)
        self._advantages = np.zeros(0, np.float32)
        self._reward_rate = 0.0

    def _gae_lambda(self, rollout: Rollout) -> float:
        """Shortens the trace, of 1 / (1 - lambda) steps, where it would hold many rewards.

        There the later ones bury an action's effect in noise. Rare rewards need the whole trace,
        to reach the action that earned them.
        """
        self._reward_rate += (1 - _RATE_DECAY) * (
            float(rollout.rewarded.mean()) - self._reward_rate
        )
        fitting = 1 - self._reward_rate / _REWARDS_PER_TRACE
        return min(max(fitting, self._settings.min_gae_lambda), self._settings.gae_lambda)

    def _standardize(self, advantages: np.ndarray) -> np.ndarray:
        """A shrunk rollout has too few outcomes to be its own yardstick, so earlier ones help."""
        whole = max(self._settings.envs_per_worker * self._settings.t_max, advantages.size)
        self._advantages = np.append(self._advantages, advantages)[-whole:]
        return standardize(self._advantages)[-advantages.size :].reshape(advantages.shape)

    def batches(self, rollout: Rollout, workers: float = 1) -> Iterator[Batches]:
        settings = self._settings
        samples = _estimated(settings, rollout, self._gae_lambda(rollout), self._standardize)
        parts = max(1, round(rollout.ended.size / settings.batch_size))
        if settings.networks.lstm:
            whole = Batches(samples, rollout.first_state, rollout.ended, np.zeros(0))
        else:
            whole = _single_steps(Samples(*(a.reshape(-1, *a.shape[2:]) for a in samples)))
        count = whole.ended.shape[1]
        # Batches have one size, so an epoch leaves out a few sequences, and each epoch others.
        size = count // min(parts, count)
        epochs = [self._random.permutation(count) for _ in range(settings.epochs(workers))]
        picks = np.array(epochs, np.int32)[:, : count - count % size]
        yield whole._replace(picks=picks.reshape(-1, size))


class _Queued(Sampler):
    """Each step of each environment draws samples into a queue, which is served in batches."""

    def __init__(self, settings: PPOSettings, random: np.random.Generator) -> None:
        super().__init__(settings, random)
        self._queue: collections.deque[Samples] = collections.deque(maxlen=settings.queue_size)

    def batches(self, rollout: Rollout, workers: float = 1) -> Iterator[Batches]:
        size, moves = self._settings.batch_size, previous_moves(rollout)
        for t in range(len(rollout.ended)):
            for env in range(rollout.ended.shape[1]):
                step = Rollout(np.zeros(0), *(array[t, env] for array in rollout[1:]))
                for drawn in self._draw(env, step, moves[t, env]):
                    self._queue.extend(map(Samples._make, zip(*drawn, strict=True)))
            while len(self._queue) >= size:
                rows = [self._queue.popleft() for _ in range(size)]
                yield _single_steps(Samples(*map(np.stack, zip(*rows, strict=True))))

    @abc.abstractmethod
    def _draw(self, env: int, step: Rollout, previous_move: np.ndarray) -> Iterator[Samples]:
        """Takes in one step of the environment with index `env`, and yields what it draws."""


class PreviousEpisode(_Queued):
    """Uniform draws from the environment's last whole episode, whose returns need no bootstrap."""

    def __init__(self, settings: PPOSettings, random: np.random.Generator) -> None:
        super().__init__(settings, random)
        self._playing: dict[int, list[Rollout]] = collections.defaultdict(list)
        self._previous: dict[int, Samples] = {}

    def _draw(self, env: int, step: Rollout, previous_move: np.ndarray) -> Iterator[Samples]:
        if env in self._previous:
            episode = self._previous[env]
            picks = self._random.integers(len(episode.values), size=self._settings.replay_ratio)
            yield Samples(*(array[picks] for array in episode))
        # Each frame is kept once: the first stack whole, and then only the newest frames.
        steps = self._playing[env]
        new_frames = step.observations[-1:] if steps else step.observations
        steps.append(step._replace(observations=new_frames.copy()))
        if step.terminal or step.ended:
            self._previous[env] = self._episode(self._playing.pop(env))

    def _episode(self, steps: list[Rollout]) -> Samples:
        frames = np.concatenate([step.observations for step in steps])
        stacks = np.lib.stride_tricks.sliding_window_view(frames, len(steps[0].observations), 0)
        columns = zip(*(step[2:] for step in steps), strict=True)
        rest = (np.stack(column)[:, None] for column in columns)
        episode = Rollout(np.zeros(0), np.moveaxis(stacks, -1, 1)[:, None], *rest)
        samples = _estimated(self._settings, episode, self._settings.gae_lambda)
        return Samples(*(array[:, 0] for array in samples))


class SlidingWindow(_Queued):
    """Draws from the environment's newest steps, more often from those that led to a reward."""

    def __init__(self, settings: PPOSettings, random: np.random.Generator) -> None:
        super().__init__(settings, random)
        trace = settings.discount * settings.gae_lambda
        envs = range(settings.envs_per_worker)
        self._windows = [
            RewardWindow(settings.window_size, trace, settings.window_floor, settings.window_decay)
            for _ in envs
        ]
        self._slots: list[dict[int, tuple[np.ndarray, ...]]] = [{} for _ in envs]

    def _draw(self, env: int, step: Rollout, previous_move: np.ndarray) -> Iterator[Samples]:
        window = self._windows[env]
        error = step.rewards + step.discounts * step.next_values - step.values
        slot = window.add(float(error), bool(step.rewarded))
        self._slots[env][slot] = (
            step.observations.copy(),
            step.outputs,
            step.actions,
            step.values,
            step.importance,
            previous_move,
        )
        yield from self._round(env)
        # When the return ends, the window empties, with one more round of draws for each step.
        while window.length and (step.terminal or step.ended):
            yield from self._round(env)
            window.retire_oldest()

    def _round(self, env: int) -> Iterator[Samples]:
        window = self._windows[env]
        slots = window.draw(self._settings.window_draws, self._random)
        if len(slots):
            rows = (self._slots[env][slot] for slot in slots.tolist())
            columns = map(np.stack, zip(*rows, strict=True))
            observations, outputs, actions, values, importance, moves = columns
            advantages = window.advantages[slots].astype(np.float32)
            weights = window.weights(slots).astype(np.float32)
            targets = advantages + values
            advantages *= importance
            yield Samples(
                observations, outputs, actions, values, advantages, targets, weights, moves
            )


class RewardWindow:
    """A ring of one environment's newest steps, in which those before a reward weigh more.

    A step's priority is floor + Σ decay^d, over the rewarded steps that came d >= 0 steps after it.
    Its advantage is Σ trace^d * (the TD error d steps after it), which is GAE (Schulman et al.
    2016) up to the newest step. The caller keeps whatever else belongs to each slot.
    """

    def __init__(self, size: int, trace: float, floor: float, decay: float) -> None:
        """`trace` is gamma times lambda; `floor` and `decay` shape the priorities."""
        self.priorities = np.full(size, floor)
        self.advantages = np.zeros(size)
        self.length = 0  # The slots in use.
        self._floor = floor
        self._next = 0
        self._traces = trace ** np.arange(size)
        self._credits = decay ** np.arange(size)

    def add(self, error: float, rewarded: bool) -> int:
        """Takes a step's TD error, and returns the slot that the step now has."""
        size = len(self.priorities)
        slot = self._next
        self._next = (slot + 1) % size
        self.length = min(self.length + 1, size)
        self.priorities[slot] = self._floor
        self.advantages[slot] = 0
        newest_first = (slot - np.arange(self.length)) % size
        self.advantages[newest_first] += error * self._traces[: self.length]
        if rewarded:
            self.priorities[newest_first] += self._credits[: self.length]
        return slot

    def retire_oldest(self) -> None:
        self.priorities[(self._next - self.length) % len(self.priorities)] = self._floor
        self.length -= 1

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Draws `count` slots in proportion to priority, and returns those that are in use."""
        bounds = np.cumsum(self.priorities)
        slots = np.searchsorted(bounds, random.random(count) * bounds[-1])
        return slots[(self._next - 1 - slots) % len(bounds) < self.length]

    def weights(self, slots: np.ndarray) -> np.ndarray:
        """Returns w = min(p) / p_i for [N] slots: importance weights that undo the priorities."""
        return self.priorities.min() / self.priorities[slots]


def _estimated(
    settings: PPOSettings,
    rollout: Rollout,
    gae_lambda: float,
    standardize: Callable[[np.ndarray], np.ndarray] = standardize,
) -> Samples:
    advantages, targets = generalized_advantages(
        rollout.rewards,
        rollout.discounts,
        rollout.values,
        rollout.next_values,
        rollout.ended,
        gae_lambda,
    )
    if settings.standardize_advantages:
        advantages = standardize(advantages)
    advantages = advantages * rollout.importance  # This weights the whole clipped objective.
    seen = (rollout.observations, rollout.outputs, rollout.actions, rollout.values)
    return Samples(*seen, advantages, targets, np.ones_like(targets), previous_moves(rollout))


def _single_steps(samples: Samples) -> Batches:
    count = len(samples.values)
    no_state = np.zeros((count, 0), np.float32)
    rows, picks = Samples(*(array[None] for array in samples)), np.arange(count, dtype=np.int32)
    return Batches(rows, no_state, np.zeros((1, count), bool), picks[None])
