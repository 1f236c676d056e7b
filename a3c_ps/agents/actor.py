"""Plays a batch of games with a local policy, and collects rollouts."""

from typing import NamedTuple

import numpy as np

from a3c_ps.agents.base import Job
from a3c_ps.config.settings import EnvSettings
from a3c_ps.envs.base import EnvBatch, Scoreboard
from a3c_ps.networks.policy import Policy
from a3c_ps.rl.sampling import sample_categorical


class Rollout(NamedTuple):
    """All [T, B, ...], but for `first_state`."""

    first_state: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray  # As learnt from: clipped and scaled.
    values: np.ndarray
    next_values: np.ndarray  # At a time limit, of the game's final state.
    terminal: np.ndarray  # The return ends here: at a game's true end, or at a lost life.
    ended: np.ndarray  # A new game follows.


class Actor:
    def __init__(self, settings: EnvSettings, envs: EnvBatch, policy: Policy, job: Job) -> None:
        self._settings, self._envs, self._policy, self._job = settings, envs, policy, job
        self._scoreboard = Scoreboard(envs.count)
        self._observations = envs.reset(job.random)
        self._state = policy.initial_state(envs.count)

    def unroll(self, length: int, stop_at_end: bool = False) -> Rollout:
        settings, first_state = self._settings, self._state
        rows, final_values = [], []
        for t in range(length):
            logits, values, state = self._policy(self._observations, self._state)
            actions = sample_categorical(logits, self._job.random)
            step = self._envs.step(actions)
            self._job.record_steps(len(actions), self._scoreboard.add(step).values())
            terminal = step.terminated | (step.life_lost & settings.life_loss)
            ended = step.ended
            rows.append((self._observations, actions, step.rewards, values, terminal, ended))
            if step.truncated.any():
                final = self._policy(step.final_observations, state[step.truncated])
                final_values.append((t, step.truncated, final.values))
            self._observations = step.observations
            self._state = np.where(ended[:, None], np.float32(0), state)
            if stop_at_end and (terminal | ended).any():
                break
        observations, actions, rewards, values, terminal, ended = map(
            np.stack, zip(*rows, strict=True)
        )
        last = self._policy(self._observations, self._state).values
        next_values = np.concatenate([values[1:], last[None]])
        for t, truncated, value in final_values:
            next_values[t, truncated] = value
        if settings.clip_rewards:
            rewards = np.clip(rewards, -1, 1)
        rewards = (rewards * settings.reward_scale).astype(np.float32)
        return Rollout(
            first_state, observations, actions, rewards, values, next_values, terminal, ended
        )
