"""The files that these tests read were written by Octave, from data/write_structs.m."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense
from scipy import sparse
from scipy.io import loadmat, savemat

import spdict
from spdict import matlab
from spdict.matlab._missing import MISSING

FOLDER = Path(__file__).parent / "data"
WAYS = [
    {},
    {"squeeze_me": True},
    {"struct_as_record": False},
    {"simplify_cells": True},
    {"mat_dtype": True},
]
AS_CHARACTERS = [(7, {"matlab_compatible": True}), (6, {"chars_as_strings": 0, "squeeze_me": True})]

RNG = np.random.default_rng(0)
X, D = RNG.random((6, 40)), spdict.normalize(RNG.standard_normal((6, 9)))


@pytest.fixture(params=[(version, way) for version in (6, 7) for way in WAYS] + AS_CHARACTERS)
def saved(request):
    version, way = request.param
    return loadmat(FOLDER / f"structs_v{version}.mat", spmatrix=True, **way)


def test_one_struct_serves_every_function(saved):
    X, D, B, A0, groups, param = (saved[name] for name in ("X", "D", "B", "A0", "groups", "param"))
    lasso, omp = {"lambda1": 0.15, "L": 3, "pos": True}, {"lambda1": 0.15, "L": 3, "eps": 0.01}
    learning, W = {"K": 9, "iter": 4, "batchsize": 20}, np.full((9, 40), 2)
    pairs = [
        (matlab.mexLasso(X, D, param), spdict.lasso(X, D, **lasso)),
        (matlab.mexLasso(X, D.T @ D, D.T @ X, param), spdict.lasso(X, D, **lasso)),
        (
            matlab.mexLasso(X, D, param, nargout=2)[1],
            spdict.lasso(X, D, return_reg_path=True, **lasso)[1],
        ),
        (matlab.mexLassoMask(X, D, B, param), spdict.lassoMask(X, D, X > -0.8, **lasso)),
        (matlab.mexLassoWeighted(X, D, W, param), spdict.lassoWeighted(X, D, W, **lasso)),
        (matlab.mexOMP(X, D, param), spdict.omp(X, D, **omp)),
        (matlab.mexOMPMask(X, D, B, param), spdict.ompMask(X, D, X > -0.8, **omp)),
        (matlab.mexSOMP(X, D, groups, param), spdict.somp(X, D, [0, 10, 25], 3, 0.01)),
        (matlab.mexCD(X, D, A0, param), spdict.lasso(X, D, lambda1=0.15)),
        (
            matlab.mexL1L2BCD(X, D, A0, groups, param),
            spdict.l1L2BCD(X, D, 0 * W, [0, 10, 25], 0.15),
        ),
        (matlab.mexSparseProject(X, param), spdict.sparseProject(X, mode=2, pos=True)),
        (matlab.mexTrainDL(X, param), spdict.trainDL(X, lambda1=0.15, verbose=False, **learning)),
        (matlab.mexTrainDL_Memory(X, param), spdict.trainDL_Memory(X, lambda1=0.15, **learning)),
        (matlab.nmf(X, param), spdict.nmf(X, **learning)),
        (matlab.nnsc(X, param), spdict.nnsc(X, lambda1=0.15, **learning)),
        (matlab.mexDecompSimplex(X, D, param), spdict.decompSimplex(X, D)),
        (matlab.mexArchetypalAnalysis(X, param), spdict.archetypalAnalysis(X, 3, randominit=True)),
    ]
    for translated, direct in pairs:
        assert_allclose(dense(translated), dense(direct), atol=1e-12)


def test_a_misspelt_field_gets_a_warning_at_the_line_of_the_script(saved):
    X, D = saved["X"], saved["D"]
    with (
        pytest.warns(UserWarning, match=r"param\.lamda .* did you mean lambda\?") as caught,
        pytest.raises(ValueError, match="at least one of"),
    ):
        matlab.mexOMP(X, D, saved["misspelt"])
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match=r"param\.lambda is required"):
        matlab.mexLasso(X, D, {"lambda1": 0.1})
    with pytest.raises(ValueError, match=r"is required: param\.lamda is not read"):
        matlab.mexLasso(X, D, saved["misspelt"])


def test_an_empty_argument_keeps_its_default():
    assert_allclose(matlab.mexConjGrad(2 * np.eye(2), [1, 2], [], [], 5), [[0.5], [1]])


def test_a_model_goes_through_a_mat_file(saved, tmp_path):
    _, model = matlab.mexTrainDL(saved["X"], saved["param"], nargout=2)
    savemat(tmp_path / "model.mat", {"model": model})
    resumed = matlab.mexTrainDL(
        saved["X"], saved["param"], loadmat(tmp_path / "model.mat")["model"]
    )
    assert_array_equal(
        resumed, spdict.trainDL(saved["X"], K=9, lambda1=0.15, iter=8, batchsize=20, verbose=False)
    )


def test_ksvdbox(saved):
    X = saved["X"]
    D, codes, counts, test_counts = matlab.ksvd(saved["box"], nargout=4)
    assert_array_equal(
        D, matlab.ksvd({"data": X, "Edata": 0.5, "initdict": X[:, 0:13:2], "iternum": 3})
    )
    assert np.linalg.norm(X - D @ codes, axis=0).max() <= 0.5
    assert len(counts) == 3
    assert test_counts[-1] == matlab.omp2(D, saved["D"], [], 0.5).nnz / 9


def test_the_original_toolbox(saved):
    D, output = matlab.KSVD(saved["X"], saved["original"], nargout=2)
    counts, errors = (
        output["CoefMatrix"].getnnz(axis=0),
        np.std(saved["X"] - D @ output["CoefMatrix"], axis=0),
    )
    assert D.shape == (6, 9)
    assert_allclose(D[:, 0], 6**-0.5)
    assert np.all((errors <= 0.2) | (counts == 3))
    assert (len(output["totalerr"]), len(output["numCoef"])) == (2, 3)


STRUCTS = {
    "mexOMP": (lambda param: matlab.mexOMP(X, D, param), {"L": 2}),
    "mexLasso": (lambda param: matlab.mexLasso(X, D, param), {"lambda": 0.1}),
    "mexTrainDL": (
        lambda param: matlab.mexTrainDL(X, param),
        {"lambda": 0.1, "K": 4, "iter": 1, "verbose": 0},
    ),
    "ksvd": (matlab.ksvd, {"data": X, "Tdata": 2, "dictsize": 4, "iternum": 1}),
    "KSVD": (lambda param: matlab.KSVD(X, param), {"K": 4, "L": 2, "numIteration": 1}),
}


@pytest.mark.parametrize("name", STRUCTS)
def test_the_fields_of_a_script_are_ignored(name):
    function, param = STRUCTS[name]
    own = ["approx", "samples", "blocksize", "patchSize", "sigma", "q", "Q", "X", "returnAB"]
    result = function(param | dict.fromkeys(own, 7) | {"name": "run", "D": None})
    assert_array_equal(dense(result), dense(function(SimpleNamespace(**param))))


@pytest.mark.parametrize(
    ("name", "wrong", "right", "value"),
    [
        ("mexOMP", "lambda1", "lambda", 0),
        ("mexLasso", "num_threads", "numThreads", 1),
        ("mexLasso", "mdoe", "mode", 2),
        ("mexLasso", "l", "L", -1),
        ("mexTrainDL", "batchSize", "batchsize", 512),
        ("ksvd", "muthres", "muthresh", 0.99),
        ("KSVD", "preserveDC", "preserveDCAtom", 0),
    ],
)
def test_a_near_miss_gets_a_warning_unless_the_real_field_is_set(name, wrong, right, value):
    function, param = STRUCTS[name]
    with pytest.warns(UserWarning, match=f"{wrong} .* did you mean {right}"):
        result = function(param | {wrong: 1})
    assert_array_equal(dense(result), dense(function(param | {wrong: 1, right: value})))


@pytest.mark.parametrize(("function", "weight"), [(matlab.nmf, 0), (matlab.nnsc, 0.05)])
def test_non_negative_factorisations_read_the_whole_struct(function, weight):
    shared = {"D": abs(D), "lambda2": 0.1, "modeD": 1, "gamma1": 0.3, "iter": 3}
    U, V = function(X, shared | {"lambda": 0.05, "L": 2, "mode": 0, "whiten": 1}, nargout=2)
    assert_array_equal(
        U, spdict.trainDL(X, lambda1=weight, posAlpha=True, posD=True, verbose=False, **shared)
    )
    expected = spdict.lasso(X, U, lambda1=weight, lambda2=0.1, pos=True, L=2)
    assert_array_equal(dense(V), dense(expected))


def test_a_masked_factorisation():
    U, V = matlab.nmf(X, {"K": 3, "iter": 2, "mask": X > 0.2}, nargout=2)
    expected = spdict.nmf(X, True, K=3, iter=2, mask=X > 0.2)
    assert_array_equal(U @ V, expected[0] @ expected[1])


def test_the_starting_archetypes_come_before_or_after_the_struct():
    param, start = {"stepsFISTA": 0, "stepsAS": 1}, X[:, 3:6]
    expected = spdict.archetypalAnalysis(X, Z0=start, **param)
    assert_array_equal(matlab.mexArchetypalAnalysis(X, param, start), expected)
    assert_array_equal(matlab.mexArchetypalAnalysis(X, start, param), expected)
    assert matlab.mexArchetypalAnalysis(X, param | {"p": 2}, []).shape == (6, 2)


def test_the_values_of_a_penalty_are_a_row():
    V, values = matlab.mexProximalFlat(X, {"regul": "l1", "lambda": 0.3}, nargout=2)
    assert_allclose(values, abs(V).sum(axis=0, keepdims=True), strict=True)


@pytest.mark.parametrize("weight", [0, 0.3])
@pytest.mark.parametrize("shape", [(400, 90), (90, 400)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_ridge_regression_has_no_gradient(form, shape, weight):
    rng = np.random.default_rng(1)
    design = rng.standard_normal(shape) * (rng.random(shape) < 0.08) * rng.uniform(1, 30, shape[1])
    Y, start = rng.standard_normal((shape[0], 2)), np.ones((shape[1], 2))
    W = matlab.mexRidgeRegression(Y, form(design), start, {"lambda": weight})
    assert_allclose(design.T @ (Y - design @ W), weight * W, atol=1e-7)


def test_ridge_regression_warns_at_its_limit():
    design = sparse.diags_array(np.arange(1.0, 201))
    with pytest.warns(UserWarning, match="within itermax=2"):
        matlab.mexRidgeRegression(np.ones(200), design, np.zeros(200), {"itermax": 2})


def test_what_is_missing_says_so():
    from spdict.matlab import mexProximalPathCoding, mexStochasticProx

    with pytest.raises(NotImplementedError, match="no path coding"):
        mexProximalPathCoding(X, {}, {})
    with pytest.raises(NotImplementedError, match="no incremental or stochastic solver"):
        mexStochasticProx(X[0], X, D, {}, nargout=2)
    assert not hasattr(matlab, "mexOSTrainDL")
    param = {"loss": "square", "regul": "l1", "lambda": 0.1, "shifts": 3}
    with pytest.raises(NotImplementedError, match=r"param\.shifts"):
        matlab.mexFistaFlat(X[:, 0], D, np.zeros(9), param)


@pytest.mark.extended
def test_the_guide_lists_what_is_missing():
    guide = Path(__file__).parents[1] / "docs" / "porting.md"
    assert [name for name in MISSING if f"`{name}`" not in guide.read_text("utf-8")] == []


@pytest.mark.parametrize(
    "call",
    [
        lambda Z: matlab.mexLasso(Z, D, {"lambda": 0.1}),
        lambda Z: matlab.omp(D.T @ Z, D.T @ D, 2),
        lambda Z: matlab.omp2(D, Z, [], 0.1),
        lambda Z: matlab.OMPerr(D, Z, 0.1),
        lambda Z: matlab.ksvd({"data": Z, "Tdata": 2, "dictsize": 4}),
        lambda Z: matlab.ompdenoise({"x": Z, "blocksize": [6, 1], "dict": D, "sigma": 1}),
        lambda Z: matlab.mexExtractPatches(Z, 2),
        matlab.normcols,
    ],
)
def test_complex_numbers_are_refused(call):
    with pytest.raises(TypeError, match="must hold real numbers, not complex"):
        call(X * 1j)
