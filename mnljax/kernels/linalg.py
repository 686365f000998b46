"""Linear algebra on many small matrices: matrix axes first, batch axes last."""

from functools import partial, reduce
from itertools import pairwise

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from mnljax.kernels.axes import LONGEST_UNROLLED, add_all, computed_once, dot, positions, total

# LLVM stops vectorising a loop that reads more addresses than about this.
MOST_FUSED_LOADS = 240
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
    if len(vector) > (4 if matrix[0, 0].size > 1 else 2) * LONGEST_UNROLLED:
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


def inverse_cholesky(matrix: Array, minor: bool = False) -> Array:
    """The lower-triangular W with WᵀW = M⁻¹, for positive definite M of shape [d, d, ...].

    Small matrices are factorised side by side, about ten times faster than one at a time. That is
    slow to compile beyond d = 8, and not worth it where the work is a `minor` part of the caller's.
    """
    size = len(matrix)
    if size <= (LONGEST_UNROLLED // 2 if minor else LONGEST_UNROLLED):
        return _by_rows(matrix)
    if size <= 2 * LONGEST_UNROLLED and matrix.size > size * size and not minor:
        return _by_halves(matrix)
    stack = jnp.moveaxis(matrix.reshape(size, size, -1), -1, 0)
    return jnp.moveaxis(_by_library(stack), 0, -1).reshape(matrix.shape)


def _by_rows(matrix: Array) -> Array:
    """Row j holds row j of W up to the diagonal, and the Cholesky factor's column j beyond it."""
    column = np.arange(len(matrix)).reshape(-1, *(1,) * (matrix.ndim - 2))  # masks are constants
    rows: list[Array] = []
    for j in range(len(matrix)):
        row = jnp.where(column >= j, matrix[j], 0)
        for k, earlier in enumerate(rows):
            row -= earlier[j] * jnp.where((column <= k) | (column >= j), earlier, 0)
        rows.append(computed_once(jnp.where(column == j, 1, row) * jax.lax.rsqrt(row[j])))
    return jnp.where(column[:, None] >= column, jnp.stack(rows), 0)


def _by_halves(matrix: Array) -> Array:
    """From the factors of the leading block and of its Schur complement."""
    half = len(matrix) // 2
    first = computed_once(_by_rows(matrix[:half, :half]))
    coupling = matmul(first, matrix[:half, half:])
    complement = matrix[half:, half:] - matmul(transposed(coupling), coupling)
    second = computed_once(_by_rows(computed_once(complement)))
    corner = -matmul(second, matmul(transposed(coupling), first))
    upper = jnp.concatenate([first, jnp.zeros_like(coupling)], axis=1)
    return jnp.concatenate([upper, jnp.concatenate([corner, second], axis=1)])


@jax.custom_jvp
def _by_library(stack: Array) -> Array:
    """For [n, d, d] matrices."""

    def whole(matrix: Array) -> Array:
        root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        unit = jnp.eye(len(root), dtype=root.dtype)
        return jax.lax.linalg.triangular_solve(root, unit, left_side=True, lower=True)

    # LAPACK's batches wait for XLA's threads, and can hang when other tiles hold them all.
    on_cpu = jax.vmap(sequential_vmap(whole))
    return jax.lax.platform_dependent(stack, cpu=on_cpu, default=jax.vmap(whole))


@_by_library.defjvp
def _by_library_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """dW = −Φ(W·dM·Wᵀ)·W, where Φ keeps the lower triangle and half of the diagonal."""
    whitener, product = _by_library(*primals), partial(jnp.matmul, precision="highest")
    change = product(product(whitener, tangents[0]), whitener.mT)
    return whitener, -product((jnp.tril(change) + jnp.tril(change, -1)) / 2, whitener)


def solve(whitener: Array, vector: Array) -> Array:
    """M⁻¹·vector, given M's `inverse_cholesky`."""
    return matvec(whitener.swapaxes(0, 1), matvec(whitener, vector))


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def solved(matrix: Array, vector: Array, minor: bool = False) -> Array:
    """M⁻¹·vector. Its derivative is one more solve, not a pass through the factorisation."""
    return solve(inverse_cholesky(matrix, minor), vector)


@solved.defjvp
def _solved_jvp(
    minor: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    whitener = inverse_cholesky(primals[0], minor)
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
    if sum(lengths) + (count if count <= LONGEST_UNROLLED else 1) * (size + 1) <= MOST_FUSED_LOADS:
        return [
            add_all(vectors[:, j] * matrix[i, j] for j in range(n)) for i, n in enumerate(lengths)
        ]
    if not triangular or size <= LONGEST_UNROLLED:
        return _stored_products(matrix, vectors)
    # Three bands of rows skip most of the zeros.
    bands = pairwise(size * i // 3 for i in range(4))
    return [x for a, b in bands for x in _stored_products(matrix[a:b, :b], vectors[:, :b])]


def _stored_products(matrix: Array, vectors: Array) -> list[Array]:
    """As one matrix product if the batch allows, whose result is read where it lies."""
    shape = len(vectors), *jnp.broadcast_shapes(matrix.shape[2:], vectors.shape[2:])
    ours, theirs = ([i for i, n in enumerate(x.shape[2:]) if n > 1] for x in (matrix, vectors))
    if not ours:
        return list(_matrix_product(matrix, transposed(vectors)).reshape(-1, *shape))
    if theirs and ours[0] <= theirs[-1]:
        return list(matmul(matrix, transposed(vectors)))
    products = _matrix_product(jnp.moveaxis(vectors, 1, -1), transposed(matrix))
    return [part.reshape(shape) for part in jnp.split(products, len(matrix), axis=1)]


def _matrix_product(left: Array, right: Array) -> Array:
    """[..., k] times [k, ...], as two matrices in the layout of XLA's fastest product."""
    left, right = computed_once(left.reshape(-1, len(right))), right.reshape(len(right), -1)
    return jnp.matmul(left, computed_once(right), precision="highest")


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
