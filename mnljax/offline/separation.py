"""Separation: the outcomes that the likelihood would give a probability of exactly 0.

A row is the features of an outcome that happened, less those of a rival. The likelihood rises for
ever along a direction that leaves no row's margin negative and some positive. Rivals that also
happened are `tied`, and need a margin of 0. Every array has a first axis of independent problems.
"""

import numpy as np

from mnljax.offline.span import RESOLUTION, norms, span_of, triangle

_TIED_WEIGHT = 1e4  # holds ties at a margin of 0 in least squares
# The programme's box is this wide, so that the solver's tolerance is far below the features'.
_BOX = 1e3
_SAMPLED_ROWS = 2**14
_ROWS_PER_ROUND = 8  # for each coordinate


def separated(rows: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """[G, n], the rows that some such direction gives a positive margin. Rows are [G, n, b]."""
    found, todo = np.zeros(tied.shape, bool), np.arange(len(rows))
    if rows.shape[1] > 4 * _SAMPLED_ROWS:
        # More rows cannot free a direction that a few already hold on both sides.
        some = np.random.default_rng(0).integers(rows.shape[1], size=_SAMPLED_ROWS)
        few = rows[:, some]
        if span_of(few).seen.all() and not separated(few, tied[:, some]).any():
            return found
    # A long enough step along one direction outweighs the next, so rows once found can be dropped.
    rivals = (norms(rows) > 0) & ~tied
    while len(todo := todo[(rivals & ~found)[todo].any(axis=1)]):
        left = rows[todo]
        left[found[todo]] = 0
        margins = _margins(left, tied[todo])
        # Far smaller margins may be the tolerance's doing, and wait for a round of their own.
        clear = margins > np.maximum(margins.max(axis=1, keepdims=True) / 100, 8 * RESOLUTION)
        found[todo] |= clear
        todo = todo[clear.any(axis=1)]
    return found


def _margins(rows: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """[G, n], along a separating direction of length about 1, or 0 if there is none.

    Least squares settles most tables at once, and leaves the rest to a linear programme.
    """
    span = span_of(rows)
    rows = rows @ (span.directions * span.seen)
    weighted = rows * np.where(tied, _TIED_WEIGHT, 1)[..., None]
    root = triangle(weighted, np.eye(rows.shape[-1]) * ~span.seen)
    gain = (1.0 * ~tied[:, None] @ rows)[:, 0]
    fitted = np.linalg.solve(root.mT, gain[..., None])
    # The fit to margins of 1 has a norm of at least 1 if any direction separates.
    possible = np.linalg.norm(fitted, axis=(1, 2)) > 0.01
    direction = np.linalg.solve(root, fitted) * possible[:, None, None]
    direction /= np.where(possible, abs(direction).max(axis=(1, 2)), 1)[:, None, None]
    open_ = (_violations(rows, tied, direction) > RESOLUTION).any(axis=1)
    if open_.any():
        some = slice(None) if open_.all() else open_  # a slice makes no copy
        direction[some] = _furthest(
            rows[some], tied[some], gain[some], direction[some], span.seen[some, 0]
        )
    return (rows @ direction)[..., 0] * (abs(direction).max(axis=1) > 0.5)


def _violations(rows: np.ndarray, tied: np.ndarray, direction: np.ndarray) -> np.ndarray:
    margins = (rows @ direction)[..., 0]
    return np.where(tied, abs(margins), -margins)


def _furthest(
    rows: np.ndarray, tied: np.ndarray, gain: np.ndarray, guess: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """[G, b, 1], the point of the unit box with the most `gain` that violates no row.

    Few rows bind, so the programme is given only those that an earlier answer violated most.
    """
    direction, held = guess.copy(), np.zeros(tied.shape, bool)
    most = min(_ROWS_PER_ROUND * rows.shape[-1], rows.shape[1])
    while True:
        violations = np.where(held, 0, _violations(rows, tied, direction))
        # An answer uses all its slack, so rows like the held ones would come in one by one.
        if not (todo := (violations > 2 * RESOLUTION).any(axis=1)).any():
            return direction
        worst = np.argpartition(np.where(held, np.inf, -violations), most - 1)[:, :most]
        np.put_along_axis(held, worst, True, axis=1)
        owner, row = np.nonzero(held & todo[:, None])
        among = todo.cumsum()[owner] - 1
        direction[todo] = _programme(
            rows[owner, row], tied[owner, row], among, gain[todo], seen[todo]
        )


def _programme(
    rows: np.ndarray, tied: np.ndarray, owner: np.ndarray, gain: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """All the problems as one sparse programme, over [m, b] rows that each name their problem."""
    from scipy import optimize, sparse

    size = rows.shape[-1]
    columns = (size * owner[:, None] + np.arange(size)).ravel()
    starts = size * np.arange(len(owner) + 1)
    matrix = sparse.csr_array((rows.ravel(), columns, starts), (len(owner), gain.size))
    slack, box = RESOLUTION * _BOX, _BOX * seen.ravel()
    result = optimize.milp(
        -gain.ravel(),
        constraints=optimize.LinearConstraint(matrix, -slack, np.where(tied, slack, np.inf)),
        bounds=optimize.Bounds(-box, box),
    )
    if not result.success:
        raise RuntimeError(f"the test for separation failed ({result.message}); set regularization")
    return result.x.reshape(-1, size, 1) / _BOX
