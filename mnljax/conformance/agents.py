"""Checks on an agent."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import envs
from mnljax.agents.base import Agent, as_agent
from mnljax.conformance.expectation import expect
from mnljax.conformance.invariance import check_rewritings
from mnljax.envs import Env
from mnljax.experiments import run_key, sweep
from mnljax.models import BanditModel, FiniteModel, LogitModel
from mnljax.planning import LinearPolicy, Plan
from mnljax.simulation import optimal_value, rollout, run
from mnljax.validation import ROUNDING

_EPISODES, _SEEDS = 6, 4


def _layout(tree: Any) -> Any:
    return jax.tree.structure(tree), [
        (jnp.shape(leaf), jnp.result_type(leaf)) for leaf in jax.tree.leaves(tree)
    ]


def _examples() -> list[Env]:
    """Dense features with a θ per stage; ragged blocks with one θ; then the other kinds."""
    dense = envs.random_mnl(jax.random.key(0), states=4, actions=3, outcomes=2, dim=2, horizon=5)
    arms = envs.logistic_bandit([[1, 0], [0.6, 0.8], [0, -1]], [1, 1])
    return [dense, envs.riverswim(3, 4), envs.sysadmin(2, 3), envs.laplacian(2, 4), arms]


def check_agent(
    agent: Agent, env: Env | None = None, *, rewritten: bool | Iterable[str] = False
) -> None:
    """Check that an agent is a pure, traceable function of its inputs and plays real policies.

    It runs on `env`, or on small examples: of the kinds in `agent.models`, and by default finite
    ones. It does not check that the agent learns.

    With `rewritten`, it also plays one finite problem written in each of the ways of
    docs/invariance.md, or in those that you name. Mean regret must stay within a factor of 1.5.
    """
    agent = as_agent("agent", agent)
    kinds = (FiniteModel,) if agent.models == Agent.models else agent.models
    examples = (
        [one for one in _examples() if isinstance(one.model, kinds)] if env is None else [env]
    )
    for example in examples:
        _check_steps(agent, envs.in_episode(example, jax.random.key(0), 1))
        _check_runs(agent, example)
    if rewritten:
        check_rewritings(agent, env, rewritten)


def _check_plan(plan: Plan, env: Env) -> None:
    if isinstance(env.model, LogitModel):
        shape = env.model.horizon, env.model.states, env.model.actions
        expect(
            plan.q.shape == plan.policy.shape == shape, f"plan.q and plan.policy must be {shape}"
        )
        allowed = env.model.available
        expect(jnp.isfinite(plan.q) | ~allowed, "plan.q must be finite")
        expect(allowed | (plan.policy == 0), "plan.policy must be 0 where model.available is false")
        expect(
            (plan.policy >= 0).all(-1) & (abs(plan.policy.sum(-1) - 1) <= ROUNDING),
            "each row of plan.policy must be a distribution over the actions",
        )
    elif isinstance(env.model, BanditModel):
        shape = jax.eval_shape(env.model.any_choice, jax.random.key(0)).shape
        expect(jnp.shape(plan.policy) == shape, f"plan.policy must be one choice, of shape {shape}")
        expect(jnp.isfinite(env.dynamics().value(plan.policy)), "plan.policy is no possible choice")
    else:
        expect(jnp.isfinite(plan.q), "plan.q must be finite")
        shape = env.model.horizon, env.model.action_dim, env.model.state_dim
        expect(
            isinstance(plan.policy, LinearPolicy) and plan.policy.gains.shape == shape,
            f"plan.policy must be a LinearPolicy with gains of shape {shape}",
        )


def _check_steps(agent: Agent, env: Env) -> None:
    model, state = env.model, agent.init(env.model)
    for key in jax.random.split(jax.random.key(0), _EPISODES):
        plan = agent.plan(key, model, state)
        _check_plan(plan, env)
        repeated = agent.plan(key, model, state)
        expect(
            jax.tree.all(jax.tree.map(np.array_equal, repeated, plan)),
            "plan gave two answers to one input; take all randomness from the key",
        )
        before, state = state, agent.update(model, state, rollout(key, env, plan.policy))
        expect(
            _layout(state) == _layout(before),
            "update must keep the structure, shapes and dtypes of the state that init returns",
        )
        expect(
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
    unit = (
        env.model.payoffs.standard.span
        if isinstance(env.model, LogitModel)
        else abs(optimal_value(envs.in_episode(env, keys[0], 1)))
    )
    agree = np.isclose(together[0, 0], alone, rtol=1e-3, atol=1e-4 * unit)
    # Rounding can flip a near-tie in one run; mixing the runs of a batch spoils them all.
    expect(agree.all(axis=-1).mean() > 0.5, "runs in a sweep differ from the same runs alone")
