"""The columns of a log as users hold them: rows or episodes, in arrays, lists or pandas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mnljax.models.labels import NO_LABELS, Labels, labels_of
from mnljax.validation import ROUNDING

LOGGED_PRECISION = 0.01  # of a reward, as a share of the rewards' span
LABELLED = {"states": "states", "actions": "actions", "next_states": "states"}
_RESULTS = {"outcomes": "outcome", "next_states": "next state"}


class Rows(NamedTuple):
    """One transition to a row. A column that was not logged is None."""

    stages: Any
    states: Any
    actions: Any
    outcomes: Any
    next_states: Any
    rewards: Any


class Log(NamedTuple):
    """Rows, and the indices that the user knows them by."""

    rows: Rows
    shape: tuple[int, ...]  # as given: [n] rows, or [K, L] episodes
    kept: slice | np.ndarray  # which of those these are
    labels: Labels = NO_LABELS

    def shown(self, name: str, row: int) -> str:
        """An entry of a column of indices, as the user calls it."""
        index = getattr(self.rows, name)[row]
        return self.labels.shown(LABELLED[name], index) if name in LABELLED else str(index)

    def require(self, valid: np.ndarray, problem: Callable[[int], str]) -> None:
        """Raise for the first row that is not valid."""
        if not valid.all():
            row = int(np.argmin(valid))
            place = np.unravel_index(np.arange(np.prod(self.shape))[self.kept][row], self.shape)
            where = "row {}" if len(place) == 1 else "episode {}, step {}"
            raise ValueError(f"{where.format(*place)}: {problem(row)}")

    def require_possible(self, valid: np.ndarray) -> None:
        def impossible(i: int) -> str:
            told = (x for x in _RESULTS if getattr(self.rows, x) is not None)
            result = " with ".join(f"{_RESULTS[x]} {self.shown(x, i)}" for x in told)
            return (
                f"the model calls {result} impossible after action {self.shown('actions', i)} in "
                f"state {self.shown('states', i)}; correct the row, or give the model that outcome"
            )

        self.require(valid, impossible)

    def require_rewards(self, known: np.ndarray, unit: Any) -> None:
        """Any that were logged must be the `known` ones, to the few digits that a log may keep."""
        if (given := self.rows.rewards) is not None:
            self.require(
                abs(given - known) <= LOGGED_PRECISION * unit + ROUNDING * abs(known),
                lambda i: (
                    f"rewards is {given[i]:g}, but the model pays {known[i]:g} there; correct one "
                    "of them, leave rewards out, or learn them with mnljax.envs.unknown_rewards"
                ),
            )

    def indexed(self, **stops: int) -> Log:
        """With these columns as integers, each under its stop."""

        def index(name: str, stop: int) -> np.ndarray | None:
            if (x := getattr(self.rows, name)) is None:
                return None
            fix = f"use a whole number from 0 to {stop - 1}"
            self.require(
                (x >= 0) & (x < stop) & (x % 1 == 0), lambda i: f"{name} is {x[i]:g}; {fix}"
            )
            return x.astype(np.int32)

        return self._replace(rows=self.rows._replace(**{k: index(k, n) for k, n in stops.items()}))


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


def read_log(model: Any, columns: Rows, kept: Any = None) -> Log:
    """Finite columns of one length, with stages. `kept` picks some steps of episodes."""
    columns, widths = Rows(*map(numbers, Rows._fields, columns)), model.step_shapes
    if widths:  # a continuous outcome is the next state
        columns = columns._replace(outcomes=None)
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

    rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(shape) :])[chosen], columns)
    log = Log(rows, shape, chosen, labels_of(model))
    for name, column in rows._asdict().items():
        if column is not None:
            message = f"{name} is missing or no finite number; drop it, fill it or number its label"
            log.require(np.isfinite(column).all(axis=tuple(range(1, column.ndim))), message.format)
    if rows.stages is None and not model.stationary:
        raise ValueError("this model's stages differ; pass stages, the step of each row")
    stages = np.arange(len(rows.states)) % model.horizon if rows.stages is None else rows.stages
    return log._replace(rows=rows._replace(stages=stages)).indexed(stages=model.horizon)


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
