"""The canvases and their brushes."""

import ctypes.util
import json
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from a3c_ps.agents.spiral import surfaces
from a3c_ps.agents.spiral.surfaces import as_svg, library, read_brush
from a3c_ps.errors import UsageError

needs_mypaint = pytest.mark.skipif(
    not ctypes.util.find_library("mypaint-1.5"), reason="needs libmypaint and its brushes"
)


def canvas(name, **flags):
    env = gymnasium.make(f"a3c_ps.painting:{name}", **flags).unwrapped
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(
    ("name", "flags", "sizes"),
    [
        ("simple", {}, [2, 196]),
        ("simple_mnist", {}, [2, 196, 196]),
        ("simple_mnist", {"jump": False, "curve": False, "conditional": False}, [196]),
        ("mnist", {"channels": 3}, [2, 196, 196, 2, 2, 8]),
    ],
)
def test_canvases_are_gymnasium_environments(bars, name, flags, sizes):
    env = canvas(name, dataset=bars, **flags)
    assert env.action_space.nvec.tolist() == sizes
    check_env(env, skip_render_check=True)


def test_a_curve_passes_through_its_control_point_and_jumps_leave_no_ink(bars):
    env = canvas("simple_mnist", dataset=bars, screen_size=40, location_size=5, sizes="0.7")
    for action in ([0, 6, 0], [1, 16, 0]):  # To (10, 10), and a jump to (10, 30).
        observation, reward, *_ = env.step(action)
        assert (observation["canvas"] == 255).all() and reward == 0
    ink = 255 - env.step([0, 18, 7])[0]["canvas"][..., 0]  # To (30, 30) through (20, 10).
    assert ink[30, 10] == ink[29, 29] == ink[10, 20] == 255
    assert ink[30, 20] == ink[10, 10] == 0
    assert ink[:, 20].sum() / 255 == pytest.approx(2 * np.exp(0.7), abs=0.5)
    (stroke,) = env.marks
    assert stroke.handle == (20, -10)
    path = ElementTree.fromstring(as_svg(env.marks, 40, 400))[1]
    assert path.get("d") == "M 10.00 30.00 Q 20.00 -10.00 30.00 30.00"


def test_pressure_ramps_from_the_last_strokes_and_colour_and_size_count(bars):
    env = canvas(
        "mnist", dataset=bars, colours="000000,#ff0000", channels=3, curve=False, jump=False
    )
    for action in ([15, 0, 0, 0], [26, 0, 0, 0], [180, 1, 1, 1]):
        picture = env.step(action)[0]["canvas"]
    pressures = env.marks[1].path(8)[1]
    assert pressures == pytest.approx([0.8, 0.725, *[0.65] * 5, 0.575, 0.5])
    assert picture[2, 12].tolist() == [0, 0, 0] and picture[14, 25].tolist() == [255, 0, 0]
    assert (picture[14, :, 1] < 128).sum() > (picture[:, 12, 1] < 128).sum()


@pytest.mark.parametrize("name", ["simple", "simple_mnist"])
def test_rewards_by_stroke_add_up_to_the_last_steps_less_a_blank_canvas(bars, name):
    def rewards(timing):
        env = canvas(name, dataset=bars, reward_timing=timing)
        env.action_space.seed(1)
        blank, steps = env.closeness(), [env.step(env.action_space.sample()) for _ in range(6)]
        assert [step[2] for step in steps] == [False] * 5 + [True]
        return [step[1] for step in steps], blank, env.canvas.astype(float) - env.target

    (*early, last), blank, gap = rewards("last")
    distance = np.linalg.norm(gap) / gap.size
    assert early == [0] * 5
    assert last == pytest.approx(-100 * distance / 127.5 if name == "simple" else 1 - distance)
    assert sum(rewards("stroke")[0]) == pytest.approx(last - blank)


@needs_mypaint
@pytest.mark.parametrize("side", [64, 80])
def test_mypaint_draws_along_the_stroke_and_repeats_itself(bars, side):
    flags = {"screen_size": side, "location_size": 5, "colours": "ff0000", "channels": 3}
    env, pictures = canvas("simple_mnist", dataset=bars, brush="dry_brush", **flags), []
    for _ in range(2):
        assert (env.reset()[0]["canvas"] == 255).all()
        env.step([0, 10, 0])
        pictures.append(env.step([0, 14, 12])[0]["canvas"])
    env.close()
    assert (pictures[0] == pictures[1]).all()
    red, green, _ = (255 - pictures[0]).transpose(2, 0, 1).astype(int)
    assert green[side // 2 - 12 : side // 2 + 12].sum() == green.sum() > 20 * side
    assert green[:, -8:].any() and red.max() <= 1


@needs_mypaint
def test_unusable_brushes_are_refused(tmp_path):
    good = json.loads(read_brush("dry_brush"))
    backwards = {"opaque": {"base_value": 1, "inputs": {"pressure": [[1, 0], [0, 1]]}}}
    for text, words in [
        ("version 2", "not a version 3"),
        (json.dumps(good | {"settings": {"glitter": good["settings"]["opaque"]}}), "glitter"),
        (json.dumps(good | {"settings": backwards}), "unusable curve"),
    ]:
        (tmp_path / "a.myb").write_text(text)
        with pytest.raises(UsageError, match=words):
            read_brush(str(tmp_path / "a.myb"))
    with pytest.raises(UsageError, match="Did you mean dry_brush"):
        read_brush("drybrush")


def test_a_missing_libmypaint_says_what_to_install(monkeypatch):
    monkeypatch.setattr(surfaces, "_NAMES", ("no-such-library",))
    with pytest.raises(UsageError, match=r"install libmypaint-1\.5-1"):
        library.__wrapped__()
