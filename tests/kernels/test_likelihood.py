import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from mnljax import kernels

seeds = st.integers(0, 2**32 - 1)


def case(seed, outcomes=5, dim=3):
    rng = np.random.default_rng(seed)
    mask = rng.random(outcomes) < 0.6
    outcome = rng.integers(outcomes)
    mask[outcome] = True
    features = np.where(mask[:, None], rng.normal(size=(outcomes, dim)), np.nan)
    return rng.normal(size=dim), features, outcome, mask


@given(seeds, st.sampled_from([(5, 3), (1, 1), (20, 40)]), st.sampled_from([1.0, 1e3]))
def test_log_probabilities_match_scipy(seed, shape, scale):
    theta, features, _, mask = case(seed, *shape)
    offsets = np.random.default_rng(seed).normal(size=len(mask))
    found = kernels.log_probabilities(scale * theta, features, mask=mask, offsets=offsets)
    expected = log_softmax(scale * features[mask] @ theta + offsets[mask])
    assert_allclose(found[mask], expected, rtol=1e-5, atol=1e-5 * scale)
    assert (found[~mask] == -np.inf).all()


@given(seeds)
def test_closed_forms_match_autodiff(seed):
    theta, features, outcome, mask = case(seed)
    with jax.enable_x64():
        gradient = kernels.gradient(theta, features, outcome, mask=mask)
        hessian = kernels.hessian(theta, features, mask=mask)
        for differentiate in jax.jacfwd, jax.jacrev:
            first = differentiate(kernels.loss)
            assert_allclose(first(theta, features, outcome, mask=mask), gradient, atol=1e-12)
            second = differentiate(first)(theta, features, outcome, mask=mask)
            assert_allclose(second, hessian, atol=1e-12)
    assert gradient.dtype == hessian.dtype == np.float64


def test_lists_and_integers_are_ordinary_input():
    assert_allclose(kernels.loss([0, 0], [[1, 0], [0, 1]], 1), np.log(2), rtol=1e-6)


@pytest.mark.parametrize("outcome", [-1, 2])
def test_an_outcome_that_does_not_exist_gives_nan(outcome):
    assert np.isnan(kernels.loss(jnp.zeros(2), jnp.eye(2), outcome))
    assert np.isnan(kernels.gradient(jnp.zeros(2), jnp.eye(2), outcome)).all()


def test_mismatched_shapes_are_refused():
    with pytest.raises(AssertionError):
        kernels.hessian(jnp.zeros(3), jnp.zeros((4, 2)))
    with pytest.raises(AssertionError):
        kernels.hessian(jnp.zeros(2), jnp.zeros((4, 2)), mask=jnp.ones(3, bool))
