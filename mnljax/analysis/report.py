"""A paper's figures and tables, from a sweep's results."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax.analysis import drawing, main_table, page, plot, proof_sheet, selection, tables
from mnljax.analysis.intervals import mean_interval
from mnljax.analysis.lineup import Lineup, Parts
from mnljax.analysis.summary import compare, slope, stacked, summary
from mnljax.experiments import unfinished
from mnljax.experiments.report_options import WIDTHS, ReportOptions

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes

# Ratios: of the greatest final regret to the least, and of the least to the foot of a log axis.
_WIDEST_LINEAR, _DEEPEST_LOG = 30, 10


def overview(lineup: Lineup) -> memoryview:
    """Every setting's regret in every environment, as a PNG."""
    draw, parts = partial(plot.regret, log=True), lineup.named(lineup.everything)
    return page.rendered(page.panels(parts, draw, WIDTHS["page"], lineup.title), "png")


def report(lineup: Lineup) -> Iterator[tuple[str, bytes | memoryview]]:
    """The name and content of each file. No label is part of a name."""
    best = lineup.best
    width = lineup.options.width or WIDTHS["page" if len(best) > 1 else "column"]
    figures = {re.sub(r"[^a-zA-Z0-9_-]", "_", k): x for k, x in _figures(lineup, best).items()}
    for name, (parts, draw) in figures.items():
        figure = page.panels(parts, draw, width, lineup.title)
        for kind in ("png", "pdf"):
            yield f"{name}.{kind}", page.rendered(figure, kind)

    main = main_table.results_table(best)
    texts = {
        "table.csv": tables.csv(main),
        "table.md": main_table.markdown(main, lineup.names),
        "table.tex": main_table.latex(main, lineup.names),
        "report.tex": proof_sheet.document(lineup, list(figures), width),
    }
    for name, table in _tables(lineup).items():
        printed = _with_the_band(table) if "half_width" in table else table
        texts |= {
            f"{name}.{k}": x(table if k == "csv" else printed) for k, x in tables.FORMATS.items()
        }
    yield from ((name, text.encode()) for name, text in texts.items())


def _with_rivals(parts: Parts) -> Parts:
    return {name: part for name, part in parts.items() if part.sizes["agent"] > 1}


def _figures(lineup: Lineup, best: Parts) -> dict[str, tuple[Parts, Callable]]:
    results = lineup.results
    options = replace(lineup.options, axes=lineup.options.axes or _fitting_axes(best))
    figures: dict[str, tuple[Parts, Callable]] = {
        "regret": (best, partial(_with_axes, plot.regret, options)),
        "quantiles": (best, partial(_with_axes, plot.quantiles, options)),
        "slope": (best, partial(plot.slope, numbers=len(best) == 1)),
    }
    if "regret" in results:
        figures["per-episode"] = best, partial(plot.diagnostic, name="regret")
    if rivals := _with_rivals(best):
        figures["comparison"] = rivals, plot.shortfall
    if timed := {k: x for k, x in best.items() if "seconds" in x and (x["seconds"] > 0).any()}:
        figures["seconds"] = timed, plot.seconds
    for option in lineup.varied:
        # The values of a shown option have their own colours, so they are not joined.
        named = lineup.named(lineup.everything, without=[option])
        draw = partial(plot.sensitivity, option=option)
        figures[f"sensitivity-{option}"] = _having(named, option), draw
    for name in map(str, results.data_vars):
        if "episode" in results[name].dims and name not in ("regret", "cumulative_regret"):
            having = {where: part for where, part in best.items() if part[name].notnull().any()}
            figures[f"diagnostic-{name}"] = having, partial(plot.diagnostic, name=name)
    return {name: one for name, one in figures.items() if one[0]}


def _having(parts: Parts, option: str) -> Parts:
    def has_it(part: "xr.Dataset") -> bool:
        return any(option in one.options for one in selection.settings_of(part))

    return {name: part for name, part in parts.items() if has_it(part)}


def _fitting_axes(best: Parts) -> str:
    """On a linear axis, an agent that does not learn would flatten the others."""
    spans = (x.max() / x.min() for x in map(_positive_finals, best.values()) if len(x))
    return "log-y" if max(spans, default=1) > _WIDEST_LINEAR else "linear"


def _positive_finals(part: "xr.Dataset") -> np.ndarray:
    means = mean_interval(part["cumulative_regret"].isel(episode=-1))[0].values
    return means[np.isfinite(means) & (means > 0)]


def _with_axes(draw: Callable, options: ReportOptions, part: "xr.Dataset", ax: "Axes") -> "Axes":
    x, y = ("log" if options.axes in ("log", f"log-{axis}") else "linear" for axis in "xy")
    draw(part, ax, log=x == "log")
    ax.set_yscale("linear")
    drawing.set_scales(ax, x, y)
    if ax.get_yscale() == "linear":
        ax.set_ylim(bottom=0)
    elif len(finals := _positive_finals(part)):
        ax.set_ylim(bottom=max(ax.get_ylim()[0], finals.min() / _DEEPEST_LOG))
    for name, limits, scale in ("xlim", options.xlim, x), ("ylim", options.ylim, ax.get_yscale()):
        if limits:  # a logarithmic axis cannot start at 0
            ax.set(**{name: [x if x > 0 or scale == "linear" else None for x in limits]})
    return ax


def _tables(lineup: Lineup) -> Mapping[str, Any]:
    best = lineup.for_tables(lineup.best)
    found = {"summary": stacked(best, _summary)}
    if rivals := _with_rivals(best):
        found["comparison"] = stacked(rivals, compare)
    if lineup.varied:
        found["settings"] = stacked(lineup.for_tables(lineup.everything), _summary)
    if unfinished.PLAYED in lineup.results:
        found["progress"] = unfinished.progress(lineup.results)
    return found


def _with_the_band(table: "pd.DataFrame") -> "pd.DataFrame":
    """In place of Student's half-width, which is not what the figures show."""
    first = ["regret", "low", "high"]
    return table[[*first, *table.columns.drop([*first, "half_width"])]]


def _summary(results: "xr.Dataset") -> "pd.DataFrame":
    table = summary(results).drop(columns=["growth", "clipped"], errors="ignore")
    for name, values in zip(
        ("slope", "slope_half_width"), slope(results["cumulative_regret"]), strict=True
    ):
        table.insert(table.columns.get_loc("runs"), name, values.to_series())
    if "seconds" in results:
        table["seconds"] = results["seconds"].mean(["instance"]).to_series()
    if unfinished.PLAYED in results:
        table["episodes"] = int(results.episode[-1])
    return table
