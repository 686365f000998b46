"""Figures. Each function returns its matplotlib Axes, and draws on `ax` if given one."""

import re
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax import validation
from mnljax.analysis import selection
from mnljax.analysis.bounds import lower_bound_rate, upper_bound
from mnljax.analysis.summary import compare, mean_interval, summary
from mnljax.analysis.summary import slope as fitted_slope
from mnljax.envs import FiniteEnv

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

# Okabe and Ito's colours, for colour-blind readers; dashes and markers tell lines apart in grey.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9"
DASHES = "-", "--", "-.", ":"
MARKERS = "os^Dv"
_MOST_POINTS, _DIAGNOSTIC_POINTS = 500, 60


def regret(
    results: "xr.Dataset", ax: "Axes | None" = None, *, confidence: float = 0.95, log: bool = False
) -> "Axes":
    """Each agent's mean cumulative regret with a confidence band, on log-log axes if `log`."""
    ax = _axes(ax)
    for label, curves, style in _series(results, "cumulative_regret", log):
        _mean_band(ax, curves, confidence, label, style)
    return _finish(ax, results, f"Cumulative regret (mean, {confidence:.0%} band)", log)


def quantiles(
    results: "xr.Dataset", ax: "Axes | None" = None, *, share: float = 0.8, log: bool = False
) -> "Axes":
    """The median run, in a band that holds the middle `share` of runs: for heavy tails."""
    ax, tail = _axes(ax), (1 - validation.number("share", share, below=1)) / 2
    for label, curves, style in _series(results, "cumulative_regret", log):
        runs = curves.values.reshape(-1, curves.sizes["episode"])
        # Observed values only: between a number and a failed run's infinity there is none.
        low, median, high = np.quantile(runs, [tail, 0.5, 1 - tail], axis=0, method="nearest")
        _band(ax, curves.episode, median, low, high, label, style)
    return _finish(ax, results, f"Cumulative regret (median, middle {share:.0%})", log)


def slope(results: "xr.Dataset", ax: "Axes | None" = None, *, confidence: float = 0.95) -> "Axes":
    """Mean regret on log-log axes, labelled with its slope over the shaded episodes."""
    ax, last = _axes(ax), int(results.episode[-1])
    for label, curves, style in _series(results, "cumulative_regret", log=True):
        fitted, half_width = map(float, fitted_slope(curves, confidence))
        label += f": slope {fitted:.2f}" * bool(np.isfinite(fitted))
        label += f" ± {half_width:.2f}" * bool(np.isfinite(half_width))
        _mean_band(ax, curves, confidence, label, style)
    ax.axvspan(max(last / 10, 1), last, color="0.95", zorder=0)
    return _finish(ax, results, f"Cumulative regret (mean, {confidence:.0%} band)", log=True)


def diagnostic(
    results: "xr.Dataset", name: str, ax: "Axes | None" = None, *, confidence: float = 0.95
) -> "Axes":
    """One diagnostic, averaged over short spans of episodes, for the agents that have it."""
    recorded = [str(x) for x in results.data_vars if "episode" in results[x].dims]
    ax, name = _axes(ax), validation.choice("name", name, recorded)
    lengths = results.episode.copy(data=np.diff(results.episode, prepend=0))
    shown = _spread(results.episode.values, np.linspace, _DIAGNOSTIC_POINTS)
    sums, steps = (
        x.cumsum("episode", skipna=False).isel(episode=shown)
        for x in (results[name] * lengths, lengths)
    )
    means = sums.copy(data=np.diff(sums, prepend=0) / np.diff(steps, prepend=0)).to_dataset(
        name=name
    )
    for label, curves, style in _series(means.assign(failed=results["failed"]), name, log=False):
        if curves.notnull().any():
            _mean_band(ax, curves, confidence, label, style)
    return _finish(ax, results, f"{name} (mean, {confidence:.0%} band)", log=False)


def sensitivity(
    results: "xr.Dataset", option: str, ax: "Axes | None" = None, *, confidence: float = 0.95
) -> "Axes":
    """Final regret against one option of a grid, with a line for each setting of the others."""
    ax, lines = _axes(ax), dict[str, list[Any]]()
    option = validation.choice("option", option, swept_options(results))
    parts = selection.environments(results)
    for (name, part), row in product(parts.items(), range(results.sizes["agent"])):
        one = part.isel(agent=row)
        setting = {own: one[f"agent_{own}"].item() for own in swept_options(results)}
        setting = {own: value for own, value in setting.items() if value == value and value != ""}
        if option in setting:
            others = (f"{own}={value}" for own, value in setting.items() if own != option)
            label = ", ".join([one["algorithm"].item(), *others, *[name] * (len(parts) > 1)])
            interval = mean_interval(one["cumulative_regret"].isel(episode=-1), confidence)
            lines.setdefault(label, []).append((setting[option], *map(float, interval)))
    for number, (label, points) in enumerate(lines.items()):
        values, means, half_widths = map(np.array, zip(*sorted(points), strict=True))
        label += "" if np.isfinite(means).all() else " (runs failed)"
        style: Any = _style(number) | {"markevery": 1}
        drawn = ax.errorbar(values, means, half_widths, capsize=3, **style)
        drawn.lines[0].set_label(label)
    _finish(ax, results, f"Final regret (mean, {confidence:.0%} interval)", log=False)
    everything = np.array([point for points in lines.values() for point in points], object)
    ax.set(xscale=_scale(everything[:, 0]), yscale=_scale(everything[:, 1]))
    ax.set_xlabel(option, parse_math=False)
    _plain_ticks(ax.xaxis, sorted(set(everything[:, 0])))
    return ax


def swept_options(results: "xr.Dataset") -> list[str]:
    """The agents' options that a grid varied."""
    names = map(str, results.coords)
    return [name.removeprefix("agent_") for name in names if name.startswith("agent_")]


def comparison(
    results: "xr.Dataset", ax: "Axes | None" = None, *, confidence: float = 0.95
) -> "Axes":
    """The paired difference in final regret between each two agents, with its interval."""
    ax, table = _axes(ax), compare(results, confidence)
    rows, spread = -np.arange(len(table)), table["high"] - table["difference"]
    ax.axvline(0, color="0.6", linewidth=1)
    ax.errorbar(table["difference"], rows, xerr=spread, fmt="o", color="black", capsize=3, ms=4)
    failed = summary(results)["failed"]

    def named(*index: str) -> str:
        return index[-1] + " (runs failed)" * bool(failed[index if index[1:] else index[0]])

    names = [
        ": ".join([*where, f"{named(*where, a)}\n− {named(*where, b)}"])
        for *where, a, b in table.index
    ]
    ax.set_yticks(rows, names, parse_math=False, fontsize="small")
    ax.set(
        xlabel=f"Difference in final regret ({confidence:.0%} interval)",
        ylim=(-len(rows) + 0.5, 0.5),
    )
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


def _style(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": DASHES[number % len(DASHES)],
        "marker": MARKERS[number % len(MARKERS)],
        "markevery": (0.03 + 0.035 * (number % 5), 0.2),
        "markersize": 4.5,
    }


def _spread(episodes: np.ndarray, spacing: Any, points: int) -> np.ndarray:
    """The positions of at most this many recorded episodes, the first and the last among them."""
    return np.unique(np.searchsorted(episodes, spacing(episodes[0], episodes[-1], points) - 1e-6))


def _series(
    results: "xr.Dataset", name: str, log: bool
) -> Iterator[tuple[str, "xr.DataArray", dict[str, Any]]]:
    """Each agent's runs in each environment, at spread episodes, with a label and a style."""
    parts = selection.environments(results)
    shown = _spread(results.episode.values, np.geomspace if log else np.linspace, _MOST_POINTS)
    lines = ((where, curves) for where, part in parts.items() for curves in part[name])
    for number, (where, curves) in enumerate(lines):
        label = str(curves.agent.item()) + f" on {where}" * (len(parts) > 1)
        failed = bool(parts[where]["failed"].sel(agent=curves.agent.item()).any())
        yield label + " (runs failed)" * failed, curves.isel(episode=shown), _style(number)


def _mean_band(ax: "Axes", curves: Any, confidence: float, label: str, style: Any) -> None:
    mean, half_width = mean_interval(curves, confidence)
    _band(ax, mean.episode, mean, mean - half_width, mean + half_width, label, style)


def _band(ax: "Axes", x: Any, middle: Any, low: Any, high: Any, label: str, style: Any) -> None:
    spaced = (np.isfinite(middle) & (middle > 0)).any()  # markers are spaced along a visible line
    ax.plot(x, middle, label=label, **style if spaced else style | {"markevery": len(x) // 5 + 1})
    ax.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _scale(values: np.ndarray) -> str:
    """Logarithmic for positive numbers that span a factor of five."""
    numbers = [x for x in values if not isinstance(x, str) and np.isfinite(x)]
    return "log" if numbers and 0 < 5 * min(numbers) <= max(numbers) else "linear"


def _plain_ticks(axis: Any, values: list[Any]) -> None:
    if len(values) <= 10:
        axis.set_ticks([], minor=True)
        axis.set_ticks(
            values, [x if isinstance(x, str) else f"{x:g}" for x in values], parse_math=False
        )


def _finish(ax: "Axes", results: "xr.Dataset", quantity: str, log: bool) -> "Axes":
    _legend(ax)
    positive = any((np.asarray(line.get_ydata()) > 0).any() for line in ax.lines)
    if log:
        ax.set(xscale="log", yscale="log" if positive else "linear")
    ax.set_xlabel("Episode")
    ax.set_ylabel(quantity, parse_math=False)
    ax.set_title(results.attrs.get("title", ""), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _legend(ax: "Axes") -> None:
    """Labels stay plain text, also those that start with an underscore or hold dollar signs."""
    from matplotlib.transforms import ScaledTranslation

    unnamed = re.compile(r"_child\d+|_nolegend_")
    lines = [line for line in ax.lines if not unnamed.fullmatch(str(line.get_label()))]
    if lines:
        labels = [str(line.get_label()) for line in lines]
        lowered = ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)
        below: Any = {"loc": "upper left", "bbox_to_anchor": (0, 0), "bbox_transform": lowered}
        columns = 1 + (len(lines) > 3 and max(map(len, labels)) < 28)
        legend = ax.legend(
            lines, labels, frameon=False, fontsize="small", handlelength=3.5, ncols=columns, **below
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
