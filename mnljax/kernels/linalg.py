"""Linear algebra on many small matrices: matrix axes first, batch axes last."""

from functools import reduce

import chex
import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import add_all, dot, positions, total
from mnljax.backend.matrices import inverse_cholesky, matmul, matvec, row_products, transposed

ROUNDING_ULPS = 16  # allowed for the error of a sum of outer products and its factorisation


def identity(size: int, batch_rank: int = 0) -> Array:
    """[size, size, 1, ...] booleans, true on the diagonal."""
    index = positions(size, batch_rank)
    return index[:, None] == index


def diagonal(matrix: Array) -> Array:
    return jnp.moveaxis(jnp.diagonal(matrix), -1, 0)


def rounding_share(matrix: Array, whitener: Array) -> Array:
    """The most by which rounding and `rounded_up` can overstate any squared norm, as a share."""
    inverse = total(whitener**2)  # its diagonal
    return 2 * ROUNDING_ULPS * jnp.finfo(matrix.dtype).eps * dot(diagonal(matrix), inverse)


def rounded_up(matrix: Array) -> Array:
    """A semidefinite matrix with its diagonal raised by what rounding may have cost it.

    With collinear features, a ridge is lost beside a large enough sum. This keeps it definite.
    """
    ulps = ROUNDING_ULPS * jnp.finfo(matrix.dtype).eps
    return matrix * (1 + ulps * identity(len(matrix), matrix.ndim - 2))


def checked_metric(matrix: Array, vector: Array) -> Array:
    """The symmetric part of a [d, d, ...] matrix, so derivatives treat both triangles alike."""
    chex.assert_shape(matrix, (len(vector), len(vector), *(None,) * (vector.ndim - 1)))
    return (matrix + matrix.swapaxes(0, 1)) / 2


def sandwich(outer: Array, middle: Array) -> Array:
    """outer·middle·outerᵀ."""
    return matmul(matmul(outer, middle), transposed(outer))


def inner(x: Array, y: Array, rank: int) -> Array:
    """Σ x·y over the first `rank` axes."""
    return reduce(lambda part, _: total(part), range(rank - 1), dot(x, y))


def log_determinant(triangular: Array) -> Array:
    return total(jnp.log(diagonal(triangular)))


def safe_sqrt(x: Array) -> Array:
    """√x, with derivative 0 instead of infinity at x = 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def solve(whitener: Array, vector: Array) -> Array:
    """M⁻¹·vector, given M's `inverse_cholesky`."""
    return matvec(whitener.swapaxes(0, 1), matvec(whitener, vector))


@jax.custom_jvp
def solved(matrix: Array, vector: Array) -> Array:
    """M⁻¹·vector. Its derivative is one more solve, not a pass through the factorisation."""
    return solve(inverse_cholesky(matrix), vector)


@solved.defjvp
def _solved_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    whitener = inverse_cholesky(primals[0])
    answer = solve(whitener, primals[1])

    def correction(matrix: Array, vector: Array) -> Array:
        return solve(whitener, vector - matvec(matrix, answer))

    return answer, jax.jvp(correction, primals, tangents)[1]


def whiten(whitener: Array, vectors: Array) -> list[Array]:
    """The d coordinates of Wφ for [U, d, ...] vectors φ. Then ‖Wφ‖ = ‖φ‖_{M⁻¹}."""
    return row_products(whitener, vectors, triangular=True)


def folded(matrix: Array) -> Array:
    """The lower-triangular matrix that has the same quadratic form as a symmetric one."""
    index = positions(len(matrix), matrix.ndim - 2)
    return matrix * (1 + jnp.sign(index[:, None] - index))


def quadratic_form(triangle: Array, vector: Array) -> Array:
    """vᵀMv, from the `folded` M, which takes half the work."""
    return add_all(
        x * row[0] for x, row in zip(vector, whiten(triangle, vector[None]), strict=True)
    )


def squared_norm(coordinates: list[Array]) -> Array:
    return add_all(x * x for x in coordinates)


def block_dot(x: Array, y: Array) -> Array:
    """The inner product of two [b, G, ...] vectors, each stored as G blocks of b coordinates."""
    return inner(x, y, 2)


def compensated_add(value: Array, lost: Array, increment: Array) -> tuple[Array, Array]:
    """Kahan's sum: the new value, and what rounding has left out of it so far.

    A plain float32 sum stops growing once it is ten million times its increments.
    """
    increment = increment + lost
    new_value = value + increment
    return new_value, increment - (new_value - value)


def log_determinants(matrix: Array) -> Array:
    """[T], of a block-diagonal [b, b, G, T] matrix."""
    return -2 * total(log_determinant(inverse_cholesky(matrix)))
