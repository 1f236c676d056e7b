"""Plays a batch of games with a local policy, and collects rollouts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from a3c_ps.agents.base import Job
from a3c_ps.agents.exploration import CountBonus
from a3c_ps.config.actor_critic import ActorCriticSettings
from a3c_ps.envs.base import EnvBatch, Scoreboard
from a3c_ps.networks.policy import Policy, PolicyOutput
from a3c_ps.rl.whims import Whims

_LATERALS_EVERY = 4  # Rollouts. Measuring them costs about as much as a step.


class Rollout(NamedTuple):
    """All [T, B, ...], but for `first_state`."""

    first_state: np.ndarray
    observations: np.ndarray
    outputs: np.ndarray  # Of the policy that acted.
    actions: np.ndarray
    rewards: np.ndarray  # As learnt from: clipped, with the bonus, and scaled.
    rewarded: np.ndarray  # The game itself paid or charged something.
    discounts: np.ndarray  # 0 where `terminal`.
    values: np.ndarray
    next_values: np.ndarray  # At a time limit, of the game's final state.
    terminal: np.ndarray  # The return ends here: at a game's true end, or at a lost life.
    ended: np.ndarray  # A new game follows.


class Actor:
    def __init__(
        self,
        settings: ActorCriticSettings,
        envs: EnvBatch,
        policy: Policy,
        job: Job,
        whims: Whims | None = None,
        act: Callable[[np.ndarray, np.ndarray], PolicyOutput] | None = None,
    ) -> None:
        """`whims` need a learner that corrects for the policy that acted.

        `act` stands in for `policy` at each step that enters a rollout.
        """
        self._whims, self._act = whims, act or policy
        self._settings, self._envs, self._policy, self._job = settings, envs, policy, job
        self._scoreboard = Scoreboard(envs.count)
        self._bonus = CountBonus(settings, job) if settings.pseudo_counts else None
        self._observations = envs.reset(job.random)
        self._state = policy.initial_state(envs.count)
        self._rollouts = 0

    def unroll(self, length: int, stop_at_end: bool = False) -> Rollout:
        settings, first_state = self._settings, self._state
        rows, final_values = [], []
        if settings.frozen and self._rollouts % _LATERALS_EVERY == 0:
            self._job.record_terms(self._policy.lateral_terms(self._observations, self._state))
        self._rollouts += 1
        for t in range(length):
            outputs, values, state = self._act(self._observations, self._state)
            if self._whims:
                outputs = self._whims.apply(outputs, self._job.random)
            actions = self._envs.spec.actions.sample(outputs, self._job.random)
            step = self._envs.step(actions)
            self._job.record_steps(len(actions), self._scoreboard.add(step).values())
            if self._whims:
                self._whims.observe(step.rewards)
            terminal, ended = step.terminal(settings), step.ended
            rewards = step.clipped_rewards(settings)
            if self._bonus:  # Where a game ended, the frame is the next game's.
                bonuses = self._bonus(step.observations[:, -1]) * ~ended
                self._job.record_terms({"count_bonus": bonuses.mean()})
                rewards = rewards + bonuses
            rewarded = step.rewards != 0
            rows.append(
                (self._observations, outputs, actions, rewards, rewarded, values, terminal, ended)
            )
            if step.truncated.any():
                final = self._policy(step.final_observations, state[step.truncated])
                final_values.append((t, step.truncated, final.values))
            self._observations = step.observations
            self._state = np.where(ended[:, None], np.float32(0), state)
            if stop_at_end and (terminal | ended).any():
                break
        columns = map(np.stack, zip(*rows, strict=True))
        observations, outputs, actions, rewards, rewarded, values, terminal, ended = columns
        last = self._policy(self._observations, self._state).values
        next_values = np.concatenate([values[1:], last[None]])
        for t, truncated, value in final_values:
            next_values[t, truncated] = value
        return Rollout(
            first_state=first_state,
            observations=observations,
            outputs=outputs,
            actions=actions,
            rewards=(rewards * settings.reward_scale).astype(np.float32),
            rewarded=rewarded,
            discounts=np.float32(settings.discount) * ~terminal,
            values=values,
            next_values=next_values,
            terminal=terminal,
            ended=ended,
        )
