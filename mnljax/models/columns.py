"""The columns of a log as users hold them: rows or episodes, in arrays, lists or pandas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mnljax.models.linear_gaussian import LinearGaussianModel


class Rows(NamedTuple):
    """One transition to a row. A column that was not logged is None."""

    stages: Any
    states: Any
    actions: Any
    outcomes: Any
    next_states: Any
    rewards: Any


# (is each row valid, the message for a row that is not) -> raises for the first such row
Refuse = Callable[[np.ndarray, Callable[[int], str]], None]


def numbers(name: str, column: Any) -> Any:
    """Floats, with NaN for whatever is missing or no number."""
    if column is None:
        return None
    try:
        array = column if np.ma.isMaskedArray(column) else np.asarray(column)
        if array.dtype == object and array.size and np.ndim(array.flat[0]):
            array = np.array(array.tolist())
    except ValueError:
        raise ValueError(
            f"{name} has rows of unequal length; pass one column, with stages"
        ) from None
    if array.dtype.kind not in "biuf":
        import pandas as pd

        array = pd.to_numeric(array.astype(object).ravel(), errors="coerce").reshape(array.shape)
    return np.ma.filled(array.astype(float), np.nan)


def flat_rows(model: Any, columns: Rows, kept: Any = None) -> tuple[Rows, Refuse, bool]:
    """Finite columns of one length, a way to refuse a row by the index that the user knows it by,
    and whether they were episodes. `kept` picks some steps of episodes."""
    columns = Rows(*map(numbers, Rows._fields, columns))
    widths: dict[str, tuple[int, ...]] = {}
    if isinstance(model, LinearGaussianModel):
        widths = dict.fromkeys(("states", "next_states"), (model.state_dim,))
        widths["actions"], columns = (model.action_dim,), columns._replace(outcomes=None)
    shape = columns.actions.shape[: columns.actions.ndim - bool(widths)]
    if len(shape) not in (1, 2) or 0 in shape:
        last = f", {model.action_dim}" if widths else ""
        raise ValueError(
            f"actions has shape {columns.actions.shape}; pass [n{last}] or [K, L{last}]"
        )
    if len(shape) == 2:
        columns = _with_steps(model, columns, shape)
    for name, column in columns._asdict().items():
        if column is not None and column.shape != (wanted := (*shape, *widths.get(name, ()))):
            raise ValueError(f"{name} has shape {column.shape}; to match actions, pass {wanted}")
    if columns.outcomes is None and columns.next_states is None:
        raise ValueError(
            f"pass next_states{'' if widths else ' or outcomes'}, to say what happened"
        )
    if kept is not None and kept.shape != shape:
        raise ValueError(f"observed has shape {kept.shape}; to match actions, pass {shape}")
    chosen = slice(None) if kept is None else np.flatnonzero(kept)

    def refuse(valid: np.ndarray, problem: Callable[[int], str]) -> None:
        if not valid.all():
            row = int(np.argmin(valid))
            place = np.unravel_index(np.arange(np.prod(shape))[chosen][row], shape)
            where = "row {}" if len(shape) == 1 else "episode {}, step {}"
            raise ValueError(f"{where.format(*place)}: {problem(row)}")

    rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(shape) :])[chosen], columns)
    for name, column in rows._asdict().items():
        if column is not None:
            message = f"{name} is missing or no finite number; drop it, fill it or number its label"
            refuse(np.isfinite(column).all(axis=tuple(range(1, column.ndim))), message.format)
    return rows, refuse, len(shape) == 2


def _with_steps(model: Any, columns: Rows, shape: tuple[int, ...]) -> Rows:
    """Episodes, with their stages and next states."""
    episodes, steps = shape
    if steps > model.horizon:
        raise ValueError(f"episodes have {steps} steps, but the horizon is {model.horizon}")
    if columns.states.shape[:2] == (episodes, steps + 1) and columns.next_states is None:
        columns = columns._replace(states=columns.states[:, :-1], next_states=columns.states[:, 1:])
    elif steps == 1 < model.horizon and columns.stages is None:
        raise ValueError(
            f"actions has shape {shape}: rows, or episodes of one step? Drop that axis"
        )
    return columns._replace(stages=np.indices(shape)[1]) if columns.stages is None else columns
