"""What a report shows and how, as the command line and an experiment file's [report] say it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from mnljax import validation
from mnljax.experiments.labels import Label, require_text
from mnljax.experiments.toml import Document

WIDTHS = {"column": 3.25, "page": 6.75}  # inches, in a paper with two columns
AXES = "linear", "log", "log-x", "log-y"

_PER_INCH = {"": 1, "in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}
_LEAST_INCHES, _MOST_INCHES = 2, 24


@dataclass(frozen=True)
class ReportOptions:
    agents: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    tune: Sequence[str] = ()
    show: Sequence[str] = ()
    width: float | None = None  # inches
    axes: str | None = None
    xlim: Sequence[float] | None = None
    ylim: Sequence[float] | None = None
    title: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From what a user wrote. Each message starts with the option's name."""
        known = [one.name for one in fields(cls)]
        for name in given.keys() - known:
            raise ValueError(f"{name} is an {validation.unknown('option', name, known)}")
        return cls(**{k: _READERS[k](k, x) for k, x in given.items() if x is not None})

    def check(self, settings: Sequence[Label], environments: Iterable[str]) -> None:
        """Raise if it names something that the experiment lacks."""
        agents = [*dict.fromkeys(one.group for one in settings)]
        axes = (x for one in settings for k in one.options for x in (k, f"{one.group}.{k}"))
        options = [*dict.fromkeys(axes)]
        for name in self.agents:
            if not any(is_named(name, one) for one in settings):
                raise ValueError(f"agents names an {validation.unknown('agent', name, agents)}")
        for name in self.labels.keys() - (known := {*agents, *environments}):
            if not any(is_named(name, one) for one in settings):
                raise ValueError(
                    f"labels names an {validation.unknown('label', name, sorted(known))}"
                )
        for own, names in ("tune", self.tune), ("show", self.show):
            for name in (name for name in names if name not in options):
                raise ValueError(f"{own} names an {validation.unknown('axis', name, options)}")
        for name in set(self.tune) & set(self.show):
            raise ValueError(f"show names {name!r}, and so does tune; keep it in one")


def report_options(document: Document) -> ReportOptions:
    """Those of an experiment file."""
    table = document.root.get("report", {})
    if not isinstance(table, dict):
        raise document.error(("report",), "expected a table; put its options under [report]")
    with document.blame(("report",) * bool(table)):
        return ReportOptions.of(table)


def is_among(axes: Collection[str], agent: str, option: str) -> bool:
    return option in axes or f"{agent}.{option}" in axes


def is_named(name: str, setting: Label) -> bool:
    """By its agent, alone or with some of its options in any order, as in `online (radius=0.1)`."""
    if name in (setting, setting.group):
        return True
    inside = name.removeprefix(f"{setting.group} (")
    own = {str(Label("", {k: x}))[2:-1].casefold() for k, x in setting.options.items()}
    return inside != name and set(re.split(r",\s*", inside.removesuffix(")").casefold())) <= own


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} has {value!r}; pass text, in quotes")
    require_text(name, value)
    return value


def _texts(name: str, value: Any) -> tuple[str, ...]:
    listed = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(dict.fromkeys(_text(name, one) for one in listed))


def _labels(name: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError(f'{name} is {value!r}; pass a table, such as {{ online = "Ours" }}')
    return {_text(name, old): _text(name, new) for old, new in value.items()}


def _width(name: str, value: Any) -> float:
    text = str(value).strip().lower()
    found = re.fullmatch(r"(\d+\.?\d*)\s*(in|cm|mm|pt|)", text)
    inches = float(found[1]) / _PER_INCH[found[2]] if found else WIDTHS.get(text, 0)
    if not _LEAST_INCHES <= inches <= _MOST_INCHES:
        raise ValueError(
            f"{name} is {value!r}; pass 'column', 'page', or {_LEAST_INCHES} to {_MOST_INCHES} "
            "inches, also in another unit such as '8.5cm' or '240pt'"
        )
    return inches


def _limits(name: str, value: Any) -> tuple[float, ...]:
    limits = validation.real_array(name, value)
    if limits.shape != (2,) or not np.isfinite(limits).all() or limits[0] >= limits[1]:
        raise ValueError(f"{name} is {value!r}; pass two numbers, the lower first")
    return tuple(limits.tolist())


_READERS: dict[str, Any] = {
    **dict.fromkeys(("agents", "tune", "show"), _texts),
    **dict.fromkeys(("xlim", "ylim"), _limits),
    "labels": _labels,
    "width": _width,
    "axes": lambda name, value: validation.choice(name, value, AXES),
    "title": _text,
}
