import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mnljax.backend.axes import sums_by_index
from mnljax.backend.target import Target, targeting

_sums = jax.jit(sums_by_index, static_argnums=2)


@pytest.mark.parametrize(("gpu", "length"), [(False, 9), (True, 9), (True, 40_000)])
@given(st.integers(0, 2**32 - 1), st.integers(1, 9))
def test_sums_by_index_match_numpy(gpu, length, seed, used):
    rng, expected = np.random.default_rng(seed), np.zeros((length, 2))
    index, values = rng.choice(rng.integers(length, size=used), 33), rng.normal(size=(33, 2))
    np.add.at(expected, index, values)
    with targeting(Target(gpu)):
        assert_allclose(_sums(values, index, length), expected, atol=1e-5)
