"""The replay and the targets that come from it, against slow versions that keep whole episodes."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from a3c_ps.agents.dqn.config import DQNSettings
from a3c_ps.agents.dqn.replay import Replay
from a3c_ps.agents.dqn.targets import batch_of, percentile_values
from a3c_ps.envs.config import EnvFacts
from a3c_ps.rl import losses

GAMMA = 0.9


def table_of(count):
    """Frozen values by the number in an observation's newest frame, for two actions."""
    table = np.random.default_rng(0).normal(size=(count, 2))
    return lambda observations: table[observations[:, -1, 0].astype(int)]


@dataclasses.dataclass
class Played:
    stack: tuple
    action: int
    reward: float
    episode: list  # Of `Played`; after a time limit, its final stack comes last.
    time: int


def play(replay, stack, games, steps, seed, values):
    """Random games whose frames are serial numbers. Returns each step by its newest frame."""
    random, serial = np.random.default_rng(seed), iter(range(1, 10**6))
    log, episodes, closed = {}, [[] for _ in range(games)], []

    def shown(stacks):
        return np.array(stacks, np.float32).reshape(-1, stack, 1)

    stacks = [(0,) * (stack - 1) + (next(serial),) for _ in range(games)]
    replay.begin(shown(stacks))
    for _ in range(steps):
        actions, rewards = random.integers(2, size=games), random.integers(-1, 2, size=games)
        events = random.choice(["", "life", "end", "limit"], games, p=[0.79, 0.07, 0.07, 0.07])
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
        closed += replay.add(actions, rewards, terminal, ended, *seen, lambda o: values(o).max(1))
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
    ahead = [k for k in range(2, count + 1) if step.time + k < len(step.episode)]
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


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    stack=st.integers(1, 4),
    games=st.integers(1, 3),
    capacity=st.sampled_from([72, 101, 1000]),
    hops=st.integers(1, 5),
    tightening=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_targets_and_bounds_match_slow_ones(stack, games, capacity, hops, tightening, seed):
    values, random = table_of(1000), np.random.default_rng(seed)
    replay = Replay(capacity, (stack, 1), "float32", GAMMA, tightening)
    log, _ = play(replay, stack, games, 90, seed, values)
    if capacity == 1000 and not tightening:
        assert replay.size == 90 * games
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
    first, second = (Replay(1000, (3, 1), "float32", GAMMA, True) for _ in range(2))
    for episode in play(first, 3, 2, 80, 0, values)[1]:
        second.insert(first.export(episode))
    chosen, rows = DQNSettings(tightening=True, one_bound=False), []
    for replay in (first, second):
        batch = batch_of(chosen, replay, values, None, everything(replay, random), random)
        rows.append([each[np.argsort(batch.observations[:, -1, 0])] for each in batch])
    np.testing.assert_equal(*rows)


def test_an_overwritten_episode_is_not_exported():
    replay = Replay(48, (2, 1), "float32", GAMMA)
    _, episodes = play(replay, 2, 1, 200, 0, table_of(1000))
    assert replay.export(episodes[0]) is None
    assert replay.export(episodes[-1]) is not None


def test_a_million_frames_fit_as_promised():
    promised = DQNSettings(replay_size=10**6).replay_bytes(EnvFacts(True, 84 * 84, "", True))
    assert 1000 * Replay(1000, (4, 84, 84), "uint8", GAMMA).nbytes == promised <= 7.5e9


def worked_episode():
    replay = Replay(100, (1, 1), "float32", GAMMA, whole_episodes=True)
    replay.begin(np.zeros((1, 1, 1)))
    for t, reward in enumerate((0, 1, 0, 0, 1, 0)):
        assert replay.size == 0
        end = np.array([t == 5])
        replay.add(np.zeros(1), np.array([reward]), end, end, np.full((1, 1, 1), t + 1), [], None)
    table = np.array([[1.8, 9], [1.9, 9], [0, 0], [0.1, 0.5], [1.5, 0], [0, 0]])
    return replay, lambda observations: table[observations[:, 0, 0].astype(int)]


def worked_batch(ids=(2,), online=None, **given):
    replay, frozen = worked_episode()
    chosen = DQNSettings(**{"n_steps": 1, "tightening": True, "neighbours": 2} | given)
    return batch_of(chosen, replay, frozen, online, np.array(ids), np.random.default_rng(0))


def test_the_worked_returns_and_bounds():
    returns = worked_episode()[0].field("to_go", np.arange(6))
    np.testing.assert_allclose(returns, (1.5561, 1.729, 0.81, 0.9, 1, 0), rtol=1e-6)
    np.testing.assert_allclose(worked_batch(one_bound=False)[2:], [[0.45], [1.215], [1]], rtol=1e-6)
    assert worked_batch(ids=[5], one_bound=False)[2:] == (0, 0, np.inf)


@pytest.mark.parametrize(
    ("value", "one_bound", "two_bounds", "papers_weight"),
    [
        (0.6, (0.603, 0.0000045), (0.603, 0.0000045), 1.062),
        (1.1, (0.603, 0.1235045), (0.5815, 0.134421), 0.976),
        (1.5, (0.45, 0.55), (0.56, 0.4418), 0.89),
    ],
)
def test_the_worked_targets(value, one_bound, two_bounds, papers_weight):
    def tightened(weight, **given):
        values = tf.constant([value])
        target = losses.tightened_targets(
            values, *map(tf.constant, worked_batch(**given)[2:]), weight
        )
        return float(target[0]), float(losses.q_loss(values, target, 1.0)[0])

    assert tightened(0.8) == pytest.approx(one_bound, abs=1e-6)
    assert tightened(0.8, one_bound=False) == pytest.approx(two_bounds, abs=1e-6)
    assert tightened(0.2, one_bound=False)[0] == pytest.approx(papers_weight, abs=1e-6)


@pytest.mark.parametrize(("value", "papers_loss"), [(0.6, 1.5354), (1.5, 2.1025)])
def test_a_target_weight_of_a_fifth_has_the_slope_of_the_papers_loss(value, papers_loss):
    """Where one bound is broken, and up to a constant factor."""
    values, (target, lower, upper) = tf.Variable([value]), ([0.45], [1.215], [1.0])
    with tf.GradientTape(persistent=True) as tape:
        paper = (values - target) ** 2
        paper += 4 * tf.nn.relu(lower - values) ** 2 + 4 * tf.nn.relu(values - upper) ** 2
        tight = losses.tightened_targets(values, *map(tf.constant, (target, lower, upper)), 0.2)
        own = losses.q_loss(values, tight, 0)
    assert float(paper[0]) == pytest.approx(papers_loss, abs=1e-4)
    np.testing.assert_allclose(10 * tape.gradient(own, values), tape.gradient(paper, values), 1e-5)


def test_no_gradient_passes_through_targets_or_bounds():
    values, *others = (tf.Variable(row) for row in ([0.0, 5], [1.0, 1], [2.0, 2], [3.0, 3]))
    with tf.GradientTape() as tape:
        tight = losses.tightened_targets(values, *others, 0.5)
        loss = losses.q_loss(values, tight, 1.0) + losses.q_loss(values, others[0], 0)
    own, *rest = tape.gradient(loss, [values, *others])
    assert own.numpy().tolist() == [-1 - 1, 1 + 4]
    assert rest == [None] * 3


def test_a_margin_forgives_small_breaches():
    numbers = map(tf.constant, ([0.95, 0.8], [0.0, 0], [1.0, 1], [9.0, 9]))
    assert losses.tightened_targets(*numbers, 0.5, margin=0.1).numpy().tolist() == [0, 0.5]


def test_sampled_neighbours_reach_further_than_the_nearest():
    replay, frozen = worked_episode()
    chosen = DQNSettings(
        tightening=True,
        one_bound=False,
        neighbours=1,
        neighbour_choice="sampled",
        neighbour_range=2,
    )
    random = np.random.default_rng(0)
    batches = [batch_of(chosen, replay, frozen, None, np.array([2]), random) for _ in range(20)]
    assert {round(float(batch.lower[0]), 3) for batch in batches} == {0.81, 1.215}
    assert {round(float(batch.upper[0]), 6) for batch in batches} == {1.0, 1.111111}


def test_double_q_values_the_learning_networks_choice():
    batch = worked_batch(double_q=True, online=lambda observations: np.array([[1, 0]]))
    assert batch.targets[0] == pytest.approx(GAMMA * 0.1)


def test_the_percentile_is_one_networks_value():
    values = np.array([(1, 2), (2, 2.5), (5, 2.2), (9, 2.4)])[:, None]
    for percentile, expected in ((75, [5, 2.4]), (100, [9, 2.5]), (0, [1, 2])):
        assert percentile_values(list(values), percentile).tolist() == [expected]
