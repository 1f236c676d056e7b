"""What a user brings: an environment, a torso, a Python program, and old launch lines."""

import os
import re
import shlex
import shutil
import signal
import sys
import threading

import numpy as np
import pytest
from harness import ROOT, as_json, until
from inprocess import Solo, settings_for

import a3c_ps
from a3c_ps.agents.interface import SingleEnvPolicy
from a3c_ps.cli.flags import parse_train_flags, train_help
from a3c_ps.config.fields import Alias, RemovedFlag, fields_of
from a3c_ps.config.options import FolderOptions, HostOptions, TaskOptions
from a3c_ps.config.resolve import builtin_agents
from a3c_ps.errors import UsageError
from a3c_ps.rundir.files import read_rows

FAST = {"t_max": 2, "discount": 0.5, "learning_rate": 0.005}


def parsed(line):
    return dict(parse_train_flags(shlex.split(line), HostOptions, TaskOptions)[0].values)


def test_colour_and_env_kwargs_reach_the_network():
    given = {"env_kwargs": "{'side': 9}", "width": 12, "height": 12, "frame_stack": 2}
    job = Solo("toys:Hues-v0", 3000, dense_sizes="16", **given | FAST | {"learning_rate": 0.002})
    assert job.agent.spec.shape == (2, 12, 12, 3)
    assert job.train().score(30) > 9


def test_a_custom_torso_learns_from_nested_observations_and_follows_the_seed():
    job = Solo("toys:Nested-v0", 6000, network="toys:torso", **FAST).train()
    assert job.score(30) > 9
    again, other = (
        Solo("toys:Nested-v0", network="toys:torso", seed=seed).first for seed in (0, 1)
    )
    name = "weights/policy/torso/0_kernel"
    assert (again[name] == job.first[name]).all() and (other[name] != job.first[name]).any()
    with pytest.raises(
        UsageError, match=r"does not fit.* is \(16, 3\) there and \(64, 3\)|missing"
    ):
        Solo("toys:Nested-v0").agent.layout().check(job.first)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"network": "toys:nothing"}, "cannot be imported"),
        ({"network": "toys:np"}, "must name a function"),
        ({"network": "toys:current_fault"}, "return a Keras model.*it returned str"),
        ({"network": "big"}, "or MODULE:FUNCTION"),
        ({"env_kwargs": "dict(side=1)"}, "JSON or a Python literal"),
        ({"env_kwargs": "{'size': 1}"}, "cannot be created"),
        ({"env": "pong", "env_kwargs": "{'mode': 1}"}, "other than Atari"),
        ({"env": "toys:Mach-v0"}, "toys registers no such id. Did you mean toys:Match-v0"),
    ],
)
def test_mistakes_name_their_cause(given, words):
    with pytest.raises(UsageError, match=words):
        Solo(**{"env": "toys:Match-v0"} | given)


def test_the_example_learns_and_arrives(lab):
    program = lab.spawn(sys.executable, ROOT / "examples/lighthouse.py")
    assert program.wait() == 0, program.stderr
    assert float(re.search(r"Mean score: (\S+)", program.stdout)[1]) > 0.6
    assert program.stdout.endswith("Arrived.\n")


def test_modules_in_the_working_directory_reach_every_task(lab):
    shutil.copy(ROOT / "examples/lighthouse.py", lab.path)
    (lab.path / "net.py").write_text(
        "import keras\ndef build(shape):\n    return keras.layers.Dense(shape[0] + 1)\n"
    )
    flags = ["--env=lighthouse:Lighthouse-v0", "--env-kwargs", '{"size": 2}', "--network=net:build"]
    flags += ["--agent=DQN", "--max_steps=2e3", "--workers=1", "--logdir=mes essais/été"]
    program = lab.spawn(f"{lab.bin}/a3c-ps", "launch", *flags)
    assert program.wait() == 0, program.stderr
    assert "Video: mes essais/été/videos/" in program.stdout
    result = as_json(lab.run("eval", "--logdir=mes essais/été", "--json", "--episodes=1"))
    assert result["steps"] >= 2000 and result["ci95"] is None


def test_training_twice_in_one_process_leaves_nothing_behind(tmp_path):
    threads, handler = threading.active_count(), signal.getsignal(signal.SIGINT)
    settings = a3c_ps.Settings(env="toys:Match-v0", workers=2, eval_every=0, max_steps=1e3, **FAST)
    first = a3c_ps.train(settings, tmp_path)
    second = a3c_ps.train(settings.replace(max_steps=8000), tmp_path)
    assert (first.reason, first.logdir) == ("max_steps", tmp_path)
    assert 1000 <= first.steps < 8000 <= second.steps
    assert a3c_ps.train(settings, tmp_path).steps == second.steps
    assert (threading.active_count(), signal.getsignal(signal.SIGINT)) == (threads, handler)
    policy = a3c_ps.load_policy(tmp_path, greedy=True)
    assert [policy.act(number) for number in (2, 0, 1)] == [2, 0, 1]
    assert a3c_ps.evaluate(tmp_path, 4, greedy=True).scores == [10] * 4
    assert a3c_ps.evaluate(tmp_path, 20, checkpoint=0).mean < 6
    with pytest.raises(a3c_ps.RunError, match="does not fit"):
        policy.act("two")


def test_an_interrupt_saves_and_a_failure_raises(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", str(tmp_path / "fault"))
    flags = {"workers": 1, "envs_per_worker": 2, "input_norm": "scale", "max_steps": 0}
    settings, logdir = a3c_ps.Settings(env="toys:Paced-v0", **flags), tmp_path / "run"

    def interrupt():
        until(lambda: list(read_rows(logdir / "episodes.jsonl")), "training")
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        a3c_ps.train(settings, logdir)
    signal.signal(signal.SIGINT, before)
    assert a3c_ps.load_policy(logdir).steps > 0
    (tmp_path / "fault").write_text("raise")
    with pytest.raises(a3c_ps.RunError, match="wheel came off"):
        a3c_ps.train(settings, logdir)


def test_settings_are_checked_as_they_are_made():
    with pytest.raises(a3c_ps.UsageError, match="Did you mean learning_rate"):
        a3c_ps.Settings("ppo", learning_rat=1)
    with pytest.raises(a3c_ps.UsageError, match="at least 1"):
        a3c_ps.Settings("ppo", update_epochs=0)
    assert a3c_ps.Settings(dense_sizes=[8, 8], seed=None).flags == {"dense_sizes": "8,8"}


def test_a_pilot_sees_what_the_batch_saw():
    given = {"width": 12, "height": 12, "variant": "hflip,noise", "lstm": True, "eval_greedy": True}
    job = Solo("toys:Lamp-v0", envs_per_worker=1, dense_sizes="8", lstm_size=8, **given)
    actor, _ = job.actor()
    job.random = np.random.default_rng(5)
    actor._observations = actor._envs.reset(job.random)
    rollout = actor.unroll(8)
    policy = SingleEnvPolicy(job.agent, job.first)
    env = policy.make_env()
    observation, _ = env.reset(seed=int(np.random.default_rng(5).integers(2**31 - 1, size=1)[0]))
    for outputs in rollout.outputs:
        assert policy.act(observation, job.random) == outputs.argmax()
        observation, *_ = env.step(0)
    np.testing.assert_allclose(policy._policy._state, actor._state, atol=1e-6)


@pytest.mark.parametrize("agent", builtin_agents())
def test_every_old_name_leads_to_a_flag(agent):
    cls = builtin_agents()[agent]
    known = {name for c in (cls, FolderOptions, HostOptions, TaskOptions) for name in fields_of(c)}
    assert not known & cls.aliases.keys()
    for name, entry in cls.aliases.items():
        if isinstance(entry, Alias):
            assert {entry.flag, *(flag for each in entry.values.values() for flag in each)} <= known
        else:
            assert isinstance(entry, RemovedFlag)
            named = set(re.findall(r"(?<![\w-])--(\w+)", re.sub("`.*?`", "", entry.advice)))
            assert named <= known
            with pytest.raises(UsageError, match=f"--{name} has no meaning here: "):
                parsed(f"--agent={agent} --{name} 77")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "--model_dir /a --parallelism 8 --max_global_steps 1e7",
            "--logdir=/a --workers=8 --max_steps=10_000_000",
        ),
        (
            "--game=Pong-v0 --use_lstm True --opt rms --train_step 0",
            "--env=Pong-v0 --lstm --optimizer=rmsprop",
        ),
        (
            "--agent ppo --task train --gpu 0,1 --threads 2",
            "--agent=ppo --gpus=0,1 --worker_threads=2",
        ),
        (
            "--agent spiral --task 1 --nodisc_batch_norm",
            "--agent=spiral --task_index=1 --disc_layer_norm=0",
        ),
        (
            "--agent dqn --threads 4 -ot --close2 False",
            "--agent=dqn --workers=4 --tightening --neighbour_choice=sampled",
        ),
        ("--agent dqn --test --test_length=0 --ckpt", "--agent=dqn --preset=test --eval_every=0"),
        (
            "--target_score -5 --no-lstm --Network NATURE",
            "--target_score=-5 --lstm=off --network=nature",
        ),
    ],
)
def test_old_and_casual_spellings_mean_what_ours_do(old, new):
    assert parsed(old) == parsed(new)


def test_old_names_count_per_worker_and_point_to_their_agent():
    text = "{1: {'rom': 'pong', 'lr': 0.5}}"
    second = settings_for("breakout", agent="dqn", workers=2, worker_settings=text).for_worker(1)
    assert (second.env, second.learning_rate) == ("pong", 0.5)
    with pytest.raises(UsageError, match="It is for --agent=dqn"):
        parsed("--rom=pong")
    with pytest.raises(UsageError, match="both stand for --logdir"):
        parsed("--agent=spiral --load_path logs/a --log_dir logs")


def test_help_shows_one_agents_flags_with_its_defaults():
    text = train_help("usage", ["--agent=dqn", "--preset=reference"])
    assert "--replay_size=1000000" in text and "--rom=--env" in text
    assert "--entropy_cost" not in text and "--brush" not in text


def test_every_launch_line_in_the_docs_parses():
    page = (ROOT / "docs/migrating.md").read_text().replace("\\\n", " ")
    lines = re.findall(r"^a3c-ps (?:launch|train) (.*)", page, re.MULTILINE)
    assert len(lines) >= 10
    for old, new in zip(lines[::2], lines[1::2], strict=True):
        assert parsed(old) == parsed(new)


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
