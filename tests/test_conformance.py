"""The checks pass what is right and catch what is not."""

import itertools

import jax
import jax.numpy as jnp
import pytest

import mnljax as mj
from mnljax.agents.base import Uniform
from mnljax.envs.finite import FiniteDynamics
from tests.oracles.problem import SHAPES, random_problem

KEY, CALLS, TRACES = jax.random.key(0), itertools.count(), itertools.count()


class Unnormalised(Uniform):
    def plan(self, key, model, state):
        plan = super().plan(key, model, state)
        return plan.replace(policy=2 * plan.policy)


class Impure(Uniform):
    def plan(self, key, model, state):
        plan = super().plan(key, model, state)
        return plan.replace(q=plan.q + next(CALLS))


class Growing(Uniform):
    def update(self, model, state, trajectory):
        return *state, trajectory.rewards


class Branching(Uniform):
    def update(self, model, state, trajectory):
        return state if trajectory.rewards.sum() > 0 else ()


class Drifting(Uniform):
    """Each time that it is traced, it prefers another action."""

    def plan(self, key, model, state):
        plan = super().plan(key, model, state)
        action = next(TRACES) % model.actions if isinstance(key, jax.core.Tracer) else 0
        return plan.replace(policy=jnp.zeros_like(plan.policy).at[..., action].set(1))


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Unnormalised(), "must be a distribution"),
        (Impure(), "two answers"),
        (Growing(), "must keep the structure"),
        (Branching(), "does not trace"),
        (Drifting(), "differ from the same runs alone"),
    ],
)
def test_faulty_agents_are_caught(agent, message):
    with pytest.raises(AssertionError, match=message):
        mj.check_agent(agent)


@pytest.mark.usually("needle")
@pytest.mark.parametrize("name", ["random", "blind river", "decoy 8", "lock", "needle"])
def test_the_suite_conforms(name):
    mj.check_env(mj.envs.suite(KEY)[name])


class Generous(FiniteDynamics):
    def rollout(self, key, policy):
        trajectory = super().rollout(key, policy)
        return trajectory.replace(rewards=trajectory.rewards + 0.05)


class Teleporting(FiniteDynamics):
    def rollout(self, key, policy):
        trajectory = super().rollout(key, policy)
        return trajectory.replace(states=trajectory.states.at[-1].set(0))


@pytest.mark.parametrize(
    ("kind", "message"), [(Generous, "mean returns differ"), (Teleporting, "does not have")]
)
def test_faulty_environments_are_caught(kind, message):
    class Faulty(mj.envs.FiniteEnv):
        def dynamics(self):
            return kind(**vars(super().dynamics()) | {"_kind": kind})

    env = mj.envs.from_arrays(**random_problem(**SHAPES["everything by stage"]).arguments)
    mj.check_env(env)
    with pytest.raises(AssertionError, match=message):
        mj.check_env(Faulty(env.model, env.parameter))


def test_a_parameter_outside_the_bound_is_caught():
    env = mj.envs.riverswim()
    with pytest.raises(AssertionError, match="within the bound"):
        mj.check_env(env.replace(parameter=3 * env.parameter))
