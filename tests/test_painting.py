"""The canvases, their brushes, and the images that they take as targets."""

import ctypes.util
import functools
import gzip
import http.server
import json
import struct
import threading
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from harness import DIGITS
from PIL import Image

from a3c_ps.agents.spiral import canvas_config, datasets, surfaces
from a3c_ps.agents.spiral.canvas_config import CanvasSettings
from a3c_ps.agents.spiral.datasets import load_dataset, read_picture
from a3c_ps.agents.spiral.surfaces import as_svg, library, read_brush
from a3c_ps.config import limits
from a3c_ps.errors import UsageError

needs_mypaint = pytest.mark.skipif(
    not ctypes.util.find_library("mypaint-1.5"), reason="needs libmypaint and its brushes"
)
IMAGES = np.zeros((20, 8, 8), np.uint8)
IMAGES[:, 3:5, 2:6] = np.arange(200, 220)[:, None, None]
LABELS = np.arange(20, dtype=np.uint8) % 4


@pytest.fixture
def npz(tmp_path):
    np.savez(tmp_path / "mnist.npz", x_train=IMAGES, y_train=LABELS)
    return str(tmp_path / "mnist.npz")


def canvas(name, **flags):
    env = gymnasium.make(f"a3c_ps.painting:{name}", **flags).unwrapped
    env.reset(seed=0)
    return env


def dataset(path, **flags):
    return load_dataset(CanvasSettings(dataset=str(path), **flags))


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    ("name", "flags", "sizes"),
    [
        ("simple", {}, [2, 196]),
        ("simple_mnist", {}, [2, 196, 196]),
        ("simple_mnist", {"jump": False, "curve": False, "conditional": False}, [196]),
        ("mnist", {"channels": 3}, [2, 196, 196, 2, 2, 8]),
    ],
)
def test_canvases_are_gymnasium_environments(npz, name, flags, sizes):
    env = canvas(name, dataset=npz, **flags)
    assert env.action_space.nvec.tolist() == sizes
    check_env(env, skip_render_check=True)


def test_a_curve_passes_through_its_control_point_and_jumps_leave_no_ink(npz):
    env = canvas("simple_mnist", dataset=npz, screen_size=40, location_size=5, sizes="0.7")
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


def test_pressure_ramps_from_the_last_strokes_and_colour_and_size_count(npz):
    env = canvas(
        "mnist", dataset=npz, colours="000000,#ff0000", channels=3, curve=False, jump=False
    )
    for action in ([15, 0, 0, 0], [26, 0, 0, 0], [180, 1, 1, 1]):
        picture = env.step(action)[0]["canvas"]
    pressures = env.marks[1].path(8)[1]
    assert pressures == pytest.approx([0.8, 0.725, *[0.65] * 5, 0.575, 0.5])
    assert picture[2, 12].tolist() == [0, 0, 0] and picture[14, 25].tolist() == [255, 0, 0]
    assert (picture[14, :, 1] < 128).sum() > (picture[:, 12, 1] < 128).sum()


@pytest.mark.parametrize("name", ["simple", "simple_mnist"])
def test_rewards_by_stroke_add_up_to_the_last_steps_less_a_blank_canvass(npz, name):
    def rewards(timing):
        env = canvas(name, dataset=npz, reward_timing=timing)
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
def test_mypaint_draws_along_the_stroke_and_repeats_itself(npz, side):
    flags = {"screen_size": side, "location_size": 5, "colours": "ff0000", "channels": 3}
    env, pictures = canvas("simple_mnist", dataset=npz, brush="dry_brush", **flags), []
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


def test_the_real_digits_are_shuffled_split_and_dark_on_white():
    digits = dataset(DIGITS)
    assert digits.facts == (4500, 500, 28, 1, True)
    blank = np.square(1 - np.concatenate(digits[:2]) / 255).mean()
    assert blank == pytest.approx(0.1124, abs=1e-4)
    assert np.square(1 - digits.held_out / 255).mean() == pytest.approx(blank, abs=0.005)
    assert not {image.tobytes() for image in digits.held_out} & {
        i.tobytes() for i in digits.training
    }


def test_every_form_of_array_gives_the_same_images(tmp_path, npz):
    rows = IMAGES.reshape(20, -1)
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "raw/train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    np.savez(tmp_path / "floats.npz", images=rows / 255, labels=LABELS)
    np.savez(tmp_path / "first.npz", x=IMAGES[:, None], y=LABELS[:, None])
    np.savetxt(tmp_path / "last.csv", np.c_[rows, LABELS], "%d", ",")
    np.savetxt(tmp_path / "first.csv", np.c_[LABELS, rows], "%d", ",", "\r\n", header="label,pixel")
    expected = dataset(npz, digits="1,2")
    kept = np.concatenate(expected[:2])[:, 3, 3, 0]
    assert sorted(255 - kept) == [200 + i for i in range(20) if i % 4 in (1, 2)]
    for name in (
        "raw",
        "raw/train-images-idx3-ubyte.gz",
        "floats.npz",
        "first.npz",
        "last.csv",
        "first.csv",
    ):
        np.testing.assert_equal(tuple(dataset(tmp_path / name, digits="1,2")), tuple(expected))


def test_unusable_datasets_name_their_cause(tmp_path, npz):
    (tmp_path / "empty").mkdir()
    (tmp_path / "short").write_bytes(idx(IMAGES)[:-1])
    (tmp_path / "unlabelled").write_bytes(idx(IMAGES))
    (tmp_path / "words").write_text("hello")
    np.savez(tmp_path / "pickle.npz", images=np.array([{}]))
    np.savez(tmp_path / "oblong.npz", images=IMAGES[:, 1:])
    for name, words in [
        ("none", "No such file"),
        ("empty", "holds no PNG or JPEG"),
        ("short", "should hold 1,280 values, and has 1,279"),
        ("words", "is no .npz, IDX or .csv"),
        ("pickle.npz", "allow_pickle"),
        ("oblong.npz", "square"),
    ]:
        with pytest.raises(UsageError, match=words):
            dataset(tmp_path / name)
    with pytest.raises(UsageError, match="needs a label"):
        dataset(tmp_path / "unlabelled", digits="1")
    with pytest.raises(UsageError, match="has 0 usable"):
        dataset(npz, digits="9")


def test_pictures_read_the_same_however_they_were_saved(tmp_path, caplog):
    grey = np.full((40, 80), 255, np.uint8)
    grey[8:32, 8:40] = 0
    ink = np.zeros((40, 80, 4), np.uint8)
    ink[..., 3] = 255 - grey
    upright = Image.Exif()
    upright[0x0112] = 6
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(grey).convert("P").resize((800, 400)).save(tmp_path / "large.PNG")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(ink).save(tmp_path / "transparent é.png")
    Image.fromarray(grey).convert("CMYK").save(tmp_path / "print.jpeg", quality=95)
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.jpg", exif=upright, quality=95)
    Image.fromarray(ink | np.uint8([255, 255, 255, 0])).save(tmp_path / "white ink.png")
    expected = read_picture(tmp_path / "grey.png", 20).astype(int)
    assert expected[10, 5].max() < 5 and expected[2, 5].min() == 255
    for path in tmp_path.iterdir():
        assert np.abs(read_picture(path, 20) - expected).mean() < 2, path.name
    for name in ("broken.png", "._grey.png", "notes.txt"):
        (tmp_path / name).write_text("x")
    assert dataset(tmp_path).facts == (6, 1, 28, 1, False)
    assert len(caplog.records) == 1 and "broken.png" in caplog.text
    Image.new("RGB", (3, 5), "red").save(tmp_path / "red.png")
    assert dataset(tmp_path).facts.channels == 3


def test_a_slow_folder_is_read_once_and_a_huge_one_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(datasets, "_SLOW_SECONDS", 0)
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    first = dataset(tmp_path)
    assert first.inverted
    monkeypatch.setattr(datasets, "read_picture", None)
    np.testing.assert_equal(tuple(dataset(tmp_path)), tuple(first))
    monkeypatch.setattr(limits, "TARGETS", limits.TARGETS._replace(most=10**6))
    with pytest.raises(UsageError, match="Lower --max_images"):
        dataset(tmp_path, screen_size=512)


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_mnist_is_fetched_once_and_only_kept_whole(tmp_path, npz, server, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    whole = (tmp_path / "mnist.npz").read_bytes()
    (tmp_path / "half.npz").write_bytes(whole[:500])
    (tmp_path / "other.npz").write_bytes(whole)
    monkeypatch.setattr(canvas_config, "MNIST_URL", f"{server}/other.npz")  # Its digest is known.
    for name, words in (
        ("none", "404"),
        ("half.npz", "not the whole"),
        ("other.npz", "does not match"),
    ):
        with pytest.raises(UsageError, match=f"{words}.*--dataset=FILE"):
            dataset("mnist", mnist_url=f"{server}/{name}")
    assert not any((tmp_path / "cache/a3c_ps").iterdir())
    first = dataset("mnist", mnist_url=f"{server}/mnist.npz")
    (tmp_path / "mnist.npz").unlink()
    np.testing.assert_equal(tuple(dataset("MNIST", mnist_url=f"{server}/mnist.npz")), tuple(first))


def test_launch_fetches_before_it_leaves_the_network(lab, npz, server):
    env = {"XDG_CACHE_HOME": str(lab.path / "cache"), "no_proxy": "127.0.0.1"}
    flags = ("--agent=spiral", f"--mnist_url={server}/mnist.npz", "--digits=9")
    assert "has 0 usable" in lab.run("launch", *flags, env=env, code=2).stderr
