"""Linear-quadratic environments."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mnljax as mj
from tests.oracles import cases


def test_laplacian_has_its_reference_cost():
    assert mj.optimal_value(mj.envs.laplacian()) == pytest.approx(-292.412, abs=5e-4)


@given(st.integers(0, 10**6), st.sampled_from([(1, 1), (3, 2), (2, 3), (17, 1)]), st.floats(0, 2))
def test_values_match_the_lyapunov_recursion(seed, sizes, noise):
    env, data, _ = cases.linear(seed, *sizes)
    gains = np.random.default_rng(seed).normal(size=(5, *sizes[::-1])) / 4
    theta = np.asarray(env.theta, float)
    assert mj.optimal_value(env) == pytest.approx(data.value(theta), rel=1e-4)
    value = mj.policy_value(env, mj.LinearPolicy(gains, noise))
    assert value == pytest.approx(data.value(theta, gains, noise), rel=1e-4)


@pytest.mark.usually(every=2)
@pytest.mark.parametrize("env", [mj.envs.laplacian, lambda: cases.linear(1, 3, 2)[0]])
def test_exact_costs_agree_with_monte_carlo(env):
    mj.check_env(env())


def test_plan_holds_the_q_function_as_a_quadratic_form():
    env, data, _ = cases.linear()
    plan = mj.planning.optimal_plan(env.model, env.parameter)
    point = np.concatenate([data.start, plan.policy.gains[0] @ data.start, [1]])
    assert point @ plan.q[0] @ point == pytest.approx(float(mj.optimal_value(env)), rel=1e-5)
    assert env.dynamics().regret(plan.policy) == pytest.approx(0, abs=1e-9)


def test_optimal_value_is_differentiable_in_the_matrices():
    def value(drift):
        return mj.optimal_value(mj.envs.linear_quadratic(drift, 1, 1, 1, horizon=3))

    # The cost is 2 + A²/2.
    np.testing.assert_allclose(jax.vmap(jax.grad(value))(np.array([0.5, 2])), [-0.5, -2], rtol=1e-5)


def system(**changes):
    arguments = {"A": np.eye(2), "B": [0, 1], "Q": np.eye(2), "R": 1, "horizon": 4}
    return mj.envs.linear_quadratic(**arguments | changes)


def test_q_may_be_semidefinite_and_coordinates_may_have_any_units():
    assert mj.optimal_value(system(Q=np.diag([1, 0]))) == pytest.approx(-6)
    assert mj.optimal_value(system(Q=0)) == 0
    lopsided = system(Q=np.diag([1e8, 0]), noise_covariance=np.diag([1e-8, 1e4]))
    assert mj.optimal_value(lopsided) == pytest.approx(-6)


def twins(gap=0.0, **changes):
    arguments = {"A": [[1, 0.1], [0, 1]], "B": [[1, 1], [0.5, 0.5 + gap]], "R": 1e-8, "horizon": 20}
    return system(**arguments | changes)


@pytest.mark.parametrize(
    ("changes", "value"),
    [
        ({}, -142.1236),
        ({"R": 1e-20}, -142.1236),
        ({"gap": 1e-3}, -38.40512),
        ({"B": [[1, 0.3], [0.2, 1]], "Q": np.outer([0.6, 0.7], [0.6, 0.7])}, -19 * 0.85),
    ],
)
def test_nearly_free_actions_that_nearly_cancel_keep_their_value(changes, value):
    assert mj.optimal_value(twins(**changes)) == pytest.approx(value, rel=1e-5)


def test_gains_that_cancel_have_no_regret_and_a_learner_s_plan_is_finite():
    env = twins()
    gains = mj.planning.optimal_plan(env.model, env.parameter).policy.gains
    assert mj.policy_value(env, gains + np.array([[30], [-30]])) == pytest.approx(
        -142.1236, abs=5e-3
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (partial(twins, 1e-6, R=1e-14), "float32 finds .* raise R"),
        (partial(system, R=0), "R is not positive definite"),
        (partial(system, B=np.eye(2), R=np.ones((2, 2))), "R is not positive definite"),
        (partial(system, Q=[[1, 2], [2, 1]]), "Q is not positive semidefinite: .* -1 to 3"),
        (partial(system, Q=[[0, 1e-6], [1e-6, 1]]), "Q is not positive semidefinite"),
        (partial(system, Q=np.diag([-1e-9, 1])), "Q is not positive semidefinite"),
        (partial(system, Q=[[1, 0.5], [0, 1]]), r"Q\[0, 1\] is 0.5, unlike"),
        (partial(system, noise_covariance=np.ones((2, 2))), "noise_covariance is not positive"),
        (partial(system, noise_std=0), "noise_std is 0"),
        (partial(system, noise_std=1, noise_covariance=1), "pass one of them"),
        (partial(system, B=np.ones((3, 1))), r"B has shape \(3, 1\)"),
        (partial(system, A=np.ones((2, 3))), r"A has shape \(2, 3\)"),
        (partial(system, A=np.eye(2) * np.nan), r"A\[0, 0\] is nan"),
        (partial(system, bound=0.1), "more than bound allows"),
        (lambda: mj.policy_value(system(), np.zeros((2, 1))), r"policy has shape \(2, 1\)"),
        (lambda: mj.analysis.kappa_star(system()), "these bounds are for MNL"),
    ],
)
def test_bad_input_is_refused_with_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()
