"""Coordinates for the features that do not depend on how the user wrote them.

Features are centred and whitened here, in float64 unless they are traced, and only then rounded.
Arrays have a row for each stage and pair: features are [n, U, b].
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from mnljax.envs.importers.blocks import FLOAT64_RESOLUTION
from mnljax.precision import constant, in_two_parts, on_host
from mnljax.validation import array_module, is_traced

# A pair whose variance is this many times the median's has no say in the coordinates.
OUTLYING = 4
_LEAST_PLAYED = 1 / 4
_CUTS = 2  # a first cut can miss outliers that a larger one hides


class Rows(NamedTuple):
    features: Any  # [n, U, b]
    exists: Any  # [n, U]
    block: Any  # [n]
    played: Any  # [n], false for the pairs that no sensible policy meets
    real: Any  # [G, b], false for padding

    def centred(self, features: Any) -> Any:
        """Scaled so that a pair's Gram matrix is its covariance, with all outcomes as likely."""
        even = (self.exists / self.exists.sum(-1, keepdims=True))[..., None]
        # A difference is exact where a mean is not, and its rounding would pass for variation.
        first = self.exists.argmax(-1)[:, None, None]
        features = features - array_module(features, first).take_along_axis(features, first, 1)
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
    restraint: Any  # [n], what brings an outlying pair's features down to an ordinary size


class Span(NamedTuple):
    """The singular vectors and values of centred features, with each column over its magnitude."""

    columns: Any  # [G, b], the magnitudes before centring, to which rounding is relative
    axes: Any  # [G, b, b]
    sizes: Any  # [G, b], 0 where the variation is only rounding


@on_host
def whitened(rows: Rows, resolution: Any) -> Whitened:
    """`resolution` is the relative rounding error that the features may already have."""
    xp = array_module(rows)
    centred = rows.centred(rows.features)
    # Where hardly any pair is played, as when states stand for a survey's rows, all of them count.
    varies = _sizes(centred) > 0
    few = (varies & rows.played).sum() < _LEAST_PLAYED * varies.sum()
    rows = rows._replace(played=rows.played | few)
    span, kept, alone = _without_outliers(rows, constant(centred), resolution)
    factor = span.columns[..., None] * span.axes * span.sizes[:, None]
    rank = (span.sizes > 0).sum(-1)
    live = np.arange(rows.real.shape[1]) < rank[:, None]
    rotation, sizes = _principal_axes(factor, rows.real)
    rotation = sum(in_two_parts(rotation))  # exactly the matrix that the model will hold

    # A typical pair gets a variance near 1. An idle axis gets the longest length of its block.
    lengths = xp.where(live, 1 / xp.where(live, sizes, 1), 0)
    sizes = _sizes(rows.times(centred, rotation * lengths[:, None]))
    lengths = lengths / xp.sqrt(_median(sizes * kept))
    lengths = xp.where(live, lengths, xp.where(rank > 0, lengths.max(-1), 1)[:, None])
    lengths = constant(2 ** xp.rint(xp.log2(lengths)))
    axes, varying = rotation * lengths[:, None], rows.own(live)[:, None]

    # The mean would let one far outcome cost the others their digits.
    stored = rows.times(centred, axes) * varying
    distances = xp.where(rows.exists, (stored**2).sum(-1), np.inf)
    origins = xp.take_along_axis(rows.features, distances.argmin(-1)[:, None, None], 1)
    features = rows.times((rows.features - origins) * rows.exists[..., None], axes)
    return Whitened(
        features,
        rows.times(origins, axes)[:, 0],
        rotation,
        lengths,
        live,
        *_spread(rows, stored, kept, alone, live),
    )


def _sizes(features: Any) -> Any:
    return (features**2).sum((1, 2))


def _median(values: Any) -> Any:
    """Of those above 0, or else 1."""
    xp = array_module(values)
    count = (values > 0).sum()
    middle = xp.argsort(constant(values))[len(values) - 1 - count // 2]
    return xp.where(count > 0, values[middle], 1)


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


def _span(rows: Rows, raw: Any, centred: Any, chosen: Any, noise: Any) -> Span:
    """Of the `chosen` pairs."""
    xp, size = array_module(centred), centred.shape[-1]
    peaks = abs(raw).max((0, 1))
    peaks = xp.where(peaks > 0, peaks, 1)
    squares = rows.summed(((raw / peaks) ** 2).sum(axis=1) * chosen[:, None])
    columns = peaks * xp.sqrt(xp.where(squares > 0, squares, 1))
    scaled = centred * (chosen[:, None] / rows.own(columns))[:, None]
    # A Gram matrix squares the condition number, so each of two passes resolves half of the digits.
    variances, directions = _eigen(rows.gram(scaled))
    roots = xp.sqrt(xp.maximum(variances, 16 * size * np.finfo(centred.dtype).eps))[:, None]
    variances, turn = _eigen(rows.gram(rows.times(scaled, directions / roots)))
    factor = (directions * roots) @ (turn * xp.sqrt(xp.maximum(variances, 0))[:, None])
    if not is_traced(factor) and _is_diagonal(factor):
        axes, sizes = directions, np.diagonal(factor, 0, -2, -1)
    else:
        axes, sizes, _ = xp.linalg.svd(factor)
    return Span(columns, axes, xp.where(sizes > noise, sizes, 0))


def _without_outliers(rows: Rows, centred: Any, resolution: Any) -> tuple[Span, Any, Any]:
    """The span of the pairs that are kept, those pairs, and which of them are kept only because
    they vary in a direction in which no ordinary pair does."""
    xp = array_module(centred)
    raw = constant(rows.features) / xp.sqrt(rows.exists.sum(-1))[:, None, None]
    noise = centred.shape[-1] ** 0.5 * xp.maximum(8 * np.finfo(centred.dtype).eps, 2 * resolution)

    def cut(last: Any, turn: Any) -> tuple[Any, Span]:
        """The first turns drop outliers, and the next takes back those that are alone."""
        chosen, alone = last
        span = _span(rows, raw, centred, chosen, noise)
        energies = (rows.times(centred, span.axes / span.columns[..., None]) ** 2).sum(axis=1)
        sizes = rows.own(span.sizes)
        leverages = (energies / xp.where(sizes > 0, sizes, np.inf) ** 2).sum(-1)
        rounding = (4 * noise) ** 2 * (leverages + _sizes(raw / rows.own(span.columns)[:, None]))
        outside = ~chosen & (xp.where(sizes > 0, 0, energies).sum(-1) > rounding)
        usual = rows.played & ~outside & (leverages <= OUTLYING * _median(leverages * rows.played))
        return (
            xp.where(turn < _CUTS, usual, chosen | outside),
            xp.where(turn == _CUTS, outside, alone),
        ), span

    last = rows.played, xp.zeros(len(centred), bool)
    if is_traced(centred):
        last, spans = jax.lax.scan(cut, last, np.arange(_CUTS + 2))
        return jax.tree.map(lambda x: x[-1], spans), *last
    for turn in range(_CUTS + 2):
        last, span = cut(last, turn)
        if turn == 0 and last[0].all():
            break
    return span, *last


def _principal_axes(factor: Any, real: Any) -> tuple[Any, Any]:
    """The left singular vectors and values of each block, with the padding left in place."""
    if is_traced(factor):
        return _signed_svd(factor)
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
            vectors, values = _signed_svd(own)
        rotation[these, :size, :size], sizes[these, :size] = vectors, values
    return rotation, sizes


def _signed_svd(matrices: Any) -> tuple[Any, Any]:
    """Each left singular vector has its largest entry positive, on every machine."""
    xp = array_module(matrices)
    vectors, values, _ = xp.linalg.svd(matrices)
    largest = xp.take_along_axis(vectors, abs(vectors).argmax(-2)[:, None], -2)
    return vectors * xp.sign(largest), values


def _spread(rows: Rows, centred: Any, kept: Any, alone: Any, live: Any) -> Any:
    """The pooled covariance, in which a direction counts no more for being used by more pairs, and
    each pair's restraint."""
    xp = array_module(centred)
    idle = ~live[:, None] * np.eye(live.shape[1])

    def variances(precision: Any) -> Any:
        return (rows.times(centred, xp.linalg.inv(precision + idle)) * centred).sum((1, 2))

    first = variances(rows.gram(centred, kept))
    weights = kept * xp.where(alone, first, xp.minimum(first, _median(first * rows.played)))
    pooled = rows.gram(centred, weights)
    last = variances(pooled)
    typical = _median(last * rows.played)
    return pooled * typical + idle, xp.maximum(last / (OUTLYING * typical), 1) ** -0.5


def resolution_of(features: Any) -> float:
    """The relative rounding error of an array as the user holds it, after a few operations."""
    single = getattr(features, "dtype", None) == np.float32
    if single and not is_traced(features):  # whole numbers, such as years, are exact
        single = bool((np.modf(np.asarray(features))[0] != 0).any())
    return float(np.finfo(np.float32).eps) if single else FLOAT64_RESOLUTION
