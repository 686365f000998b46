"""Online ridge regression in square-root form.

A factor [n, n + m, ...] holds (R | c), where R is upper triangular, RᵀR = λI + Σxxᵀ, and the
estimate of m outputs is R⁻¹c. The Gram matrix itself would lose λ in float32 when the x are nearly
parallel.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import LONGEST_UNROLLED, dot, positions
from mnljax.kernels.linalg import safe_sqrt


def _by_rows(step: Callable, carry: Array, rows: Array, reverse: bool = False) -> Array:
    """The stacked results of `carry, result = step(carry, (j, rows[j]))`."""
    if len(rows) > LONGEST_UNROLLED:
        return jax.lax.scan(step, carry, (jnp.arange(len(rows)), rows), reverse=reverse)[1]
    results = {}
    for j in sorted(range(len(rows)), reverse=reverse):
        carry, results[j] = step(carry, (j, rows[j]))
    return jnp.stack([results[j] for j in range(len(rows))])


def observe(factor: Array, samples: Array) -> Array:
    """The factor after [count, n + m, ...] more samples (x | y), by Householder reflections."""
    column = positions(samples.shape[1], samples.ndim - 2)

    def reflect(samples: Array, pivot: tuple[Any, Array]) -> tuple[Array, Array]:
        j, row = pivot
        lead, diagonal = samples[:, j], row[j]
        length = jnp.sqrt(diagonal**2 + dot(lead, lead))
        new_row = jnp.where(column >= j, diagonal * row + dot(lead[:, None], samples), 0) / length
        rest = samples - lead[:, None] * ((row + new_row) / (diagonal + length))
        return jnp.where(column > j, rest, 0), new_row

    batch = jnp.broadcast_shapes(factor.shape[2:], samples.shape[2:])
    return _by_rows(reflect, jnp.broadcast_to(samples, samples.shape[:2] + batch), factor)


def back_substitute(root: Array, right: Array) -> Array:
    """R⁻¹·right, for upper-triangular R of shape [n, n, ...] and `right` of [n, m, ...]."""

    def eliminate(rest: Array, pivot: tuple[Any, Array]) -> tuple[Array, Array]:
        j, column = pivot
        solved = rest[j] / column[j]
        return rest - column[:, None] * solved, solved

    right = jnp.broadcast_to(right, jnp.broadcast_shapes(right.shape, root[:, :1].shape))
    return _by_rows(eliminate, right.astype(root.dtype), root.swapaxes(0, 1), reverse=True)


def predict(factor: Array, x: Array) -> tuple[Array, Array]:
    """The prediction at x, and ‖x‖ in the norm of the inverse Gram matrix."""
    rest, prediction, squared = x, jnp.zeros(()), jnp.zeros(())
    for j, row in enumerate(factor):
        whitened = rest[j] / row[j]
        rest = rest - whitened * row[:-1]
        prediction, squared = prediction + whitened * row[-1], squared + whitened**2
    return prediction, safe_sqrt(squared)
