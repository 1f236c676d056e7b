"""Your own task, from start to finish: define it, train on it, evaluate, and act.

    python examples/lighthouse.py

From this folder, the command line finds it too:

    a3c-ps launch --agent=ppo --env=lighthouse:Lighthouse-v0 --env_kwargs='{"size": 9}'
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import a3c_ps

Observation = dict[str, np.ndarray]
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Lighthouse(gymnasium.Env[Observation, int]):
    """Steer a boat over a grid to the light. Arriving pays 1, and any other step costs 0.05."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, size: int = 5, render_mode: str | None = None) -> None:
        self.size, self.render_mode = size, render_mode
        place = spaces.Box(0, size - 1, (2,), np.int64)
        self.observation_space = spaces.Dict(boat=place, light=place)
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, Any]:
        super().reset(seed=seed)
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.boat, self.light = np.stack(np.divmod(cells, self.size), axis=1)
        return {"boat": self.boat, "light": self.light}, {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Any]:
        self.boat = np.clip(self.boat + MOVES[action], 0, self.size - 1)
        arrived = bool((self.boat == self.light).all())
        return {"boat": self.boat, "light": self.light}, 1 if arrived else -0.05, arrived, False, {}

    def render(self) -> Any:
        sea = np.full((self.size, self.size, 3), (20, 60, 120), np.uint8)
        sea[tuple(self.light)], sea[tuple(self.boat)] = (255, 220, 0), (255, 255, 255)
        return sea


gymnasium.register("Lighthouse-v0", Lighthouse, max_episode_steps=50)


def main() -> None:
    settings = a3c_ps.Settings("ppo", "Lighthouse-v0", env_kwargs={"size": 6}, max_steps=30_000)
    result = a3c_ps.train(settings, "runs/lighthouse")
    print(f"Trained for {result.steps:,} steps in {result.seconds:.0f} s.")
    print(f"Mean score: {a3c_ps.evaluate(result.logdir, episodes=50).mean:.2f}")

    policy = a3c_ps.load_policy(result.logdir, greedy=True)
    env = policy.make_env()
    observation, _ = env.reset(seed=0)
    policy.reset()
    arrived = out_of_time = False
    while not (arrived or out_of_time):
        observation, _, arrived, out_of_time, _ = env.step(policy.act(observation))
        print("The boat is at", observation["boat"])
    print("Arrived." if arrived else "Lost at sea.")


if __name__ == "__main__":
    main()
