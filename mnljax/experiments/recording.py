"""Which episodes a sweep records, and the sums that it keeps between them."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

RUNS = ("agent", "instance", "seed")

# By default a sweep keeps as many digits as leave each variable within this many values.
MOST_VALUES = 2**25
_MOST_DIGITS = 4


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
    """One tile's variables, summed in float64 over each span of episodes up to a recorded one.

    Episodes are added one by one, so no sum depends on where a chunk or a process ended.
    """

    def __init__(self, ends: np.ndarray, runs: int) -> None:
        self.ends, self.runs, self.done = ends, runs, 0
        self.tables: dict[str, np.ndarray] = {}  # [spans, runs]

    @property
    def reached(self) -> np.ndarray:
        """The ends of the spans that have begun. The last may be cut short."""
        return np.append(self.ends[self.ends < self.done], self.done)

    def add(self, record: Mapping[str, np.ndarray], ends: np.ndarray | None = None) -> None:
        """Add [count, runs] rows: the next episodes, or the sums of a finer record up to `ends`."""
        if ends is None:
            ends = self.done + 1 + np.arange(len(record["regret"]))
        spans, self.done = np.searchsorted(self.ends, ends), int(ends[-1])
        starts = np.flatnonzero(np.diff(spans, prepend=-1))
        for name, rows in record.items():
            if name not in self.tables:
                self.tables[name] = np.zeros((len(self.ends), self.runs))
            table = self.tables[name]
            with np.errstate(invalid="ignore"):  # a failed run is marked later
                if len(starts) == len(spans):
                    table[spans[0] : spans[-1] + 1] += rows
                    continue
                for start, stop in pairwise([*starts, len(spans)]):
                    span = spans[start]
                    table[span] = np.vstack([table[span], rows[start:stop]]).cumsum(axis=0)[-1]
