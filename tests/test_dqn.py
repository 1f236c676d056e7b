"""DQN's loop in both modes, its settings, and its ensemble on real clusters."""

import signal

import numpy as np
import pytest
from harness import as_json, until
from inprocess import Solo, settings_for
from toys import Chain

from a3c_ps.agents.dqn.targets import current_members
from a3c_ps.config.resolve import resolve
from a3c_ps.deploy.config import memory_bytes
from a3c_ps.errors import UsageError
from a3c_ps.host import host_memory
from a3c_ps.ps.layout import member_versions, under

MATCH = "toys:Match-v0"
QUICK = {
    "agent": "dqn",
    "workers": 1,
    "dense_sizes": "32",
    "warm_up": 200,
    "batch_size": 32,
    "steps_per_update": 8,
    "target_update": 20,
    "learning_rate": 0.01,
    "discount": 0.5,
    "n_steps": 1,
    "reward_scale": 1.0,
    "held_states": 16,
}
FLAGS = [f"--{name}={value}" for name, value in QUICK.items() if name != "workers"]


def values_of(job, observations):
    policy = job.agent.inference_policy()
    policy.load(job.store.read())
    return policy.values(np.asarray(observations, np.float32)[:, None])


def trained(env, steps, **given):
    return Solo(env, steps, **QUICK | {"max_steps": steps} | given).train()


@pytest.mark.parametrize(
    "given",
    [
        {"mode": "shared", "double_q": True, "n_steps": 2, "loss": "quadratic"},
        {"mode": "shared", "tightening": True},
        {"mode": "ensemble", "tightening": True, "one_bound": False, "neighbour_choice": "sampled"},
        {"preset": "reference", "workers": 2, "dense_activation": "relu"},
    ],
)
def test_it_learns_the_values_of_a_chain(given):
    steady = {"epsilon_schedule": "0:1,0.5:0.02", "learning_rate_schedule": "linear"}
    job = trained("toys:Chain-v0", 2000, **given | steady | {"discount": 0.8, "replay_size": 600})
    values = values_of(job, Chain.states)
    assert values.argmax(axis=1).tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose(values.max(axis=1), Chain.values(0.8), atol=0.05)
    assert job.score(100) > 0.3  # Chance is 1 in 16, and a random first action halves the best.


def test_pixels_are_learnt_from():
    small = {"width": 12, "height": 12, "frame_stack": 2, "learning_rate": 0.002}
    assert trained("toys:Lamp-v0", 3000, **small).score(30) > 9


@pytest.mark.parametrize("given", [{"mode": "shared"}, {"mode": "ensemble", "tightening": True}])
def test_negative_values_are_learnt_through_time_limits(given):
    steady = {"input_norm": "scale", "learning_rate_schedule": "linear", "replay_size": 1000}
    job = trained("toys:Toll-v0", 3000, **steady | given)
    np.testing.assert_allclose(values_of(job, [[1]]), -1 / (1 - 0.5), atol=0.1)


@pytest.mark.parametrize("preset", ["reference", "test"])
def test_the_presets_run_on_atari(preset):
    small = {"warm_up": 30, "replay_size": 200, "workers": 1, "max_steps": 60}
    job = Solo("breakout", 60, agent="dqn", preset=preset, **small).train()
    name = "weights/q/member_0/q/kernel"
    assert job.updates == 8
    assert (job.first["weights/q/member_0/q/bias"] == np.float32(0.1)).all()
    assert (job.store.read()[name] != job.first[name]).any()


def test_schedules_follow_the_runs_length():
    reference = settings_for("breakout", agent="dqn", preset="reference")
    assert (reference.max_steps, reference.eval_every_steps) == (4 * 10**7, 10**6)
    for steps, epsilon, rate in [(5e4, 1, 2e-4), (1.045e6, 0.1, 2e-4), (5.1e6, 0.01, 5e-5)]:
        now = reference.scheduled(steps / 1e7)
        assert now == pytest.approx({"epsilon": epsilon, "learning_rate": rate}, rel=0.01)
    quick = settings_for("breakout", agent="dqn", preset="test", tightening=True)
    assert (quick.max_steps, quick.network, quick.tightening) == (40_000, "linear", True)
    assert quick.scheduled(0.1)["epsilon"] == 1
    assert quick.scheduled(0.19)["epsilon"] == pytest.approx(0.1)
    assert settings_for(MATCH, agent="dqn", epochs=3, max_steps=7).max_steps == 7
    assert settings_for(MATCH, agent="dqn", max_steps=0).schedule_steps() > 0


@pytest.mark.parametrize("index", [0, 7])
def test_a_newcomer_starts_from_the_peer_that_published_last(index):
    job = Solo(MATCH, 64, **QUICK | {"mode": "ensemble", "workers": 2})
    ensemble = job.ensemble("q")
    assert (ensemble.weights(0) != ensemble.weights(1)).any()
    ensemble.publish(1, 10, ensemble.state(1)._replace(updates=5))
    job.index = index
    job.train()
    assert (ensemble.weights(index) == ensemble.weights(1)).all()
    assert ensemble.state(index).updates == 0
    assert job.metrics[-1]["frozen_networks"] == 2  # No untrained member counts.


def test_a_long_silent_member_is_left_out():
    assert current_members({0: 500, 1: 399, 2: 400}, patience=100) == [0, 2]
    job = trained(MATCH, 640, mode="ensemble", workers=2, member_patience=300)
    sizes = [metrics["frozen_networks"] for metrics in job.metrics if "frozen_networks" in metrics]
    assert (sizes[0], sizes[-1]) == (2, 1)


def test_one_workers_episodes_reach_anothers_replay():
    job = trained(MATCH, 640, share_episodes=True, share_steps=35)
    job.index, job.steps, job.limit, job.metrics = 1, 0, 64, []
    job.train()
    assert job.metrics[0] == {"frames_from_peers": 30}  # The three whole games that fit.
    assert job.metrics[-1]["replay_size"] == 64 + 30


@pytest.mark.parametrize(
    "text",
    [
        '{"1": {"env": "Pong", "learning_rate": 1e-4}, "2": {"seed": 3, "double_q": true}}',
        " {1: {'env': 'pong', 'learning-rate': '1e-4'}, 2: {'seed': 3, 'double_q': True},}\n",
    ],
)
def test_workers_with_other_games_get_what_those_imply(text):
    settings = settings_for(MATCH, agent="dqn", workers=3, worker_settings=text)
    assert list(map(settings.task_of, range(3))) == ["toys_Match-v0", "pong", "toys_Match-v0"]
    first, second, third = map(settings.for_worker, range(3))
    assert (second.network, second.frame_stack, second.learning_rate) == ("small", 4, 1e-4)
    assert (first.network, first.seed, third.seed, third.double_q) == ("mlp", 0, 3, True)
    assert settings.for_worker(4) == second


def test_a_changed_flag_reaches_the_workers_that_do_not_name_it():
    text = "{1: {'env': 'pong', 'batch_size': 5}}"
    stored = settings_for(MATCH, agent="dqn", workers=2, worker_settings=text)
    resumed, _ = resolve({"replay_size": 20_000, "batch_size": 9, "workers": 1}, stored)
    assert (resumed.for_worker(1).replay_size, resumed.for_worker(1).batch_size) == (20_000, 5)
    assert resumed.warnings(0) == ["--workers=1 leaves pong with none."]
    assert "ends before it learns" in stored.warnings(stored.max_steps - 10)[0]


def test_tightening_waits_until_enough_episodes_have_ended():
    given = {"tightening": True, "envs_per_worker": 8, "t_max": 1, "warm_up": 90}
    assert trained(MATCH, 152, **given).updates == 0  # 80 steps are in ended games.
    assert trained(MATCH, 160, **given).updates == 1


def test_another_network_is_another_game():
    text = "{1: {'dense_sizes': 8}}"
    settings = settings_for(MATCH, agent="dqn", workers=2, worker_settings=text)
    assert list(settings.tasks()) == ["toys_Match-v0", "toys_Match-v0.1"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"worker_settings": "{0: dict(seed=1)}"}, "must be JSON or a Python literal"),
        ({"worker_settings": "[" * 1000}, "must be nested at most 50 levels deep"),
        ({"worker_settings": "{-1: {}}"}, "must be JSON or a Python literal"),
        ({"worker_settings": "{2: {}}"}, "worker 2: --workers=2"),
        ({"worker_settings": "{0: {'sed': 1}}"}, "sed is not a flag. Did you mean seed"),
        ({"worker_settings": "{0: {'seed': -1}}"}, "worker 0: --seed=-1 must be at least 0"),
        ({"worker_settings": "{0: {'seed': [1]}}"}, "seed must be a number"),
        ({"worker_settings": "{1: {'max_steps': 1}}"}, "the same for all workers"),
        ({"worker_settings": "{1: {'env': 'pnog'}}"}, "worker 1: --env=pnog"),
        ({"worker_settings": "{1: {'env': 'toys:Aim-v0'}}"}, "needs Discrete actions"),
        ({"worker_settings": "{1: {'replay_size': 9, 'warm_up': 0}}"}, "must be at least 192"),
        ({"worker_settings": "{1: {'discount': 0.5}}"}, "discount must be the same"),
        ({"replay_size": 10, "warm_up": 10}, "must be at least 192"),
        ({"replay_size": 100}, "must be at most --replay_size"),
    ],
)
def test_bad_settings_name_their_cause(given, words):
    with pytest.raises(UsageError, match=words):
        settings_for(MATCH, agent="dqn", workers=2, **given)


def test_a_replay_that_cannot_fit_is_refused_with_the_numbers(lab):
    flags = ("--agent=dqn", "--env=pong", "--network=nature", "--workers=2")
    for command in ("train", "launch"):
        refused = lab.run(command, lab.logdir, *flags, "--replay_size=1e9", code=2)
        assert "2 worker(s) need 14,172.0 GB" in refused.stderr
    assert not lab.folder.path.exists()
    refused = lab.run("k8s", "--image=i", *flags, "--replay_size=1e6", code=2)
    assert "need 7.1 GB" in refused.stderr and "--worker_resources is 1.6 GB" in refused.stderr
    (lab.path / "memory.max").write_text("1000\n")
    assert host_memory(only_free=False, cgroup=lab.path) == 1000
    assert [memory_bytes(each) for each in ("5", "2k", "1.5Gi")] == [5, 2000, 1.5 * 2**30]


def test_an_ensemble_outlives_its_members_and_a_restart(lab):
    flags = ("--env=toys:Paced-v0", "--mode=ensemble", "--share_episodes", "--t_max=2")
    flags += ("--envs_per_worker=4", "--input_norm=scale", "--max_steps=100000", "--eval_every=0")
    flags += ("--epsilon_schedule=linear", "--checkpoint_every=1", lab.logdir, *FLAGS)
    hosts = lab.ps_hosts(2)

    def task(role, index, *more):
        return lab.start("train", f"--job_name={role}", f"--task_index={index}", hosts, *more)

    def updates(index):
        saved = lab.checkpoint()
        return saved.tensors.get(f"slots/q/member_{index}/adam_updates", 0) if saved else 0

    tasks = [task("ps", 0), task("ps", 1), task("chief", 0, *flags, "--workers=2")]
    first, newcomer = task("worker", 0), task("worker", 3)  # Worker 1 never comes.
    until(lambda: updates(0) and updates(3), "both members to learn")
    until(lambda: any(row.get("frames_from_peers") for row in lab.rows("metrics")), "a trade")
    newcomer.signal(signal.SIGKILL)
    before = updates(0)
    until(lambda: updates(0) > before + 40, "the other to go on")
    lab.stop(*tasks, first)
    saved, rows = lab.checkpoint(), lab.rows("metrics")
    assert list(member_versions("q", saved.tensors)) == [0, 1, 3]
    assert saved.tensors["slots/q/member_3/0/adam_square/q/kernel"].any()

    resumed = lab.start("train", lab.logdir, "--workers=1", "--warm_up=1000")
    before = updates(0)
    until(lambda: updates(0) > before, "learning after the restart")
    lab.stop(resumed)
    after = [row for row in lab.rows("metrics")[len(rows) :] if "epsilon" in row]
    refilling = [row for row in after if row["steps"] < saved.progress.steps + 1000]
    assert refilling and all(row["updates"] == saved.progress.updates for row in refilling)
    assert after[0]["epsilon"] == pytest.approx(1 - saved.progress.steps / 1e5, abs=0.01)
    for kind in ("weights", "slots"):
        away = f"{kind}/q/member_3/"
        np.testing.assert_equal(under(away, lab.checkpoint().tensors), under(away, saved.tensors))


def test_two_games_on_a_cluster_are_kept_apart(lab):
    games = ("--env=toys:Match-v0", "--worker_settings={1: {'env': 'toys:Toll-v0'}}")
    epochs = ("--epochs=2", "--steps_per_epoch=4000", "--eval_steps=95")
    lab.run("launch", lab.logdir, "--workers=2", *games, *epochs, *FLAGS)
    last = lab.rows("metrics")[-1]
    assert last["scores"]["toys_Toll-v0"] == -3
    assert last["score"] == pytest.approx(last["scores"]["toys_Match-v0"])
    played = {(row["worker"], row["game"]) for row in lab.rows("episodes")}
    assert played == {(0, "toys_Match-v0"), (1, "toys_Toll-v0")}
    match, toll = lab.rows("evals")[-2:]
    assert (match["epoch"], match["episodes"], toll["episodes"]) == (2, 9, 31)
    assert match["mean"] > 9
    assert (toll["total"], toll["max_q"]) == (-95, pytest.approx(-2, abs=0.2))
    assert lab.checkpoint().tensors["weights/q.toys_Toll-v0/q/bias"].shape == (2,)
    result = as_json(lab.run("eval", lab.logdir, "--json"))
    assert result["mean"] > 9 and result["games"]["toys_Toll-v0"]["mean"] == -3
    assert "toys_Match-v0, toys_Toll-v0" in lab.run("eval", lab.logdir, "--game=x", code=2).stderr
