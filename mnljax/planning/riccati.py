"""The Riccati recursion and the states' second moments, for a system W = [A B] of shape [m, n]."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot
from mnljax.backend.matrices import inverse_cholesky, matmul, matvec, transposed
from mnljax.kernels.linalg import ROUNDING_ULPS, diagonal, identity, inner, rounded_up, sandwich
from mnljax.models import LinearGaussianModel
from mnljax.planning.plan import Plan
from mnljax.pytree import Node

# Actuators closer than this count as the same, or their rounding would pass for control.
_ALIKE_ULPS = 64


class LinearPolicy(Node):
    """a = gains[h]·s + noise·ξ, where ξ is standard normal."""

    gains: Array  # [H, k, m]
    noise: Array


class Regulator(Node):
    """The optimal control of one system."""

    gains: Array  # [H, k, m], K
    following: Array  # [H, m, m], the P of the next stage: its cost to go is sᵀPs + a constant
    noise_costs: Array  # [H], tr(PΣ)
    cost: Array  # the expected cost of an episode


def regulate(model: LinearGaussianModel, system: Array, *, refined: bool = False) -> Regulator:
    """Solve the Riccati recursion backwards from no terminal cost.

    In float32 it tells apart actuators that differ by 1%, or by 0.01% if `refined`, at more cost.
    """
    drift, control = system[:, : model.state_dim], system[:, model.state_dim :]
    noise = model.noise

    def stage(carry: tuple[Array, Array], _: None) -> tuple[Any, Any]:
        # Gains come from a copy of P that is rounded up at each stage. Otherwise a cheap action
        # would chase a direction that rounding has made negative. The cost is those gains' own.
        following, guarded = carry
        gain = _gain(drift, control, model.action_cost, guarded, refined)
        # A sum of semidefinite terms. The shorter form subtracts, and loses that in float32.
        own = model.state_cost + sandwich(transposed(gain), model.action_cost)
        loop = transposed(drift + matmul(control, gain))
        cost, upper = (_symmetric(own + sandwich(loop, x)) for x in carry)
        return (cost, rounded_up(upper)), (gain, following, inner(following, noise, 2))

    last = jnp.zeros_like(drift + model.state_cost)
    (first, _), stages = jax.lax.scan(stage, (last, last), length=model.horizon, reverse=True)
    cost = dot(model.initial, matvec(first, model.initial)) + stages[-1].sum(axis=0)
    return Regulator(*(*stages, cost))


def _symmetric(matrix: Array) -> Array:
    return (matrix + transposed(matrix)) / 2


def _gain(drift: Array, control: Array, price: Array, following: Array, refined: bool) -> Array:
    """K = −(R + BᵀPB)⁻¹BᵀPA, where R is the `price`.

    Forming BᵀPB squares B's condition number, and rounds a small R away. A `refined` gain uses that
    first solution only to choose coordinates for the actions, in which it solves again.
    """
    ulp = jnp.finfo(following.dtype).eps
    sizes = _sizes(control, following)
    pushed = matmul(transposed(control), following)
    whitener = inverse_cholesky(
        rounded_up(price + matmul(pushed, control)) + ROUNDING_ULPS * ulp * sizes
    )
    if refined:
        basis = jax.lax.stop_gradient(transposed(whitener))
        price = sandwich(transposed(basis), price + (_ALIKE_ULPS * ulp) ** 2 * sizes)
        return matmul(basis, _gain(drift, matmul(control, basis), price, following, False))
    return -matmul(transposed(whitener), matmul(whitener, matmul(pushed, drift)))


def _sizes(control: Array, following: Array) -> Array:
    """[k, k], the diagonal of BᵀPB if no terms cancelled: the scale of its rounding."""
    sizes = dot(control**2, abs(diagonal(following))[:, None])
    return identity(len(sizes), sizes.ndim - 1) * sizes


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


def linear_plan(model: LinearGaussianModel, theta: Array) -> Plan:
    """The optimal plan for one system."""
    regulator, states = regulate(model, theta), model.state_dim
    form = jax.vmap(sandwich, (None, 0))(transposed(theta), regulator.following)
    form = form.at[:, :states, :states].add(model.state_cost)
    form = form.at[:, states:, states:].add(model.action_cost)
    form = jnp.pad(form, [(0, 0), (0, 1), (0, 1)])
    form = form.at[:, -1, -1].set(jax.lax.cumsum(regulator.noise_costs, reverse=True))
    return Plan(-form, LinearPolicy(regulator.gains, jnp.zeros_like(regulator.cost)))
