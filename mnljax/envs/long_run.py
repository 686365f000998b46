"""The truth of an MDP with no resets: steps along its path, and exact long-run values."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.backend.axes import dot, positions, sample, take
from mnljax.envs.finite import FiniteDynamics, FiniteEnv
from mnljax.models import LogitModel, Trajectory
from mnljax.models.transitions import cell
from mnljax.precision import in_float64, on_device, on_host
from mnljax.solvers import markov

_TIE_ULPS = 16


class Tables(NamedTuple):
    """What the exact solver reads. Rewards are less the anchor."""

    successors: Any  # [U, N]
    chances: Any  # [U, N]
    rewards: Any  # [N], the means
    initial: Any
    leak: Any
    span: Any

    @property
    def mdp(self) -> markov.Mdp:
        return markov.Mdp.of(*self[:4])


@in_float64
def tables_of(model: Any, probabilities: Array) -> Tables:
    chances, payoffs = probabilities[:, 0], model.payoffs
    rewards = payoffs.own[0]
    if payoffs.by_outcome is not None:
        rewards += dot(chances, payoffs.by_outcome[:, 0])
    if model.successors is None:
        successors = positions(model.states, 1).astype(jnp.int32)
        chances = jax.vmap(partial(model.expected, chances))(jnp.eye(model.states))
    else:
        successors = model.successors[:, 0]
    leak = 0 * model.bound if model.criterion.leak is None else model.criterion.leak
    return Tables(successors, chances, rewards, model.initial, leak, payoffs.standard.span)


def _exactly(function: Callable, like: Any, *arguments: Any) -> Any:
    """A NumPy function in float64, which may be called under `jit` and `vmap`."""

    def solved(*given: Any) -> Any:
        return jax.tree.map(lambda x, y: np.asarray(x, y.dtype), on_host(function)(*given), like)

    if not validation.is_traced(arguments):
        return on_device(solved(*arguments))
    return jax.pure_callback(solved, like, *arguments, vmap_method="sequential")


def _like_values(model: LogitModel) -> markov.Values:
    like: Any = jax.ShapeDtypeStruct((model.states,), model.initial.dtype)
    return markov.Values(like, like, like, like)


def _evaluated(tables: Tables, policy: np.ndarray) -> markov.Values:
    return markov.evaluate(tables.mdp, policy, tables.leak)


def _optimised(tables: Tables) -> tuple[np.ndarray, np.ndarray, markov.Values]:
    """With the actions tied that the rounding of the tables may have parted."""
    mdp, eps = tables.mdp, np.finfo(jnp.result_type(float)).eps
    _, gaps, found = markov.optimise(mdp, tables.leak, tables.span)
    reached = mdp.reached().nonzero()[0]
    worst, best = reached[found.gains[reached].argmin()], reached[found.gains[reached].argmax()]
    if (lead := found.gains[best] - found.gains[worst]) > 2 * markov.EQUAL_GAINS * tables.span:
        raise ValueError(
            f"the optimal gain depends on the start state: from state {best} it is {lead:.6g} more "
            f"than from state {worst}, and both can be reached, so one early step could cost "
            "for ever; let those states lead to each other, or pass a discount"
        )
    own = np.repeat(found.values, gaps.shape[1])
    moves = (tables.chances * abs(found.values[tables.successors] - own)).sum(axis=0)
    least = np.take_along_axis(moves.reshape(gaps.shape), gaps.argmin(axis=1)[:, None], 1)
    gaps = np.where(gaps <= _TIE_ULPS * eps * (tables.span + least), 0, gaps)
    return (gaps == 0) / (gaps == 0).sum(axis=1, keepdims=True), gaps, found


@jax.jit
def _value(model: Any, tables: Tables, policy: Array, found: Any) -> Array:
    """From the first state. Its derivative is the policy gradient theorem's, for the tables too."""
    exact = dot(model.initial, found.gains if model.criterion.leak is None else found.values)
    following = dot(tables.chances, found.values[tables.successors])
    q = (tables.rewards + model.criterion.discount * following).reshape(policy.shape)
    gains = dot(tables.chances, found.gains[tables.successors]).reshape(policy.shape)
    weighted = found.occupancy[:, None] * jnp.where(model.available[0], q, 0)
    slope = (policy * (weighted + found.passing[:, None] * gains)).sum()
    return exact + (slope - jax.lax.stop_gradient(slope)) + _anchor(model)


def _anchor(model: Any) -> Array:
    return model.payoffs.anchor[0, 0] * model.criterion.steps(model)


def _in_user_units(model: Any, found: markov.Values) -> Array:
    """A constant reward leaves the bias as it is."""
    return found.values + (0 if model.criterion.leak is None else _anchor(model))


class ContinuingDynamics(FiniteDynamics):
    """Policies are [1, S, A], and a rollout is one step."""

    def value(self, policy: Array) -> Array:
        model, tables = self.model, tables_of(self.model, self.probabilities)
        fixed = jax.lax.stop_gradient((tables, policy[0]))
        return _value(model, tables, policy[0], _exactly(_evaluated, _like_values(model), *fixed))

    def regret(self, policy: Array) -> Array:
        return jnp.maximum(self.optimal_value - self.value(policy), 0)

    def state_values(self, policy: Array) -> Array:
        model, tables = self.model, tables_of(self.model, self.probabilities)
        return _in_user_units(model, _exactly(_evaluated, _like_values(model), tables, policy[0]))

    def gap(self, policy: Array, step: Trajectory) -> Array:
        """The regret of a step. A policy of NaN gives NaN, so that its run is marked as failed."""
        pair = self.model.pairs(step)[0]
        return take(self.gaps[0], pair) + 0 * take(policy.reshape(-1), pair)

    def rollout(self, key: Array, policy: Array, start: Array | None = None) -> Trajectory:
        model = self.model
        state = self.first_state(jax.random.fold_in(key, 1)) if start is None else start
        draws = jax.random.uniform(key, (1 + model.factors,))
        pairs = state * model.actions + positions(model.actions)
        action = sample(take(policy.reshape(-1, 1), pairs), draws[0]).astype(jnp.int32)
        here = partial(cell, stages=0, pairs=state * model.actions + action)
        tables = jax.tree.map(lambda x: x[:, 0], (self.probabilities, model.successors))
        outcome, following = model.step(tables, state, action, draws[1:])
        states = jnp.stack([state, following]).astype(jnp.int32)
        paid = model.payoffs.earned(here, outcome)
        return Trajectory(states, action[None], outcome[None], paid[None])


class Optimum(NamedTuple):
    policy: Array  # [1, S, A]
    gaps: Array  # [1, N]
    values: Array  # [S], the bias or the discounted values
    value: Array


class ContinuingEnv(FiniteEnv):
    """An MDP with no resets. It is solved when it is built."""

    optimum: Any = None

    @classmethod
    def solved(cls, env: FiniteEnv) -> ContinuingEnv:
        """From one whose model already has the criterion."""
        model = env.model
        tables = tables_of(model, _probabilities(model, env.parameter))
        table = jax.ShapeDtypeStruct((model.states, model.actions), model.initial.dtype)
        like = table, table, _like_values(model)
        policy, gaps, found = _exactly(_optimised, like, jax.lax.stop_gradient(tables))
        value, values = _value(model, tables, policy, found), _in_user_units(model, found)
        optimum = Optimum(policy[None], gaps.reshape(1, -1), values, value)
        return cls(model, env.parameter, env.parameter_lost, optimum)

    def with_theta(self, theta: Any, bound: Any = None) -> ContinuingEnv:
        return self.solved(super().with_theta(theta, bound))

    def dynamics(self) -> ContinuingDynamics:
        model, (_, gaps, values, value) = self.model, self.optimum
        by_stage = model.probabilities(self.parameter).swapaxes(0, 1)
        q = jnp.repeat(values - dot(model.initial, values) + value, model.actions) - gaps
        return ContinuingDynamics(model, by_stage, gaps, value, q, self.parameter)

    def optimal_policy(self, resolution: Any) -> Array:
        return self.optimum.policy


@in_float64
def _probabilities(model: LogitModel, theta: Array) -> Array:
    return model.probabilities(theta)
