"""Playing a Gymnasium environment to see that its `step` and `reset` do what its table says."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mnljax import validation

Entry = tuple[int, float, bool]  # next state, reward, terminated
Table = dict[tuple[int, int], dict[Entry, float]]  # (state, action) -> {entry: probability}

_LEAST_STEPS, _STEPS_PER_ENTRY = 20_000, 20
# The most that an environment which does follow its table risks being refused.
_FALSE_ALARM = 1e-9
_FIX = "make the two agree, or give the true tables to from_tabular"


def require_faithful(
    env: Any, table: Table, initial: np.ndarray | None, horizon: int, *, replaces_limit: bool
) -> None:
    """Refuse an unwrapped environment whose play contradicts its table, or `initial` if given.

    It may truncate episodes before the horizon only at a fixed time, and if that `replaces_limit`.
    """
    if is_stock(env) or _origin(env, "step") == "gymnasium.core":
        return  # Gymnasium's own methods read from the table, or the table is all there is
    with _restored(env):
        played = _play(env, table, horizon)
    starts, counts = played.starts, played.counts
    name = type(env).__name__
    if (cut := min(played.cuts, default=horizon)) < (played.longest if replaces_limit else horizon):
        raise ValueError(
            f"{name}.step truncated an episode after {cut} steps, which P cannot say; pass "
            f"horizon={cut} if that is its time limit, or end episodes with P's terminated"
        )
    if initial is not None and _refuted([(dict(enumerate(initial)), starts)]) is not None:
        raise ValueError(
            f"{name}.reset does not follow initial_state_distrib: its commonest first states "
            f"and their counts were {starts.most_common(3)}; correct that, or pass initial_state"
        )
    if (worst := _refuted([(table[pair], seen) for pair, seen in counts.items()])) is not None:
        state, action = pair = list(counts)[worst]
        raise ValueError(
            f"{name}.step does not follow the probabilities of P[{state}][{action}], "
            f"{dict(table[pair])}: the counts were {dict(counts[pair])}; {_FIX}"
        )


def is_stock(env: Any) -> bool:
    """Whether an environment's or a wrapper's `step` and `reset` are Gymnasium's own code."""
    return all(_origin(env, name).startswith("gymnasium.") for name in ("step", "reset"))


def _origin(env: Any, name: str) -> str:
    """The module of a method, if unpatched. `functools.wraps` copies `__module__`, not globals."""
    scope = {} if name in vars(env) else getattr(getattr(env, name), "__globals__", {})
    return scope.get("__name__", "")


@contextmanager
def _restored(env: Any) -> Iterator[None]:
    """Play without rendering, then put back the attributes, with the state and the generator.

    A copy would not do: a patched method still acts on the original.
    """
    saved = dict(vars(env))
    vars(env)["render_mode"] = None
    try:
        yield
    finally:
        vars(env).clear()
        vars(env).update(saved)


class _Played(NamedTuple):
    starts: Counter  # how often each state came first
    counts: dict[tuple[int, int], Counter]  # how often each entry followed each pair
    cuts: set[int]  # the lengths of the episodes that were truncated
    longest: int


def _play(env: Any, table: Table, horizon: int) -> _Played:
    starts: Counter = Counter()
    counts: dict[tuple[int, int], Counter] = defaultdict(Counter)
    guide, cuts, longest = _Guide(table, env.observation_space.n, env.action_space.n), set(), 0
    steps = max(_LEAST_STEPS, _STEPS_PER_ENTRY * sum(map(len, table.values())))
    while steps > 0:
        episode = starts.total()
        state = first = _first_state(env, None if episode else 0)
        starts[first] += 1
        for time in range(1, horizon + 1):
            action = guide.choose(state, first, lasting=episode % 2 == 1)
            entry, truncated = _step(env, table, state, action, last=time == horizon)
            # An environment's own time limit may end the last step, which hides its entry.
            if time < horizon or not guide.risk[state, action]:
                counts[state, action][entry] += 1
            state, _, terminated = entry
            steps, longest = steps - 1, max(longest, time)
            if truncated and not terminated:
                cuts.add(time)
            if terminated or truncated or not steps:
                break
    return _Played(starts, counts, cuts, longest)


class _Guide:
    """Steers towards what has been tried least, since a random walk seldom reaches a far goal.

    This is Q-learning from zero with a cost for every step, so untried pairs look best.
    """

    def __init__(self, table: Table, states: int, actions: int) -> None:
        self.table, self.actions = table, range(actions)
        self.q = [[0.0] * actions for _ in range(states)]
        self.risk = {pair: sum(p for x, p in row.items() if x[2]) for pair, row in table.items()}

    def choose(self, state: int, first: int, lasting: bool) -> int:
        """A `lasting` episode avoids termination, to reach what happens only late."""
        q = self.q
        action = max(self.actions, key=lambda a: (-self.risk[state, a] * lasting, q[state][a]))
        entries = self.table[state, action].items()
        onward = sum(p * max(q[first if ends else s]) for (s, _, ends), p in entries)
        q[state][action] = min(q[state][action], onward) - 1
        return action


def _first_state(env: Any, seed: int | None) -> int:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and result[0] in range(env.observation_space.n)):
        raise ValueError(f"{type(env).__name__}.reset gave {result}; return (a state of P, info)")
    return int(result[0])


def _step(env: Any, table: Table, state: int, action: int, last: bool) -> tuple[Entry, bool]:
    """The entry of the table that one step took, and whether it truncated the episode."""
    following, reward, terminated, truncated, _ = env.step(action)
    listed = table[state, action]
    alike = [x for x in listed if np.all(x[0] == following) and (last or x[2] == terminated)]
    entry = min(alike, key=lambda x: abs(x[1] - reward), default=None)
    if entry is None or not math.isclose(entry[1], reward, rel_tol=validation.ROUNDING):
        raise ValueError(
            f"{type(env).__name__}.step gave (next state, reward, terminated) = ({following}, "
            f"{reward}, {terminated}), but P[{state}][{action}] lists only {list(listed)}; {_FIX}"
        )
    return entry, truncated


def _refuted(samples: list[tuple[dict[Any, float], Counter]]) -> int | None:
    """The index of the worst (probabilities, counts), if together they are beyond chance.

    Each is a Bayes factor against its probabilities, given a prior weight of 1/n. Their product is
    a martingale, so Ville's inequality bounds false alarms however play was steered.
    """
    evidence = np.array([_log_bayes_factor(*sample) for sample in samples])
    total = (np.logaddexp(evidence, math.log(n := len(samples) or 1)) - math.log(n + 1)).sum()
    return int(evidence.argmax()) if total > -math.log(_FALSE_ALARM) else None


def _log_bayes_factor(probabilities: dict[Any, float], counts: Counter) -> float:
    """Of a uniform prior over the possible outcomes' probabilities."""
    if not all(probabilities[x] > 0 for x in counts):
        return math.inf
    size = sum(p > 0 for p in probabilities.values())
    ratios = (math.lgamma(n + 1) - n * math.log(probabilities[x]) for x, n in counts.items())
    return sum(ratios) + math.lgamma(size) - math.lgamma(size + counts.total())
