"""The replay memory of the off-policy agents, and the rows in which steps travel to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from a3c_ps.envs.spec import EnvSpec, Trajectory

Values = Callable[[np.ndarray], np.ndarray]  # Of [N, ...] observations.

_NONE = -1  # As a link.
_LEAST_ERROR = 0.02  # Added to each error, so that no step goes unsampled.


def row_type(spec: EnvSpec) -> np.dtype[np.void]:
    """Returns the type of a row: one frame, with the step that led to it.

    An environment's rows have consecutive keys, so the rows of many can be mixed, and a gap links
    nothing wrongly. An episode begins with the frames of its first stack, which no step led to.
    """
    frame = ("frame", spec.dtype, spec.shape[1:])
    return np.dtype([("key", "i8"), *_step_fields(spec), ("ended", "?"), frame])


def _step_fields(spec: EnvSpec) -> list[Any]:
    return [
        ("acted", "?"),
        ("action", spec.actions.dtype, (spec.actions.width,)),
        ("reward", "f8"),  # As the environment gave it, in a unit of any size.
        ("terminal", "?"),  # The return ends. If the episode does too, no frame follows.
    ]


def rows_of(trajectory: Trajectory, spec: EnvSpec) -> np.ndarray:
    """Returns an episode's rows, with keys from 0."""
    stack, count = spec.shape[0], len(trajectory.actions)
    rows = np.zeros(stack + count, row_type(spec))
    rows["key"] = np.arange(len(rows))
    rows["frame"][: len(trajectory.frames)] = trajectory.frames
    steps = rows[stack:]
    steps["acted"], steps["action"], steps["reward"] = True, trajectory.actions, trajectory.rewards
    rows["ended"][-1], rows["terminal"][-1] = True, len(trajectory.frames) < len(rows)
    return rows


def joined(episodes: list[np.ndarray]) -> np.ndarray:
    """Joins the rows of whole episodes."""
    rows = np.concatenate(episodes)
    rows["key"] = np.arange(len(rows))
    return rows


class MultiStep(NamedTuple):
    """The steps that lie 1..K steps away from each of N, within its episode. All are [N, K]."""

    ids: np.ndarray  # Where the episode has no such step: the furthest that it has.
    found: np.ndarray
    rewards: np.ndarray  # Discounted, from the earlier of the two steps up to the later.
    discounts: np.ndarray  # From the earlier to the later; 0 past a terminal.


class Replay:
    """A replay memory that holds each frame once, in a ring of slots that link to neighbours.

    A slot is one frame, with the action taken on it and what followed. Links, not positions, tie an
    episode's slots together, so many environments and other workers' episodes can share one ring.
    Slots have ids that count up for ever; a slot's place is its id modulo the capacity.
    """

    def __init__(
        self,
        capacity: int,
        spec: EnvSpec,
        discount: float,
        value_of: Values | None = None,
        priority_exponent: float = 0.0,
        knows_futures: bool = False,
    ) -> None:
        """With `value_of`, only ended episodes are sampled, and each step knows its return.

        It gives the value from which a return bootstraps at a time limit. One that
        `knows_futures` can tell `later`.
        """
        self.capacity, self.spec, self.discount = capacity, spec, discount
        self._stack = spec.shape[0]
        self._value_of = value_of
        self._priority_exponent = priority_exponent
        self._frames = np.zeros((capacity, *spec.shape[1:]), spec.dtype)
        # Links hold within an episode, across lost lives. "to_go" is the discounted return.
        links = [("previous", "i8"), ("next", "i8"), ("to_go", "f8")]
        self._fields = np.zeros(capacity, [*links, *_step_fields(spec)])
        self._ready = np.zeros(capacity, bool)
        self._priorities = np.zeros(capacity, np.float32)  # Up to 1.
        # The frames of each ended episode, as ids in a row; and each step's stretch of that ring.
        self._order = np.zeros(capacity * knows_futures, np.int64)
        self._futures = np.zeros((capacity * knows_futures, 2), np.int32)
        self._ordered = 0
        self._newest: dict[int, int] = {}  # Each episode under way: its last row's key, and slot.
        self.written = 0
        self.size = 0  # Steps that can be sampled.

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values() if isinstance(each, np.ndarray))

    def extend(self, rows: np.ndarray) -> list[np.ndarray]:
        """Takes rows, each environment's in order. Returns the steps' ids of each ended return."""
        most = max(1, self.capacity // 4)
        parts = (rows[start : start + most] for start in range(0, len(rows), most))
        return [ids for part in parts for ids in self._extend(part[np.argsort(part["key"])])]

    def sample(self, count: int, random: np.random.Generator, recency: float = 1) -> np.ndarray:
        """Draws ids in proportion to their priorities, with replacement. Needs a `size` above 0.

        A slot's age, as a share of the oldest one's, is a uniform number to the power `recency`.
        """
        newest = self.written - 1
        used = min(self.written, self.capacity)
        places = np.zeros(0, int)
        while len(places) < count:
            ages = used * random.random(min(count * used // self.size + 8, 2**20)) ** recency
            drawn = (newest - ages.astype(int)) % self.capacity
            if self._priority_exponent:  # Rejection sampling, which needs no tree of sums.
                drawn = drawn[random.random(len(drawn)) < self._priorities[drawn]]
            places = np.concatenate([places, drawn[self._ready[drawn]]])
        return newest - (newest - places[:count]) % self.capacity

    def prioritize(self, ids: np.ndarray, errors: np.ndarray) -> None:
        """Sets these steps' priorities from their TD errors (Schaul et al. 2016).

        Errors are clipped at 1, the priority of a step that has not been learnt from yet.
        """
        clipped = np.fmin(np.abs(errors) + _LEAST_ERROR, 1)
        self._priorities[ids % self.capacity] = clipped**self._priority_exponent

    def observations(self, ids: np.ndarray) -> np.ndarray:
        return self._frames[self._stack_ids(ids) % self.capacity]

    def field(self, name: str, ids: np.ndarray) -> np.ndarray:
        return self._fields[name][ids % self.capacity]

    def ahead(self, ids: np.ndarray, count: int) -> MultiStep:
        """Follows each of [N] steps forwards, for up to `count` steps."""
        going = np.ones(len(ids), bool)
        rewards = np.zeros(len(ids))
        discounts = np.ones(len(ids))
        hops = []
        for _ in range(count):
            slots = self._fields[ids % self.capacity]
            going = going & slots["acted"]
            # As factors, the masks are 1 or 0.
            rewards = rewards + going * discounts * slots["reward"]
            discounts = discounts * np.where(going, self.discount * ~slots["terminal"], 1)
            going = going & ~slots["terminal"]
            ids = np.where(going, slots["next"], ids)
            hops.append((ids, going, rewards, discounts))
        return MultiStep(*(np.stack(each, axis=1) for each in zip(*hops, strict=True)))

    def behind(self, ids: np.ndarray, count: int) -> MultiStep:
        """Follows each of [N] steps backwards, for up to `count` steps."""
        going = np.ones(len(ids), bool)
        rewards = np.zeros(len(ids))
        discounts = np.ones(len(ids))
        hops = []
        for _ in range(count):
            earlier = self.field("previous", ids)
            going = going & self._holds(earlier) & self._ready[earlier % self.capacity]
            going &= ~self.field("terminal", earlier)
            ids = np.where(going, earlier, ids)
            rewards = np.where(going, self.field("reward", ids) + self.discount * rewards, rewards)
            discounts = discounts * np.where(going, self.discount, 1)
            hops.append((ids, going, rewards, discounts))
        return MultiStep(*(np.stack(each, axis=1) for each in zip(*hops, strict=True)))

    def later(self, ids: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draws one of the frames that follow each step: the next, until its episode has ended."""
        starts, counts = self._futures[ids % self.capacity].T
        drawn = self._order[(starts + random.integers(np.maximum(counts, 1))) % self.capacity]
        return np.where(counts > 0, drawn, self.field("next", ids))

    def export(self, episode: np.ndarray) -> np.ndarray | None:
        """Returns the rows of what `extend` has returned, unless part of it is overwritten."""
        if not self._is_whole(episode[:1]).any():
            return None
        last = episode[-1:]
        final = self.field("next", last[~self.field("terminal", last)])
        ids = np.concatenate([self._stack_ids(episode[:1])[0, :-1], episode, final])
        steps = self.field("action", episode), self.field("reward", episode)
        return rows_of(Trajectory(self._frames[ids % self.capacity], *steps), self.spec)

    def _extend(self, rows: np.ndarray) -> list[np.ndarray]:
        """Takes rows that are sorted by their keys."""
        keys, ended = rows["key"], rows["ended"]
        has_frame = ~(ended & rows["terminal"])
        ids = self.written - 1 + np.cumsum(has_frame)
        goes_on = (np.diff(keys) == 1) & ~ended[:-1]
        is_first, is_last = np.append(True, ~goes_on), np.append(~goes_on, True) & ~ended
        before = np.append(_NONE, ids[:-1])
        before[is_first] = [self._newest.pop(key - 1, _NONE) for key in keys[is_first].tolist()]
        before[before <= ids[-1] - self.capacity] = _NONE
        if self.written // self.capacity < (ids[-1] + 1) // self.capacity:  # Some never go on.
            self._newest = {key: own for key, own in self._newest.items() if self._holds(own)}
        self._newest.update(zip(keys[is_last].tolist(), ids[is_last].tolist(), strict=True))
        self._append(rows["frame"][has_frame], before[has_frame])
        acted = rows["acted"] & (before != _NONE)
        taken = before[acted]  # The slots in which the actions were taken.
        for name in ("acted", "action", "reward", "terminal"):
            self._fields[name][taken % self.capacity] = rows[name][acted]
        episodes = list(map(self._episode_up_to, taken[(ended | rows["terminal"])[acted]].tolist()))
        if self._value_of:
            for episode in episodes:
                self._release_with_returns(episode, self._value_of)
        else:
            self._release(taken)
        for episode in episodes if len(self._order) else ():
            self._note_futures(episode[~self.field("terminal", episode)])
        return episodes

    def _note_futures(self, steps: np.ndarray) -> None:
        places = (self._ordered + np.arange(len(steps))) % self.capacity
        self._order[places] = self.field("next", steps)
        self._futures[steps % self.capacity] = np.stack([places, np.arange(len(steps), 0, -1)], 1)
        self._ordered += len(steps)

    def _episode_up_to(self, last: int) -> np.ndarray:
        previous, acted, terminal = (
            self._fields[n].item for n in ("previous", "acted", "terminal")
        )
        ids, oldest = [last], max(0, self.written - self.capacity)
        while (earlier := previous(ids[-1] % self.capacity)) >= oldest:
            if terminal(earlier % self.capacity) or not acted(earlier % self.capacity):
                break
            ids.append(earlier)
        return np.array(ids[::-1])

    def _append(self, frames: np.ndarray, previous: np.ndarray) -> None:
        """Writes frames into the oldest slots, and links each to `previous`."""
        ids = np.arange(self.written, self.written + len(frames))
        lost = ids[ids >= self.capacity] - self.capacity
        if len(lost):
            # Neither the overwritten steps can be sampled now, nor those whose stacks show them.
            for _ in range(self._stack):
                self.size -= int(self._ready[lost % self.capacity].sum())
                self._ready[lost % self.capacity] = False
                lost = self.field("next", lost)
                lost = lost[lost != _NONE]
        self.written += len(frames)
        places = ids % self.capacity
        linked = previous != _NONE
        self._frames[places] = frames
        self._futures[places[: len(self._futures)]] = 0
        self._fields[places] = (_NONE, _NONE, 0, False, 0, 0, False)
        self._fields["previous"][places] = previous
        self._fields["next"][previous[linked] % self.capacity] = ids[linked]

    def _release_with_returns(self, episode: np.ndarray, value_of: Values) -> None:
        last, tail = episode[-1:], 0.0
        if not self.field("terminal", last) and self._is_whole(last):
            tail = float(value_of(self.observations(self.field("next", last)))[0])
        returns = self.field("reward", episode).tolist()
        for t in reversed(range(len(returns))):
            returns[t] = tail = returns[t] + self.discount * tail
        self._fields["to_go"][episode % self.capacity] = returns
        self._release(episode)

    def _release(self, ids: np.ndarray) -> None:
        """Lets these steps be sampled, where their whole stacks are still held."""
        ids = ids[self._is_whole(ids)]
        self._ready[ids % self.capacity] = True
        self._priorities[ids % self.capacity] = 1
        self.size += len(ids)

    def _holds(self, ids: np.ndarray | int) -> np.ndarray:
        return np.asarray(ids >= max(0, self.written - self.capacity))

    def _is_whole(self, ids: np.ndarray) -> np.ndarray:
        return np.asarray(self._holds(self._stack_ids(ids)).all(axis=1))

    def _stack_ids(self, ids: np.ndarray) -> np.ndarray:
        columns = [ids]
        for _ in range(self._stack - 1):
            columns.append(self.field("previous", columns[-1]))
        return np.stack(columns[::-1], axis=1)
