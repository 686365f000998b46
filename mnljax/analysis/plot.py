"""Figures. Each function returns its matplotlib Axes."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from mnljax.analysis.summary import mean_interval

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

# Okabe and Ito's colours, for colour-blind readers; the dashes tell lines apart in greyscale.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9"
DASHES = "-", "--", "-.", ":"
_MOST_POINTS = 1000


def regret(
    results: "xr.Dataset", ax: "Axes | None" = None, *, confidence: float = 0.95, log: bool = False
) -> "Axes":
    """Each agent's mean cumulative regret with a confidence band, on log-log axes if `log`."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    curves = results["cumulative_regret"]
    if "agent" not in curves.dims:
        curves = curves.expand_dims("agent")
    spacing = np.geomspace if log else np.linspace
    shown = np.unique(spacing(1, curves.sizes["episode"], _MOST_POINTS).round().astype(int)) - 1
    means, half_widths = mean_interval(curves.isel(episode=shown), confidence)

    lines, labels = [], []
    for mean, half_width, colour, dashes in zip(means, half_widths, cycle(COLOURS), cycle(DASHES)):
        label = str(mean.agent.item()) + ("" if np.isfinite(mean).all() else " (runs failed)")
        lines += ax.plot(mean.episode, mean, color=colour, linestyle=dashes, label=label)
        ax.fill_between(
            mean.episode, mean - half_width, mean + half_width, color=colour, alpha=0.2, linewidth=0
        )
        labels.append(label)
    for text in ax.legend(lines, labels, frameon=False).get_texts():
        text.set_parse_math(False)
    scale = "log" if log else "linear"
    ylabel = f"Cumulative regret (mean, {confidence:.0%} band)"
    ax.set(xlabel="Episode", ylabel=ylabel, xscale=scale, yscale=scale)
    ax.set_title(results.attrs.get("title", ""), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
