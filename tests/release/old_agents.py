"""Two more outside agents, as the first release's "Adding an agent" page says to write them."""

import dataclasses

import gymnasium
import numpy as np
import tensorflow as tf

from a3c_ps.agents.base import Agent, Export, Pilot
from a3c_ps.agents.setup import Setup
from a3c_ps.cluster.layout import POLICY, Group, Layout, weights_of
from a3c_ps.config.a3c import A3CSettings
from a3c_ps.config.fields import setting
from a3c_ps.config.settings import EnvKind, Settings
from a3c_ps.envs.base import Episode
from a3c_ps.rl.scores import score_summary

GUESS = weights_of(POLICY) + "guess"


@dataclasses.dataclass(frozen=True, kw_only=True)
class VariantSettings(A3CSettings):
    """A variant of the actor-critic, whose loop is the release's own agents/a3c.py."""

    implementation = "released_a3c:A3C"


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuessSettings(Settings):
    """An agent with no batch of environments. It learns one number."""

    implementation = "old_agents:Guess"
    setup = "old_agents:GuessSetup"

    goal: float | None = setting(None, "The number.")


class GuessSetup(Setup):
    def canonical_name(self, env):
        return env.lower()

    def kind_of(self, env, given):
        return EnvKind.VECTOR

    def fill_in(self, settings, kind):
        return dataclasses.replace(settings, goal=0.25)

    def check(self, settings):
        return [f"Guessing {settings.goal}"]

    def attach(self, settings, logdir):
        return dataclasses.replace(settings, goal=2 * settings.goal)


class Guess(Agent):
    def layout(self):
        return Layout({POLICY: Group({"guess": (1,)}, self.settings)}, shelves=["notes"])

    def first_tensors(self, random):
        return {GUESS: np.zeros(1, np.float32)}

    def work(self, job):
        guess = job.pull(POLICY)
        while job.keep_going():
            error = guess - np.float32(self.settings.goal)
            job.shelf("notes").put(job.index, job.steps, b"hello")
            job.record_steps(1, [Episode(-abs(float(error[0])), 1)])
            job.record_terms({"error": error[0]})
            guess = job.push(POLICY, error[None], job.scheduled()["learning_rate"])

    def evaluate(self, trial):
        return score_summary([float(trial.tensors[GUESS][0])]) | {"game": trial.game}

    def pilot(self, tensors, game=""):
        return GuessPilot(tensors[GUESS])

    def export(self, tensors, game=""):
        def step(observations, state):
            return {"actions": tf.zeros_like(observations) + tensors[GUESS]}, state

        return Export(step, [tf.TensorSpec((None, 1), name="observations")], [], 0, {})

    def summary(self):
        return ""


class GuessPilot(Pilot):
    def __init__(self, guess):
        self._guess = guess

    def make_env(self, render=False):
        return gymnasium.make("Pendulum-v1")

    def reset(self):
        self._calls = 0

    def act(self, observation, random):
        self._calls += 1
        return self._guess * self._calls
