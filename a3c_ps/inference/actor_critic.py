"""Acts from the saved weights of an actor-critic."""

import math

import numpy as np
import tensorflow as tf
from scipy import special

from a3c_ps.envs.spec import ActionSpace, ContinuousActions, DiscreteActions, MixedActions
from a3c_ps.interface.actor_critic_settings import ActorCriticSettings
from a3c_ps.interface.policy import InferenceGraph, InferencePolicy
from a3c_ps.networks.actor_critic import Policy
from a3c_ps.networks.numpy_mlp import Forward, fastest_forward
from a3c_ps.networks.parts import MASKED
from a3c_ps.ps.layout import CONSTANTS, POLICY, Tensors, averages_of, under, weights_of


class ActorCriticPolicy(InferencePolicy):
    """Acts from a checkpoint of A3C or PPO, as the --eval_* settings say."""

    def __init__(self, settings: ActorCriticSettings, policy: Policy) -> None:
        self._settings = settings
        self._policy = policy
        self._forward: Forward = policy

    def load(self, tensors: Tensors) -> None:
        weights = under(weights_of(POLICY), tensors)
        if self._settings.acts_on_average():
            weights |= under(averages_of(POLICY), tensors)
        self._policy.weights.write(weights | under(CONSTANTS, tensors))
        self._forward = fastest_forward(self._policy, self._settings.networks)

    def reset(self, count: int) -> None:
        self._state = self._policy.initial_state(count)
        # Each environment's last action, and how often in a row it was chosen.
        self._last = np.full(count, -1)
        self._streak = np.full(count, -1)

    def restart(self, rows: np.ndarray) -> None:
        self._state = np.where(rows[:, None], np.float32(0), self._state)
        self._last[rows] = self._streak[rows] = -1

    def outputs(self, observations: np.ndarray) -> dict[str, np.ndarray]:
        space = self._policy.model.spec.actions
        outputs, values, _ = self._step(observations)
        choices = space.discrete if isinstance(space, MixedActions) else space
        # A critic that has learnt from a game's state cannot do without it.
        named = {} if self._policy.model.spec.state_size else {"values": values}
        if isinstance(choices, DiscreteActions):
            *logits, outputs = np.split(outputs, np.cumsum(choices.sizes), axis=1)
            named["logits"] = np.hstack(logits)
            named["probabilities"] = np.hstack([special.softmax(each, axis=1) for each in logits])
        if outputs.size:
            named["means"], named["log_spreads"] = np.split(outputs, 2, axis=1)
        return named

    def act(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        settings = self._settings
        spec = self._policy.model.spec
        space = spec.actions
        outputs, _, self._state = self._step(observations)
        actions = space.mode(outputs) if settings.eval_greedy else space.sample(outputs, random)
        if settings.eval_epsilon:
            explore = random.random((len(actions), 1)) < settings.eval_epsilon
            actions = np.where(explore, spec.random_actions(observations, random), actions)
        may_fire = isinstance(space, DiscreteActions) and space.sizes[0] > 1 and not spec.mask_size
        if settings.eval_stuck_steps and may_fire:
            # A greedy policy can idle for ever in an Atari game that waits for FIRE.
            self._streak = np.where(actions[:, 0] == self._last, self._streak + 1, 1)
            self._last = actions[:, 0].copy()
            actions[self._streak >= settings.eval_stuck_steps, 0] = 1
        return actions

    def graph(self) -> InferenceGraph:
        model = self._policy.model

        def step(*inputs: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            outputs, values, state = model.call(*inputs)
            space, named = model.spec.actions, {}
            outputs = thresholded(space, outputs, self._settings.eval_threshold)
            if isinstance(space, DiscreteActions):
                return {"logits": outputs, "values": values}, state
            if isinstance(space, MixedActions):
                sizes = [space.discrete.outputs, space.continuous.outputs]
                named["logits"], outputs = tf.split(outputs, sizes, axis=1)
            # Exports know the log standard deviations as "log_spreads".
            named["means"], named["log_spreads"] = tf.split(outputs, 2, axis=1)
            return named | {"values": values}, state

        return InferenceGraph(step, self._policy.weights.variables, model.state_size)

    def _step(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        outputs, values, state = self._forward(observations, self._state)
        outputs = thresholded(
            self._policy.model.spec.actions, outputs, self._settings.eval_threshold
        )
        return np.asarray(outputs), values, state


def thresholded(space: ActionSpace, outputs: tf.Tensor, share: float) -> tf.Tensor:
    """Masks each choice that has under `share` of the likeliest one's probability.

    Such choices are mostly what the entropy bonus has kept for exploring, and a rival punishes
    them (Ganzfried et al. 2012). Unlike greedy play, this keeps a mixed strategy.
    """
    if not share or isinstance(space, ContinuousActions):
        return outputs
    sizes = (space.discrete if isinstance(space, MixedActions) else space).sizes
    parts = tf.split(outputs[:, : sum(sizes)], sizes, axis=1)
    least = [tf.reduce_max(each, axis=1, keepdims=True) + math.log(share) for each in parts]
    kept = [tf.where(each >= bound, each, MASKED) for each, bound in zip(parts, least, strict=True)]
    return tf.concat([*kept, outputs[:, sum(sizes) :]], axis=1)
