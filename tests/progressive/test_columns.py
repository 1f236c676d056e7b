"""Progressive networks: the lateral connections, and what stays frozen."""

import numpy as np
import pytest
import tensorflow as tf
from inprocess import Solo, checkpoint_of, saved, settings_for
from transfer import DAYLIGHT, LAMP, MATCH, TINY, outputs

from a3c_ps.errors import UsageError
from a3c_ps.networks.layers import Initializers
from a3c_ps.progressive.columns import Adapter
from a3c_ps.progressive.config import TransferSettings
from a3c_ps.progressive.sources import earlier_run
from a3c_ps.ps.layout import under


def test_the_adapter_of_the_worked_example():
    initial = Initializers("fan_in", None)
    settings = TransferSettings(
        laterals="single", lateral_scale=0.5, adapter_width=1.0, normalize_laterals=False
    )
    adapter = Adapter(initial.dense(2, 1, "dense"), 1, [tf.TensorShape((1, 2))], settings, initial)
    first = [tf.constant([[1.0, 2.0]])]
    adapter(first)
    adapter.v.kernel.assign(np.array([[2.0, 1], [1, -1]]).T)
    adapter.u.kernel.assign(np.array([[-1.0, 1], [2, 1]]).T)
    assert adapter(first).numpy().tolist() == [[-2, 4]]
    assert tf.nn.relu(adapter(first) + np.array([0.5, -1])).numpy().tolist() == [[0, 3]]


@pytest.mark.slow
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


@pytest.mark.slow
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
    metrics = next(metrics for metrics in solo.metrics[::-1] if "laterals/conv_1_share" in metrics)
    assert 0 < metrics["laterals/dense_0_share"] < 1
    assert float(metrics["laterals/policy_scale_0"]) == pytest.approx(0.1, rel=0.2)


@pytest.mark.slow
def test_a_scale_of_zero_is_a_plain_column(lamp):
    for scale, same in ((0.0, True), (1.0, False)):
        given = {"normalize_laterals": False, "lateral_scale": scale, "copy_heads": not scale}
        solo = Solo(LAMP, columns=lamp[1], **given, **TINY)
        plain = {n: v for n, v in solo.first.items() if "lateral" not in n and "column_" not in n}
        alone = outputs(lamp[0].settings, plain)
        assert np.allclose(outputs(solo.settings, solo.first), alone, atol=1e-6) == same


@pytest.mark.extended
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


@pytest.mark.slow
def test_unrolling_recurrent_columns_equals_stepping_them(tmp_path):
    given = {"lstm": True, "lstm_size": 8, "envs_per_worker": 3, "t_max": 14}
    source = saved(Solo(MATCH, 42, **given).train(), tmp_path / "a")
    actor, policy = Solo(MATCH, columns=source, **given).actor()
    actor.unroll(3)
    rollout = actor.unroll(14)
    values = policy.model.unroll(rollout.observations, rollout.first_state, rollout.ended).values
    np.testing.assert_allclose(values, rollout.values.ravel(), atol=1e-5)


@pytest.mark.learns
def test_a_blind_column_learns_through_its_laterals(expert):
    """Two tanh layers of zeros pass no gradient to each other, so the new column never sees."""
    solo = Solo("toys:Pair-v0", 10_000, columns=expert[1], learning_rate=0.01)
    own = [f"weights/policy/dense_{layer}/kernel" for layer in (0, 1)]
    solo.store.write(solo.first | {name: np.zeros_like(solo.first[name]) for name in own})
    assert solo.train().score() > 6  # Blind play scores 3.3 at most.
    assert not any(solo.store.read()[name].any() for name in own)


@pytest.mark.extended
@pytest.mark.parametrize("scale", [1.0, -0.1])
def test_a_column_on_the_same_task_starts_as_its_source(match, scale, tmp_path):
    source, path = match
    other = saved(Solo("toys:Pair-v0", 64, t_max=4).train(), tmp_path / "other")
    theirs = outputs(source.settings, source.store.read())
    for copy in (True, False):
        given = {"columns": f"{other},{path}", "lateral_scale": scale, "copy_heads": copy}
        solo = Solo(MATCH, **given)
        assert np.allclose(outputs(solo.settings, solo.first), theirs, atol=1e-4) == copy


@pytest.mark.extended
@pytest.mark.parametrize(("first", "env"), [("toys:Pair-v0", MATCH), ("toys:Aim-v0",) * 2])
def test_heads_are_copied_along_a_chain(first, env, tmp_path):
    source = Solo(first, 256, learning_rate=0.01).train()
    for number in range(2):
        path = saved(source, tmp_path / str(number))
        source = Solo(env, 256, columns=path, learning_rate=0.01).train()
    last = Solo(env, columns=saved(source, tmp_path / "last"))
    theirs = outputs(source.settings, source.store.read())
    np.testing.assert_allclose(outputs(last.settings, last.first), theirs, atol=1e-6)
    assert not np.allclose(outputs(source.settings, source.first), theirs, atol=1e-3)


@pytest.mark.slow
def test_no_head_is_copied_for_a_changed_picture(lamp):
    for variant, place in (("noise", 0), ("hflip", None)):
        assert settings_for(LAMP, columns=lamp[1], variant=variant, **TINY).copied_column == place


@pytest.mark.slow
def test_heads_are_copied_between_the_names_of_one_game(tmp_path):
    source = saved(Solo("PongNoFrameskip-v4", 8, input_norm="scale").train(), tmp_path / "pong")
    for env, place in (("pong", 0), ("ALE/Pong-v5", 0), ("qbert", None)):  # All have 6 actions.
        assert settings_for(env, columns=source).copied_column == place


@pytest.mark.extended
def test_a_new_column_starts_as_from_scratch_whatever_its_source(tmp_path):
    source = Solo(DAYLIGHT, 1, **TINY).train()
    huge = {n: 30 * v for n, v in source.store.read().items() if n.endswith("/kernel")}
    source.store.write(source.store.read() | huge)
    path, found = saved(source, tmp_path / "source"), []
    for given in ({}, {"columns": path}, {"columns": path, "normalize_laterals": False}):
        metrics = Solo(LAMP, 1, **TINY, **given).train().metrics
        found.append([next(m[k] for m in metrics if k in m) for k in ("entropy", "gradient_norm")])
    scratch, progressive, unscaled = np.array(found)
    assert progressive[0] == pytest.approx(scratch[0], rel=0.01)
    assert 0.4 < progressive[1] / scratch[1] < 2.5
    assert unscaled[1] > 100 * scratch[1]


@pytest.mark.slow
def test_random_columns_keep_only_the_input_statistics(match):
    column = under("constants/column_0/", Solo(MATCH, columns=match[1], random_columns=True).first)
    theirs = match[0].store.read()
    assert (column["input/mean"] == theirs["constants/input/mean"]).all()
    assert column["dense_0/kernel"].any()
    assert (column["dense_0/kernel"] != theirs["weights/policy/dense_0/kernel"]).all()
