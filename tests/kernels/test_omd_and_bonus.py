import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime, minimize
from scipy.special import logsumexp, softmax

from mnljax import kernels
from mnljax.kernels.omd import Iterate, Observation, mirror_step
from mnljax.kernels.projection import Ball
from tests.kernels.test_likelihood import case, seeds
from tests.kernels.test_projection import random_metric
from tests.oracles import online

shapes = st.sampled_from([(5, 3), (18, 20)])


@given(seeds, shapes, st.sampled_from([0.3, 100.0]))
def test_omd_step_minimises_equation_9(seed, shape, bound):
    theta, features, outcome, mask = case(seed, *shape)
    theta *= 0.3 / np.linalg.norm(theta)
    matrix, phi, eta = random_metric(np.random.default_rng(seed), len(theta)), features[mask], 2.0
    slope = approx_fprime(theta, lambda x: logsumexp(phi @ x) - features[outcome] @ x)
    metric = online.hessian(softmax(phi @ theta), phi) + matrix / eta

    def objective(x):
        pull = metric @ (x - theta)
        return (slope + pull / 2) @ (x - theta), slope + pull

    ball = {"type": "ineq", "fun": lambda x: bound**2 - x @ x, "jac": lambda x: -2 * x}
    expected = minimize(objective, theta, jac=True, constraints=ball, tol=1e-14).x
    found = kernels.omd_step(
        theta, matrix, features, outcome, step_size=eta, bound=bound, mask=mask
    )
    assert_allclose(found[0], expected, atol=1e-5)
    assert_allclose(found[1], matrix + online.hessian(softmax(phi @ expected), phi), atol=1e-4)


@given(seeds, shapes)
def test_taylor_bonus_bounds_the_error_of_any_value_over_the_ellipsoid(seed, shape):
    theta, features, _, mask = case(seed, *shape)
    rng, phi = np.random.default_rng(seed), features[mask]
    matrix, units = random_metric(rng, len(theta)), rng.normal(size=(2000, len(theta)))
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    edge = units @ np.linalg.inv(np.linalg.cholesky(matrix))
    for radius in 0.003, 0.3, 3.0:
        moved = softmax((theta + radius * edge) @ phi.T, axis=1) - softmax(phi @ theta)
        found = kernels.taylor_bonus(theta, matrix, features, radius=radius, horizon=7, mask=mask)
        assert found >= 7 * abs(moved).sum(axis=1).max()  # the worst values within ±H


def test_taylor_bonus_is_tight_for_a_small_ellipsoid_in_one_dimension():
    phi, radius = np.array([[0.0], [1.0], [-3.0]]), 1e-5
    moved = softmax(phi[:, 0] * (0.4 + radius / 2)) - softmax(phi[:, 0] * 0.4)
    found = kernels.taylor_bonus([0.4], [[4]], phi, radius=radius, horizon=7)
    assert_allclose(found, 7 * abs(moved).sum(), rtol=1e-3)


def step_then_bonus(mask, outcome):
    def function(theta, matrix, features, step_size, bound, radius):
        theta, matrix = kernels.omd_step(
            theta, matrix, features, outcome, step_size=step_size, bound=bound, mask=mask
        )
        bonus = kernels.taylor_bonus(theta, matrix, features, radius=radius, horizon=3, mask=mask)
        return bonus + theta.sum()

    return function


@pytest.mark.parametrize("bound", [0.1, 50.0])
def test_gradients_match_finite_differences(float64, bound):
    theta, features, outcome, mask = case(3)
    matrix = random_metric(np.random.default_rng(0), 3)
    arguments = theta, matrix, np.nan_to_num(features), 1.5, bound, 0.4
    check_grads(step_then_bonus(mask, outcome), arguments, order=1, eps=1e-6)


@pytest.mark.parametrize("mask", [[True, True, False], [True, False, False]])
@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_gradients_are_finite_at_the_start_and_on_masked_outcomes(mask, differentiate):
    features = jnp.array([[0.0, 0.0], [1.0, 0.0], [jnp.nan, jnp.inf]])
    function = step_then_bonus(jnp.array(mask), 0)
    gradients = differentiate(function, range(6))(jnp.zeros(2), jnp.eye(2), features, 1.0, 1.0, 0.1)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert not gradients[2][2].any()


def test_vmap_agrees_with_single_calls():
    cases = [case(seed) for seed in range(4)]

    def one(theta, features, outcome, mask):
        return step_then_bonus(mask, outcome)(theta, jnp.eye(3), features, 1.0, 1.0, 0.2)

    batched = jax.jit(jax.vmap(one))(*map(np.stack, zip(*cases, strict=True)))
    assert_allclose(batched, [one(*arguments) for arguments in cases], rtol=1e-5)


def test_float32_sums_keep_growing_late_in_a_run():
    """Each increment is far under one rounding unit of its sum."""
    seen = Observation(jnp.int32(0), jnp.array([[0.0], [1.0]]), jnp.zeros(2), jnp.int32(1))
    start = Iterate.at(jnp.ones((1, 1)), jnp.full((1, 1, 1), 2.0**25))
    end = jax.lax.fori_loop(0, 10_000, lambda _, it: mirror_step(it, seen, 1.0, Ball(5.0)), start)
    p = softmax([0, 1])[1]
    assert_allclose(end.hessian - start.hessian, 10_000 * p * (1 - p), rtol=5e-3)
    assert_allclose(end.theta - start.theta, 10_000 * (1 - p) / 2**25, rtol=5e-3)
