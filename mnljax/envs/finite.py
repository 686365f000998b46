"""A model of finite states with its true parameter: sampling and exact values."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning, validation
from mnljax.backend.axes import dot, largest, sample, take
from mnljax.envs.labelled import checked_policy
from mnljax.envs.norms import checked_bound
from mnljax.models import LogitModel, Trajectory
from mnljax.models.labels import in_order
from mnljax.models.transitions import cell
from mnljax.pytree import Node


class FiniteDynamics(Node):
    """An environment's tables, computed once, in the user's units. Policies are [H, S, A]."""

    model: LogitModel
    by_stage: Array  # [T, U, N], the outcome probabilities as each episode reads them
    gaps: Array  # [H, N], V* − Q*; ∞ for a forbidden action
    optimal_value: Array
    optimal_q: Array  # [H, N]
    parameter: Array  # [b, G, T]

    @property
    def probabilities(self) -> Array:
        """[U, T, N]"""
        return self.by_stage.swapaxes(0, 1)

    def regret(self, policy: Array) -> Array:
        """V* − V^π, as the expected sum of the gaps.

        Unlike a difference of two values, this is never negative and is 0 for an optimal policy.
        """
        return self._evaluate(self.gaps, policy)

    def value(self, policy: Array) -> Array:
        payoffs = self.model.payoffs
        rewards = payoffs.own
        if payoffs.by_outcome is not None:
            rewards += dot(self.probabilities, payoffs.by_outcome)
        return self._evaluate(rewards, policy) + self.model.sums_to_go(payoffs.anchor)[0, 0]

    def rollout(self, key: Array, policy: Array) -> Trajectory:
        model = self.model
        count = (1 + model.factors) * model.horizon + 1
        draws = jax.random.uniform(key, (count,))
        first = sample(model.initial, draws[0])

        def step(state: Array, inputs: Any) -> tuple[Array, tuple[Array, ...]]:
            policy, stage, draws = inputs
            action = sample(take(model.by_action(policy), state, 1), draws[0])
            pair = state * model.actions + action
            outcome, successor = model.step(stage, state, action, draws[1:])
            state = successor.astype(state.dtype)
            return state, (state, pair, action, outcome)

        stage_draws = draws[1:].reshape(model.horizon, -1)
        inputs = self._by_pair(policy), (self.probabilities, model.successors), stage_draws
        _, (states, pairs, actions, outcomes) = model.scan_stages(step, first, inputs, sparse=True)
        rewards = model.payoffs.earned(partial(model.along, pairs=pairs), outcomes)
        return Trajectory(jnp.concatenate([first[None], states]), actions, outcomes, rewards)

    def first_state(self, key: Array) -> Array:
        """By bisection, since gymnax draws one at every step."""
        ends = jnp.cumsum(self.model.initial)
        return jnp.searchsorted(ends, jax.random.uniform(key) * ends[-1], side="right")

    def transition(self, key: Array, stage: Any, state: Array, action: Any) -> tuple[Array, ...]:
        """One step of one run: the next state, the outcome and the reward."""
        model = self.model
        here = partial(cell, stages=stage, pairs=state * model.actions + action)
        if model.successors is None:
            tables = self.probabilities[:, stage % self.probabilities.shape[1]], None
        else:
            tables = here(self.probabilities)[:, None], here(model.successors)[:, None]
        draws = jax.random.uniform(key, (model.factors,))
        outcome, successor = model.step(tables, state, action, draws)
        return successor, outcome, model.payoffs.earned(here, outcome)

    def _by_pair(self, policy: Array) -> Array:
        return policy.reshape(self.model.horizon, -1)

    def _evaluate(self, payoffs: Array, policy: Array) -> Array:
        model = self.model
        return model.criterion.evaluate(model, self.probabilities, payoffs, self._by_pair(policy))


class FiniteEnv(Node):
    """An MDP with finite states: an MNL mixture (Li et al. 2024, Definition 2), or factored."""

    model: LogitModel
    parameter: Array  # [b, G, T], the true θ in stored form
    parameter_lost: Array | None = None  # what rounding left out, so that `theta` is as given

    @classmethod
    def of(cls, model: LogitModel, theta: Any) -> FiniteEnv:
        """From θ in the user's units."""
        return cls(model, *model.basis.pack_exactly(theta.reshape(-1, model.dim)))

    @property
    def theta(self) -> Array:
        """The true θ in the user's units: [d] if stages share it, else [H, d]."""
        return self.model.unpack(self.parameter, self.parameter_lost)

    @property
    def bound(self) -> Array:
        """The B that learners are told, in the user's units."""
        return self.model.bound / self.model.feature_scale

    def with_theta(self, theta: Any, bound: Any = None) -> FiniteEnv:
        """The same model with another true θ. `bound` has the default that it has everywhere."""
        theta = validation.shaped(
            "theta", in_order(self.model.labels.features, theta), self.theta.shape
        )
        bound = checked_bound(bound, theta) * self.model.feature_scale
        return FiniteEnv.of(self.model.replace(bound=bound), theta)

    def dynamics(self) -> FiniteDynamics:
        model, probabilities, solution = self._solved()
        q = solution.relative_q
        gaps = jnp.repeat(largest(model.by_action(q)), model.actions, axis=1) - q
        optimal_q = solution.user_q(model)
        optimal_value = dot(model.initial, largest(model.by_action(optimal_q[0])))
        by_stage = probabilities.swapaxes(0, 1)
        return FiniteDynamics(self.model, by_stage, gaps, optimal_value, optimal_q, self.parameter)

    def optimal_policy(self, resolution: Any) -> Array:
        """Actions are tied if the rounding of the tables, by `resolution`, may have parted them."""
        model, _, solution = self._solved()
        return solution.plan(model, resolution).policy

    def _solved(self) -> tuple[LogitModel, Array, planning.Solution]:
        model = self.model.replace(payoffs=self.model.payoffs.in_user_units())
        probabilities = model.probabilities(self.parameter)
        return model, probabilities, planning.solve(model, probabilities)

    def checked_policy(self, policy: Any) -> Any:
        """A user's policy as an array, or a `ValueError`."""
        return checked_policy(self.model, policy)
