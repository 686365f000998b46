"""The nearest point of a Euclidean ball in a matrix norm: a trust-region problem."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mnljax.backend.axes import as_floats
from mnljax.backend.matrices import inverse_cholesky, matvec
from mnljax.kernels.linalg import block_dot, checked_metric, identity, solve

# Newton's method takes two to five steps; the cap only ends a search that rounding has stalled.
_MOST_STEPS = 40


class Ball(NamedTuple):
    """{x: ‖lengths·x‖ ≤ radius}: a Euclidean ball, in coordinates whose axes have these lengths."""

    radius: Any
    lengths: Any = 1.0  # shaped like a point

    def holds(self, point: Array) -> Array:
        return block_dot(point, jnp.square(self.lengths) * point) <= self.radius * self.radius

    def nearest(self, point: Array, metric: Array) -> Array:
        """`project_to_ball` for a block-diagonal metric [b, b, G, ...] and a point [b, G, ...]."""
        batch = jnp.broadcast_shapes(point.shape[2:], metric.shape[3:], jnp.shape(self.radius))
        point = jnp.broadcast_to(point, point.shape[:2] + batch)
        weights = jax.lax.stop_gradient(jnp.square(self.lengths))
        return _nearest(point, metric, self.radius, weights)[0]


def _shifted_whitener(metric: Array, shift: Array) -> Array:
    return inverse_cholesky(metric + identity(len(metric), metric.ndim - 2) * shift)


@jax.custom_jvp
def _nearest(point: Array, metric: Array, bound: Array, weights: Array) -> tuple[Array, Array]:
    """x and μ ≥ 0 with M(x − point) + μDx = 0 and ‖x‖_D ≤ bound, for the diagonal D of `weights`.

    Newton's method on 1/‖x(μ)‖ = 1/bound rises to the root from μ = 0 (Moré and Sorensen 1983).
    Each member of a batch stops on its own, so its result does not depend on the others.
    """
    tolerance = 8 * jnp.finfo(point.dtype).eps

    def improve(carry: Any) -> Any:
        steps, searching, x, multiplier = carry
        whitener = _shifted_whitener(metric, multiplier * weights)
        # Correcting the last x, instead of solving afresh, also removes its rounding error.
        new_x = x - solve(whitener, matvec(metric, x - point) + multiplier * weights * x)
        whitened, squared = matvec(whitener, weights * new_x), block_dot(new_x, weights * new_x)
        excess = jnp.sqrt(squared) / bound - 1
        newton = jnp.maximum(multiplier + excess * squared / block_dot(whitened, whitened), 0)
        unsettled = searching & (jnp.abs(excess) > tolerance)
        x = jnp.where(searching, new_x, x)
        return steps + 1, unsettled, x, jnp.where(unsettled, newton, multiplier)

    squared = block_dot(point, weights * point)
    outside = squared > bound * bound
    _, _, x, multiplier = jax.lax.while_loop(
        lambda carry: carry[1].any() & (carry[0] < _MOST_STEPS),
        improve,
        (jnp.int32(0), outside, point, jnp.zeros_like(squared)),
    )
    return x * jnp.where(outside, bound * jax.lax.rsqrt(block_dot(x, weights * x)), 1), multiplier


@_nearest.defjvp
def _nearest_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Differentiate the optimality conditions, not the search."""
    (_, metric, _, weights), (x, multiplier) = primals, _nearest(*primals)
    active, outward = multiplier > 0, weights * x
    whitener = _shifted_whitener(metric, multiplier * weights)
    normal = solve(whitener, outward)

    def newton_step(point: Array, metric: Array, bound: Array) -> tuple[Array, Array]:
        """Zero at the solution, and its derivative there is the solution's."""
        free = solve(whitener, matvec(metric, point - x) - multiplier * outward)
        excess = (block_dot(outward, x) - jnp.where(active, bound, 0) ** 2) / 2
        slack = jnp.where(active, block_dot(outward, free) + excess, 0)
        change = slack / jnp.where(active, block_dot(outward, normal), 1)
        return jnp.where(active, free - change * normal, point - x), change

    return (x, multiplier), jax.jvp(newton_step, primals[:3], tangents[:3])[1]


@jax.jit
def project_to_ball(point: ArrayLike, metric: ArrayLike, bound: ArrayLike) -> Array:
    """argmin of ‖x − point‖_metric over ‖x‖₂ ≤ bound, exact to rounding.

    `point` is [d] and `metric` [d, d], positive definite. Derivatives are implicit.

    >>> print("{:.3f} {:.3f}".format(*project_to_ball([1, 1], [[9, 0], [0, 1]], 1)))
    0.886 0.464
    """
    point, metric, bound = as_floats(point, metric, bound)
    return Ball(bound).nearest(point[:, None], checked_metric(metric, point)[:, :, None])[:, 0]
