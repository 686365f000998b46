"""Playing a Gymnasium environment to see that its `step` and `reset` do what its table says."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mnljax import validation

Entry = tuple[int, float, bool]  # next state, reward, terminated
Table = dict[tuple[int, int], dict[Entry, float]]  # (state, action) -> {entry: probability}

_LEAST_STEPS, _STEPS_PER_ENTRY = 20_000, 20
# The most that an environment which does follow its table risks being refused.
_FALSE_ALARM = 1e-9
_FIX = "make the two agree, or give the true tables to from_tabular"


def require_faithful(env: Any, table: Table, initial: np.ndarray | None, horizon: int) -> None:
    """Refuse an unwrapped environment whose play contradicts its table, or `initial` if given."""
    unplayable = _origin(env.step) == "gymnasium.core"
    if unplayable or all(_origin(x).startswith("gymnasium.envs.") for x in (env.step, env.reset)):
        return  # the table is all there is, or Gymnasium's own methods read from it
    with _restored(env):
        starts, counts = _play(env, table, horizon)
    name = type(env).__name__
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


def _origin(method: Any) -> str:
    """The module whose code runs. `functools.wraps` copies `__module__`, but not the globals."""
    return getattr(method, "__globals__", {}).get("__name__", "")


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


def _play(env: Any, table: Table, horizon: int) -> tuple[Counter, dict[tuple[int, int], Counter]]:
    """How often each state came first, and each entry followed each pair."""
    starts: Counter = Counter()
    counts: dict[tuple[int, int], Counter] = defaultdict(Counter)
    guide = _Guide(table, env.observation_space.n, env.action_space.n)
    steps = max(_LEAST_STEPS, _STEPS_PER_ENTRY * sum(map(len, table.values())))
    while steps > 0:
        episode = starts.total()
        state = first = _first_state(env, None if episode else 0)
        starts[first] += 1
        for left in reversed(range(min(horizon, steps))):
            action = guide.choose(state, first, lasting=episode % 2 == 1)
            entry, over = _step(env, table, state, action, last=not left)
            # An environment's own time limit may end the last step, which hides its entry.
            if left or not guide.risk[state, action]:
                counts[state, action][entry] += 1
            state, steps = entry[0], steps - 1
            if over:
                break
    return starts, counts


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
    """The entry of the table that one step took, and whether the episode is over."""
    following, reward, terminated, truncated, _ = env.step(action)
    listed = table[state, action]
    alike = [x for x in listed if np.all(x[0] == following) and (last or x[2] == terminated)]
    entry = min(alike, key=lambda x: abs(x[1] - reward), default=None)
    if entry is None or not math.isclose(entry[1], reward, rel_tol=validation.ROUNDING):
        raise ValueError(
            f"{type(env).__name__}.step gave (next state, reward, terminated) = ({following}, "
            f"{reward}, {terminated}), but P[{state}][{action}] lists only {list(listed)}; {_FIX}"
        )
    return entry, terminated or truncated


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
