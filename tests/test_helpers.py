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


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_one_large_entry_does_not_excuse_asymmetry(hold):
    A = np.array([[1e12, 0, 0], [0, 2, 1], [0, 0, 2]])
    for call in (spdict.invSym, lambda A: spdict.conjGrad(A, np.ones(3))):
        with pytest.raises(ValueError, match="symmetric"):
            call(hold(A))


def test_rounding_errors_are_not_asymmetry(dtype):
    saddle = np.block([[X.T @ X + np.eye(6), Y.T], [Y, np.zeros((4, 4))]]).astype(dtype)
    values, vectors = np.linalg.eigh(saddle)
    rebuilt = vectors * values @ vectors.T
    assert not np.array_equal(rebuilt, rebuilt.T)
    assert_allclose(spdict.invSym(rebuilt) @ saddle, np.eye(10), atol=1e-3)


def test_conjugate_gradients_at_any_scale(dtype):
    A, b = (X @ X.T + np.eye(4)).astype(dtype), Y[:, 0].astype(dtype)
    for scale in np.finfo(dtype).max ** np.array([-0.7, 0.7], dtype):
        solution = spdict.conjGrad(A, scale * b)
        assert solution.dtype == dtype
        assert_allclose(A @ (solution / scale), b, atol=1e-4)


@pytest.mark.parametrize("stiffness", [1, 1e8])
def test_one_large_entry_of_b_does_not_end_conjugate_gradients(stiffness):
    diagonal, b = np.r_[stiffness, np.linspace(1, 50, 39)], np.r_[1e8, np.ones(39)]
    assert_allclose(spdict.conjGrad(sparse.diags_array(diagonal), b), b / diagonal, rtol=1e-3)


@pytest.mark.parametrize("extreme", [1e3, -1e200])
def test_one_extreme_value_does_not_set_the_grey_scale(extreme):
    D = gaussian(16, 25)
    expected = spdict.displayPatches(D)
    D[0, 0], expected[1, 1] = extreme, extreme > 0
    assert_allclose(spdict.displayPatches(D), expected, atol=0.01)
