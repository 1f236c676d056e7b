"""The view from the agent's place, and the loss that finds that place."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from inprocess import Solo, saved, settings_for
from scipy import special

from a3c_ps.envs.spec import DiscreteActions
from a3c_ps.errors import UsageError
from a3c_ps.learning.actor import Rollout
from a3c_ps.learning.inverse_dynamics import action_information, previous_moves
from a3c_ps.networks.glimpse import view_from

MOVES = np.array([(0, 2), (0, -2), (2, 0), (-2, 0)])


class Pursuit(gymnasium.Env):
    """A red square earns a point for each move towards a blue one, which moves at random."""

    observation_space = spaces.Box(0, 255, (42, 40, 3), np.uint8)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.own, self.other = self.np_random.integers(37, size=(2, 2))
        return self.show(), {}

    def show(self):
        image = np.zeros((42, 40, 3), np.uint8)
        for colour, (row, column) in ((0, self.own), (2, self.other)):
            image[row : row + 3, column : column + 3, colour] = 255
        return image

    def step(self, action):
        reward = float(np.sign(MOVES[action] @ (self.other - self.own)))
        self.own = np.clip(self.own + MOVES[action], 0, 37)
        self.other = np.clip(self.other + self.np_random.choice(MOVES), 0, 37)
        return self.show(), reward, False, False, {}


def steered_pursuit():
    """The move is whichever lies nearest to a continuous direction."""
    directions = spaces.Box(-1, 1, (2,))
    return gymnasium.wrappers.TransformAction(Pursuit(), lambda a: np.argmax(MOVES @ a), directions)


gymnasium.register("Pursuit-v0", Pursuit, max_episode_steps=12)
gymnasium.register("SteeredPursuit-v0", steered_pursuit, max_episode_steps=12)


def test_a_scene_looks_the_same_wherever_it_is():
    scene, pictures = np.random.default_rng(0).random((9, 9, 2)), np.zeros((3, 42, 40, 2), "f")
    pictures[0, 4:13, 6:15] = pictures[1, 24:33, 16:25] = pictures[2, 25:34, 16:25] = scene
    views = view_from(pictures, tf.one_hot([4, 14, 14], 21), tf.one_hot([5, 10, 10], 20)).numpy()
    np.testing.assert_allclose(views[0], views[1], atol=1e-5)
    np.testing.assert_allclose(views[0, 5:11, 5:11], scene[2:8, 2:8].transpose(1, 0, 2), atol=1e-5)
    assert np.abs(views[2] - views[1]).max() > 0.5


def test_a_move_counts_only_for_the_step_that_it_led_to():
    steps = np.arange(1.0, 6)[:, None, None]
    rollout = Rollout(*[None] * len(Rollout._fields))._replace(
        outputs=steps,
        actions=10 * steps.astype(int),
        ended=steps[..., 0] == 2,
        importance=1.0 * (steps[..., 0] != 3),
    )
    none = [0, 0, 0]
    assert previous_moves(rollout)[:, 0].tolist() == [none, [1, 10, 1], none, none, [4, 40, 1]]


def test_an_action_that_the_policy_made_certain_tells_nothing():
    moves = tf.constant([[0.0, 0, 1, 1], [-30, 0, 1, 1], [0, 0, 1, 0]])
    evidence = tf.constant([[0.0, 2]] * 3)
    gains = action_information(DiscreteActions((2,)), evidence, moves)
    np.testing.assert_allclose(gains, [np.log(2 * special.expit(2)), 0, 0], atol=1e-6)


@pytest.mark.learns
@pytest.mark.parametrize(
    ("env", "agent", "steps"),
    [
        ("Pursuit-v0", "ppo", 10_000),
        pytest.param("Pursuit-v0", "a3c", 40_000, marks=pytest.mark.extended),
        pytest.param("SteeredPursuit-v0", "ppo", 15_000, marks=pytest.mark.extended),
    ],
)
def test_the_glimpse_finds_what_the_agent_controls(env, agent, steps):
    solo = Solo(env, steps, agent=agent, network="glimpse", discount=0.5).train()
    actor, policy = solo.actor()
    column, seen = policy.model.columns[""], actor.unroll(8).observations[-1]
    places = np.stack([np.argmax(p, axis=1) for p in column.glimpse.place(column.normalize(seen))])
    reds = np.stack([np.argwhere(frame[..., 0]).mean(axis=0) for frame in seen[:, -1]], axis=1)
    offsets = 2 * places - reds  # In pixels. Any constant one gives as good a view.
    assert np.median(np.abs(offsets - np.median(offsets, axis=1, keepdims=True))) < 2
    assert solo.score(100) > 6  # Chance scores 0.


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["init_from", "columns"])
def test_a_glimpse_carries_over_to_a_task_with_other_actions(tmp_path, flag):
    short = {"agent": "ppo", "envs_per_worker": 2, "t_max": 4}
    source = Solo("Pursuit-v0", 8, **short).train()
    solo = Solo("toys:Lamp-v0", 16, **short, **{flag: str(saved(source, tmp_path / "a"))}).train()
    prefix = "weights/policy/" if flag == "init_from" else "constants/column_0/"
    kernel = source.store.read()["weights/policy/glimpse_conv/kernel"]
    assert (solo.first[f"{prefix}glimpse_conv/kernel"] == kernel).all()
    assert solo.first["weights/policy/inverse/kernel"].shape[1] == 3
    assert "action_information" in solo.metrics[-1]


def test_an_agent_that_cannot_train_a_glimpse_refuses_it():
    with pytest.raises(UsageError, match="--network=glimpse is for a3c and ppo"):
        settings_for("pong", agent="dqn", network="glimpse")
