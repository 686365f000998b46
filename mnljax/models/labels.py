"""The user's own names for states, actions and features."""

import numbers
import re
import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from mnljax import validation
from mnljax.pytree import Inert

Names = tuple[Hashable, ...]


@dataclass(frozen=True, repr=False)
class Labels(Inert):
    """`model.labels`: what each index of `states`, `actions` and `features` stands for, or None."""

    states: Names | None = None
    actions: Names | None = None
    features: Names | None = None
    # The states that are met only after the last step, so that their outcomes were never asked for.
    unexplored: tuple[int, ...] = ()
    # Builds the problem again with no horizon, from a θ and a bound.
    explore_all: Callable | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        shown = (f"{name}={reprlib.repr(getattr(self, name))}" for name in _KINDS)
        return f"Labels({', '.join(shown)})"

    def __hash__(self) -> int:
        return hash((len(self.states or ()), self.actions, self.features))

    def __reduce__(self) -> Any:
        """Without the user's function, which may not pickle."""
        return Labels, (self.states, self.actions, self.features, self.unexplored)

    def shown(self, kind: str, index: Any) -> str:
        """For a message."""
        names = getattr(self, kind)
        return str(index) if names is None else repr(names[index])

    @cached_property
    def resemble_indices(self) -> set[str]:
        """The kinds in which a number may be a label or the index of another."""
        own = {kind: getattr(self, kind) for kind in self._numeric}
        return {kind for kind, names in own.items() if names != tuple(range(len(names)))}

    def numbered(self, kind: str, name: str, column: Any) -> Any:
        """A column of labels, or a list of lists of them, as indices.

        JAX arrays hold indices already, and so do numbers where no label is one.
        """
        names = getattr(self, kind)
        if names is None or column is None or isinstance(column, jax.Array):
            return column
        may_be_indices = kind not in self._numeric
        if may_be_indices and getattr(column, "dtype", np.dtype(object)).kind in "biuf":
            return column
        cells, places = _cells(name, column), self._places[kind]
        flat = cells.ravel().tolist()
        if flat and isinstance(flat[0], jax.Array):
            return column
        if may_be_indices and all(
            _is_number(x) or (str(x).isdigit() and x not in places) for x in flat
        ):
            return column
        found = np.array([_place(places, x) for x in flat], int).reshape(cells.shape)
        for at in np.argwhere(found < 0)[:1]:
            where = "row {}" if len(at) == 1 else "episode {}, step {}"
            raise ValueError(
                f"{where.format(*at)}: {name} is {cells[*at]!r}, which is none of the model's "
                f"{kind}, {reprlib.repr(names)}; correct it, or let the model reach it"
            )
        return found

    def require_same(self, other: Labels, these: str, kinds: Sequence[str] = ()) -> None:
        """Raise unless an index means the same in both, wherever both say what it means."""
        for kind in kinds or _KINDS:
            mine, theirs = getattr(self, kind), getattr(other, kind)
            for first, second in zip(mine or (), theirs or (), strict=False):
                if first != second:
                    raise ValueError(
                        f"{these} have different {kind}: one has {first!r} where the other has "
                        f"{second!r}; give both the same, in the same order"
                    )

    @cached_property
    def _numeric(self) -> set[str]:
        """The kinds of which some label is a number."""
        return {kind for kind in _KINDS[:2] if any(map(_is_number, getattr(self, kind) or ()))}

    @cached_property
    def _places(self) -> dict[str, dict[Hashable, int]]:
        """A label is also known by its text, which is what comes back from a CSV file."""
        found = {}
        for kind in _KINDS[:2]:
            exact = {label: place for place, label in enumerate(getattr(self, kind) or ())}
            texts = {as_text(label): place for label, place in exact.items()}
            found[kind] = (texts if len(texts) == len(exact) else {}) | exact
        return found


_KINDS = "states", "actions", "features"
NO_LABELS = Labels()


def labels_of(model: Any) -> Labels:
    return getattr(model, "labels", NO_LABELS)


def as_text(label: Hashable) -> str:
    """The same in every process, although a set's order is not."""
    return re.sub(r"(?<=\{)[^{}]*(?=\})", lambda x: ", ".join(sorted(x[0].split(", "))), str(label))


def coefficient_names(names: Names | None, dim: int) -> list[Hashable]:
    return list(names or (f"theta[{place}]" for place in range(dim)))


def named_theta(theta: Any) -> tuple[Names | None, Any]:
    """The names that come with a `Fit`, a dict or a pandas Series, and the values."""
    if isinstance(theta, Mapping):
        return tuple(theta), list(theta.values())
    if hasattr(theta, "iloc") and theta.ndim == 1 and theta.index.dtype.kind == "O":
        return tuple(theta.index), theta.to_numpy()
    return getattr(theta, "names", None), theta


def places_in(own: Names | None, names: Names | None) -> list[int] | slice:
    """Where each of a model's `own` features is among these, or in its place if either is None."""
    if own is None or names is None:
        return slice(None)
    if set(own) != set(names):
        raise ValueError(
            f"the model's features are {list(own)}, but θ's are {list(names)}; use the same names"
        )
    return list(map(names.index, own))


def in_order(features: Names | None, theta: Any) -> Any:
    """θ's values, in the order of the model's features."""
    names, values = named_theta(theta)
    return (
        validation.real_array("theta", values)[..., places_in(features, names)] if names else values
    )


def by_name(name: str, table: Any, theta: Any) -> tuple[Any, Any, Names | None]:
    """A table of features, θ's values, and their names. Those of θ pick the table's columns."""
    names, values = named_theta(theta)
    if not hasattr(table, "columns") or table.columns.dtype.kind != "O":
        return table, values, names
    if names is None or (hasattr(theta, "iloc") and not set(names) & set(table.columns)):
        return table.astype(float), values, tuple(table.columns)
    for missing in (own for own in names if own not in table.columns):
        raise ValueError(
            f"in {name}, theta names an {validation.unknown('column', missing, table)}"
        )
    return table[list(names)].astype(float), values, names


def _is_number(label: object) -> bool:
    return isinstance(label, numbers.Number | np.bool_)


def _place(places: dict[Hashable, int], label: Any) -> int:
    try:
        found = places.get(label, -1)
    except TypeError:
        return -1
    if found < 0 and isinstance(label, str):
        return places.get(as_text(label), -1)
    is_blank = found < 0 and isinstance(label, float) and label != label  # how pandas keeps None
    return places.get(None, -1) if is_blank else found


def _is_row(cell: object) -> bool:
    return isinstance(cell, list) or getattr(cell, "ndim", 0) > 0


def _cells(name: str, column: Any) -> np.ndarray:
    """An array of objects, in which a tuple is one label."""
    if not isinstance(column, list | tuple):
        return np.atleast_1d(np.asarray(column, object))
    if not (column and _is_row(column[0])):
        return np.fromiter(column, object, len(column))
    if len(set(map(len, column))) > 1:
        raise ValueError(f"{name} has rows of unequal length; pass one column, with stages")
    return np.stack([_cells(name, row) for row in column])
