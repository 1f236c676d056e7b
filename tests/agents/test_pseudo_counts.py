"""The exploration bonus from pseudo-counts."""

import numpy as np
import pytest
from inprocess import Solo

from a3c_ps.learning.pseudo_counts import COUNTS, CountBonus, PixelCounts


def bonus_for(solo):
    """Returns a function from one environment's frames, and the steps that restart, to bonuses."""
    bonus = CountBonus(solo.settings, solo.agent.spec, solo)
    inputs = solo.agent.policy.model.columns[""].normalize

    def paid(frames, restarts=()):
        marks = np.isin(range(len(frames)), restarts)
        return bonus(np.array(frames)[:, None], marks[:, None], inputs)[:, 0]

    return paid


def test_two_workers_counts_add_up():
    flags = {"count_size": 6, "count_sync_steps": 4, "episodic_bonus": False, "count_bonus": 0.05}
    solo = Solo("toys:Lamp-v0", pseudo_counts=True, **flags)
    first, second = bonus_for(solo), bonus_for(solo)
    dark, light = np.zeros((2, 42, 42), np.uint8), np.full((2, 42, 42), 9, np.uint8)
    assert first(dark) == pytest.approx([0.5, 0.05 / 1.01**0.5])
    for bonus, frames in ((second, light), (first, dark), (second, light)):
        bonus(frames)
    assert (solo.store.tables[COUNTS].read()[:, [0, 9]] == 4).all()
    assert second(dark).max() < 0.5  # It has never seen that frame itself.


def test_only_an_episodes_first_visits_are_paid_and_rare_ones_most():
    paid = bonus_for(Solo("toys:Lamp-v0", pseudo_counts=True, count_size=2))
    usual, start, rare = (np.full((42, 42), level, np.uint8) for level in (0, 9, 99))
    paid([start, usual] * 50 + [rare], restarts=range(0, 100, 2))
    bonuses = paid([start, usual, usual, start, rare, start, usual], restarts=[0, 5])
    assert bonuses.nonzero()[0].tolist() == [1, 4, 6] and bonuses[4] > 5 * bonuses[1]


def test_the_bonus_is_gone_before_the_run_ends():
    settings = Solo("CartPole-v1", pseudo_counts=True).settings
    assert settings.scheduled(0)["count_bonus"] > 0 == settings.scheduled(0.8)["count_bonus"]


@pytest.mark.slow
def test_the_bonus_is_learnt_from_and_never_scored():
    solo = Solo("toys:Lamp-v0", 99, pseudo_counts=True, envs_per_worker=1, normalize_rewards=False)
    rollout = solo.actor()[0].unroll(10)
    bonuses = (rollout.rewards - rollout.rewarded).ravel()
    assert bonuses.max() > 0 <= bonuses.min()
    assert bonuses[-1] == 0
    assert solo.episodes == [(rollout.rewarded.sum(), 10)]


def test_worked_pseudo_counts():
    model = PixelCounts(np.zeros((2, 2), np.int64))
    frames = np.array([(0, 0), (0, 0), (0, 1), (0, 0), (1, 1), (0, 1)])
    counts = np.concatenate([model.observe(frame[None]) for frame in frames])
    assert counts == pytest.approx([0, 1, 0, 2, 0, 1.931034], abs=1e-5)
    assert model.unshared.tolist() == [[5, 1], [3, 3]]


def test_pseudo_counts_survive_many_pixels_and_frames():
    table = np.zeros((1764, 2), np.int64)
    table[:, 0], table[0] = 10**8, (10**8 - 1000, 1000)
    rare = np.zeros((1, 1764), int)
    rare[0, 0] = 1
    assert PixelCounts(table).observe(rare) == pytest.approx([1000], rel=1e-4)


@pytest.mark.learns
@pytest.mark.parametrize(
    ("agent", "keywords"), [("ppo", '{"unit": 1e-6, "origin": 5}'), ("a3c", '{"unit": 1000}')]
)
def test_the_bonus_leads_to_a_reward_that_chance_never_finds(agent, keywords):
    flags = {"agent": agent, "env_kwargs": keywords, "pseudo_counts": True, "workers": 1}
    solo = Solo("reachers:Corridor", 16_000, **flags).train()
    assert np.mean([episode.score > 0 for episode in solo.episodes[-20:]]) >= 0.9
