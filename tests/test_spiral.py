"""SPIRAL's losses, networks and roles."""

import json
import signal

import numpy as np
import pytest
import tensorflow as tf
from harness import DIGITS, as_json, until
from inprocess import Solo, settings_for
from PIL import Image

from a3c_ps.agents.spiral.inference import Actor
from a3c_ps.agents.spiral.learners import CriticLearner, PolicyLearner, RewardModel
from a3c_ps.agents.spiral.networks import Critic, Painter
from a3c_ps.errors import UsageError
from a3c_ps.heartbeat import Clock
from a3c_ps.ps.backends import LocalBackend
from a3c_ps.ps.mailboxes import Queue
from a3c_ps.rl.losses import critic_loss
from a3c_ps.roles.metrics import Membership

SPIRAL = ("--agent=spiral", f"--dataset={DIGITS}")


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "bars.npz"
    images = np.zeros((40, 24, 24), np.uint8)
    for i, image in enumerate(images):
        image[4 + i % 16 : 7 + i % 16, 4:20] = 255
    np.savez(path, images=images)
    return str(path)


def painted(bars, env="mnist", **given):
    settings = settings_for(env, agent="spiral", dataset=bars, episode_length=3, **given)
    random = np.random.default_rng(0)
    painter = Painter(settings, random)
    # Far from uniform, so that a wrong input shows in the probabilities.
    flat = np.concatenate([each.numpy().ravel() for each in painter.weights.trainable])
    painter.weights.load(flat + random.normal(0, 0.03, flat.shape).astype(np.float32))
    actor = Actor(settings, painter, np.load(bars)["images"][..., None], 6)
    actor.paint(random)  # Nothing of it may linger.
    return settings, painter, actor.paint(random)


@pytest.mark.parametrize(
    ("critic", "penalty", "loss"),
    [
        (lambda x: tf.reduce_sum(x * [3, 4], axis=1), 16, 325),
        (lambda x: tf.reduce_sum(x * x, axis=1) / 2, 0.009724, 1.694487),
    ],
)
def test_the_worked_critic_losses(critic, penalty, loss):
    metrics = critic_loss(critic, *map(tf.constant, ([[1.0, 0]], [[0.0, 2]], [0.25])), 20)
    assert (float(metrics.penalty), float(metrics.loss)) == pytest.approx((penalty, loss), abs=2e-5)


@pytest.mark.parametrize(
    "given",
    [
        {"channels": 3},
        {"conditional": False, "location_size": 9},
        {"preset": "reference", "screen_size": 24, "location_size": 16, "scale": 0.125},
    ],
)
def test_the_learner_gives_the_actors_probabilities_until_the_weights_differ(bars, given):
    settings, painter, batch = painted(bars, **given)
    learner = PolicyLearner(settings, painter)
    gradient, metrics = learner.gradient(batch, np.ones_like(batch.rewards), 0.01)
    assert batch.log_probabilities[..., 1].std() > 0.01
    assert metrics["log_ratio"] < 1e-4
    assert np.isfinite(gradient).all() and gradient.any()
    painter.weights.load(np.zeros_like(gradient))
    assert learner.gradient(batch, batch.rewards, 0.01)[1]["log_ratio"] > 0.01


def test_choices_that_a_jump_ignores_are_not_learnt_from(bars):
    settings = settings_for("mnist", agent="spiral", dataset=bars)
    actions = np.zeros((1, 3, 5), int)
    actions[0, 2, 0] = 1
    used = PolicyLearner(settings, Painter(settings)).used(actions)
    assert used[0].tolist() == [[0, 1, 0, 0, 0], [1, 1, 1, 1, 1], [1, 1, 0, 0, 0]]


def test_the_critic_rewards_the_last_step_or_each_improvement(bars):
    settings, painter, batch = painted(bars, loss="gan")
    critic = Critic(settings, np.random.default_rng(0))
    first, last = (
        critic.scores(critic.inputs(batch.canvases[:, t], batch.targets)).numpy() for t in (0, -1)
    )
    by_stroke = RewardModel(settings, critic, painter.pictures).rewards(batch)
    np.testing.assert_allclose(by_stroke.sum(axis=1), last - first, atol=1e-5)
    original = {"loss": "gan", "reward_timing": "last", "gan_reward": "sigmoid"}
    settings = settings_for("mnist", agent="spiral", dataset=bars, **original)
    at_the_end = RewardModel(settings, critic, painter.pictures).rewards(batch)
    np.testing.assert_allclose(at_the_end[:, -1], 1 / (1 + np.exp(-last)), atol=1e-5)
    assert not at_the_end[:, :-1].any()


def test_the_critic_learns_to_rank_paintings_by_how_far_they_are_from_their_targets(bars):
    settings = settings_for(
        "mnist",
        agent="spiral",
        dataset=bars,
        loss="gan",
        disc_batch_size=8,
        disc_dim=4,
        screen_size=24,
    )
    random, targets = np.random.default_rng(0), 255 - np.load(bars)["images"][..., None]
    critic, blank = Critic(settings, random), np.full_like(targets, 255)
    learner = CriticLearner(settings, critic, tf.TensorSpec((None, 24, 24, 1), tf.uint8))
    assert not learner.is_ready
    learner.add(blank, targets)
    flat = np.concatenate([each.numpy().ravel() for each in critic.weights.trainable])
    assert learner.is_ready
    for _ in range(150):
        gradient, metrics = learner.gradient(random)
        flat -= 0.002 * np.sign(gradient)
        critic.weights.load(flat)
    assert not learner.is_ready  # It has drawn more than --disc_replay_ratio allows.
    faint = targets // 2 + 127
    scores = [np.mean(critic.scores(critic.inputs(x, targets))) for x in (blank, faint, targets)]
    assert scores == sorted(scores)
    assert metrics["critic_distance"] > 10 and metrics["critic_penalty"] < 2


def test_a_learner_that_has_been_slow_is_not_taken_for_dead():
    membership = Membership(settings_for("simple", agent="spiral"), 60, Clock())
    for seconds in (20, 0.5, 0.5):
        membership.hear({"worker": 0, "host": "h", "pid": 1, "seconds": seconds})
    assert membership.members[0].patience > 40
    assert not membership.lacks_essential and not membership.is_learning  # It has no actor yet.


def test_the_reference_has_the_originals_sizes(bars):
    settings = settings_for("simple_mnist", agent="spiral", preset="reference", dataset=bars)
    assert [each.size for each in settings.components()] == [2, 1024, 1024]
    shapes = Painter(settings).weights.shapes(trainable=True)
    assert shapes["conv_0/kernel"] == (5, 5, 2, 32)
    assert shapes["dense/kernel"] == (6 * 6 * 32, 256)
    assert shapes["last_action/kernel"] == (3 * 16, 32)
    assert shapes["end_up_0/kernel"] == (4, 4, 32, 16)
    assert {"block_7_b/kernel", "control_block_7_b/kernel", "end_up_2/kernel"} <= shapes.keys()
    assert Critic(settings).weights.shapes(trainable=True)["conv_5/kernel"] == (5, 5, 1024, 2048)
    assert settings.min_workers() == 3


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"env": "pong"}, "must be one of simple, simple_mnist, mnist"),
        ({"conditional": False, "loss": "l2"}, "needs a target"),
        ({"env": "simple", "conditional": False}, "not for --env=simple"),
        ({"loss": "gan", "workers": 2}, "this agent needs 3"),
        ({"network": "resnet"}, "8, 16 or 32"),
    ],
)
def test_bad_settings_name_their_cause(given, words):
    with pytest.raises(UsageError, match=words):
        settings_for(**{"env": "mnist", "agent": "spiral", "dataset": str(DIGITS)} | given)


def test_a_queue_answers_at_once_when_it_is_full_or_empty():
    queue = Queue(LocalBackend(), "test", 2)
    assert [queue.put(message) for message in (b"a\0", b"b", b"c")] == [True, True, False]
    assert (queue.take(1), queue.take(5), queue.take(5)) == ([b"a\0"], [b"b"], [])


def test_a_full_queue_holds_an_actor_back():
    job = Solo("simple", 10**6, agent="spiral", envs_per_worker=2, policy_batch_size=6, workers=2)
    job.index = 1
    assert job.train().steps == 3 * 2 * 6
    assert job.queue("trajectories").size() == 3


def test_it_learns_to_copy_digits_and_paints_a_users_image(lab):
    lab.run("train", lab.logdir, *SPIRAL, "--max_steps=40000")
    result = as_json(lab.run("eval", lab.logdir, "--json"))
    assert (result["episodes"], result["mse_blank"]) == (500, pytest.approx(0.112, abs=0.005))
    assert result["mse"] < 0.09 < result["mse_shuffled"]
    assert lab.rows("evals")[-1]["mse"] == pytest.approx(result["mse"], abs=1e-3)
    assert b"eval/paintings" in next(lab.folder.tensorboard.iterdir()).read_bytes()

    digit = np.zeros((90, 90), np.uint8)
    digit[18:72, 40:50] = 255
    Image.fromarray(digit).save(lab.path / "a one.png")
    assert "Swapping" in lab.run("paint", lab.logdir, "a one.png").stderr
    ink = 255 - np.array(Image.open(lab.path / "a one-painting.png").convert("L"), float)
    assert ink[:, 9:19].sum() > 0.7 * ink.sum() > 0
    marks = json.loads((lab.path / "a one-painting.json").read_text())["strokes"]
    assert (lab.path / "a one-painting.svg").read_text().count("<path") == len(marks)
    with Image.open(lab.path / "a one-painting.gif") as animation:
        assert 1 < animation.n_frames <= len(marks) + 1
    for words, arguments in [
        ("takes one image", ()),
        ("cannot be read as an image", ("a one-painting.json", "--output=out")),
        ("would overwrite", ("a one.png", "--output=a one.svg")),
    ]:
        assert words in lab.run("paint", lab.logdir, *arguments, code=2).stderr


def test_both_learners_and_an_actor_are_killed_in_turn_and_the_run_finishes(lab):
    small = (
        "--envs_per_worker=16",
        "--policy_batch_size=16",
        "--disc_batch_size=16",
        "--disc_dim=4",
    )
    flags = (*SPIRAL, *small, "--loss=gan", "--ps=2", "--checkpoint_every=1", "--eval_every=0")
    program = lab.start("launch", lab.logdir, *flags, "--max_steps=0")

    def updates():
        saved = lab.checkpoint()
        names = (f"slots/{group}/adam_updates" for group in ("policy", "critic"))
        return np.array([saved.tensors.get(name, 0) if saved else 0 for name in names])

    until(lambda: (updates() > 5).all() and lab.status()["workers"] == 3, "both to learn")
    for index in range(3):
        killed = lab.send(signal.SIGKILL, "worker", index)
        before = updates()
        until(lambda: lab.row("worker", index)["pid"] != killed, "a new worker")  # noqa: B023
        assert (updates() >= before).all()
        before = updates()
        until(lambda: (updates() > before + 2).all(), "both to learn on")  # noqa: B023
    lab.stop(program)
    assert [event["worker"] for event in lab.events("rejoin")] == [0, 1, 2]
    assert len(lab.events("load")) == 1 and lab.checkpoint().progress.updates == updates()[0]
    events = b"".join(path.read_bytes() for path in lab.folder.tensorboard.iterdir())
    assert b"train/critic_loss" in events and b"train/critic_penalty" in events
    until(lambda: not lab.processes(), "every task to end")
