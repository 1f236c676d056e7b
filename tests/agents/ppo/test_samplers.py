"""How PPO turns rollouts into batches."""

import numpy as np
import pytest
from inprocess import Solo, settings_for

from a3c_ps.agents.ppo.learner import Learner
from a3c_ps.agents.ppo.samplers import RewardWindow, make_sampler
from a3c_ps.learning.actor import Rollout


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"update_epochs": 2},
        {"update_epochs": 2, "lstm": True},
        {"sampling": "episode"},
        {"sampling": "window"},
    ],
    ids=str,
)
def test_samples_still_belong_to_their_observations(flags):
    """With unchanged weights, the learner must find every ratio at 1 and every value as it was."""
    shape = {"envs_per_worker": 4, "batch_size": 16, "frame_stack": 3}
    shape["running_inputs"] = False  # Its two rollouts would be seen through other statistics.
    solo = Solo("toys:Match-v0", agent="ppo", standardize_advantages=False, **shape, **flags)
    actor, policy = solo.actor()
    policy.weights.load(solo.random.normal(size=solo.pull("policy").size).astype("float32") / 4)
    sampler, learner = (
        make_sampler(solo.settings, solo.random),
        Learner(solo.settings, policy, None),
    )
    rates, updates = {"learning_rate": 0.0, "entropy_cost": 0.0, "clip_range": 0.2}, 0
    weights = policy.weights.read()
    for batches in [each for _ in range(2) for each in sampler.batches(actor.unroll(16))]:
        learner.take(batches)
        for number, picks in enumerate(batches.picks):
            policy.weights.write(weights)
            metrics, _ = learner.learn(solo, range(number, number + 1), rates)
            assert metrics["divergence"] == pytest.approx(0, abs=1e-6)
            errors = batches.samples.advantages[:, picks]
            assert metrics["value_loss"] == pytest.approx(np.mean(errors**2), abs=1e-4)
            updates += 1
    expected = {"rollout": 2 * 128 // 16, "episode": 5 * 4 * 22 // 16}.get(solo.settings.sampling)
    assert updates == expected if expected else updates > 8


@pytest.mark.parametrize(("every", "expected"), [(1, 0.8), (32, 1 - 5 / 32), (256, 0.95)])
def test_on_images_the_trace_is_shorter_where_rewards_are_frequent(every, expected):
    settings = settings_for("toys:Lamp-v0", agent="ppo", discount=1, standardize_advantages=False)
    zeros, steps = np.zeros((256, 1), np.float32), np.arange(256)[:, None]
    rollout = Rollout(*[zeros] * len(Rollout._fields))._replace(
        outputs=zeros[..., None],
        actions=zeros[..., None],
        rewards=1.0 * (steps == 1),
        rewarded=steps % every == 0,
        discounts=zeros + 1,
        ended=zeros > 0,
        importance=zeros + 1,
    )
    sampler = make_sampler(settings, np.random.default_rng(0))
    *_, last = (each for _ in range(80) for each in sampler.batches(rollout))
    assert last.samples.advantages[0, 0] == pytest.approx(expected, abs=1e-3)
    assert settings_for("toys:Lamp-v0", agent="ppo", gae_lambda=0.9).min_gae_lambda == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [{"optimizer": "adam"}, {"soap_max_side": 1}, {"optimizer": "rmsprop", "lstm": True}]
)
def test_a_lone_workers_own_updates_give_the_weights_that_the_ps_would(flags):
    def trained(updates_per_push):
        shape = {"t_max": 16, "batch_size": 32, "update_epochs": 2, "target_kl": 0}
        shape |= {"learning_rate_schedule": "constant", "updates_per_push": updates_per_push}
        solo = Solo("toys:Match-v0", 1, agent="ppo", **shape | flags)
        first, solo.keep_going = solo.pull("policy"), lambda: solo.updates < 8
        assert solo.train().updates == 8
        return solo.pull("policy") - first

    by_the_ps = trained(1)
    assert np.abs(by_the_ps).max() > 1e-3
    np.testing.assert_allclose(trained(0), by_the_ps, atol=0.03 * np.abs(by_the_ps).max())


def test_worked_window():
    window = RewardWindow(4, trace=0.9 * 0.8, floor=0.01, decay=0.99)
    for error, rewarded in zip((1.4, 0.35, 2.3), (False, False, True), strict=True):
        window.add(error, rewarded)
    assert window.priorities == pytest.approx([0.9901, 1.0, 1.01, 0.01])
    assert window.weights(np.arange(3)) == pytest.approx([0.0101, 0.01, 0.009901], abs=1e-5)
    assert window.advantages[:3] == pytest.approx([2.84432, 2.006, 2.3])
    window.retire_oldest()
    assert set(window.draw(2000, np.random.default_rng(0))) == {1, 2}
