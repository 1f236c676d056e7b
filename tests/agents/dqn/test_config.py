"""DQN's schedules, and the settings that it refuses."""

import pytest
from inprocess import settings_for

from a3c_ps.config.resolve import resolve
from a3c_ps.deploy.config import memory_bytes
from a3c_ps.errors import UsageError
from a3c_ps.host import host_memory

MATCH = "toys:Match-v0"


@pytest.mark.parametrize("max_steps", [150_000, 1_000_000, 10**10, 0])
def test_on_atari_a_long_run_anneals_as_early_as_a_short_one(max_steps):
    settings = settings_for("pong", agent="dqn", workers=2, max_steps=max_steps)
    expected = {"epsilon": 0.01, "n_steps": 5, "learning_rate": 3e-4}
    assert settings.scheduled(150_000 / settings.schedule_steps()) == pytest.approx(expected, 0.01)
    assert settings.scheduled(10_000 / settings.schedule_steps())["n_steps"] == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "frames"),
    [
        ({}, 15_000),
        ({"workers": 1}, 30_000),
        ({"workers": 16}, 4000),
        ({"warm_up": 20_000}, 40_000),
        ({"warm_up": 80_000}, 100_000),
        ({"envs_per_worker": 200}, 20_000),
        ({"replay_size": 70_000}, 70_000),
        ({"tightening": True}, 100_000),
        ({"share_episodes": True}, 100_000),
        ({"mode": "ensemble"}, 100_000),
        ({"worker_settings": "{1: {'warm_up': 50000}}"}, 100_000),
        ({"preset": "reference", "mode": "shared", "share_episodes": False}, 1_000_000),
    ],
)
def test_on_atari_the_default_replay_is_short_where_nothing_needs_more(given, frames):
    assert settings_for("pong", **{"agent": "dqn", "workers": 2} | given).replay_size == frames


def test_only_a_new_run_on_atari_gets_the_short_replay():
    stored = settings_for("pong", agent="dqn", workers=2, replay_size=100_000)
    assert resolve({"workers": 4}, stored)[0].replay_size == 100_000
    assert settings_for(MATCH, agent="dqn", workers=2).replay_size == 100_000


def test_n_steps_that_are_given_are_not_annealed():
    assert settings_for("pong", agent="dqn", n_steps=4).scheduled(1)["n_steps"] == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "steps"),
    [
        ({"workers": 2}, 16),
        ({"workers": 8}, 8),
        ({"workers": 4, "steps_per_update": 20}, 20),
        ({"workers": 4, "share_episodes": False}, 32),
        ({"workers": 4, "preset": "reference"}, 4),
    ],
)
def test_members_that_share_episodes_update_for_each_others_steps(given, steps):
    sharing = {"agent": "dqn", "mode": "ensemble", "share_episodes": True}
    assert settings_for(MATCH, **sharing | given).steps_per_update == steps


def test_schedules_follow_the_runs_length():
    reference = settings_for("breakout", agent="dqn", preset="reference")
    assert (reference.max_steps, reference.eval_every_steps) == (4 * 10**7, 10**6)
    for steps, epsilon, rate in [(5e4, 1, 2e-4), (1.045e6, 0.1, 2e-4), (5.1e6, 0.01, 5e-5)]:
        now = reference.scheduled(steps / 1e7)
        expected = {"epsilon": epsilon, "learning_rate": rate, "n_steps": 1}
        assert now == pytest.approx(expected, rel=0.01)
    quick = settings_for("breakout", agent="dqn", preset="test", tightening=True)
    assert (quick.max_steps, quick.network, quick.tightening) == (40_000, "linear", True)
    assert quick.scheduled(0.1)["epsilon"] == 1
    assert quick.scheduled(0.19)["epsilon"] == pytest.approx(0.1)
    assert settings_for(MATCH, agent="dqn", epochs=3, max_steps=7).max_steps == 7
    assert settings_for(MATCH, agent="dqn", max_steps=0).schedule_steps() > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"worker_settings": "{0: dict(seed=1)}"}, "must be JSON or a Python literal"),
        ({"worker_settings": "[" * 1000}, "must be nested at most 50 levels deep"),
        ({"worker_settings": "{-1: {}}"}, "must be JSON or a Python literal"),
        ({"worker_settings": "{2: {}}"}, "worker 2: --workers=2"),
        ({"worker_settings": "{0: {'sed': 1}}"}, "sed is not a flag. Did you mean seed"),
        ({"worker_settings": "{0: {'seed': -1}}"}, "worker 0: --seed=-1 must be at least 0"),
        ({"worker_settings": "{0: {'seed': [1]}}"}, "seed must be a number"),
        ({"worker_settings": "{1: {'max_steps': 1}}"}, "the same for all workers"),
        ({"worker_settings": "{1: {'env': 'pnog'}}"}, "worker 1: --env=pnog"),
        ({"worker_settings": "{1: {'env': 'toys:Aim-v0'}}"}, "needs Discrete actions"),
        ({"worker_settings": "{1: {'replay_size': 9, 'warm_up': 0}}"}, "must be at least 192"),
        ({"worker_settings": "{1: {'discount': 0.5}}"}, "discount must be the same"),
        ({"replay_size": 10, "warm_up": 10}, "must be at least 192"),
        ({"replay_size": 100}, "must be at most --replay_size"),
    ],
)
def test_bad_settings_name_their_cause(given, words):
    with pytest.raises(UsageError, match=words):
        settings_for(MATCH, agent="dqn", workers=2, **given)


def test_a_replay_that_cannot_fit_is_refused_with_the_numbers(lab):
    flags = ("--agent=dqn", "--env=pong", "--network=nature", "--workers=2")
    for command in ("train", "launch"):
        refused = lab.run(command, lab.logdir, *flags, "--replay_size=1e9", code=2)
        assert "2 worker(s) need 14,198.0 GB" in refused.stderr
    assert not lab.folder.path.exists()
    small = "--worker_resources=memory=1536Mi"
    refused = lab.run("k8s", "--image=i", *flags, "--replay_size=1e6", small, code=2)
    assert "need 7.1 GB" in refused.stderr and "--worker_resources is 1.6 GB" in refused.stderr
    (lab.path / "memory.max").write_text("1000\n")
    assert host_memory(only_free=False, cgroup=lab.path) == 1000
    assert [memory_bytes(each) for each in ("5", "2k", "1.5Gi")] == [5, 2000, 1.5 * 2**30]
