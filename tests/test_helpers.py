import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian
from scipy import sparse

import spdict

X, Y = gaussian(4, 6), gaussian(4, 6, seed=1)


def test_products(dtype):
    left, right = X.astype(dtype), Y.astype(dtype)
    products = [
        spdict.calcXY(left, right.T),
        spdict.calcXYt(left, right),
        spdict.calcXtY(left.T, right.T),
        spdict.calcXAt(left, sparse.csc_matrix(right)),
    ]
    for result in products:
        assert result.dtype == dtype
        assert_allclose(result, X @ Y.T, atol=1e-6)
    assert_allclose(spdict.calcAAt(sparse.csc_matrix(X)), X @ X.T)
    assert spdict.calcXY(np.uint8([[200]]), np.uint8([[200]])) == 40_000
    with pytest.raises(ValueError, match="cannot multiply"):
        spdict.calcXY(X, Y)


def test_normalize_keeps_zeros_and_rescales_tiny_columns():
    assert_allclose(
        spdict.normalize([[0, 3e-12, 3e-200], [0, 4e-12, 4e-200]]), [[0, 0.6, 0.6], [0, 0.8, 0.8]]
    )


def test_linear_systems():
    A = X @ X.T
    assert_allclose(spdict.invSym(A) @ A, np.eye(4), atol=1e-12)
    for scale in (1, 1e-12):
        assert_allclose(A @ spdict.conjGrad(A, scale * Y[:, 0]), scale * Y[:, 0], rtol=1e-4)
    with pytest.raises(ValueError, match="symmetric"):
        spdict.invSym(X @ Y.T)


def test_sort_and_bayer():
    assert_array_equal(spdict.sort([2, 3, 1], False), [3, 2, 1])
    assert_array_equal(spdict.bayer(np.ones(12), 1), [0, 0, 1, 0, 1, 0, 0, 1, 0, 1, 0, 0])
