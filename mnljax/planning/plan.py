"""From Q-values to the policy that is played."""

import jax.numpy as jnp
from jax import Array

from mnljax.kernels.axes import largest, total
from mnljax.models import FiniteModel
from mnljax.pytree import Node

# Q-values this many rounding units apart are tied: the order of a sum must not choose an action.
_TIE_ULPS = 8


class Plan(Node):
    """What an agent intends for one episode."""

    q: Array  # [H, S, A], in the user's units
    policy: Array  # [H, S, A], the probability of each action


def greedy_plan(model: FiniteModel, q: Array) -> Plan:
    """Play the best of [H, N] stored Q-values, splitting ties evenly. NaN stays NaN."""
    q = q.reshape(model.horizon, model.states, model.actions, *q.shape[2:])
    best = largest(jnp.moveaxis(q, 2, 0))[:, :, None]
    tied = q >= best - _TIE_ULPS * jnp.finfo(q.dtype).eps * jnp.abs(best)
    tied = jnp.where(jnp.isnan(q), jnp.nan, tied.astype(q.dtype))
    return Plan(model.user_values(q), tied / total(jnp.moveaxis(tied, 2, 0))[:, :, None])
