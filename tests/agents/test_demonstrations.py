"""Demonstrations: the files that hold them, and what each agent makes of them."""

import gymnasium
import numpy as np
import pytest
import reachers
from inprocess import Solo, saved, settings_for
from small_dqn import trained

import a3c_ps
from a3c_ps.agents.sac.cloning import are_better
from a3c_ps.envs.demonstrations import read_demonstrations
from a3c_ps.envs.factory import make_batch
from a3c_ps.errors import UsageError
from a3c_ps.learning.inputs import RunningInputs
from a3c_ps.learning.replay_actor import ReplayActor
from a3c_ps.learning.rewards import RewardScale

MATCH = "toys:Match-v0"


def matches(count=300):
    shown = np.random.default_rng(0).integers(3, size=count)
    return {
        "observations": shown,
        "actions": shown,
        "rewards": np.ones(count),
        "terminations": np.arange(count) % 10 == 9,
        "truncations": np.zeros(count, bool),
    }


def written(tmp_path, arrays):
    np.savez(tmp_path / "shown.npz", **{k: v for k, v in arrays.items() if v is not None})
    return str(tmp_path / "shown.npz")


def read(path, env=MATCH, **flags):
    return read_demonstrations(str(path), settings_for(env, **flags).environment)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", ">i4"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (1, -1)])
def test_other_types_and_shapes_that_mean_the_same_read_alike(tmp_path, dtype, shape):
    clean = read(written(tmp_path, matches()))
    assert len(clean) == 30 and (clean[0].frames.argmax(axis=1) == clean[0].actions[:, 0]).all()
    other = {name: array.astype(dtype).reshape(shape) for name, array in matches().items()}
    np.testing.assert_equal(read(written(tmp_path, other)), clean)


@pytest.mark.parametrize(
    ("name", "array", "said"),
    [
        ("actions", np.full(300, 3), "actions holds 3"),
        ("actions", np.full(300, 0.5), "actions holds 0.5"),
        ("observations", np.zeros((301,)), r"observations has the shape \(301,\)"),
        ("observations", np.array([{}] * 300), "observations cannot be read"),
        ("rewards", np.full(300, np.nan), "rewards must hold finite"),
        ("truncations", None, "no array truncations"),
    ],
)
def test_an_array_that_does_not_fit_is_named(tmp_path, name, array, said):
    with pytest.raises(UsageError, match=said):
        settings_for(MATCH, demonstrations=written(tmp_path, matches() | {name: array}))


@pytest.mark.slow
@pytest.mark.parametrize(("env", "agent"), [("reachers:Reach-v0", "sac"), ("games:Nim", None)])
def test_eval_writes_a_file_that_reads_back_and_overwrites_nothing(tmp_path, env, agent):
    run, path = saved(Solo(env, agent=agent or "ppo"), tmp_path / "run"), tmp_path / "a/b.npz"
    if not agent:
        with pytest.raises(UsageError, match="several agents"):
            a3c_ps.evaluate(run, 3, save_demonstrations=path)
        return
    result = a3c_ps.evaluate(run, 3, save_demonstrations=path)
    episodes = read(path, env, agent=agent)
    assert [each.rewards.sum() - 1 for each in episodes] == result.scores
    assert [each.frames.shape for each in episodes] == [(10, 12)] * 3
    with pytest.raises(UsageError, match="exists already"):
        a3c_ps.evaluate(run, 3, save_demonstrations=path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_is_read_by_its_path_or_its_id(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, places = gymnasium.make("Reach-v0"), np.linspace(0, 1, 16).reshape(4, 4)
    episode = EpisodeBuffer(
        observations=dict.fromkeys(env.observation_space, places),
        actions=np.full((3, 4), 0.5, np.float32),
        rewards=[1.0, 2.0, 3.0],
        terminations=[False] * 3,
        truncations=[False, False, True],
    )
    minari.create_dataset_from_buffers("reach-v0", [episode], env)
    for name in ("reach-v0", tmp_path / "reach-v0"):
        ((frames, actions, rewards),) = read(name, "reachers:Reach-v0")
        np.testing.assert_equal((frames[:, :4], actions, rewards), (places, 0.5, [1, 2, 3]))


@pytest.mark.learns
@pytest.mark.parametrize("flags", [{"agent": "ppo"}, {"agent": "a3c", "lstm": True}], ids=str)
def test_a_policy_starts_as_a_clone(tmp_path, flags):
    solo = Solo(MATCH, demonstrations=written(tmp_path, matches()), **flags)
    actor, _ = solo.actor()
    actor.unroll(30)
    assert solo.score() > 9


@pytest.mark.learns
def test_dqn_mixes_them_into_its_batches(tmp_path):
    """They claim a reward that play never finds."""
    arrays = matches() | {"rewards": np.full(300, 5.0)}
    solo = trained(MATCH, 1000, demonstrations=written(tmp_path, arrays), discount=0.0)
    policy = solo.agent.inference_policy()
    policy.load(solo.store.read())
    values = policy.values(np.eye(3, dtype=np.float32)[:, None])
    assert values.diagonal().min() > 2 and values.sum() == pytest.approx(values.trace(), abs=1.5)


@pytest.mark.learns
@pytest.mark.parametrize("is_expert", [True, pytest.param(False, marks=pytest.mark.extended)])
def test_sac_learns_from_their_actions_or_rewards_before_its_own_steps(tmp_path, is_expert):
    random = np.random.default_rng(0)
    shown, actions = random.uniform(10.5, 13.5, 2000), random.uniform(10, 14, 2000)
    if is_expert:  # Its equal rewards teach the critics nothing.
        actions = shown
    ends = np.arange(2000) % 5 == 4
    arrays = matches(2000) | {"observations": shown, "actions": actions, "terminations": ends}
    path = written(tmp_path, arrays | {"rewards": 1 - abs(shown - actions)})
    flags = {"warm_up": 0, "steps_per_update": 0.06, "envs_per_worker": 1, "discount": 0.0}
    flags |= {"dense_sizes": "32,32", "batch_size": 64, "average_decay": 0.0}
    solo = Solo("reachers:Echo", 25, agent="sac", workers=1, demonstrations=path, **flags).train()
    policy = a3c_ps.load_policy(saved(solo, tmp_path / "run"))
    assert reachers.Echo.action_space.contains(policy.act([11]))
    assert [policy.act([x])[0] for x in (11, 12, 13)] == pytest.approx([11, 12, 13], abs=0.4)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-6, 0), (1e3, -1e6)])
def test_sac_is_held_to_them_only_while_they_are_clearly_better(unit, origin):
    shown = [origin + unit * score for score in (0, 0, 1)]
    assert are_better(shown, []) and are_better(shown, [origin])
    assert not are_better(shown, shown) and not are_better(shown, [origin + unit])
    assert not are_better([], [])


def test_play_is_compared_with_them_by_rewards_that_are_clipped_alike():
    solo = Solo("Pendulum-v1", agent="sac", clip_rewards=True)
    settings = solo.settings
    inputs, scale = RunningInputs(settings, solo.agent.spec, solo), RewardScale(settings, solo, 0.9)
    actor = ReplayActor(settings, make_batch(settings.environment, 1, 1), solo, inputs, scale)
    rows = actor.play(200, lambda *_: np.zeros((1, 1), np.float32))
    assert list(actor.returns) == [pytest.approx(rows["reward"].sum())]
    assert solo.episodes[0].score < -200 <= actor.returns[0]


def test_sacs_cloning_fades_early_in_a_run_of_the_default_length():
    settings = settings_for("reachers:Echo", agent="sac")
    assert settings.cloning_cost_after(0) == settings.cloning_cost
    assert settings.cloning_cost_after(30_000) < settings.initial_temperature
