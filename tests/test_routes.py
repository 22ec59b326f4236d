"""The routes of the lasso for large dictionaries and for dense codes.

A fallback gives the right code slowly, so these tests also require that the route itself succeeded.
"""

import hard_problems
import numpy as np
import pytest
from oracles import assert_optimal, dense, gaussian
from scipy import sparse

import spdict
from spdict._coding import large_lasso, routes, sign_guessing
from spdict._coding.elastic_net import ElasticNets

WIDE, DENSE = (64, 16384), (48, 400)


@pytest.fixture
def fallbacks(monkeypatch):
    """The number of fallbacks of each call that took a route."""
    counts, run = [], routes.LassoCall._run

    def counting(*arguments):
        result = run(*arguments)
        counts.append(result.fallbacks)
        return result

    monkeypatch.setattr(routes.LassoCall, "_run", counting)
    return counts


def problem(shape, n, dtype=float):
    return gaussian(shape[0], n, seed=1).astype(dtype), gaussian(*shape).astype(dtype, order="F")


def by_lars(X, D, **options):
    return spdict.lasso(X, D, L=D.shape[1], **options)


@pytest.mark.parametrize(
    "options",
    [
        {"lambda1": 0.1},
        {"lambda1": 0.003},
        {"lambda1": 0.05, "pos": True},
        {"lambda1": 0.2, "lambda2": 0.5},
        {"lambda1": 1.5, "mode": 0},
        {"lambda1": 0.05, "mode": 1},
        {"lambda1": 10.0},
    ],
    ids=str,
)
def test_a_working_set_gives_the_code_of_lars(options, dtype, fallbacks):
    X, D = problem(WIDE, 1, dtype)
    A = spdict.lasso(X, D, **options)
    assert fallbacks == [0]
    assert A.dtype == dtype
    assert_optimal(X, D, A, **options)
    assert abs(A - by_lars(dense(X), dense(D), **options)).max() < 1e-7


@pytest.mark.parametrize("shape", [DENSE, (250, 300)])
@pytest.mark.parametrize("pos", [False, True])
@pytest.mark.parametrize("steps", [1, 1000], ids=["conjugate gradients", "Cholesky"])
def test_guessed_signs_give_the_code_of_lars(shape, pos, steps, dtype, fallbacks, monkeypatch):
    monkeypatch.setattr(sign_guessing, "_cholesky_work", lambda *_: 0 if steps > 1 else np.inf)
    X, D = problem(shape, 50, dtype)
    X[:, 3] = 0
    options = {"lambda1": np.geomspace(1e-3, 1e-2, 50), "lambda2": 1.0, "pos": pos}
    A = spdict.lasso(X, D, dense=True, **options)
    assert fallbacks == [0]
    assert_optimal(X, D, A, **options)
    options["lambda1"] = options["lambda1"][:3]
    assert abs(A[:, :3] - by_lars(dense(X[:, :3]), dense(D), **options)).max() < 1e-7


@pytest.mark.parametrize(
    "options",
    [
        {"lambda1": 0.3},
        {"lambda1": 0.05, "lambda2": 1.0},
        {"lambda1": 0.0, "lambda2": 1.0},
        {"lambda1": 0.5, "mode": 0},
    ],
    ids=str,
)
def test_a_large_sparse_dictionary(options, dtype, fallbacks, rng):
    m, p, entries = 200, 30_000, 150_000
    places = rng.integers(m, size=entries), rng.integers(p, size=entries)
    D = sparse.csc_array((rng.standard_normal(entries).astype(dtype), places), (m, p))
    X = gaussian(m, 1).astype(dtype)
    assert_optimal(X, D, spdict.lasso(X, D, **options), **options)
    assert fallbacks == [0]


@pytest.mark.parametrize("mode", [1, 2])
def test_weights_and_free_atoms(mode, fallbacks, rng):
    X, D = problem((64, 32768), 2)
    W = rng.uniform(0.5, 2, (D.shape[1], 2))
    W[7, 1] = 0
    A = spdict.lassoWeighted(X, D, W, lambda1=[0.1, 0.2], mode=mode)
    assert fallbacks == [0]
    assert_optimal(X, D, A, np.array([0.1, 0.2]), W=W, mode=mode)


def test_a_tiny_atom_with_a_tiny_weight_is_not_lost():
    X, D = problem(WIDE, 1)
    expected, W = dense(spdict.lasso(X, D, lambda1=0.1)), np.ones((D.shape[1], 1))
    atom = abs(expected).argmax()
    W[atom] = 1e-200
    A = spdict.lassoWeighted(X, D * W.T, W, lambda1=0.1, dense=True)
    assert abs(A * W - expected).max() < 1e-7


def test_short_codes_stay_with_lars(fallbacks):
    X, D = problem(DENSE, 50)
    A = spdict.lasso(X, D, lambda1=0.3, lambda2=1.0)
    assert fallbacks == []
    assert np.array_equal(dense(A), dense(by_lars(X, D, lambda1=0.3, lambda2=1.0)))


def test_lars_on_a_working_set_finishes_a_descent_that_gives_up(fallbacks, monkeypatch):
    monkeypatch.setattr(large_lasso.Descent, "_should_continue", lambda *_: False)
    X, D = problem(WIDE, 1)
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=0.1), 0.1)
    assert fallbacks == [0]


def test_a_code_that_fails_the_check_is_left_to_lars(fallbacks, monkeypatch):
    monkeypatch.setattr(sign_guessing.SignGuesser, "_corrections", lambda _, used, __: 0.0 * used)
    X, D = problem(DENSE, 10)
    X[:, 0] = 0
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=1e-3, lambda2=1.0), 1e-3, lambda2=1.0)
    assert fallbacks == [9]


def test_the_check_refuses_each_kind_of_error():
    problems = ElasticNets(np.ones((1, 3)), np.ones((1, 1)), 0.0, False, np.ones(3))

    def passes(code, gradient, **changes):
        return problems._replace(**changes).violations(np.array([code]), np.array([gradient])) <= 1

    assert passes([2, -1, 0], [1, -1, -0.9])
    assert not passes([2, -1, 0], [1, -1, -1.000001])
    assert not passes([2, -1, 0], [0.999999, -1, 0])
    assert not passes([2, -1, 0], [1, 1, 0])
    assert not passes([2, -1, 0], [1, -1, np.nan])
    assert not passes([1e12, 0, 0], [1.0, 0, 0])  # rounding could hide an error
    assert passes([2, 0, 0], [1.0, -5, 0], positive=True)
    assert not passes([2, -1, 0], [1.0, -1, 0], positive=True)


@pytest.mark.parametrize(("shape", "n", "lambda1"), [((64, 32768), 2, 0.2), (DENSE, 100, 1e-3)])
def test_threads_extreme_signals_and_bad_input(shape, n, lambda1, fallbacks):
    X, D = problem(shape, n)
    scales = np.ones(n)
    scales[0] = 1e150
    one, two = (spdict.lasso(X, D, lambda1=lambda1, lambda2=1, numThreads=t) for t in (1, 2))
    assert np.array_equal(dense(one), dense(two))
    huge = spdict.lasso(X * scales, D, lambda1=lambda1 * scales, lambda2=1)
    assert abs(dense(huge) / scales - one).max() < 1e-8
    assert fallbacks == [0, 0, 1]
    X[2, n - 1] = np.nan
    with pytest.raises(ValueError, match=rf"X has NaN or infinity .*{n - 1}"):
        spdict.lasso(X, D, lambda1=lambda1, lambda2=1)
    X[2, n - 1], D[1, 5] = 0, np.inf
    with pytest.raises(ValueError, match="D has NaN or infinity"):
        spdict.lasso(X, D, lambda1=lambda1, lambda2=1)


@pytest.mark.parametrize("n", [1, 6], ids=["working set", "guessed signs"])
@pytest.mark.parametrize("pos", [False, True])
@pytest.mark.parametrize("mode", [0, 1])
def test_a_bound_gives_the_dense_code_of_its_penalty(mode, pos, n, dtype, fallbacks):
    X, D = problem((40, 2000), n, dtype)
    options = {"lambda2": 2.0, "pos": pos, "dense": True}
    expected = spdict.lasso(dense(X), dense(D), lambda1=1e-3, **options)
    errors = ((X - D @ expected) ** 2).sum(axis=0) + 2 * (expected**2).sum(axis=0)
    bounds = errors if mode else abs(expected).sum(axis=0)
    A = spdict.lasso(X, D, lambda1=bounds, mode=mode, **options)
    assert fallbacks == [0, 0]
    assert_optimal(X, D, A, bounds, lambda2=2.0, pos=pos, mode=mode)
    assert abs(A - expected).max() < 1e-7


@pytest.mark.parametrize("n", [1, 6])
@pytest.mark.parametrize(("mode", "bound"), [(0, 100.0), (1, 1e-9), (1, 0.0)])
def test_a_bound_beyond_the_path_gives_ridge_regression(mode, bound, n, fallbacks):
    X, D = problem((40, 2000), n)
    A = spdict.lasso(X, D, lambda1=bound, lambda2=2.0, mode=mode, dense=True)
    assert fallbacks == [0]
    assert abs(A - D.T @ np.linalg.solve(D @ D.T + 2 * np.eye(40), X)).max() < 1e-9


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(("mode", "lambda1"), [(0, 4.0), (1, 0.5), (2, 1e-3)])
def test_dense_codes_under_a_mask(mode, lambda1, form, dtype, fallbacks, rng):
    X, D = problem((40, 3000), 3, dtype)
    D *= rng.random(D.shape) < 0.09
    B = rng.random(X.shape) < [0, 0.7, 0.8]
    options = {"lambda1": lambda1, "lambda2": 20.0, "mode": mode}
    A = spdict.lassoMask(np.where(B, X, np.nan).astype(dtype), form(D), B, **options)
    assert fallbacks[-2:] == [0, 0]
    assert A.dtype == dtype
    assert_optimal(X, D, A, B=B, **options)
    X[B[:, 2].argmax(), 2] = np.nan
    with pytest.raises(ValueError, match=r"X has NaN or infinity .*2"):
        spdict.lassoMask(X, form(D), B, **options)


def test_a_strong_ridge_term_needs_no_trial_of_lars(fallbacks, monkeypatch):
    monkeypatch.delattr(routes.cpu, "encode")
    X, D = problem(DENSE, 50)
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=1e-3, lambda2=1.0), 1e-3, lambda2=1.0)
    assert fallbacks == [0]


@pytest.mark.parametrize(
    "make",
    [
        hard_problems.working_set_case,
        hard_problems.dense_code_case,
        hard_problems.bounded_case,
        hard_problems.masked_case,
    ],
)
def test_hard_problems(make, dtype, fallbacks):
    for seed in range(5):
        assert hard_problems.lasso_result(make(seed, dtype)).max() <= 1, seed
    assert 0 in fallbacks
