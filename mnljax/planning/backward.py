"""Backward induction and policy evaluation over finite states. Tables are [..., T, N]."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.kernels.axes import add_all, computed_once, dot, largest, take
from mnljax.models import LogitModel
from mnljax.pytree import Node

# (one stage of the caller's tables, the outcomes' values [U, N]) -> the value to go [N], or a pair
# of that and details to keep. As a list of terms, those that read no values stay out of the loop
# that looks them up, which is not always vectorised.
Backup = Callable[[Any, Array], Any]
Limits = tuple[float, float] | None


def _no_values(model: LogitModel, tables: Any) -> Array:
    batches = [leaf.shape[leaf.ndim - model.batch_rank :] for leaf in jax.tree.leaves(tables)]
    dtype = jnp.result_type(*jax.tree.leaves(tables))
    return jnp.zeros((model.states, *jnp.broadcast_shapes(*batches)), dtype)


def successor_values(values: Array, successors: Any, outcome_rewards: Array | None) -> Array:
    if successors is None:  # the outcomes are the states
        return values
    following = take(
        jnp.expand_dims(values, range(1, successors.ndim + 2 - values.ndim)), successors
    )
    return following if outcome_rewards is None else following + outcome_rewards


def _clipped(q: Array, limits: Limits) -> Array:
    # Not jnp.clip, which on a CPU turns NaN into a limit and so hides a failed run.
    if limits is None:
        return q
    low, high = limits
    return jnp.where(q > high, high, jnp.where(q < low, low, q))


class Solution(Node):
    """The result of backward induction, in stored units."""

    unclipped: Array  # [H, N]
    details: Any  # whatever the backup reported, with a first axis of stages
    limits: Limits = struct.field(pytree_node=False)

    @property
    def q(self) -> Array:
        return _clipped(self.unclipped, self.limits)

    def following_values(self, model: LogitModel) -> Array:
        """[H, S], each state's value at the next stage."""
        values = largest(model.by_action(self.q))
        return jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])

    def outcome_values(self, model: LogitModel) -> Array:
        """[U, H, N], each outcome's reward plus the value of its successor at the next stage."""
        by_state = jnp.expand_dims(self.following_values(model).swapaxes(0, 1), 2)
        return successor_values(by_state, model.successors, model.outcome_rewards)

    def mean_bonus(self, model: LogitModel, probabilities: Array) -> Array:
        """What the backup added to r + PV before clipping, on average, in the user's units."""
        added = self.unclipped - model.rewards - dot(probabilities, self.outcome_values(model))
        return added.mean(axis=(0, 1)) * model.reward_scale


def backward_induction(
    model: LogitModel,
    backup: Backup,
    tables: Any,
    *,
    limits: Limits = None,
    prepare: Callable[[Any], Any] | None = None,
) -> Solution:
    """Q = r + backup(prepare(tables), V'), clipped to `limits`, with V = max_a Q.

    `prepare` is the work that does not depend on the values. It runs once if the stages share all
    its tables, and otherwise stage by stage, so that its results are still in the cache.
    """
    if prepare and all(leaf.shape[-2 - model.batch_rank] == 1 for leaf in jax.tree.leaves(tables)):
        tables, prepare = prepare(tables), None

    def stage(values: Array, inputs: Any) -> tuple[Array, tuple[Array, Any]]:
        rewards, successors, outcome_rewards, own = inputs
        outcome_values = successor_values(values, successors, outcome_rewards)
        result = backup(prepare(own) if prepare else own, outcome_values)
        to_go, details = result if isinstance(result, tuple) else (result, None)
        q = rewards + add_all(map(computed_once, to_go if isinstance(to_go, list) else [to_go]))
        return largest(model.by_action(_clipped(q, limits))), (q, details)

    inputs = model.rewards, model.successors, model.outcome_rewards, tables
    _, (q, details) = model.scan_stages(stage, _no_values(model, inputs), inputs, reverse=True)
    return Solution(q, details, limits)


def solve(model: LogitModel, probabilities: Array) -> Solution:
    """Q* under [U, T, N] outcome probabilities."""
    return backward_induction(model, model.expected, probabilities)


def evaluate(
    model: LogitModel,
    tables: Any,
    payoffs: Array,
    policy: Array,
    outcome_payoffs: Array | None = None,
    backup: Backup | None = None,
) -> Array:
    """The expected sum of [T, N] `payoffs` under an [H, N] policy, from the first state.

    `tables` are the outcome probabilities, or whatever another `backup` reads.
    """

    def stage(values: Array, inputs: Any) -> tuple[Array, None]:
        successors, own, payoffs, outcome_payoffs, policy = inputs
        outcome_values = successor_values(values, successors, outcome_payoffs)
        q = payoffs + (backup or model.expected)(own, outcome_values)
        return dot(model.by_action(policy), model.by_action(q)), None

    inputs = model.successors, tables, payoffs, outcome_payoffs, policy
    values, _ = model.scan_stages(stage, _no_values(model, inputs), inputs, reverse=True)
    return dot(model.initial, values)
