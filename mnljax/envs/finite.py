"""A model of finite states with its true parameter: sampling and exact values."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning, validation
from mnljax.envs.norms import checked_bound
from mnljax.kernels.axes import dot, largest, sample, take
from mnljax.kernels.runs import per_key
from mnljax.models import LogitModel, Trajectory
from mnljax.models.logit import cell
from mnljax.pytree import Node


class FiniteDynamics(Node):
    """An environment's tables, computed once for all episodes. Policies are [H, S, A]."""

    model: LogitModel
    by_stage: Array  # [T, U, N], the outcome probabilities as each episode reads them
    gaps: Array  # [H, N], V* − Q* in stored units
    optimal_value: Array  # in the user's units
    optimal_q: Array  # [H, N], in the user's units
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
        model = self.model.about_zero()
        rewards = model.rewards
        if model.outcome_rewards is not None:
            rewards += dot(self.probabilities, model.outcome_rewards)
        return self._evaluate(rewards, policy) + model.horizon * model.reward_shift

    def rollout(self, key: Array, policy: Array) -> Trajectory:
        model = self.model
        count = (1 + model.factors) * model.horizon + 1
        draws = per_key(lambda key: jax.random.uniform(key, (count,)), key)
        first = sample(model.initial, draws[0])

        def step(state: Array, inputs: Any) -> tuple[Array, tuple[Array, ...]]:
            policy, stage, draws = inputs
            action = sample(take(model.by_action(policy), state, 1), draws[0])
            pair = state * model.actions + action
            outcome, successor = model.step(stage, state, action, draws[1:])
            state = jnp.broadcast_to(successor, state.shape).astype(state.dtype)
            return state, (state, pair, action, outcome)

        stage_draws = draws[1:].reshape(model.horizon, -1, *key.shape)
        inputs = self._by_pair(policy), (self.probabilities, model.successors), stage_draws
        _, (states, pairs, actions, outcomes) = model.scan_stages(step, first, inputs, sparse=True)
        rewards = model.earned(partial(model.along, pairs=pairs), outcomes)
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
        return successor, outcome, model.earned(here, outcome)

    def _by_pair(self, policy: Array) -> Array:
        return policy.reshape(self.model.horizon, -1, *policy.shape[3:])

    def _evaluate(self, payoffs: Array, policy: Array) -> Array:
        stored = planning.evaluate(self.model, self.probabilities, payoffs, self._by_pair(policy))
        return stored * self.model.reward_scale


class FiniteEnv(Node):
    """An MDP with finite states: an MNL mixture (Li et al. 2024, Definition 2), or factored."""

    model: LogitModel
    parameter: Array  # [b, G, T], the true θ in stored form

    @property
    def theta(self) -> Array:
        """The true θ in the user's units: [d] if stages share it, else [H, d]."""
        return self.model.unpack(self.parameter)

    @property
    def bound(self) -> Array:
        """The B that learners are told, in the user's units."""
        return self.model.bound / self.model.feature_scale

    def with_theta(self, theta: Any, bound: Any = None) -> "FiniteEnv":
        """The same model with another true θ. `bound` has the default that it has everywhere."""
        theta = validation.shaped("theta", theta, self.theta.shape)
        bound = checked_bound(bound, theta) * self.model.feature_scale
        return FiniteEnv(self.model.replace(bound=bound), self.model.pack(theta))

    def dynamics(self) -> FiniteDynamics:
        model = self.model.about_zero()
        probabilities = model.probabilities(self.parameter)
        q = planning.solve(model, probabilities).q
        values = largest(model.by_action(q))
        gaps = jnp.repeat(values, model.actions, axis=1) - q
        optimal_value = dot(model.initial, model.user_values(values)[0])
        by_stage, optimal_q = probabilities.swapaxes(0, 1), model.user_values(q)
        return FiniteDynamics(self.model, by_stage, gaps, optimal_value, optimal_q, self.parameter)

    def checked_policy(self, policy: Any) -> Any:
        """A user's policy as an array, or a `ValueError`."""
        policy = validation.real_array("policy", policy)
        shape = self.model.horizon, self.model.states, self.model.actions
        if policy.shape != shape:
            raise ValueError(
                f"policy has shape {policy.shape}; pass action probabilities of shape "
                f"[H, S, A] = {shape}"
            )
        validation.require_distributions("policy", policy)
        return policy
