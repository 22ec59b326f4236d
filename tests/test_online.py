import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_optimal, dense, gaussian, lasso_objective, unit_columns
from scipy import sparse
from scipy.io import loadmat, savemat

import spdict

TRUTH, START = gaussian(12, 16), gaussian(12, 16, seed=1)
_rng = np.random.default_rng(2)
X = TRUTH @ (_rng.standard_normal((16, 6000)) * (_rng.random((16, 6000)) < 0.15))


def train(signals=X, **options):
    return spdict.trainDL(signals, **{"K": 16, "lambda1": 0.1, "verbose": False} | options)


def objective(D):
    return lasso_objective(X, D, spdict.lasso(X, D, lambda1=0.1), 0.1).mean()


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("posD", [False, True])
def test_one_iteration_against_numpy(posD, dtype):
    signals, D = gaussian(70, 400), unit_columns(abs(gaussian(70, 45, seed=1)))
    learned = train(
        signals.astype(dtype), D=D.astype(dtype), iter=1, batch=True, iter_updateD=2, posD=posD
    )
    A = dense(spdict.lasso(signals, D, lambda1=0.1, lambda2=1e-9))
    for j in [*range(45)] * 2:
        atom = D[:, j] + (signals - D @ A) @ A[j] / (A[j] @ A[j])
        atom = np.maximum(atom, 0) if posD else atom
        D[:, j] = atom / max(np.linalg.norm(atom), 1)
    assert learned.dtype == dtype
    assert_allclose(learned, D, atol=1e3 * np.finfo(dtype).eps)


def test_runs_to_convergence_by_default():
    D, model = train(return_model=True)
    assert model["iter"] < 3000
    assert objective(D) < 1.02 * objective(TRUTH)
    assert_array_equal(D, train())
    assert not np.array_equal(D, train(seed=1))


@pytest.mark.parametrize(
    ("mode", "lambda1"), [(0, 1), (1, 0.1), (2, 0.1), (3, 2), (4, 0.1), (5, 0.05)]
)
def test_each_mode_lowers_its_objective(mode, lambda1):
    costs = train(D=START, mode=mode, lambda1=lambda1, iter=60, return_model=True)[1]["objective"]
    assert costs[-5:].mean() < 0.9 * costs[0]


@pytest.mark.parametrize(
    "rule", [{"modeParam": 1}, {"modeParam": 1, "rho": 5}, {"modeParam": 2, "rho": 0.9}]
)
def test_each_forgetting_rule_learns(rule):
    assert objective(train(D=START, iter=60, **rule)) < 0.9 * objective(START)


@pytest.mark.parametrize("posD", [False, True])
@pytest.mark.parametrize("modeD", [1, 2, 3])
def test_atoms_meet_their_constraint(modeD, posD):
    D = train(iter=20, modeD=modeD, gamma1=0.3, gamma2=0.2, posD=posD)
    energy, l1, tv = np.sum(D**2, axis=0), abs(D).sum(axis=0), abs(np.diff(D, axis=0)).sum(axis=0)
    values = {1: energy + 0.3 * l1, 2: energy + 0.3 * l1 + 0.2 * tv, 3: 0.7 * energy + 0.3 * l1}[
        modeD
    ]
    assert_allclose(values.max(), 1)
    assert D.min() >= 0 or not posD


@pytest.mark.parametrize("whiten", [False, True])
def test_hidden_entries_change_nothing(whiten, rng):
    seen = rng.random(X.shape) < 0.8
    first, second = (
        train(np.where(seen, X, junk), mask=seen, iter=10 if whiten else 400, whiten=whiten)
        for junk in (np.nan, 1e6)
    )
    assert_array_equal(first, second)
    assert whiten or objective(first) < 1.02 * objective(TRUTH)


@pytest.mark.parametrize("iterations", [300, pytest.param(None, marks=pytest.mark.extended)])
def test_non_negative_factorisations(iterations, rng):
    parts = rng.random((12, 4)) ** 4 @ (rng.random((4, 500)) * (rng.random((4, 500)) < 0.5))
    U, V = spdict.nmf(sparse.csc_matrix(parts), return_lasso=True, K=4, iter=iterations)
    assert min(U.min(), V.min()) >= 0
    assert np.linalg.norm(parts - U @ V) < 0.02 * np.linalg.norm(parts)
    U, V = spdict.nnsc(parts, return_lasso=True, K=4, lambda1=0.05, iter=20)
    assert_optimal(parts, U, V, 0.05, pos=True)
    assert_array_equal(
        spdict.trainDL_Memory(X, K=16, lambda1=0.1, iter=3), train(iter=3, lambda2=0)
    )


def test_whiten_subtracts_each_mean():
    assert_allclose(train(X + 5, whiten=True, iter=5), train(X - X.mean(axis=0), iter=5), atol=1e-9)


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_units(scale, dtype):
    scaled = train((X * scale).astype(dtype), lambda1=0.1 * scale, iter=10)
    assert_allclose(scaled, train(X.astype(dtype), iter=10), atol=1e-4)


def test_negative_iter_is_seconds():
    began = time.monotonic()
    _, model = train(iter=-0.1, return_model=True)
    assert time.monotonic() - began >= 0.1
    assert model["iter"] > 0


@pytest.mark.filterwarnings("ignore:every code is zero")
@pytest.mark.parametrize(
    "signals", [np.zeros((3, 50)), np.ones((3, 50)), -np.ones((3, 50)), np.ones((3, 1))]
)
def test_blank_data_gives_valid_atoms(signals):
    D = train(signals, K=4, posD=True, iter=10)
    assert D.min() >= 0
    assert_allclose(np.linalg.norm(D, axis=0), 1)


def test_vanishing_codes_give_valid_atoms_and_a_warning():
    with pytest.warns(UserWarning, match="every code is zero"):
        assert_allclose(np.linalg.norm(train(lambda1=100, iter=30), axis=0), 1)


def test_clean_replaces_duplicates():
    start = np.hstack([START[:, :15], START[:, :1]])
    D, model = train(D=start, iter=60, return_model=True)
    assert abs(np.triu(D.T @ D, 1)).max() < 0.95
    assert model["A"].diagonal().all()


@pytest.mark.parametrize("seed", range(10))
def test_two_stains_are_recovered(seed):
    rng, stains = (
        np.random.default_rng(seed),
        unit_columns(np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]]).T),
    )
    pixels = stains @ (rng.exponential(size=(2, 5000)) * (rng.random((2, 5000)) < 0.5))
    D = train(pixels, K=2, posAlpha=True, posD=True, seed=seed)
    assert (stains.T @ D).max(axis=1).min() > 0.99


def test_uneven_stream_equals_an_even_one(rng):
    edges = np.cumsum(rng.integers(10, 1000, 30))
    uneven = train(iter(np.split(X, edges, axis=1)), iter=1000)
    assert_array_equal(uneven, train(iter(np.split(X, 12, axis=1)), iter=1000))
    assert objective(train(np.split(X, edges, axis=1), iter=200)) < objective(uneven)


def test_a_stream_may_refill_one_buffer():
    def refilled():
        buffer = np.empty((12, 100))
        for part in np.split(X, 60, axis=1):
            buffer[:] = part
            yield buffer

    assert_array_equal(train(refilled(), iter=8), train(np.split(X, 60, axis=1), iter=8))


def test_saved_model_resumes_exactly(tmp_path, dtype):
    signals = X.astype(dtype)
    D, model = train(signals, iter=10, return_model=True, seed=None if dtype == np.float32 else 3)
    np.savez(tmp_path / "model.npz", **model)
    savemat(tmp_path / "model.mat", model)
    whole = train(signals, iter=20, seed=int(model["seed"]))
    with np.load(tmp_path / "model.npz") as archive:
        for saved in (model, archive, loadmat(tmp_path / "model.mat")):
            assert_array_equal(train(signals, model=saved, iter=10), whole)
    assert_array_equal(train(signals, model=model, D=D, iter=10), whole)


def test_a_model_of_only_sums_needs_its_atoms():
    D, model = train(iter=30, return_model=True)
    sums = {key: model[key] for key in ("A", "B", "iter")}
    with pytest.raises(ValueError, match="give D"):
        train(model=sums, iter=1)
    resumed, model = train(model=sums, D=D, iter=1, return_model=True)
    assert model["iter"] == 31
    assert abs(resumed - D).max() < abs(train(D=D, iter=1) - D).max()
