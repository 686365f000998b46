"""Products and factorisations of many small matrices, each in the form that suits its size."""

import operator
from functools import partial, reduce
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from mnljax.backend.axes import LONGEST_UNROLLED, add_all, sum_to
from mnljax.backend.fences import computed_once
from mnljax.backend.target import target

# LLVM stops vectorising a loop that reads more addresses than about this.
MOST_FUSED_LOADS = 240


def matvec(matrix: Array, vector: Array, *added: Array) -> Array:
    """[m, n, ...] times [n, ...], plus any [m, ...] that are `added`."""
    if len(vector) > (4 if matrix[0, 0].size > 1 or target().wide else 2) * LONGEST_UNROLLED:
        terms = [jnp.einsum("mn...,n...->m...", matrix, vector, precision="highest")]
    else:
        terms = [matrix[:, j] * vector[j] for j in range(len(vector))]
    return computed_once(add_all([*terms, *added]))


def long_matvec(matrix: Array, vector: Array) -> Array:
    """[m, n] times [n], for an n as large as the number of pairs."""
    if target().wide:
        return sum_to((len(matrix), 1), matrix, vector[None])[:, 0]
    return jnp.matmul(matrix, vector, precision="highest")


def transposed(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def matmul(left: Array, right: Array) -> Array:
    """[m, k, ...] times [k, n, ...]."""
    if len(right) > 2 * LONGEST_UNROLLED:
        return jnp.einsum("mk...,kn...->mn...", left, right, precision="highest")
    product = add_all(left[:, j, None] * right[j] for j in range(len(right)))
    # Entry by entry, a chain of large products has more inputs than a GPU's kernel may.
    large = target().gpu and len(left) * right.shape[1] > 2 * LONGEST_UNROLLED
    return (jax.lax.optimization_barrier if large else computed_once)(product)


def inverse_cholesky(matrix: Array) -> Array:
    """The lower-triangular W with WᵀW = M⁻¹, for positive definite M of shape [d, d, ...].

    Small matrices are factorised side by side, about ten times faster than one at a time.
    """
    size = len(matrix)
    if target().gpu and size <= LONGEST_UNROLLED // 2:
        return _by_entries(matrix)
    if size <= LONGEST_UNROLLED:
        return _by_rows(matrix)
    if size <= 2 * LONGEST_UNROLLED and (matrix.size > size * size or target().wide):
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


def _by_entries(matrix: Array) -> Array:
    """Each entry is a formula of its own, so that a GPU's thread does a whole matrix."""
    size, zero = len(matrix), jnp.zeros_like(matrix[0, 0])
    root: dict[tuple[int, int], Array] = {}
    inverse: dict[tuple[int, int], Array] = {}
    for j in range(size):
        column = [
            reduce(operator.sub, (root[i, k] * root[j, k] for k in range(j)), matrix[j, i])
            for i in range(j, size)
        ]
        inverse[j, j] = jax.lax.rsqrt(column[0])
        root |= {(i, j): x * inverse[j, j] for i, x in enumerate(column[1:], j + 1)}
        for i in range(j):
            inverse[j, i] = (
                -add_all(root[j, k] * inverse[k, i] for k in range(i, j)) * inverse[j, j]
            )
    entries = jnp.stack([inverse.get(place, zero) for place in np.ndindex(size, size)])
    # Without the barrier, each kernel that reads W would factorise M again.
    return jax.lax.optimization_barrier(entries.reshape(matrix.shape))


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
    parts = ((matrix[a:b, :b], computed_once(vectors[:, :b])) for a, b in bands)
    return [row for part in parts for row in _stored_products(*part)]


def _stored_products(matrix: Array, vectors: Array) -> list[Array]:
    """For one pair, as a matrix product: one large product, once it is applied to all pairs."""
    if matrix.ndim > 2:
        return list(matmul(matrix, transposed(vectors)))
    product = partial(jnp.tensordot, axes=(1, 1), precision="highest")
    # The right factor gives the innermost axis: the runs if there are any, or else the pairs.
    return list(product(vectors, matrix).T if target().wide else product(matrix, vectors))


def eigen(matrix: Array) -> tuple[Array, Array]:
    """The rising eigenvalues of one symmetric matrix, and its eigenvectors as columns."""

    def whole(matrix: Array) -> tuple[Array, Array]:
        return tuple(jnp.linalg.eigh(matrix))

    return jax.lax.platform_dependent(matrix, cpu=sequential_vmap(whole), default=whole)
