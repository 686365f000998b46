"""A report's table and figures in a two-column LaTeX page, with captions that give the method."""

from collections.abc import Iterator, Sequence

from mnljax.analysis import drawing
from mnljax.analysis.lineup import Lineup
from mnljax.analysis.tables import latex_text
from mnljax.experiments.report_options import WIDTHS

_CAPTIONS = {
    "regret": "Mean cumulative regret, with a 95% confidence band at each episode.",
    "quantiles": "Cumulative regret of the median run, and of the middle 80% of runs.",
    "slope": "Mean cumulative regret on log-log axes. Slopes are fitted over the shaded episodes.",
    "per": "Mean regret in an episode, averaged over short spans, with a 95% confidence band.",
    "comparison": "Final regret less that of the best agent, with paired 95% intervals.",
    "seconds": "Final regret against one run's share of its batch's time, without compiling.",
    "sensitivity": "Final regret against {}, on all runs, with 95% intervals.",
    "diagnostic": "The diagnostic {}, averaged over short spans, with a 95% confidence band.",
}
_METHOD = (
    "Regret is computed exactly, from the true values of the policy played. Intervals are "
    "Student's, lengthened on the side of the tail by Johnson's correction for skewness, and kept "
    "in range. Their sample is the seeds, or the instances' means where there are "
    "several instances. All agents face the same instances and random draws."
)
_PREAMBLE = r"""\documentclass[twocolumn]{article}
\usepackage[T1]{fontenc}
\usepackage[textwidth=6.75in,textheight=9in,columnsep=0.25in]{geometry}
\usepackage{booktabs,graphicx,lmodern}
\extrafloats{200}
% Shrinks what is too wide for the line, and leaves the rest at its own size.
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}
"""


def notes(lineup: Lineup) -> Iterator[str]:
    """What a reader must know about the choice of settings."""
    if lineup.tuned:
        yield f"Tuned in each environment: {', '.join(lineup.tuned)}."
    yield from dict.fromkeys(
        x.attrs["selection"] for x in lineup.best.values() if "selection" in x.attrs
    )


def edges(lineup: Lineup) -> Iterator[str]:
    for where, part in lineup.best.items():
        found = part["edge"].values if "edge" in part.coords else ()
        for name, edge in zip(part[drawing.NAME].values, found, strict=False):
            if edge:
                yield f"{name}" + f" on {where}" * bool(where) + f": {edge}."


def cautions(lineup: Lineup) -> Iterator[str]:
    for edge in edges(lineup):
        yield f"At the edge of its grid, so a wider one may do better: {edge}"
    timed = [
        x["batch_size"].values for x in lineup.best.values() if {"seconds", "batch_size"} <= set(x)
    ]
    if any(x.min() < x.max() for x in timed):
        yield (
            "Batches differed in width, and a wider one takes less time for each run. "
            "To compare times, set batch_size."
        )


def document(lineup: Lineup, figures: Sequence[str], width: float) -> str:
    parts = lineup.best.values()
    sizes = {(int(x.episode[-1]), x["failed"][0].size) for x in parts}
    size = " after {:,} episodes, over {:,} runs".format(*sizes.pop()) if len(sizes) == 1 else ""
    caption = latex_text(
        f"Mean cumulative regret{size}, with 95% confidence intervals. Bold marks the least, and "
        f"those that a paired t-test cannot tell from it. {' '.join(notes(lineup))}"
    )
    if any(edges(lineup)):
        caption += r" $^\dagger$The best setting is at the edge of its grid."
    floats = [
        _float("table", len(parts) > 2, rf"\caption{{{caption}}}\smallskip\small", r"\input{table}")
    ]
    for name in figures:
        text = latex_text(_CAPTIONS[name.partition("-")[0]].format(name.partition("-")[2]))
        content = rf"\includegraphics{{{name}.pdf}}"
        floats.append(
            _float("figure", width > WIDTHS["column"] + 0.3, "", content, rf"\caption{{{text}}}")
        )
    body = [latex_text(x) + "\n" for x in (_METHOD, *cautions(lineup))]
    return "\n".join([_PREAMBLE, *body, *floats, r"\end{document}", ""])


def _float(kind: str, wide: bool, before: str, content: str, after: str = "") -> str:
    kind += "*" * wide
    lines = rf"\begin{{{kind}}}[tp]\centering", before, rf"\fitted{{{content}}}", after
    return "\n".join([*filter(None, lines), rf"\end{{{kind}}}", ""])
