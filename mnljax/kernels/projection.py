"""The nearest point of a Euclidean ball in a matrix norm: a trust-region problem."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mnljax.kernels.axes import as_floats
from mnljax.kernels.linalg import (
    block_dot,
    checked_metric,
    identity,
    inverse_cholesky,
    matvec,
    solve,
)

# Newton's method takes two to five steps; the cap only ends a search that rounding has stalled.
_MOST_STEPS = 40


def _shifted_whitener(metric: Array, multiplier: Array, minor: bool) -> Array:
    return inverse_cholesky(metric + identity(len(metric), metric.ndim - 2) * multiplier, minor)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _nearest(point: Array, metric: Array, bound: Array, minor: bool) -> tuple[Array, Array]:
    """The solution x and multiplier μ ≥ 0 of M(x − point) + μx = 0 with ‖x‖ ≤ bound.

    Newton's method on 1/‖x(μ)‖ = 1/bound rises to the root from μ = 0 (Moré and Sorensen 1983).
    Each member of a batch stops on its own, so its result does not depend on the others.
    """
    tolerance = 8 * jnp.finfo(point.dtype).eps

    def improve(carry: Any) -> Any:
        steps, searching, x, multiplier = carry
        whitener = _shifted_whitener(metric, multiplier, minor)
        # Correcting the last x, instead of solving afresh, also removes its rounding error.
        new_x = x - solve(whitener, matvec(metric, x - point) + multiplier * x)
        whitened, squared = matvec(whitener, new_x), block_dot(new_x, new_x)
        excess = jnp.sqrt(squared) / bound - 1
        newton = jnp.maximum(multiplier + excess * squared / block_dot(whitened, whitened), 0)
        unsettled = searching & (jnp.abs(excess) > tolerance)
        x = jnp.where(searching, new_x, x)
        return steps + 1, unsettled, x, jnp.where(unsettled, newton, multiplier)

    squared = block_dot(point, point)
    outside = squared > bound * bound
    _, _, x, multiplier = jax.lax.while_loop(
        lambda carry: carry[1].any() & (carry[0] < _MOST_STEPS),
        improve,
        (jnp.int32(0), outside, point, jnp.zeros_like(squared)),
    )
    return x * jnp.where(outside, bound * jax.lax.rsqrt(block_dot(x, x)), 1), multiplier


@_nearest.defjvp
def _nearest_jvp(
    minor: bool, primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Differentiate the optimality conditions, not the search."""
    x, multiplier = _nearest(*primals, minor)
    active = multiplier > 0
    whitener = _shifted_whitener(primals[1], multiplier, minor)
    normal = solve(whitener, x)

    def newton_step(point: Array, metric: Array, bound: Array) -> tuple[Array, Array]:
        """Zero at the solution, and its derivative there is the solution's."""
        free = solve(whitener, matvec(metric, point - x) - multiplier * x)
        slack = block_dot(x, free) + (block_dot(x, x) - jnp.where(active, bound, 0) ** 2) / 2
        change = jnp.where(active, slack, 0) / jnp.where(active, block_dot(x, normal), 1)
        return jnp.where(active, free - change * normal, point - x), change

    return (x, multiplier), jax.jvp(newton_step, primals, tangents)[1]


def project_blocks(point: Array, metric: Array, bound: Array, minor: bool = False) -> Array:
    """`project_to_ball` for a block-diagonal metric [b, b, G, ...] and a point [b, G, ...].

    `minor` is as in `inverse_cholesky`.
    """
    batch = jnp.broadcast_shapes(point.shape[2:], metric.shape[3:], jnp.shape(bound))
    return _nearest(jnp.broadcast_to(point, point.shape[:2] + batch), metric, bound, minor)[0]


@jax.jit
def project_to_ball(point: ArrayLike, metric: ArrayLike, bound: ArrayLike) -> Array:
    """argmin of ‖x − point‖_metric over ‖x‖₂ ≤ bound, exact to rounding.

    `point` is [d] and `metric` [d, d], positive definite. Derivatives are implicit.

    >>> print("{:.3f} {:.3f}".format(*project_to_ball([1, 1], [[9, 0], [0, 1]], 1)))
    0.886 0.464
    """
    point, metric, bound = as_floats(point, metric, bound)
    return project_blocks(point[:, None], checked_metric(metric, point)[:, :, None], bound)[:, 0]
