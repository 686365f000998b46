"""Checks to run on your own agent or environment. Each raises `AssertionError` with the cause."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import envs
from mnljax.agents.base import Agent, as_agent
from mnljax.envs import Env, FiniteEnv
from mnljax.experiments import run_key, sweep
from mnljax.models import FiniteModel, LogitModel, Trajectory
from mnljax.offline.fitting import tally
from mnljax.planning import LinearPolicy, Plan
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


def _examples() -> list[Env]:
    """Dense features with a θ per stage; ragged blocks with one θ; then the other kinds."""
    dense = envs.random_mnl(jax.random.key(0), states=4, actions=3, outcomes=2, dim=2, horizon=5)
    return [dense, envs.riverswim(3, 4), envs.sysadmin(2, 3), envs.laplacian(2, 4)]


def check_agent(agent: Agent, env: Env | None = None) -> None:
    """Check that an agent is a pure, traceable function of its inputs and plays real policies.

    It runs on `env`, or on small examples: of the kinds in `agent.models`, and by default finite
    ones. It does not check that the agent learns.
    """
    agent = as_agent("agent", agent)
    kinds = (FiniteModel,) if agent.models == Agent.models else agent.models
    examples = (
        [one for one in _examples() if isinstance(one.model, kinds)] if env is None else [env]
    )
    for example in examples:
        _check_steps(agent, example)
        _check_runs(agent, example)


def _check_plan(plan: Plan, env: Env) -> None:
    _expect(np.isfinite(plan.q), "plan.q must be finite")
    if isinstance(env.model, LogitModel):
        shape = env.model.horizon, env.model.states, env.model.actions
        _expect(
            plan.q.shape == plan.policy.shape == shape, f"plan.q and plan.policy must be {shape}"
        )
        _expect(
            (plan.policy >= 0).all(-1) & (abs(plan.policy.sum(-1) - 1) <= ROUNDING),
            "each row of plan.policy must be a distribution over the actions",
        )
    else:
        shape = env.model.horizon, env.model.action_dim, env.model.state_dim
        _expect(
            isinstance(plan.policy, LinearPolicy) and plan.policy.gains.shape == shape,
            f"plan.policy must be a LinearPolicy with gains of shape {shape}",
        )


def _check_steps(agent: Agent, env: Env) -> None:
    model, state = env.model, agent.init(env.model)
    for key in jax.random.split(jax.random.key(0), _EPISODES):
        plan = agent.plan(key, model, state)
        _check_plan(plan, env)
        repeated = agent.plan(key, model, state)
        _expect(
            jax.tree.all(jax.tree.map(np.array_equal, repeated, plan)),
            "plan gave two answers to one input; take all randomness from the key",
        )
        before, state = state, agent.update(model, state, rollout(key, env, plan.policy))
        _expect(
            _layout(state) == _layout(before),
            "update must keep the structure, shapes and dtypes of the state that init returns",
        )
        _expect(
            not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(state)), "the state has NaN"
        )


def _check_runs(agent: Agent, env: Env) -> None:
    keys = [run_key(jax.random.key(0), 0, seed) for seed in range(_SEEDS)]
    try:
        alone = np.stack([run(key, env, agent, _EPISODES).regret for key in keys])
    except jax.errors.JAXTypeError as error:
        raise AssertionError(
            "the agent does not trace under jit; use jax.numpy and jnp.where on arrays, and "
            "struct.field(pytree_node=False) for fields that set shapes"
        ) from error
    together = sweep(env, agent, _SEEDS, _EPISODES, batch_size=_SEEDS, progress=False)["regret"]
    unit = env.model.reward_scale if isinstance(env.model, LogitModel) else -optimal_value(env)
    agree = np.isclose(together[0, 0], alone, rtol=1e-3, atol=1e-4 * unit)
    # Rounding can flip a near-tie in one run; mixing the runs of a batch spoils them all.
    _expect(agree.all(axis=-1).mean() > 0.5, "runs in a sweep differ from the same runs alone")


def check_env(env: Any) -> None:
    """Check that an environment's samples, exact values and true model all describe one MDP."""
    env = envs.truth_of(env)
    norms = np.linalg.norm(env.theta, axis=-1)
    _expect(
        norms <= env.bound * (1 + 2 * ROUNDING), "θ must lie within the bound that learners get"
    )
    policy = env.checked_policy(_some_policy(env))
    keys = jax.random.split(jax.random.key(0), _ROLLOUTS)
    played = jax.vmap(lambda key: rollout(key, env, policy))(keys)
    returns, value = np.asarray(played.rewards, float).sum(-1), float(policy_value(env, policy))
    span: Any = 0
    shift: Any = value
    if isinstance(env, FiniteEnv):
        _check_tables(env, played)
        span, shift = (
            env.model.horizon * x for x in (env.model.reward_scale, env.model.reward_shift)
        )
    rounding = 1e-4 * float(span + abs(shift))
    # The second term allows for a reward so rare that no rollout met it.
    noise = 5 * returns.std() / _ROLLOUTS**0.5 + 10 * span / _ROLLOUTS
    _expect(
        abs(returns.mean() - value) <= noise + rounding, "mean returns differ from policy_value"
    )
    regret = env.dynamics().regret(jax.tree.map(jnp.asarray, policy))
    _expect(
        abs(regret - (optimal_value(env) - value)) <= rounding,
        "regret must be optimal_value less policy_value",
    )


def _some_policy(env: Any) -> Any:
    if isinstance(env, FiniteEnv):
        shape = env.model.horizon, env.model.states
        return np.random.default_rng(0).dirichlet(np.ones(env.model.actions), shape)
    return LinearPolicy(0.9 * env.dynamics().best.gains, env.model.noise_scale)


def _check_tables(env: FiniteEnv, played: Trajectory) -> None:
    model = env.model
    _expect(
        np.linalg.norm(model.features, axis=1) <= 1 + 2 * ROUNDING, "stored features exceed norm 1"
    )
    _expect(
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
    _expect(
        jax.vmap(follows_model)(played).all() & (model.mask | (counts == 0)),
        "a rollout took a step that the model does not have",
    )
