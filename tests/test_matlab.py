"""The files that these tests read were written by Octave, from data/write_structs.m."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense
from scipy.io import loadmat, savemat

import spdict
from spdict import matlab

FOLDER = Path(__file__).parent / "data"
WAYS = [
    {},
    {"squeeze_me": True},
    {"struct_as_record": False},
    {"simplify_cells": True},
    {"mat_dtype": True},
]


@pytest.fixture(params=[(version, way) for version in (6, 7) for way in WAYS])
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
        (matlab.nmf(X, param, nargout=2)[1], spdict.nmf(X, True, **learning)[1]),
        (matlab.nnsc(X, param), spdict.nnsc(X, lambda1=0.15, **learning)),
        (matlab.mexDecompSimplex(X, D, param), spdict.decompSimplex(X, D)),
        (matlab.mexArchetypalAnalysis(X, param), spdict.archetypalAnalysis(X, 3, randominit=True)),
    ]
    for translated, direct in pairs:
        assert_allclose(dense(translated), dense(direct), atol=1e-12)


def test_a_misspelt_field_is_an_error(saved):
    with pytest.raises(ValueError, match=r"param\.lamda .* did you mean lambda\?"):
        matlab.mexOMP(saved["X"], saved["D"], saved["misspelt"])
    with pytest.raises(ValueError, match=r"param\.lambda is required"):
        matlab.mexLasso(saved["X"], saved["D"], {"lambda1": 0.1})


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
        D, spdict.ksvd(X, D=X[:, 0:13:2], eps=0.25, iter=3, exact=False, rule="classical")[0]
    )
    assert np.linalg.norm(X - D @ codes, axis=0).max() <= 0.5
    assert len(counts) == 3
    assert test_counts[-1] == matlab.omp2(D, saved["D"], [], 0.5).nnz / 9
    D, codes, errors = matlab.ksvd({"data": X, "Tdata": 2, "dictsize": 8}, nargout=3)
    assert_allclose(errors[9], np.sqrt(np.mean((X - D @ codes) ** 2)))
    assert_array_equal(
        dense(matlab.omp(D, X, D.T @ D, 2)), dense(spdict.omp(X, D, 2, rule="classical"))
    )


def test_the_original_toolbox(saved):
    D, output = matlab.KSVD(saved["X"], saved["original"], nargout=2)
    counts, errors = (
        output["CoefMatrix"].getnnz(axis=0),
        np.std(saved["X"] - D @ output["CoefMatrix"], axis=0),
    )
    assert D.shape == (6, 9)
    assert_allclose(D[:, 0], 6**-0.5)
    assert np.all((errors <= 0.2) | (counts == 3))
    assert len(output["totalerr"]) == 3
