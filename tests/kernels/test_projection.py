import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from mnljax.kernels import project_to_ball
from tests.oracles import online


def random_metric(rng, dim, condition=10.0):
    rotation = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    return rotation * np.geomspace(1, condition, dim) @ rotation.T


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([1, 4, 20]),
    st.sampled_from([1.0, 30.0, 1e3]),
    st.sampled_from([0.5, 1.00001, 1.5, 1e4]),
    st.sampled_from([1e-4, 1.0, 1e5]),
    st.booleans(),
)
def test_matches_root_finding(seed, dim, condition, distance, scale, x64):
    rng = np.random.default_rng(seed)
    metric, point = scale * random_metric(rng, dim, condition), rng.normal(size=dim)
    bound = np.linalg.norm(point) / distance
    with jax.enable_x64(x64):
        found = np.asarray(project_to_ball(point, metric, bound))
    tolerance = 1e-7 if x64 else 5e-5
    assert_allclose(found, online.project(point, metric, bound), atol=tolerance * bound)
    assert np.linalg.norm(found) <= bound * (1 + 1e-6)


def test_matches_a_constrained_solver_and_is_no_rescaling():
    metric, point = np.diag([100.0, 1.0]), np.array([0.9, 3.0])
    expected = minimize(
        lambda x: (x - point) @ metric @ (x - point),
        np.zeros(2),
        constraints={"type": "ineq", "fun": lambda x: 1 - x @ x},
        tol=1e-10,
    ).x
    assert_allclose(project_to_ball(point, metric, 1), expected, atol=1e-4)
    assert np.abs(expected - point / np.linalg.norm(point)).max() > 0.3


@pytest.mark.parametrize("bound", [0.5, 10.0])
@pytest.mark.parametrize("condition", [1.0, 10.0])
def test_implicit_derivatives_match_finite_differences(float64, bound, condition):
    rng = np.random.default_rng(0)
    arguments = rng.normal(size=3), random_metric(rng, 3, condition), bound
    check_grads(project_to_ball, arguments, order=2, eps=1e-6)


def test_the_origin_has_the_identity_as_its_derivative():
    assert_array_equal(jax.jacrev(project_to_ball)(np.zeros(2), np.eye(2), 1.0), np.eye(2))


def test_batches_agree_with_single_calls():
    rng = np.random.default_rng(1)
    points = rng.normal(size=(6, 3)) * np.geomspace(0.1, 100, 6)[:, None]
    metrics = np.stack([random_metric(rng, 3) for _ in points])
    single = np.stack([project_to_ball(*one, 1.0) for one in zip(points, metrics, strict=True)])
    assert_allclose(
        jax.vmap(project_to_ball, (0, 0, None))(points, metrics, 1.0), single, atol=1e-6
    )
    assert_allclose(project_to_ball(points.T, metrics.T, 1.0).T, single, atol=1e-6)
