"""From Q-values to the policy that is played."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mnljax.kernels.axes import largest, total
from mnljax.models import LogitModel
from mnljax.pytree import Node

# Q-values this many rounding units apart are tied: the order of a sum must not choose an action.
_TIE_ULPS = 8


class Plan(Node):
    """What an agent intends for one episode.

    In a linear-Gaussian model, `policy` is a `LinearPolicy` and `q` is [H, n + 1, n + 1]: each
    stage's Q-function as a quadratic form in (s, a, 1).
    """

    q: Array  # [H, S, A], in the user's units
    policy: Any  # [H, S, A], the probability of each action
    certificate: Array | None = None  # from agents that have one: at least V* − V^policy


def greedy_plan(model: LogitModel, q: Array) -> Plan:
    """Play the best of [H, N] stored Q-values, splitting ties evenly. NaN stays NaN."""
    q = q.reshape(model.horizon, model.states, model.actions, *q.shape[2:])
    best = largest(jnp.moveaxis(q, 2, 0))[:, :, None]
    tied = q >= best - _TIE_ULPS * jnp.finfo(q.dtype).eps * jnp.abs(best)
    tied = jnp.where(jnp.isnan(q), jnp.nan, tied.astype(q.dtype))
    return Plan(model.user_values(q), tied / total(jnp.moveaxis(tied, 2, 0))[:, :, None])
