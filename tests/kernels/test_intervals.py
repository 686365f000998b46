"""Each step of docs/certified.md against brute force."""

from itertools import permutations

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq, linprog
from scipy.special import betaln, log_softmax, logsumexp, rel_entr, softmax, xlogy

from mnljax.kernels.counts import Counts
from mnljax.kernels.intervals import Intervals, frequency_intervals, logit_intervals
from mnljax.kernels.likelihood_set import likelihood_ellipsoid

RNGS = st.integers(0, 2**31).map(np.random.default_rng)
best, worst = jax.jit(Intervals.best), jax.jit(Intervals.worst)


def around_a_distribution(rng, outcomes):
    p = rng.dirichlet(np.ones(outcomes)) * (rng.random(outcomes) < 0.8)
    p[0] += 1 - p.sum()
    reach = 10.0 ** rng.uniform(-3, 0.5, (2, outcomes)) * (p > 0)
    return Intervals((p - reach[0]).clip(0), (p + reach[1]).clip(max=1))


@given(RNGS, st.sampled_from([1, 2, 5]))
def test_planner_equals_the_best_and_worst_corner(rng, outcomes):
    box, values = around_a_distribution(rng, outcomes), rng.normal(size=outcomes).round(1)
    means = []
    for order in permutations(range(outcomes)):
        p = box.low.copy()
        for u in order:
            p[u] += min(box.high[u] - p[u], 1 - p.sum())
        means.append(p @ values)
    assert_allclose([worst(box, values), best(box, values)], [min(means), max(means)], atol=2e-6)


@given(RNGS)
def test_planner_with_many_outcomes_equals_a_linear_programme(rng):
    box, values = around_a_distribution(rng, 37), rng.normal(size=37)
    exact = -linprog(-values, A_eq=np.ones((1, 37)), b_eq=1, bounds=np.transpose(box)).fun
    assert exact - 2e-6 <= best(box, values) <= exact + 2e-5


@given(RNGS)
def test_frequency_intervals_are_the_kl_intervals(rng):
    visits, level = int(10 ** rng.uniform(0, 9)), rng.uniform(1, 25)
    counts = rng.multinomial(visits, rng.dirichlet([0.1, 0.3, 1]))
    found = jax.jit(frequency_intervals)(counts, level)
    for f, low, high in zip(counts / visits, *found, strict=True):

        def excess(logit, f=f):
            kl = rel_entr([f, 1 - f], softmax([logit, 0])).sum()
            return visits * kl - level - np.log(2 * visits**0.5)

        middle = np.log((f + 1e-13) / (1 - f + 1e-13))
        ends = [brentq(excess, middle, x) if excess(x) > 0 else x for x in (-80, 80)]
        assert_allclose([low, high], 1 / (1 + np.exp(-np.array(ends))), rtol=2e-5, atol=1e-30)


def test_the_mixture_is_within_twice_root_n_of_the_best_coin():
    for n in range(1, 300):
        k = np.arange(n + 1)
        regret = xlogy(k, k / n) + xlogy(n - k, 1 - k / n) - betaln(k + 0.5, n - k + 0.5)
        assert regret.max() + np.log(np.pi) <= np.log(2 * n**0.5) + 1e-9


@given(RNGS, st.sampled_from([2, 4]))
def test_logit_intervals_hold_the_whole_ellipsoid(rng, outcomes):
    features = rng.normal(size=(outcomes, 2)) * 10 ** rng.uniform(-2, 2.3)
    log_p = log_softmax(rng.normal(size=outcomes) * 10 ** rng.uniform(-1, 1))
    centred = features - np.exp(log_p) @ features
    low, high = jax.jit(logit_intervals)(log_p, np.linalg.norm(centred, axis=1))
    angles = np.linspace(0, 2 * np.pi, 4000)
    disc = np.kron([[1, 0.7, 0.3]], [np.cos(angles), np.sin(angles)])
    p = softmax(log_p[:, None] + features @ disc, axis=0)
    assert (low <= p.min(1) * 1.0001 + 1e-30).all()
    assert (high >= p.max(1) / 1.0001).all()
    if outcomes == 2 and log_p.min() > -10:
        assert_allclose([low, high], [p.min(1), p.max(1)], rtol=2e-3, atol=1e-6)


@pytest.mark.usefixtures("float64")
@given(RNGS)
def test_ellipsoid_holds_the_likelihood_set_on_a_grid(rng):
    """The set of Eq. 1, with its evidence by quadrature, among the θ that `low` allows."""
    bound, level, pairs = rng.uniform(1, 6), 3.0, 5
    features = rng.normal(size=(3, 2, pairs))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    offsets = rng.normal(size=(3, pairs))
    offsets[2, 0] = -np.inf
    axis = np.linspace(-3 * bound, 3 * bound, 181)
    grid = np.stack(np.meshgrid(axis, axis)).reshape(2, -1)
    norms = np.linalg.norm(grid, axis=0)
    log_p = log_softmax(np.einsum("ubn,bg->gun", features, grid) + offsets, axis=1)
    truth = rng.choice(np.flatnonzero(norms <= bound))
    p = np.exp(log_p[truth])
    visits = rng.integers(int(10 ** rng.uniform(0, 2.5)) + 1, size=pairs)
    counts = rng.multinomial(visits, p.T).T
    low = p * rng.choice([0, 0.3, 0.8])

    ridge = 2 / bound**2
    loss = -(counts * np.nan_to_num(log_p, neginf=0)).sum(axis=(1, 2))
    cell = np.log((axis[1] - axis[0]) ** 2 * ridge / (2 * np.pi))
    evidence = logsumexp(-loss - ridge / 2 * norms**2) + cell
    allowed = (loss <= level - evidence) & (norms <= bound) & (np.exp(log_p) >= low).all((1, 2))

    centre = grid[:, (loss + ridge / 2 * norms**2).argmin()] + rng.normal(size=2) * rng.choice(2)
    block = np.zeros((1, pairs), int)
    data = Counts(features[:, :, None], offsets[:, None], block, 1.0 * counts[:, None], ridge)
    found = jax.jit(likelihood_ellipsoid)(data, centre[:, None, None], low[:, None], bound, level)
    errors = np.squeeze(found.whitener).T, grid[:, allowed] - centre[:, None]
    assert (np.linalg.norm(np.linalg.solve(*errors), axis=0) <= found.radius.item()).all()
    inside = np.exp(log_p[allowed])
    assert (inside >= found.intervals.low[:, 0] - 1e-12).all()
    assert (inside <= found.intervals.high[:, 0] + 1e-12).all()
