"""Refusing a problem whose actions float32 cannot tell apart."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.models import LogitModel
from mnljax.planning import evaluate

# Differences under this share of the rewards' span drown in the rounding of sums of rewards.
_FINEST = 1e-4
_WIDEST = 1e32  # beside a penalty of more sensible ranges, the other rewards would underflow


@jax.jit
def _gaps_and_size(env: FiniteEnv) -> tuple[Array, Array]:
    """With the expected sum of the rewards' magnitudes under the best policy."""
    dynamics, payoffs = env.dynamics(), env.model.payoffs
    own, by_outcome = jax.tree.map(jnp.abs, (payoffs.own, payoffs.by_outcome))
    policy = env.optimal_policy(None).reshape(dynamics.gaps.shape)
    return dynamics.gaps, evaluate(env.model, dynamics.probabilities, own, policy, by_outcome)


def require_distinct_actions(model: LogitModel, theta: Any) -> None:
    """Raise if rewards lie in tight clusters, far apart beside what actions can change.

    The model's leaves are still float64.
    """
    payoffs = model.payoffs
    if validation.is_traced(model, theta) or jnp.result_type(float) != jnp.float32:
        return
    span = payoffs.standard.scale
    if payoffs.units.span > _WIDEST * span:
        raise ValueError(
            f"rewards span {payoffs.units.span:.3g}, and float32 cannot hold that beside those "
            f"that span {span:.3g}; use a smaller penalty, or forbid the actions that risk it"
        )
    sensible = np.repeat(payoffs.safe, model.actions) & (payoffs.own >= payoffs.standard.origin)
    paid = payoffs.own + (0 if payoffs.by_outcome is None else payoffs.by_outcome)
    steps = np.diff(np.unique(paid[np.broadcast_to(sensible, paid.shape)]))
    if not 0 < steps[steps < span / 16].sum() < _FINEST * span:
        return
    with jax.core.eval_context(), jax.enable_x64():
        gaps, size = jax.device_get(_gaps_and_size(FiniteEnv(model, model.pack(theta))))
    stakes = gaps[np.broadcast_to(sensible, gaps.shape)].max()
    if 1e-13 * size < stakes < _FINEST * min(span, size):
        raise ValueError(
            f"rewards that no policy can avoid span {span:.3g}, but no action changes the return "
            f"by more than {stakes:.3g}, which float32 cannot resolve beside them; take out the "
            "part that actions cannot change, or build and run inside `with jax.enable_x64():`"
        )
