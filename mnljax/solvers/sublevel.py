"""The largest x·θ on {θ: ‖θ‖ ≤ radius, L(θ) ≤ level}, for a logistic loss L: a convex problem.

Vectors are [d, A], one for each of A directions x that are solved side by side.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot, total
from mnljax.backend.matrices import inverse_cholesky, matvec, transposed
from mnljax.kernels.linalg import ROUNDING_ULPS, diagonal, identity, rounded_up, rounding_share

_RANGE, _HALVINGS = 32.0, 18  # of the logarithm of the ball's weight
_LEAST_NATS = 1e-4  # that weight, times the radius squared
_MOST_STEPS = 40
_SETTLED_LOGIT, _SETTLED_NATS = 0.1, 1e-3  # a last step changes logits and L by less


class Sublevel(NamedTuple):
    moments: Callable[[Array], tuple[Array, Array, Array]]  # L, its gradient and its Hessian
    level: Array
    radius: Array
    reach: Array  # no logit moves by more than this times the length of a step


def _polar(vector: Array) -> tuple[Array, Array]:
    length = jnp.sqrt(dot(vector, vector))
    return length, vector / jnp.where(length > 0, length, 1)


def _step(region: Sublevel, x: Array, theta: Array, moments: Any) -> tuple[Array, Array]:
    """To the best point, were L quadratic, and an upper bound on that point's gain.

    The loss plus w times the ball's inequality is one ellipsoid, which holds both for any w ≥ 0.
    Bisection finds the least w whose best point is within the ball.
    """
    loss, gradient, hessian = moments
    outside, unit = (dot(theta, theta) - region.radius**2) / 2, identity(len(x), x.ndim - 1)

    def best(log_weight: Array) -> tuple[Array, Array]:
        weight = _LEAST_NATS / region.radius**2 * jnp.exp(log_weight)
        whitener = inverse_cholesky(rounded_up(hessian + weight * unit))
        steepness, uphill = _polar(matvec(whitener, gradient + weight * theta))
        length, along = _polar(matvec(whitener, x))
        room = jnp.maximum(2 * (region.level - loss - weight * outside), -(steepness**2))
        # Where L is steep and straight, the plain √(s² + room)·along − slope would be all rounding.
        ahead = room / (jnp.sqrt(jnp.maximum(steepness**2 + room, 0)) + steepness + tiny)
        turn = along - uphill
        step = matvec(transposed(whitener), ahead * along + steepness * turn)
        return step, length * (ahead + steepness * dot(turn, turn) / 2)

    def halve(_: int, carry: Any) -> Any:
        low, width, _ = carry
        step, gain = best(low + width)
        beyond = dot(theta + step, theta + step) > region.radius**2
        return jnp.where(beyond, low + width, low), width / 2, (step, gain)

    low, tiny = jnp.zeros_like(loss + outside), jnp.finfo(x.dtype).tiny
    first = low, jnp.asarray(_RANGE / 2, x.dtype), (jnp.zeros_like(x), jnp.zeros_like(x[0]))
    return jax.lax.fori_loop(0, _HALVINGS, halve, first)[2]


def highest(region: Sublevel, x: Array, centre: Array, at_centre: Any) -> Array:
    """[A], at least each maximum, and within about 0.1% of the set's width of it.

    Newton's method runs from a [d, 1] centre in the set. Its last quadratic, flattened by as much
    as the curvature can fall within the ball, lies under L. So the bound holds wherever it stops.
    """

    def advance(carry: Any) -> Any:
        count, going, theta, step, share, _ = carry
        theta = jnp.where(going, theta + share * step, theta)
        moments = region.moments(theta)
        last, step = step, _step(region, x, theta, moments)[0]
        # Where curvature is slight, whole steps can swing from side to side for ever.
        swings = dot(step, last) < -dot(last, last) / 2
        share = jnp.where(swings, share / 2, jnp.minimum(1.5 * share, 1))
        rough = dot(step, matvec(moments[2], step)) > _SETTLED_NATS
        rough |= jnp.abs(dot(x, step)) > _SETTLED_LOGIT
        return count + 1, going & rough, theta, step, share, moments

    def spread(table: Array) -> Array:
        return jnp.broadcast_to(table, (*table.shape[:-1], x.shape[-1]))

    theta, moments = jax.tree.map(spread, (centre, tuple(at_centre)))
    first = jnp.int32(0), jnp.ones(x.shape[-1], bool), theta, _step(region, x, theta, moments)[0]
    _, _, theta, _, _, (loss, gradient, hessian) = jax.lax.while_loop(
        lambda carry: carry[1].any() & (carry[0] < _MOST_STEPS),
        advance,
        (*first, jnp.ones_like(x[0]), moments),
    )
    farthest = region.radius + jnp.sqrt(dot(theta, theta))
    hessian *= 2 / (2 + region.reach * farthest)
    # Rounding is allowed for in the curvature, or in the level if that is nearly singular.
    metric = rounded_up(hessian + _LEAST_NATS / region.radius**2 * identity(len(x), 1))
    share, eps = rounding_share(metric, inverse_cholesky(metric)), jnp.finfo(x.dtype).eps
    singular = ROUNDING_ULPS * total(diagonal(hessian)) * farthest**2
    loss -= eps * (8 * loss + jnp.where(share < 1 / 2, 0, singular)) + _LEAST_NATS
    hessian *= jnp.where(share < 1 / 2, 1 - share, 1)
    return dot(x, theta) + _step(region, x, theta, (loss, gradient, hessian))[1]
