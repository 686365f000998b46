"""Online ridge regression in square-root form.

A factor [n, n + 1, ...] holds (R | c), where R is upper triangular, RᵀR = λI + Σxxᵀ, and the
estimate is R⁻¹c. The Gram matrix itself would lose λ in float32 when the x are nearly parallel.
"""

import jax.numpy as jnp
from jax import Array

from mnljax.kernels.axes import computed_once, positions
from mnljax.kernels.linalg import safe_sqrt


def observe(factor: Array, x: Array, y: Array) -> Array:
    """The factor after one more sample, by Givens rotations."""
    sample, rows = jnp.concatenate([x, y[None]]), []
    for j, row in enumerate(factor):
        length = jnp.sqrt(row[j] ** 2 + sample[j] ** 2)
        cos, sin = row[j] / length, sample[j] / length
        rows.append(cos * row + sin * sample)
        later = positions(len(sample), y.ndim) > j
        sample = computed_once(jnp.where(later, cos * sample - sin * row, 0))
    return jnp.stack(rows)


def predict(factor: Array, x: Array) -> tuple[Array, Array]:
    """The prediction at x, and ‖x‖ in the norm of the inverse Gram matrix."""
    rest, prediction, squared = x, jnp.zeros(()), jnp.zeros(())
    for j, row in enumerate(factor):
        whitened = rest[j] / row[j]
        rest = computed_once(rest - whitened * row[:-1])
        prediction, squared = prediction + whitened * row[-1], squared + whitened**2
    return prediction, safe_sqrt(squared)
