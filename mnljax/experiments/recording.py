"""Which episodes a sweep records, and the sums that it keeps between them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

RUNS = ("agent", "instance", "seed")

# By default a sweep keeps as many digits as leave each variable within this many values.
MOST_VALUES = 2**25
_MOST_DIGITS = 4
_FEW_SPANS = 16  # a chunk that touches no more is copied to the host as this many rows


def recorded_episodes(episodes: int, digits: int) -> np.ndarray:
    """The episodes that have at most `digits` significant digits, and the last.

    A longer or a finer record holds all of these, apart from that last one. So a sweep can be
    extended, or thinned further, with no loss of exactness.

    >>> recorded_episodes(45, digits=1).tolist()
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 30, 40, 45]
    """
    limit, steps = 10**digits, (10**power for power in range(len(str(episodes))))
    rounded = [np.arange(step, min(limit * step, episodes), step) for step in steps]
    return np.unique(np.concatenate([*rounded, [episodes]]))


def default_digits(runs: int, episodes: int) -> int:
    fitting = (
        digits
        for digits in range(_MOST_DIGITS, 1, -1)
        if runs * len(recorded_episodes(episodes, digits)) <= MOST_VALUES
    )
    return next(fitting, 1)


def curves(
    ends: np.ndarray, sums: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """From [spans, runs] sums: cumulative regret and each variable's means, as [runs, spans]."""
    # Regret is infinite from a run's first non-finite episode on: xarray's means skip NaN.
    regret = sums["regret"]
    regret = np.where(np.logical_and.accumulate(np.isfinite(regret)), regret, np.inf)
    lengths = np.diff(ends, prepend=0)
    means = {name: table.T / lengths for name, table in {**sums, "regret": regret}.items()}
    return regret.cumsum(axis=0).T, means


class Sums:
    """One tile's variables, summed in float64 over each span of episodes up to a recorded one."""

    def __init__(self, ends: np.ndarray, runs: int) -> None:
        self.ends, self.runs, self.done = ends, runs, 0
        self.tables: dict[str, np.ndarray] = {}  # [spans, runs]
        self.seconds = np.zeros(len(ends))  # one run's share of the time spent on each span

    @property
    def reached(self) -> np.ndarray:
        """The ends of the spans that have begun. The last may be cut short."""
        return np.append(self.ends[self.ends < self.done], self.done)

    def spend(self, seconds: float | np.ndarray, ends: np.ndarray) -> None:
        """Before `fill`: the time up to each of these `ends`, or in all, to be shared evenly."""
        lengths = np.diff(ends, prepend=self.done)
        shares = seconds if np.ndim(seconds) else seconds * lengths / lengths.sum()
        np.add.at(self.seconds, np.searchsorted(self.ends, ends), shares)

    def fill(self, sums: Mapping[str, np.ndarray], ends: np.ndarray) -> None:
        """From the sums over some spans up to these `ends`, or over the parts of those spans."""
        spans, self.done = np.searchsorted(self.ends, ends), int(ends[-1])
        starts = np.flatnonzero(np.diff(spans, prepend=-1))
        for name, rows in sums.items():
            if name not in self.tables:
                self.tables[name] = np.zeros((len(self.ends), self.runs))
            if len(starts) < len(spans):
                with np.errstate(invalid="ignore"):  # a failed run is marked later
                    rows = np.add.reduceat(rows, starts)
            self.tables[name][spans[0] : spans[-1] + 1] = rows[:, : self.runs]


class Thinning:
    """Sums a tile's episodes on its device. They go one by one, so that chunks change no sum."""

    def __init__(self, sums: Sums, width: int) -> None:
        self._ends, self.done = sums.ends, sums.done
        span, lanes = self._ends.searchsorted(sums.done, "right"), np.arange(width)
        self._begun: dict[str, Any] = {  # the sums so far over the span that is under way
            name: table[span].take(lanes, mode="clip") for name, table in sums.tables.items()
        }

    def __call__(self, record: Mapping[str, Array], count: int) -> tuple[dict, np.ndarray]:
        """From the next `count` episodes, a row for each span that they touch, and its end."""
        episodes = self.done + 1 + np.arange(count)
        spans = self._ends.searchsorted(episodes)
        touched: Any = self._ends[spans[0] : spans[-1] + 1]  # mypy is slow on nested NumPy calls
        ends = np.minimum(touched, self.done + count)
        self.done += count
        if self._ends[spans[-1]] == spans[-1] + 1:  # every episode so far is recorded
            return dict(record) if count > _FEW_SPANS else _first_rows(record), ends
        room = len(record["regret"])
        rows = np.pad(spans - spans[0], (0, room - count))
        size = _FEW_SPANS if len(ends) <= _FEW_SPANS else room
        goes_on = ends[-1] < self._ends[spans[-1]]
        found = {}
        with jax.enable_x64():
            for name, values in record.items():
                begun = self._begun.get(name, np.zeros(values.shape[1]))
                found[name], self._begun[name] = _summed(values, rows, count, begun, goes_on, size)
        return found, ends


@jax.jit
def _first_rows(record: Mapping[str, Array]) -> dict[str, Array]:
    return {name: values[:_FEW_SPANS] for name, values in record.items()}


@jax.jit(static_argnames="size")
def _summed(
    values: Array, rows: Array, count: Array, begun: Array, goes_on: Array, size: int
) -> tuple[Array, Array]:
    def add(episode: Array, table: Array) -> Array:
        row = rows[episode]
        return jax.lax.dynamic_update_index_in_dim(table, table[row] + values[episode], row, 0)

    table = jax.lax.fori_loop(0, count, add, jnp.pad(begun[None], [(0, size - 1), (0, 0)]))
    return table, jnp.where(goes_on, table[rows[count - 1]], 0)
