"""The actor, which plays a batch of environments with an actor-critic and collects rollouts."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from a3c_ps.envs.base import EnvBatch, Step
from a3c_ps.envs.episodes import EpisodeTracker, RewardMonitor
from a3c_ps.envs.factory import make_batch
from a3c_ps.interface.actor_critic_settings import ActorCriticSettings
from a3c_ps.interface.worker import WorkerContext
from a3c_ps.learning.inputs import RunningInputs
from a3c_ps.learning.pseudo_counts import CountBonus
from a3c_ps.learning.rewards import RewardScale
from a3c_ps.networks.actor_critic import Policy
from a3c_ps.networks.numpy_mlp import Forward, NumpyMlp, fastest_forward

_LATERALS_EVERY = 4  # Rollouts. Measuring them costs about as much as a step.


class Rollout(NamedTuple):
    """T steps of B environments. All arrays are [T, B, ...], but for `first_state`."""

    first_state: np.ndarray  # [B, state_size], the recurrent state before the first step.
    observations: np.ndarray
    outputs: np.ndarray  # Of the policy, or as its `Exploration` has changed them.
    actions: np.ndarray
    rewards: np.ndarray  # As learnt from: clipped, with the bonus, and scaled.
    rewarded: np.ndarray  # The environment's own reward was not 0.
    discounts: np.ndarray  # 0 where `terminal`.
    values: np.ndarray
    next_values: np.ndarray  # At a time limit, of the episode's final state.
    terminal: np.ndarray  # The return ends here: at termination, or at a lost life.
    ended: np.ndarray  # A new episode follows.
    importance: (
        np.ndarray
    )  # Weights for actions that did not come from `outputs`, or had no effect.


class _Move(NamedTuple):
    """One step of all environments."""

    observations: np.ndarray
    outputs: np.ndarray
    actions: np.ndarray
    values: np.ndarray | None
    importance: np.ndarray | None
    step: Step
    final_values: np.ndarray | None
    seconds: float  # In the environments.


class Exploration(Protocol):
    """Chooses actions in the policy's place."""

    def choose(self, outputs: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Returns one step of a rollout's `outputs`, `actions` and `importance`."""

    def observe(self, rewards: np.ndarray) -> None: ...


class Actor:
    """Plays a batch of environments with the local policy, and collects rollouts."""

    def __init__(
        self,
        settings: ActorCriticSettings,
        envs: EnvBatch,
        policy: Policy,
        worker: WorkerContext,
        offsets: Exploration | None = None,
        act: Forward | None = None,
    ) -> None:
        """Resets the environments.

        `offsets` need a learner that corrects for the policy that acted. `act` stands in for
        `policy` at each step that enters a rollout.
        """
        self._settings = settings
        self._policy = policy
        self._worker = worker
        self._offsets = offsets
        self._act = act
        # The critic then runs once on the whole rollout, which is cheaper than at every step.
        is_apart = not (settings.networks.shared_torso or policy.model.state_size)
        self._defers_values = not act and (is_apart or NumpyMlp.suits(policy))
        self._rewards = RewardMonitor(settings.environment)
        self._inputs = RunningInputs(settings, envs.spec, worker)
        self._scale = RewardScale(settings, worker, settings.discount)
        self._bonus = None
        if settings.counts.pseudo_counts:
            self._bonus = CountBonus(settings.counts, envs.spec, worker)
        self._rollouts = 0
        self._is_slow = False
        _, self._asked_for = settings.rollout_shape(worker.live_workers)
        self._begin(envs)

    def _begin(self, envs: EnvBatch) -> None:
        self._envs = envs
        self._tracker = EpisodeTracker(envs.count)
        self._observations = envs.reset(self._worker.random)
        self._state = self._policy.initial_state(envs.count)

    def adapt(self) -> int:
        """Returns the next rollout's length, with as many environments as suit the live workers."""
        length, count = self._settings.rollout_shape(self._worker.live_workers, self._is_slow)
        if count != self._asked_for:  # A vector environment may have a size of its own.
            self._asked_for = count
            self._envs.close()
            self._scale.end_returns()
            if self._bonus:
                self._bonus.end_episodes()
            self._begin(
                make_batch(self._settings.environment, count, self._worker.threads, may_idle=True)
            )
        return length

    def close(self) -> None:
        self._envs.close()

    def unroll(self, length: int, stop_at_end: bool = False) -> Rollout:
        """Plays `length` steps, or with `stop_at_end` only until an episode or a life ends."""
        settings = self._settings
        # Only now, so that a rollout is learnt from through the statistics that it was played with.
        self._policy.weights.write(self._inputs.new_weights())
        policy = fastest_forward(self._policy, settings.networks)
        first_state = self._state
        if settings.transfer.frozen and self._rollouts % _LATERALS_EVERY == 0:
            self._worker.record_metrics(
                self._policy.lateral_metrics(self._observations, self._state)
            )
        self._rollouts += 1
        moves = []
        for _ in range(length):
            moves.append(move := self._move(policy))
            if stop_at_end and (move.step.terminal(settings.environment) | move.step.ended).any():
                break
        if self._rollouts == 1:  # Only once, so that a borderline case does not go to and fro.
            seconds = statistics.median(move.seconds for move in moves) / self._envs.count
            self._is_slow = 0 < settings.slow_step_seconds < seconds
        return self._rollout(moves, first_state, policy)

    def _move(self, policy: Policy | NumpyMlp) -> _Move:
        """Takes one step. Whatever can wait for the whole rollout does."""
        seen, random, importance, values = self._observations, self._worker.random, None, None
        if self._defers_values:
            outputs, state = policy.outputs(seen), self._state
        else:
            outputs, values, state = (self._act or policy)(seen, self._state)
        if self._offsets:
            outputs, actions, importance = self._offsets.choose(outputs, random)
        else:
            actions = self._envs.spec.actions.sample(outputs, random)
        began_at = time.perf_counter()
        step = self._envs.step(actions)
        seconds = time.perf_counter() - began_at
        self._worker.record_steps(step.taken, self._tracker.add(step).values())
        if self._offsets:
            self._offsets.observe(step.rewards)
        final_values = None  # Of the states at time limits, from which returns bootstrap.
        if len(step.final_observations):
            final_values = policy(step.final_observations, state[step.truncated]).values
        self._observations = step.observations
        if state.size:
            self._state = np.where(step.restarts[:, None], np.float32(0), state)
        return _Move(seen, outputs, actions, values, importance, step, final_values, seconds)

    def _bonuses(self, steps: Sequence[Step]) -> tuple[np.ndarray | int, np.ndarray | int]:
        """Returns what to add to the rewards before they are scaled, and after."""
        if not self._bonus:
            return 0, 0
        frames = np.array([each.observations[:, -1] for each in steps])
        restarts = np.array([each.restarts for each in steps])
        bonuses = self._bonus(frames, restarts, self._policy.model.columns[""].normalize)
        self._worker.record_metrics({"exploration_bonus": bonuses.mean()})
        return (0, bonuses) if self._settings.counts.episodic_bonus else (bonuses, 0)

    def _rollout(
        self, moves: list[_Move], first_state: np.ndarray, policy: Policy | NumpyMlp
    ) -> Rollout:
        settings, environment = self._settings, self._settings.environment
        seen, outputs, actions, each_values, weights, steps, final_values, _ = zip(
            *moves, strict=True
        )
        observations, step = np.array(seen), Step.joined(steps)
        if self._defers_values:
            rows = observations.reshape(-1, *observations.shape[2:])
            values = policy.values(rows).reshape(step.rewards.shape)
        else:
            values = np.array(each_values)
        last = policy(self._observations, self._state).values
        next_values = np.concatenate([values[1:], last[None]])
        if step.truncated.any():
            next_values[step.truncated] = np.concatenate([v for v in final_values if v is not None])
        terminal, rewards = step.terminal(environment), step.clipped_rewards(environment)
        played = step.rewards.ravel() if step.idle is None else step.rewards[~step.idle]
        self._worker.record_metrics(self._rewards.add([played]))
        was_blank = self._inputs.is_blank
        self._inputs.observe(observations)
        if was_blank:  # A new policy is near uniform whatever it sees, so it can learn from this.
            self._policy.weights.write(self._inputs.new_weights())
        before, after = self._bonuses(steps)
        self._scale.observe(rewards + before, terminal | step.restarts, step.idle)
        rewards = (self._scale(rewards + before) + after).astype(np.float32)
        importance = np.array(weights, np.float32) if self._offsets else np.ones_like(values)
        if step.idle is not None:  # Such a step earns just its value, and so teaches nothing.
            rewards, terminal = np.where(step.idle, values, rewards), terminal | step.idle
            importance[step.idle] = 0
        return Rollout(
            first_state=first_state,
            observations=observations,
            outputs=np.array(outputs),
            actions=np.array(actions),
            rewards=rewards,
            rewarded=step.rewards != 0,
            discounts=np.where(terminal, np.float32(0), np.float32(settings.discount)),
            values=values,
            next_values=next_values,
            terminal=terminal,
            ended=step.restarts,
            importance=importance,
        )
