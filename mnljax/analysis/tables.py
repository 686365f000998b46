"""Tables as CSV, Markdown and LaTeX. A label stays plain text in each."""

import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax.analysis.summary import figure

if TYPE_CHECKING:
    import pandas as pd

_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu "
    "νnu ξxi πpi ρrho σsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta "
    "ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega"
)
_SYMBOLS = "≤leq ≥geq ≈approx ≠neq ∞infty √surd →rightarrow ℓell ∈in ‖Vert"
_MATHS = {x[0]: rf"\ensuremath{{\{x[1:]}}}" for x in f"{_GREEK} {_SYMBOLS}".split()}
_ESCAPED = {character: f"\\{character}" for character in "&%$#_{}"} | {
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
    "−": r"\ensuremath{-}",
}
_LATEX = str.maketrans(_MATHS | _ESCAPED)


def csv(table: "pd.DataFrame") -> str:
    """Numbers in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def quoted(cell: Any) -> Any:
        return re.sub(r"^(?=\s*[=+\-@])", "'", cell) if isinstance(cell, str) else cell

    return table.reset_index().map(quoted).to_csv(index=False, lineterminator="\n")


def markdown_text(label: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(label.split()))


def latex_text(label: str) -> str:
    """Greek letters and common symbols become commands, so that pdfLaTeX can set them."""
    text = " ".join(unicodedata.normalize("NFC", label).split()).translate(_LATEX)
    return re.sub(r"([-',])(?=\1)", r"\1{}", text)  # these would join into other signs


def markdown(table: "pd.DataFrame") -> str:
    return markdown_rows(*_cells(table, markdown_text, figure))


def markdown_rows(rows: list[list[str]], labels: list[bool]) -> str:
    rule = ["---" if is_label else "---:" for is_label in labels]
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], rule, *rows[1:]))


def latex(table: "pd.DataFrame") -> str:
    """A `tabular` that needs no package."""

    def number(value: float) -> str:
        text = figure(value).replace(",", "{,}").replace("inf", r"\infty")
        return "$" + re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", text) + "$"

    rows, labels = _cells(table, latex_text, number)
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    begin = r"\begin{tabular}{" + "".join("l" if is_label else "r" for is_label in labels) + "}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _cells(
    table: "pd.DataFrame", escape: Callable[[str], str], number: Callable[[float], str]
) -> tuple[list[list[str]], list[bool]]:
    """The header and the rows as text, and which columns are labels."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return escape(value)
        return "" if np.isnan(value) else number(value)

    flat = table.reset_index()
    rows = [flat.columns.str.replace("_", " "), *flat.itertuples(index=False)]
    return [list(map(cell, row)) for row in rows], [name not in table for name in flat]


FORMATS = {"csv": csv, "md": markdown, "tex": latex}
