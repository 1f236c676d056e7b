"""The presets that A3C and PPO ship with."""

import numpy as np
import pytest
from inprocess import Solo, settings_for

from a3c_ps.config.defaults import Auto, EnvKind
from a3c_ps.config.registry import builtin_agents
from a3c_ps.ps.layout import under


@pytest.mark.extended
@pytest.mark.learns
@pytest.mark.parametrize(
    ("agent", "preset"),
    [(name, preset) for name in ("a3c", "ppo") for preset in builtin_agents()[name].presets],
)
def test_every_preset_learns_and_runs_on_atari(agent, preset):
    # With one environment and RMSProp, the higher rate can lock a wrong answer in.
    rate = 0.002 if agent == "a3c" and preset != "default" else 0.005
    solo = Solo("toys:Match-v0", 6000, agent=agent, preset=preset, discount=0.5, learning_rate=rate)
    assert solo.train().score(30) > 8
    short = {"envs_per_worker": 2, "max_episode_steps": 20}
    own = builtin_agents()[agent].presets[preset]
    atari = Solo(own.env or "pong", 100, agent=agent, preset=preset, **short).train()
    for name, value in own.values(EnvKind.ATARI).items():
        assert isinstance(value, Auto) or getattr(atari.settings, name) == short.get(name, value)
    for name, value in under("weights/", atari.store.read()).items():
        change = np.abs(value - atari.first[f"weights/{name}"]).max()
        assert 0 < change < 1, name


@pytest.mark.parametrize(
    ("given", "network"),
    [
        ({}, "glimpse"),
        ({"frame_stack": 1}, "compact"),
        ({"width": 14, "height": 14}, "small"),
        ({"width": 84, "preset": "reference"}, "nature"),
    ],
)
def test_ppos_default_network_takes_the_frame_size_that_is_given(given, network):
    assert settings_for("toys:Lamp-v0", agent="ppo", **given).network == network


def test_dqns_network_for_atari_takes_the_frame_size_that_is_given():
    assert settings_for("pong", agent="dqn").network == "compact"
    assert settings_for("pong", agent="dqn", width=84, height=84).network == "small"
