"""Exports to ONNX and LiteRT, as someone who has no TensorFlow runs them."""

import pickle
import sys

import numpy as np
import pytest
import tensorflow as tf
from harness import ROOT
from inprocess import Solo, saved

import a3c_ps
from a3c_ps.config.options import PolicyOptions
from a3c_ps.inference.saved import open_saved

NO_TENSORFLOW = """
import pickle, sys
sys.modules["a3c_ps"] = sys.modules["tensorflow"] = sys.modules["keras"] = None
sys.path.append(sys.argv[1])
from play_export import load, play
inputs = pickle.load(open("inputs", "rb"))
results = {path: load(path)[1](**given) for path, given in inputs.items()}
pickle.dump(results, open("outputs", "wb"))
print(*(play(path) for path in sys.argv[2:]))
"""


def stirred(name, value, random):
    is_input_scale = name.endswith("input/scale")
    noise = random.normal(0, 0.1, value.shape) if name.startswith("weights/") else 0
    return np.where(is_input_scale & (value == 0), 1, value + noise).astype(value.dtype)


def balancing():
    """Returns a run on CartPole that pushes the cart to where the pole leans."""
    solo = Solo("CartPole-v1", network="linear", input_norm="scale")
    kernel = np.outer([100, 300, 3000, 1000], [-1, 1])
    solo.store.write(solo.store.read() | {"weights/policy/logits/kernel": kernel})
    return solo


@pytest.mark.extended
@pytest.mark.learns
def test_both_formats_give_tensorflows_outputs_and_play_an_episode(lab, pong):
    random, inputs, expected = np.random.default_rng(0), {}, {}
    runs = {
        "lstm": Solo("CartPole-v1", agent="ppo", lstm=True, lstm_size=8),
        "dict": Solo("guests:Camera", input_norm="scale"),
        "mask": Solo("Taxi-v4", agent="dqn", dueling=True, mode="ensemble", workers=2),
        "glimpse": Solo("toys:Lamp-v0", agent="ppo", input_norm="scale"),
        "real": Solo("Pendulum-v1"),
    }
    for solo in runs.values():  # A new network's outputs are too near 0 to tell a wrong one.
        solo.store.write({n: stirred(n, value, random) for n, value in solo.store.read().items()})
    runs["pole"] = balancing()
    folders = {name: saved(solo, lab.path / name) for name, solo in runs.items()} | {"pong": pong}
    for name, folder in folders.items():
        run = open_saved(PolicyOptions(logdir=folder))
        agent = run.agent()
        export = agent.export_policy(run.checkpoint.tensors)
        given = {
            spec.name: random.integers(0, 2 if spec.dtype == tf.bool else 9, (3, *spec.shape[1:]))
            for spec in export.inputs
        }
        given = {s.name: given[s.name].astype(s.dtype.as_numpy_dtype) for s in export.inputs}
        state = random.random((3, export.state_size), np.float32)
        outputs, after = export.function(*map(tf.constant, given.values()), tf.constant(state))
        for kind in ("onnx", "tflite"):
            path = f"{name}.{kind}"
            if name == "lstm":
                lab.run("export", f"--logdir={folder}", f"--format={kind}", f"--output={path}")
            else:
                a3c_ps.export(folder, lab.path / path, kind)
            inputs[path], expected[path] = given, outputs
            if export.state_size:
                inputs[path] = given | {"state": state}
                expected[path] = outputs | {"next_state" if kind == "onnx" else "state": after}

    (lab.path / "inputs").write_bytes(pickle.dumps(inputs))
    played = ("pole.onnx", "pole.tflite", "lstm.onnx", "lstm.tflite", "pong.onnx")
    user = lab.spawn(sys.executable, "-c", NO_TENSORFLOW, ROOT / "examples", *played)
    assert user.wait() == 0, user.stderr
    for path, found in pickle.loads((lab.path / "outputs").read_bytes()).items():
        assert found.keys() == expected[path].keys()
        for name, value in expected[path].items():
            assert found[name].shape == value.shape
            if not name.startswith("sampled_"):
                np.testing.assert_allclose(
                    found[name], value, 1e-4, 1e-5, err_msg=f"{path}: {name}"
                )
    assert list(map(float, user.stdout.split()))[:2] == [500, 500]  # At random it is about 20.


@pytest.mark.extended
def test_an_export_overwrites_no_other_kind_of_file(lab, pong):
    (lab.path / "notes.txt").write_text("mine")
    export = ("export", f"--logdir={pong}")
    assert "no .onnx" in lab.run(*export, "--format=onnx", "--output=notes.txt", code=2).stderr
    assert "needs --format=tflite" in lab.run(*export, "--output=a.tflite", code=2).stderr
    assert (lab.path / "notes.txt").read_text() == "mine"
