"""What a user takes from a run: evaluations, videos, exports and reports."""

import csv
import io
import json
import pickle
import statistics
import sys

import cv2
import numpy as np
import pytest
from harness import as_json
from inprocess import Solo, saved
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import a3c_ps
from a3c_ps.agents.export import write_export
from a3c_ps.agents.saved import open_saved
from a3c_ps.agents.spiral.inference import Actor
from a3c_ps.config.options import PolicyOptions
from a3c_ps.errors import UsageError
from a3c_ps.rl.returns import confidence_interval
from a3c_ps.rundir.files import append_rows
from a3c_ps.rundir.folder import RunFolder
from a3c_ps.rundir.media import Board

# It gets the folders and their inputs, and may import neither us nor Keras's or gymnasium's layers.
STRANGER = """
import pickle, sys
sys.modules["a3c_ps"] = sys.modules["gymnasium"] = None
import tensorflow as tf
results = {}
for folder, steps in pickle.load(open("inputs", "rb")).items():
    model = tf.saved_model.load(folder)
    model.act(**steps[-1])
    model.reset()
    results[folder] = [{k: v.numpy() for k, v in model.act(**step).items()} for step in steps]
    serve, state = model.signatures["serving_default"], {}
    if spec := serve.structured_input_signature[1].get("state"):
        state = {"state": tf.zeros((2, spec.shape[1]))}
    for step, kept in zip(steps, results[folder]):
        outputs = serve(**{k: tf.constant(v) for k, v in step.items()}, **state)
        state = {"state": outputs["state"]} if state else {}
        assert all((outputs[name].numpy() == kept[name]).all() for name in kept)
pickle.dump(results, open("outputs", "wb"))
"""


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    job = Solo(
        "pong", 16, envs_per_worker=2, t_max=8, input_norm_steps=8, eval_max_steps=30
    ).train()
    return saved(job, tmp_path_factory.mktemp("runs") / "pong")


def test_the_interval_holds_the_true_mean_about_as_often_as_it_says():
    """A normal sample's mean is independent of its residuals, and the interval moves with it.

    So one interval gives the exact coverage among all samples that have those residuals.
    """
    random, coverages = np.random.default_rng(0), []
    for mean, spread, count in ((0, 10, 400), (-21, 0.5, 100), (5000, 300, 200)):
        draws = random.normal(size=count)
        scores = mean + spread * (draws - draws.mean()) / draws.std(ddof=1)
        low, high = confidence_interval(scores)
        error = statistics.NormalDist(0, spread / count**0.5)  # Of a sample's mean.
        misses = error.cdf(mean - high), 1 - error.cdf(mean - low)
        assert misses == pytest.approx((0.025, 0.025), abs=0.012)
        coverages.append(1 - sum(misses))
    assert np.mean(coverages) == pytest.approx(0.95, abs=0.01)


def test_eval_records_each_game_and_counts_those_it_cut(lab, pong):
    flags = ("--episodes=2", "--record=a b", "--greedy", "--seed=3", "--env=ALE/Pong-v5", "--json")
    result = as_json(lab.run("eval", f"--logdir={pong}", *flags))
    assert (result["capped"], result["lengths"], result["ci95"]) == (2, [30, 30], [0, 0])
    assert sorted(path.name for path in (lab.path / "a b").iterdir()) == [
        "episode-1.webm",
        "episode-2.webm",
    ]


def test_another_protocol_changes_only_what_it_names(pong):
    def rules(**protocol):
        settings = open_saved(PolicyOptions(logdir=pong), protocol).settings
        return settings.sticky_actions, settings.noop_max, settings.width

    assert rules() == (0, 30, 42)
    assert rules(env="ale/pong-v5") == rules(sticky_actions=0.25) == (0.25, 30, 42)
    assert rules(env="ALE/Pong-v5", sticky_actions=0.5, noop_max=0) == (0.5, 0, 42)
    with pytest.raises(UsageError, match=r"needs .* to 4 actions, and the run has learnt"):
        rules(env="breakout")
    with pytest.raises(UsageError, match="one of newest, 16"):
        open_saved(PolicyOptions(logdir=pong, checkpoint="17"))


def test_a_seed_decides_an_evaluation(tmp_path):
    logdir = saved(Solo("toys:Match-v0", 256).train(), tmp_path / "run")
    first, again, other = (a3c_ps.evaluate(logdir, 8, seed=seed).scores for seed in (1, 1, 2))
    assert first == again != other


def test_play_shows_a_window_or_writes_a_video(lab, pong):
    headless = {"DISPLAY": "", "WAYLAND_DISPLAY": ""}
    path = lab.run("play", f"--logdir={pong}", env=headless).stdout.split(": ")[1].strip()
    video = cv2.VideoCapture(path)
    assert sum(video.read()[0] for _ in range(40)) == 31
    shown = {"DISPLAY": "pretend", "SDL_VIDEODRIVER": "dummy"}
    assert lab.run("play", f"--logdir={pong}", "--episodes=1", env=shown).stdout == "Score 0\n"


def test_exports_of_every_agent_give_the_same_outputs_with_only_tensorflow(lab, pong):
    random, inputs, expected = np.random.default_rng(0), {}, {}

    def export(job, name):
        run = open_saved(PolicyOptions(logdir=saved(job, lab.path / name)))
        (lab.path / f"{name}-export").mkdir()
        write_export(job.agent, run, lab.path / f"{name}-export/protocol.json")
        return f"{name}-export"

    def observations(spec):
        return [random.integers(0, 9, (2, *spec.shape)).astype(spec.dtype) for _ in range(3)]

    recurrent = {"lstm": True, "lstm_size": 8, "envs_per_worker": 2, "t_max": 8}
    first = Solo("toys:Aim-v0", 16, **recurrent).train()
    aim = export(first, "aim")
    second = Solo("toys:Pair-v0", agent="ppo", columns=str(lab.path / "aim"), **recurrent)
    for job, folder in ((first, aim), (second, export(second, "pair"))):
        inputs[folder] = [{"observations": each} for each in observations(job.agent.spec)]
        state, expected[folder] = job.agent.policy.initial_state(2), []
        for step in inputs[folder]:
            outputs, values, state = job.agent.policy(step["observations"], state)
            best = job.agent.spec.actions.mode(outputs)
            actions = np.clip(1 + 2 * best, -1, 3) if job is first else best + np.array([0, 5])
            expected[folder].append({"values": values, "actions": actions})

    job = Solo(
        "toys:ThreeLives-v0",
        agent="dqn",
        mode="ensemble",
        workers=4,
        network="toys:torso",
        dense_sizes="8",
    )
    policy, folder = job.agent.inference_policy(), export(job, "dqn")
    policy.load(job.first)
    inputs[folder] = [{"observations": each} for each in observations(job.agent.models[""].spec)]
    rows = [policy.values(step["observations"]) for step in inputs[folder]]
    expected[folder] = [{"q_values": row, "actions": 7 + row.argmax(axis=1)} for row in rows]

    job = Solo("simple", agent="spiral", episode_length=3)
    folder = export(job, "spiral")
    batch = Actor(job.settings, job.agent.painter, None, 2).paint(random, greedy=True)
    lasts = np.concatenate([np.full((2, 1, 2), -1, np.int32), batch.actions], axis=1)
    fixed = {"targets": batch.targets, "dice": np.full((2, 2), -1, np.float32)}
    inputs[folder] = [
        fixed | {"canvases": batch.canvases[:, t], "last_actions": lasts[:, t]} for t in range(3)
    ]
    expected[folder] = [
        {"actions": batch.actions[:, t], "values": batch.values[:, t]} for t in range(3)
    ]

    folder = lab.run("export", f"--logdir={pong}", "--output=pong export").stdout.strip()
    run = open_saved(PolicyOptions(logdir=pong))
    agent = run.agent()
    agent.inference_policy().load(run.checkpoint.tensors)
    inputs[folder] = [{"observations": each} for each in observations(agent.spec)]
    rows = [
        agent.policy(step["observations"], agent.policy.initial_state(2)) for step in inputs[folder]
    ]
    expected[folder] = [{"logits": row.outputs} for row in rows]
    protocol = json.loads((lab.path / folder / "protocol.json").read_text())
    assert protocol["inputs"] == {"observations": {"dtype": "uint8", "shape": [None, 4, 42, 42]}}
    assert protocol["environment"]["frame_skip"] == "4"
    assert "other files" in lab.run("export", f"--logdir={pong}", "--output=.", code=2).stderr

    (lab.path / "inputs").write_bytes(pickle.dumps(inputs))
    stranger = lab.spawn(sys.executable, "-c", STRANGER)
    assert stranger.wait() == 0, stranger.stderr
    for folder, steps in pickle.loads((lab.path / "outputs").read_bytes()).items():
        for given, wanted in zip(steps, expected[folder], strict=True):
            for name, value in wanted.items():
                np.testing.assert_allclose(given[name], value, atol=1e-4, err_msg=folder)


def test_a_report_groups_seeds_and_keeps_text_as_text(lab):
    job = Solo("toys:Match-v0")
    (lab.path / "runs").mkdir()
    for name, seed, rate, slope in [("a", 0, 0.1, 1), ("b", 1, 0.1, 3), ("<i>$c", 0, 0.2, 5)]:
        job.settings = job.settings.__class__(
            **vars(job.settings) | {"seed": seed, "learning_rate": rate}
        )
        folder = RunFolder(saved(job, lab.path / "runs" / name))
        rows = [
            {"steps": 10 * t, "seconds": t, "score": slope * t, "steps_per_second": 10}
            for t in range(3 + seed)
        ]
        append_rows(folder.metrics, rows)
        for event in ["load"] * (1 + seed):
            folder.record(event, steps=10)
    (folder.videos / "step-000000000020.webm").write_bytes(b"film")

    table = list(csv.DictReader(io.StringIO(lab.run("report", "--logdir=runs", "--csv").stdout)))
    seeds = [row for row in table if row["settings"].endswith("learning_rate=0.1")]
    curve = [r for r in seeds if (r["measure"], r["axis"]) == ("score", "steps")]
    numbers = [[float(row[key]) for key in ("x", "runs", "mean", "min", "max")] for row in curve]
    assert numbers == [[0, 2, 0, 0, 0], [10, 2, 2, 1, 3], [20, 2, 4, 2, 6], [30, 1, 9, 9, 9]]
    assert [(r["min"], r["max"]) for r in seeds if r["measure"] == "restarts"] == [("0", "1")]
    assert {row["group"] for row in table} == {"A", "B"}

    assert (
        lab.run("report", "--logdir=runs/a,runs/b", "--logdir", "runs/<i>$c").stdout
        == "report.html\n"
    )
    page = (lab.path / "report.html").read_text()
    assert "&lt;i&gt;$c" in page and "<i>" not in page and "<script" not in page
    assert page.count('src="') == page.count('src="data:') == 3
    assert "data:video/webm;base64,ZmlsbQ==" in page and "resumed from a checkpoint" in page
    assert page.split("All settings")[0].count("<code>--") == 1  # Only the learning rate differs.
    assert "holds no run" in lab.run("report", "--logdir=runs/a/logs", code=2).stderr


def test_tensorboard_reads_the_settings_as_hparams(tmp_path):
    folder = RunFolder(tmp_path)
    folder.make_directories()
    Board(folder, 0).settings({"agent": "ppo", "learning_rate": 0.5, "crop": None}, "a run")
    events = EventAccumulator(str(folder.tensorboard))
    events.Reload()
    content = events.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
    start = metadata.parse_session_start_info_plugin_data(content)
    assert (start.group_name, set(start.hparams)) == ("a run", {"agent", "learning_rate"})
    assert start.hparams["learning_rate"].number_value == 0.5
