"""From Q-values to the policy that is played."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import largest, total
from mnljax.models import LogitModel
from mnljax.pytree import Node

# Q-values this many rounding units apart are tied: the order of a sum must not choose an action.
_TIE_ULPS = 8
# A value counts as at most this many rewards there, so that a tie never costs a share of one.
_MOST_TIED_REWARDS = 16


class Plan(Node):
    """What an agent intends for one episode.

    In a linear-Gaussian model, `policy` is a `LinearPolicy` and `q` is [H, n + 1, n + 1]: each
    stage's Q-function as a quadratic form in (s, a, 1).
    """

    q: Array  # [H, S, A], in the user's units; −∞ for a forbidden action
    policy: Any  # [H, S, A], the probability of each action
    certificate: Array | None = None  # from agents that have one: at least V* − V^policy
    converged: Array | None = None  # with no resets: whether its value iteration did


def greedy_policy(model: LogitModel, q: Array, resolution: Any = None) -> Array:
    """[H, S, A], even over the best of [H, N] Q-values. NaN stays NaN.

    `resolution` is the rounding unit of what they were computed from, by default their own.
    """
    q = q.reshape(model.horizon, model.states, model.actions)
    best = largest(jnp.moveaxis(q, 2, 0))[:, :, None]
    most = _MOST_TIED_REWARDS * model.payoffs.standard.span / model.reward_scale
    unit = jnp.finfo(q.dtype).eps if resolution is None else resolution
    tied = q >= best - _TIE_ULPS * unit * jnp.minimum(jnp.abs(best), most)
    tied = jnp.where(jnp.isnan(q), jnp.nan, tied.astype(q.dtype))
    return tied / total(jnp.moveaxis(tied, 2, 0))[:, :, None]


def greedy_plan(model: LogitModel, q: Array) -> Plan:
    """Play the best allowed action of [H, N] sums of `model.rewards`, splitting ties evenly."""
    q = jnp.where(model.payoffs.own > -jnp.inf, q, -jnp.inf)
    policy = greedy_policy(model, q)
    return Plan(model.user_values(q).reshape(policy.shape), policy)
