"""Outside agents written for the first release. test_release.py has the release's own example."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
import release_probes as probes
import tensorflow as tf

import a3c_ps
from a3c_ps import agent_api
from a3c_ps.compat import OLD_NAMES
from a3c_ps.config.resolve import default_logdir

HERE = Path(__file__).parent
HEADER = ("manifest", "progress")
QUICK = {"workers": 1, "eval_every": 0}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.syspath_prepend(HERE / "data/examples")


def test_every_old_name_in_the_table_leads_somewhere():
    for old, (_, renamed) in OLD_NAMES.items():
        module = importlib.import_module(f"a3c_ps.{old}")
        assert [getattr(module, name).__name__ for name in renamed] == list(renamed.values())
        assert not hasattr(module, "no_such_name")


def test_every_public_name_for_outside_agents_exists():
    assert all(getattr(agent_api, name) is not None for name in agent_api.__all__)
    assert not hasattr(agent_api, "GymBatch")


def test_the_releases_a3c_loop_gives_todays_weights(tmp_path):
    def weights(agent):
        flags = {"max_steps": 600, "input_norm": "scale", **QUICK}
        flags |= {"target_kl": 0, "normalize_rewards": False}  # That loop knows of neither.
        flags["optimizer"] = "adam"  # SOAP's first bases would magnify differences in rounding.
        run = a3c_ps.train(a3c_ps.Settings(agent, "CartPole-v1", **flags), tmp_path / agent[:3])
        saved = np.load(max(run.logdir.glob("checkpoints/step-*")))
        return np.concatenate([saved[name].ravel() for name in saved if name not in HEADER])

    np.testing.assert_allclose(weights("old_agents:VariantSettings"), weights("a3c"), atol=1e-4)


def test_an_agent_with_a_setup_and_a_pilot_trains_acts_and_exports(tmp_path):
    flags = {"optimizer": "sgd", "learning_rate": 0.5, "max_steps": 30, **QUICK}
    run = a3c_ps.train(a3c_ps.Settings("old_agents:GuessSettings", "Any", **flags), tmp_path).logdir
    assert json.loads((run / "config.json").read_text())["settings"]["env"] == "any"
    assert '"error"' in (run / "metrics.jsonl").read_text()
    assert a3c_ps.evaluate(run).mean == pytest.approx(0.5)
    policy = a3c_ps.load_policy(run)
    observation, _ = policy.make_env().reset()
    assert [policy.act(observation)[0] for _ in range(2)] == pytest.approx([0.5, 1])
    model = tf.saved_model.load(str(probes.export(run, tmp_path / "export")))
    assert model.act(tf.zeros((1, 1)))["actions"].numpy().item() == pytest.approx(0.5)


def test_an_outside_agent_keeps_its_default_folder():
    given = {"agent": "old_agents:VariantSettings", "env": "CartPole-v1"}
    assert default_logdir(given) == "runs/variant-CartPole-v1-s0"
