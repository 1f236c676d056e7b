import shutil

import numpy as np
import pytest
from ale_py import roms
from gymnasium import spaces
from inprocess import settings_for

from a3c_ps.envs.atari import NativeAtari
from a3c_ps.envs.base import EpisodeTracker
from a3c_ps.envs.factory import batch_of, make_batch, make_env
from a3c_ps.envs.preprocessing import Frames, adapt_actions
from a3c_ps.errors import RunError, UsageError


def make_gym_batch(settings, count):
    return batch_of([make_env(settings) for _ in range(count)], settings)


def started(settings, count=1, make=make_batch, seed=0):
    envs = make(settings, count)
    return envs, envs.reset(np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("typed", "name", "skip", "sticky", "native"),
    [
        ("ALE/Pong-v5", "ALE/Pong-v5", "4", 0.25, True),
        ("PongNoFrameskip-v0", "PongNoFrameskip-v0", "4", 0.25, True),
        ("pongnoframeskip-v4", "PongNoFrameskip-v4", "4", 0, True),
        ("Pong-v0", "Pong-v0", "2-4", 0.25, False),
        ("Pong-v4", "Pong-v4", "2-4", 0, False),
        ("PongDeterministic-v4", "PongDeterministic-v4", "4", 0, True),
        ("pong", "pong", "4", 0, True),
        ("BeamRider", "beam_rider", "4", 0, True),
    ],
)
def test_every_form_of_atari_name(typed, name, skip, sticky, native):
    settings = settings_for(typed)
    assert (settings.env, settings.frame_skip, settings.sticky_actions) == (name, skip, sticky)
    envs, observations = started(settings)
    assert isinstance(envs, NativeAtari) == native
    assert observations.shape == envs.step(np.array([[1]])).observations.shape == (1, 4, 42, 42)


@pytest.mark.parametrize("flags", [{}, {"crop": "34:194"}])
def test_a_rom_file_of_any_name(tmp_path, flags):
    path = shutil.copy(roms.get_rom_path("breakout"), tmp_path / "my game.bin")
    assert make_batch(settings_for(str(path), **flags), 1).spec.actions.sizes == (4,)


def test_a_file_that_is_no_rom(tmp_path):
    (tmp_path / "junk.bin").write_bytes(b"junk" * 1024)
    with pytest.raises(UsageError, match="not a ROM"):
        settings_for(str(tmp_path / "junk.bin"))


@pytest.mark.parametrize(
    "flags", [{"fire_reset": True}, {}, {"frame_skip": "1"}, {"max_pool": False, "width": 30}]
)
def test_both_paths_give_the_same_steps(flags):
    """Videos are played on the gymnasium path by a policy that learnt on the native one."""
    # The native time limit counts FIRE's frame too, so the two are compared apart.
    limit = 0 if flags.get("fire_reset") else 70
    flags = {"noop_max": 0, "max_episode_steps": limit, "fire_reset": False} | flags
    settings = settings_for("breakout", **flags)
    (native, first), (single, other) = started(settings), started(settings, make=make_gym_batch)
    np.testing.assert_array_equal(first, other)
    truncations = 0
    for actions in np.random.default_rng(0).integers(4, size=(75, 1, 1)):
        step = native.step(actions)
        truncations += len(step.final_observations)
        *fields, final = single.step(actions)
        for ours, theirs in zip(step, fields, strict=False):
            np.testing.assert_array_equal(ours, theirs)
        # At a time limit the native batch does not draw the very last frame.
        np.testing.assert_array_equal(step.final_observations[:, :-1], final[:, :-1])
    assert truncations == bool(limit)


@pytest.mark.parametrize("make", [make_batch, make_gym_batch])
def test_breakout_is_one_game_of_five_lives(make):
    envs, _ = started(settings_for("breakout"), make=make)
    board, random = EpisodeTracker(1), np.random.default_rng(0)
    lost, total, games = 0, 0, {}
    while not games:
        step = envs.step(random.integers(4, size=(1, 1)))
        lost, total, games = lost + step.life_lost[0], total + step.rewards[0], board.add(step)
    assert lost == 4  # The fifth ends the game.
    assert step.terminated[0]
    assert games[0].score == total


def test_atari_rewards_arrive_unclipped():
    envs, _ = started(settings_for("space_invaders"))
    assert max(envs.step(np.array([[1]])).rewards[0] for _ in range(200)) >= 5


def test_games_differ_within_a_batch_and_between_streams():
    def screens(seed):
        envs, _ = started(settings_for("ALE/Pong-v5"), 2, seed=seed)
        steps = [envs.step(np.full((2, 1), 2 + t % 2)).observations for t in range(40)]
        return [np.stack(steps)[:, game].tobytes() for game in range(2)]

    assert screens(0) == screens(0)
    assert len({*screens(0), *screens(1)}) == 4


def test_an_action_out_of_range_is_an_error_and_no_hang():
    envs, _ = started(settings_for("pong"))
    with pytest.raises(ValueError, match=r"0\.\.5"):
        envs.step(np.array([[6]]))


def test_crop_subset_and_repeated_first_frame():
    flags = {"crop": "0:48,0:20", "actions": "2,0", "stack_padding": "repeat", "colour": False}
    envs, observations = started(settings_for("toys:Lamp-v0", **flags))
    assert envs.spec.actions.sizes == (2,)
    assert len(np.unique(observations)) == 1  # One band, four times.
    for _ in range(9):
        number = envs.envs[0].unwrapped.number
        assert envs.step(np.array([[0]])).rewards[0] == (number == 2)


@pytest.mark.parametrize("shape", [(48, 60), (48, 60, 1), (48, 60, 3), (48, 60, 4), (3, 48, 60)])
def test_images_of_any_layout(shape):
    channels = [n for n in shape if 1 < n < 5]
    for colour, dtype, top in [(False, np.uint8, 255), (True, np.float32, 1), (True, int, 255)]:
        settings = settings_for("toys:Lamp-v0", width=20, colour=colour)
        frame = Frames(spaces.Box(0, top, shape, dtype), settings)(np.full(shape, top / 5, dtype))
        assert frame.shape == (42, 20, *channels * colour)
        assert frame.dtype == np.uint8 and (frame == 51).all()


@pytest.mark.parametrize(("env", "features"), [("FrozenLake-v1", 16), ("Blackjack-v1", 45)])
def test_discrete_observations_become_one_hot(env, features):
    assert started(settings_for(env))[1].shape == (1, 1, features)


def test_frame_skip_sums_rewards_and_stops_at_the_end():
    envs, _ = started(settings_for("toys:ThreeLives-v0", frame_skip="4"))
    assert [envs.step(np.array([[0]])).rewards[0] for _ in range(3)] == [20, 10, 20]


@pytest.mark.parametrize(("limit", "cuts"), [(None, 4), (6, 2), (0, 0)])
def test_time_limits(limit, cuts):
    envs, _ = started(settings_for("toys:Forever-v0", max_episode_steps=limit))
    assert sum(envs.step(np.array([[0]])).truncated[0] for _ in range(12)) == cuts


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_nan_is_caught_at_its_source(tmp_path, monkeypatch, fault):
    (tmp_path / "fault").write_text(f"nan {fault}")
    monkeypatch.setenv("TOY_FAULT", str(tmp_path / "fault"))
    envs, _ = started(settings_for("toys:Paced-v0"))
    with pytest.raises(RunError, match=f"toys:Paced-v0 gave an? {fault}"):
        envs.step(np.array([[0]]))


def test_box_actions_are_scaled_to_the_bounds_and_clipped():
    box = spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    space, translate = adapt_actions(box, settings_for("Pendulum-v1"))
    assert (space.width, space.outputs) == (2, 4)
    assert translate(np.array([0.5, 7])).tolist() == [7.5, 7]
    assert translate(np.array([-3, -7])).tolist() == [0, -7]


def pong_frame(**given):
    envs = make_batch(settings_for("pong", noop_max=0, width=80, height=105, **given), 1)
    envs.reset(np.random.default_rng(0))
    return [envs.step(np.zeros((1, 1), int)) for _ in range(20)][-1].observations[0, -1].astype(int)


def test_variants_change_the_picture_as_they_say():
    plain = pong_frame()
    assert (pong_frame(variant="hflip") == plain[:, ::-1]).all()
    assert (pong_frame(variant="VFlip, hflip") == plain[::-1, ::-1]).all()
    noise = pong_frame(variant="noise", variant_noise=5) - plain
    assert noise.std() == pytest.approx(5, rel=0.05)
    assert (pong_frame(variant="noise", variant_noise=5, seed=1) - plain == noise).all()
    for name, shade in (("black", 0), ("white", 255)):
        frame = pong_frame(variant=name)
        assert np.median(frame) == shade
        assert (frame[-5:] == plain[-5:]).all()  # The wall.
    zoomed = pong_frame(variant="zoom", variant_zoom=0.5)
    rows, columns = np.nonzero(zoomed != np.median(plain))
    assert (np.ptp(rows), np.ptp(columns)) == (pytest.approx(52, abs=2), pytest.approx(40, abs=2))
