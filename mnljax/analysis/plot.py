"""Figures. Each function returns its matplotlib Axes."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from mnljax import validation
from mnljax.analysis.bounds import lower_bound_rate, upper_bound
from mnljax.analysis.summary import mean_interval
from mnljax.envs import FiniteEnv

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
    ax = _axes(ax)
    curves = results["cumulative_regret"]
    if "agent" not in curves.dims:
        curves = curves.expand_dims("agent")
    spacing = np.geomspace if log else np.linspace
    shown = np.unique(spacing(1, curves.sizes["episode"], _MOST_POINTS).round().astype(int)) - 1
    means, half_widths = mean_interval(curves.isel(episode=shown), confidence)

    for mean, half_width, colour, dashes in zip(means, half_widths, cycle(COLOURS), cycle(DASHES)):
        label = str(mean.agent.item()) + ("" if np.isfinite(mean).all() else " (runs failed)")
        ax.plot(mean.episode, mean, color=colour, linestyle=dashes, label=label)
        ax.fill_between(
            mean.episode, mean - half_width, mean + half_width, color=colour, alpha=0.2, linewidth=0
        )
    _legend(ax)
    scale = "log" if log else "linear"
    ylabel = f"Cumulative regret (mean, {confidence:.0%} band)"
    ax.set(xlabel="Episode", ylabel=ylabel, xscale=scale, yscale=scale)
    ax.set_title(results.attrs.get("title", ""), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def bounds(
    env: FiniteEnv, episodes: int, ax: "Axes | None" = None, *, delta: float = 0.05
) -> "Axes":
    """The upper bounds of Theorems 1 and 2 and the lower-bound rate, to draw beside `regret`."""
    ax = _axes(ax)
    shown = np.geomspace(1, validation.count("episodes", episodes), 100)
    curves = {
        "Theorem 1 bound (LL)": upper_bound(env, shown, "ucrl_mnl_ll", delta),
        "Theorem 2 bound (OL)": upper_bound(env, shown, "ucrl_mnl_ol", delta),
        "Lower-bound rate": lower_bound_rate(env, shown),
    }
    for (label, curve), marker in zip(curves.items(), "vs^", strict=True):
        ax.loglog(shown, curve, color="0.5", linewidth=1, marker=marker, markevery=20, label=label)
    _legend(ax)
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _legend(ax: "Axes") -> None:
    """Labels stay plain text, also those that start with an underscore or hold dollar signs."""
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    legend = ax.legend(lines, [str(line.get_label()) for line in lines], frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
