"""fistaFlat."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from proximal_oracles import CONVEX, PENALTIES, SIZE_GROUP, loss_gradient, loss_value, penalty
from scipy import sparse

import spdict
from spdict import matlab

LOSSES = [
    "square",
    "square-missing",
    "logistic",
    "weighted-logistic",
    "multi-logistic",
    "poisson",
    "cur",
]


def problem(loss, rng, intercept=False):
    """Y, X and a zero W0."""
    m, p = 12 if loss == "cur" else 40, 6 + intercept
    X = rng.standard_normal((m, p)) / (3 if loss == "cur" else 1)
    if intercept:
        X[:, -1] = 1
    Y = X @ rng.standard_normal((p, 2)) + 2 * rng.standard_normal((m, 2))
    if loss == "square-missing":
        Y[rng.random(Y.shape) < 0.3] = np.nan
    elif loss == "multi-logistic":
        Y = np.digitize(Y, [-1, 1]).astype(float)
    elif "logistic" in loss:
        Y = np.sign(Y + 1)
    elif loss == "poisson":
        X, Y = abs(X), np.ceil(abs(Y))
    width = {"multi-logistic": 6, "cur": m}.get(loss, 2)
    return [np.asfortranarray(M) for M in (X if loss == "cur" else Y, X, np.zeros((p, width)))]


def weights(loss):
    unit = 0.03 if "logistic" in loss else 0.2 if loss == "cur" else 3
    return {"lambda1": unit, "lambda2": unit / 3, "lambda3": unit / 4, "size_group": SIZE_GROUP}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("regul", CONVEX)
@pytest.mark.parametrize(
    "flags", [{}, {"pos": True, "intercept": True, "transpose": True}], ids=str
)
def test_the_result_is_a_fixed_point_and_the_gap_is_true(loss, regul, flags, rng):
    if (loss, regul) == ("multi-logistic", "none"):
        flags = {}  # with pos, nothing stops the weights of these data from growing
    Y, X, W0 = problem(loss, rng, bool(flags))
    options = weights(loss) | {"regul": regul, "pos": loss == "poisson"} | flags
    tol = 1e-10 if regul == "l1linf-row-column" else 1e-13  # that prox is itself iterated
    W, info = spdict.fistaFlat(Y, X, W0, True, loss=loss, tol=tol, max_it=20_000, **options)
    parts = np.split(W, 2, axis=1) if loss == "multi-logistic" else [W]
    objective = loss_value(loss, Y, X, W) + sum(penalty(part, **options) for part in parts)
    assert_allclose(info[0].sum(), objective, rtol=1e-9, atol=1e-12)
    moved = np.split(W - loss_gradient(loss, Y, X, W), len(parts), axis=1)
    stepped = np.hstack([spdict.proximalFlat(U, **options) for U in moved])
    assert_allclose(stepped, W, atol=30 * tol**0.5)

    early = spdict.fistaFlat(Y, X, W0, True, loss=loss, tol=0, max_it=5, **options)[1]
    assert_array_equal(early[3], 5)
    if regul == "none" or (flags and loss == "cur") or (options["pos"] and "trace" in regul):
        assert_array_equal(info[1:3], -1)
    else:
        assert info[2].max() < 10 * tol
        assert np.all(early[1] <= info[0] + 1e-9 * abs(info[0]))


@pytest.mark.parametrize("regul", sorted(set(PENALTIES) - set(CONVEX)))
def test_penalties_that_are_not_convex_end_at_a_stationary_point(regul, rng):
    Y, X, W0 = problem("square", rng)
    options = weights("square") | {"regul": regul}
    W, info = spdict.fistaFlat(Y, X, W0, True, loss="square", **options)
    assert info[0].sum() < loss_value("square", Y, X, W0)
    small_step = W - 1e-3 * loss_gradient("square", Y, X, W)
    assert_allclose(spdict.proximalFlat(small_step, **options | {"lambda1": 3e-3}), W, atol=1e-5)


@pytest.mark.extended
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("regul", ["l1", "elastic-net", "group-lasso-l2", "l1l2", "trace-norm"])
def test_against_spams(loss, regul, rng, spams):
    if (loss == "poisson" and regul in ("group-lasso-l2", "trace-norm")) or (
        regul == "group-lasso-l2" and loss in ("multi-logistic", "cur")
    ):
        pytest.skip("SPAMS misapplies pos, or ends the process")
    options = weights(loss) | {"loss": loss, "regul": regul, "tol": 1e-9, "max_it": 5000}
    data = problem(loss, rng)
    ours, theirs = (library.fistaFlat(*data, True, **options)[1] for library in (spdict, spams))
    assert_allclose(ours[0], theirs[0], rtol=1e-6)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("shape", [(30, 70), (700, 300), (900, 15)])
@pytest.mark.parametrize("n", [1, 3])
def test_it_solves_the_lasso_on_any_number_of_threads(shape, n, rng):
    X, Y = rng.standard_normal(shape), rng.standard_normal((shape[0], n))
    options = {"loss": "square", "regul": "l1", "lambda1": 3.0, "tol": 1e-11, "max_it": 5000}
    W = spdict.fistaFlat(Y, X, np.ones((shape[1], n)), numThreads=1, **options)
    assert_allclose(W, spdict.lasso(Y, X, lambda1=3.0, dense=True), atol=1e-6)
    assert_array_equal(spdict.fistaFlat(Y, X, np.ones_like(W), numThreads=2, **options), W)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("regul", ["l1", "l1l2"])
def test_other_designs_and_methods_reach_the_same_objective(loss, regul, rng):
    Y, X, W0 = problem(loss, rng, intercept=True)
    options = weights(loss) | {"loss": loss, "regul": regul, "intercept": 1, "max_it": 1e5}

    def objective(*data, **more):
        return spdict.fistaFlat(*data, True, **options | more)[1][0]

    expected = objective(Y, X, W0)
    assert_allclose(objective(Y, sparse.csr_matrix(X), W0), expected, rtol=1e-5)
    assert_allclose(objective(Y, X, W0, ista=True), expected, rtol=1e-5)
    assert_allclose(objective(Y, X, W0, fixed_step=True, L0=1000), expected, rtol=1e-5)
    single = objective(*(np.ascontiguousarray(M, "f4") for M in (Y, X, W0)))
    assert single.dtype == np.float32
    assert_allclose(single, expected, rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e6, 1e30])
def test_scale_does_not_matter(scale, rng):
    Y, X, W0 = problem("square", rng)
    W = spdict.fistaFlat(Y, scale * X, W0, loss="square", regul="l1", lambda1=3 * scale)
    assert_allclose(scale * W, spdict.lasso(Y, X, lambda1=3, dense=True), atol=1e-4)
    W = spdict.fistaFlat(Y, scale * X, (W0 + 1) / scale, loss="square", regul="none")
    assert_allclose(scale * W, np.linalg.lstsq(X, Y, rcond=None)[0], atol=1e-4)


def test_failure_is_reported(rng):
    data, options = problem("square", rng), {"loss": "square", "regul": "l1"}
    with pytest.warns(RuntimeWarning, match="max_it on 2 of 2 problems; the largest relative"):
        spdict.fistaFlat(*data, max_it=2, **options)
    with pytest.warns(RuntimeWarning, match="no step"):
        spdict.fistaFlat(*data, max_iter_backtracking=0, **options)
    with pytest.raises(ArithmeticError, match="raise L0"):
        spdict.fistaFlat(*data, fixed_step=True, **options)


@pytest.mark.parametrize(
    ("Y", "W0", "options", "message"),
    [
        ([1, 2], [0, 0], {"loss": "hinge"}, "loss must be one of"),
        ([1, 2, 3], [0, 0], {}, "Y has 3 rows but X has 2"),
        ([1, 2], [0], {}, "W0 must have shape"),
        ([1, np.nan], [0, 0], {}, "Y has NaN"),
        ([1, np.inf], [0, 0], {"loss": "square-missing"}, "Y has NaN or infinity"),
        ([1, 0], [0, 0], {"loss": "logistic"}, "-1 or 1"),
        ([1, -1], [0, 0], {"loss": "multi-logistic"}, "labels"),
        ([1, -1], [0, 0], {"loss": "poisson"}, "non-negative"),
        ([1, 1], [0, -5], {"loss": "poisson"}, "not finite at W0"),
        ([1, 2], [0, 0], {"log": True}, "log is not available"),
    ],
)
def test_bad_input(Y, W0, options, message):
    with pytest.raises(ValueError, match=message):
        spdict.fistaFlat(Y, np.eye(2), W0, **{"loss": "square", "regul": "l1"} | options)


def test_mex_form():
    param = {"lambda": 0.5, "regul": "l1", "loss": "square", "max_it": 50.0, "K": 3}
    W, info = matlab.mexFistaFlat([[2.0], [0.2]], np.eye(2), np.zeros((2, 1)), param, nargout=2)
    assert_allclose(W, [[1.5], [0]], atol=1e-3)
    assert info.shape == (4, 1)


def raw_problem(loss, case, intercept, rng):
    """A problem with an offset or with columns in very unequal units."""
    Y, X, W0 = problem(loss, rng, intercept)
    if case == "mean of y":
        Y += 1e6 * ("logistic" not in loss)
    elif case == "times":
        X[:, 0] = 1.7e9 + 3600 * np.arange(len(X))
    elif case == "means":
        X[:, :6] += 1e3 * np.arange(1, 7)
    else:
        X[:, :6] *= np.geomspace(1e-3, 1e5, 6)
    return Y, X, W0


RAW = ["mean of y", "times", "means", "units"]


@pytest.mark.parametrize("case", RAW)
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_least_squares_on_raw_data(case, intercept, storage, rng):
    Y, X, W0 = raw_problem("square", case, intercept, rng)
    W = spdict.fistaFlat(Y, storage(X), W0, loss="square", regul="none", intercept=intercept)
    unit = X / np.linalg.norm(X, axis=0)
    best = loss_value("square", Y, unit, np.linalg.lstsq(unit, Y, rcond=None)[0])
    assert_allclose(loss_value("square", Y, X, W), best, rtol=1e-7)


@pytest.mark.parametrize("loss", ["square", "square-missing", "logistic"])
@pytest.mark.parametrize("case", RAW)
@pytest.mark.parametrize("intercept", [False, True])
def test_the_gap_closes_on_raw_data(loss, case, intercept, rng):
    Y, X, W0 = raw_problem(loss, case, intercept, rng)
    for regul in sorted(set(CONVEX) - {"none", "trace-norm-vec"}):
        options = weights(loss) | {"regul": regul, "intercept": intercept}
        W, info = spdict.fistaFlat(Y, X, W0, True, loss=loss, **options)
        objective = loss_value(loss, Y, X, W) + penalty(W, **options)
        assert_allclose(info[0].sum(), objective, rtol=1e-8, err_msg=regul)
        assert_allclose(info[1], info[0], rtol=1e-5, err_msg=regul)


@pytest.mark.parametrize("regul", CONVEX)
@pytest.mark.parametrize("pos", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_steps_in_a_metric_reach_the_solution_of_plain_steps(regul, pos, intercept, rng):
    Y, X, W0 = problem("square", rng, intercept)
    X[:, :6] = (X[:, :6] + np.array([4, 0, 0, 4, 0, 0])) * np.array([0.3, 1, 12, 1, 0.3, 2])
    options = weights("square") | {"loss": "square", "regul": regul, "pos": pos}
    options |= {"intercept": intercept, "tol": 1e-10, "max_it": 50_000}
    plain = spdict.fistaFlat(Y, X, W0, fixed_step=True, L0=np.sum(X * X), **options)
    assert_allclose(spdict.fistaFlat(Y, X, W0, **options), plain, atol=1e-4)


def test_a_sparse_design_is_centred_where_it_is_dense(rng):
    X = rng.standard_normal((80, 9)) * (rng.random((80, 9)) < 0.15)
    X[:, 2], X[:, 5], X[:, 6], X[:, -1] = 1e7 + rng.standard_normal(80), 0, 0.1, 1
    y, options = rng.standard_normal(80) + X[:, 2], {"loss": "square", "regul": "l1"}
    w = spdict.fistaFlat(y, sparse.csc_array(X), np.zeros(9), intercept=True, **options)
    expected = spdict.lasso(y - y.mean(), (X - X.mean(axis=0))[:, :-1], lambda1=1, dense=True)
    assert_allclose(w[:-1], expected.ravel(), atol=1e-4)
    assert_allclose(np.mean(y - X @ w), 0, atol=1e-4)


def test_one_outlying_target_leaves_the_other_coefficients_alone(rng):
    Y, X, W0 = problem("square", rng)
    X[:, 1] += 3 * X[:, 2]
    X[0], X[:, 0] = 0, 5 * (np.arange(len(X)) == 0)
    Y[0] = 1e10
    W = spdict.fistaFlat(Y, X, W0, loss="square", regul="l1")
    assert_allclose(W[1:], spdict.lasso(Y[1:], X[1:, 1:], lambda1=1, dense=True), atol=5e-3)


@pytest.mark.parametrize("regul", ["l0", "rank"])
def test_large_means_do_not_stall_penalties_that_are_not_convex(regul, rng):
    Y, X, W0 = raw_problem("square", "means", False, rng)
    W = spdict.fistaFlat(Y, X, W0, loss="square", regul=regul, lambda1=1e-6)
    assert_allclose(W, np.linalg.lstsq(X, Y, rcond=None)[0], atol=1e-4)


def test_a_tiny_design_is_solved_or_refused_but_never_taken_for_zero(rng):
    X, W0 = rng.standard_normal((30, 4)), np.zeros((4, 1))
    Y, options = X @ np.ones((4, 1)), {"loss": "square", "regul": "l1"}
    W = spdict.fistaFlat(Y, 1e-100 * X, W0, lambda1=1e-106, **options)
    np.testing.assert_allclose(W, 1e100, rtol=1e-3)
    for y, x in [(1, 1e-200), (1e-200, 1), (1e-140, 1e-140)]:
        with pytest.raises(ValueError, match="rescale it"):
            spdict.fistaFlat(y * Y, x * X, W0, lambda1=1e-6 * x * y, **options)
    assert not spdict.fistaFlat(Y, 0 * X, W0, lambda1=1, **options).any()
