"""The derivative of a policy's value in the outcome probabilities, by one pass forwards.

This is the transpose of backward induction. It is written out because XLA's CPU code for the
automatic one is up to twenty times slower.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import sum_to, sums_by_index, total
from mnljax.backend.matrices import long_matvec
from mnljax.models import FactoredModel, LogitModel
from mnljax.planning.backward import Solution


def sensitivity(model: LogitModel, probabilities: Array, solved: Solution, policy: Array) -> Array:
    """[U, T, N], shaped like the probabilities, for the [H, N] policy that `solved` evaluates."""
    if isinstance(model, FactoredModel):
        return _by_factor(model, probabilities, solved, policy)

    def advance(stage: Any, weights: Array) -> tuple[Array, Array]:
        successors, probabilities = stage
        if successors.shape[1] == 1:  # all pairs have the same successors
            flows = long_matvec(probabilities, weights)[:, None]
        else:
            flows = probabilities * weights
        return sums_by_index(flows.ravel(), successors.ravel(), model.states), weights

    weights = _forwards(model, policy, advance, (model.successors, probabilities))
    return sum_to(probabilities.shape, weights[None], solved.outcome_values(model))


def _forwards(model: LogitModel, policy: Array, advance: Callable, tables: Any) -> Any:
    """Stack what `advance(tables, each pair's chance) -> (each next state's chance, _)` gives."""

    def stage(reached: Array, inputs: Any) -> Any:
        policy, tables = inputs
        return advance(tables, jnp.repeat(reached, model.actions) * policy)

    return model.scan_stages(stage, model.initial, (policy, tables))[1]


def _by_factor(
    model: FactoredModel, probabilities: Array, solved: Solution, policy: Array
) -> Array:
    tables, gather = jax.vjp(model.factor_tables, probabilities[:, 0])
    order, sizes = list(model.structure.elimination()), model.structure.sizes

    def advance(following: Array, weights: Array) -> tuple[Array, list[Array]]:
        *partial_sums, last = model.partial_sums(tables, following)
        weights = sum_to(last.shape, weights.reshape(1, *sizes, model.actions, *weights.shape[1:]))
        slopes = {}
        for factor, values in zip(order[::-1], partial_sums[::-1], strict=True):
            own = tables[factor][:, None]
            values = values.reshape(len(own), -1, *values.shape[1:])
            slopes[factor] = sum_to(own.shape, weights[None], values)[:, 0]
            weights = sum_to(values.shape, weights[None], own).reshape(-1, *values.shape[2:])
        reached = weights.reshape(*(sizes[factor] for factor in order), *following.shape[1:])
        reached = jnp.moveaxis(reached, range(len(order)), order).reshape(following.shape)
        return reached, [slopes[factor] for factor in range(len(order))]

    slopes = _forwards(model, policy, advance, solved.following_values(model))
    return gather([total(slope) for slope in slopes])[0][:, None]
