"""What can be recorded about each episode's plan, beside its regret."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import validation
from mnljax.agents import Agent
from mnljax.backend.axes import dot, largest
from mnljax.backend.matrices import matvec
from mnljax.envs import Dynamics, Env, FiniteDynamics, LinearDynamics, in_episode, truth_of
from mnljax.envs.bandit import BanditDynamics
from mnljax.models import FiniteModel
from mnljax.models.kinds import continues
from mnljax.planning import Plan

# All of an agent's diagnostics (True), or those with these names.
Wanted = bool | tuple[str, ...]


_OF_PLAN = {"certificate", "converged", "optimistic", "optimistic_share", "clipped_share"}
_NEED_THETA = {"covered", "estimation_error"}
# Those that lie between 0 and 1.
SHARES = _OF_PLAN - {"certificate"} | {"covered", "refuted", "empty_share", "acceptance_rate"}


def wanted(diagnostics: Any, envs: Iterable[Env], agents: Iterable[Agent]) -> Wanted:
    """The user's choice, checked before anything runs."""
    if not diagnostics or diagnostics is True:
        return bool(diagnostics)
    listed = isinstance(diagnostics, Iterable) and not isinstance(diagnostics, str)
    names = tuple(map(str, diagnostics)) if listed else (str(diagnostics),)
    known = _OF_PLAN
    if not known.issuperset(names):
        kinds = {type(env.model): env for env in envs}.values()
        known = known.union(*(jax.eval_shape(_own, *pair) for pair in product(kinds, agents)))
    return tuple(validation.choice("diagnostics", name, sorted(known)) for name in names)


def _own(env: Env, agent: Agent) -> dict[str, Array]:
    env = in_episode(env, key := jax.random.key(0), 1)
    return agent.diagnose(key, env.model, agent.init(env.model), _true_theta(env))


def _true_theta(env: Any) -> Array:
    """θ* in stored form. A wrong model has none, and the diagnostics that need it are NaN."""
    theta = getattr(env, "parameter", None)
    return jnp.full(env.model.parameter_shape, jnp.nan) if theta is None else theta


def measure(
    asked: Wanted, key: Array, dynamics: Dynamics, agent: Agent, state: Any, plan: Plan
) -> dict[str, Array]:
    """One number for each diagnostic. Nothing is traced for those not asked for."""
    if not asked:
        return {}
    truth = truth_of(dynamics)
    if isinstance(truth, LinearDynamics):
        found = _of_linear_plan(truth, plan)
    elif isinstance(truth, BanditDynamics):
        found = truth.optimism(plan.q)
    else:
        found = _of_plan(dynamics.model, truth, agent, plan)
    if asked is True or not _OF_PLAN.issuperset(asked):
        found |= agent.diagnose(key, dynamics.model, state, _true_theta(dynamics))
    if getattr(dynamics, "parameter", None) is None:
        found |= dict.fromkeys(found.keys() & _NEED_THETA, jnp.asarray(jnp.nan))
    return {
        name: jnp.broadcast_to(value, ()).astype(float)
        for name, value in found.items()
        if asked is True or name in asked
    }


def _at_least(value: Array, floor: Array, rounding: Array) -> Array:
    return value >= floor - rounding - 8 * jnp.finfo(value.dtype).eps * jnp.abs(floor)


def _of_plan(model: Any, dynamics: FiniteDynamics, agent: Agent, plan: Plan) -> dict[str, Array]:
    q = plan.q.reshape(model.horizon, -1)
    units = model.payoffs.standard
    size = jnp.abs(model.payoffs.anchor + units.origin).max(axis=(0, 1)) + 8 * units.span
    rounding = jnp.finfo(q.dtype).eps * model.horizon * size
    allowed = dynamics.gaps < jnp.inf
    start = dot(model.initial, largest(model.by_action(q[0])))
    found = {
        "optimistic": _at_least(start, dynamics.optimal_value, rounding),
        "optimistic_share": _at_least(q, dynamics.optimal_q, rounding).mean(
            axis=(0, 1), where=allowed
        ),
    }
    if continues(model):
        return {"optimistic": found["optimistic"]}
    if not isinstance(model, FiniteModel):
        return found

    # Only where there is something to explore: not a certain outcome, and not the last stage.
    stages = max(model.horizon - 1, 1)
    open_pairs = (model.uncertain & allowed)[:stages]
    clipped = _at_least(q, agent.cap(model), rounding)[:stages]
    counts = (clipped & open_pairs).sum(axis=(0, 1)), open_pairs.sum(axis=(0, 1))
    return found | {"clipped_share": counts[0] / jnp.maximum(counts[1], 1)}


def _of_linear_plan(dynamics: LinearDynamics, plan: Plan) -> dict[str, Array]:
    model = dynamics.model
    action = matvec(plan.policy.gains[0], model.initial)
    point = jnp.concatenate([model.initial, action, jnp.ones_like(action[:1])])
    rounding = 8 * jnp.finfo(point.dtype).eps * model.horizon * dynamics.best.cost
    return {"optimistic": dot(point, matvec(plan.q[0], point)) >= dynamics.optimal_value - rounding}
