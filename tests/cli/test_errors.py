"""What the commands refuse, and how they say so."""

import pytest
from harness import listing
from inprocess import settings_for

from a3c_ps.rundir.folder import RunConfig


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lanch"], "Did you mean launch"),
        (["launch", "--env=PongNoFramskip-v4"], "Did you mean PongNoFrameskip-v4"),
        (["launch", "--env=breakot"], "Did you mean breakout"),
        (["launch", "--env=no_module:Env-v0"], "no_module"),
        (["launch", "--env=guests:FourValues-v0"], "old gym"),
        (["train", "--agent=ppo", "--lstm", "--sampling=window"], "needs --sampling=rollout"),
        (["launch", "--wokers=2"], "Did you mean --workers"),
        (["launch", "--agent=a2c"], "sac or a3c"),
        (["train", "--env=toys:Endless-v0"], "no fixed size"),
        (["train", "--preset=refrence"], "Did you mean reference"),
        (["train", "--env=CartPole-v1", "--network=nature"], "--network=mlp"),
        (["train", "--env=CartPole-v1", "--sticky_actions=0.1"], "only for Atari"),
        (["train", "--network=nature", "--width=20"], "at least 36"),
        (["train", "--crop=0:999"], "210 rows"),
        (["train", "--actions=0,9"], "within 0..5"),
        (["train", "--logdir=gs://bucket/run"], "Mount the bucket"),
        (["train", "--job_name=ps"], "No ps is named"),
        (["train", "--logdir=", "--reset"], "a path, or left out"),
        (["train", "--logdir=~no_such_user/run"], "names no user"),
        (["eval", "--logdir=nowhere"], "holds no run"),
        (["stop"], "--logdir is needed"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(lab, arguments, message):
    program = lab.run(*arguments, code=2)
    assert message in program.stderr
    assert len(program.stderr.splitlines()) == 1
    assert [path for path in lab.path.iterdir() if "program-" not in path.name] == []


@pytest.mark.slow
def test_folders_that_are_refused_stay_as_they_are(lab):
    lab.folder.path.mkdir()
    lab.folder.metrics.write_text("another program's")
    assert "would overwrite" in lab.run("train", lab.logdir, "--reset", code=2).stderr
    lab.folder.config_file.write_text('{"another": "program"}')
    assert "not a run's" in lab.run("train", lab.logdir, "--reset", code=2).stderr
    assert lab.folder.metrics.read_text() == "another program's"

    lab.folder.write_config(RunConfig(settings_for("CartPole-v1")))
    lab.folder.record("load")
    assert "Put its checkpoints back" in lab.run("train", lab.logdir, code=2).stderr
    assert lab.folder.try_lock()
    before = listing(lab.path)
    assert "clashes" in lab.run("launch", lab.logdir, "--seed=5", code=2).stderr
    assert "Another run" in lab.run("launch", lab.logdir, "--reset", code=2).stderr
    assert listing(lab.path) == before
