"""The exploration offsets that PPO adds when no reward comes."""

import numpy as np
import pytest
from inprocess import Solo

from a3c_ps.agents.ppo.agent import ExplorationOffsets


@pytest.mark.learns
def test_exploration_offsets_find_a_reward_that_dithering_does_not():
    given = {
        "agent": "ppo",
        "envs_per_worker": 8,
        "t_max": 32,
        "update_epochs": 2,
        "learning_rate": 0.02,
    }
    offsets, dithering = (
        Solo(
            "toys:Road-v0", 8000, steps_without_reward=steps, exploration_offset_steps=60, **given
        ).train()
        for steps in (200, 0)
    )
    assert offsets.score(20) > 0.8
    assert not any(episode.score for episode in dithering.episodes)


def test_exploration_offsets_begin_only_after_steps_without_reward_and_end():
    offsets, random, logits = (
        ExplorationOffsets(8, 2.0, 1000),
        np.random.default_rng(0),
        np.zeros((2, 3)),
    )
    seen = []
    for reward in [0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1]:
        seen.append(offsets.apply(logits, random))
        offsets.observe(np.array([reward, 0]))
    assert [bool(each.any()) for each in seen] == [False] * 8 + [True] * 4 + [False]
    assert (seen[8] == seen[11]).all() and (seen[8][0] != seen[8][1]).all()
