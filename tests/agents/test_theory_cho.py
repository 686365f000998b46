"""The expected values are in float64 and in the paper's own symbols, with L_φ = 1."""

from math import ceil, log, log2, sqrt

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.agents import theory, theory_cho
from tests.agents.replay import noise_of
from tests.oracles.problem import random_problem

DELTA = 0.03
STEP = theory_cho.MirrorStepSize()
RIDGE = theory_cho.MirrorRegularization(STEP)
BETA = theory_cho.MirrorRadius(STEP, RIDGE, DELTA)
SHAPES = {
    "dense": {},
    "shared": {"shared": True},
    "blocks": {"blocks": (1, 3, 2)},
    "small ball": {"norm": 0.01},
    "large ball": {"norm": 10.0},
    "kUB a power of 2": {"U": 2, "norm": 2048.0},
    "ones": {"S": 1, "A": 1, "U": 1, "d": 1, "H": 1},
}
shapes = pytest.mark.parametrize("shape", SHAPES)


def built(shape="dense"):
    problem = random_problem(**SHAPES[shape])
    return problem, mj.envs.from_arrays(**problem.arguments).model


def episodes(problem):
    for episode in 1, 2, 1000, 10**9:
        yield episode, (episode - 1) * (problem.H if problem.shared else 1) + 1


def lemma_1(k, d, U, B, lam, kappa, delta):
    m = max(1, 1 + ceil(2 * log2(k * U * B)))
    return sqrt(
        8 * d / kappa * log(1 + k * U / (d * lam))
        + (32 * B / 3 + 16 / kappa) * log(m * k**2 / delta)
        + 2 * sqrt(2)
        + 2 * lam * B**2
    )


def equation_53(k, d, U, B, H, alpha, lam, delta):
    c, size = 2 * alpha / 3, 3 * log(U * k) + B
    gamma_a = 5 / 4 * size * lam + 4 * size * log(H * sqrt(1 + 2 * k) / delta) + 2
    gamma_b = sqrt(6) * c * d * log(1 + 2 * k / (d * lam))
    return sqrt(alpha * gamma_a + alpha * gamma_b + lam * B**2)


@shapes
@pytest.mark.parametrize(("lam", "kappa"), [(1.0, 0.2), (2.5, 1e-30)])
def test_rrl_mnl(shape, lam, kappa):
    mdp, model = built(shape)
    for episode, k in episodes(mdp):
        alpha = lemma_1(k, mdp.d, mdp.U, mdp.B, lam, kappa, DELTA / mdp.H)
        assert_allclose(theory_cho.NewtonRadius(lam, kappa, DELTA)(model, episode), alpha, 1e-5)
        sigma = theory_cho.NewtonNoiseScale(lam, kappa, DELTA)(model, episode)
        assert_allclose(sigma, mdp.H * alpha, 1e-5)


@shapes
def test_orrl_mnl_and_ucrl_mnl_plus(shape):
    mdp, model = built(shape)
    alpha = log(mdp.U) + 2 * (1 + mdp.B)
    lam = max(12 * sqrt(2) * alpha * 2 * mdp.B, 48 * mdp.d * alpha)
    for episode, k in episodes(mdp):
        assert_allclose(STEP(model, episode), alpha / 2, 1e-5)
        assert_allclose(RIDGE(model, episode), lam, 1e-5)
        beta = equation_53(k, mdp.d, mdp.U, mdp.B, mdp.H, alpha, lam, DELTA)
        assert_allclose(BETA(model, episode), beta, 1e-5)


def test_the_radius_follows_explicit_numbers():
    """A small λ also keeps Lemma 15's term from vanishing beside Lemma 14's."""
    mdp, model = built()
    beta = equation_53(50, mdp.d, mdp.U, mdp.B, mdp.H, 3.0, 0.5, DELTA)
    assert_allclose(theory_cho.MirrorRadius(1.5, 0.5, DELTA)(model, 50), beta, 1e-5)


def test_padding_changes_nothing():
    mdp, model = built()
    padded = mdp.arguments | {
        "features": np.pad(mdp.arguments["features"], [(0, 0), (0, 0), (0, 2), (0, 0)]),
        "successors": np.pad(mdp.arguments["successors"], [(0, 0), (0, 0), (0, 2)]),
        "mask": np.broadcast_to(np.arange(mdp.U + 2) < mdp.U, (mdp.S, mdp.A, mdp.U + 2)),
    }
    wider = mj.envs.from_arrays(**padded).model
    for setting in BETA, theory_cho.NewtonNoiseScale(1.0, theory.Kappa(), DELTA):
        assert_allclose(setting(wider, 7), setting(model, 7), 1e-5)


def test_rrl_mnl_draws_noise_of_the_papers_scale():
    """With no data and λ = 1, each coordinate has deviation σ."""
    (mdp, model), parts, key = built(), mj.agents, jax.random.key(0)
    sigma = theory_cho.NewtonNoiseScale(1.0, 0.1, DELTA)
    agent = parts.ModelBasedAgent(
        parts.OnlineNewton(1.0, 1.0, 0.1), parts.GramEllipsoid(sigma), parts.DominantFeatureNoise()
    )
    draws = jax.vmap(lambda key: noise_of(agent, key, model, agent.init(model)))(
        jax.random.split(key, 200)
    )
    expected = mdp.H * lemma_1(1, mdp.d, mdp.U, mdp.B, 1.0, 0.1, DELTA / mdp.H)
    assert_allclose(draws.std(), expected, 0.02)


@pytest.mark.parametrize("radius", [BETA, theory_cho.NewtonNoiseScale(1.0, 0.1, DELTA)])
def test_a_radius_refuses_another_estimator(radius):
    parts = mj.agents
    with pytest.raises(ValueError, match="is a radius for Online"):
        parts.ModelBasedAgent(parts.MaximumLikelihood(1.0), parts.Ellipsoid(radius), parts.Greedy())
