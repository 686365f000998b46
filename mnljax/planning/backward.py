"""Backward induction and policy evaluation over finite states. Tables are [..., T, N].

Values are held less a level for each stage: the rewards' anchors and, over a long horizon, what all
sensible states' values have in common. Their differences then keep their digits.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.backend.axes import dot, extremes, largest, take
from mnljax.models import LogitModel
from mnljax.planning.plan import Plan, greedy_policy
from mnljax.pytree import Node

# (one stage of the caller's tables, the outcomes' values [U, N]) -> the value to go [N], or a pair
# of that and details to keep.
Backup = Callable[..., Any]
# The least and the greatest Q, each a number or a [T, 1] table.
Limits = tuple[Any, Any] | None

_SHORT_HORIZON = 32  # up to here, sums of rewards lose too little to be worth a baseline


def _no_values(model: LogitModel, tables: Any) -> Array:
    return jnp.zeros(model.states, jnp.result_type(*jax.tree.leaves(tables)))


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


def _next_stage(table: Array) -> Array:
    return jnp.concatenate([table[1:], jnp.zeros_like(table[:1])])


def _anchor_levels(model: LogitModel) -> Array:
    """[H, 1], what the anchors add to a sum of `model.rewards`."""
    return model.sums_to_go(-model.payoffs.units.origin / model.reward_scale)


class Solution(Node):
    """The result of backward induction, in units of `model.reward_scale`."""

    unclipped: Array  # [H, N], less the level
    details: Any  # whatever the backup reported, with a first axis of stages
    limits: Limits  # [H, 1] each, less the level
    level: Array  # [H, 1]
    baseline: Array  # [H, 1], the part of the level that does not come from the anchors
    clips_q: bool = struct.field(pytree_node=False, default=True)  # or else only V is limited

    @property
    def relative_q(self) -> Array:
        """[H, N], Q less the level."""
        return _clipped(self.unclipped, self.limits) if self.clips_q else self.unclipped

    @property
    def q(self) -> Array:
        """[H, N], in sums of `model.rewards`."""
        return self.relative_q + self.level

    def user_q(self, model: LogitModel) -> Array:
        """[H, N], in the user's units."""
        anchors = model.sums_to_go(model.payoffs.anchor)
        return (self.relative_q + self.baseline) * model.reward_scale + anchors

    def plan(self, model: LogitModel, resolution: Any = None) -> Plan:
        """Play the best action, splitting ties evenly. `resolution` is as in `greedy_policy`."""
        policy = greedy_policy(model, self.relative_q, resolution)
        return Plan(self.user_q(model).reshape(policy.shape), policy)

    def most(self, model: LogitModel) -> Array:
        """The best value from the first state, without the anchors."""
        best = largest(model.by_action(self.relative_q[0]))
        return dot(model.initial, best) + self.baseline[0, 0]

    def following_values(self, model: LogitModel) -> Array:
        """[H, S], each state's value at the next stage, less this stage's baseline."""
        values = _next_stage(largest(model.by_action(_clipped(self.unclipped, self.limits))))
        return values + (_next_stage(self.baseline) - self.baseline)

    def outcome_values(self, model: LogitModel, relative: bool = True) -> Array:
        """[U, H, N], each outcome's reward plus its successor's value, as the backup saw them."""
        values = self.following_values(model)
        if not relative:
            values += _next_stage(_anchor_levels(model)) + self.baseline
        by_state = jnp.expand_dims(values.swapaxes(0, 1), 2)
        return successor_values(by_state, model.successors, model.outcome_rewards)

    def mean_bonus(self, model: LogitModel, probabilities: Array) -> Array:
        """What the backup added to r + PV before clipping, on average, in the user's units."""
        rewards = model.payoffs.own / model.reward_scale
        added = self.unclipped - rewards - dot(probabilities, self.outcome_values(model))
        sensible = model.rewards >= -model.value_span  # a penalty would drown its bonus in rounding
        return added.mean(axis=(0, 1), where=sensible) * model.reward_scale


def backward_induction(
    model: LogitModel,
    backup: Backup,
    tables: Any,
    *,
    limits: Limits = None,
    prepare: Callable[[Any], Any] | None = None,
    relative: bool = False,
    with_level: bool = False,
) -> Solution:
    """Q = r + backup(prepare(tables), V'), clipped to `limits`, with V = max_a Q.

    Say that the backup is `relative` if a constant added to V' adds the same to its result. It then
    gets V' less its level, which keeps more digits, and `with_level` that [1] level as a third
    argument. A model with penalties has no lower limit.
    """
    levels, payoffs = _anchor_levels(model), model.payoffs
    if limits is not None:
        floor = jnp.where(payoffs.units.penalised, -jnp.inf, limits[0])
        limits = floor - levels, limits[1] - levels
    long = model.horizon > _SHORT_HORIZON

    def stage(carry: Any, inputs: Any) -> Any:
        values, baseline = carry
        rewards, successors, outcome_rewards, own, limits, level = inputs
        if long:
            common = _clipped(jnp.zeros(()), extremes(values, payoffs.safe))
            values, baseline = values - common, baseline + common
            limits = jax.tree.map(lambda x: x - baseline, limits)
            level += baseline
        seen = values if relative else values + level
        outcome_values = successor_values(seen, successors, outcome_rewards)
        result = backup(prepare(own) if prepare else own, outcome_values, *[level] * with_level)
        to_go, details = result if isinstance(result, tuple) else (result, None)
        q = rewards + (to_go if relative else to_go - level)
        values = largest(model.by_action(_clipped(q, limits)))
        return (values, baseline), (q, details, baseline)

    rewards = payoffs.own / model.reward_scale
    inputs = rewards, model.successors, model.outcome_rewards, tables, limits, _next_stage(levels)
    values = _no_values(model, inputs)
    first = values, values[:1] if long else None
    _, (q, details, baseline) = model.scan_stages(stage, first, inputs, reverse=True)
    if not long:
        return Solution(q, details, limits, levels, jnp.zeros_like(levels))
    limits = jax.tree.map(lambda x: x - baseline, limits)
    return Solution(q, details, limits, levels + baseline, baseline)


def solve(model: LogitModel, probabilities: Array) -> Solution:
    """Q* under [U, T, N] outcome probabilities."""
    return model.solve(model.expected, probabilities, relative=True)


def evaluate(
    model: LogitModel,
    tables: Any,
    payoffs: Array,
    policy: Array,
    outcome_payoffs: Array | None = None,
    backup: Backup | None = None,
) -> Array:
    """The expected sum of [T, N] `payoffs` under an [H, N] policy, from the first state.

    `tables` are the outcome probabilities, or whatever another `backup` reads. An infinite payoff
    counts for nothing if the policy never takes it, and otherwise the result is not finite.
    """

    def stage(values: Array, inputs: Any) -> tuple[Array, None]:
        successors, own, payoffs, outcome_payoffs, policy = inputs
        outcome_values = successor_values(values, successors, outcome_payoffs)
        payoffs = jnp.where((policy == 0) & jnp.isinf(payoffs), 0, payoffs)
        q = payoffs + (backup or model.expected)(own, outcome_values)
        return dot(model.by_action(policy), model.by_action(q)), None

    inputs = model.successors, tables, payoffs, outcome_payoffs, policy
    values, _ = model.scan_stages(stage, _no_values(model, inputs), inputs, reverse=True)
    return dot(model.initial, values)
