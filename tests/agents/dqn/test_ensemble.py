"""DQN's ensemble, and the episodes that its workers share."""

import signal

import numpy as np
import pytest
from inprocess import Solo
from small_dqn import FLAGS, QUICK, trained

from a3c_ps.agents.dqn.targets import current_members
from a3c_ps.ps.layout import member_versions, under

MATCH = "toys:Match-v0"


@pytest.mark.slow
@pytest.mark.parametrize("index", [0, 7])
def test_a_new_member_starts_from_the_peer_that_published_last(index):
    solo = Solo(MATCH, 64, **QUICK | {"mode": "ensemble", "workers": 2})
    ensemble = solo.ensemble("q")
    assert (ensemble.weights(0) != ensemble.weights(1)).any()
    ensemble.publish(1, 10, ensemble.state(1)._replace(updates=5))
    solo.index = index
    solo.train()
    assert (ensemble.weights(index) == ensemble.weights(1)).all()
    assert ensemble.state(index).updates == 0
    assert solo.metrics[-1]["frozen_networks"] == 2  # No untrained member counts.


@pytest.mark.slow
def test_a_long_silent_member_is_left_out():
    assert current_members({0: 500, 1: 399, 2: 400}, patience=100) == [0, 2]
    solo = trained(MATCH, 640, mode="ensemble", workers=2, member_patience=300)
    sizes = [metrics["frozen_networks"] for metrics in solo.metrics if "frozen_networks" in metrics]
    assert (sizes[0], sizes[-1]) == (2, 1)


@pytest.mark.slow
def test_one_workers_episodes_reach_anothers_replay():
    solo = trained(MATCH, 640, share_episodes=True, share_steps=35, durable_replay=False)
    solo.index, solo.steps, solo.limit, solo.metrics = 1, 0, 64, []
    solo.train()
    assert solo.metrics[0] == {"frames_from_peers": 33}  # The three whole episodes that fit.
    assert solo.metrics[-1]["replay_size"] == 64 + 30


@pytest.mark.extended
@pytest.mark.cluster
def test_an_ensemble_outlives_its_members_and_a_restart(lab):
    flags = ("--env=toys:Paced-v0", "--mode=ensemble", "--share_episodes", "--t_max=2")
    flags += ("--envs_per_worker=4", "--input_norm=scale", "--max_steps=100000", "--eval_every=0")
    flags += ("--epsilon_schedule=linear", "--checkpoint_every=1", lab.logdir, *FLAGS)
    flags += ("--nodurable_replay",)  # So episodes go through the mailbox, and a restart refills.
    hosts = lab.ps_hosts(2)

    def task(role, index, *more):
        return lab.start("train", f"--job_name={role}", f"--task_index={index}", hosts, *more)

    def updates(index):
        saved = lab.checkpoint()
        return saved.tensors.get(f"slots/q/member_{index}/adam_updates", 0) if saved else 0

    tasks = [task("ps", 0), task("ps", 1), task("chief", 0, *flags, "--workers=2")]
    first, newcomer = task("worker", 0), task("worker", 3)  # Worker 1 never comes.
    lab.until(lambda: updates(0) and updates(3), "both members to learn")
    lab.until(
        lambda: any(row.get("frames_from_peers") for row in lab.rows("metrics")), "a shared episode"
    )
    newcomer.signal(signal.SIGKILL)
    before = updates(0)
    lab.until(lambda: updates(0) > before + 40, "the other to go on")
    lab.stop(*tasks, first)
    saved, rows = lab.checkpoint(), lab.rows("metrics")
    assert list(member_versions("q", saved.tensors)) == [0, 1, 3]
    assert saved.tensors["slots/q/member_3/0/adam_square/q/kernel"].any()

    resumed = lab.start("train", lab.logdir, "--workers=1", "--warm_up=1000")
    before = updates(0)
    lab.until(lambda: updates(0) > before, "learning after the restart")
    lab.stop(resumed)
    after = [row for row in lab.rows("metrics")[len(rows) :] if "epsilon" in row]
    refilling = [row for row in after if row["steps"] < saved.progress.steps + 1000]
    assert refilling and all(row["updates"] == saved.progress.updates for row in refilling)
    assert after[0]["epsilon"] == pytest.approx(1 - saved.progress.steps / 1e5, abs=0.01)
    for kind in ("weights", "slots"):
        away = f"{kind}/q/member_3/"
        np.testing.assert_equal(under(away, lab.checkpoint().tensors), under(away, saved.tensors))


@pytest.mark.parametrize(("mode", "seen"), [("shared", 640), ("ensemble", 0)])
def test_a_durable_replay_gives_a_restarted_worker_its_steps_and_a_new_one_the_others(mode, seen):
    solo = trained(MATCH, 640, mode=mode, workers=2)
    for index, held in ((1, seen), (0, 640 + 64 * bool(seen))):
        solo.index, solo.limit, before = index, solo.steps + 64, solo.updates
        solo.train()
        assert solo.metrics[-1]["replay_size"] == held + 64
    assert solo.updates > before
