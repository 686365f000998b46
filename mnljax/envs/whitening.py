"""Coordinates for the features that do not depend on how the user wrote them.

Features are centred and whitened here, in float64 unless they are traced, and only then rounded.
Arrays have a row for each stage and pair: features are [n, U, b].
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mnljax.precision import constant, on_host
from mnljax.validation import array_module, is_traced

# A pair whose variance is this many times the median's has no say in the coordinates.
_OUTLYING = 4


class Rows(NamedTuple):
    features: Any  # [n, U, b]
    exists: Any  # [n, U]
    block: Any  # [n]
    real: Any  # [G, b], false for padding

    def centred(self, features: Any) -> Any:
        """Scaled so that a pair's Gram matrix is its covariance, with all outcomes as likely."""
        even = (self.exists / self.exists.sum(-1, keepdims=True))[..., None]
        return (features - (even * features).sum(-2, keepdims=True)) * even**0.5

    def own(self, blocks: Any) -> Any:
        return blocks if len(blocks) == 1 else blocks[self.block]

    def summed(self, values: Any) -> Any:
        """[n, ...] values, added up over the rows of each block."""
        if len(self.real) == 1:
            return values.sum(axis=0)[None]
        sums = np.zeros((len(self.real), *values.shape[1:]))
        np.add.at(sums, self.block, values)
        return sums

    def times(self, features: Any, matrices: Any) -> Any:
        """Each row's features times its block's matrix."""
        if len(matrices) > 1:
            return features @ matrices[self.block]
        return (features.reshape(-1, features.shape[-1]) @ matrices[0]).reshape(features.shape)

    def gram(self, features: Any, weights: Any = None) -> Any:
        """[G, b, b], Σ weight·φφᵀ."""
        weighted = features if weights is None else weights[:, None, None] * features
        if len(self.real) > 1:
            return self.summed(weighted.mT @ features)
        size = features.shape[-1]
        return (weighted.reshape(-1, size).T @ features.reshape(-1, size))[None]


class Whitened(NamedTuple):
    features: Any  # [n, U, b], less those of a central outcome
    origins: Any  # [n, b], the features of that outcome
    rotation: Any  # [G, b, b]
    lengths: Any  # [G, b]
    live: Any  # [G, b]
    spread: Any  # [G, b, b], the precision under which a typical pair's logits have variance 1


@on_host
def whitened(rows: Rows, resolution: Any) -> Whitened:
    """`resolution` is the relative rounding error that the features may already have."""
    xp = array_module(rows)
    centred = rows.centred(rows.features)
    factor, white = _factorised(rows, constant(centred), resolution)
    kept, alone = _ordinary(rows, white)
    variances, directions = _eigen(rows.gram(white, kept))
    factor = factor @ (directions * xp.sqrt(xp.maximum(variances, 0))[:, None])
    rank = xp.rint(rows.summed((white**2).sum((1, 2))))
    live = np.arange(rows.real.shape[1]) < rank[:, None]
    rotation, sizes = _principal_axes(factor, rows.real)

    # A typical pair gets a variance near 1. An idle axis gets the longest length of its block.
    lengths = xp.where(live, 1 / xp.where(live, sizes, 1), 0)
    lengths = lengths / xp.sqrt(_median(_sizes(rows.times(centred, rotation * lengths[:, None]))))
    lengths = xp.where(live, lengths, xp.where(rank > 0, lengths.max(-1), 1)[:, None])
    lengths = constant(2 ** xp.rint(xp.log2(lengths)))
    axes, varying = rotation * lengths[:, None], rows.own(live)[:, None]

    # The mean would let one far outcome cost the others their digits.
    stored = rows.times(centred, axes) * varying
    distances = xp.where(rows.exists, (stored**2).sum(-1), np.inf)
    origins = xp.take_along_axis(rows.features, distances.argmin(-1)[:, None, None], 1)
    features = rows.times((rows.features - origins) * rows.exists[..., None], axes)
    return Whitened(
        features * varying,
        rows.times(origins, axes)[:, 0],
        rotation,
        lengths,
        live,
        _spread(rows, stored, kept, alone, live),
    )


def _sizes(features: Any) -> Any:
    return (features**2).sum((1, 2))


def _median(values: Any) -> Any:
    """Of those above 0, or else 1."""
    xp = array_module(values)
    count = (values > 0).sum()
    middle = xp.argsort(constant(values))[len(values) - 1 - count // 2]
    return xp.where(count > 0, values[middle], 1)


def _least_eigenvalue(matrices: Any) -> float:
    """What rounding leaves of a zero eigenvalue, beside ones near 1."""
    return 16 * matrices.shape[-1] * float(np.finfo(matrices.dtype).eps)


def _is_diagonal(matrices: Any) -> Any:
    roots = np.sqrt(abs(np.diagonal(matrices, 0, -2, -1)))
    small = abs(matrices) <= 1e-13 * roots[:, None] * roots[..., None]
    return (small | np.eye(matrices.shape[-1], dtype=bool)).all()


def _eigen(matrices: Any) -> tuple[Any, Any]:
    """Thousands of tabular blocks are diagonal already, and skip the work."""
    if not is_traced(matrices) and _is_diagonal(matrices):
        unit = np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape)
        return np.diagonal(matrices, 0, -2, -1), unit
    return array_module(matrices).linalg.eigh(matrices)


def _factorised(rows: Rows, centred: Any, resolution: Any) -> tuple[Any, Any]:
    """F and z with centred = z·Fᵀ and Σzzᵀ = I, but for variation within the input's rounding."""
    xp, size = array_module(centred), centred.shape[-1]
    raw = constant(rows.features) / xp.sqrt(rows.exists.sum(-1))[:, None, None]
    peaks = abs(raw).max((0, 1))
    peaks = xp.where(peaks > 0, peaks, 1)
    columns = peaks * xp.sqrt(rows.summed(((raw / peaks) ** 2).sum(axis=1)))
    columns = xp.where(columns > 0, columns, 1)
    white, factor = centred / rows.own(columns)[:, None], xp.eye(size)
    # A Gram matrix squares the condition number, so each pass resolves half of the digits.
    for _ in range(2):
        variances, directions = _eigen(rows.gram(white))
        floor = _least_eigenvalue(white)
        roots = xp.sqrt(xp.maximum(variances, floor))[:, None]
        white, factor = rows.times(white, directions / roots), factor @ (directions * roots)
    variances, directions = _eigen(rows.gram(white))
    varies = variances > 0.5
    white, factor = (
        rows.times(white, directions * varies[:, None]),
        factor @ (directions * varies[:, None]),
    )
    if is_traced(factor) or not _is_diagonal(factor.mT @ factor):
        directions = xp.linalg.svd(factor)[2]
        white, factor = rows.times(white, directions.mT), factor @ directions.mT
    varies = (xp.linalg.norm(factor, axis=1) > 2 * size**0.5 * resolution)[:, None]
    return columns[..., None] * factor * varies, white * rows.own(varies)


def _ordinary(rows: Rows, white: Any) -> tuple[Any, Any]:
    """The pairs that are no outliers, and those that vary in a direction where none of these do."""
    xp, leverages = array_module(white), _sizes(white)
    variances, directions = _eigen(rows.gram(white, leverages <= _OUTLYING * _median(leverages)))
    energies = (rows.times(white, directions) ** 2).sum(axis=1)
    covered = rows.own(variances > _least_eigenvalue(white))
    alone = xp.where(covered, 0, energies).sum(-1) > 1e-4 * leverages
    among = xp.where(covered, energies / xp.where(covered, rows.own(variances), 1), 0).sum(-1)
    return alone | (among <= _OUTLYING * _median(among)), alone


def _principal_axes(factor: Any, real: Any) -> tuple[Any, Any]:
    """The left singular vectors and values of each block, with the padding left in place."""
    if is_traced(factor):
        return jnp.linalg.svd(factor)[:2]
    rotation = np.tile(np.eye(real.shape[1]), (len(real), 1, 1))
    sizes = np.zeros(real.shape)
    for size in np.unique(real.sum(-1)):
        these = real.sum(-1) == size
        own = factor[these, :size]
        if _is_diagonal(own @ own.mT):  # equal values would let LAPACK choose any axes
            values = np.linalg.norm(own, axis=-1)
            order = np.argsort(values == 0, axis=-1, kind="stable")
            vectors, values = np.eye(size)[order].mT, np.take_along_axis(values, order, -1)
        else:
            vectors, values, _ = np.linalg.svd(own)
            vectors *= np.sign(np.take_along_axis(vectors, abs(vectors).argmax(-2)[:, None], -2))
        rotation[these, :size, :size], sizes[these, :size] = vectors, values
    return rotation, sizes


def _spread(rows: Rows, centred: Any, kept: Any, alone: Any, live: Any) -> Any:
    """The pooled covariance, in which a direction counts no more for being used by more pairs."""
    xp = array_module(centred)
    idle = ~live[:, None] * np.eye(live.shape[1])

    def variances(precision: Any) -> Any:
        return (rows.times(centred, xp.linalg.inv(precision + idle)) * centred).sum((1, 2))

    first = variances(rows.gram(centred, kept))
    weights = kept * xp.where(alone, first, xp.minimum(first, _median(first)))
    pooled = rows.gram(centred, weights)
    return pooled * _median(variances(pooled)) + idle


def resolution_of(features: Any) -> float:
    """The relative rounding error of an array as the user holds it, after a few operations."""
    single = getattr(features, "dtype", None) == np.float32
    return float(np.finfo(np.float32).eps) if single else 2e-15
