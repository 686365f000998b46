"""Tables as CSV, Markdown and LaTeX. A label stays plain text in each."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax.analysis.summary import figure

if TYPE_CHECKING:
    import pandas as pd

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After a line break, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


def csv(table: "pd.DataFrame") -> str:
    """Numbers in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def quoted(cell: Any) -> Any:
        return re.sub(r"^(?=\s*[=+\-@])", "'", cell) if isinstance(cell, str) else cell

    return table.reset_index().map(quoted).to_csv(index=False, lineterminator="\n")


def markdown(table: "pd.DataFrame") -> str:
    rows, labels = _cells(table, lambda text: re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text), figure)
    rows.insert(1, ["---" if is_label else "---:" for is_label in labels])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def latex(table: "pd.DataFrame") -> str:
    """A `tabular` that needs no package."""

    def number(value: float) -> str:
        text = figure(value).replace(",", "{,}").replace("inf", r"\infty")
        return "$" + re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", text) + "$"

    rows, labels = _cells(table, lambda text: text.translate(str.maketrans(_LATEX)), number)
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    begin = r"\begin{tabular}{" + "".join("l" if is_label else "r" for is_label in labels) + "}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _cells(
    table: "pd.DataFrame", escape: Callable[[str], str], number: Callable[[float], str]
) -> tuple[list[list[str]], list[bool]]:
    """The header and the rows as text, and which columns are labels."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return escape(" ".join(value.split()))
        return "" if np.isnan(value) else number(value)

    flat = table.reset_index()
    rows = [flat.columns.str.replace("_", " "), *flat.itertuples(index=False)]
    return [list(map(cell, row)) for row in rows], [name not in table for name in flat]


FORMATS = {"csv": csv, "md": markdown, "tex": latex}
