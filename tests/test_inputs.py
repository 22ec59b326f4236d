"""Types, shapes and messages. test_array_forms.py tries each way of holding each array."""

import numpy as np
import pytest
from array_forms import true_as
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense, gaussian
from scipy import sparse

import spdict
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._coding.coders import Lasso

D = gaussian(9, 14)
X = np.asfortranarray(np.random.default_rng(1).integers(0, 2, (9, 70)), float)
LABELS = X[0] > 0
CALLS = {
    "lasso": lambda X: dense(spdict.lasso(X, D, lambda1=0.1)),
    "omp": lambda X: spdict.omp(X, D, L=3, dense=True),
    "ksvd": lambda X: spdict.ksvd(X, D=D, L=2, iter=2)[0],
    "trainDL": lambda X: spdict.trainDL(X, D=D, lambda1=0.1, iter=3, batchsize=30, verbose=False),
    "task": lambda X: spdict.train_task_driven(
        X, LABELS, D=D, loss="logistic", iter=2, rho=1, nu=1e-3
    ).decision_function(X),
    "lasso_grad": lambda X: spdict.lasso_grad(
        X, D, spdict.lasso(X, D, lambda1=0.1), np.ones((14, 70))
    )[1],
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_signals_that_are_not_finite(call, value):
    bad = X.copy()
    bad[2, 41] = value
    with pytest.raises(ValueError, match=r"X has NaN or infinity.*41"):
        CALLS[call](bad)


@pytest.mark.parametrize(
    ("signals", "atoms", "result"),
    [
        ("f", "f", "f"),
        ("f", "d", "d"),
        ("d", "f", "d"),
        ("B", "f", "f"),
        ("i", "i", "d"),
        ("e", "f", "f"),
        ("e", "d", "d"),
        (">f4", "f", "f"),
    ],
)
def test_precision(signals, atoms, result):
    assert spdict.omp(X.astype(signals), (3 * D).astype(atoms), L=2).dtype == result


def test_shapes_at_the_edge():
    assert spdict.lasso(X[:, 0], D, lambda1=0.1).shape == (14, 1)
    assert spdict.lasso(X[:, :0], D, lambda1=0.1).shape == (14, 0)
    assert spdict.omp(X[:, :0], D, L=2, dense=True).shape == (14, 0)
    assert spdict.omp(sparse.csc_matrix((9, 0)), D, L=2).shape == (14, 0)
    assert spdict.lasso(X, np.zeros((9, 3)), lambda1=0).nnz == 0
    assert_allclose(dense(spdict.lasso([[2, -3]], [[1]], lambda1=1)), [[1, -2]])


def test_scalars_as_matlab_and_numpy_give_them():
    expected = spdict.lasso(X, D, lambda1=0.25, L=3, pos=True, dense=True)
    for L, pos in [
        (3.0, 1),
        (np.int64(3), np.True_),
        (np.array([[3.0]]), np.array([[1]], np.uint8)),
    ]:
        A = spdict.lasso(X, D, lambda1=np.float32(0.25), L=L, pos=pos, mode=2.0, numThreads=1.0)
        assert_array_equal(A.toarray(), expected)


BAD_LASSO = [
    ({"D": D[:5]}, "D has 5 rows but X has 9"),
    ({"D": D[:, :0]}, "D must have from 1"),
    ({"D": None}, "D is required"),
    ({"D": np.where(D > 0.5, np.nan, D)}, "D has NaN"),
    ({"X": X[:0], "D": D[:0]}, "X must have from 1"),
    ({"X": X[None]}, "X must be a matrix"),
    ({"X": [[1, 2], [3]]}, "X is not a rectangular"),
    ({"X": np.ma.masked_less(X, 1)}, "masked array"),
    ({"lambda1": None}, "lambda1 is required"),
    ({"lambda1": -1}, "lambda1 must be"),
    ({"lambda1": np.nan}, "lambda1 must be"),
    ({"lambda1": [1, 2]}, "one for each of the 70"),
    ({"lambda1": -np.ones(70)}, "lambda1 must be"),
    ({"lambda2": -1}, "lambda2 must be"),
    ({"mode": 3}, "mode must be"),
    ({"L": 2.5}, "L must be a whole"),
    ({"L": -2}, "L must be"),
    ({"pos": 2}, "pos must be"),
    ({"numThreads": 0}, "numThreads must be"),
    ({"max_length_path": 0}, "max_length_path must be"),
    ({"Q": D.T @ D}, "either D, or Q"),
    ({"D": None, "Q": D.T @ D}, "q is required"),
    ({"D": None, "Q": D.T @ D, "q": X}, "q must have shape"),
    ({"D": None, "Q": np.triu(D.T @ D), "q": D.T @ X}, "Q is not symmetric"),
    ({"D": None, "Q": 2 - np.eye(14), "q": D.T @ X}, "semi-definite"),
]


@pytest.mark.parametrize(("change", "message"), BAD_LASSO)
def test_bad_lasso_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        spdict.lasso(**{"X": X, "D": D, "lambda1": 0.1} | change)


@pytest.mark.parametrize("change", [{"X": X * 1j}, {"D": D.astype(str)}, {"lambda1": "0.1"}])
def test_bad_types(change):
    with pytest.raises(TypeError, match=f"{next(iter(change))} must hold real numbers"):
        spdict.lasso(**{"X": X, "D": D, "lambda1": 0.1} | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spdict.omp(X, D), "at least one of L"),
        (lambda: spdict.omp(X, D, L=-1), "L must be"),
        (lambda: spdict.omp(X, D, L=2, rule="best"), "rule must be one of"),
        (lambda: spdict.ompMask(X, D, X[:, 1:], L=2), "B must have shape"),
        (lambda: spdict.lassoMask(X, D, X / 2, lambda1=1), "B must hold only"),
        (lambda: spdict.lassoWeighted(X, D, -D.T @ X, lambda1=1), "W must be finite"),
        (lambda: spdict.ksvd(X, L=2), "K is required"),
        (lambda: spdict.ksvd(X, K=3, D=D, L=2), "K must be"),
        (lambda: spdict.ksvd(X, K=3, L=2, fixed=2), "fixed must be"),
        (lambda: spdict.ksvd(X, K=3, eps=1, coder="lasso"), "need coder='omp'"),
        (lambda: spdict.ksvd(X, K=3, eps=1e3), "every code is zero"),
        (lambda: spdict.trainDL(X, lambda1=1), "K is required"),
        (lambda: spdict.trainDL(X[:, :0], K=2, lambda1=1), "no columns"),
        (lambda: spdict.trainDL(X, K=2, lambda1=1, batchsize=0), "batchsize must be"),
        (lambda: spdict.trainDL(X, K=2, lambda1=0.5, mode=3), "counts atoms"),
        (lambda: spdict.trainDL(X, K=2, lambda1=2, mode=3, posAlpha=True), "posAlpha needs"),
        (lambda: spdict.trainDL(np.float32(X * 1e20), K=2, lambda1=1), "rescale"),
    ],
)
def test_other_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def classify(X, Y, **options):
    return spdict.train_task_driven(X, Y, D=D, loss="logistic", iter=1, rho=1, nu=1e-3, **options)


def regress(X, Y=None):
    return spdict.train_task_driven(X, Y, K=3, loss="square", iter=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spdict.lasso(X, D, 0.1), "lambda1="),
        (lambda: spdict.lasso(X, D, 0.1, device="cuda"), "lambda1="),
        (lambda: spdict.lassoMask(X, D, X, 0.1), "lambda1="),
        (lambda: spdict.lassoMask(X, D, X, 1), "lambda1="),
        (lambda: spdict.lassoWeighted(X, D, np.ones((14, 70)), 0.1), "lambda1="),
        (lambda: spdict.cd(X, D, 0.1), "lambda1="),
        (lambda: spdict.omp(X, D, 0.1), "eps="),
        (lambda: spdict.ompMask(X, D, X, np.float32(0.1)), "eps="),
        (lambda: spdict.somp(X, D, [0], 0.1), "eps="),
        (lambda: spdict.lasso(X.T, D, lambda1=1), "try X.T$"),
        (lambda: spdict.omp(X, D.T, 2), "try D.T$"),
        (lambda: spdict.omp(X.T, D.T, 2), "try X.T and D.T$"),
        (lambda: spdict.ompMask(X, D, X.T, 2), "try B.T$"),
        (lambda: classify(X.T, LABELS), "try X.T$"),
        (lambda: classify(iter([(X.T, LABELS)]), None), "try X.T$"),
        (lambda: classify(X, LABELS, validation=(X.T, LABELS)), "try X.T$"),
        (lambda: classify(X, LABELS, X_unlabelled=X.T), "try X_unlabelled.T$"),
        (lambda: regress(X.T, X[0]), "try X.T$"),
        (lambda: regress(X.T, X[:1].T), "try X.T$"),
        (lambda: regress(X, X[:2].T), "try Y.T$"),
        (lambda: regress(X.T, X[:2].T), "try X.T and Y.T$"),
    ],
)
def test_a_slip_gets_the_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_labels_of_text():
    pandas = pytest.importorskip("pandas")
    names = np.where(LABELS, "yes", "no")
    expected = classify(X, names).predict(X)
    for hold in (list, tuple, pandas.Categorical, lambda v: pandas.Series(v, dtype="string")):
        assert_array_equal(classify(X, hold(names.tolist())).predict(X), expected)
        for missing in (np.nan, None, pandas.NA):
            with pytest.raises(ValueError, match="none missing"):
                classify(X, hold([missing, *names[1:].tolist()]))
    with pytest.raises(ValueError, match="masked array"):
        classify(X, np.ma.masked_equal(names, "no"))


@pytest.mark.parametrize("columns", [1, 1000])
def test_booleans_are_copied_only_if_true_is_not_one(columns, rng):
    plain = rng.random((9, columns)) < 0.5
    assert checks.mask("B", plain, plain.shape) is plain
    given = true_as(255, plain)
    assert_array_equal(checks.mask("B", given, plain.shape).view(np.uint8), plain)
    assert given.view(np.uint8).max() == 255


@pytest.mark.parametrize("code", ["g", "D", "O", ">f8"])
def test_the_kernels_refuse_an_unknown_type(code):
    with pytest.raises(TypeError, match="wrong type"):
        Lasso(0.1).encode(X.astype(code), SolverDictionary(np.asfortranarray(D)), 1)
