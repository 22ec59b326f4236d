"""spdict.cython_api, from an extension built outside the package."""

from concurrent.futures import ThreadPoolExecutor

import hard_problems
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_optimal, gaussian
from outside_build import build_client
from scipy.optimize import nnls

import spdict

BAD_ARGUMENT, DICTIONARY_NOT_FINITE, SIGNAL_NOT_FINITE = 1, 3, 4


@pytest.fixture(scope="module")
def solve(tmp_path_factory):
    client = build_client(tmp_path_factory.mktemp("outside"))

    def solve(solver, X, D, status=0, **options):
        A = np.full((D.shape[1], X.shape[1]), np.nan, X.dtype, order="F")
        assert (
            client.solve(solver, np.asfortranarray(X), np.asfortranarray(D), A, **options) == status
        )
        return A

    return solve


@pytest.mark.parametrize("with_gram", [False, True])
def test_lasso_is_optimal_on_hard_problems(solve, with_gram, dtype):
    for seed in range(150):
        case = hard_problems.lasso_case(seed, dtype)
        A = solve("lasso", case.X, case.D, with_gram=with_gram, **case.options)
        assert_optimal(case.X, case.D, A, **case.options)


def test_nnls(solve):
    X, D = gaussian(30, 10), gaussian(30, 12, seed=1)
    assert_allclose(solve("nnls", X, D).T, [nnls(D, x)[0] for x in X.T], atol=1e-10)


@pytest.mark.parametrize("rule", ["forward", "classical"])
def test_omp(solve, rule, dtype):
    X, D = 1e9 * gaussian(12, 30).astype(dtype), 3 * gaussian(12, 20, seed=1).astype(dtype)
    A = solve("omp", X, D, L=5, eps=2e17, classical=rule == "classical", new_dictionary=True)
    assert_allclose(A, spdict.omp(X, D, 5, 2e17, rule=rule, dense=True), rtol=1e-4)


def test_threads_do_not_disturb_each_other(solve):
    def job(seed):
        X, D = gaussian(20, 300, seed), gaussian(20, 50, seed + 99)
        return solve("lasso", X, D, lambda1=0.05, lambda2=0.01, pos=True, new_dictionary=True)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(job, range(8))), list(map(job, range(8))))


@pytest.mark.parametrize(
    ("solver", "x", "d", "options", "status"),
    [
        ("lasso", np.nan, 1, {}, SIGNAL_NOT_FINITE),
        ("nnls", 1, np.inf, {}, DICTIONARY_NOT_FINITE),
        ("lasso", 1, 1, {"lambda1": -1}, BAD_ARGUMENT),
        ("lasso", 1, 1, {"lambda2": np.nan}, BAD_ARGUMENT),
        ("lasso", 1, 1, {"mode": 3}, BAD_ARGUMENT),
        ("lasso", 1, 1, {"itemsize": 4}, BAD_ARGUMENT),
        ("lasso", 1, 1, {"itemsize": 2}, BAD_ARGUMENT),
        ("omp", 1, 1, {"lambda2": 1}, BAD_ARGUMENT),
    ],
)
def test_status(solve, solver, x, d, options, status):
    solve(solver, np.full((2, 1), x, float), np.full((2, 2), d, float), status, **options)
