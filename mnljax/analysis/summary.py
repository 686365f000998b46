"""Means with confidence intervals, and a table of them."""

from typing import TYPE_CHECKING

import numpy as np

from mnljax import validation

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_NEARLY_ALL = 0.9


def mean_interval(
    values: "xr.DataArray", confidence: float = 0.95
) -> tuple["xr.DataArray", "xr.DataArray"]:
    """The mean over instances and seeds, and the half-width of its Student-t interval.

    Seeds of one instance are not independent draws of a problem. So with several instances, their
    means are the sample; with one, its seeds are. One run alone has half-width NaN.
    """
    from scipy import stats

    confidence = validation.number("confidence", confidence, below=1)
    values = values.expand_dims([dim for dim in ("instance", "seed") if dim not in values.dims])
    within, across = ("seed", "instance") if values.sizes["instance"] > 1 else ("instance", "seed")
    sample, size = values.mean(within, skipna=False), values.sizes[across]
    mean = sample.mean(across, skipna=False)
    if size == 1:
        return mean, mean * np.nan
    with np.errstate(invalid="ignore"):  # a failed run's regret is infinite
        error = sample.std(across, ddof=1, skipna=False) / size**0.5
    return mean, error * stats.t.ppf((1 + confidence) / 2, size - 1)


def summary(results: "xr.Dataset", confidence: float = 0.95) -> "pd.DataFrame":
    """One row per agent.

    `regret` is the mean cumulative regret at the last episode, give or take `half_width`. `growth`
    is what the second half of the episodes added, over what the first did: 1 is linear regret.
    `clipped`, if that diagnostic was recorded, is the share of the last plan's Q-values at H.
    """
    import pandas as pd

    if "agent" not in results.dims:
        results = results.expand_dims("agent")
    curves = results["cumulative_regret"]
    regret, half_width = mean_interval(curves.isel(episode=-1), confidence)
    halfway = curves.sel(episode=int(curves.episode[-1]) / 2, method="nearest")
    table = pd.DataFrame({"regret": regret.to_series(), "half_width": half_width.to_series()})
    table["growth"] = table["regret"] / mean_interval(halfway)[0].to_series() - 1
    runs = results["failed"].values.reshape(len(table), -1)
    table = table.assign(runs=runs.shape[1], failed=runs.sum(axis=1))
    if "clipped_share" in results:
        table["clipped"] = mean_interval(results["clipped_share"].isel(episode=-1))[0].to_series()
    return table


def summary_text(results: "xr.Dataset") -> str:
    """`summary` for a terminal, with a sentence for each thing that a reader must not miss."""
    table = summary(results)
    shown = table.rename(columns={"half_width": "95% +/-", "growth": "2nd half / 1st"})
    lines = [
        f"Mean cumulative regret after {int(results.episode[-1]):,} episodes",
        shown.to_string(index_names=False, float_format=_figure, na_rep="-"),
    ]
    for agent, row in table[table["failed"] > 0].iterrows():
        lines.append(
            f"{agent}: {row['failed']:.0f} of {row['runs']:.0f} runs turned non-finite, "
            "so its mean is not a result."
        )
    for agent, share in table.get("clipped", {}).items():
        if share >= _NEARLY_ALL:
            lines.append(
                f"{agent}: {share:.0%} of its Q-values are still clipped at H. Its bonus is so "
                "large that it cannot tell actions apart, and it plays at random."
            )
    return "\n".join(lines)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
