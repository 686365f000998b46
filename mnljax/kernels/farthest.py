"""The point of an ellipsoid that is farthest from the origin: a trust-region problem."""

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot
from mnljax.backend.matrices import eigen, matmul, matvec, transposed

_RANGE = 40.0  # of the multiplier's logarithm


def farthest(centre: Array, axes: Array) -> Array:
    """argmax of ‖centre + axes·z‖ over ‖z‖ ≤ 1, for a [d] centre and [d, d] axes.

    Along eigenvectors of axes·axesᵀ, with eigenvalues sᵢ, zᵢ = √sᵢ·cᵢ/(t + max s − sᵢ) for some
    t ≥ 0. The longest axis takes whatever is left of ‖z‖, which also covers t = 0.
    """
    sizes, directions = eigen(matmul(axes, transposed(axes)))
    roots, along = jnp.sqrt(jnp.maximum(sizes, 0)), matvec(transposed(directions), centre)
    pull, gaps = roots * along, sizes[-1] - sizes
    most = jnp.sqrt(dot(pull, pull)) + jnp.finfo(centre.dtype).tiny ** 0.25

    def point(log_share: Array) -> Array:
        return pull / (most * jnp.exp(log_share) + gaps)

    def halve(step: Array, high: Array) -> Array:
        trial = high - _RANGE / 2.0 ** (step + 1)
        return jnp.where(dot(point(trial), point(trial)) <= 1, trial, high)

    halvings = jnp.finfo(centre.dtype).nmant + 5
    others = point(jax.lax.fori_loop(0, halvings, halve, jnp.zeros_like(most))).at[-1].set(0)
    rest = jnp.sqrt(jnp.maximum(1 - dot(others, others), 0))
    return centre + matvec(directions, roots * others.at[-1].set(jnp.copysign(rest, along[-1])))
