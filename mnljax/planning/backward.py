"""Backward induction and policy evaluation in a finite model. Tables are [..., T, N]."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.kernels.axes import computed_once, dot, largest, take
from mnljax.models import FiniteModel

# (one stage of the caller's tables, the outcomes' values [U, N]) -> the value to go, [N]
Backup = Callable[[Any, Array], Array]


def _no_values(model: FiniteModel, tables: Any) -> Array:
    batches = [leaf.shape[leaf.ndim - model.batch_rank :] for leaf in jax.tree.leaves(tables)]
    dtype = jnp.result_type(*jax.tree.leaves(tables))
    return jnp.zeros((model.states, *jnp.broadcast_shapes(*batches)), dtype)


def _next_values(values: Array, successors: Array) -> Array:
    return take(values[:, None, None], successors)


def backward_induction(
    model: FiniteModel,
    backup: Backup,
    tables: Any,
    *,
    clip: bool = False,
    prepare: Callable[[Any], Any] | None = None,
) -> Array:
    """Q [H, N] with Q = r + backup(prepare(tables), V'), V = max_a Q, and Q in [0, H] if `clip`.

    `prepare` is the work that does not depend on the values. It runs once if the stages share all
    its tables, and otherwise stage by stage, so that its results are still in the cache.
    """
    if prepare and all(leaf.shape[-2 - model.batch_rank] == 1 for leaf in jax.tree.leaves(tables)):
        tables, prepare = prepare(tables), None

    def stage(values: Array, inputs: Any) -> tuple[Array, Array]:
        rewards, successors, outcome_rewards, own = inputs
        outcome_values = _next_values(values, successors)
        if outcome_rewards is not None:
            outcome_values += outcome_rewards
        q = rewards + backup(prepare(own) if prepare else own, outcome_values)
        if clip:  # not with jnp.clip, which on a CPU turns NaN into a bound and hides a failed run
            q = jnp.where(q > model.horizon, model.horizon, jnp.where(q < 0, 0, q))
        q = computed_once(q)
        return largest(model.by_action(q)), q

    inputs = model.rewards, model.successors, model.outcome_rewards, tables
    return model.scan_stages(stage, _no_values(model, inputs), inputs, reverse=True)[1]


def optimal_q(model: FiniteModel, probabilities: Array) -> Array:
    """Q* [H, N] under [U, T, N] outcome probabilities."""
    return backward_induction(model, dot, probabilities)


def evaluate(model: FiniteModel, probabilities: Array, payoffs: Array, policy: Array) -> Array:
    """The expected sum of [T, N] `payoffs` under an [H, N] policy, from the first state."""

    def stage(values: Array, inputs: Any) -> tuple[Array, None]:
        successors, probabilities, payoffs, policy = inputs
        q = payoffs + dot(probabilities, _next_values(values, successors))
        return dot(model.by_action(policy), model.by_action(q)), None

    inputs = model.successors, probabilities, payoffs, policy
    values, _ = model.scan_stages(stage, _no_values(model, inputs), inputs, reverse=True)
    return dot(model.initial, values)
