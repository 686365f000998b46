"""The identities of Chowdhury et al.'s appendix, on every kind of model."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import mnljax as mj
from mnljax.kernels.divergence import kl_and_probabilities
from tests.oracles import cases

DISCRETE = {
    "family": cases.family,
    "family in blocks": partial(cases.family, blocks=True, q=4, d=5),
    "factored": cases.factored,
    "MNL": partial(cases.mnl, shared=True, ragged=True, extras=True, blocks=(1, 2)),
}


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", DISCRETE)
def test_log_partition_has_the_moments_as_derivatives_and_kl_as_bregman_divergence(name):
    env, data, _ = DISCRETE[name]()
    theta, other = np.random.default_rng(0).normal(size=(2, data.dim))

    @jax.jit
    def ours(state, action):
        Z = partial(mj.family.log_partition, env.model, state=state, action=action)
        kl = mj.family.kl_divergence(env.model, theta, other, state, action)
        return Z(theta), Z(other), jax.grad(Z)(theta), jax.hessian(Z)(theta), kl

    for pair in np.ndindex(data.offsets.shape[1:3]):
        features, offsets = data.features[0][pair], data.offsets[0][pair]
        p, q = (np.exp(data.log_p(x)[0][pair]) for x in (theta, other))
        value, other_value, gradient, hessian, kl = jax.device_get(ours(*pair))
        assert value == pytest.approx(logsumexp(features @ theta + offsets) - logsumexp(offsets))
        np.testing.assert_allclose(gradient, p @ features, atol=1e-10)
        np.testing.assert_allclose(hessian, np.cov(features.T, aweights=p, ddof=0), atol=1e-10)
        assert kl == pytest.approx(stats.entropy(p, q), abs=1e-10)
        assert kl == pytest.approx(other_value - value - gradient @ (other - theta), abs=1e-10)


@pytest.mark.parametrize("shape", [{}, {"blocks": True, "q": 4, "d": 5}])
def test_penalty_and_gram_are_the_papers_and_bound_the_hessian(shape):
    given = cases.family_arguments(**shape)
    env, data, penalty = cases.family(**shape)
    assert env.model.parameter_shape[1] == (2 if shape else 1)
    np.testing.assert_allclose(mj.family.penalty(env.model), penalty, atol=1e-5)
    alpha, beta = mj.family.variance_bounds(env.model)
    assert alpha == 0
    rng = np.random.default_rng(0)
    for pair in [(0, 0), (3, 1)]:
        rows = given["matrices"] @ given["phi"][pair]
        gram = mj.family.gram(env.model, *pair)
        np.testing.assert_allclose(gram, rows @ rows.T, atol=1e-4)
        for theta in rng.normal(size=(20, data.dim)):
            p = np.exp(data.log_p(theta)[0][pair])
            hessian = np.cov(data.features[0][pair].T, aweights=p, ddof=0)
            assert np.linalg.eigvalsh(beta * gram - hessian)[0] > -1e-4


def test_one_hot_psi_has_the_identity_penalty_and_beta_one_half():
    matrices = np.eye(12).reshape(12, 3, 4)
    env = mj.envs.from_exponential_family(
        np.eye(3), np.ones((3, 1, 4)), matrices, np.zeros((3, 1)), np.zeros(12), 2
    )
    np.testing.assert_allclose(mj.family.penalty(env.model), np.eye(12))
    assert mj.family.variance_bounds(env.model)[1] == pytest.approx(0.5)


@pytest.mark.usefixtures("float64")
def test_gaussian_family_has_the_normal_moments_and_divergence():
    env, data, penalty = cases.linear()
    rng, model = np.random.default_rng(0), env.model
    (theta, other), z = rng.normal(size=(2, data.dim)), rng.normal(size=3)
    Z = partial(mj.family.log_partition, model, state=z[:2], action=z[2:])
    precision, mean = np.linalg.inv(data.covariance), theta.reshape(2, 3) @ z
    np.testing.assert_allclose(jax.grad(Z)(theta), np.outer(precision @ mean, z).ravel())
    alpha, beta = mj.family.variance_bounds(model)
    assert alpha == beta
    np.testing.assert_allclose(jax.hessian(Z)(theta), beta * mj.family.gram(model, z[:2], z[2:]))
    np.testing.assert_allclose(mj.family.penalty(model), penalty, atol=1e-12)
    gap = other.reshape(2, 3) @ z - mean
    kl = mj.family.kl_divergence(model, theta, other, z[:2], z[2:])
    assert kl == pytest.approx(gap @ precision @ gap / 2)


@given(st.integers(0, 10**6), st.integers(-5, 2), st.sampled_from([1, 30]))
def test_kl_keeps_its_relative_accuracy_in_float32(seed, power, lopsided):
    """A million visits multiply a tiny KL, and a wide prior draws huge logits."""
    rng = np.random.default_rng(seed)
    logits = np.append(lopsided * rng.normal(size=3), -np.inf)
    log_p = logits - logsumexp(logits)
    shifts = np.float32(rng.normal(size=4) * 10.0**power).astype(float)
    p, x = np.exp(log_p), shifts - np.exp(log_p) @ shifts
    exact = logsumexp(log_p + x) if power > 1 else np.log1p(p @ (np.expm1(x) - x))
    kl, q = jax.jit(kl_and_probabilities)(*np.float32([log_p, p, shifts]))
    assert kl == pytest.approx(exact, rel=1e-3, abs=1e-12 * 100.0**power)
    np.testing.assert_allclose(q, np.exp(log_p + x - exact), atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(2), 0, 0), r"theta has shape \(2,\)"),
        ((np.zeros(3), 5, 0), "state is 5; use a whole number from 0 to 4"),
        ((np.zeros(3), 0, -1), "action is -1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mj.family.log_partition(cases.family()[0].model, *arguments)
