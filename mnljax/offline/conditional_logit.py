"""The conditional logit, fitted to each block of θ and each stage that has its own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mnljax.offline.maximising import Choices, maximum
from mnljax.offline.separation import separated
from mnljax.offline.span import norms, span_of

# A ridge that stops a separating direction once the outcomes it rules out are about this likely.
_NEGLIGIBLE = 1e-9


class Cells(NamedTuple):
    """n choices among U outcomes."""

    features: np.ndarray  # [n, U, b]
    offsets: np.ndarray  # [n, U], −∞ for a masked outcome
    counts: np.ndarray  # [n, U]


class Blocks(NamedTuple):
    """The fits of G blocks, in the user's coordinates."""

    theta: np.ndarray  # [G, b]
    covariance: np.ndarray  # [G, b, b]
    undetermined: np.ndarray  # [G, b]
    log_likelihood: np.ndarray  # [G]
    converged: np.ndarray  # [G]


def fit_blocks(cells: Cells, block: np.ndarray, axes: np.ndarray, ridge: float) -> Blocks:
    """Fit choices, each of which names its `block`.

    The user's θ is [G, b, b] `axes` times the θ that goes with these features.
    """
    groups, fits = zip(
        *(
            (own, fit_problems(choices, axes[own], ridge))
            for own, choices in _batches(cells, block, len(axes))
        ),
        strict=True,
    )
    order = np.argsort(np.concatenate(groups))
    return Blocks(*(np.concatenate(parts)[order] for parts in zip(*fits, strict=True)))


def _batches(cells: Cells, block: np.ndarray, blocks: int) -> Iterator[tuple[np.ndarray, Choices]]:
    """Blocks with about as many choices, padded to the same number with an empty choice."""
    order = np.argsort(block, kind="stable")
    tables = [np.concatenate([x[order], np.zeros((1, *x.shape[1:]))]) for x in cells]
    sizes = np.bincount(block, minlength=blocks)
    starts, classes = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
    for own in (np.flatnonzero(classes == x) for x in np.unique(classes)):
        places = np.arange(sizes[own].max(initial=1))
        chosen = np.where(places < sizes[own, None], starts[own, None] + places, -1)
        features, offsets, counts = (x[chosen].reshape(len(own), -1, *x.shape[2:]) for x in tables)
        yield own, Choices(features, offsets, counts, np.full(len(places), cells.counts.shape[1]))


def fit_problems(choices: Choices, axes: np.ndarray, ridge: float) -> Blocks:
    """Drop the outcomes that separation rules out, and fit the directions that the rest can see."""
    choices, rows = _against_the_commonest(choices)
    ruled_out = np.zeros(rows.shape[:2], bool) if ridge else separated(rows, choices.counts > 0)
    rows[ruled_out] = 0
    span = span_of(rows)
    rest = choices._replace(
        features=np.matmul(choices.features, span.directions * span.seen, out=rows),
        offsets=np.where(ruled_out, -np.inf, choices.offsets),
    )
    to_user, unit = axes @ span.directions, np.eye(axes.shape[-1])
    theta, spread, *verdict = maximum(rest, ridge**0.5 * to_user if ridge else unit * ~span.seen)
    estimate, undetermined = (to_user @ theta)[..., 0], span.undetermined(axes) & (not ridge)

    # So that θ still predicts well, go far along the separating directions, which move no others.
    if len(some := np.flatnonzero(ruled_out.any(axis=1))):
        further = choices._replace(
            features=choices.features @ (span.directions * ~span.seen) * ruled_out[..., None],
            offsets=choices.offsets + (choices.features @ (span.directions @ theta))[..., 0],
        )
        penalty = np.tile(_NEGLIGIBLE**0.5 * unit, (len(some), 1, 1))
        far = maximum(further.only(some), penalty).theta
        estimate[some] += (to_user[some] @ far)[..., 0] * undetermined[some]
    spread = to_user @ spread
    return Blocks(estimate, spread @ spread.mT, undetermined, *verdict)


def _against_the_commonest(choices: Choices) -> tuple[Choices, np.ndarray]:
    """With features less those of each choice's commonest outcome, and [G, rows, b] rows of them.

    A row favours that outcome, and is scaled by the size of the features that it was rounded with.
    """
    counts, places = choices.counts, np.arange(choices.counts.shape[1])
    leading = np.where(counts == choices.within(np.maximum, counts), places, len(places))
    commonest = np.minimum.reduceat(leading, choices.starts, axis=1)
    reference = choices.features[np.arange(len(counts))[:, None], commonest]
    features = choices.for_rows(reference)
    np.subtract(choices.features, features, out=features)
    features[choices.offsets == -np.inf] = 0
    sizes = norms(choices.features) + choices.for_rows(norms(reference))
    return choices._replace(features=features), features / -np.where(sizes > 0, sizes, 1)[..., None]
