"""Checks to run on your own agent or environment. Each raises `AssertionError` with the cause."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import envs
from mnljax.agents.base import Agent, as_agent
from mnljax.envs import FiniteEnv
from mnljax.experiments import run_key, sweep
from mnljax.simulation import optimal_value, policy_value, rollout, run
from mnljax.validation import ROUNDING

_EPISODES, _SEEDS, _ROLLOUTS = 6, 4, 10_000


def _expect(holds: Any, problem: str) -> None:
    if not np.all(holds):
        raise AssertionError(problem)


def _layout(tree: Any) -> Any:
    return jax.tree.structure(tree), [
        (jnp.shape(leaf), jnp.result_type(leaf)) for leaf in jax.tree.leaves(tree)
    ]


def _examples() -> list[FiniteEnv]:
    """Dense features with a θ per stage; then ragged blocks with one θ."""
    dense = envs.random_mnl(jax.random.key(0), states=4, actions=3, outcomes=2, dim=2, horizon=5)
    return [dense, envs.riverswim(3, 4)]


def check_agent(agent: Agent, env: FiniteEnv | None = None) -> None:
    """Check that an agent is a pure, traceable function of its inputs and plays real policies.

    It runs on `env`, or on two small examples. It does not check that the agent learns.
    """
    agent = as_agent("agent", agent)
    for example in _examples() if env is None else [env]:
        _check_steps(agent, example)
        _check_runs(agent, example)


def _check_steps(agent: Agent, env: FiniteEnv) -> None:
    model, state = env.model, agent.init(env.model)
    shape = model.horizon, model.states, model.actions
    for key in jax.random.split(jax.random.key(0), _EPISODES):
        plan = agent.plan(key, model, state)
        q, policy = np.asarray(plan.q), np.asarray(plan.policy)
        _expect(q.shape == policy.shape == shape, f"plan.q and plan.policy must be {shape}")
        _expect(np.isfinite(q), "plan.q must be finite")
        _expect(
            (policy >= 0).all(-1) & (abs(policy.sum(-1) - 1) <= ROUNDING),
            "each row of plan.policy must be a distribution over the actions",
        )
        repeated = agent.plan(key, model, state)
        _expect(
            (repeated.q == q) & (repeated.policy == policy),
            "plan gave two answers to one input; take all randomness from the key",
        )
        before, state = state, agent.update(model, state, rollout(key, env, policy))
        _expect(
            _layout(state) == _layout(before),
            "update must keep the structure, shapes and dtypes of the state that init returns",
        )
        _expect(
            not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(state)), "the state has NaN"
        )


def _check_runs(agent: Agent, env: FiniteEnv) -> None:
    keys = [run_key(jax.random.key(0), 0, seed) for seed in range(_SEEDS)]
    try:
        alone = np.stack([run(key, env, agent, _EPISODES).regret for key in keys])
    except jax.errors.JAXTypeError as error:
        raise AssertionError(
            "the agent does not trace under jit; use jax.numpy and jnp.where on arrays, and "
            "struct.field(pytree_node=False) for fields that set shapes"
        ) from error
    together = sweep(env, agent, _SEEDS, _EPISODES, batch_size=_SEEDS, progress=False)["regret"]
    agree = np.isclose(together[0, 0], alone, rtol=1e-3, atol=1e-4 * env.model.reward_scale)
    # Rounding can flip a near-tie in one run; mixing the runs of a batch spoils them all.
    _expect(agree.all(axis=-1).mean() > 0.5, "runs in a sweep differ from the same runs alone")


def check_env(env: FiniteEnv) -> None:
    """Check that an environment's samples, exact values and model all describe one MDP."""
    model, dynamics, key = env.model, env.dynamics(), jax.random.key(0)
    norms = np.linalg.norm(env.theta, axis=-1)
    _expect(
        norms <= env.bound * (1 + 2 * ROUNDING), "θ must lie within the bound that learners get"
    )
    _expect(
        np.linalg.norm(model.features, axis=1) <= 1 + 2 * ROUNDING, "stored features exceed norm 1"
    )
    _expect(
        np.isclose(dynamics.probabilities, model.probabilities(env.parameter), atol=ROUNDING),
        "the outcome probabilities must be those that the model gives at θ",
    )

    policy = np.random.default_rng(0).dirichlet(
        np.ones(model.actions), (model.horizon, model.states)
    )
    played = jax.vmap(lambda key: rollout(key, env, policy))(jax.random.split(key, _ROLLOUTS))

    def follows_model(trajectory: Any) -> Any:
        step = trajectory.outcomes, jnp.arange(model.horizon)
        pairs = model.pairs(trajectory)
        reached = model.along(model.successors, pairs)[step] == trajectory.states[1:]
        return reached & model.along(model.mask, pairs)[step]

    _expect(jax.vmap(follows_model)(played), "a rollout took a step that the model does not have")
    returns, value = np.asarray(played.rewards, float).sum(-1), float(policy_value(env, policy))
    rounding = 1e-4 * model.horizon * float(model.reward_scale + abs(model.reward_shift))
    # The second term allows for a reward so rare that no rollout met it.
    noise = 5 * returns.std() / _ROLLOUTS**0.5 + 10 * model.horizon * model.reward_scale / _ROLLOUTS
    _expect(
        abs(returns.mean() - value) <= noise + rounding, "mean returns differ from policy_value"
    )
    gap = optimal_value(env) - value
    _expect(
        abs(dynamics.regret(jnp.asarray(policy)) - gap) <= rounding,
        "regret must be optimal_value less policy_value",
    )
