"""Results whose runs got to different episodes, and the parts of them that are safe to average."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mnljax import memory
from mnljax.experiments.recording import RUNS, curves

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

PLAYED = "episodes_played"


class SavedRuns(NamedTuple):
    """What one tile recorded, whichever format it was kept in."""

    label: str
    instances: np.ndarray  # [runs]
    seeds: np.ndarray  # [runs]
    width: int
    ends: np.ndarray  # [spans]
    sums: Mapping[str, np.ndarray]  # [spans, runs] each


def dataset(saved: Sequence[SavedRuns], dtype: np.dtype) -> "xr.Dataset":
    """The runs at every episode that any of them recorded, with NaN beyond each one's last.

    At an episode inside one of a run's own spans, its cumulative regret is unknown. Its means are
    those of the whole span, so that weighting them by length still gives its totals.
    """
    import xarray as xr

    agents = sorted({one.label for one in saved})
    instances, seeds, episodes = (
        np.unique(np.concatenate([getattr(one, name) for one in saved])).astype(np.int64)
        for name in ("instances", "seeds", "ends")
    )
    names = sorted({name for one in saved for name in one.sums})
    shape = len(agents), len(instances), len(seeds), len(episodes)
    needed = np.prod(shape, dtype=float) * (8 + len(names) * dtype.itemsize)
    memory.require("the saved runs", needed, "read a copy of the folder that has fewer agents")
    played, widths = np.zeros(shape[:3], np.int64), np.zeros(shape[:3], np.int32)
    cumulative, failed = np.full(shape, np.nan), np.zeros(shape[:3], bool)
    means = {name: np.full(shape, np.nan, dtype) for name in names}
    # Folders that were copied into one may hold a run twice. The longer record comes last.
    for one in sorted(saved, key=lambda one: one.ends[-1]):
        places = instances.searchsorted(one.instances), seeds.searchsorted(one.seeds)
        runs = agents.index(one.label), *places
        reached = episodes[episodes <= one.ends[-1]]
        spans, cells = one.ends.searchsorted(reached), (*runs, slice(len(reached)))
        totals, own = curves(one.ends, one.sums)
        played[runs], widths[runs], failed[runs] = one.ends[-1], one.width, np.isinf(totals[:, -1])
        cumulative[cells] = np.where(one.ends[spans] == reached, totals[:, spans], np.nan)
        for name, table in own.items():
            means[name][cells] = table[:, spans]
    coordinates = {"agent": agents, "instance": instances, "seed": seeds, "episode": episodes}
    variables: dict[str, Any] = {
        "cumulative_regret": ((*RUNS, "episode"), cumulative),
        "failed": (RUNS, failed),
        "batch_size": (RUNS, widths),
        PLAYED: (RUNS, played),
    }
    # An agent's own names must not replace these.
    taken = variables.keys() | coordinates.keys()
    for name, table in means.items():
        variables["diagnostic_" * (name in taken) + name] = (*RUNS, "episode"), table
    results = xr.Dataset(variables, coordinates)
    return results.assign_attrs(progress=progress_text(results))


def progress(results: "xr.Dataset") -> "pd.DataFrame":
    """For each agent: how many runs are saved or absent, and the episodes that they reached."""
    played = results[PLAYED]
    begun, runs = played.where(played > 0), [dim for dim in played.dims if dim != "agent"]
    columns = {
        "absent_runs": begun.isnull().sum(runs),
        "fewest_episodes": begun.min(runs),
        "most_episodes": begun.max(runs),
    }
    table = begun.count(runs).to_series().to_frame("saved_runs")
    return table.assign(**{name: x.fillna(0).astype(int).values for name, x in columns.items()})


def progress_text(results: "xr.Dataset", episodes: int | None = None) -> str:
    return "\n".join(
        f"{agent}: {saved:,} of {saved + absent:,} runs are saved"
        + f", to episode {fewest:,}" * (saved > 0)
        + f" at least and {most:,} at most" * (most > fewest)
        + (f", of {episodes:,}" if episodes and saved else "")
        for agent, saved, absent, fewest, most in progress(results).itertuples()
    )


def blocks(results: "xr.Dataset") -> Iterator["xr.Dataset"]:
    """Each agent once, on runs and episodes with no gap. Agents that have the same are together.

    The choice rests on how far runs got, never on their regret.
    """
    agents = defaultdict(list)
    for row, played in enumerate(results[PLAYED].values):
        if played.any():
            instances, seeds = _largest_block(played)
            totals = results["cumulative_regret"].values[row][np.ix_(instances, seeds)]
            episodes = np.flatnonzero(~np.isnan(totals).any(axis=(0, 1)))
            agents[tuple(instances), tuple(seeds), tuple(episodes)].append(row)
    for (some_instances, some_seeds, kept), rows in agents.items():
        part = results.isel(agent=rows, instance=list(some_instances), seed=list(some_seeds))
        yield _thinned(part, np.array(kept))


def _largest_block(played: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Instances and seeds whose runs all reached one episode, with the most episodes in all."""

    def candidates() -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for episode in np.unique(played[played > 0])[::-1]:
            reached = played >= episode
            # Only sets of seeds that some instance has are tried, since tiles fill those in order.
            for row in np.unique(reached[reached.any(axis=1)], axis=0):
                instances, seeds = np.flatnonzero(reached[:, row].all(axis=1)), np.flatnonzero(row)
                yield int(episode) * len(instances) * len(seeds), instances, seeds

    return max(candidates(), key=lambda candidate: candidate[0])[1:]


def _thinned(results: "xr.Dataset", kept: np.ndarray) -> "xr.Dataset":
    """The results at these positions of episodes, with means over the longer spans between."""
    results = results.isel(episode=slice(kept[-1] + 1))
    thin, lengths = results.isel(episode=kept), np.diff(results.episode, prepend=0)
    starts = np.append(0, kept[:-1] + 1)
    for name, means in results.data_vars.items():
        if "episode" in means.dims and name != "cumulative_regret":
            with np.errstate(invalid="ignore"):  # a failed run's values are not finite
                sums = np.add.reduceat(means.values * lengths, starts, axis=-1)
            thin[name] = means.dims, (sums / np.diff(thin.episode, prepend=0)).astype(means.dtype)
    return thin
