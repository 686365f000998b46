"""What can be recorded about each episode's plan, beside its regret."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array

from mnljax.agents import Agent
from mnljax.envs.finite import FiniteDynamics
from mnljax.kernels.axes import dot, largest
from mnljax.kernels.runs import across_runs
from mnljax.planning import Plan

# All of an agent's diagnostics (True), or those with these names.
Wanted = bool | tuple[str, ...]


def wanted(diagnostics: bool | str | Iterable[str]) -> Wanted:
    if isinstance(diagnostics, bool):
        return diagnostics
    return (diagnostics,) if isinstance(diagnostics, str) else tuple(diagnostics)


def check_recorded(asked: Wanted, recorded: Iterable[str]) -> None:
    for name in set(asked) - set(recorded) if isinstance(asked, tuple) else ():
        raise ValueError(
            f"diagnostics has {name!r}, which no agent here records; "
            "pass diagnostics=True to get all that there are"
        )


def measure(
    asked: Wanted, key: Array, dynamics: FiniteDynamics, agent: Agent, state: Any, plan: Plan
) -> dict[str, Array]:
    """One number per run for each diagnostic. Nothing is traced for those not asked for."""
    if not asked:
        return {}
    found = _of_plan(dynamics, plan)
    if asked is True or not set(asked) <= set(found):
        diagnose = across_runs(agent.diagnose, dynamics.model.batch_rank)
        found |= diagnose(key, dynamics.model, state, dynamics.parameter)
    return {
        name: jnp.broadcast_to(value, key.shape).astype(float)
        for name, value in found.items()
        if asked is True or name in asked
    }


def _of_plan(dynamics: FiniteDynamics, plan: Plan) -> dict[str, Array]:
    model = dynamics.model
    q = plan.q.reshape(model.horizon, -1, *plan.q.shape[3:])
    rounding = 1e-6 * model.horizon * (model.reward_scale + jnp.abs(model.reward_shift))
    ceiling = model.user_values(jnp.full(q.shape, model.horizon))
    start = dot(model.initial, largest(model.by_action(q[0])))
    return {
        "optimistic": start >= dynamics.optimal_value - rounding,
        "optimistic_share": (q >= dynamics.optimal_q - rounding).mean(axis=(0, 1)),
        "clipped_share": (q >= ceiling - rounding).mean(axis=(0, 1)),
    }
