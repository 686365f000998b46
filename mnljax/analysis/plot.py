"""Figures. Each function returns its matplotlib Axes, and draws on `ax` if given one."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mnljax import validation
from mnljax.analysis import drawing, selection
from mnljax.analysis.bounds import lower_bound_rate, upper_bound
from mnljax.analysis.intervals import mean_band, run_quantiles
from mnljax.analysis.plot_learning import estimates, policy
from mnljax.analysis.selection import swept_options
from mnljax.analysis.summary import best_row, compare, differences, summary
from mnljax.analysis.summary import slope as fitted_slope
from mnljax.diagnostics import SHARES
from mnljax.envs import FiniteEnv

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

__all__ = [
    "bounds",
    "comparison",
    "diagnostic",
    "estimates",
    "policy",
    "quantiles",
    "regret",
    "seconds",
    "sensitivity",
    "shortfall",
    "slope",
    "swept_options",
]

_DIAGNOSTIC_POINTS = 60
_MOST_TICKS = 7


def regret(
    results: "xr.Dataset", ax: "Axes | None" = None, *, confidence: float = 0.95, log: bool = False
) -> "Axes":
    """Each agent's mean cumulative regret with a confidence band, on log-log axes if `log`."""
    ax = drawing.axes(ax)
    for line, curves in _curves(results, log):
        drawing.band(ax, curves.episode, *mean_band(curves, confidence), line.label, line.style)
    return _finish(ax, results, f"Cumulative regret (mean, {confidence:.0%} band)", log)


def quantiles(
    results: "xr.Dataset", ax: "Axes | None" = None, *, share: float = 0.8, log: bool = False
) -> "Axes":
    """The median run, in a band that holds the middle `share` of runs: for heavy tails."""
    ax, tail = drawing.axes(ax), (1 - validation.number("share", share, below=1)) / 2
    for line, curves in _curves(results, log):
        runs = curves.values.reshape(-1, curves.sizes["episode"])
        median, low, high = run_quantiles(runs, [0.5, tail, 1 - tail])
        drawing.band(ax, curves.episode, median, low, high, line.label, line.style)
    return _finish(ax, results, f"Cumulative regret (median, middle {share:.0%})", log)


def slope(
    results: "xr.Dataset",
    ax: "Axes | None" = None,
    *,
    confidence: float = 0.95,
    numbers: bool = True,
) -> "Axes":
    """Mean regret on log-log axes. `numbers` adds its slope over the shaded episodes to a label."""
    ax, last = drawing.axes(ax), int(results.episode[-1])
    for line, curves in _curves(results, log=True):
        label = line.label
        if numbers:
            fitted, half_width = map(
                float, fitted_slope(line.runs("cumulative_regret"), confidence)
            )
            label += f": slope {fitted:.2f}" * bool(np.isfinite(fitted))
            label += f" ± {half_width:.2f}" * bool(np.isfinite(half_width))
        drawing.band(ax, curves.episode, *mean_band(curves, confidence), label, line.style)
    ax.axvspan(max(last / 10, 1), last, color="0.95", zorder=0)
    return _finish(ax, results, f"Cumulative regret (mean, {confidence:.0%} band)", log=True)


def diagnostic(
    results: "xr.Dataset", name: str, ax: "Axes | None" = None, *, confidence: float = 0.95
) -> "Axes":
    """A diagnostic or `regret`, averaged over short spans of episodes, for agents that have it."""
    recorded = [str(x) for x in results.data_vars if "episode" in results[x].dims]
    ax, name = drawing.axes(ax), validation.choice("name", name, recorded)
    episodes = results.episode.values
    shown = drawing.spread(episodes, False, _DIAGNOSTIC_POINTS)
    lengths, starts = np.diff(episodes, prepend=0), np.append(0, shown[:-1] + 1)
    for line in drawing.lines(results):
        runs = line.runs(name)
        with np.errstate(invalid="ignore"):  # a failed run's values are not finite
            sums = np.add.reduceat(runs.values * lengths, starts, axis=-1)
        means = runs.isel(episode=shown).copy(data=sums / np.diff(episodes[shown], prepend=0))
        if not np.isnan(sums).all():
            within = -np.inf if (sums < 0).any() else 0, 1 if name in SHARES else np.inf
            found = mean_band(means, confidence, within)
            drawing.band(ax, episodes[shown], *found, line.label, line.style)
    quantity = "Regret per episode" if name == "regret" else name
    return _finish(ax, results, f"{quantity} (mean, {confidence:.0%} band)", log=False)


def seconds(results: "xr.Dataset", ax: "Axes | None" = None, *, confidence: float = 0.95) -> "Axes":
    """Final regret against the time that one run takes for an episode."""
    if "seconds" not in results or not (results["seconds"] > 0).any():
        raise ValueError("these results hold no times; play the sweep again, in a new folder")
    ax, means, times = drawing.axes(ax), [], []
    for line in drawing.lines(results):
        mean, errors = _final(line, confidence)
        style = line.style | {"linestyle": "none"}
        times.append(float(line.runs("seconds").mean()))
        drawing.bars(ax, times[-1], mean, line.label, style, yerr=errors)
        means.append(mean)
    drawing.set_scales(ax, "log", drawing.scale(means))
    least, most = np.log10([np.nanmin(times), np.nanmax(times)])
    ax.set_xlim(10 ** np.floor(least - 0.05), 10 ** np.ceil(most + 0.05))  # so that it has ticks
    ax.tick_params("x", which="minor", labelbottom=False)
    quantity = f"Final regret (mean, {confidence:.0%} interval)"
    return drawing.finish(ax, results, "Seconds per episode", quantity)


def sensitivity(
    results: "xr.Dataset", option: str, ax: "Axes | None" = None, *, confidence: float = 0.95
) -> "Axes":
    """Final regret against one option of a grid, with a line for each setting of the others."""
    ax, option = drawing.axes(ax), validation.choice("option", option, swept_options(results))
    parts, variants = selection.environments(results), Counter[int]()
    everything = []
    for where, part in parts.items():
        for (label, number), points in _profiles(part, option, confidence).items():
            values, means, errors = zip(*sorted(points, key=lambda point: point[0]), strict=True)
            label += f", {where}" * (len(parts) > 1)
            label += "" if np.isfinite(means).all() else " (runs failed)"
            style = drawing.style(number, variants[number])
            drawing.bars(ax, np.array(values), means, label, style, yerr=np.hstack(errors))
            variants[number] += 1
            everything += points
    values, means, _ = zip(*everything, strict=True)
    drawing.set_scales(ax, drawing.scale(values), drawing.scale(means))
    ax.margins(x=0.25 if isinstance(values[0], str) else 0.08)
    if len(ticks := sorted(set(values))) <= _MOST_TICKS or isinstance(ticks[0], str):
        ax.set_xticks([], minor=True)
        ax.set_xticks(
            ticks, [x if isinstance(x, str) else f"{x:g}" for x in ticks], parse_math=False
        )
    return drawing.finish(ax, results, option, f"Final regret (mean, {confidence:.0%} interval)")


def shortfall(
    results: "xr.Dataset", ax: "Axes | None" = None, *, confidence: float = 0.95
) -> "Axes":
    """Each agent's final regret less the best one's, with the paired interval."""
    ax = drawing.axes(ax)
    ax.axvline(0, color="0.6", linewidth=0.6)
    for place, line in enumerate(drawing.lines(results)):
        if not line.row:
            means, half_widths = differences(line.part, best_row(line.part), confidence)
        style = line.style | {"linestyle": "none"}
        drawing.bars(ax, means[line.row], -place, line.label, style, xerr=half_widths[line.row])
    gaps = np.abs(means[np.isfinite(means) & (means != 0)])
    if len(gaps) and gaps.max() > 10 * (usual := np.median(gaps)):  # or one would flatten the rest
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(usual)))
    ax.set(yticks=[], ylim=(-place - 0.7, 0.7))
    ax.spines["left"].set_visible(False)
    return drawing.finish(
        ax, results, f"Final regret over the best ({confidence:.0%} interval)", ""
    )


def comparison(
    results: "xr.Dataset", ax: "Axes | None" = None, *, confidence: float = 0.95
) -> "Axes":
    """The paired difference in final regret between each two agents, with its interval."""
    ax, table = drawing.axes(ax), compare(results, confidence)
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
    ax = drawing.axes(ax)
    shown = np.geomspace(1, validation.count("episodes", episodes), 100)
    curves = {
        "Theorem 1 bound (LL)": upper_bound(env, shown, "ucrl_mnl_ll", delta),
        "Theorem 2 bound (OL)": upper_bound(env, shown, "ucrl_mnl_ol", delta),
        "Lower-bound rate": lower_bound_rate(env, shown),
    }
    for (label, curve), marker in zip(curves.items(), "vs^", strict=True):
        ax.loglog(shown, curve, color="0.5", linewidth=1, marker=marker, markevery=20, label=label)
    drawing.legend(ax, drawing.labelled_lines(ax))
    return ax


def _curves(results: "xr.Dataset", log: bool) -> Iterator[tuple[drawing.Line, "xr.DataArray"]]:
    """Each line's cumulative regret, at spread episodes."""
    shown = drawing.spread(results.episode.values, log)
    for line in drawing.lines(results):
        yield line, line.runs("cumulative_regret").isel(episode=shown)


def _final(line: drawing.Line, confidence: float) -> tuple[float, np.ndarray]:
    """Its mean final regret, and the [2, 1] lengths of its error bars."""
    final = line.runs("cumulative_regret").isel(episode=-1)
    mean, low, high = map(float, mean_band(final, confidence))
    return mean, np.array([[mean - low], [high - mean]])


def _profiles(part: "xr.Dataset", option: str, confidence: float) -> dict[tuple[str, int], list]:
    """The points of each line of `sensitivity`, by its label and the number of its colour."""
    settings, found = selection.settings_of(part), defaultdict(list)
    agents = [*dict.fromkeys(one.group for one in settings)]
    for line, setting in zip(drawing.lines(part), settings, strict=True):
        if option in setting.options:
            others = {k: x for k, x in setting.options.items() if k != option}
            label = ", ".join([setting.group, *(f"{k}={x}" for k, x in others.items())])
            own = agents.index(setting.group)
            if drawing.STYLE in part.coords:
                own = int(part[drawing.STYLE][line.row])
                label = str(part[drawing.NAME][line.row].item())
            point = setting.options[option], *_final(line, confidence)
            found[label, own].append(point)
    return found


def _finish(ax: "Axes", results: "xr.Dataset", quantity: str, log: bool) -> "Axes":
    if log:
        drawing.set_scales(ax, "log", "log")
    return drawing.finish(ax, results, "Episode", quantity)
