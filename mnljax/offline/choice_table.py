"""Reading a table of choices in long format: a row for each alternative that a chooser had."""

import numbers
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from mnljax import validation

if TYPE_CHECKING:
    import pandas as pd

_YES, _NO = ("1", "1.0", "true", "t", "yes", "y"), ("0", "0.0", "false", "f", "no", "n")
_ANSWERS = dict.fromkeys(_YES, 1) | dict.fromkeys(_NO, 0)


class ChoiceSets(NamedTuple):
    """Each chooser's rows lie together."""

    order: np.ndarray  # [rows], their places in the table
    sizes: np.ndarray  # [choosers]
    chosen: np.ndarray  # [rows], true once for each chooser


def listed(what: str, names: Any) -> list[Hashable]:
    """One column's name, or several."""
    if isinstance(names, set | frozenset):
        raise ValueError(f"{what} is a set, which has no order; pass a list of columns")
    found = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    if not found:
        raise ValueError(f"{what} is empty; name at least one column")
    for name in (name for place, name in enumerate(found) if name in found[:place]):
        raise ValueError(f"{what} names the column {name!r} twice; list it once")
    return found


def choice_sets(table: "pd.DataFrame", chooser: Sequence[Hashable], chosen: Hashable) -> ChoiceSets:
    ids = [_column(table, "chooser", name) for name in chooser]
    codes, picked = _numbered(ids), _flags(_column(table, "chosen", chosen))
    times = np.bincount(codes, picked)
    if len(wrong := np.flatnonzero(times != 1)):
        own = codes == wrong[0]
        who = ", ".join(f"{x.name} = {x.iloc[[own.argmax()]].tolist()[0]!r}" for x in ids)
        more = f" ({len(wrong):,} choosers have none or several)" * (len(wrong) > 1)
        if times[wrong[0]]:
            raise ValueError(
                f"{_rows(ids[0], own & picked)}: the chooser {who} has {times[wrong[0]]:.0f} "
                f"choices in column {chosen!r}{more}; keep one, or if these are separate "
                "occasions, list the columns that tell them apart as chooser"
            )
        raise ValueError(
            f"{_rows(ids[0], own)}: the chooser {who} has no choice in column {chosen!r}{more}; "
            "mark one row, or add a row of zeros for choosing nothing"
        )
    order = np.argsort(codes * len(codes) + np.arange(len(codes)))  # stable, by the faster sort
    return ChoiceSets(order, np.bincount(codes), picked[order])


def real_column(table: "pd.DataFrame", what: str, name: Hashable) -> np.ndarray:
    """Finite numbers, which stay float32 if they are."""
    import pandas as pd

    column = _column(table, what, name)
    _require_present(column, column.isna().to_numpy())
    if column.dtype.kind not in "biuf":
        is_number = (isinstance(x, numbers.Number | np.bool_) for x in column)
        if column.dtype != object or not all(is_number):
            words = pd.to_numeric(column.astype(str), errors="coerce").isna().to_numpy()
            kind = "dates or times" if column.dtype.kind in "mM" else "text or categories"
            fix = "convert it with pandas.to_numeric, or make indicators with pandas.get_dummies"
            _refuse(column, words if words.any() else ~words, f"so it holds {kind}; {fix}")
    values = column.to_numpy(np.float32 if str(column.dtype).lower() == "float32" else float)
    if not np.isfinite(values).all():
        _refuse(column, ~np.isfinite(values), "which is not finite; correct it or drop the row")
    return values


def _column(table: "pd.DataFrame", what: str, name: Any) -> "pd.Series":
    """A level of the index serves too."""
    if name not in table.columns and name in table.index.names and name is not None:
        return table.index.get_level_values(name).to_series(table.index)
    if name not in table.columns:
        known = [*table.columns, *filter(None, table.index.names)]
        raise ValueError(f"{what} names an {validation.unknown('column', name, known)}")
    if (column := table[name]).ndim > 1:
        raise ValueError(f"the table has several columns called {name!r}; keep one")
    return column


def _numbered(ids: Sequence["pd.Series"]) -> np.ndarray:
    """A number from 0 for each combination of ids, in the order in which they first come."""
    import pandas as pd

    found = None
    for column in ids:
        codes, distinct = pd.factorize(column)
        _require_present(column, codes < 0)
        found = codes if found is None else pd.factorize(found * len(distinct) + codes)[0]
    return np.asarray(found)


def _flags(column: "pd.Series") -> np.ndarray:
    codes, distinct = column.factorize()
    _require_present(column, codes < 0)
    read = np.array([_ANSWERS.get(str(x).strip().lower(), -1) for x in distinct])[codes]
    if (read < 0).any():
        _refuse(column, read < 0, "but must say if that row was chosen; write 1/0 or true/false")
    return read == 1


def _require_present(column: "pd.Series", missing: np.ndarray) -> None:
    if missing.any():
        raise ValueError(
            f"{_rows(column, missing)}: column {column.name!r} has a missing value; "
            "fill it, or drop all the rows of that chooser"
        )


def _refuse(column: "pd.Series", wrong: np.ndarray, why: str) -> NoReturn:
    first = np.arange(len(wrong)) == wrong.argmax()
    value = column[first].tolist()[0]
    raise ValueError(f"{_rows(column, first)}: column {column.name!r} has {value!r}, {why}")


def _rows(column: "pd.Series", some: np.ndarray) -> str:
    """By their labels in the index, which is how a shuffled or filtered table prints."""
    places = np.flatnonzero(some)
    shown = places[:4].tolist() if column.index.has_duplicates else column.index[places[:4]]
    text = ", ".join(map(str, shown)) + f" and {len(places) - 4:,} more" * (len(places) > 4)
    counted = " (counted from 0)" * column.index.has_duplicates
    return f"row{'s' * (len(places) > 1)} {text}{counted}"
