"""Tables of final regret, of its growth, and of differences between agents."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from mnljax.analysis.intervals import mean_band, mean_interval, run_quantiles
from mnljax.analysis.selection import environments

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_NEARLY_ALL = 0.9


def slope(
    curves: "xr.DataArray", confidence: float = 0.95
) -> tuple["xr.DataArray", "xr.DataArray"]:
    """The slope of log mean regret against log episode, from K/10 to K, and its half-width.

    It is ½ for √K regret and 1 for linear regret. The interval is by the delta method.
    """
    last = int(curves.episode[-1])
    wanted = np.geomspace(max(last / 10, 1), last, 20)
    curves = curves.isel(episode=np.unique(np.searchsorted(curves.episode, wanted - 1e-6)))
    mean, centred = mean_interval(curves)[0], np.log(curves.episode) - np.log(curves.episode).mean()
    with np.errstate(divide="ignore", invalid="ignore"):  # no regret, or a single episode
        weights = centred / (centred**2).sum()
        influence = (weights * curves / mean).sum("episode", skipna=False)
        fitted = (weights * np.log(mean)).sum("episode", skipna=False)
    # Rounded, so that a flat curve has slope 0 and not ±1e-15.
    return fitted.round(9) + 0, mean_interval(influence, confidence)[1].round(9)


def stacked(results: Mapping[str, "xr.Dataset"], table: Callable) -> "pd.DataFrame":
    """`table` of each environment, under an index level of their labels if there are several."""
    import pandas as pd

    parts = {name: table(part) for name, part in results.items()}
    return pd.concat(parts, names=["environment"]) if len(parts) > 1 else parts.popitem()[1]


def summary(results: "xr.Dataset", confidence: float = 0.95) -> "pd.DataFrame":
    """One row per agent, in each environment.

    `regret` is the mean cumulative regret at the last episode, with the `low` and `high` of its
    `mean_band` and Student's `half_width`. `growth` is what the second half of the episodes added,
    over what the first did: 1 is linear regret.
    `clipped`, if that diagnostic was recorded, is the share of the last plan's Q-values at H.
    """
    return stacked(environments(results), partial(_summary, confidence=confidence))


def _summary(results: "xr.Dataset", confidence: float) -> "pd.DataFrame":
    import pandas as pd

    curves, episodes = results["cumulative_regret"], results.episode.values
    regret, half_width = mean_interval(curves.isel(episode=-1), confidence)
    table = pd.DataFrame({"regret": regret.to_series(), "half_width": half_width.to_series()})
    means = mean_interval(curves)[0].values
    with np.errstate(invalid="ignore"):
        table["growth"] = (
            table["regret"] / [np.interp(episodes[-1] / 2, episodes, x) for x in means] - 1
        )
    table["median"] = run_quantiles(curves.values[..., -1].reshape(len(table), -1).T, [0.5])[0]
    runs = results["failed"].values.reshape(len(table), -1)
    table = table.assign(runs=runs.shape[1], failed=runs.sum(axis=1))
    _, low, high = mean_band(curves.isel(episode=-1), confidence)
    table = table.assign(low=low.values, high=high.values)
    if "clipped_share" in results:
        table["clipped"] = mean_interval(results["clipped_share"].isel(episode=-1))[0].to_series()
    return table


def compare(results: "xr.Dataset", confidence: float = 0.95) -> "pd.DataFrame":
    """Each agent's final regret less that of each later one, run by run, in each environment.

    Agents face the same instances and random draws, so pairing them removes that noise. Each
    interval stands alone: none is widened for the number of pairs.
    """
    return stacked(environments(results), partial(_compare, confidence=confidence))


def differences(
    results: "xr.Dataset", row: int, confidence: float = 0.95
) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's final regret less that of the one in this row, and the paired half-width."""
    final = results["cumulative_regret"].isel(episode=-1)
    with np.errstate(invalid="ignore"):  # both may have failed
        mean, half_width = mean_interval(final - final.isel(agent=row, drop=True), confidence)
    return mean.values, half_width.values


def best_row(results: "xr.Dataset") -> int:
    """Of the agent with the least mean final regret."""
    means = mean_interval(results["cumulative_regret"].isel(episode=-1))[0].values
    return int(np.where(np.isnan(means), np.inf, means).argmin())


def _compare(results: "xr.Dataset", confidence: float) -> "pd.DataFrame":
    import pandas as pd

    rows, labels = list[tuple](), results.agent.values.tolist()
    for first, label in enumerate(labels):
        means, half_widths = (-x[first + 1 :] for x in differences(results, first, confidence))
        intervals = means + 0, means + half_widths, means - half_widths
        rows += zip(repeat(label), labels[first + 1 :], *intervals, strict=False)
    columns = ["agent", "against", "difference", "low", "high"]
    return pd.DataFrame(rows, columns=columns).set_index(columns[:2])


def summary_text(results: "xr.Dataset") -> str:
    """`summary` for a terminal, with a sentence for each thing that a reader must not miss."""
    table = summary(results)
    shown = table[["regret", "low", "high", *table.columns[2:].drop(["low", "high"])]]
    shown = shown.round({"growth": 3}).rename(
        columns={"low": "95% low", "high": "95% high", "growth": "2nd half / 1st"}
    )
    lines = [
        f"Mean cumulative regret after {int(results.episode[-1]):,} episodes",
        shown.to_string(index_names=False, float_format=figure, na_rep="-"),
    ]
    for agent, row in table[table["failed"] > 0].iterrows():
        lines.append(
            f"{_name(agent)}: {row['failed']:.0f} of {row['runs']:.0f} runs turned non-finite, "
            "so its mean is not a result."
        )
    for agent, share in table.get("clipped", {}).items():
        if share >= _NEARLY_ALL:
            lines.append(
                f"{_name(agent)}: {share:.0%} of its Q-values are still clipped at H. Its bonus "
                "is so large that it cannot tell actions apart, and it plays at random."
            )
    return "\n".join(lines)


def figure(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def _name(row: str | tuple[str, str]) -> str:
    return row if isinstance(row, str) else f"{row[1]} on {row[0]}"
