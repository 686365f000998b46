"""The Riccati recursion and the states' second moments, for a system W = [A B] of shape [m, n]."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.kernels.axes import computed_once, dot
from mnljax.kernels.linalg import inner, inverse_cholesky, matmul, matvec, sandwich, transposed
from mnljax.models import LinearGaussianModel
from mnljax.planning.plan import Plan
from mnljax.pytree import Node


class LinearPolicy(Node):
    """a = gains[h]·s + noise·ξ, where ξ is standard normal."""

    gains: Array  # [H, k, m]
    noise: Array


class Regulator(Node):
    """The optimal control of one system."""

    gains: Array  # [H, k, m], K
    following: Array  # [H, m, m], the P of the next stage: its cost to go is sᵀPs + a constant
    curvature: Array  # [H, k, k], R + BᵀPB: what straying from the best action costs
    noise_costs: Array  # [H], tr(PΣ)
    cost: Array  # the expected cost of an episode


def regulate(model: LinearGaussianModel, system: Array) -> Regulator:
    """Solve the Riccati recursion backwards from no terminal cost."""
    drift, control = system[:, : model.state_dim], system[:, model.state_dim :]
    noise = model.noise

    def stage(following: Array, _: None) -> tuple[Array, Any]:
        pushed = matmul(transposed(control), following)
        curvature = model.action_cost + matmul(pushed, control)
        whitener = inverse_cholesky(curvature)
        gain = -matmul(transposed(whitener), matmul(whitener, matmul(pushed, drift)))
        # A sum of semidefinite terms. The shorter form subtracts, and loses that in float32.
        cost = model.state_cost + sandwich(transposed(gain), model.action_cost)
        cost += sandwich(transposed(drift + matmul(control, gain)), following)
        cost = computed_once((cost + transposed(cost)) / 2)
        return cost, (gain, following, curvature, inner(following, noise, 2))

    last = jnp.zeros_like(drift + model.state_cost)
    first, stages = jax.lax.scan(stage, last, length=model.horizon, reverse=True)
    cost = dot(model.initial, matvec(first, model.initial)) + stages[-1].sum(axis=0)
    return Regulator(*(*stages, cost))


def second_moments(model: LinearGaussianModel, system: Array, policy: LinearPolicy) -> Array:
    """[H, m, m], E[ssᵀ] at each stage under a policy."""
    drift, control = system[:, : model.state_dim], system[:, model.state_dim :]
    added = model.noise + policy.noise**2 * matmul(control, transposed(control))

    def stage(moment: Array, gain: Array) -> tuple[Array, Array]:
        return sandwich(drift + matmul(control, gain), moment) + added, moment

    first = model.initial[:, None] * model.initial
    shape = jax.eval_shape(stage, first, policy.gains[0])[0].shape
    return jax.lax.scan(stage, jnp.broadcast_to(first, shape), policy.gains)[1]


def cost_gradient(model: LinearGaussianModel, system: Array, regulator: Regulator) -> Array:
    """The derivative of the optimal cost in W: 2·Σₕ Pₕ₊₁·E[s′zᵀ]."""
    drift, control = system[:, : model.state_dim], system[:, model.state_dim :]
    moments = second_moments(model, system, LinearPolicy(regulator.gains, jnp.zeros(())))

    def add(gradient: Array, stage: tuple[Array, Array, Array]) -> tuple[Array, None]:
        gain, following, moment = stage
        by_state = matmul(matmul(following, drift + matmul(control, gain)), moment)
        return gradient + jnp.concatenate([by_state, matmul(by_state, transposed(gain))], 1), None

    stages = regulator.gains, regulator.following, moments
    return 2 * jax.lax.scan(add, jnp.zeros_like(system), stages)[0]


def linear_plan(model: LinearGaussianModel, system: Array) -> Plan:
    """The optimal plan for one system."""
    regulator, states = regulate(model, system), model.state_dim
    form = jax.vmap(sandwich, (None, 0))(transposed(system), regulator.following)
    form = form.at[:, :states, :states].add(model.state_cost)
    form = form.at[:, states:, states:].add(model.action_cost)
    form = jnp.pad(form, [(0, 0), (0, 1), (0, 1), *[(0, 0)] * model.batch_rank])
    form = form.at[:, -1, -1].set(jax.lax.cumsum(regulator.noise_costs, reverse=True))
    return Plan(-form, LinearPolicy(regulator.gains, jnp.zeros_like(regulator.cost)))
