"""Plays a batch of games epsilon-greedily, into a replay."""

import logging
from collections.abc import Callable

import numpy as np

from a3c_ps.agents.base import Job
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.envs.base import EnvBatch, EnvSpec, Scoreboard
from a3c_ps.rl.replay import Replay

log = logging.getLogger(__name__)

QFunction = Callable[[np.ndarray], np.ndarray]


def epsilon_greedy(
    values_of: QFunction,
    spec: EnvSpec,
    observations: np.ndarray,
    epsilon: float | np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    actions = spec.actions.uniform(len(observations), random)
    greedy = random.random(len(observations)) >= epsilon
    if greedy.any():
        actions[greedy, 0] = values_of(observations[greedy]).argmax(axis=1)
    return actions


class Actor:
    def __init__(
        self,
        settings: DQNSettings,
        envs: EnvBatch,
        acting: QFunction,
        frozen: QFunction,
        replay: Replay,
        job: Job,
    ) -> None:
        self._settings, self._envs, self._replay, self._job = settings, envs, replay, job
        self._acting, self._frozen = acting, frozen
        self._scoreboard = Scoreboard(envs.count)
        self._observations = envs.reset(job.random)
        self._is_first = np.ones(envs.count, bool)
        self._steps = 0
        self.is_warm = False  # The replay has held enough to learn from.
        replay.begin(self._observations)

    def play(self, length: int, epsilon: float) -> list[np.ndarray]:
        """Returns the replay's ids of each episode that ended."""
        settings, envs, episodes = self._settings, self._envs, []
        for _ in range(length):
            chances = np.where(self._is_first & settings.random_first_action, 1, epsilon)
            actions = epsilon_greedy(
                self._acting, envs.spec, self._observations, chances, self._job.random
            )
            step = envs.step(actions)
            self._job.record_steps(envs.count, self._scoreboard.add(step).values())
            terminal = step.terminal(settings)
            episodes += self._replay.add(
                actions[:, 0],
                step.clipped_rewards(settings) * settings.reward_scale,
                terminal,
                step.ended,
                step.observations,
                step.final_observations,
                lambda observations: self._frozen(observations).max(axis=1),
            )
            self._observations, self._is_first = step.observations, terminal | step.ended
            self._steps += envs.count
        self.is_warm = self.is_warm or self._has_warmed_up()
        return episodes

    def _has_warmed_up(self) -> bool:
        """Some of a replay's slots cannot be sampled, so a full one counts as warm too."""
        replay, wanted = self._replay, self._settings.warm_up
        is_full = self._steps >= replay.capacity
        if is_full and not replay.size:
            log.warning("No episode has ended yet, and --tightening learns only from ended ones.")
        return is_full or min(self._steps, replay.size) >= wanted
