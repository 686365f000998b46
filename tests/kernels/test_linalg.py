"""Each size and layout takes its own route. All must agree with NumPy."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.kernels import linalg


def definite(rng, size, batch):
    roots = rng.normal(size=(*batch, size, size)) / size**0.5
    return roots @ roots.mT + np.eye(size)


def batch_last(x):
    return np.moveaxis(x, (-2, -1), (0, 1))


@pytest.mark.parametrize(("size", "batch"), [(5, (2, 3)), (17, ()), (19, (2, 1)), (33, (2,))])
def test_the_inverse_factor_matches_numpy(size, batch):
    matrices = definite(np.random.default_rng(0), size, batch)
    found = jax.jit(linalg.inverse_cholesky)(batch_last(matrices))
    assert_allclose(found, batch_last(np.linalg.inv(np.linalg.cholesky(matrices))), atol=1e-6)


def test_the_library_s_factor_has_derivatives_and_maps(float64):
    matrices = definite(np.random.default_rng(0), 17, (2,))
    factors = jax.jit(jax.vmap(lambda x: linalg.inverse_cholesky(x + x.T)))
    assert_allclose(factors(matrices), np.linalg.inv(np.linalg.cholesky(2 * matrices)), atol=1e-12)
    check_grads(factors, (matrices,), order=2)


def test_a_matrix_that_is_not_definite_gives_nan():
    assert np.isnan(linalg.inverse_cholesky(-np.eye(40))[0, 0])


@pytest.mark.usually("of_pairs0-of_runs0-5-20", "of_pairs1-of_runs1-21-4")
@pytest.mark.parametrize(("outcomes", "size"), [(5, 20), (3, 70), (21, 4), (19, 23)])
@pytest.mark.parametrize(
    ("of_pairs", "of_runs"),
    [((3, 1), (1, 1)), ((3, 1), (1, 2)), ((1, 2), (3, 1)), ((3, 2), (1, 2))],
)
def test_wide_bonuses_match_numpy(outcomes, size, of_pairs, of_runs):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(*of_pairs, outcomes, size)) / size**0.5
    theta, hessian = rng.normal(size=(*of_runs, size, 1)), definite(rng, size, of_runs)

    def norms(x):
        return np.sqrt((x * np.linalg.solve(hessian, x.mT).mT).sum(-1))

    p = np.exp(features @ theta)[..., 0]
    p /= p.sum(-1, keepdims=True)
    first = (p * norms(features - p[..., None, :] @ features)).sum(-1)
    arguments = batch_last(theta)[:, 0], batch_last(hessian), batch_last(features)
    found = mj.kernels.taylor_bonus(*arguments, radius=0.5, horizon=2)
    assert_allclose(found, first + 1.25 * norms(features).max(-1) ** 2, rtol=2e-5)
