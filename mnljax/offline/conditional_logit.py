"""The conditional logit, fitted to each block of θ and each stage that has its own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mnljax.offline.maximising import Choices, maximum
from mnljax.offline.separation import separated
from mnljax.offline.span import normalised, span_of

# A ridge that stops a separating direction once the outcomes it rules out are about this likely.
_NEGLIGIBLE = 1e-9


class Blocks(NamedTuple):
    """The fits of G blocks, in the user's coordinates."""

    theta: np.ndarray  # [G, b]
    covariance: np.ndarray  # [G, b, b]
    undetermined: np.ndarray  # [G, b]
    log_likelihood: np.ndarray  # [G]
    converged: np.ndarray  # [G]


def fit_blocks(cells: Choices, block: np.ndarray, axes: np.ndarray, ridge: float) -> Blocks:
    """Fit a list of choices, whose arrays have no axis of problems: each names its `block`.

    The user's θ is [G, b, b] `axes` times the θ that goes with these features.
    """
    groups, fits = zip(
        *(
            (own, _fit(choices, axes[own], ridge))
            for own, choices in _batches(cells, block, len(axes))
        ),
        strict=True,
    )
    order = np.argsort(np.concatenate(groups))
    return Blocks(*(np.concatenate(parts)[order] for parts in zip(*fits, strict=True)))


def _batches(
    cells: Choices, block: np.ndarray, blocks: int
) -> Iterator[tuple[np.ndarray, Choices]]:
    """Blocks with about as many choices, padded to the same number with an empty choice."""
    empty = Choices(*(np.zeros((1, *x.shape[1:])) for x in cells))
    order = np.argsort(block, kind="stable")
    cells = Choices(*(np.concatenate([x[order], y]) for x, y in zip(cells, empty, strict=True)))
    sizes = np.bincount(block, minlength=blocks)
    starts, classes = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
    for own in (np.flatnonzero(classes == x) for x in np.unique(classes)):
        places = np.arange(sizes[own].max(initial=1))
        yield own, cells.only(np.where(places < sizes[own, None], starts[own, None] + places, -1))


def _fit(choices: Choices, axes: np.ndarray, ridge: float) -> Blocks:
    """Drop the outcomes that separation rules out, and fit the directions that the rest can see."""
    choices, rows = _against_the_commonest(choices)
    ruled_out = np.zeros(rows.shape[:2], bool)
    if not ridge:
        ruled_out = separated(rows, (choices.counts > 0).reshape(ruled_out.shape))
    span = span_of(rows * ~ruled_out[..., None])
    ruled_out = ruled_out.reshape(choices.counts.shape)
    offsets = np.where(ruled_out, -np.inf, choices.offsets)
    rest = Choices(choices.times(span.directions * span.seen), offsets, choices.counts)
    to_user, unit = axes @ span.directions, np.eye(axes.shape[-1])
    theta, spread, converged = maximum(rest, ridge**0.5 * to_user if ridge else unit * ~span.seen)
    estimate, undetermined = (to_user @ theta)[..., 0], span.undetermined(axes) & (not ridge)

    # So that θ still predicts well, go far along the separating directions, which move no others.
    if len(some := np.flatnonzero(ruled_out.any(axis=(1, 2)))):
        logits = choices.offsets + choices.times(span.directions @ theta)[..., 0]
        features = choices.times(span.directions * ~span.seen) * ruled_out[..., None]
        penalty = np.tile(_NEGLIGIBLE**0.5 * unit, (len(some), 1, 1))
        far = maximum(Choices(features, logits, choices.counts).only(some), penalty).theta
        estimate[some] += (to_user[some] @ far)[..., 0] * undetermined[some]
    spread = to_user @ spread
    return Blocks(estimate, spread @ spread.mT, undetermined, rest.log_likelihood(theta), converged)


def _against_the_commonest(choices: Choices) -> tuple[Choices, np.ndarray]:
    """With features less those of each choice's commonest outcome, and [G, n·U, b] rows of them.

    A row favours that outcome, and is scaled by the size of the features that it was rounded with.
    """
    commonest = choices.counts.argmax(axis=-1)[..., None, None]
    reference = np.take_along_axis(choices.features, commonest, axis=2)
    features = (choices.features - reference) * (choices.offsets > -np.inf)[..., None]
    rows = normalised(-features, abs(choices.features) + abs(reference))
    return choices._replace(features=features), rows.reshape(len(rows), -1, rows.shape[-1])
