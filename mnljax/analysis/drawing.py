"""What all figures share: each agent's style, its label as plain text, and bands."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mnljax.analysis import selection

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

# Okabe and Ito's colours and five of Paul Tol's, for colour-blind readers.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#888888", "#44AA99"),
)
# These tell lines apart in grey.
DASHES = "-", "--", "-.", ":"
MARKERS = "os^Dv"

# Coordinates by which a report gives an agent one name and one style, whatever else is shown.
NAME, STYLE = "line_name", "line_style"

_MOST_POINTS = 500
_PALEST = 0.6


class Line(NamedTuple):
    """An agent in one environment."""

    label: str
    style: dict[str, Any]
    part: "xr.Dataset"
    row: int

    def runs(self, name: str) -> "xr.DataArray":
        return self.part[name].isel(agent=self.row)


def axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def colour(number: int) -> Any:
    from matplotlib import colormaps

    is_listed = number < len(COLOURS)
    return COLOURS[number] if is_listed else colormaps["turbo"](0.618034 * number % 1)


def style(number: int, variant: int = 0) -> dict[str, Any]:
    """An agent's colour never changes. Its variants get other dashes and markers."""
    return {
        "color": colour(number),
        "linestyle": DASHES[(number + variant) % len(DASHES)],
        "marker": MARKERS[(number + variant) % len(MARKERS)],
        "markevery": (0.03 + 0.035 * ((number + variant) % 5), 0.2),
        "gid": f"line-{number}-{variant}",
    }


def rank(line: Any) -> tuple[int, ...]:
    """The number and the variant of a drawn line's style."""
    return tuple(map(int, line.get_gid().split("-")[1:]))


def lines(results: "xr.Dataset") -> Iterator[Line]:
    """Settings that share an agent's colour are drawn in shades of it."""
    from matplotlib.colors import to_rgb

    parts = selection.environments(results)
    for place, (where, part) in enumerate(parts.items()):
        names = part[NAME if NAME in part.coords else "agent"].values.tolist()
        numbers = part[STYLE].values.tolist() if STYLE in part.coords else range(len(names))
        failed, sharing, met = part["failed"].values, Counter(numbers), Counter[int]()
        for row, (name, number) in enumerate(zip(names, numbers, strict=True)):
            own = style(number, met[number] + place)
            if paler := _PALEST * met[number] / sharing[number]:
                own["color"] = tuple(paler + (1 - paler) * x for x in to_rgb(own["color"]))
            met[number] += 1
            label = f"{name}" + f" on {where}" * (len(parts) > 1)
            yield Line(label + " (runs failed)" * bool(failed[row].any()), own, part, row)


def spread(episodes: np.ndarray, log: bool, points: int = _MOST_POINTS) -> np.ndarray:
    """The positions of at most this many recorded episodes, the first and the last among them."""
    spacing: Any = np.geomspace if log else np.linspace
    wanted = spacing(episodes[0], episodes[-1], points)
    return np.unique(np.searchsorted(episodes, wanted - 1e-6))


def band(ax: "Axes", x: Any, middle: Any, low: Any, high: Any, label: str, style: Any) -> None:
    x, middle, low, high = map(np.asarray, (x, middle, low, high))
    spaced = (np.isfinite(middle) & (middle > 0)).any()  # markers are spaced along a visible line
    ax.plot(x, middle, label=label, **style if spaced else style | {"markevery": len(x) // 5 + 1})
    ax.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)


def bars(ax: "Axes", x: Any, y: Any, label: str, style: Any, **errors: Any) -> None:
    ax.errorbar(x, y, capsize=2, **errors, **style | {"markevery": 1}).lines[0].set_label(label)


def scale(values: Sequence[Any]) -> str:
    """Logarithmic for positive numbers that span a factor of five."""
    numbers = [x for x in values if not isinstance(x, str) and np.isfinite(x)]
    return "log" if numbers and 0 < 5 * min(numbers) <= max(numbers) else "linear"


def set_scales(ax: "Axes", x: str, y: str) -> None:
    """An axis with nothing above 0 stays linear."""
    if y == "log" and any((np.asarray(line.get_ydata(), float) > 0).any() for line in ax.lines):
        ax.set_yscale("log", nonpositive="clip")
    if x == "log":
        ax.set_xscale("log")


def finish(ax: "Axes", results: "xr.Dataset", x: str, y: str) -> "Axes":
    legend(ax, labelled_lines(ax))
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.set_title(results.attrs.get("title", ""), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def labelled_lines(ax: "Axes") -> list[Any]:
    unnamed = re.compile(r"_child\d+|_nolegend_")
    return [line for line in ax.lines if not unnamed.fullmatch(str(line.get_label()))]


def legend(ax: "Axes", handles: Sequence[Any], title: str | None = None) -> None:
    """Below the axes."""
    from matplotlib.transforms import ScaledTranslation

    if handles:
        labels = [str(one.get_label()) for one in handles]
        lowered = ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)
        below = {"loc": "upper left", "bbox_to_anchor": (0, 0), "bbox_transform": lowered}
        longest = max(map(len, labels))
        columns = 4 if longest < 8 else 1 + (len(handles) > 3 and longest < 28)
        plain_legend(ax, handles, labels, fontsize="small", ncols=columns, title=title, **below)


def plain_legend(owner: Any, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> Any:
    """Labels stay plain text, also those that start with an underscore or hold dollar signs."""
    made = owner.legend(handles, labels, frameon=False, handlelength=2.6, **options)
    for text in made.get_texts():
        text.set_parse_math(False)
    return made
