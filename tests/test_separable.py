"""Separable dictionaries, against their explicit matrices and against the mathematics."""

import functools
import pickle
import tracemalloc

import numpy as np
import pytest
from oracles import assert_optimal, dense, gaussian, omp_violation, unit_columns
from scipy import sparse

import spdict
from spdict._backend import kronecker
from spdict._backend.cpu import Inputs
from spdict._coding.coders import Lasso, Omp

# Runs of whole vectors, ragged runs, three and four axes, a short last axis, and tall factors.
SHAPES = [
    [(5, 7), (16, 32)],
    [(6, 9), (5, 11)],
    [(3, 4), (4, 5), (9, 17)],
    [(2, 3), (3, 3), (2, 2), (4, 16)],
    [(4, 6), (5, 7), (3, 3)],
    [(9, 4), (20, 5)],
]
each_shape = pytest.mark.parametrize("shapes", SHAPES, ids=str)


@pytest.fixture
def on_factors(monkeypatch):
    """The dictionaries of these tests are so small that they would be multiplied out."""
    monkeypatch.setattr(kronecker, "_is_small", lambda D, dtype: False)


def problem(shapes, dtype=np.float64, n=6):
    factors = [gaussian(m, p, seed).astype(dtype) for seed, (m, p) in enumerate(shapes)]
    explicit = functools.reduce(np.kron, [factor.astype(float) for factor in factors])
    return gaussian(len(explicit), n, seed=9).astype(dtype), spdict.Kronecker(*factors), explicit


@each_shape
def test_it_is_the_kronecker_product(shapes, dtype, each_variant, rng):
    X, D, explicit = problem(shapes, dtype)
    A = sparse.csc_array(rng.standard_normal((D.shape[1], 4)) * [0, 1, 1, 1], dtype=dtype)
    assert (D.shape, D.dtype, (D @ A).dtype) == (explicit.shape, dtype, dtype)
    for found, expected in [
        (np.asarray(D), explicit),
        (D.atoms, explicit),
        (D @ A, explicit @ A),
        (D @ A.toarray(), explicit @ A),
        (D.T @ X, explicit.T @ X),
        (D.T @ X[:, 0], explicit.T @ X[:, 0]),
    ]:
        np.testing.assert_allclose(found, expected, atol=200 * np.finfo(dtype).eps)


@each_shape
def test_codes_are_optimal_without_repairs(shapes, dtype, each_variant, rng):
    X, D, explicit = problem(shapes, dtype)
    form, mask = kronecker.separable_form(D, np.dtype(dtype)), rng.random(X.shape) < 0.8
    for B in (None, mask):
        lasso, omp = (coder.solve(Inputs(X, B), form, 1) for coder in (Lasso(0.02), Omp(8)))
        assert lasso.repairs + omp.repairs <= 1
        factor = 1 if B is None else B.mean(axis=0)
        assert_optimal(X, explicit, lasso.codes.to_csc(), 0.02 / factor, B=B)
        assert omp_violation(X, explicit, omp.codes.to_csc(), 8, B=B).max() <= 1


CALLS = {
    "omp": lambda X, D: spdict.omp(X, D, L=10),
    "classical": lambda X, D: spdict.omp(X, D, eps=0.3, rule="classical"),
    "non-negative": lambda X, D: spdict.omp(X, D, L=10, pos=True),
    "greedy path": lambda X, D: spdict.omp(X, D, L=5, return_reg_path=True)[1],
    "ompMask": lambda X, D: spdict.ompMask(X, D, X < 0.2, L=6),
    "sparse X": lambda X, D: spdict.omp(sparse.csc_array(X * (X > 0)), D, L=6),
    "l1 bound": lambda X, D: spdict.lasso(X, D, lambda1=0.1, mode=0, pos=True),
    "error bound": lambda X, D: spdict.lasso(X, D, lambda1=0.1, mode=1, dense=True),
    "elastic net": lambda X, D: spdict.lasso(X, D, lambda1=0.2, lambda2=30.0),
    "dense net": lambda X, D: spdict.lasso(X, D, lambda1=0.001, lambda2=30.0),
    "ridge": lambda X, D: spdict.lasso(X, D, lambda1=0.0, lambda2=0.5),
    "refit": lambda X, D: spdict.lasso(X, D, lambda1=0.3, ols=True),
    "lassoMask": lambda X, D: spdict.lassoMask(X, D, X < 0.2, lambda1=0.1, lambda2=10.0),
    "weights": lambda X, D: spdict.lassoWeighted(X, D, 1 + np.eye(D.shape[1], 6), lambda1=0.1),
    "grid": lambda X, D: spdict.lasso_path(X, D)[20],
    "somp": lambda X, D: spdict.somp(X, D, [0, 2], L=5),
    "l1L2BCD": lambda X, D: spdict.l1L2BCD(X, D, np.zeros((D.shape[1], 6)), [0, 2], lambda1=0.5),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("shapes", SHAPES[1:3], ids=str)
def test_every_coder_agrees_with_the_explicit_matrix(call, shapes, on_factors, rng):
    X, D, _ = problem(shapes)
    D = spdict.Kronecker(*(factor * rng.uniform(0.3, 3, factor.shape[1]) for factor in D.factors))
    np.testing.assert_allclose(
        dense(CALLS[call](X, D)), dense(CALLS[call](X, np.asarray(D))), atol=1e-8
    )


def test_hard_factors_are_repaired_from_the_factors(dtype, on_factors):
    """They have nearly equal, equal, zero, huge and tiny columns, and unit vectors."""
    waves = unit_columns(np.cos(np.outer(np.arange(6), np.linspace(0, 1, 9))))
    first = np.hstack([waves, waves[:, :1], np.zeros((6, 1)), 1e8 * np.eye(6, 2)])
    second = np.hstack([gaussian(5, 6), 1e-9 * np.eye(5, 2)])
    D = spdict.Kronecker(first.astype(dtype), second.astype(dtype))
    X, explicit = gaussian(30, 8, seed=3).astype(dtype), np.array(D, float)
    X[0, :2] = 1e7
    for lambda1 in (1e-2, 1e-6):
        assert_optimal(X, explicit, spdict.lasso(X, D, lambda1=lambda1), lambda1)
    assert omp_violation(X, explicit, spdict.omp(X, D, L=25), 25).max() <= 1


def test_factors_without_gram_matrices(monkeypatch, on_factors):
    monkeypatch.setattr(kronecker, "LARGEST_GRAM_BYTES", 0)
    X, D, explicit = problem(SHAPES[2])
    assert_optimal(X, explicit, spdict.lasso(X, D, lambda1=0.05), 0.05)


def test_a_huge_dictionary_is_never_multiplied_out():
    """Its explicit matrix would take 7 GB."""
    D = spdict.Kronecker(*(gaussian(24, 40, seed) for seed in range(3)))
    planted = sparse.csc_array(([3.0, -2, 1], ([7, 31_000, 63_999], [0, 0, 0])), (40**3, 1))
    X = D @ planted
    tracemalloc.start()
    greedy, convex = spdict.omp(X, D, L=3), spdict.lasso(X, D, lambda1=1e-3, lambda2=1e-6)
    spdict.lasso_path(X, D, [0.5]), spdict.lasso_grad(X, D, convex, planted)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
    assert abs(greedy - planted).max() < 1e-12
    assert abs(convex - planted).max() < 1e-2


@pytest.mark.parametrize("shapes", [*SHAPES[1:5], [(6, 9)]], ids=str)
def test_gradients_match_finite_differences(shapes, rng):
    X, D, _ = problem(shapes)
    weights = rng.standard_normal((D.shape[1], X.shape[1]))
    point, options = [X, *(3 * factor for factor in D.factors)], {"lambda1": 0.5, "lambda2": 0.3}

    def loss(X, *factors):
        return np.sum(weights * spdict.lasso(X, spdict.Kronecker(*factors), **options).toarray())

    D = spdict.Kronecker(*point[1:])
    grad_X, in_factors = spdict.lasso_grad(
        X, D, spdict.lasso(X, D, **options), weights, lambda2=0.3
    )
    for i, gradient in enumerate([grad_X, *in_factors]):
        step = 1e-8 * rng.standard_normal(point[i].shape)
        after, before = (loss(*point[:i], point[i] + s, *point[i + 1 :]) for s in (step, -step))
        assert np.sum(gradient * step) == pytest.approx((after - before) / 2, rel=1e-4, abs=0)


def test_threads_precision_and_empty_input(dtype, on_factors, rng):
    X, D, _ = problem(SHAPES[2], dtype, n=700)
    weights = rng.standard_normal((D.shape[1], 700)).astype(dtype)

    def results(X, threads):
        A = spdict.lasso(X, D, lambda1=0.2, numThreads=threads)
        grad_X, rest = spdict.lasso_grad(X, D, A, weights[:, : X.shape[1]], numThreads=threads)
        return [A.toarray(), grad_X, *rest]

    for one, three in zip(results(X, 1), results(X, 3), strict=True):
        assert one.dtype == dtype
        np.testing.assert_array_equal(one, three)
    A, grad_X, first, *_ = results(X[:, :0], 1)
    assert (A.shape, grad_X.shape, first.any()) == ((D.shape[1], 0), (len(X), 0), False)


def test_it_cannot_change_and_can_be_stored(tmp_path):
    given = gaussian(3, 4)
    D = spdict.Kronecker(given, np.eye(2, dtype=int))
    expected = np.kron(given, np.eye(2))
    given[:] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        D.factors[0].flags.writeable = True
    spdict.save(tmp_path / "D.npz", D)
    for copy in (pickle.loads(pickle.dumps(D)), spdict.load(tmp_path / "D.npz")):
        assert isinstance(copy, spdict.Kronecker)
        np.testing.assert_array_equal(copy, expected)
    assert spdict.omp(np.ones(4, "f"), spdict.Kronecker([1, 0], [[1], [2]]), L=1).dtype == "f"


BLOCKS = np.ones((6, 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spdict.Kronecker(), "from 1 to 32 factors"),
        (lambda: spdict.Kronecker(np.eye(2), [[np.nan]]), r"factors\[1\] has NaN"),
        (lambda: spdict.Kronecker(np.ones((2, 2, 2))), "must be a matrix"),
        (lambda: spdict.Kronecker(np.ones((2, 0))), "is empty"),
        (lambda: spdict.Kronecker([1e200], [1e200]), "beyond the range of float64"),
        (lambda: spdict.Kronecker(*[np.ones((1, 300))] * 3), "at most"),
        (lambda: spdict.omp(BLOCKS, spdict.Kronecker(np.eye(2), np.eye(2)), L=1), "D has 4 rows"),
        (lambda: spdict.train_separable(BLOCKS, L=1), "give shape and K"),
        (lambda: spdict.train_separable(BLOCKS, (2, 3), 4, L=1), "one number for each"),
        (lambda: spdict.train_separable(BLOCKS.T, (2, 3), (4, 4), L=1), "try X.T"),
        (lambda: spdict.train_separable(BLOCKS, (2, 3), (4, 4), eps=9), "every code is zero"),
        (lambda: spdict.train_separable(BLOCKS, 3, L=1, D=spdict.Kronecker(BLOCKS)), "as in D"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def planted(rng, shapes, n=400, size=3):
    _, D, explicit = problem(shapes)
    A = np.zeros((D.shape[1], n))
    for column in A.T:
        column[rng.choice(len(A), size, replace=False)] = rng.standard_normal(size)
    return explicit @ A + 1e-3 * rng.standard_normal((len(explicit), n)), D


def recovered(true, learned):
    pairs = zip(true.factors, learned.factors, strict=True)
    return np.mean(np.concatenate([abs(a.T @ b).max(axis=1) > 0.99 for a, b in pairs]))


@pytest.mark.parametrize("shapes", [[(8, 10), (7, 9)], [(5, 6), (4, 4), (6, 7)]], ids=str)
def test_training_recovers_planted_factors(shapes, dtype, rng):
    X, true = planted(rng, shapes)
    X = (1e4 * X).astype(dtype)
    D, A = spdict.train_separable(X, *zip(*shapes, strict=True), L=3)
    assert D.dtype == A.dtype == dtype
    assert recovered(true, D) >= 0.9
    np.testing.assert_allclose(np.linalg.norm(D, axis=0), 1, atol=1e-5)
    np.testing.assert_array_equal(A.toarray(), spdict.omp(X, D, L=3).toarray())


def test_an_iteration_fits_each_factor_by_least_squares(rng):
    X, start = gaussian(20, 60), problem([(4, 5), (5, 6)])[1]
    first, second = start.factors
    codes, blocks = spdict.omp(X, start, L=4).toarray().T.reshape(60, 5, 6), X.T.reshape(60, 4, 5)
    first = np.hstack(blocks) @ np.linalg.pinv(np.hstack(codes @ second.T))
    second = (np.linalg.pinv(np.vstack(first @ codes)) @ np.vstack(blocks)).T
    D, _, history = spdict.train_separable(X, L=4, D=start, iter=1, return_history=True)
    np.testing.assert_allclose(D, unit_columns(np.kron(first, second)), atol=1e-10)
    assert history["error"] == pytest.approx(
        [np.sum((blocks - first @ codes @ second.T) ** 2) / 60]
    )


def test_an_outlier_and_unused_columns_do_not_spoil_training(rng):
    X, true = planted(rng, [(8, 10), (7, 9)])
    X[3, 5] = 1e6
    start = spdict.Kronecker(np.ones((8, 10)), np.zeros((7, 9)))
    with pytest.warns(UserWarning, match="hold most of its energy"):
        D, _ = spdict.train_separable(X, L=3, D=start)
    assert recovered(true, D) >= 0.8


@pytest.mark.parametrize("options", [{"L": 3}, {"coder": "lasso", "lambda1": 0.1}])
def test_training_resumes_and_ignores_the_threads(options, tmp_path, rng):
    X, _ = planted(rng, [(8, 10), (7, 9)], n=1000)
    train = functools.partial(spdict.train_separable, X, (8, 7), (10, 9), iter=4, **options)
    whole, _, history = train(numThreads=1, return_history=True)
    path, seen = tmp_path / "run.npz", []
    train(checkpoint=path, callback=lambda state: seen.append(state.D) or state.iteration == 2)
    np.testing.assert_array_equal(spdict.load(path)["D"], seen[-1])
    np.testing.assert_array_equal(train(checkpoint=path, numThreads=3)[0], whole)
    assert history["objective"][-1] < history["objective"][0]
    with pytest.raises(ValueError, match="other data or options"):
        spdict.train_separable(X, (8, 7), (9, 9), checkpoint=path, **options)
