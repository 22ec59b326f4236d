"""The working-set solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from proximal_oracles import CONVEX, SIZE_GROUP, loss_value, penalty
from scipy import sparse

import spdict
from spdict._proximal import quadratic, routes


def correlated(m, p, rng, density=1):
    X = rng.standard_normal((m, p))
    X[:, 1:] += X[:, :-1]
    return np.asfortranarray(X * (rng.random((m, p)) < density))


@pytest.fixture
def working_set_first(monkeypatch):
    """Small problems then take the route of large ones."""
    monkeypatch.setattr(routes, "WORKING_SET_WORK", 0)


def targets(loss, X, n, rng):
    """Return Y, a zero W0, and a weight for which the solution is sparse."""
    Y = X[:, :6] @ rng.standard_normal((6, n)) + rng.standard_normal((len(X), n))
    if loss == "square-missing":
        Y[rng.random(Y.shape) < 0.2] = np.nan
    elif loss == "multi-logistic":
        Y = np.digitize(Y, [-1, 1]).astype(float)
    elif "logistic" in loss:
        Y = np.sign(Y + 1)
    elif loss == "poisson":
        Y = np.ceil(abs(Y))
    W0 = np.zeros((X.shape[1], n * (3 if loss == "multi-logistic" else 1)))
    return Y, W0, 0.06 if "logistic" in loss else 8.0


def objective(loss, Y, X, W, options):
    parts = np.split(W, Y.shape[1], axis=1) if loss == "multi-logistic" else [W]
    return loss_value(loss, Y, X, W) + sum(penalty(part, **options) for part in parts)


SEPARABLE = ["l1", "elastic-net", "group-lasso-l2", "sparse-group-lasso-l2", "group-lasso-linf"]
SEPARABLE += ["l1l2", "l1l2+l1", "l1linf"]
LOSSES = ["square", "square-missing", "weighted-logistic", "multi-logistic", "poisson"]


@pytest.mark.usefixtures("working_set_first")
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("regul", SEPARABLE)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_working_set_reaches_the_minimum_of_plain_steps(loss, regul, is_sparse, rng):
    """The sparse case also has an intercept and `pos`."""
    X = correlated(40, 270 + is_sparse, rng, 0.3 if is_sparse else 1)
    X[:, -1] = 1 if is_sparse else X[:, -1]
    X = abs(X) if loss == "poisson" else X
    Y, W0, weight = targets(loss, X, 2, rng)
    options = {"regul": regul, "lambda1": weight, "lambda2": weight / 4, "size_group": SIZE_GROUP}
    options |= {"intercept": is_sparse, "pos": is_sparse or loss == "poisson", "loss": loss}
    design = sparse.csc_array(X) if is_sparse else X
    W, info = spdict.fistaFlat(Y, design, W0, True, numThreads=1, tol=1e-7, **options)
    plain = spdict.fistaFlat(Y, design, W0, True, tol=0, max_it=300, **options)[1]
    assert_array_equal(spdict.fistaFlat(Y, design, W0, numThreads=2, tol=1e-7, **options), W)
    assert_allclose(info[0].sum(), objective(options.pop("loss"), Y, X, W, options), rtol=1e-10)
    assert info[2].max() < 1e-7
    assert np.all(info[1] <= plain[0] + 1e-12 * abs(plain[0]))
    if loss != "poisson" and "linf" not in regul and ("l1l2" not in regul or loss == "square"):
        assert info[3].max() < 20  # FISTA alone needs over a hundred passes


@pytest.mark.usefixtures("each_variant", "working_set_first")
@pytest.mark.parametrize("shape", [(40, 600), (500, 30), (300, 250)])
@pytest.mark.parametrize("storage", ["f8", "f4", "sparse"])
@pytest.mark.parametrize(("lambda2", "pos"), [(0, False), (0, True), (3, False)])
def test_a_warm_started_path_meets_the_optimality_conditions(shape, storage, lambda2, pos, rng):
    X = correlated(*shape, rng, 0.2 if storage == "sparse" else 1).astype("f4").astype(float)
    X[:, 5], X[:, 6] = 0, X[:, 7]
    y, w = X[:, :10] @ rng.standard_normal(10) + rng.standard_normal(len(X)), np.zeros(shape[1])
    design = sparse.csc_array(X) if storage == "sparse" else X.astype(storage)
    options = {"loss": "square", "regul": "elastic-net", "lambda2": lambda2, "pos": pos}
    for lambda1 in abs(X.T @ y).max() * np.array([2, 0.1, 0.005]):
        w = spdict.fistaFlat(y, design, w, lambda1=lambda1, tol=1e-11, **options)
        moved = w + X.T @ (y - X @ w) - lambda2 * w
        size = np.maximum((moved if pos else abs(moved)) - lambda1, 0)
        assert_allclose(np.sign(moved) * size, w, atol=1e-3)


@pytest.mark.usefixtures("each_variant", "working_set_first")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_groups_may_be_scattered_and_unequal(dtype, rng):
    X, labels = correlated(60, 300, rng).astype(dtype), rng.integers(70, size=300)
    y = X[:, :6] @ rng.standard_normal(6) + rng.standard_normal(60)
    options = {"loss": "square", "regul": "group-lasso-l2", "groups": labels, "lambda1": 10.0}
    w = spdict.fistaFlat(y, X, np.zeros(300), tol=1e-12, **options)
    moved = w + X.T @ (y - X @ w)
    norms = np.sqrt(np.bincount(labels, moved**2))[labels]
    assert_allclose(moved * np.maximum(1 - 10 / norms, 0), w, atol=1e-6)


@pytest.mark.usefixtures("working_set_first")
@pytest.mark.parametrize("regul", ["l1", "group-lasso-l2"])
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_scale_does_not_matter(regul, scale, rng):
    X = correlated(40, 300, rng)
    Y, W0, weight = targets("square", X, 1, rng)
    options = {"loss": "square", "regul": regul, "size_group": SIZE_GROUP, "tol": 1e-10}
    W = spdict.fistaFlat(Y, scale * X, W0, lambda1=scale * weight, **options)
    assert_allclose(scale * W, spdict.fistaFlat(Y, X, W0, lambda1=weight, **options), atol=1e-6)


@pytest.mark.parametrize("shape", [(30, 20), (300, 1200)])
@pytest.mark.parametrize("loss", ["square", "logistic"])
def test_a_warm_start_at_the_solution_stops_at_once(shape, loss, rng):
    X = correlated(*shape, rng)
    Y, W0, weight = targets(loss, X, 1, rng)
    options = {"loss": loss, "regul": "l1", "lambda1": weight}
    W = spdict.fistaFlat(Y, X, W0, tol=1e-10, **options)
    again, info = spdict.fistaFlat(Y, X, W, True, **options)
    assert info[3, 0] <= 1
    assert_allclose(again, W, atol=1e-7)


@pytest.mark.usefixtures("working_set_first")
def test_max_it_limits_the_rounds(rng):
    X = correlated(40, 600, rng)
    Y, W0, _ = targets("square", X, 1, rng)
    with pytest.warns(RuntimeWarning, match="within max_it on 1 of 1"):
        W, info = spdict.fistaFlat(Y, X, W0, True, loss="square", regul="l1", max_it=2)
    assert info[3, 0] == 2
    assert_allclose(info[0, 0], loss_value("square", Y, X, W) + abs(W).sum())


@pytest.mark.parametrize("is_singular", [False, True])
@pytest.mark.parametrize("n", [1, 8])
def test_a_tall_problem_is_reduced_without_changing_its_solution(is_singular, n, rng):
    X = correlated(3000, 30, rng)
    X[:, 1] = X[:, 0] if is_singular else X[:, 1]
    Y, W0, _ = targets("square", X, n, rng)
    W, info = spdict.fistaFlat(Y, X, W0, True, loss="square", regul="l2", lambda1=50, tol=1e-12)
    assert_allclose(W, np.linalg.solve(X.T @ X + 50 * np.eye(30), X.T @ Y), atol=1e-6)
    assert_allclose(info[0].sum(), loss_value("square", Y, X, W) + 25 * np.sum(W**2))


@pytest.mark.parametrize("loss", ["square", "logistic", "multi-logistic"])
@pytest.mark.parametrize("regul", sorted(set(CONVEX) - {"none", "l1linf-row-column", "trace-norm"}))
def test_a_raw_table_with_collinear_columns_converges(loss, regul, rng):
    """Like many measurements of the size of one object, in different units."""
    table = rng.standard_normal((120, 1)) + 0.02 * rng.standard_normal((120, 9))
    Y, _, _ = targets(loss, 30 * (table - table.mean(axis=1, keepdims=True)), 1, rng)
    X = np.column_stack([(table + 5) * np.geomspace(0.01, 1000, 9), np.ones(120)])
    W0 = np.zeros((10, 3 if loss == "multi-logistic" else 1))
    weight = 100 if regul == "l1-constraint" else 0.1 if loss == "square" else 1e-3
    options = {"regul": regul, "lambda1": weight, "lambda2": weight / 3, "intercept": True}
    W, info = spdict.fistaFlat(Y, X, W0, True, loss=loss, size_group=SIZE_GROUP, **options)
    assert_allclose(info[:2, 0], objective(loss, Y, X, W, options), rtol=2e-6)


def test_columns_with_a_common_part_do_not_slow_the_sweeps(rng, monkeypatch):
    """In a fixed order, the rounds run out of sweeps."""
    monkeypatch.setattr(quadratic, "MAX_GRAM_SIZE", 0)
    X, y = np.asfortranarray(rng.random((300, 1500))) / 10, rng.standard_normal(300)
    options = {"loss": "square", "regul": "elastic-net", "lambda1": 1e-3, "lambda2": 1.0}
    assert spdict.fistaFlat(y, X, np.zeros(1500), True, **options)[1][3, 0] < 8


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_pass_for_the_norms_finds_a_bad_entry(bad, dtype):
    X = np.ones((4, 3), dtype)
    X[2, 1] = bad
    with pytest.raises(ValueError, match=r"X has NaN or infinity at \[2, 1\]"):
        spdict.fistaFlat(np.ones(4), X, np.zeros(3), loss="square", regul="l1")


@pytest.mark.extended
@pytest.mark.parametrize("name", ["breast_cancer", "wine"])
@pytest.mark.parametrize("loss", ["logistic", "multi-logistic"])
@pytest.mark.parametrize("regul", ["l1", "l2", "l1l2", "linf"])
def test_raw_tables_of_scikit_learn(name, loss, regul):
    from sklearn import datasets

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X, Y = np.column_stack([X, np.ones(len(X))]), y[:, None].astype(float)
    Y = Y if loss == "multi-logistic" else np.where(Y == 1, 1.0, -1)
    W0 = np.zeros((X.shape[1], y.max() + 1 if loss == "multi-logistic" else 1))
    options = {"regul": regul, "lambda1": 1e-3, "intercept": True}
    W, info = spdict.fistaFlat(Y, X, W0, True, loss=loss, **options)
    assert_allclose(info[:2, 0], objective(loss, Y, X, W, options), rtol=2e-6)
