"""Grids of settings, and the labels that remember them."""

import math
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, Self

import numpy as np

MOST_SETTINGS = 100_000
_LONGEST_NAME = 60  # at four bytes a character, it still fits in a file's name


class Label(str):
    """Text such as `online (radius=0.1)`, which knows its group and the options that vary."""

    group: str
    options: Mapping[str, Any]

    def __new__(cls, group: str, options: Mapping[str, Any] | None = None) -> Self:
        shown = ", ".join(f"{name}={_text(value)}" for name, value in (options or {}).items())
        label = super().__new__(cls, f"{group} ({shown})" if shown else group)
        label.group, label.options = group, options or {}
        for name in label.options:
            require_name("the option", name)
        require_text("the label", label)
        return label

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.group, self.options


def require_text(what: str, text: str) -> None:
    """Refuse now what netCDF would refuse once every run is played."""
    if found := re.search("[\0\ud800-\udfff]", text):
        raise ValueError(
            f"{what} {str(text)!r} has {found[0]!r}, which a results file cannot hold; remove it"
        )


def require_name(what: str, name: str) -> None:
    """For what names a variable in the results, or a file of a report."""
    plain = name.isprintable() and not {"/", "\\", " "} & set(name)
    if not (plain and 0 < len(name) <= _LONGEST_NAME):
        raise ValueError(
            f"{what} {name!r} cannot be a name in a results file; use 1 to {_LONGEST_NAME} "
            "printable characters, with no slash or space"
        )


def _text(value: Any) -> str:
    """1, 1.0 and 1e0 are one setting."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def grid(label: str, factory: Callable[..., Any], /, **options: Any) -> dict[str, Any]:
    """`factory` at every combination of the options that are lists, by label, for `sweep`.

    Any other option is passed as it is, so give an array as a tuple or a NumPy array. A grid may
    have up to 100,000 combinations.

    >>> list(grid("power", pow, base=[1, 2.5], exp=2))
    ['power (base=1)', 'power (base=2.5)']
    """
    axes, size = _axes(options), grid_size(options)
    if size > MOST_SETTINGS:
        raise ValueError(
            f"the grid over {', '.join(axes)} has more than {MOST_SETTINGS:,} combinations; "
            "list fewer values"
        )
    for name, values in axes.items():
        if not values or len(set(map(_text, values))) < len(values):
            shown = reprlib.repr(values)
            raise ValueError(f"{name} is {shown}; list at least one value, and each once")
    settings = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    labelled = {Label(label, setting): setting for setting in settings}
    if len(labelled) < size:
        raise ValueError(f"two combinations of {', '.join(axes)} have one label; change a value")
    return {own: factory(**options | setting) for own, setting in labelled.items()}


def grid_size(options: Mapping[str, Any]) -> int:
    return math.prod(map(len, _axes(options).values()))


def _axes(options: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: values for name, values in options.items() if isinstance(values, list)}


def coordinates(labels: Sequence[str], dim: str, group: str, prefix: str) -> dict[str, Any]:
    """For a grid: each label's group, and each option, NaN or empty where it does not vary."""
    for label in labels:
        require_text("the label", str(label))
    options = [getattr(label, "options", {}) for label in labels]
    if not any(options):
        return {}
    found: dict[str, Any] = {group: (dim, [str(getattr(x, "group", x)) for x in labels])}
    for name in dict.fromkeys(name for own in options for name in own):
        values = [own[name] for own in options if name in own]
        if all(map(_is_number, values)):
            found[prefix + name] = dim, [float(own.get(name, np.nan)) for own in options]
        else:
            found[prefix + name] = dim, [_text(own.get(name, "")) for own in options]
    return found


def _is_number(value: Any) -> bool:
    scalar = np.isscalar(value) or getattr(value, "shape", None) == ()
    return scalar and np.asarray(value).dtype.kind in "iuf"
