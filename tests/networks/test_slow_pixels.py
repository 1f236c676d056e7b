"""What training makes of a picture's slow parts, such as a score or an instruction."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from inprocess import Solo


class Signpost(gymnasium.Env):
    """A sign, which stays for the whole episode, shows the action that pays. A fly is restless."""

    observation_space = spaces.Box(0, 255, (42, 40, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return self.show(), {}

    def show(self):
        image = np.zeros((42, 40, 1), np.uint8)
        image[:3, 20 * self.side : 20 * self.side + 3] = 255
        row, column = self.np_random.integers(6, 37, size=2)
        image[row : row + 3, column : column + 3] = 255
        return image

    def step(self, action):
        return self.show(), float(action == self.side), False, False, {}


gymnasium.register("Signpost-v0", Signpost, max_episode_steps=50)


@pytest.mark.learns
def test_a_slow_sign_is_dimmed_and_still_read():
    solo = Solo("Signpost-v0", 8000, agent="ppo", discount=0.5).train()
    (scale,) = (v for name, v in solo.store.read().items() if name.endswith("input/scale"))
    assert scale[1, 1] / scale[20, 20] == pytest.approx(0.2)
    assert solo.score(10) > 42  # Chance scores 25.
