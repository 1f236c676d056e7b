"""--tracker, offline and on local files."""

import sqlite3

import pytest
from harness import PACED

from a3c_ps.errors import UsageError
from a3c_ps.report.tracking import tracking

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
}


@pytest.mark.cluster
def test_both_trackers_get_settings_curves_and_videos(lab):
    env = OFFLINE | {"MLFLOW_TRACKING_URI": "sqlite:///runs.db", "HOME": str(lab.path)}
    flags = (*PACED, "--env=CartPole-v1", "--max_steps=200", "--eval_every=99", "--workers=1")
    program = lab.run("launch", lab.logdir, *flags, "--tracker=wandb,mlflow", env=env)
    assert "has failed" not in program.stderr
    with sqlite3.connect(lab.path / "runs.db") as database:
        assert dict(database.execute("select key, value from params"))["env"] == "CartPole-v1"
        assert database.execute("select status from runs").fetchall() == [("FINISHED",)]
        newest = dict(database.execute("select key, value from latest_metrics"))
    assert newest["score"] == lab.rows("metrics")[-1]["score"]
    assert newest["eval/mean"] == lab.rows("evals")[-1]["mean"]
    assert list(lab.path.glob("mlruns/**/recordings/step-*.webm"))
    (record,) = lab.folder.path.glob("wandb/offline-run-*/*.wandb")
    assert all(word in record.read_bytes() for word in (b"CartPole-v1", b"eval/mean", b"entropy"))
    assert list(record.parent.glob("files/media/videos/**/*.webm"))


def test_a_failing_tracker_does_not_stop_training(lab):
    env = OFFLINE | {"MLFLOW_TRACKING_URI": "nonsense://"}
    flags = (*PACED, "--max_steps=40", "--workers=1", "--tracker=mlflow")
    program = lab.run("train", lab.logdir, *flags, env=env)
    assert program.stderr.count("mlflow has failed") == 1
    assert "Finished (max_steps)" in program.stdout


def test_a_missing_tracker_names_its_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install "a3c-ps\[wandb\]"'), tracking("wandb"):
        pass
