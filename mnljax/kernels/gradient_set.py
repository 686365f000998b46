"""The confidence set of Li et al. (2024), Eq. 3."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot
from mnljax.backend.loops import sum_of_first
from mnljax.backend.matrices import inverse_cholesky, matvec
from mnljax.kernels.counts import Counts, per_pair
from mnljax.kernels.linalg import block_dot, solve

TINY = 1e-12
_GROUP = 8  # pairs that are summed at a time


class Distance(NamedTuple):
    value: Array  # [T, ...], Eq. 3's left side
    normal: Array  # its gradient
    hessian: Array  # 𝓗(θ)
    whitener: Array


class _Visited(NamedTuple):
    """A stage's pairs in groups along a first axis, with all that have data in the first few."""

    tables: dict[str, Array]  # the fields of `Counts`
    fitted: Array  # their surplus at the estimate
    groups: Array


class GradientSet(NamedTuple):
    """{θ: ‖θ‖ ≤ bound, ‖G(θ) − G(estimate)‖ ≤ radius in the norm of 𝓗(θ)⁻¹}."""

    data: Counts
    estimate: Array  # [b, G, T, ...], the MLE
    radius: Array
    bound: Array
    visited: _Visited | None = None

    def for_many_points(self) -> GradientSet:
        """The set of one stage, for a last axis of points. Its sums skip pairs with no data."""
        many = self._replace(estimate=self.estimate[..., None], data=_batched(self.data))
        pairs = self.data.visits.size
        if self.estimate.shape[1] > 1 or pairs <= 2 * _GROUP:
            return many
        visits = self.data.visits.ravel()
        order = jnp.argsort(visits == 0, stable=True)
        places = jnp.arange(math.ceil(pairs / _GROUP) * _GROUP)
        order = order[places % pairs]

        def in_order(table: Array) -> Array:
            table = jnp.broadcast_to(table, (*table.shape[:-2], *self.data.visits.shape))
            return table.reshape(*table.shape[:-2], 1, -1)[..., order]

        def grouped(table: Array) -> Array:
            return jnp.moveaxis(table.reshape(*table.shape[:-1], -1, _GROUP), -2, 0)

        features, offsets, block, counts = map(in_order, self.data[:4])
        counts *= places < pairs
        data = Counts(features, offsets, block, counts, self.data.regularization).with_products()
        tables = {
            name: grouped(x) for name, x in _turned(data)._asdict().items() if getattr(x, "ndim", 0)
        }
        fitted = grouped(data.surplus(data.probabilities(self.estimate)))
        return many._replace(visited=_Visited(tables, fitted, -(-(visits > 0).sum() // _GROUP)))

    def distance(self, theta: Array) -> Distance:
        def moments(data: Counts, fitted: Array) -> tuple[Array, Array]:
            p = data.probabilities(theta)
            change = data.summed(data.surplus(p) - fitted, data.features, theta)
            return change, data.curvature(theta, p)

        change, curvature = self._over_pairs(moments)
        change += self.data.pull(theta - self.estimate)
        hessian = self.data.with_ridge(curvature, self.data.regularization)
        whitener = inverse_cholesky(hessian)
        direction = solve(whitener, change)
        distance = jnp.sqrt(jnp.abs(block_dot(change, direction)))

        def skew(data: Counts, _: Array) -> Array:
            """𝓗 moves with θ too, by the features' third moment."""
            p = data.probabilities(theta)
            logits = matvec(data.features, per_pair(direction, data.block))
            squares = jnp.square(logits - dot(p, logits))
            return data.summed(data.visits * p * (squares - dot(p, squares)), data.features, theta)

        normal = (change - self._over_pairs(skew) / 2) / (distance + TINY)
        return Distance(distance, normal, hessian, whitener)

    def _over_pairs(self, term: Callable[[Counts, Array], Any]) -> Any:
        data = self.data
        if self.visited is None:
            return term(data, data.surplus(data.probabilities(self.estimate)))
        tables, fitted, groups = self.visited

        def of_group(*own: Any) -> Any:
            tables, fitted = _batched(own)
            return term(_turned(data._replace(**tables)), fitted)

        return sum_of_first(groups, of_group, tables, fitted)


def _batched[T](tables: T) -> T:
    return jax.tree.map(lambda x: x[..., None], tables)


def _turned(data: Counts) -> Counts:
    """Its products in the order in which a matrix product reads them, or back again."""
    return data._replace(products=jax.tree.map(lambda x: x.swapaxes(0, 1), data.products))
