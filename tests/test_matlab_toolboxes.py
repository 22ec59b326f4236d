"""The coders and the learners of ompbox, ksvdbox and the original K-SVD toolbox."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense

import spdict
from spdict import matlab


def problem(m, p, n, seed=0):
    rng = np.random.default_rng(seed)
    return matlab.normcols(rng.standard_normal((m, p))), rng.standard_normal((m, n))


def classical_omp(D, X, most_atoms=np.inf, bound=1e-9):
    A = np.zeros((D.shape[1], X.shape[1]))
    for x, a in zip(X.T, A.T, strict=True):
        support = []
        while len(support) < most_atoms and np.linalg.norm(x - D @ a) > bound:
            support.append(abs((x - D @ a) @ D).argmax())
            a[support] = np.linalg.lstsq(D[:, support], x)[0]
    return A


@pytest.mark.parametrize("shape", [(8, 12, 5), (8, 12, 12), (8, 12, 8), (8, 8, 8), (8, 12, 1)])
def test_every_form_of_ompbox(shape):
    D, X = problem(*shape)
    G, DtX, XtX = D.T @ D, D.T @ X, (X * X).sum(axis=0)
    for arguments in [(D, X, G), (D, X, []), (DtX, G)]:
        assert_allclose(dense(matlab.omp(*arguments, 3)), classical_omp(D, X, 3), atol=1e-10)
    expected = classical_omp(D, X, bound=0.9)
    for arguments in [(D, X, G), (D, X, []), (DtX, XtX[None], G), (DtX, XtX, G)]:
        assert_allclose(dense(matlab.omp2(*arguments, 0.9)), expected, atol=1e-10)
    x = X[:, 0]
    for arguments in [(D, x, G), (D, x, None), (x @ D, x @ x, G)]:
        assert_allclose(dense(matlab.omp2(*arguments, 0.9)), expected[:, :1], atol=1e-10)


def test_the_gram_forms_stop_at_an_exact_fit():
    D, X = problem(6, 15, 30)
    G, DtX = D.T @ D, D.T @ X
    for A in matlab.omp(DtX, G, 12), matlab.omp2(DtX, (X * X).sum(axis=0), G, 0):
        assert A.getnnz(axis=0).max() == 6
        assert_allclose(D @ A, X, atol=1e-6)


def test_name_value_pairs(capsys):
    D, X = problem(8, 12, 5)
    G = D.T @ D
    full = matlab.omp(D.T @ X, G, 2, "GammaMode", "FULL", "checkdict", "on", "messages", -1)
    assert_allclose(full, classical_omp(D, X, 2), strict=True)
    assert_allclose(dense(matlab.omp2(D, X, [], 0.01, "MaxAtoms", 2)), full)
    assert_allclose(dense(matlab.omp2(D, X, [], 0.01, maxatoms=2)), full)
    assert matlab.omp2(D, X, [], 1e-6, "maxatoms", -3).nnz == 40
    assert not capsys.readouterr().out
    matlab.omp(D, X, G, 2, "profile", "on")
    assert "5 signals" in capsys.readouterr().out
    assert_allclose(2 * dense(matlab.omp(2 * D, X, [], 2)), full)
    for pairs, cause in [
        (("checkdict", "on"), "unit norm"),
        (("gammamode",), "pairs"),
        (("gamma", "full"), "name of an option"),
        (("gammamode", "dense"), "gammamode must be"),
    ]:
        with pytest.raises(ValueError, match=cause):
            matlab.omp(2 * D, X, [], 2, *pairs)
    with pytest.raises(ValueError, match="T is missing"):
        matlab.omp(D.T @ X, G, [])
    with pytest.raises(ValueError, match="G is required"):
        matlab.omp2(D.T @ X, (X * X).sum(axis=0, keepdims=True), [], 1)


def test_the_coders_of_the_original_toolbox():
    D, X = problem(7, 12, 20)
    assert_allclose(dense(matlab.OMP(D, X, 3)), classical_omp(D, X, 3), atol=1e-10)
    for goal in 0.5, 1e-3:
        expected = classical_omp(D, X, 4, goal * np.sqrt(7))
        assert_allclose(dense(matlab.OMPerr(D, X, goal)), expected, atol=1e-10)


def slow_iteration(X, D, number, update, limits, threshold=0.99, fixed=0):
    """One iteration as the papers describe it. Only the random order is the library's."""
    A, D = classical_omp(D, X, *limits), D.copy()
    centred = (lambda M: M - M.mean(axis=0)) if fixed else (lambda M: M)
    if update == "least squares":
        used = fixed + np.flatnonzero(A[fixed:].any(axis=1))
        D[:, used] = centred(X) @ np.linalg.pinv(A[used])
        lengths = np.linalg.norm(D, axis=0)
        D, A = D / lengths, A * lengths[:, None]
    for j in fixed + np.random.default_rng([0, number]).permutation(D.shape[1] - fixed):
        if update != "least squares" and len(users := np.flatnonzero(A[j])):
            E = centred(X[:, users] - D @ A[:, users] + np.outer(D[:, j], A[j, users]))
            atom = np.linalg.svd(E)[0][:, 0] if update == "exact" else E @ A[j, users]
            D[:, j] = atom / np.linalg.norm(atom)
            A[j, users] = D[:, j] @ E
    errors = np.sum((X - D @ A) ** 2, axis=0)
    worst = iter(np.argsort(-errors))
    for j in range(fixed, D.shape[1]):
        if np.count_nonzero(A[j]) < 4 or np.delete(abs(D[:, j] @ D), j).max() > threshold:
            D[:, j] = matlab.normcols(centred(X)[:, next(worst)])
    return D, np.sqrt(errors.sum() / X.size), np.count_nonzero(A) / X.shape[1]


def assert_same_atoms(D, expected):
    assert_allclose(D * np.sign(np.sum(D * expected, axis=0)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "update", "limits"),
    [
        ({"Tdata": 2, "Edata": 9}, "approximate", (2,)),
        ({"Tdata": 2, "exact": 2, "muthresh": 0.6}, "exact", (2,)),
        ({"Tdata": 2, "muthresh": 1}, "approximate", (2,)),
        ({"Tdata": 2, "Edata": 1.5, "maxatoms": 3, "codemode": "Error"}, "approximate", (3, 1.5)),
    ],
)
def test_ksvdbox_runs_its_own_algorithm(options, update, limits):
    expected, X = problem(6, 14, 60)
    expected[:, 5] = matlab.normcols(expected[:, 2] + 0.05 * expected[:, 5])
    params = {"data": X, "initdict": np.hstack([3 * expected, X]), "dictsize": 14, "iternum": 3}
    D, A, err = matlab.ksvd(params | options, nargout=3)
    for number in 1, 2, 3:
        threshold = options.get("muthresh", 0.99)
        expected, *figures = slow_iteration(X, expected, number, update, limits, threshold)
        assert_allclose(err[number - 1], figures[len(limits) - 1], rtol=1e-4)
    assert_same_atoms(D, expected)
    # The codes suit the final atoms, although some of those replaced others in the last iteration.
    assert np.all(np.linalg.norm(X - D @ A, axis=0) < np.linalg.norm(X, axis=0) + 1e-12)


@pytest.mark.parametrize("fixed", [0, 1])
@pytest.mark.parametrize(
    ("function", "update"), [(matlab.KSVD, "exact"), (matlab.MOD, "least squares")]
)
def test_the_original_toolbox_runs_its_own_algorithm(function, update, fixed):
    X = problem(7, 1, 60)[1] + 0.4
    param = {"K": 14, "L": 2, "numIteration": 3, "preserveDCAtom": fixed}
    D, output = function(X, param, nargout=2)
    start = np.hstack([np.ones((7, fixed)), (X - fixed * X.mean(axis=0))[:, : 14 - fixed]])
    expected, errors = matlab.normcols(start), []
    for number in 1, 2, 3:
        expected, error, _ = slow_iteration(X, expected, number, update, (2,), fixed=fixed)
        errors.append(error)
    assert_same_atoms(D, expected)
    assert_allclose(output["totalerr"], errors[1:], rtol=1e-4)
    assert not fixed or abs(D[:, 1:].sum(axis=0)).max() < 1e-12


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_true_dictionary_is_recovered(dtype):
    rng, (truth, _) = np.random.default_rng(1), problem(20, 30, 1)
    A = rng.standard_normal((30, 900)) * (rng.random((30, 900)).argsort(axis=0) < 3)
    X = (1e4 * truth @ A).astype(dtype)
    param = {"K": 30, "L": 3, "numIteration": 30, "TrueDictionary": truth}
    D, output = matlab.KSVD(X, param, nargout=2)
    assert D.dtype == output["CoefMatrix"].dtype == dtype
    assert output["ratio"].shape == (30,)
    assert_allclose(output["ratio"][-1], 100 * np.mean(abs(D.T @ truth).max(axis=0) > 0.99))
    assert output["ratio"][0] < 50 < 80 < output["ratio"][-1]


def test_the_arguments_of_ksvdbox(capsys):
    D, X = problem(6, 8, 100)
    params = {"data": X, "Tdata": 2, "dictsize": 8, "iternum": 2}
    expected, A, err, gerr = matlab.ksvd(params | {"testdata": D}, nargout=4)
    assert_allclose(err[-1], np.sqrt(np.mean((X - expected @ A) ** 2)))
    assert_allclose(gerr[-1], np.sqrt(np.mean((D - expected @ matlab.OMP(expected, D, 2)) ** 2)))
    for arguments, is_shown in [(("",), 0), (("", 5), 0), ((-1,), 0), (("tr",), 1), ((5,), 1)]:
        assert_array_equal(matlab.ksvd(params, *arguments), expected)
        assert ("replaced" in capsys.readouterr().err) == is_shown
    assert not np.allclose(matlab.ksvd(params, seed=1), expected)
    with pytest.raises(ValueError, match=r"initdict gives 7 atoms, but params\.dictsize asks"):
        matlab.ksvd(params | {"initdict": D[:, :7]})
    with pytest.warns(UserWarning, match="every code is zero"):
        matlab.ksvd({"data": X, "Edata": 100, "dictsize": 8})


@pytest.mark.parametrize("X", [np.zeros((4, 9)), np.full((4, 9), 0.1), np.eye(4)[:, :2]])
@pytest.mark.parametrize("function", [matlab.KSVD, matlab.MOD])
def test_degenerate_data_gives_valid_atoms(function, X):
    param = {"K": 6, "L": 3, "numIteration": 2, "preserveDCAtom": 1}
    D, output = function(X, param, nargout=2)
    assert_allclose(np.linalg.norm(D, axis=0), 1)
    assert_allclose(D @ output["CoefMatrix"], X, atol=1e-10)


def test_dictdist():
    learned = np.array([[-2, 0.1, 0], [0, 1, 0]]).T
    distance, ratio = matlab.dictdist(learned, np.eye(3), nargout=2)
    assert_allclose([distance, ratio], [(2 - 2 / np.sqrt(4.01)) / 3, 2 / 3])
    assert matlab.dictdist(learned, spdict.Dictionary(np.eye(3)), 1e-3, nargout=2)[1] == 1 / 3
