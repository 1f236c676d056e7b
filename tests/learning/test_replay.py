"""The replay and its targets, against slow versions that keep whole episodes."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from replays import Feeder, spec_for

from a3c_ps.agents.dqn.config import DQNSettings
from a3c_ps.agents.dqn.targets import batch_of
from a3c_ps.envs.config import EnvFacts
from a3c_ps.envs.spec import EnvSpec
from a3c_ps.learning.replay import Replay

GAMMA = 0.9


def table_of(count):
    """A target network for two actions, by the number in an observation's newest frame."""
    table = np.random.default_rng(0).normal(size=(count, 2))
    return lambda observations: table[observations[:, -1, 0].astype(int)]


@dataclasses.dataclass
class Played:
    stack: tuple
    action: int
    reward: float
    episode: list  # Of `Played`; after a time limit, its final stack comes last.
    time: int


def replay_of(capacity, stack, values=None, **options):
    best = values and (lambda observations: values(observations).max(1))
    return Replay(capacity, spec_for(stack), GAMMA, best, **options)


def play(replay, stack, envs, steps, seed, together=1):
    """Plays at random, with serial numbers as frames. Returns each step by its newest frame.

    The replay gets the rows of so many steps `together`.
    """
    random, serial = np.random.default_rng(seed), iter(range(1, 10**6))
    log, episodes, closed = {}, [[] for _ in range(envs)], []

    def shown(stacks):
        return np.array(stacks, np.float32).reshape(-1, stack, 1)

    stacks = [(0,) * (stack - 1) + (next(serial),) for _ in range(envs)]
    feeder, rows = Feeder(replay, shown(stacks)), []
    for time in range(1, steps + 1):
        actions, rewards = random.integers(2, size=envs), random.integers(-1, 2, size=envs)
        events = random.choice(["", "life", "end", "limit"], envs, p=[0.79, 0.07, 0.07, 0.07])
        finals = []
        for i, event in enumerate(events):
            step = Played(stacks[i], actions[i], rewards[i], episodes[i], len(episodes[i]))
            episodes[i].append(log.setdefault(stacks[i][-1], step))
            stacks[i] = (*stacks[i][1:], next(serial))
            if event == "limit":
                finals.append(stacks[i])
                episodes[i].append(Played(stacks[i], None, None, episodes[i], len(episodes[i])))
            if event in ("end", "limit"):
                stacks[i] = (0,) * (stack - 1) + (next(serial),)
            if event:
                episodes[i] = []
        terminal, ended = np.isin(events, ["life", "end"]), np.isin(events, ["end", "limit"])
        seen = shown(stacks), shown(finals)
        rows.append(feeder.rows(actions, rewards, terminal, ended, *seen))
        if time % together == 0:
            closed += replay.extend(np.concatenate(rows))
            rows = []
    for episode, newest in zip(episodes, stacks, strict=True):
        episode.append(Played(newest, None, None, episode, len(episode)))
    return log, closed


def slow_return(step, hops, values):
    total, discount = 0.0, 1.0
    for later in step.episode[step.time :]:
        if hops == 0 or later.action is None:
            return total + discount * values(np.reshape(later.stack, (1, -1, 1))).max()
        total, discount, hops = total + discount * later.reward, discount * GAMMA, hops - 1
    return total


def slow_bounds(step, count, values, held):
    """`count` is both --n_steps and --neighbours."""
    lengths = {1, *range(count + 1, 2 * count)} - {count}  # All but the target's own.
    ahead = [k for k in lengths if step.time + k < len(step.episode)]
    lower = max(slow_return(step, k, values) for k in [*ahead, -1])
    upper = np.inf
    for k in range(1, min(count, step.time) + 1 if step is not step.episode[-1] else 0):
        earlier = step.episode[step.time - k : step.time]
        if earlier[0].stack[-1] not in held:
            break
        value = values(np.reshape(earlier[0].stack, (1, -1, 1)))[0, earlier[0].action]
        rewards = sum(GAMMA**i * each.reward for i, each in enumerate(earlier))
        upper = min(upper, (value - rewards) / GAMMA**k)
    return lower, upper


def everything(replay, random):
    ids = np.unique(replay.sample(30 * replay.size, random))
    assert len(ids) == replay.size
    return ids


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    stack=st.integers(1, 4),
    envs=st.integers(1, 3),
    capacity=st.sampled_from([72, 101, 1000]),
    hops=st.integers(1, 5),
    tightening=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_targets_and_bounds_match_slow_ones(stack, envs, capacity, hops, tightening, seed):
    values, random = table_of(1000), np.random.default_rng(seed)
    replay = replay_of(capacity, stack, values if tightening else None)
    log, _ = play(replay, stack, envs, 90, seed, together=[1, 5, 90][seed % 3])
    if capacity == 1000 and not tightening:
        assert replay.size == 90 * envs
    chosen = DQNSettings(tightening=tightening, one_bound=False, neighbours=hops, n_steps=hops)
    batch = batch_of(chosen, replay, values, None, everything(replay, random), random)
    held = set(batch.observations[:, -1, 0])
    for observation, action, target, *bounds in zip(*batch, strict=True):
        step = log[observation[-1, 0]]
        assert (tuple(observation[:, 0]), action) == (step.stack, step.action)
        assert target == pytest.approx(slow_return(step, hops, values), abs=1e-5)
        expected = slow_bounds(step, hops, values, held) if tightening else (-np.inf, np.inf)
        assert bounds == pytest.approx(list(expected), abs=1e-4)


def test_an_episode_is_the_same_in_another_replay():
    values, random = table_of(1000), np.random.default_rng(0)
    first, second = (replay_of(1000, 3, values) for _ in range(2))
    for episode in play(first, 3, 2, 80, 0)[1]:
        second.extend(first.export(episode))
    chosen, rows = DQNSettings(tightening=True, one_bound=False), []
    for replay in (first, second):
        batch = batch_of(chosen, replay, values, None, everything(replay, random), random)
        rows.append([each[np.argsort(batch.observations[:, -1, 0])] for each in batch])
    np.testing.assert_equal(*rows)


def test_an_overwritten_episode_is_not_exported():
    replay = replay_of(48, 2)
    _, episodes = play(replay, 2, 1, 200, 0)
    assert replay.export(episodes[0]) is None
    assert replay.export(episodes[-1]) is not None


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
def test_steps_are_sampled_by_their_clipped_errors_and_new_ones_most(exponent):
    random = np.random.default_rng(0)
    replay = replay_of(8, 1, priority_exponent=exponent)
    feeder = Feeder(replay, np.zeros((1, 1, 1)))
    zero, no = np.zeros(1), np.array([False])
    for step in range(20):  # Every slot has held a step without error before.
        replay.prioritize(np.arange(step), np.zeros(step))
        feeder.add(zero, zero, no, no, np.zeros((1, 1, 1)))
    replay.prioritize(np.arange(13, 19), np.array([0, 0.08, -0.08, 0.48, 50, np.nan]))
    counts = np.bincount(replay.sample(100_000, random), minlength=20)
    weights = np.array([0.02, 0.1, 0.1, 0.5, 1, 1, 1]) ** exponent
    assert not counts[:13].any()
    np.testing.assert_allclose(counts[13:] / 100_000, weights / weights.sum(), rtol=0.15)


@pytest.mark.parametrize("steps", [400, 1234])
@pytest.mark.parametrize(("recency", "share"), [(1, 0.25), (2, 0.5)])
def test_recency_favours_the_newest_quarter_wherever_the_ring_has_got_to(steps, recency, share):
    replay = replay_of(500, 1)
    feeder = Feeder(replay, np.zeros((1, 1, 1)))
    zero, no = np.zeros(1), np.array([False])
    for _ in range(steps):
        feeder.add(zero, zero, no, no, np.zeros((1, 1, 1)))
    ages = steps - replay.sample(50_000, np.random.default_rng(0), recency)
    assert len(np.unique(ages)) == replay.size
    assert np.mean(ages <= replay.size / 4) == pytest.approx(share, abs=0.03)


def test_a_million_frames_fit_as_promised():
    promised = DQNSettings(replay_size=10**6).replay_bytes(EnvFacts(True, 84 * 84, "", True))
    spec = EnvSpec((4, 84, 84), spec_for(1).actions)
    assert 1000 * Replay(1000, spec, GAMMA).nbytes == promised <= 7.5e9


def test_rows_that_are_missing_link_nothing_wrongly():
    replay, no = replay_of(100, 1), np.array([False])
    feeder = Feeder(replay, np.zeros((1, 1, 1)))
    for time in range(1, 9):
        rows = feeder.rows([0], [time], no, no, np.full((1, 1, 1), time))
        replay.extend(rows[:0] if time in (1, 5) else rows)
    ids = everything(replay, np.random.default_rng(0))
    assert replay.observations(ids).ravel().tolist() == [2, 3, 6, 7]
    assert replay.field("reward", ids).tolist() == [3, 4, 7, 8]


@pytest.mark.parametrize("capacity", [60, 1000])
def test_a_later_frame_is_one_of_the_same_episode(capacity):
    replay, random = replay_of(capacity, 1, knows_futures=True), np.random.default_rng(0)
    log, _ = play(replay, 1, 3, 100, 0)
    ids = everything(replay, random)
    ids, gaps = ids[~replay.field("terminal", ids)].repeat(20), set()
    frames = (replay.observations(each).ravel() for each in (ids, replay.later(ids, random)))
    for now, later in zip(*frames, strict=True):
        step = log[now]
        gaps.add([each.stack[-1] for each in step.episode].index(later) - step.time)
    assert min(gaps) == 1 and max(gaps) > 3
