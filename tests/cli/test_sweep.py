"""`a3c-ps sweep`."""

import pytest
from harness import listing

QUICK = ("--env=toys:Match-v0", "--max_steps=320", "--input_norm=scale", "--eval_every=0")


@pytest.mark.learns
def test_a_sweep_survives_a_failing_trial_and_resumes(lab):
    sweep = ("sweep", "--logdir=grid", "--seeds=2", "--vary", "network=mlp,nature", *QUICK)
    program = lab.run(*sweep, code=1)
    assert "Failed: network-nature_s1: --network=nature needs images" in program.stdout
    assert "agent=a3c env=toys:Match-v0  training  2" in program.stdout
    names = sorted(path.name for path in (lab.path / "grid").iterdir())
    assert names == ["network-mlp_s0", "network-mlp_s1", "report.html"]
    before = listing(lab.path / "grid/network-mlp_s0")
    again = lab.run("sweep", "--logdir=grid", "--vary=network=mlp", *QUICK, "--lr=0.5")
    assert "--learning_rate had no effect" in again.stderr
    assert listing(lab.path / "grid/network-mlp_s0") == before


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--vary=learning_rat=1,2", "Did you mean --learning_rate"),
        ("--vary=learning_rate=1,fast", "must be a number"),
        ("--vary=learning_rate", "--vary takes"),
        ("--env=pnog", "Did you mean pong"),
        ("--seeds=1e6", "the limit is"),
    ],
)
def test_a_wrong_sweep_starts_nothing(lab, flag, message):
    assert message in lab.run("sweep", "--logdir=grid", flag, code=2).stderr
    assert not (lab.path / "grid").exists()
