"""Asking a user's function for the outcomes of every state that it can reach."""

import math
import reprlib
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mnljax import memory, validation
from mnljax.models.labels import Names

MOST_STATES = 10**6
MOST_OUTCOMES = 10**4  # of one state and action
MOST_ENTRIES = 10**8  # S·A·U·(d + 2), the size of the tables
BYTES_PER_ENTRY = 64  # while they are built


class Outcome(NamedTuple):
    """One thing that may follow an action. Its probability is ∝ exp(features·θ + offset).

    `features` are d numbers, or a dict by name that may leave out zeros. 0 stands for all zeros.
    """

    next_state: Hashable
    features: Any
    reward: float = 0
    offset: float = 0


class Explorer:
    """A breadth-first search. It keeps each outcome as a few numbers, in the order of its pair."""

    def __init__(
        self, outcomes: Callable, actions: Names, names: Names | None, dim: int | None
    ) -> None:
        self.outcomes, self.actions = outcomes, actions
        # Without a θ, the features themselves tell their names or their number.
        self.told, self.dim = dim is not None, dim
        self.columns = {name: place for place, name in enumerate(names or ())}
        self.states: list[Hashable] = []
        self.numbers: dict[Hashable, int] = {}
        self.sizes, self.successors = array("i"), array("i")  # of each pair; of each outcome
        self.rewards, self.offsets = array("d"), array("d")
        self.features, self.lengths = array("d"), array("i")  # each outcome's first few
        self.widest, self._enough = 1, 0

    @property
    def explored(self) -> int:
        return len(self.sizes) // len(self.actions)

    def explore(self, starts: Iterable[Hashable], steps: float) -> None:
        for state in starts:
            self._add_state(state)
        while steps > 0 and self.explored < len(self.states):
            steps -= 1
            for state in self.states[self.explored :]:
                self._expand(state)

    def refuse(self, outcome: int, problem: str) -> NoReturn:
        """For one of all the outcomes, by its number."""
        pair = int(np.cumsum(self.sizes).searchsorted(outcome, "right"))
        state, action = divmod(pair, len(self.actions))
        raise ValueError(f"{_call(self.states[state], self.actions[action])} {problem}")

    def _add_state(self, state: Hashable) -> int:
        self.numbers[state] = number = len(self.states)
        self.states.append(state)
        return number

    def _expand(self, state: Hashable) -> None:
        before = len(self.successors)
        for action in self.actions:
            try:
                given = self.outcomes(state, action)
                if not isinstance(given, list | Outcome) and isinstance(given, Iterable):
                    given = list(islice(given, MOST_OUTCOMES + 1))
            except Exception as error:
                error.add_note(f"This happened in {_call(state, action)}.")
                raise
            try:
                self._keep([given] if isinstance(given, Outcome) else given)
            except (TypeError, ValueError, OverflowError) as error:
                raise ValueError(f"{_call(state, action)} {_fault(given, error)}") from None
            if len(self.states) * self.widest > self._enough:
                self._require_room()
        if len(self.successors) == before:
            raise ValueError(
                f"outcomes forbids every action in state {state!r}; if an episode ends there, "
                "let one action stay in it and pay nothing: [Outcome(state, 0)]"
            )

    def _keep(self, given: list[Outcome]) -> None:
        if len(given) > MOST_OUTCOMES:
            raise ValueError(f"gives over {MOST_OUTCOMES:,} outcomes; merge some")
        possible = [
            one
            for one in (x if type(x) is Outcome else Outcome(*x) for x in given)
            if one.offset != -math.inf
        ]
        if -math.inf in [one.reward for one in possible]:
            possible = []
        numbers, kept = self.numbers, self.features
        for following, features, reward, offset in possible:
            number = numbers.get(following)
            self.successors.append(self._add_state(following) if number is None else number)
            self.rewards.append(reward)
            self.offsets.append(offset)
            if type(features) not in (list, tuple) or len(features) != self.dim:
                features = self._listed(features)
            kept.extend(features)
            self.lengths.append(len(features))
        self.sizes.append(len(possible))
        self.widest = max(self.widest, len(possible))

    def _listed(self, features: Any) -> list[float]:
        if isinstance(features, Mapping) or (self.columns and hasattr(features, "iloc")):
            return self._by_name(features)
        features = np.asarray(features).tolist()
        if not isinstance(features, list):
            features = [] if features == 0 else [features]
        if features and self.dim is None and not self.columns:
            self.dim, self._enough = len(features), 0
        if features and len(features) != self.dim:
            others = "theta has" if self.told else "other outcomes have"
            wanted = "names" if self.dim is None else self.dim
            raise ValueError(f"gives {len(features)} features, but {others} {wanted}")
        return features

    def _by_name(self, features: Any) -> list[float]:
        columns = self.columns
        for name in (name for name, _ in features.items() if name not in columns):
            if self.dim is None:
                columns[name], self._enough = len(columns), 0
            elif columns:
                raise ValueError(f"gives an {validation.unknown('feature', name, columns)}")
            else:
                fix = "give theta as a dict, or a fit" if self.told else "name all or none"
                raise ValueError(f"gives features by name; {fix}")
        row = [0.0] * len(columns)
        for name, value in features.items():
            row[columns[name]] = value
        return row

    def _require_room(self) -> None:
        """Also works out how far S·U may grow before it need look again."""
        states, dim = len(self.states), self.dim or len(self.columns)
        each = len(self.actions) * (dim + 2)
        fix = "cap a counter in the state, round its floats, or use a shorter horizon"
        if states > MOST_STATES:
            raise ValueError(
                f"outcomes reaches more than {MOST_STATES:,} states, such as "
                f"{reprlib.repr(self.states[-1])}; {fix}"
            )
        tables = (
            f"the tables of {states:,} states, {len(self.actions):,} actions, up to "
            f"{self.widest:,} outcomes and {dim:,} features"
        )
        if (entries := states * self.widest * each) > MOST_ENTRIES:
            raise ValueError(f"{tables} have more than {MOST_ENTRIES:,} entries; {fix}")
        memory.require(tables, BYTES_PER_ENTRY * entries, fix)
        most_states = min(states + states // 8, MOST_STATES)
        self._enough = min(most_states * self.widest, MOST_ENTRIES // each)


def _call(state: Hashable, action: Hashable) -> str:
    return f"outcomes({state!r}, {action!r})"


def _fault(given: Any, error: Exception) -> str:
    if str(error).startswith("gives "):
        return str(error)
    if "unhashable" in str(error):
        return f"gives a next state that cannot be hashed ({error}); use a tuple or a frozenset"
    return (
        f"gives {reprlib.repr(given)}; return a list of mnljax.envs.Outcome(next_state, features, "
        f"reward, offset), with numbers for the last three, or [] to forbid the action ({error})"
    )
