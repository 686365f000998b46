"""The conditional logit of a table of choices."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax import validation
from mnljax.envs.importers.whitening import resolution_of
from mnljax.offline.choice_table import ChoiceSets, choice_sets, listed, real_column
from mnljax.offline.conditional_logit import fit_problems
from mnljax.offline.estimates import Fit, reported
from mnljax.offline.maximising import Choices
from mnljax.offline.span import span_of

if TYPE_CHECKING:
    import pandas as pd

_SAMPLED = 2**12  # so many differences tell a column's usual size


def fit_choices(
    table: "pd.DataFrame",
    chooser: Hashable | Sequence[Hashable] = "id",
    chosen: Hashable = "choice",
    features: Hashable | Sequence[Hashable] = (),
    *,
    regularization: Any = 0,
) -> Fit:
    """The conditional logit: a chooser picks a row with probability ∝ exp(features·θ).

    Args:
        table: a pandas table with a row for each alternative that each chooser had, in any order.
        chooser: the column of ids, of any type, or several columns that together make an id.
        chosen: the column that marks one row of each chooser, by 1/0, true/false or yes/no.
        features: columns of numbers, in any units. θ follows their order.
        regularization: as in `fit`.
    """
    import pandas as pd

    if not isinstance(table, pd.DataFrame) or table.empty:
        what = "empty" if isinstance(table, pd.DataFrame) else f"a {type(table).__name__}"
        raise ValueError(
            f"table is {what}; pass a pandas.DataFrame with a row for each alternative"
        )
    ridge = validation.number("regularization", regularization, zero=True)
    names = listed("features", features)
    sets = choice_sets(table, listed("chooser", chooser), chosen)
    rows, axes = _whitened([real_column(table, "features", name) for name in names], sets)
    counts = 1.0 * sets.chosen[None]
    blocks = fit_problems(Choices(rows[None], 0 * counts, counts, sets.sizes), axes[None], ridge)
    return reported(blocks, np.arange(len(names))[None], (len(names),), len(sets.sizes), names)


def _whitened(columns: Sequence[np.ndarray], sets: ChoiceSets) -> tuple[np.ndarray, np.ndarray]:
    """Each row's features less the chosen row's, times the [d, d] axes that come with them."""
    differences, errors = np.empty((len(columns), len(sets.order))), np.zeros(len(sets.order))
    scales, picked = np.ones(len(columns)), np.flatnonzero(sets.chosen)
    for place, (column, own) in enumerate(zip(columns, differences, strict=True)):
        values = column.take(sets.order).astype(float, copy=False)
        np.subtract(values, values[picked].repeat(sets.sizes), out=own)
        rounding = 2 * resolution_of(column) * (abs(values) + abs(own))
        varies = abs(own) > rounding
        if len(moved := own[varies]):  # a median, so that one huge entry does not hide the rest
            scales[place] = np.median(abs(moved[:: len(moved) // _SAMPLED + 1]))
        own *= varies / scales[place]
        errors += rounding * varies / scales[place]
    span = span_of((differences / np.where(errors > 0, errors, 1)).T[None], resolution=1)
    strengths, seen = span.strengths[0], span.seen[0, 0]
    lengths = strengths[0] / strengths[seen] if seen.any() else np.ones(0)
    axes = span.directions[0] * np.append(lengths, [lengths.max(initial=1)] * (~seen).sum())
    return differences.T @ (axes * seen), axes / scales[:, None]
