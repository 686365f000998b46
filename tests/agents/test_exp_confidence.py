"""The penalised MLE and Theorem 1's confidence set."""

from functools import partial

import jax
import numpy as np
import pytest

import mnljax as mj
from tests.oracles import cases
from tests.oracles.family import Posterior

CASES = {
    "family in blocks": (partial(cases.family, blocks=True, q=4, d=5), None),
    "family in blocks, full penalty": (partial(cases.family, blocks=True, q=4, d=5), "full"),
    "factored, diagonal penalty": (cases.factored, "diagonal"),
    "MNL by stage, full penalty": (partial(cases.mnl, blocks=(1, 2), ragged=True, H=2), "full"),
    "linear": (cases.linear, None),
    "linear, full penalty": (partial(cases.linear, m=3, k=3), "full"),
    "linear, diagonal penalty": (cases.linear, "diagonal"),
}


@pytest.mark.usually("family in blocks", "linear, full penalty", "linear")
@pytest.mark.parametrize("name", CASES)
def test_estimate_minimises_the_loss_and_the_set_is_its_sublevel_set(name):
    (case, kind), rng = CASES[name], np.random.default_rng(0)
    env, data, matrix = case()
    given = None
    if kind:
        given = cases.definite(rng, env.model.dim)
        given = given if kind == "full" else np.diag(given)
        matrix = given if kind == "full" else np.diag(given)
        matrix = np.kron(np.eye(data.dim // len(matrix)), matrix)
    agent = mj.agents.exp_ucrl(constants="theory", regularization=0.7, penalty=given)
    state = cases.explored(env, data, agent, 8)
    posterior = Posterior(data, 0.7 * matrix)
    np.testing.assert_allclose(agent.estimate(env.model, state).ravel(), posterior.mode, atol=1e-4)
    for scale in (0.02, 1, 30):
        theta = posterior.mode + scale * rng.normal(size=data.dim)
        ours = agent.divergence(env.model, state, theta.reshape(env.theta.shape))
        assert ours == pytest.approx(posterior.excess(theta), rel=2e-3)

    # βₙ = (η/2)·B²_𝔸 + log(2C/δ), where the Gaussian's own Hessian stands for β·ΣG.
    if "linear" in name:
        curvature = np.kron(np.linalg.inv(data.covariance), data.inputs.T @ data.inputs)
    elif "family" in name:
        arguments = cases.family_arguments(blocks=True, q=4, d=5)
        rows = np.einsum("ipq,saq->saip", arguments["matrices"], arguments["phi"])
        diameter = np.linalg.norm(arguments["psi"][:, None] - arguments["psi"], axis=-1).max()
        curvature = np.einsum("hsau,saip,sajp->ij", data.counts, rows, rows) * diameter**2 / 4
    elif "MNL" in name:
        curvature = np.einsum("hsav,hsaui,hsauj->ij", data.counts, data.features, data.features) / 2
    else:  # G is the identity on the coordinates that a pair touches
        touched = (data.features != 0).any(axis=3)
        curvature = np.diag(np.einsum("hsau,hsai->i", data.counts, touched)) / 2
    log_c = np.linalg.slogdet(np.eye(data.dim) + np.linalg.solve(0.7 * matrix, curvature))[1] / 2
    squared_bound = np.linalg.eigvalsh(matrix)[-1] * env.bound**2 * (data.dim // env.model.dim)
    radius = 0.7 / 2 * squared_bound + log_c + np.log(2 / 0.05)
    assert agent.confidence_radius(env.model, state) == pytest.approx(float(radius), rel=1e-4)


@pytest.mark.parametrize(
    ("case", "slack"), [(partial(cases.family, d=2), 3), (partial(cases.linear, m=1), 1e-3)]
)
def test_determinant_bounds_the_integral_that_defines_c(case, slack):
    env, data, matrix = case()
    agent = mj.agents.exp_ucrl(constants="theory", delta=0.5)
    state = cases.explored(env, data, agent, 2)
    axis, weights = Posterior(data, matrix).on_grid(limit=4, points=121)
    prior_volume = 2 * np.pi / np.linalg.det(matrix) ** 0.5
    log_c = np.log(prior_volume / (weights.sum() * (axis[1] - axis[0]) ** 2))
    rest = np.linalg.eigvalsh(matrix)[-1] * env.bound**2 / 2 + np.log(2 / 0.5)
    assert -1e-3 < agent.confidence_radius(env.model, state) - rest - log_c < slack


@pytest.mark.usually("case1")
@pytest.mark.parametrize("case", [partial(cases.mnl, d=2, shared=True), partial(cases.linear, m=1)])
def test_the_set_covers_at_all_times_and_a_much_smaller_one_does_not(case):
    env = case()[0]
    env = env.with_theta(env.theta, bound=np.linalg.norm(env.theta))
    agent = mj.agents.exp_ucrl(constants="theory", delta=0.2, evaluations=2)
    results = mj.sweep(env, agent, 256, 40, diagnostics=["covered", "confidence_radius"])
    assert results["covered"].min("episode").mean() >= 0.8

    def ever_outside_a_third(key):
        def episode(state, number):
            state = mj.run(key, env, agent, 1, state=state, first_episode=number).state
            radius = agent.confidence_radius(env.model, state)
            return state, agent.divergence(env.model, state, env.theta) > radius / 3

        return jax.lax.scan(episode, agent.init(env.model), np.arange(1, 41))[1].any()

    assert jax.vmap(ever_outside_a_third)(jax.random.split(jax.random.key(0), 256)).mean() > 0.1


def test_regression_keeps_the_prior_beside_huge_parallel_states():
    """cond(V) passes 10⁹, where the Gram matrix is singular in float32."""
    env = mj.envs.linear_quadratic(np.full((2, 2), 0.8), np.eye(2), 1, 1, horizon=26)
    data = cases.Gaussian(np.eye(2), np.eye(2), np.eye(2), 26, np.zeros(2))
    agent = mj.agents.exp_psrl(regularization=1)
    state = cases.explored(env, data, agent, 3)
    inputs = np.vstack([data.inputs, np.eye(4)])
    assert np.linalg.cond(inputs) ** 2 > 1e9
    exact = np.linalg.lstsq(inputs, np.vstack([data.outputs, np.zeros((4, 2))]))[0].T
    np.testing.assert_allclose(agent.estimate(env.model, state), exact.ravel(), atol=0.02)
