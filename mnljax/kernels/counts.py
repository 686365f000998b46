"""The regularised likelihood of all data so far, from outcome counts (Li et al. 2024, Eq. 1).

Tables are [..., T, N] over stages and pairs, and θ is [b, G, T] over blocks and stages. A θ with
one stage is fitted to every stage of the tables. Batch axes follow.
"""

from functools import partial
from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax.backend.axes import extremes, largest, sum_to, sums_by_index, take, total
from mnljax.backend.fences import computed_once
from mnljax.backend.matrices import matvec
from mnljax.backend.target import target
from mnljax.kernels import likelihood
from mnljax.kernels.linalg import identity, rounded_up, solved
from mnljax.kernels.newton import MOST_STEPS, damped_newton

_MOST_PAIRED_OUTCOMES = 8
_NEGLIGIBLE_LOGIT = 50
_WIDEST_SUMMED = 8  # wider vectors repay the transposes that a matrix product needs


def per_pair(blocks: Array, block: Array) -> Array:
    """Each pair's own block of a [..., G, T] array, given the [T, N] table of their indices."""
    axis = blocks.ndim - block.ndim
    return take(jnp.expand_dims(blocks, axis + 2), block, axis)


def block_sums(weights: Array, vectors: Array, block: Array, shape: tuple[int, ...]) -> Array:
    """Σ weight·vector over each block's pairs, for a θ of this shape.

    From [K, T, N] weights and [K, n, T, N] vectors to [n, G, T].
    """
    if shape[1] == 1 and vectors.shape[1] <= _WIDEST_SUMMED:
        table = likelihood.mean_feature(weights, vectors)
        return sum_to((len(table), shape[2], 1, *table.shape[3:]), table).swapaxes(1, 2)
    if shape[1] == 1:  # one matrix product, far faster than a scatter
        stage = "t" if shape[2] > 1 else ""
        rows = computed_once(vectors.swapaxes(0, 1))  # so that a loop transposes them just once
        product = jnp.einsum(f"iktn...,ktn...->i{stage}...", rows, weights, precision="highest")
        return product.reshape(len(product), 1, -1, *product.shape[2 if stage else 1 :])
    table = jnp.moveaxis(likelihood.mean_feature(weights, vectors), 0, 2)  # [T, N, n]
    block, add_up = block.reshape(block.shape[:2]), partial(sums_by_index, length=shape[1])
    if len(block) > 1:
        sums = jax.vmap(add_up, out_axes=1)(table, block)
    else:
        sums = add_up(table.swapaxes(0, 1), block[0])
    return jnp.moveaxis(sums if shape[2] > 1 else sums.sum(axis=1, keepdims=True), 2, 0)


class Counts(NamedTuple):
    """L(θ) = Σ −log p(θ) + (λ/2)‖θ‖²_𝔸. Its cost does not grow with the number of episodes."""

    features: Array  # [U, b, T, N]
    offsets: Array  # [U, T, N]
    block: Array  # [T, N]
    counts: Array  # [U, T, N], as floats
    regularization: Array  # λ
    penalty: Array | None = None  # [b, b, G, 1], 𝔸; None for the identity
    products: Array | None = None  # [K, n, T, N], if `with_products` has worked them out

    @property
    def visits(self) -> Array:
        return total(self.counts)

    def arranged_for(self, theta: Array) -> tuple[Counts, Array]:
        """The data and θ, with the stages as a first batch axis where that saves transposes."""
        dense_by_stage = theta.shape[1] == 1 < theta.shape[2] and self.features.shape[2] == 1
        # With too few runs to fill a vector, the pairs must stay the innermost axis.
        if not dense_by_stage or theta.ndim > 3 or not target().wide or target().gpu:
            return self, theta

        def moved(table: Array, stages: int) -> Array:
            return jnp.expand_dims(table.swapaxes(stages, stages + 1), stages)

        data = self._replace(
            features=moved(self.features, 2),
            offsets=moved(self.offsets, 1),
            block=moved(self.block, 0),
            counts=moved(self.counts, 1),
            penalty=None if self.penalty is None else self.penalty[:, :, :, :, None],
        )
        return data, theta[:, :, None]

    def logits(self, theta: Array) -> Array:
        """[U, T, N], without the offsets."""
        if theta.shape[1:3] == (1, 1) and len(theta) > _WIDEST_SUMMED:
            own = theta[:, 0, 0]
            return jnp.einsum("ubtn...,b...->utn...", self.features, own, precision="highest")
        return matvec(self.features, per_pair(theta, self.block))

    def probabilities(self, theta: Array) -> Array:
        own = per_pair(theta, self.block)
        return likelihood.softmax(own, self.features, self.offsets)

    def summed(self, weights: Array, vectors: Array, theta: Array) -> Array:
        return block_sums(weights, vectors, self.block, theta.shape)

    def surplus(self, probabilities: Array) -> Array:
        """Expected less observed counts, accurate also where a probability rounds to 1."""
        likely = probabilities > 0.5
        others = jnp.where(likely, total(jnp.where(likely, 0, probabilities)), 1 - probabilities)
        return probabilities * (self.visits - self.counts) - others * self.counts

    def gradient(self, theta: Array, probabilities: Array) -> Array:
        return self.summed(self.surplus(probabilities), self.features, theta) + self.pull(theta)

    def pull(self, theta: Array) -> Array:
        """λ𝔸θ, the gradient of the penalty."""
        return self.regularization * (
            theta if self.penalty is None else matvec(self.penalty, theta)
        )

    def hessian(self, theta: Array, probabilities: Array) -> Array:
        return self.with_ridge(self.curvature(theta, probabilities), self.regularization)

    def curvature(self, theta: Array, probabilities: Array) -> Array:
        """[n, G, T], the `_entries` of the data's part of the Hessian."""
        if (products := self.with_products().products) is None:
            products = _entries(likelihood.covariance(probabilities, self.features)[None])
            return self.summed(self.visits[None], products, theta)
        weights = jnp.stack([p * q for p, q in combinations(probabilities, 2)])
        return self.summed(self.visits * weights, products, theta)

    def with_products(self) -> Counts:
        """Cov φ = Σ_{u<v} p_u p_v (φ_u − φ_v)(φ_u − φ_v)ᵀ, whose matrices do not depend on θ."""
        if self.products is not None or not 1 < len(self.features) <= _MOST_PAIRED_OUTCOMES:
            return self
        differences = jnp.stack([x - y for x, y in combinations(self.features, 2)])
        return self._replace(products=_entries(differences[:, :, None] * differences[:, None]))

    def gram(self, theta: Array, kappa: Array) -> Array:
        """A = (λ/κ)·I + Σφφᵀ over the visits (Eq. 2)."""
        matrices = likelihood.gram(self.features, self.offsets)[None]
        return self.matrix(self.visits[None], matrices, theta, self.regularization / kappa)

    def minimise(self, start: Array, steps: int = MOST_STEPS) -> tuple[Array, Array]:
        """The MLE, and the most by which the last Newton step changed a difference of logits."""
        data, arranged = self.arranged_for(start)
        within_run = range(2 + arranged.ndim - start.ndim)

        def improve(theta: Array) -> tuple[Array, Array]:
            p = data.probabilities(theta)
            step = -solved(rounded_up(data.hessian(theta, p)), data.gradient(theta, p))
            return step, data.spread(theta, step).max(axis=tuple(within_run))

        theta, residual = damped_newton(improve, arranged, steps)
        return theta.reshape(start.shape), residual

    def spread(self, theta: Array, step: Array) -> Array:
        """[T, N], the most by which a step changes a difference of logits that bears on the loss.

        Pairs with no data do not, nor outcomes that are far too unlikely at both of its ends.
        """
        logits, shifts = self.logits(theta) + self.offsets, self.logits(step)
        top = largest(logits)
        moved = logits + shifts - extremes(shifts, logits == top)[0]
        counts = (jnp.maximum(logits, moved) > top - _NEGLIGIBLE_LOGIT) | (self.counts > 0)
        low, high = extremes(shifts, counts)
        return jnp.where(self.visits > 0, high - low, 0)

    def in_coordinates(self, lengths: Array) -> Counts:
        """The same data, for the parameter lengths·θ. `lengths` is [b, G, 1]."""
        penalty = identity(len(lengths), lengths.ndim - 1) if self.penalty is None else self.penalty
        features = self.features / per_pair(lengths, self.block)
        return self._replace(features=features, penalty=penalty / lengths / lengths[:, None])

    def matrix(self, weights: Array, matrices: Array, theta: Array, ridge: Array) -> Array:
        """ridge·𝔸 + Σ weight·matrix over each block's pairs, [b, b, G, T]."""
        return self.with_ridge(self.summed(weights, _entries(matrices), theta), ridge)

    def with_ridge(self, entries: Array, ridge: Array) -> Array:
        """ridge·𝔸 plus the matrix that has these `_entries`."""
        size = self.features.shape[1]
        whole = entries if len(entries) == size * size else entries[_triangle(size)[1]]
        penalty = identity(size, entries.ndim - 1) if self.penalty is None else self.penalty
        return whole.reshape(size, size, *whole.shape[1:]) + penalty * ridge


def _triangle(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of one triangle in a flat matrix, and where each entry is among those."""
    entry = np.arange(size * size).reshape(size, size)
    return np.unique(np.minimum(entry, entry.T).ravel(), return_inverse=True)


def _entries(matrices: Array) -> Array:
    """[K, n, ...] from symmetric [K, b, b, ...]: one triangle, unless they are tiny."""
    count, size, _, *rest = matrices.shape
    flat = matrices.reshape(count, -1, *rest)
    return flat[:, _triangle(size)[0]] if size > _WIDEST_SUMMED // 2 else flat
