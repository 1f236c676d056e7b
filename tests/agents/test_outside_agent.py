"""An agent from outside the package."""

import shutil

import pytest
from harness import ROOT


@pytest.mark.cluster
@pytest.mark.learns
def test_an_agent_from_outside_the_package_learns_on_a_cluster(lab):
    shutil.copytree(ROOT / "examples/evolution", lab.path / "evolution")
    agent = "--agent=evolution:EvolutionSettings"
    assert "--population=16" in lab.run("launch", agent, "--help").stdout
    assert "needs vectors" in lab.run("launch", agent, "--env=toys:Lamp-v0", code=2).stderr
    limits = ("--target_score=9.5", "--max_steps=200000")
    lab.run("launch", agent, lab.logdir, "--env=toys:Match-v0", "--workers=2", "--ps=2", *limits)
    assert lab.status()["reason"] == "target_score"
    assert lab.rows("evals")[-1]["mean"] > 9
    assert "not for runs of evolution" in lab.run("eval", lab.logdir, "--greedy", code=2).stderr
    lab.run("export", lab.logdir, "--output=exported")
    assert (lab.path / "exported/saved_model.pb").exists()
