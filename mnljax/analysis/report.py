"""A paper's figures and tables, from a sweep's results."""

import io
import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from mnljax.analysis import plot, selection, tables
from mnljax.analysis.summary import compare, slope, stacked, summary
from mnljax.experiments import unfinished

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_PANEL_INCHES, _LEGEND_ROW_INCHES = (5.6, 4.0), 0.17


def panels(parts: Mapping[str, "xr.Dataset"], draw: Callable, rows_of_text: int) -> "Figure":
    """`draw(part, ax=)` for each environment, side by side."""
    from matplotlib.figure import Figure

    columns = 2 if len(parts) == 4 else min(len(parts), 3)
    rows = math.ceil(len(parts) / columns)
    height = _PANEL_INCHES[1] + _LEGEND_ROW_INCHES * rows_of_text
    figure = Figure(figsize=(_PANEL_INCHES[0] * columns, height * rows), layout="constrained")
    for number, (name, part) in enumerate(parts.items(), 1):
        ax = draw(part, ax=figure.add_subplot(rows, columns, number))
        ax.set_title(name, parse_math=False, fontsize="medium")
    if "selection" in part.attrs:
        figure.supxlabel(part.attrs["selection"], fontsize="small", color="0.3")
    if "title" in part.attrs:
        figure.suptitle(part.attrs["title"], parse_math=False)
    return figure


def rendered(figure: "Figure", kind: str) -> memoryview:
    from matplotlib import rc_context

    content = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # publishers refuse the default Type 3 fonts
        figure.savefig(content, format=kind, dpi=150, bbox_inches="tight")
    return content.getbuffer()


def complete_parts(results: "xr.Dataset") -> dict[str, "xr.Dataset"]:
    """Each environment. Where runs are missing or short, its parts that have no such gap."""
    found = {}
    for name, whole in selection.environments(results).items():
        if unfinished.PLAYED not in whole:
            found[name] = whole
            continue
        for number, part in enumerate(unfinished.blocks(whole), 1):
            size = f"{part['failed'][0].size:,} runs to episode {int(part.episode[-1]):,}"
            found[f"{name}, " * bool(name) + f"part {number}: {size}"] = part
    return found


def overview(results: "xr.Dataset") -> memoryview:
    """Every setting's regret in every environment, as a PNG."""
    draw = partial(plot.regret, log=True)
    return rendered(panels(selection.environments(results), draw, results.sizes["agent"]), "png")


def best_by_environment(results: "xr.Dataset") -> dict[str, "xr.Dataset"]:
    """Each environment with its own best settings, or with all if it has only one run."""
    return {
        name: selection.best_settings(part) if part["failed"][0].size > 1 else part
        for name, part in complete_parts(results).items()
    }


def report(results: "xr.Dataset") -> Iterator[tuple[str, bytes | memoryview]]:
    """The name and content of each file. No label is part of a name."""
    everything, best = complete_parts(results), best_by_environment(results)
    agents = max(part.sizes["agent"] for part in best.values())
    for name, (parts, draw, rows) in _figures(results, everything, best, agents).items():
        figure = panels(parts, draw, rows)
        for kind in ("png", "pdf"):
            yield f"{re.sub(r'[^a-zA-Z0-9_-]', '_', name)}.{kind}", rendered(figure, kind)
    found = {"summary": stacked(best, _summary)}
    if agents > 1:
        found["comparison"] = stacked(_with_rivals(best), compare)
    if plot.swept_options(results):
        found["settings"] = stacked(everything, _summary)
    if unfinished.PLAYED in results:
        found["progress"] = unfinished.progress(results)
    for name, table in found.items():
        for kind, write in tables.FORMATS.items():
            yield f"{name}.{kind}", write(table).encode()


def _with_rivals(parts: Mapping[str, "xr.Dataset"]) -> dict[str, "xr.Dataset"]:
    return {name: part for name, part in parts.items() if part.sizes["agent"] > 1}


def _figures(results: "xr.Dataset", everything: Any, best: Any, agents: int) -> dict[str, Any]:
    figures: dict[str, Any] = {
        name: (best, getattr(plot, name), agents) for name in ("regret", "quantiles", "slope")
    }
    if agents > 1:
        figures["comparison"] = _with_rivals(best), plot.comparison, 2 * math.comb(agents, 2) - 14
    for option in plot.swept_options(results):
        draw = partial(plot.sensitivity, option=option)
        figures[f"sensitivity-{option}"] = everything, draw, results.sizes["agent"] // 2
    for name in map(str, results.data_vars):
        if "episode" in results[name].dims and name not in ("regret", "cumulative_regret"):
            figures[f"diagnostic-{name}"] = best, partial(plot.diagnostic, name=name), agents
    return figures


def _summary(results: "xr.Dataset") -> "pd.DataFrame":
    table = summary(results).drop(columns=["growth", "clipped"], errors="ignore")
    for name, values in zip(
        ("slope", "slope_half_width"), slope(results["cumulative_regret"]), strict=True
    ):
        table.insert(len(table.columns) - 2, name, values.to_series())
    if unfinished.PLAYED in results:
        table["episodes"] = int(results.episode[-1])
    return table
