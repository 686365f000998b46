"""A figure for a paper: a panel for each environment and one legend, at an exact width."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from mnljax.analysis import drawing

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_POINTS = 8  # the size of the text
_LETTERS_PER_INCH = 14
# In inches: the least width of a panel, the limits on its height, and the room for an axis's label.
_NARROWEST, _LOWEST, _HIGHEST, _LABEL = 1.55, 1.5, 3.0, 0.25
_MOST_ENTRIES = 40  # of a legend
_STYLE: Any = {
    "font.size": _POINTS,
    **dict.fromkeys(("axes.titlesize", "figure.labelsize"), _POINTS),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), _POINTS - 1),
    "figure.titlesize": _POINTS + 1,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "legend.borderpad": 0.1,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0.1,
    "text.usetex": False,
    "savefig.bbox": "standard",
    "pdf.fonttype": 42,  # publishers refuse the default Type 3 fonts
}


def panels(
    parts: Mapping[str, "xr.Dataset"], draw: Callable, width: float, title: str = ""
) -> "Figure":
    """`draw(part, ax=)` for each environment. Its legends become one, in the agents' order."""
    from matplotlib.figure import Figure

    rows = math.ceil(len(parts) / max(int(width / _NARROWEST), 1))
    columns = math.ceil(len(parts) / rows)
    height = rows * min(max(0.4 * width / columns + 0.85, _LOWEST), _HIGHEST)
    with _styled():
        figure, entries = Figure(figsize=(width, height), layout="constrained"), dict[str, Any]()
        for number, (name, part) in enumerate(parts.items()):
            ax = draw(part, ax=figure.add_subplot(rows, columns, number + 1))
            entries |= {line.get_label(): line for line in drawing.labelled_lines(ax)}
            x, y = ax.get_xlabel(), ax.get_ylabel()
            if ax.get_legend():
                ax.get_legend().remove()
            for axis in ax.xaxis, ax.yaxis:
                _tidy_log_ticks(axis)
            ax.set_title(_wrapped(name, width / columns - 0.2), parse_math=False)
            ax.set_xlabel(_two_lines(x, width / columns) * (number + columns >= len(parts)))
            ax.set_ylabel(_two_lines(y, height / rows) * (number % columns == 0))
        height += 2 * _LABEL + _legend(figure, entries, width)
        if title:
            text = figure.suptitle(_wrapped(title, 0.9 * width), parse_math=False)
            height += text.get_window_extent().height / figure.dpi
        figure.set_figheight(height)
    return figure


def rendered(figure: "Figure", kind: str) -> memoryview:
    """The same figure gives the same bytes."""
    content, metadata = io.BytesIO(), {"CreationDate": None} if kind == "pdf" else None
    with _styled():
        figure.savefig(content, format=kind, dpi=200, metadata=metadata)
    figure.set_layout_engine("none")  # it is laid out now, which is half of the work
    return content.getbuffer()


def _styled() -> AbstractContextManager:
    from matplotlib import rc_context

    return rc_context(_STYLE)


def _tidy_log_ticks(axis: Any) -> None:
    """Over a short range, matplotlib's would be long and run into each other."""
    from matplotlib import ticker

    if axis.get_scale() == "log" and isinstance(axis.get_major_locator(), ticker.LogLocator):
        low, high = axis.get_view_interval()
        axis.set_minor_formatter(ticker.NullFormatter())
        if low > 1e-3 and high < 1e5:
            axis.set_major_formatter("{x:g}")
            if high < 100 * low:
                steps = ticker.LogLocator(subs=(1, 3) if axis.axis_name == "x" else (1, 2, 5))
                axis.set_major_locator(steps if high > 5 * low else ticker.MaxNLocator(4))


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, max(int(inches * _LETTERS_PER_INCH), 8))


def _two_lines(label: str, inches: float) -> str:
    """What is in brackets goes below, unless all fits."""
    if len(label) <= inches * _LETTERS_PER_INCH:
        return label
    return "\n".join(_wrapped(x, inches + 0.3) for x in label.replace(" (", "\n(").split("\n"))


def _legend(figure: "Figure", entries: Mapping[str, Any], width: float) -> float:
    """In as many columns as fit. Gives its height in inches."""
    handles: Sequence[Any] = sorted(entries.values(), key=drawing.rank)
    if len(handles) > _MOST_ENTRIES:
        handles = [x for x in handles if drawing.rank(x)[1] == 0][:_MOST_ENTRIES]
    labels = [_wrapped(one.get_label(), 1.2 * width - 0.5) for one in handles]
    columns = min(len(handles), int(width / 0.7))
    while columns:
        rows = math.ceil(len(handles) / columns)
        columns = math.ceil(len(handles) / rows)
        made = drawing.plain_legend(
            figure, handles, labels, loc="outside lower center", ncols=columns
        )
        size = made.get_window_extent().size / figure.dpi
        if size[0] <= width or columns == 1:
            return size[1]
        made.remove()
        columns = min(columns - 1, math.ceil(columns * width / size[0]))
    return 0
