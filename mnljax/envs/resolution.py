"""Refusing a problem whose actions float32 cannot tell apart."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.models import LogitModel

# Differences under this share of the rewards' span drown in the rounding of sums of rewards.
_FINEST = 1e-4


def require_distinct_actions(model: LogitModel, theta: Any) -> None:
    """Raise if rewards lie in tight clusters, and no action changes which cluster is earned.

    The model's leaves are still float64.
    """
    payoffs = model.payoffs
    if validation.is_traced(model, theta) or jnp.result_type(float) != jnp.float32:
        return
    span = payoffs.standard.scale
    sensible = np.repeat(payoffs.safe, model.actions) & (payoffs.own >= payoffs.standard.origin)
    paid = payoffs.own + (0 if payoffs.by_outcome is None else payoffs.by_outcome)
    steps = np.diff(np.unique(paid[np.broadcast_to(sensible, paid.shape)]))
    if not 0 < steps[steps < span / 16].sum() < _FINEST * span:
        return
    with jax.core.eval_context(), jax.enable_x64():
        gaps = np.asarray(jax.jit(FiniteEnv.dynamics)(FiniteEnv(model, model.pack(theta))).gaps)
    stakes = gaps[np.broadcast_to(sensible, gaps.shape)].max()
    if 1e-13 * model.horizon * span < stakes < _FINEST * span:
        raise ValueError(
            f"rewards that no policy can avoid span {span:.3g}, but no action changes the return "
            f"by more than {stakes:.3g}, which float32 cannot resolve beside them; take out the "
            "part that actions cannot change, or build and run inside `with jax.enable_x64():`"
        )
