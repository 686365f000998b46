"""Checks on an environment."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import envs
from mnljax.conformance.expectation import expect
from mnljax.envs import FiniteEnv
from mnljax.models import Trajectory
from mnljax.models.kinds import continues
from mnljax.offline.fitting import tally
from mnljax.planning import LinearPolicy
from mnljax.simulation import optimal_value, policy_value, rollout, state_values
from mnljax.validation import ROUNDING

_ROLLOUTS = 10_000


def check_env(env: Any) -> None:
    """Check that an environment's samples, exact values and true model all describe one MDP."""
    env = envs.truth_of(envs.in_episode(env, jax.random.key(0), 1))
    norms = np.linalg.norm(env.theta, axis=-1)
    expect(norms <= env.bound * (1 + 2 * ROUNDING), "θ must lie within the bound that learners get")
    policy = env.checked_policy(_some_policy(env))
    keys = jax.random.split(jax.random.key(0), _ROLLOUTS)
    played = jax.vmap(lambda key: rollout(key, env, policy))(keys)
    returns = np.asarray(played.rewards, float).reshape(_ROLLOUTS, -1).sum(-1)
    value = float(policy_value(env, policy))
    span: Any = 0
    shift: Any = value
    if isinstance(env, FiniteEnv):
        _check_tables(env, played)
        payoffs = env.model.payoffs
        span, shift = (
            env.model.horizon * x for x in (payoffs.units.span, abs(payoffs.anchor).max())
        )
    rounding = 1e-4 * float(span + abs(shift))
    # The second term allows for a reward so rare that no rollout met it.
    noise = 5 * returns.std() / _ROLLOUTS**0.5 + 10 * span / _ROLLOUTS
    if continues(env.model):  # a rollout is one step, so it must keep Bellman's equation instead
        values, criterion = np.asarray(state_values(env, policy), float), env.model.criterion
        ahead = float(criterion.discount) * values[played.states[:, 1]]
        returns += ahead - (criterion.leak is None) * values[played.states[:, 0]]
        noise = 5 * returns.std() / _ROLLOUTS**0.5 + 10 * (span + np.ptp(values)) / _ROLLOUTS
    expect(abs(returns.mean() - value) <= noise + rounding, "mean returns differ from policy_value")
    regret = env.dynamics().regret(jax.tree.map(jnp.asarray, policy))
    expect(
        abs(regret - (optimal_value(env) - value)) <= rounding + ROUNDING * regret,
        "regret must be optimal_value less policy_value",
    )


def _some_policy(env: Any) -> Any:
    if isinstance(env, FiniteEnv):
        shape = env.model.horizon, env.model.states, env.model.actions
        weights = np.random.default_rng(0).exponential(size=shape) * np.asarray(env.model.available)
        return weights / weights.sum(-1, keepdims=True)
    if isinstance(env, envs.BanditEnv):
        return env.model.any_choice(jax.random.key(0))
    return LinearPolicy(0.9 * env.dynamics().best.gains, env.model.noise_scale)


def _check_tables(env: FiniteEnv, played: Trajectory) -> None:
    model = env.model
    expect(
        np.isclose(env.dynamics().probabilities, model.probabilities(env.parameter), atol=ROUNDING),
        "the outcome probabilities must be those that the model gives at θ",
    )

    def follows_model(trajectory: Trajectory) -> Any:
        reached = trajectory.outcomes
        if model.successors is not None:
            successors = model.along(model.successors, model.pairs(trajectory))
            reached = successors[trajectory.outcomes, jnp.arange(model.horizon)]
        return (reached == trajectory.states[1:]).all()

    counts = tally(model, played)
    expect(
        jax.vmap(follows_model)(played).all() & (model.mask | (counts == 0)),
        "a rollout took a step that the model does not have",
    )
