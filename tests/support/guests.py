"""Environments as users bring them: each has one oddity, and a known right result.

Unless its docstring says otherwise, an episode is ten rounds of naming the cue that is shown.
Guessing scores 3.3, and the best is 10.
"""

import os
import signal
import tempfile
import time
import types

import gymnasium
import numpy as np
from gymnasium import spaces


def registered(cls):
    gymnasium.register(f"{cls.__name__}-v0", cls)
    return cls


@registered
class Plain(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def show(self):
        return np.float32([0.1 + 0.4 * self.cue])

    def pay(self, action):
        return float(action == self.cue)

    def info(self):
        return {}

    def deal(self):
        self.cue = int(self.np_random.integers(3))
        return self.show()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = self.total = 0
        return self.deal(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay(action)
        self.round += 1
        self.total += action == self.cue if isinstance(action, int) else 0
        return self.deal(), reward, self.round == 10, False, self.info()

    def render(self):
        return np.full((8, 8, 3), 100 * self.cue, np.uint8)


@registered
class Declares(Plain):
    """Declares the spaces, and gives the values, that a test has put in `given`."""

    given = types.SimpleNamespace()

    def __init__(self):
        self.observation_space = getattr(self.given, "space", Plain.observation_space)
        self.action_space = getattr(self.given, "actions", Plain.action_space)

    def show(self):
        return self.given.value if hasattr(self.given, "value") else self.observation_space.sample()

    def pay(self, action):
        return getattr(self.given, "reward", 0.0)

    def info(self):
        return getattr(self.given, "info", {})


@registered
class GlobalDraws(Plain):
    """An episode is one step, and its score a draw from NumPy's global generator."""

    def step(self, action):
        return self.deal(), float(np.random.random()), True, False, {}


@registered
class Table(Plain):
    """An 8x8 table with the cue in one cell. The right name pays 5, a wrong one 2: 50 at best."""

    observation_space = spaces.Box(0, 1, (8, 8), np.float32)

    def show(self):
        table = np.full((8, 8), 0.5, np.float32)
        table[-1, 0] = 0.1 + 0.4 * self.cue
        return table

    def pay(self, action):
        return 2 + 3 * super().pay(action)


@registered
class Units(Plain):
    """Its rewards and its feature are in any units."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)

    def __init__(self, reward=1, feature=1):
        self.reward, self.feature = reward, feature

    def show(self):
        return self.feature * super().show()

    def pay(self, action):
        return self.reward * super().pay(action)


@registered
class LateFeature(Plain):
    """Six doors come first, which only a trained player passes. The best is 16, and blind 9.3.

    After them a gauge, which read 0 until then, shows the cue as 100, 200 or 300.
    """

    observation_space = spaces.Box(0, 300, (2,), np.float32)
    action_space = spaces.Discrete(6)

    def show(self):
        is_late = self.round >= 6
        return np.float32([is_late, is_late * 100 * (self.cue + 1)])

    def step(self, action):
        at_door = self.round < 6
        reward = float(action == 5) if at_door else self.pay(action)
        self.round += 1
        return self.deal(), reward, self.round == 16 or (at_door and not reward), False, {}


@registered
class WholeBox(Plain):
    """Declares whole numbers, and gives fractions."""

    observation_space = spaces.Box(0, 1, (1,), np.int64)


@registered
class Sideways(Plain):
    observation_space = spaces.Box(0, 255, (16, 24, 3), np.uint8)

    def show(self):
        return np.zeros((24, 16, 3), np.uint8)


@registered
class Stacked(Plain):
    """Two colour frames, as `FrameStackObservation` gives them."""

    observation_space = spaces.Box(0, 255, (2, 64, 64, 3), np.uint8)

    def show(self):
        frames = np.zeros((2, 64, 64, 3), np.uint8)
        frames[-1, 20 * self.cue : 20 * self.cue + 20] = 255
        return frames


@registered
class ArrayReward(Plain):
    def pay(self, action):
        return np.array([super().pay(action)])


@registered
class FourValues(Plain):
    """Has the interface of the old gym."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]

    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


@registered
class OnlyOne(Plain):
    """Allows one open copy in a process, as many emulators do."""

    state = types.SimpleNamespace(is_open=False)

    def __init__(self, render_mode=None):
        if self.state.is_open:
            raise RuntimeError("another copy is still open")
        self.state.is_open = True

    def close(self):
        self.state.is_open = False


@registered
class Handler(Plain):
    def __init__(self, render_mode=None):
        signal.signal(signal.SIGUSR2, lambda *_: None)


@registered
class Chatty(Plain):
    def __init__(self, render_mode=None):
        print("simulator ready")
        os.write(1, b"native code is ready\n")


@registered
class NeverEnds(Plain):
    def step(self, action):
        return *super().step(action)[:2], False, False, {}


@registered
class Borrower(Plain):
    """Holds a file in ./borrowed until `close`, which takes a moment."""

    def __init__(self, render_mode=None):
        os.makedirs("borrowed", exist_ok=True)
        handle, self.path = tempfile.mkstemp(dir="borrowed")
        os.close(handle)

    def close(self):
        time.sleep(0.2)
        os.remove(self.path)


@registered
class Camera(Plain):
    """The answer is the lit band of the camera plus the position. Either alone gives chance."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (48, 48, 3), np.uint8),
        position=spaces.Box(-1, 1, (2,)),
        note=spaces.Text(8),
    )

    def show(self):
        shift = int(self.np_random.integers(3))
        band, camera = (self.cue - shift) % 3, np.zeros((48, 48, 3), np.uint8)
        camera[:, 16 * band : 16 * band + 16] = 255
        return {"camera": camera, "position": np.float32([shift - 1, 0]), "note": "hello"}


class Masked(Plain):
    """One wrong name is forbidden each round, and raises. `source` says where the mask is."""

    def __init__(self, source="info", render_mode=None):
        self.source = source
        if source == "method":
            self.action_masks = lambda: self.mask.astype(bool)
        if source == "observation":
            mask = spaces.MultiBinary(3)
            self.observation_space = spaces.Dict(cue=Plain.observation_space, action_mask=mask)

    def show(self):
        self.mask = np.ones(3, np.int8)
        self.mask[(self.cue + self.np_random.integers(1, 3)) % 3] = 0
        cue = super().show()
        return {"cue": cue, "action_mask": self.mask} if self.source == "observation" else cue

    def info(self):
        return {"action_mask": self.mask} if self.source == "info" else {}

    def pay(self, action):
        assert self.mask[action], "a masked action"
        return super().pay(action)


registered(Masked)


@registered
class Levers(Plain):
    """Name the cue, and set a switch if it is 1. With `dial`, also turn a dial to it."""

    observation_space = spaces.Discrete(3)

    def show(self):
        return self.cue

    def __init__(self, dial=False):
        parts = {"name": spaces.Discrete(3, start=5), "more": spaces.Tuple([spaces.MultiBinary(1)])}
        self.action_space = spaces.Dict(parts | ({"dial": spaces.Box(-1, 3, (1,))} if dial else {}))

    def pay(self, action):
        is_right = action["name"] - 5 == self.cue and action["more"][0][0] == (self.cue == 1)
        return is_right - 0.3 * abs(float(action.get("dial", [self.cue])[0]) - self.cue)


@registered
class Reports(Plain):
    """Says at the end whether it went well, and at every step how much fuel is left."""

    def info(self):
        ending = {"is_success": np.bool_(self.total >= 9)} if self.round == 10 else {}
        return {"fuel": 100 - self.round, "name": "text"} | ending


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def plus_one(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)
