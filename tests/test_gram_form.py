"""The coders with Q = D.T @ D and q = D.T @ X in place of the atoms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import dense, gaussian
from scipy import sparse

import spdict

D, X = gaussian(20, 203) * np.geomspace(0.2, 5, 203), gaussian(20, 9, seed=1)
Q, q = D.T @ D, D.T @ X
# For one signal the columns of Q are read on demand, and for nine all of Q is read.
counts = pytest.mark.parametrize("n", [1, 9])


@counts
@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize(
    ("coder", "options"),
    [
        (spdict.lasso, {"lambda1": 0.2}),
        (spdict.lasso, {"lambda1": 0.2, "mode": 1, "lambda2": 0.1, "pos": True}),
        (spdict.lasso, {"lambda1": 0.01, "L": 5, "ols": True}),
        (spdict.omp, {"L": 6}),
        (spdict.omp, {"eps": 0.05, "rule": "classical"}),
        (spdict.omp, {"lambda1": 0.01, "pos": True}),
    ],
)
def test_the_codes_and_the_path_are_those_from_the_atoms(coder, options, n, dtype):
    gram = {"Q": Q.astype(dtype), "q": q[:, :n].astype(dtype)}
    A, path = coder(X[:, :n].astype(dtype), **gram, return_reg_path=True, dense=True, **options)
    expected, whole_path = coder(X[:, :n], D, return_reg_path=True, dense=True, **options)
    assert A.dtype == dtype
    assert_allclose(A, expected, atol=2e3 * np.finfo(dtype).eps)
    assert_allclose(path[:, :20], whole_path[:, :20], atol=2e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("rule", ["forward", "classical"])
@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
def test_omp_needs_no_signals_and_stops_at_an_exact_fit(scale, rule, dtype):
    A = spdict.omp(Q=Q.astype(dtype), q=(scale * q).astype(dtype), L=50, rule=rule)
    assert np.diff(A.indptr).max() <= 20
    assert_allclose(D @ dense(A) / scale, X, atol=1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Q": Q, "q": q, "eps": 0.1}, "eps needs X"),
        ({"X": X, "D": D, "Q": Q, "q": q}, "not both"),
        ({"X": X, "Q": Q}, "q is required"),
        ({"X": X, "Q": Q, "q": q, "device": "cuda"}, "Q is not available on a GPU"),
        ({"X": X, "D": D, "pos": True, "device": "cuda"}, "pos is not available on a GPU"),
    ],
)
def test_omp_refuses_what_it_cannot_do(arguments, message):
    with pytest.raises(ValueError, match=message):
        spdict.omp(L=2, **arguments)


@counts
@pytest.mark.parametrize("coder", [spdict.lasso, spdict.omp])
@pytest.mark.parametrize(
    ("gram", "message"),
    [
        (np.triu(Q), "not symmetric"),
        (np.tril(Q), "not symmetric"),
        (3 * Q - 2 * np.diag(Q.diagonal()), "semi-definite"),
        (np.where(np.eye(203), Q, np.nan), "Q has NaN"),
        (np.where(np.eye(203), np.inf, Q), "Q has NaN"),
        (-Q, "diagonal"),
    ],
)
def test_a_faulty_matrix_is_refused(gram, message, coder, n):
    with pytest.raises(ValueError, match=message):
        coder(X[:, :n], Q=gram, q=q[:, :n], lambda1=0.01)


@counts
def test_sparse_signals(n):
    A = spdict.omp(sparse.csc_array(X[:, :n]), Q=Q, q=q[:, :n], eps=0.1, dense=True)
    assert_allclose(A, spdict.omp(X[:, :n], D, eps=0.1, dense=True), atol=1e-12)


def test_one_signal_does_not_read_the_columns_that_it_does_not_need():
    expected = spdict.lasso(X[:, 0], D, lambda1=0.5, dense=True)
    gram = Q.copy()
    gram[0, 1] = gram[1, 0] = np.nan  # these atoms are too short to enter
    A = spdict.lasso(X[:, 0], Q=gram, q=q[:, 0], lambda1=0.5, dense=True)
    assert_allclose(A, expected, atol=1e-13)
