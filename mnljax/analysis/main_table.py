"""The table of a paper: agents by environments, with the winner and its ties in bold."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mnljax.analysis import drawing, tables
from mnljax.analysis.summary import best_row, differences, summary

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_EVEN = 0.8  # if the shorter side of an interval is this share of the longer, it is written with ±


class Entry(NamedTuple):
    """A mean and its interval, rounded."""

    mean: str
    sides: tuple[str, ...]  # none, one for ±, or up and down
    power: int  # of ten, which multiplies them all


def results_table(best: Mapping[str, "xr.Dataset"]) -> "pd.DataFrame":
    """A row for each environment and agent. `best` is true for the winner and its ties.

    An agent ties if the interval of its paired difference from the winner holds 0.
    """
    import pandas as pd

    found = {}
    for name, part in best.items():
        table = summary(part)[["regret", "low", "high"]]
        means, half_widths = differences(part, best_row(part))
        found[name] = table.assign(
            best=np.isfinite(table["regret"])
            & (means <= np.nan_to_num(half_widths))
            & (len(table) > 1),
            setting=table.index,
            edge=part["edge"].values if "edge" in part.coords else "",
        ).set_axis(pd.Index(part[drawing.NAME].values, name="agent"))
    return pd.concat(found, names=["environment"])


def rounded(mean: float, low: float, high: float) -> Entry:
    """The interval gets two digits if it starts with 1 or 2, and else one.

    The mean follows it, with decimals up to its fourth digit.
    """
    sides = [high - mean, mean - low] if high - low > 1e-7 * abs(mean) else []
    if sides and min(sides) >= _EVEN * max(sides) and not 0 <= low <= mean < max(sides):
        sides = [max(sides)]
    size = max(abs(mean), *sides, 0) or 1
    power = 0 if 1e-3 <= size < 1e7 else math.floor(math.log10(size))
    # The shorter side of a lopsided interval may want one more digit.
    finest = max(min(sides), max(sides) / 10) / 3 if sides else size / 100
    last = math.floor(math.log10(max(finest, size / 1000)))
    decimals = max(power - last, 0) if mean or sides else 0
    sides = [max(side, 10 ** (power - decimals)) for side in sides]
    mean_text, *texts = (f"{x / 10**power:,.{decimals}f}" for x in (mean, *sides))
    return Entry(mean_text, tuple(dict.fromkeys(texts)), power)


def latex(table: "pd.DataFrame", agents: Sequence[str]) -> str:
    """A `tabular`, which needs the package booktabs."""

    def cell(entry: Entry, row: Any) -> str:
        form = ["", r" \pm {}", "^{{+{}}}_{{-{}}}"][len(entry.sides)]
        text = (entry.mean + form.format(*entry.sides)).replace(",", "{,}")
        text = rf"({text}) \times 10^{{{entry.power}}}" if entry.power else text
        text = f"${text}$" + r"\rlap{$^\dagger$}" * bool(row["edge"])
        return rf"\textbf{{\boldmath{text}}}" if row["best"] else text

    head, *body = _rows(table, agents, tables.latex_text, cell)
    if any(len(name) > 14 for name in head[1:]):  # a grid's labels are long
        head[1:] = (_stacked(name) for name in table.index.unique("environment"))
    return "\n".join(
        [
            r"{\renewcommand{\arraystretch}{1.15}%",
            r"\begin{tabular}{l" + "r" * len(head[1:]) + "}",
            r"\toprule",
            " & ".join(head) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in body),
            r"\bottomrule",
            r"\end{tabular}}%",
            "",
        ]
    )


def markdown(table: "pd.DataFrame", agents: Sequence[str]) -> str:
    def cell(entry: Entry, row: Any) -> str:
        text = entry.mean + ["", " ± {}", " +{}/−{}"][len(entry.sides)].format(*entry.sides)
        text = f"({text})e{entry.power}" if entry.power else text
        return (f"**{text}**" if row["best"] else text) + " †" * bool(row["edge"])

    rows = _rows(table, agents, tables.markdown_text, cell)
    return tables.markdown_rows(rows, [True] + [False] * len(rows[0][1:]))


def _stacked(name: str) -> str:
    lines = name.replace(" (", "\n(").replace(", ", ",\n").split("\n")
    return (
        r"\begin{tabular}[b]{@{}r@{}}"
        + r"\\".join(map(tables.latex_text, lines))
        + r"\end{tabular}"
    )


def _rows(
    table: "pd.DataFrame", agents: Sequence[str], escape: Callable[[str], str], cell: Callable
) -> list[list[str]]:
    names, found = table.index.unique("environment"), dict(table.iterrows())

    def text(row: Any) -> str:
        if row is None or not np.isfinite(row["regret"]):
            return "" if row is None else "failed"
        return cell(rounded(row["regret"], row["low"], row["high"]), row)

    body = [[escape(own), *(text(found.get((name, own))) for name in names)] for own in agents]
    return [["Agent", *(escape(name or "Regret") for name in names)], *body]
