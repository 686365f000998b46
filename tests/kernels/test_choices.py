"""A bandit's best choices, against brute force."""

from itertools import product

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mnljax.kernels import shelves
from mnljax.kernels.farthest import farthest
from tests.oracles.bandits import best_revenue, revenue

best_shelf = jax.jit(shelves.best_shelf, static_argnums=2)


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.sampled_from([0, 1, 5, 40]), st.sampled_from([1, 10, 1000]))
def test_the_best_shelf(seed, spread, levels):
    rng = np.random.default_rng(seed)
    utilities, prices = spread * rng.normal(size=7), rng.integers(levels + 1, size=7) / levels
    shelf, earned = best_shelf(utilities, prices, 3)
    shelf = np.asarray(shelf)[np.asarray(shelf) >= 0]
    most = best_revenue(utilities, prices, 3)
    assert len(set(shelf)) == len(shelf)
    found = [earned, revenue(utilities[shelf], prices[shelf])]
    np.testing.assert_allclose(found, most, rtol=2e-5, atol=1e-30)


@given(st.integers(0, 10**6))
def test_the_least_revenue_on_a_box_is_at_a_corner(seed):
    rng = np.random.default_rng(seed)
    box, prices = np.sort(3 * rng.normal(size=(4, 2))), rng.uniform(size=4)
    least = min(revenue(np.array(corner), prices) for corner in product(*box))
    np.testing.assert_allclose(jax.jit(shelves.least_revenue)(*box.T, prices), least, rtol=1e-5)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([0, 1e-4, 1, 100]), st.booleans())
def test_the_farthest_point_of_an_ellipsoid(seed, distance, across):
    rng = np.random.default_rng(seed)
    axes, centre = rng.normal(size=(2, 2)), distance * rng.normal(size=2)
    if across:  # the hard case of a trust-region problem
        centre = distance * np.linalg.svd(axes)[0][:, 1]
    angles = np.linspace(0, 2 * np.pi, 10_000)
    edge = centre[:, None] + axes @ np.stack([np.cos(angles), np.sin(angles)])
    point = np.asarray(jax.jit(farthest)(centre, axes), float)
    np.testing.assert_allclose(np.linalg.norm(point), np.linalg.norm(edge, axis=0).max(), rtol=1e-5)
    assert np.linalg.norm(np.linalg.solve(axes, point - centre)) < 1.01
