"""What the agents that play games have in common: all that follows from a `Player`."""

import abc
import functools
from typing import TypeVar

import tensorflow as tf

from a3c_ps.agents.base import Agent, Export, Pilot, Row, Trial
from a3c_ps.agents.game_evaluation import Evaluation
from a3c_ps.agents.game_pilot import GamePilot, best_actions_op
from a3c_ps.agents.player import Player
from a3c_ps.cluster.layout import Tensors
from a3c_ps.config.fields import values_of
from a3c_ps.config.games import EnvSettings, GameSettings
from a3c_ps.envs.factory import spec_of
from a3c_ps.envs.protocol import describe_protocol

OwnSettings = TypeVar("OwnSettings", bound=GameSettings, covariant=True)


class GameAgent(Agent[OwnSettings]):
    @abc.abstractmethod
    def player(self, game: str = "") -> Player:
        """For one of `settings.games()`."""

    @functools.cached_property
    def _players(self) -> dict[str, Player]:
        return {game: self.player(game) for game in self.settings.games()}

    def evaluate(self, trial: Trial) -> Row:
        return Evaluation(self.settings.games()[trial.game], self._players[trial.game], trial).run()

    def pilot(self, tensors: Tensors, game: str = "") -> Pilot:
        return GamePilot(self.settings.games()[game], self.player(game), tensors)

    def export(self, tensors: Tensors, game: str = "") -> Export:
        settings, player = self.settings.games()[game], self.player(game)
        player.start(tensors, 1)
        graph, spec = player.graph(), spec_of(settings)

        def step(*inputs: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            outputs, state = graph.function(*inputs)
            return outputs | {
                "actions": best_actions_op(next(iter(outputs.values())), settings)
            }, state

        observations = tf.TensorSpec((None, *spec.shape), spec.dtype, "observations")
        protocol = {
            "summary": describe_protocol(settings, spec),
            "environment": values_of(settings, EnvSettings),
        }
        return Export(step, [observations], graph.variables, graph.state_size, protocol)
