"""Grids of settings, and the labels that remember them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, Self

import numpy as np


class Label(str):
    """Text such as `online (radius=0.1)`, which knows its group and the options that vary."""

    group: str
    options: Mapping[str, Any]

    def __new__(cls, group: str, options: Mapping[str, Any] | None = None) -> Self:
        shown = ", ".join(f"{name}={_text(value)}" for name, value in (options or {}).items())
        label = super().__new__(cls, f"{group} ({shown})" if shown else group)
        label.group, label.options = group, options or {}
        return label

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.group, self.options


def _text(value: Any) -> str:
    """1, 1.0 and 1e0 are one setting."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def grid(label: str, factory: Callable[..., Any], /, **options: Any) -> dict[str, Any]:
    """`factory` at every combination of the options that are lists, by label, for `sweep`.

    Any other option is passed as it is, so give an array as a tuple or a NumPy array.

    >>> list(grid("power", pow, base=[1, 2.5], exp=2))
    ['power (base=1)', 'power (base=2.5)']
    """
    axes = {name: values for name, values in options.items() if isinstance(values, list)}
    for name, values in axes.items():
        if not values or len(set(map(_text, values))) < len(values):
            raise ValueError(f"{name} is {values}; list at least one value, and each once")
    settings = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return {Label(label, setting): factory(**options | setting) for setting in settings}


def coordinates(labels: Sequence[str], dim: str, group: str, prefix: str) -> dict[str, Any]:
    """For a grid: each label's group, and each option, NaN or empty where it does not vary."""
    options = [getattr(label, "options", {}) for label in labels]
    if not any(options):
        return {}
    found: dict[str, Any] = {group: (dim, [str(getattr(x, "group", x)) for x in labels])}
    for name in dict.fromkeys(name for own in options for name in own):
        values = [own[name] for own in options if name in own]
        if all(np.ndim(x) == 0 and np.asarray(x).dtype.kind in "iuf" for x in values):
            found[prefix + name] = dim, [float(own.get(name, np.nan)) for own in options]
        else:
            found[prefix + name] = dim, [_text(own.get(name, "")) for own in options]
    return found
