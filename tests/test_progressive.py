"""Progressive networks and fine-tuning: the adapter, the sources, and what stays frozen."""

import dataclasses
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from harness import as_json
from inprocess import Solo, checkpoint_of, saved

from a3c_ps.agents.interface import create_agent
from a3c_ps.config.options import FolderOptions
from a3c_ps.errors import UsageError
from a3c_ps.networks.layers import Initializers
from a3c_ps.progressive.columns import Adapter
from a3c_ps.progressive.config import TransferSettings
from a3c_ps.progressive.sources import earlier_run
from a3c_ps.ps.layout import under
from a3c_ps.rundir import status
from a3c_ps.rundir.folder import RunFolder
from a3c_ps.rundir.prepare import open_run

MATCH, LAMP, DAYLIGHT = "toys:Match-v0", "toys:Lamp-v0", "toys:Daylight-v0"
TINY = {"width": 12, "height": 12, "dense_sizes": "16", "envs_per_worker": 4, "t_max": 8}


def outputs(settings, tensors):
    """Of three steps in a row, so that a recurrent state counts."""
    agent, random = create_agent(settings), np.random.default_rng(0)
    agent.inference_policy().load(tensors)
    state, rows = agent.policy.initial_state(2), []
    for _ in range(3):
        observations = random.integers(0, 3, (2, *agent.spec.shape)).astype(agent.spec.dtype)
        logits, values, state = agent.policy(observations, state)
        rows += [logits.ravel(), values]
    return np.concatenate(rows)


def contents(path):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in path.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def match(tmp_path_factory):
    solo = Solo(MATCH, 10_000, learning_rate=0.01).train()
    assert solo.score() > 9
    return solo, saved(solo, tmp_path_factory.mktemp("sources") / "match")


@pytest.fixture(scope="module")
def lamp(tmp_path_factory):
    solo = Solo(LAMP, 64, **TINY).train()
    return solo, saved(solo, tmp_path_factory.mktemp("sources") / "lamp")


def test_the_adapter_of_the_worked_example():
    initial = Initializers("fan_in", None)
    settings = TransferSettings(laterals="single", lateral_scale=0.5)
    adapter = Adapter(initial.dense(2, 1, "dense"), 1, [tf.TensorShape((1, 2))], settings, initial)
    first = [tf.constant([[1.0, 2.0]])]
    adapter(first)
    adapter.v.kernel.assign(np.array([[2.0, 1], [1, -1]]).T)
    adapter.u.kernel.assign(np.array([[-1.0, 1], [2, 1]]).T)
    assert adapter(first).numpy().tolist() == [[-2, 4]]
    assert tf.nn.relu(adapter(first) + np.array([0.5, -1])).numpy().tolist() == [[0, 3]]


def test_the_reference_has_the_originals_one_lateral(tmp_path):
    given = {"preset": "progressive_reference", "eval_every": 0}
    source = saved(Solo("Breakout-v0", 8, **given).train(), tmp_path / "a")
    solo = Solo("Pong-v0", 8, columns=source, **given).train()
    learnt = under("weights/policy/", solo.first)
    lateral = {name: value.shape for name, value in learnt.items() if "lateral" in name}
    assert lateral == {
        "dense_0_lateral/scales": (1,),
        "dense_0_lateral_v/kernel": (2592, 2592),
        "dense_0_lateral_u/kernel": (2592, 256),
    }
    assert sum(np.prod(shape) for shape in lateral.values()) == 7_382_017
    assert learnt["policy_hidden/kernel"].shape == learnt["value_hidden/kernel"].shape == (256, 256)
    assert np.abs(learnt["dense_0/kernel"]).max() == pytest.approx(2592**-0.5, rel=1e-3)
    assert (learnt["dense_0/bias"] == np.float32(0.1)).all()
    assert not learnt["conv_0/bias"].any()


@pytest.mark.parametrize("agent", ["a3c", "ppo"])
def test_frozen_columns_stay_as_they_were_and_are_never_pushed(lamp, agent):
    source, path = lamp
    solo = Solo(LAMP, 256, agent=agent, columns=path, variant="hflip", **TINY).train()
    tensors, theirs = solo.store.read(), source.store.read()
    expected = under("weights/policy/", theirs) | under("constants/", theirs)
    for held in (under("constants/", tensors), solo.agent.policy.weights.read()):
        column = under("column_0/", held)
        assert column.keys() == expected.keys()
        assert all(column[name].tobytes() == expected[name].tobytes() for name in expected)
    assert not [name for name in tensors if "column_" in name and "constants/" not in name]
    for layer in ("conv_1", "dense_0", "logits", "value"):
        for weight in ("/scales", "_v/kernel", "_u/kernel"):
            name = f"weights/policy/{layer}_lateral{weight}"
            assert (tensors[name] != solo.first[name]).any(), name
    metrics = next(metrics for metrics in solo.metrics if "laterals/conv_1_share" in metrics)
    assert 0 < metrics["laterals/dense_0_share"] < 1
    assert metrics["laterals/policy_scale_0"] == solo.settings.lateral_scale


def test_a_scale_of_zero_is_a_plain_column(lamp):
    for scale, same in ((0.0, True), (1.0, False)):
        solo = Solo(LAMP, columns=lamp[1], lateral_scale=scale, copy_heads=not scale, **TINY)
        plain = {n: v for n, v in solo.first.items() if "lateral" not in n and "column_" not in n}
        alone = outputs(lamp[0].settings, plain)
        assert np.allclose(outputs(solo.settings, solo.first), alone, atol=1e-6) == same


def test_a_chain_of_three_with_different_actions_forgets_nothing(tmp_path):
    given = {"lstm": True, "lstm_size": 8, "envs_per_worker": 4, "t_max": 8, "batch_size": 16}
    solos, columns = [], ""
    for number, env in enumerate(("toys:Aim-v0", MATCH, "toys:Pair-v0")):
        solos.append(Solo(env, 64, agent="ppo", columns=columns, seed=number, **given).train())
        # The second run brings the first with it, and naming that again adds no column.
        columns = ",".join(filter(None, [saved(solos[-1], tmp_path / str(number)), columns]))
    last = solos[-1]
    assert [column["parents"] for column in last.settings.frozen] == [[], [0]]
    assert last.first["weights/policy/logits_lateral/scales"].shape == (2,)
    for place, solo in enumerate(solos):
        settings, checkpoint = earlier_run(last.settings, checkpoint_of(last), place)
        assert settings == solo.settings
        assert (outputs(settings, checkpoint.tensors) == outputs(settings, solo.store.read())).all()
    with pytest.raises(UsageError, match="--column=3 must be at most 2"):
        earlier_run(last.settings, checkpoint_of(last), 3)


def test_unrolling_recurrent_columns_equals_stepping_them(tmp_path):
    given = {"lstm": True, "lstm_size": 8, "envs_per_worker": 3, "t_max": 14}
    source = saved(Solo(MATCH, 42, **given).train(), tmp_path / "a")
    actor, policy = Solo(MATCH, columns=source, **given).actor()
    actor.unroll(3)
    rollout = actor.unroll(14)
    _, values = policy.model.unroll(rollout.observations, rollout.first_state, rollout.ended)
    np.testing.assert_allclose(values, rollout.values.ravel(), atol=1e-5)


def test_a_blind_column_learns_through_its_laterals(match):
    """Two tanh layers of zeros pass no gradient to each other, so the new column never sees."""
    solo = Solo("toys:Pair-v0", 10_000, columns=match[1], learning_rate=0.01)
    own = [f"weights/policy/dense_{layer}/kernel" for layer in (0, 1)]
    solo.store.write(solo.first | {name: np.zeros_like(solo.first[name]) for name in own})
    assert solo.train().score() > 6  # Blind play scores 3.3 at most.
    assert not any(solo.store.read()[name].any() for name in own)


@pytest.mark.parametrize("scale", [1.0, -0.1])
def test_a_column_on_the_same_game_starts_as_its_source(match, scale, tmp_path):
    source, path = match
    other = saved(Solo("toys:Pair-v0", 64, t_max=4).train(), tmp_path / "other")
    theirs = outputs(source.settings, source.store.read())
    for copy in (True, False):
        given = {"columns": f"{other},{path}", "lateral_scale": scale, "copy_heads": copy}
        solo = Solo(MATCH, **given)
        assert np.allclose(outputs(solo.settings, solo.first), theirs, atol=1e-4) == copy


def test_no_head_is_copied_for_a_mirrored_game(lamp):
    for variant, copied in (("noise", True), ("hflip", False)):
        first = Solo(LAMP, columns=lamp[1], variant=variant, **TINY).first
        assert first["weights/policy/logits/kernel"].any() != copied


def test_random_columns_keep_only_the_input_statistics(match):
    column = under("constants/column_0/", Solo(MATCH, columns=match[1], random_columns=True).first)
    theirs = match[0].store.read()
    assert (column["input/mean"] == theirs["constants/input/mean"]).all()
    assert column["dense_0/kernel"].any()
    assert (column["dense_0/kernel"] != theirs["weights/policy/dense_0/kernel"]).all()


def test_fine_tuning_starts_from_the_source_and_renews_a_head_that_differs(match):
    source, path = match
    theirs = source.store.read()
    same = Solo(MATCH, init_from=path, seed=1)
    assert (outputs(same.settings, same.first) == outputs(source.settings, theirs)).all()
    other = Solo("toys:Pair-v0", init_from=path).first
    changed = {name for name in other if not np.array_equal(other[name], theirs[name])}
    assert changed == {"weights/policy/logits/kernel", "weights/policy/logits/bias"}


@pytest.mark.parametrize("flag", ["columns", "init_from"])
def test_a_source_can_see_a_new_task_through_that_tasks_statistics(tmp_path, flag, caplog):
    source = Solo(DAYLIGHT, 1, **TINY).train()
    path = saved(source, tmp_path / "source")
    given = TINY | {flag: path}
    blinded = Solo(LAMP, **given).first
    assert "Consider --nosource_statistics" in caplog.text
    caplog.clear()
    assert Solo(DAYLIGHT, **given).first
    solo = Solo(LAMP, source_statistics=False, **given)
    first, theirs = solo.first, source.store.read()
    assert not caplog.text
    assert (first["constants/input/mean"] != theirs["constants/input/mean"]).any()
    if flag == "init_from":
        assert (blinded["constants/input/mean"] == theirs["constants/input/mean"]).all()
        return
    unread = {"constants/column_0/input/mean": np.zeros_like(first["constants/input/mean"])}
    assert (outputs(solo.settings, first) == outputs(solo.settings, first | unread)).all()
    settings, checkpoint = earlier_run(solo.settings, checkpoint_of(solo), 0)
    assert (outputs(settings, checkpoint.tensors) == outputs(settings, theirs)).all()
    with pytest.raises(UsageError, match="--frame_differences is False there and True here"):
        Solo(LAMP, source_statistics=False, frame_differences=True, **given)


def test_fine_tuning_a_progressive_run_keeps_its_columns(match, tmp_path):
    second = Solo(MATCH, 256, columns=match[1]).train()
    path = saved(second, tmp_path / "b")
    tuned = Solo(MATCH, init_from=path)
    assert (
        outputs(tuned.settings, tuned.first) == outputs(second.settings, second.store.read())
    ).all()
    with pytest.raises(UsageError, match="Leave --columns out"):
        Solo(MATCH, init_from=path, columns=match[1])


def test_a_source_whose_own_torso_has_changed_is_refused(tmp_path, monkeypatch):
    path = saved(Solo(MATCH, 16, network="toys:torso", t_max=1).train(), tmp_path / "a")
    monkeypatch.setattr("toys.torso", lambda shape: keras.layers.Dense(3))
    for flag in ("columns", "init_from"):
        with pytest.raises(UsageError, match="does not fit the network"):
            Solo(MATCH, network="toys:torso", **{flag: path})


def test_a_source_that_changes_before_the_first_checkpoint_is_noticed(match, tmp_path):
    path = shutil.copytree(match[1], tmp_path / "a")
    solo, folder = Solo(MATCH, columns=str(path)), RunFolder(path)
    folder.write_config(dataclasses.replace(folder.read_config(), run_id="another"))
    with pytest.raises(UsageError, match="source has changed"):
        solo.agent.first_tensors(solo.random)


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


def test_a_cluster_run_outlives_its_source(lab, match):
    source = shutil.copytree(match[1], lab.path / "the source")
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
