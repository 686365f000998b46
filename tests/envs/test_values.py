import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from mnljax.backend.axes import sample
from tests.oracles.problem import SHAPES, Problem, random_problem


def random_policy(problem, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(problem.A), (problem.H, problem.S))


@pytest.mark.parametrize(
    ("states", "horizon", "value"), [(4, 12, 2.66271), (6, 20, 3.39726), (8, 24, 2.62262)]
)
def test_riverswim_reference_values(states, horizon, value):
    assert_allclose(mj.optimal_value(mj.envs.riverswim(states, horizon)), value, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_values_match_numpy(shape):
    problem = random_problem(**SHAPES[shape])
    env, policy = mj.envs.from_arrays(**problem.arguments), random_policy(problem)
    assert_allclose(mj.optimal_value(env), problem.value(), rtol=1e-5)
    assert_allclose(mj.policy_value(env, policy), problem.value(policy), rtol=1e-5)
    assert_allclose(env.theta, problem.arguments["theta"], rtol=1e-6)


def test_the_optimal_value_is_the_best_of_all_policies():
    problem = random_problem(S=2, A=2, H=3, extras=True)
    env = mj.envs.from_arrays(**problem.arguments)
    policies = np.eye(2)[list(itertools.product(range(2), repeat=6))].reshape(-1, 3, 2, 2)
    values = jax.vmap(mj.policy_value, (None, 0))(env, policies)
    assert_allclose(values.max(), mj.optimal_value(env), rtol=1e-6)


@pytest.mark.parametrize("shape", ["dense", "everything by stage", "wide"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (50, -80)])
def test_sampled_returns_agree_with_policy_value(shape, scale, shift):
    arguments = random_problem(**SHAPES[shape]).arguments
    problem = Problem(arguments | {"rewards": scale * arguments["rewards"] + shift})
    env, policy = mj.envs.from_arrays(**problem.arguments), random_policy(problem)
    keys = jax.random.split(jax.random.key(0), 40_000)
    played = jax.device_get(jax.vmap(lambda key: mj.rollout(key, env, policy))(keys))

    step = np.arange(problem.H), played.states[:, :-1], played.actions, played.outcomes
    assert problem.mask[step].all()
    assert_array_equal(played.states[:, 1:], problem.successors[step])
    paid = problem.rewards[step[:3]] + problem.outcome_rewards[step]
    assert_allclose(played.rewards, paid, rtol=1e-5, atol=1e-6)
    returns = paid.sum(axis=1)
    assert abs(returns.mean() - mj.policy_value(env, policy)) < 4 * returns.std() / 200
    assert_allclose(mj.optimal_value(env), problem.value(), rtol=1e-5)


@given(st.integers(0, 2**32 - 1), st.sampled_from([3, 40]), st.sampled_from([0, 0.5, 1 - 2**-23]))
def test_an_impossible_outcome_is_never_drawn(seed, size, draw):
    rng = np.random.default_rng(seed)
    weights = rng.random(size) * (rng.random(size) < 0.3)
    weights[rng.integers(size)] = 0.1
    assert weights[jax.jit(sample)(weights / weights.sum(), draw)] > 0


def test_the_value_is_differentiable_in_the_arrays(float64):
    arguments = random_problem(ragged=True).arguments

    def value(theta):
        return mj.optimal_value(mj.envs.from_arrays(**arguments | {"theta": theta}))

    theta, direction = arguments["theta"], np.random.default_rng(0).normal(size=(4, 3))
    slope = (value(theta + 1e-6 * direction) - value(theta - 1e-6 * direction)) / 2e-6
    assert_allclose((jax.grad(value)(theta) * direction).sum(), slope, rtol=1e-6)


def test_one_state_may_have_many_outcomes():
    env = mj.envs.from_arrays(np.eye(17)[None, None], np.zeros((1, 1, 17)), [[1]], np.zeros(17), 2)
    assert mj.optimal_value(env) == pytest.approx(2)
