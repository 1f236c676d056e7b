"""What the agent shares, what a worker does, and how to act from saved weights."""

import functools
import math

import numpy as np
import tensorflow as tf

from a3c_ps.agents.base import Job
from a3c_ps.agents.game_agent import GameAgent
from a3c_ps.agents.player import Graph, Player
from a3c_ps.cluster.layout import POLICY, Group, Layout, Tensors, weights_of
from a3c_ps.envs.base import EnvBatch, Episode, Scoreboard
from a3c_ps.envs.factory import make_batch, spec_of
from a3c_ps.rl.returns import standardize
from evolution import EvolutionSettings

KERNEL = weights_of(POLICY) + "kernel"  # Its name in checkpoints.


def best_actions(kernels: np.ndarray, observations: np.ndarray) -> np.ndarray:
    """[N, 1], with one kernel for all games or one for each."""
    return (observations.reshape(len(observations), 1, -1) @ kernels).argmax(axis=2)


class Evolution(GameAgent[EvolutionSettings]):
    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        spec = spec_of(self.settings)
        return math.prod(spec.shape), spec.actions.outputs

    def layout(self) -> Layout:
        return Layout({POLICY: Group({"kernel": self.shape}, self.settings)})

    def first_tensors(self, random: np.random.Generator) -> Tensors:
        return {KERNEL: np.zeros(self.shape, np.float32)}

    def work(self, job: Job) -> None:
        settings = self.settings
        envs, weights = make_batch(settings, settings.population, job.threads), job.pull(POLICY)
        while job.keep_going():
            now = job.scheduled()
            noise = job.random.standard_normal((envs.count, weights.size), np.float32)
            kernels = (weights + now["spread"] * noise).reshape(-1, *self.shape)
            gradient = -standardize(self._scores(envs, kernels, job)) @ noise / envs.count
            weights = job.push(POLICY, gradient[None], now["learning_rate"])
        envs.close()

    def _scores(self, envs: EnvBatch, kernels: np.ndarray, job: Job) -> np.ndarray:
        """Of each kernel's first game."""
        observations, board = envs.reset(job.random), Scoreboard(envs.count)
        first: dict[int, Episode] = {}
        while len(first) < envs.count:
            step = envs.step(best_actions(kernels, observations))
            ended = {i: game for i, game in board.add(step).items() if i not in first}
            job.record_steps(envs.count, ended.values())
            observations, first = step.observations, first | ended
        return np.array([first[i].score for i in range(envs.count)], np.float32)

    def player(self, game: str = "") -> Player:
        return LinearPlayer()

    def summary(self) -> str:
        return f"A linear policy of shape {self.shape}.\n"


class LinearPlayer(Player):
    def start(self, tensors: Tensors, count: int) -> None:
        self._kernel = tensors[KERNEL]

    def act(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return best_actions(self._kernel, observations)

    def graph(self) -> Graph:
        def step(
            observations: tf.Tensor, state: tf.Tensor
        ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            return {
                "logits": tf.reshape(observations, (-1, len(self._kernel))) @ self._kernel
            }, state

        return Graph(step, [])
