import hard_problems
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense, gaussian, omp_violation

import spdict

D, X = gaussian(10, 21), gaussian(10, 90, seed=1)
STARTS = [0, 1, 3, 8, 45, 46, 70]
NORMS = np.logspace(-2, 2, 21)


def groups(matrix):
    return np.split(dense(matrix), STARTS[1:], axis=1)


def slow_somp(signals, L, eps):
    def fit(atoms):
        A = np.zeros((21, signals.shape[1]))
        A[atoms] = np.linalg.lstsq(D[:, atoms], signals, rcond=None)[0]
        return A

    def error(atoms):
        return np.sum((signals - D @ fit(atoms)) ** 2)

    chosen = []
    while len(chosen) < L and error(chosen) > eps * signals.shape[1]:
        chosen.append(min(set(range(21)) - set(chosen), key=lambda j: error([*chosen, j])))
    return fit(chosen)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize(("L", "eps"), [(4, 0), (9, 0.3), (0, 0)])
def test_somp_against_brute_force(L, eps, dtype):
    A = spdict.somp(X.astype(dtype), (D * NORMS).astype(dtype), STARTS, L, eps)
    expected = np.hstack([slow_somp(signals, L, eps) for signals in groups(X)])
    assert_allclose(dense(A) * NORMS[:, None], expected, atol=1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("count", [200, pytest.param(1000, marks=pytest.mark.extended)])
def test_somp_on_hard_problems(count, dtype):
    for seed in range(count):
        case = hard_problems.omp_case(seed, dtype)
        A = spdict.somp(case.X, case.D, [0, 1, 4], case.options["L"])
        assert omp_violation(case.X, case.D, A, np.diff(A.indptr)).max() <= 1, seed


def test_groups_of_very_different_sizes_of_signal(dtype):
    scales = np.repeat([1e-20, 1e20, 1e15], [8, 60, 22])
    A = spdict.somp((X * scales).astype(dtype), D.astype(dtype), [0, 8], L=3)
    assert_allclose(dense(A)[:, :8] * 1e20, slow_somp(X[:, :8], 3, 0), atol=1e-4)
    assert_allclose(dense(A)[:, 8:68] / 1e20, slow_somp(X[:, 8:68], 3, 0), atol=1e-4)


def row_pulls(atoms, signals, A):
    gradient, norms = atoms.T @ (signals - atoms @ A), np.linalg.norm(A, axis=1)
    return gradient, norms > 0, A[norms > 0] / norms[norms > 0, None]


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("norms", [1, np.logspace(-0.5, 0.5, 21)])
def test_block_descent_meets_the_optimality_conditions(mode, norms, rng):
    start = rng.standard_normal((21, 90))
    codes = spdict.l1L2BCD(
        X, D * norms, start, STARTS, lambda1=0.2, mode=mode, tol=1e-10, itermax=1000
    )
    for signals, A in zip(groups(X), groups(codes), strict=True):
        gradient, used, directions = row_pulls(D * norms, signals, A)
        level = np.linalg.norm(gradient, axis=1).max()
        assert_allclose(gradient[used], level * directions, atol=1e-5)
        if mode == 2:
            assert_allclose(level, 0.1 * np.sqrt(A.shape[1]), rtol=1e-6)
        else:
            assert_allclose(np.sum((signals - D * norms @ A) ** 2), 0.2 * A.shape[1], rtol=1e-8)


@pytest.mark.parametrize("mode", [1, 2])
def test_block_descent_on_single_signals_is_the_lasso(mode, dtype):
    start, options = np.zeros((21, 90), dtype), {"tol": 1e-12, "itermax": 5000}
    A = spdict.l1L2BCD(X.astype(dtype), D.astype(dtype), start, range(90), 0.2, mode, **options)
    exact = dense(spdict.lasso(X, D, lambda1=0.2 if mode == 1 else 0.1, mode=mode))
    assert A.dtype == dtype
    # The error of a code is about the square root of its duality gap.
    assert_allclose(A, exact, atol=10 * np.sqrt(max(options["tol"], np.finfo(dtype).eps)))


def test_block_descent_at_its_limits():
    start, tall = np.ones((5, 90)), D[:, :5]
    least_squares = np.linalg.lstsq(tall, X, rcond=None)[0]
    assert_allclose(spdict.l1L2BCD(X, tall, start, STARTS, 0), least_squares, atol=1e-9)
    assert_allclose(spdict.l1L2BCD(X, tall, start, STARTS, 1e-6, mode=1), least_squares, atol=1e-9)
    assert not spdict.l1L2BCD(X, tall, start, STARTS, 100).any()
    assert not spdict.l1L2BCD(X, tall, start, STARTS, 100, mode=1).any()
    with pytest.warns(RuntimeWarning, match="7 groups did not reach tol"):
        assert_array_equal(spdict.l1L2BCD(X, tall, start, STARTS, 0.1, itermax=0), start)


@pytest.mark.parametrize("starts", [[1, 5], [0, 5, 5], [0, 90], [0, 2.5], [], [[0, 1], [2, 3]]])
def test_bad_groups(starts):
    with pytest.raises(ValueError, match="list_groups must"):
        spdict.somp(X, D, starts, L=2)
