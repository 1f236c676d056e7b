"""The runs that columns and fine-tuning start from."""

import dataclasses
import shutil

import keras
import numpy as np
import pytest
from harness import as_json
from inprocess import Solo, checkpoint_of, saved
from transfer import DAYLIGHT, LAMP, MATCH, TINY, outputs

from a3c_ps.config.options import FolderOptions
from a3c_ps.errors import UsageError
from a3c_ps.progressive.sources import earlier_run
from a3c_ps.rundir import status
from a3c_ps.rundir.folder import RunFolder
from a3c_ps.rundir.prepare import open_run


def contents(path):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in path.rglob("*") if p.is_file()}


@pytest.mark.slow
def test_fine_tuning_starts_from_the_source_and_reinitializes_a_head_that_differs(match):
    source, path = match
    theirs = source.store.read()
    same = Solo(MATCH, init_from=path, seed=1)
    assert (outputs(same.settings, same.first) == outputs(source.settings, theirs)).all()
    other = Solo("toys:Pair-v0", init_from=path).first
    changed = {name for name in other if not np.array_equal(other[name], theirs[name])}
    assert changed == {"weights/policy/logits/kernel", "weights/policy/logits/bias"}


@pytest.mark.extended
@pytest.mark.parametrize("flag", ["columns", "init_from"])
def test_a_source_can_see_a_new_task_through_that_tasks_statistics(tmp_path, flag, caplog):
    source = Solo(DAYLIGHT, 1, **TINY).train()
    path = saved(source, tmp_path / "source")
    given = TINY | {flag: path}
    blinded = Solo(LAMP, source_statistics=True, **given).first
    assert "Consider --nosource_statistics" in caplog.text
    caplog.clear()
    assert Solo(DAYLIGHT, **given).first
    solo = Solo(LAMP, source_statistics=False, normalize_laterals=False, **given)
    first, theirs = solo.first, source.store.read()
    assert not caplog.text
    assert (first["constants/input/mean"] != theirs["constants/input/mean"]).any()
    if flag == "init_from":
        assert (blinded["constants/input/mean"] == theirs["constants/input/mean"]).all()
        return
    unread = {"constants/column_0/input/mean": np.zeros_like(first["constants/input/mean"])}
    assert (outputs(solo.settings, first) == outputs(solo.settings, first | unread)).all()
    by_default = dataclasses.replace(solo.settings, source_statistics=None)
    assert (outputs(by_default, first | unread) == outputs(solo.settings, first)).all()
    settings, checkpoint = earlier_run(solo.settings, checkpoint_of(solo), 0)
    assert (outputs(settings, checkpoint.tensors) == outputs(settings, theirs)).all()
    with pytest.raises(UsageError, match="--frame_differences is False there and True here"):
        Solo(LAMP, source_statistics=False, frame_differences=True, **given)


@pytest.mark.extended
@pytest.mark.parametrize("adapters", [{}, {"adapter_width": 1.0, "laterals": "single"}])
def test_fine_tuning_a_progressive_run_keeps_its_columns(match, tmp_path, adapters):
    second = Solo(MATCH, 256, columns=match[1], **adapters).train()
    path = saved(second, tmp_path / "b")
    tuned = Solo(MATCH, init_from=path)
    assert (
        outputs(tuned.settings, tuned.first) == outputs(second.settings, second.store.read())
    ).all()
    with pytest.raises(UsageError, match="Leave --columns out"):
        Solo(MATCH, init_from=path, columns=match[1])


@pytest.mark.slow
def test_a_source_whose_own_torso_has_changed_is_refused(tmp_path, monkeypatch):
    path = saved(Solo(MATCH, 16, network="toys:torso", t_max=1).train(), tmp_path / "a")
    monkeypatch.setattr("toys.torso", lambda shape: keras.layers.Dense(3))
    for flag in ("columns", "init_from"):
        with pytest.raises(UsageError, match="does not fit the network"):
            Solo(MATCH, network="toys:torso", **{flag: path})


@pytest.mark.slow
def test_a_source_that_changes_before_the_first_checkpoint_is_noticed(match, tmp_path):
    path = shutil.copytree(match[1], tmp_path / "a")
    solo, folder = Solo(MATCH, columns=str(path)), RunFolder(path)
    folder.write_config(dataclasses.replace(folder.read_config(), run_id="another"))
    with pytest.raises(UsageError, match="source has changed"):
        solo.agent.first_tensors(solo.random)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["columns", "init_from"])
def test_unusable_sources_are_refused_before_anything_is_written(match, lamp, tmp_path, flag):
    halted = saved(match[0], tmp_path / "halted", status.INTERRUPTED)
    blank = saved(Solo(MATCH), tmp_path / "blank")
    before, logdir = contents(tmp_path), FolderOptions(logdir=str(tmp_path / "new"))
    for path, given, words in [
        (tmp_path / "none", {}, "no such folder"),
        (tmp_path / "blank/logs", {}, "holds no run"),
        (blank, {}, "no checkpoint of trained weights"),
        (halted, {}, f"unfinished.*--max_steps={match[0].steps}"),
        (match[1], {"lstm": True}, "--lstm is False there and True here"),
        (match[1], {"dense_sizes": "8,8"}, "--dense_sizes is 64,64 there and 8,8 here"),
        (lamp[1], {}, r"observation is \(4, 12, 12, 3\) there and \(1, 3\) here"),
    ]:
        with pytest.raises(UsageError, match=f"--{flag} cannot use .*{words}"):
            open_run({"env": MATCH, flag: str(path), **given}, logdir)
    with pytest.raises(UsageError, match="would write to"):
        open_run({"env": MATCH, flag: halted}, FolderOptions(logdir=halted, reset=True))
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.extended
@pytest.mark.cluster
@pytest.mark.learns
def test_a_cluster_run_outlives_its_source(lab, expert):
    source = shutil.copytree(expert[1], lab.path / "the source")
    before = contents(source)
    expected = as_json(lab.run("eval", f"--logdir={source}", "--json"))
    flags = (lab.logdir, "--agent=ppo", "--env=toys:Pair-v0", f"--columns={source}")
    lab.run("launch", *flags, "--ps=2", "--workers=1", "--max_steps=3000", "--eval_every=0")
    assert contents(source) == before
    shutil.rmtree(source)
    lab.run("train", *flags, "--max_steps=6000")
    assert lab.checkpoint().progress.steps >= 6000
    assert as_json(lab.run("eval", lab.logdir, "--column=0", "--json")) == expected
    assert "column 0: a3c on toys:Match-v0" in lab.folder.model.read_text()
    events = b"".join(path.read_bytes() for path in lab.folder.tensorboard.iterdir())
    assert b"laterals/dense_1_share" in events
    assert b"laterals/value_scale_0" in events
