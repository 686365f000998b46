"""An ellipsoid that holds a time-uniform likelihood-ratio set. docs/certified.md derives it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot, largest, positions, sum_over, total
from mnljax.backend.matrices import inverse_cholesky, matvec
from mnljax.kernels.counts import Counts, per_pair
from mnljax.kernels.intervals import Intervals, logit_intervals
from mnljax.kernels.likelihood import log_softmax
from mnljax.kernels.linalg import (
    ROUNDING_ULPS,
    diagonal,
    identity,
    inner,
    log_determinant,
    squared_norm,
    whiten,
)

_SHRINKAGES = 4  # the bound on the evidence is the best of the covariances M⁻¹·2^−(0, 1, 3, 7)


class LikelihoodEllipsoid(NamedTuple):
    """{θ: ‖θ − centre‖_M ≤ radius} for each block and stage."""

    whitener: Array  # [b, b, G, T], the W with WᵀW = M⁻¹
    radius: Array  # [G, T]
    intervals: Intervals  # [U, T, N], the probabilities that it allows


def curvature_share(fall: Array) -> Array:
    """2(e^−r − 1 + r)/r², the least of 2(e^y − 1 − y)/y² over y ≥ −r. For small r, just under."""
    safe = jnp.maximum(fall, 0.1)
    return jnp.where(fall > 0.1, 2 * (jnp.expm1(-safe) + safe) / safe**2, 1 - fall / 3)


def likelihood_ellipsoid(
    data: Counts, centre: Array, low: Array, bound: Array, level: Array
) -> LikelihoodEllipsoid:
    """Holds θ* but for a chance of e^−level, given ‖θ*‖ ≤ bound and probabilities of at least low.

    Any centre will do, and the penalised MLE is the best. Features have norm up to 1.
    """
    ridge = data.regularization
    log_p = log_softmax(per_pair(centre, data.block), data.features, data.offsets)
    p = jnp.exp(log_p)
    reach = 2 * (bound + jnp.sqrt(dot(centre, centre)))
    fall = jnp.where(p > low, jnp.minimum(log_p - jnp.log(low), per_pair(reach, data.block)), 0)
    weights = p * curvature_share(fall)
    mass = total(weights)
    metric = data._replace(counts=data.counts * mass).hessian(centre, weights / mass)
    whitener, lift = _trusted_whitener(metric)

    whitened = whiten(per_pair(whitener, data.block), data.features)
    variances = squared_norm([x - dot(p, x) for x in whitened])
    spread = data.summed(data.visits[None], smoothing_costs(log_p, variances)[None], centre)
    complexity = least_complexity(spread, whitener, ridge)

    pull = matvec(whitener, data.gradient(centre, p) + 2 * lift * centre)
    off_centre = dot(pull, pull)
    ball = ridge * bound**2 + 2 * lift * (bound**2 - dot(centre, centre))
    squared = off_centre + 2 * (level + complexity) + ball
    radius = jnp.sqrt(off_centre) + jnp.sqrt(squared)
    widths = per_pair(radius, data.block) * jnp.sqrt(variances) + _logit_rounding(data, centre, p)
    return LikelihoodEllipsoid(whitener, radius, logit_intervals(log_p, widths))


def _trusted_whitener(metric: Array) -> tuple[Array, Array]:
    """The whitener of M + μI, and μ: 0, or M's rounding error where that rivals an eigenvalue."""
    error = ROUNDING_ULPS * jnp.finfo(metric.dtype).eps * diagonal(metric)
    whitener = inverse_cholesky(metric)
    lift = jnp.where(dot(dot(whitener, whitener), error) < 0.02, 0, largest(error))
    return inverse_cholesky(metric + identity(len(metric), lift.ndim) * lift), lift


def _logit_rounding(data: Counts, centre: Array, p: Array) -> Array:
    """[U, T, N]. Without it, a probability that θ cannot change would clash with itself."""
    sizes = data._replace(features=jnp.abs(data.features)).logits(jnp.abs(centre))
    sizes = sizes + jnp.where(data.offsets > -jnp.inf, jnp.abs(data.offsets), 0)
    return 4 * jnp.finfo(p.dtype).eps * (sizes + dot(p, sizes))


def _shrinkages(batch_rank: int) -> Array:
    return 2.0 ** (1 - 2 ** positions(_SHRINKAGES, batch_rank))


def smoothing_costs(log_p: Array, variances: Array) -> Array:
    """[n, ...], at most what each size of noise in θ adds to a row's loss, from [U, ...] tables."""
    variances = variances[:, None] * _shrinkages(variances.ndim - 1)

    def excess(log_p: Array, variance: Array) -> Array:
        return jnp.exp(log_p + variance / 2) * -jnp.expm1(-variance / 2)

    # log(1 + x) ≤ v/2 for the largest variance v, which also holds where x overflows.
    each = jnp.log1p(sum_over(excess, log_p[:, None], variances))
    return jnp.minimum(each, largest(variances) / 2)


def least_complexity(spread: Array, whitener: Array, ridge: Array) -> Array:
    """The best c_τ, from the summed `smoothing_costs`: −log Z is at most F(θ̂) plus this."""
    shrinkage, trace = _shrinkages(spread.ndim - 1), ridge * inner(whitener, whitener, 2)
    entropy = len(whitener) * (1 + jnp.log(ridge * shrinkage)) + 2 * log_determinant(whitener)
    return (spread + (shrinkage * trace - entropy) / 2).min(axis=0)
