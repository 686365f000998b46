"""Linear algebra on many small matrices: matrix axes first, batch axes last."""

from functools import reduce

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from mnljax.kernels.axes import LONGEST_UNROLLED, add_all, computed_once, dot, positions, total

# LLVM stops vectorising a loop that reads more addresses than about this.
_MOST_FUSED_LOADS = 240
ROUNDING_ULPS = 16  # allowed for the error of a sum of outer products and its factorisation


def identity(size: int, batch_rank: int) -> Array:
    """[size, size, 1, ...] booleans, true on the diagonal."""
    index = positions(size, batch_rank)
    return index[:, None] == index


def diagonal(matrix: Array) -> Array:
    return jnp.moveaxis(jnp.diagonal(matrix), -1, 0)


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


def matvec(matrix: Array, vector: Array) -> Array:
    """[m, n, ...] times [n, ...]."""
    if len(vector) > 2 * LONGEST_UNROLLED:
        return jnp.einsum("mn...,n...->m...", matrix, vector, precision="highest")
    return computed_once(add_all(matrix[:, j] * vector[j] for j in range(len(vector))))


def transposed(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def matmul(left: Array, right: Array) -> Array:
    """[m, k, ...] times [k, n, ...]."""
    if len(right) > 2 * LONGEST_UNROLLED:
        return jnp.einsum("mk...,kn...->mn...", left, right, precision="highest")
    return computed_once(add_all(left[:, j, None] * right[j] for j in range(len(right))))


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


def inverse_cholesky(matrix: Array) -> Array:
    """The lower-triangular W with WᵀW = M⁻¹, for positive definite M of shape [d, d, ...].

    Row j of the elimination holds row j of W up to the diagonal and the Cholesky factor's column j
    beyond it. `jnp.linalg` would factorise one matrix at a time, about ten times slower at d = 8.
    """
    size = len(matrix)
    if size > LONGEST_UNROLLED and matrix.size == size * size:  # nothing to vectorise across
        root = jnp.linalg.cholesky(matrix.reshape(size, size))
        return solve_triangular(root, jnp.eye(size, dtype=root.dtype), lower=True).reshape(
            matrix.shape
        )
    column = positions(size, matrix.ndim - 2)

    def next_row(j: Array | int, rows: Array | list[Array]) -> Array:
        row = jnp.where(column >= j, matrix[j], 0)
        for k, earlier in enumerate(rows):
            row -= earlier[j] * jnp.where((column <= k) | (column >= j), earlier, 0)
        return computed_once(jnp.where(column == j, 1, row) * jax.lax.rsqrt(row[j]))

    if size > LONGEST_UNROLLED:
        packed = jax.lax.fori_loop(
            0, size, lambda j, rows: rows.at[j].set(next_row(j, rows)), jnp.zeros_like(matrix)
        )
    else:
        done: list[Array] = []
        for j in range(size):
            done.append(next_row(j, done))
        packed = jnp.stack(done)
    return jnp.where(column[:, None] >= column, packed, 0)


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


def row_products(matrix: Array, vectors: Array, triangular: bool = False) -> list[Array]:
    """Each row of an [m, d, ...] matrix times [U, d, ...] vectors: m arrays of shape [U, ...].

    A list lets XLA keep the products in registers; as one array they would go through memory.
    """
    count, size = vectors.shape[:2]
    lengths = [i + 1 if triangular else size for i in range(len(matrix))]
    if sum(lengths) + count * (size + 1) > _MOST_FUSED_LOADS:
        return list(jnp.einsum("ij...,uj...->iu...", matrix, vectors, precision="highest"))
    return [add_all(vectors[:, j] * matrix[i, j] for j in range(n)) for i, n in enumerate(lengths)]


def whiten(whitener: Array, vectors: Array) -> list[Array]:
    """The d coordinates of Wφ for [U, d, ...] vectors φ. Then ‖Wφ‖ = ‖φ‖_{M⁻¹}."""
    return row_products(whitener, vectors, triangular=True)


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
