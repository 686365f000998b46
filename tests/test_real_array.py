"""Sparse matrices and masked arrays, wherever numbers are read."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from mnljax.validation import real_array

DENSE = np.arange(8).reshape(2, 2, 2) % 3
MASKED = np.ma.masked_equal(DENSE, 2)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.dok_matrix])
def test_sparse_matrices_are_read_as_their_dense_values(kind):
    parts, boxed = [kind(x) for x in DENSE], np.empty(2, object)
    boxed[0], boxed[1] = parts
    assert_array_equal(real_array("P", parts[0]), DENSE[0] * 1.0, strict=True)
    for value in parts, boxed, (parts[0], DENSE[1]):
        assert_array_equal(real_array("P", value), DENSE * 1.0, strict=True)


def test_a_sparse_matrix_too_large_to_be_dense_is_refused():
    with pytest.raises(ValueError, match="P, made dense, would need"):
        real_array("P", [sparse.coo_array((10**7, 10**7))])


@pytest.mark.parametrize("value", [MASKED, list(MASKED), [[list(x) for x in y] for y in MASKED]])
def test_a_mask_is_never_ignored(value):
    with pytest.raises(ValueError, match=r"R\[0, 1, 0\] is masked"):
        real_array("R", value)
    assert_array_equal(real_array("R", value, masked=-np.inf), np.where(DENSE == 2, -np.inf, DENSE))


def test_a_mask_is_read_beside_traced_values():
    with pytest.raises(ValueError, match=r"R\[1, 1, 0\] is masked"):
        jax.eval_shape(lambda x: real_array("R", [x, MASKED[0]]), DENSE[0])


def test_a_mask_that_hides_nothing_is_accepted():
    assert_array_equal(real_array("R", np.ma.array(DENSE)), DENSE * 1.0, strict=True)
