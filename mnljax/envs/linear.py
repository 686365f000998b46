"""A linear-Gaussian system with quadratic costs: sampling and exact values."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import validation
from mnljax.backend.matrices import matmul, matvec
from mnljax.envs.conditioning import require_solvable
from mnljax.envs.norms import checked_bound
from mnljax.kernels.linalg import identity, inner, sandwich
from mnljax.models import LinearGaussianModel, Trajectory
from mnljax.planning import LinearPolicy, riccati
from mnljax.pytree import Node


class LinearDynamics(Node):
    """An environment's optimal control, computed once for all episodes."""

    model: LinearGaussianModel
    best: riccati.Regulator
    parameter: Array  # [m, n]

    @property
    def optimal_value(self) -> Array:
        return -self.best.cost

    def regret(self, policy: LinearPolicy) -> Array:
        """V* − V^π, as the expected cost of straying from the best action: never negative."""
        moments = riccati.second_moments(self.model, self.parameter, policy)
        model, control = self.model, self.parameter[:, self.model.state_dim :]
        jitter = policy.noise**2 * identity(model.action_dim)
        shaken = sandwich(control, jitter)

        def gap(error: Array, moment: Array, following: Array) -> Array:
            # Errors of twin actuators may cancel. They do so in B·error, but not in R + BᵀPB.
            effort = inner(model.action_cost, sandwich(error, moment) + jitter, 2)
            effect = inner(following, sandwich(matmul(control, error), moment) + shaken, 2)
            return abs(effort + effect)  # negative only by rounding or overflow

        errors = policy.gains - self.best.gains
        return jax.vmap(gap)(errors, moments, self.best.following).sum(axis=0)

    def value(self, policy: LinearPolicy) -> Array:
        return self.optimal_value - self.regret(policy)

    def rollout(self, key: Array, policy: LinearPolicy) -> Trajectory:
        model, size = self.model, self.model.state_dim
        draws = jax.random.normal(key, (model.horizon, model.parameter_shape[1]))

        def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Any]:
            gain, draw = inputs
            action = matvec(gain, state) + policy.noise * draw[size:]
            following = self._following(state, action, draw[:size])
            return following, (following, action, -model.cost(state, action))

        first = model.initial
        _, (states, actions, rewards) = jax.lax.scan(step, first, (policy.gains, draws))
        return Trajectory(jnp.concatenate([first[None], states]), actions, states, rewards)

    def first_state(self, key: Array) -> Array:
        return self.model.initial

    def transition(self, key: Array, stage: Any, state: Array, action: Any) -> tuple[Array, ...]:
        """One step of one run: the next state, which is also the outcome, and the reward."""
        following = self._following(state, action, jax.random.normal(key, state.shape))
        return following, following, -self.model.cost(state, action)

    def _following(self, state: Array, action: Array, draw: Array) -> Array:
        mean = matvec(self.parameter, jnp.concatenate([state, action]))
        return mean + matvec(self.model.noise_root, draw)


class LinearQuadraticEnv(Node):
    """The linear-quadratic regulator. Rewards are the costs with a minus sign."""

    model: LinearGaussianModel
    parameter: Array  # [m, n], W = [A B]

    @property
    def theta(self) -> Array:
        """[d], the entries of [A B] row by row."""
        return self.model.unpack(self.parameter)

    @property
    def bound(self) -> Array:
        return self.model.bound

    def with_theta(self, theta: Any, bound: Any = None) -> LinearQuadraticEnv:
        """The same model with another true θ. `bound` has the default that it has everywhere."""
        theta = validation.shaped("theta", theta, self.theta.shape)
        model = self.model.replace(bound=checked_bound(bound, theta))
        costs = model.state_cost, model.action_cost
        require_solvable(model, theta.reshape(model.parameter_shape), costs)
        return LinearQuadraticEnv(model, model.pack(jnp.asarray(theta)))

    def dynamics(self) -> LinearDynamics:
        best = riccati.regulate(self.model, self.parameter, refined=True)
        return LinearDynamics(self.model, best, self.parameter)

    def optimal_policy(self, resolution: Any) -> LinearPolicy:
        return riccati.linear_plan(self.model, self.parameter).policy

    def checked_policy(self, policy: Any) -> LinearPolicy:
        """A user's policy, or bare gains of shape [H, k, m] or [k, m], or a `ValueError`."""
        gains, noise = (
            (policy.gains, policy.noise) if isinstance(policy, LinearPolicy) else (policy, 0)
        )
        horizon, shape = self.model.horizon, (self.model.action_dim, self.model.state_dim)
        gains = validation.staged("policy", gains, "k, m", shape, horizon)
        validation.require_finite("policy", gains)
        noise = validation.number("policy.noise", noise, zero=True)
        return LinearPolicy(jnp.broadcast_to(gains, (horizon, *shape)), jnp.asarray(noise))
