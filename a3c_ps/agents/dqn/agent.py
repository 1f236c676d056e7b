"""What DQN shares, and a worker's loop."""

import functools

import numpy as np

from a3c_ps.agents.base import Job
from a3c_ps.agents.dqn.actor import Actor
from a3c_ps.agents.dqn.frozen import FrozenNetworks
from a3c_ps.agents.dqn.learner import Member, Pusher
from a3c_ps.agents.dqn.player import QPlayer
from a3c_ps.agents.dqn.sharing import EpisodeExchange
from a3c_ps.agents.dqn.targets import draw_batches
from a3c_ps.agents.game_agent import GameAgent
from a3c_ps.agents.random_play import first_constants
from a3c_ps.cluster.layout import (
    CONSTANTS,
    Group,
    Layout,
    Tensors,
    member_name,
    prefixed,
    stamp_of,
    under,
    weights_of,
)
from a3c_ps.config.dqn import DQNSettings
from a3c_ps.envs.factory import make_batch, spec_of
from a3c_ps.networks.q_network import QNetwork
from a3c_ps.rl.replay import Replay


class Team:
    """The workers that play one game with one network. Only they share anything."""

    def __init__(self, game: str, settings: DQNSettings) -> None:
        self.name = f"q.{game}" if game else "q"  # Of its group or ensemble.
        self.shelf = f"{self.name}.episodes"
        self.settings, self.spec = settings, spec_of(settings)
        self.network = QNetwork(settings, self.spec)
        self.group = Group(self.network.weights.shapes(trainable=True), settings)


class DQN(GameAgent[DQNSettings]):
    @functools.cached_property
    def teams(self) -> dict[str, Team]:
        return {game: Team(game, own) for game, own in self.settings.games().items()}

    def layout(self) -> Layout:
        teams = self.teams.values()
        groups = {team.name: team.group for team in teams}
        constants = {
            f"{team.name}/{name}": shape
            for team in teams
            for name, shape in team.network.weights.shapes(trainable=False).items()
        }
        shelves = [team.shelf for team in teams]
        if self.settings.mode == "shared":
            return Layout(groups, constants, shelves=shelves)
        return Layout({}, constants, ensembles=groups, shelves=shelves)

    def first_tensors(self, random: np.random.Generator) -> Tensors:
        settings, entropy = self.settings, int(random.integers(2**62))
        tensors: Tensors = {}
        for team in self.teams.values():
            constants = first_constants(team.settings, team.network.weights, random)
            tensors |= prefixed(f"{CONSTANTS}{team.name}/", constants)
        for index in range(settings.workers or 1):
            team = self.teams[settings.game_of(index)]
            name = team.name
            if settings.mode == "ensemble":
                name = member_name(name, index)
                tensors[stamp_of(name)] = np.zeros((), np.int64)
            elif under(weights_of(name), tensors):
                continue
            own = np.random.default_rng([entropy, settings.for_worker(index).seed, index])
            values = QNetwork(team.settings, team.spec, own).weights.read()
            tensors |= prefixed(weights_of(name), {n: values[n] for n in team.group.shapes})
        return tensors

    def work(self, job: Job) -> None:
        settings = self.settings.for_worker(job.index)
        team = self.teams[self.settings.game_of(job.index)]
        online, spec = team.network, team.spec
        constants = under(f"{team.name}/", job.constants())
        online.weights.write(constants)
        frozen = FrozenNetworks(settings, spec)
        kind = Pusher if settings.mode == "shared" else Member
        learner = kind(settings, online, team.name, team.group, job)
        replay = Replay(
            settings.replay_size, spec.shape, spec.dtype, settings.discount, settings.tightening
        )
        envs = make_batch(settings, settings.envs_per_worker, job.threads)
        on_frozen = kind is Member if settings.act_on_frozen is None else settings.act_on_frozen
        actor = Actor(settings, envs, frozen if on_frozen else online, frozen, replay, job)
        exchange = EpisodeExchange(settings, replay, team.shelf, job)
        steps_ahead, frozen_age = 0, None  # Steps not yet learnt from; updates since freezing.
        while job.keep_going():
            now = job.scheduled()
            # While it warms up, a worker keeps in step with those that learn.
            if frozen_age is None or frozen_age >= settings.target_update or learner.is_idle:
                frozen.load(constants, learner.freeze())
                exchange.trade()
                frozen_age = 0
            exchange.note(actor.play(settings.t_max, now["epsilon"]))
            if actor.is_warm and replay.size:
                steps_ahead += settings.t_max * envs.count
                updates, steps_ahead = divmod(steps_ahead, settings.steps_per_update)
                for batch in draw_batches(settings, replay, frozen, online, updates, job.random):
                    job.record_terms(learner.learn(batch, now["learning_rate"]))
                frozen_age += updates
            job.record_terms(now | {"replay_size": replay.size, "frozen_networks": frozen.count})
            learner.end_round()
        envs.close()

    def player(self, game: str = "") -> QPlayer:
        team = self.teams[game]
        return QPlayer(team.settings, team.spec, team.name, team.group)

    def summary(self) -> str:
        parts = []
        for team in self.teams.values():
            settings, spec = team.settings, team.spec
            heading = f"{team.name}: {settings.env}, {settings.network}: {spec}"
            parts.append(f"{heading}\n\n{team.network.weights.table()}\n")
        return "\n".join(parts)

    def graph(self) -> bytes:
        return next(iter(self.teams.values())).network.forward.graph()
