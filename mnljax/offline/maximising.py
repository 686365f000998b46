"""Newton's method with a line search, for many conditional logits at once, in float64."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mnljax.offline.span import triangle

MOST_STEPS = 200
_MOST_HALVINGS = 120
_PIECE_ROWS, _SAMPLED_CHOICES = 2**14, 2**13
# The squared length of a last step, in standard errors.
_TOLERANCE = 1e-14
# Keeps a step finite where every probability has rounded to 0 or 1.
_LEAST_ROOT = 1e-12


class Choices(NamedTuple):
    """G problems, each with a row for every outcome of its n choices, and a θ of b coordinates."""

    features: np.ndarray  # [G, rows, b]
    offsets: np.ndarray  # [G, rows], −∞ for a masked outcome
    counts: np.ndarray  # [G, rows]
    sizes: np.ndarray  # [n], how many rows each choice has, in every problem

    @property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    def only(self, problems: np.ndarray) -> Choices:
        if len(problems) == len(self.counts):
            return self
        return Choices(
            self.features[problems], self.offsets[problems], self.counts[problems], self.sizes
        )

    def within(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """[G, rows] values, each replaced by those of its choice combined."""
        return self.for_rows(combine.reduceat(values, self.starts, axis=1))

    def for_rows(self, by_choice: np.ndarray) -> np.ndarray:
        return by_choice.repeat(self.sizes, axis=1)

    def sums(self, p: np.ndarray) -> np.ndarray:
        """[G, n, b], each choice's features, added up with these weights."""
        from scipy import sparse

        problems, _, size = self.features.shape
        starts = np.append(0, np.tile(self.sizes, problems).cumsum())
        weights = sparse.csr_array((p.ravel(), np.arange(p.size), starts))
        return (weights @ self.features.reshape(-1, size)).reshape(problems, -1, size)

    def pieces(self) -> Iterator[Choices]:
        """Runs of whole choices, few enough for a cache."""
        edges = np.append(0, self.sizes.cumsum())
        cuts = np.unique(edges.searchsorted([*range(0, edges[-1], _PIECE_ROWS), edges[-1]]))
        for first, last in pairwise(cuts):
            features, offsets, counts = (x[:, edges[first] : edges[last]] for x in self[:3])
            yield Choices(features, offsets, counts, self.sizes[first:last])


class Maximum(NamedTuple):
    theta: np.ndarray  # [G, b, 1]
    spread: np.ndarray  # [G, b, b], the S with SSᵀ the inverse of the information
    log_likelihood: np.ndarray  # [G]
    converged: np.ndarray  # [G]


class _Local(NamedTuple):
    """The log-likelihood around one θ."""

    value: np.ndarray  # [G]
    slope: np.ndarray  # [G, b, 1]
    root: np.ndarray  # [G, b, b], the R with RᵀR the information


def maximum(choices: Choices, penalty: np.ndarray) -> Maximum:
    """Of the log-likelihood less ½‖penalty·θ‖², which must have one. Penalties are [G, b, b]."""
    theta, spread = _first_guess(choices, penalty), np.zeros(penalty.shape)
    converged, todo = np.zeros(len(theta), bool), np.arange(len(theta))
    here, floor = _around(choices, theta), _LEAST_ROOT * np.eye(theta.shape[1])
    for _ in range(MOST_STEPS):
        own = penalty[todo]
        spread[todo] = np.linalg.inv(triangle(here.root[todo], own, floor))
        white = spread[todo].mT @ (here.slope[todo] - own.mT @ (own @ theta[todo]))
        step, decrement = spread[todo] @ white, (white**2).sum(axis=(1, 2))
        converged[todo] = done = decrement <= _TOLERANCE
        theta[todo[done]] += step[done]
        todo = _advance(choices, penalty, theta, here, todo[~done], step[~done], decrement[~done])
        if not len(todo):
            break
    return Maximum(theta, spread, here.value, converged)


def _first_guess(choices: Choices, penalty: np.ndarray) -> np.ndarray:
    """0, or where choices are many the fit of a sample, with a ridge in case that is separated."""
    if len(choices.sizes) < 4 * _SAMPLED_CHOICES:
        return np.zeros((*penalty.shape[:2], 1))
    kept = np.random.default_rng(0).random(len(choices.sizes)) < _SAMPLED_CHOICES / len(
        choices.sizes
    )
    rows = np.flatnonzero(kept.repeat(choices.sizes))
    features, offsets, counts = (x[:, rows] for x in choices[:3])
    ridge = triangle(penalty, 0.1 * np.eye(penalty.shape[1]))
    return maximum(Choices(features, offsets, counts, choices.sizes[kept]), ridge).theta


def _around(choices: Choices, theta: np.ndarray) -> _Local:
    values, slopes, roots = zip(*(_of_piece(x, theta) for x in choices.pieces()), strict=True)
    return _Local(np.sum(values, 0), np.sum(slopes, 0), triangle(*roots) if roots[1:] else roots[0])


def _of_piece(choices: Choices, theta: np.ndarray) -> _Local:
    starts, counts = choices.starts, choices.counts
    logits = choices.offsets + (choices.features @ theta)[..., 0]
    logits -= choices.within(np.maximum, logits)
    p = np.exp(logits)
    totals, times = (np.add.reduceat(x, starts, axis=1) for x in (p, counts))
    observed, normalisers = np.where(counts > 0, logits, 0), np.log(totals)
    value = np.vecdot(counts, observed) - np.vecdot(times, normalisers)
    rows = choices.for_rows(choices.sums(p) / totals[..., None])
    np.subtract(choices.features, rows, out=rows)
    slope = (counts[:, None] @ rows).mT
    rows *= np.sqrt(p * choices.for_rows(times / totals))[..., None]
    return _Local(value, slope, triangle(rows, np.zeros((theta.shape[1],) * 2)))


def _advance(
    choices: Choices,
    penalty: np.ndarray,
    theta: np.ndarray,
    here: _Local,
    todo: np.ndarray,
    step: np.ndarray,
    promised: np.ndarray,
) -> np.ndarray:
    """Move `theta` and `here` by the first of 1, ½, ¼, ... of a step that gains a fair share of
    what it `promised`. Gives those of the problems in `todo` that could move."""

    def cost(problems: np.ndarray, point: np.ndarray) -> np.ndarray:
        return ((penalty[problems] @ point) ** 2).sum(axis=(1, 2)) / 2

    before = here.value[todo] - cost(todo, theta[todo])
    before -= 1e-12 * (abs(before) + choices.counts.sum(axis=1)[todo])  # what rounding may hide
    left = np.arange(len(todo))
    for length in 0.5 ** np.arange(_MOST_HALVINGS):
        if not len(own := todo[left]):
            break
        point = theta[own] + length * step[left]
        there = _around(choices.only(own), point)
        gained = there.value - cost(own, point) >= before[left] + 1e-4 * length * promised[left]
        for table, new in zip((theta, *here), (point, *there), strict=True):
            table[own[gained]] = new[gained]
        left = left[~gained]
    return np.delete(todo, left)
