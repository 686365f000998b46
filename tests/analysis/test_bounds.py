import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mnljax as mj
from tests.oracles.problem import random_problem

KEY = jax.random.key(0)


def least_product(problem, thetas):
    pairs = np.ndindex(problem.H, problem.S, problem.A)
    return min(problem.p(h, s, a, theta).min() for h, s, a in pairs for theta in thetas(h)) ** 2


@pytest.mark.usually
@given(st.integers(0, 1000), st.sampled_from([2, 4]))
def test_kappa_against_a_search_of_the_ball(seed, outcomes):
    problem = random_problem(seed, S=2, A=1, H=2, d=2, U=outcomes, extras=True, ragged=outcomes > 2)
    env, angles = mj.envs.from_arrays(**problem.arguments), np.linspace(0, 2 * np.pi, 200)
    kappa = least_product(problem, lambda h: problem.B * np.c_[np.cos(angles), np.sin(angles)])
    assert mj.analysis.kappa_bound(env) <= kappa * (1 + 1e-5)
    if outcomes == 2:
        assert_allclose(mj.analysis.kappa_bound(env), kappa, rtol=2e-3)
    true = least_product(problem, lambda h: [problem.theta[h]])
    assert_allclose(mj.analysis.kappa_star(env), true, rtol=1e-5)


def test_the_bounds_are_the_papers_sums():
    env, K, d, H = mj.envs.random_mnl(KEY, bound=3), 1000, 8, 10
    kappa, martingale = mj.analysis.kappa_bound(env), H * np.sqrt(2 * K * H * np.log(40))

    ridge = d * np.log(K * H / 0.05)
    log, beta = np.log(1 + K / (d * ridge)), 6 * np.sqrt(ridge)
    first = (1 + 3 * np.sqrt(2)) * H**2 * beta * np.sqrt(2 * d * K * log)
    second = 180 / kappa * H**2 * beta**2 * d * log
    found = mj.analysis.upper_bound(env, K, "ucrl_mnl_ll")
    assert_allclose(found, 2 * (first + second) + martingale, rtol=1e-5)

    given = mj.agents.ucrl_mnl_ol(constants="theory").constants(env.model, K)
    beta, eta, ridge = (float(given[name]) for name in ("radius", "step_size", "regularization"))
    log = np.log(1 + K / (d * ridge))
    first = H**2 * beta * (np.sqrt(2 * d * K * log) + 32 * eta / (kappa * np.sqrt(ridge)) * d * log)
    second = 5 / kappa * H**2 * beta**2 * d * log
    found = mj.analysis.upper_bound(env, [1, K])[1]
    assert_allclose(found, 2 * (first + second) + martingale, rtol=1e-5)

    rate = d * H * np.sqrt(K * mj.analysis.kappa_star(env))
    assert_allclose(mj.analysis.lower_bound_rate(env, K), rate)


def test_bounds_are_drawn_beside_regret():
    env = mj.envs.needle(KEY, actions=4, dim=2)
    ax = mj.plot.bounds(env, 50, mj.plot.regret(mj.sweep(env, mj.agents.uniform(), 2, 50)))
    assert len(ax.get_legend().get_texts()) == 4
    assert ax.lines[1].get_ydata()[-1] > ax.lines[0].get_ydata()[-1]
    plt.close(ax.figure)


def test_episodes_count_from_one():
    with pytest.raises(ValueError, match=r"episodes\[0\] is 0"):
        mj.analysis.upper_bound(mj.envs.riverswim(), np.arange(5))


CONSTANTS = {
    "horizon": 5,
    "dim": 3,
    "alpha": 0.5,
    "beta": 2.0,
    "feature_bound": 4.0,
    "parameter_bound": 3.0,
}


def test_exponential_family_bounds_are_theorems_2_and_3():
    N, H, eta = 500, 5, 0.5
    rho, gamma = 2 / 0.5 * (1 + 2 * 4 * H / eta), 3 * np.log(1 + 2 * 4 * N / eta)

    def shared_terms(delta):
        radius = eta / 2 * 9 + gamma + np.log(2 / delta)
        return 2 * H * np.sqrt(2 * rho * radius * gamma * N) + 2 * H / 3 * rho * radius * gamma

    ucrl = mj.analysis.exp_ucrl_bound([10, 100], **CONSTANTS, regularization=eta, delta=0.1)
    assert ucrl[1] == pytest.approx(shared_terms(0.1) + 2 * H * np.sqrt(2 * N * np.log(20)))
    psrl = mj.analysis.exp_psrl_bound(100, **CONSTANTS, regularization=eta)
    assert psrl == pytest.approx(shared_terms(1 / N) + 1)


@pytest.mark.parametrize("change", [{"alpha": 0}, {"feature_bound": np.inf}])
def test_exponential_family_bounds_are_infinite_for_finite_or_unbounded_states(change):
    assert mj.analysis.exp_ucrl_bound(100, **CONSTANTS | change) == np.inf
