"""Sparse D and sparse X give the results of their dense forms, at the cost of their non-zeros."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import spdict
from spdict._backend.dictionary import SparseDictionary
from spdict._coding import calls


def random_sparse(m, n, per_column, seed, positive=False):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(n * per_column)
    places = rng.integers(m, size=len(values)), np.repeat(np.arange(n), per_column)
    return sparse.csc_array((abs(values) if positive else values, places), shape=(m, n))


def problem(p, n, dtype, m=400):
    """Atoms of very different norms, one of them zero. The first signal is zero."""
    norms = np.random.default_rng(0).choice([1 / 50, 1, 30], p) * (np.arange(p) != 5)
    D = sparse.csc_array(random_sparse(m, p, 12, 1) @ sparse.diags_array(norms))
    X = random_sparse(m, n, 30, 2) @ sparse.diags_array(1.0 * (np.arange(n) > 0))
    return sparse.csc_array(X).astype(dtype), D.astype(dtype)


def mask_for(X):
    return np.random.default_rng(3).random(X.shape) < 0.7


def code_shape(X, D):
    return D.shape[1], X.shape[1]


CODERS = {
    "lasso": lambda X, D, **k: spdict.lasso(X, D, lambda1=15.0, **k),
    "elastic net": lambda X, D, **k: spdict.lasso(X, D, lambda1=15.0, lambda2=9, pos=True, **k),
    "l1 bound": lambda X, D, **k: spdict.lasso(X, D, lambda1=0.05, mode=0, **k),
    "error bound": lambda X, D, **k: spdict.lasso(X, D, lambda1=20.0, mode=1, **k),
    "ols": lambda X, D, **k: spdict.lasso(X, D, lambda1=25.0, ols=True, **k),
    "lassoMask": lambda X, D, **k: spdict.lassoMask(X, D, mask_for(X), lambda1=15.0, **k),
    "lassoWeighted": lambda X, D, **k: spdict.lassoWeighted(
        X, D, np.full(code_shape(X, D), 2, D.dtype), lambda1=8.0, **k
    ),
    "omp": lambda X, D, **k: spdict.omp(X, D, L=12, **k),
    "omp path": lambda X, D, **k: spdict.omp(X[:, 1:], D, L=6, return_reg_path=True, **k)[1],
    "ompMask": lambda X, D, **k: spdict.ompMask(X, D, mask_for(X), L=8, **k),
    "somp": lambda X, D, **k: spdict.somp(X, D, [0, 2], L=9, **k),
    "l1L2BCD": lambda X, D, **k: spdict.l1L2BCD(
        X, D, np.zeros(code_shape(X, D), D.dtype), [0, 2], 30.0, itermax=2000, tol=1e-5, **k
    ),
}


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("p", "n"), [(100, 40), (100, 3), (900, 6)])  # with a Gram matrix or not
@pytest.mark.parametrize("name", CODERS)
def test_coders_give_the_dense_result(name, p, n, dtype):
    X, D = problem(p, n, dtype)
    assert isinstance(calls.with_atoms(X, D).dictionary, SparseDictionary)
    expected = D @ dense(CODERS[name](X.toarray(), D.toarray()))
    assert abs(expected).max() > 0.1
    for signals, atoms in [(X, D), (X.toarray(), D), (X, D.toarray()), (X, spdict.Dictionary(D))]:
        codes = dense(CODERS[name](signals, atoms))
        assert codes.dtype == dtype
        tolerance = 2e-3 if dtype == np.float32 or name == "l1L2BCD" else 1e-9
        np.testing.assert_allclose(D @ codes, expected, atol=tolerance)


@pytest.mark.parametrize("name", ["lasso", "omp", "somp"])
def test_codes_do_not_depend_on_the_threads(name):
    X, D = problem(300, 200, np.float32)
    one, two = (dense(CODERS[name](X, D, numThreads=threads)) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize(("of_signals", "of_atoms"), [(1e-170, 1e-160), (1e170, 1e200), (1, 1e-200)])
def test_extreme_scales(of_signals, of_atoms):
    X, D = problem(100, 20, float)
    codes = spdict.omp(X * of_signals, D * of_atoms, L=5).toarray() * (of_atoms / of_signals)
    np.testing.assert_allclose(codes, spdict.omp(X, D, L=5).toarray(), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_tied_and_duplicate_atoms_are_solved(dtype):
    """Counts have many ties, so some codes are finished in double precision."""
    D = random_sparse(300, 150, 3, 0) != 0
    D = sparse.hstack([D, D[:, :50], D[:, :50] + D[:, 50:100], sparse.eye_array(300)]).astype(dtype)
    X = (random_sparse(300, 30, 20, 1) != 0).astype(dtype)
    A = spdict.lasso(X, D, lambda1=0.25).toarray()
    gradient = D.T @ (X.toarray() - D @ A)
    assert abs(gradient).max() <= 0.25 * 1.001
    np.testing.assert_allclose(gradient[A != 0], 0.25 * np.sign(A[A != 0]), rtol=1e-3)


def test_ridge_regression():
    X, D = problem(100, 5, float)
    expected = np.linalg.solve(dense(D.T @ D) + 2 * np.eye(100), dense(D.T @ X))
    for signals, atoms in [(X, D), (X, D.toarray()), (X.toarray(), D)]:
        codes = spdict.lasso(signals, atoms, lambda1=0, lambda2=2, dense=True)
        np.testing.assert_allclose(codes, expected, atol=1e-10)


def test_dictionary_keeps_a_sparse_copy():
    _, D = problem(100, 1, float)
    expected, kept = D.toarray(), spdict.Dictionary(D)
    D.data[:] = 0
    for dictionary in kept, pickle.loads(pickle.dumps(kept)), spdict.Dictionary(kept):
        assert sparse.issparse(dictionary.atoms)
        np.testing.assert_array_equal(dictionary, expected)
        np.testing.assert_array_equal(dictionary @ sparse.eye_array(100), expected)
    with pytest.raises(ValueError, match="read-only"):
        kept.atoms.data[0] = 1


def test_sparse_atoms_are_checked():
    X, D = problem(100, 2, float)
    with pytest.raises(ValueError, match=r"try D\.T"):
        spdict.omp(X, D.T, L=1)
    D.data[0] = np.nan
    with pytest.raises(ValueError, match="D has NaN"):
        spdict.omp(X, D, L=1)


@pytest.mark.parametrize("name", ["lasso", "omp", "somp", "l1L2BCD"])
def test_a_huge_sparse_dictionary_is_never_dense(name):
    D = random_sparse(50_000, 50_000, 4, 0) * 10  # 20 GB as an array
    X = D[:, :3] + D[:, 3:6]
    assert peak_bytes(lambda: CODERS[name](X, D)) < 20e6
    assert (D @ dense(CODERS[name](X, D)) * X).sum() > 0.5 * (X * X).sum()
