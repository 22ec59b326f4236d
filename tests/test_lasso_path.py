import pickle
from unittest import mock

import hard_problems
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_optimal, dense, gaussian, lasso_violation
from scipy import sparse

import spdict
from spdict._backend import cpu
from spdict._coding import large_path, path_routes, routes

D, X = gaussian(12, 30), gaussian(12, 150, seed=1)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("count", [60, pytest.param(1000, marks=pytest.mark.extended)])
def test_hard_problems_are_solved(count, dtype):
    for seed in range(count):
        case = hard_problems.lasso_case(seed, dtype, n=5)
        options = {"lambda2": case.options.get("lambda2", 0), "pos": case.options["pos"]}
        top = float(abs(case.D.T @ case.X).max())
        lambdas = top * np.r_[np.linspace(1, 0, 21), 1e-2, 1e-3, 1e-4]
        path = spdict.lasso_path(case.X, case.D, lambdas, **options)
        for lambda1, A in zip(lambdas, path, strict=True):
            violation = lasso_violation(case.X, case.D, A, lambda1, **options).max()
            assert violation <= 1, (seed, case.kind, lambda1)


@pytest.mark.parametrize("options", [{}, {"lambda2": 0.3}, {"pos": True}])
@pytest.mark.parametrize("size", [1, 3, 200])
def test_the_codes_are_those_of_lasso(size, options, dtype):
    signals, atoms = X.astype(dtype), D.astype(dtype)
    lambdas = np.geomspace(0.02, 1, size)
    path = spdict.lasso_path(signals, atoms, lambdas, **options)
    assert len(path) == size
    for k in range(0, size, 1 + size // 12):
        assert (path[k].dtype, path[k].format, path[k].shape) == (dtype, "csc", (30, 150))
        assert path[k].has_canonical_format
        expected = spdict.lasso(signals, atoms, lambda1=lambdas[k], dense=True, **options)
        assert_allclose(dense(path[k]), expected, atol=1e3 * np.finfo(dtype).eps)


def test_penalties_keep_their_order_and_may_repeat():
    lambdas = np.array([0.1, 2, 0.1, 0, 0.5])
    path = spdict.lasso_path([3, -1], np.eye(2), lambdas)
    assert_array_equal(path.lambdas, lambdas)
    assert not np.shares_memory(path.lambdas, lambdas)
    path[0].data[:] = 7
    expected = [[7, 7], [1, 0], [2.9, -0.9], [3, -1], [2.5, -0.5]]
    assert_allclose([dense(A).ravel() for A in path], expected)
    assert_array_equal(pickle.loads(pickle.dumps(path))[::-2].lambdas, [0.5, 0.1, 0.1])


@pytest.mark.parametrize("pos", [False, True])
def test_the_default_grid_starts_where_the_codes_are_zero(pos):
    path = spdict.lasso_path(X[:, 0], D, pos=pos)
    correlations = D.T @ X[:, 0]
    top = (correlations if pos else abs(correlations)).max()
    assert_allclose(path.lambdas, np.geomspace(top, top / 100, 50))
    assert (path[0].nnz, path[1].nnz > 0) == (0, True)
    assert not any(A.nnz for A in spdict.lasso_path(0 * X, D))


def test_the_default_grid_reaches_past_a_huge_signal_and_a_huge_atom():
    signals, atoms = X.copy(), D.copy()
    signals[:, 0] *= 1e6
    atoms[:, 0] *= 1e6
    path = spdict.lasso_path(signals, atoms)
    assert path[0].nnz == 0
    assert np.diff(path[-1].indptr).min() >= 8
    assert_optimal(signals, atoms, path[-1], path.lambdas[-1])


def test_every_form_of_the_call_gives_the_same_codes():
    signals, lambdas = np.where(abs(X) > 0.3, X, 0), np.linspace(0.05, 0.8, 30)
    expected = [dense(A) for A in spdict.lasso_path(signals, D, lambdas, numThreads=1)]
    assert_array_equal(spdict.lasso_path(signals, D, lambdas, numThreads=3, dense=True), expected)
    for arguments in (sparse.csr_array(signals), D), (signals, spdict.Dictionary(D)):
        assert_allclose(spdict.lasso_path(*arguments, lambdas, dense=True), expected, atol=1e-12)
    assert spdict.lasso_path(X[:, :0], D, lambdas)[3].shape == (30, 0)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_signals_of_any_size(scale):
    lambdas = np.linspace(0.05, 0.8, 30)
    codes = np.array(spdict.lasso_path(scale * X, D, scale * lambdas, dense=True))
    assert_allclose(codes / scale, spdict.lasso_path(X, D, lambdas, dense=True), atol=1e-12)


@pytest.mark.parametrize("lambdas", [[], [0.1, -1], [np.nan], [np.inf], np.ones((2, 2))])
def test_wrong_penalties_are_refused(lambdas):
    with pytest.raises(ValueError, match="lambdas"):
        spdict.lasso_path(X, D, lambdas)


def large_problem(m, p, density):
    rng = np.random.default_rng(0)
    if density < 1:
        atoms = sparse.random_array((m, p), density=density, rng=rng, format="csc")
    else:
        atoms = rng.standard_normal((m, p))
        atoms[:, 1:] += atoms[:, :-1]
    signals = atoms[:, :: p // 30] @ rng.standard_normal((len(range(0, p, p // 30)), 2))
    return signals + signals.std() / 3 * rng.standard_normal((m, 2)), atoms


@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((200, 10_000, 1), 40, {}),
        ((200, 10_000, 1), 2, {}),
        ((200, 10_000, 1), 12, {"pos": True}),
        ((200, 10_000, 1), 4, {"lambda2": 2000.0}),
        ((10_000, 200, 1), 40, {"lambda2": 1.0}),
        ((2000, 60_000, 0.002), 6, {}),
    ],
)
def test_large_problems_are_solved_on_working_sets(shape, size, options, dtype, monkeypatch):
    def encode(inputs, dictionary, *rest, original=cpu.encode):
        assert dictionary.is_gram, "LARS was given all the atoms"
        return original(inputs, dictionary, *rest)

    monkeypatch.setattr(cpu, "encode", encode)
    signals, atoms = (matrix.astype(dtype) for matrix in large_problem(*shape))
    lambdas = float(abs(atoms.T @ signals).max()) * np.geomspace(1.1, 0.03, size)
    path = spdict.lasso_path(signals, atoms, lambdas, numThreads=1, **options)
    again = spdict.lasso_path(signals, atoms, lambdas, numThreads=2, dense=True, **options)
    assert_array_equal([dense(A) for A in path], again)
    assert all(A.dtype == dtype and A.has_canonical_format for A in path)
    codes = np.hstack(again)
    gradients = atoms.T @ (np.tile(signals, size) - atoms @ dense(codes))
    ratios = (gradients - options.get("lambda2", 0) * codes) / np.repeat(lambdas, 2)
    tolerance = 1e-6 if dtype == np.float64 else 1e-3
    assert_allclose(ratios[codes != 0], np.sign(codes[codes != 0]), tolerance)
    assert (ratios if options.get("pos") else abs(ratios)).max() <= 1 + tolerance
    assert codes.min() >= 0 or not options.get("pos")


@pytest.mark.parametrize("n", [1, 6], ids=["working set", "guessed signs"])
@pytest.mark.parametrize(
    "options", [{"lambda2": 2.0}, {"lambda2": 2.0, "pos": True}, {"lambda2": 0.2}]
)
def test_dense_codes_do_not_need_lars(options, n, dtype, monkeypatch):
    monkeypatch.delattr(path_routes._GridCall, "_by_lars")
    monkeypatch.delattr(routes.LassoCall, "_by_lars")
    signals, atoms = gaussian(30, n, seed=1).astype(dtype), gaussian(30, 3000).astype(dtype)
    lambdas = np.r_[np.geomspace(0.8, 1e-4, 30 // n), 0]
    calls = mock.Mock(wraps=routes._rounded)
    monkeypatch.setattr(routes, "_rounded", calls)
    codes = np.hstack(spdict.lasso_path(signals, atoms, lambdas, dense=True, **options))
    assert calls.called, "no route was taken"
    assert_optimal(np.tile(signals, len(lambdas)), atoms, codes, np.repeat(lambdas, n), **options)


def test_nearly_equal_atoms_need_a_small_working_set(monkeypatch):
    def encode(inputs, dictionary, *rest, original=cpu.encode):
        assert dictionary.atom_count < 1500
        return original(inputs, dictionary, *rest)

    monkeypatch.setattr(cpu, "encode", encode)
    case = hard_problems.working_set_case(4, np.float64)
    assert (case.kind, case.D.shape) == ("bumps", (64, 32768))
    assert hard_problems.path_result(case).max() <= 1


def test_atoms_that_the_first_working_set_misses_are_found(monkeypatch):
    monkeypatch.setattr(large_path, "SMALLEST_SET", 0.5)
    monkeypatch.setattr(large_path, "CHEAP_FRACTION", 0)
    monkeypatch.setattr(large_path, "ROUGH_ERROR", 3)
    monkeypatch.setattr(large_path, "WARM_FRACTION", np.inf)
    signals, atoms = large_problem(100, 11_000, 1)
    path = spdict.lasso_path(signals[:, 0], atoms, dense=True)
    assert_optimal(np.tile(signals[:, :1], len(path)), atoms, np.hstack(path), path.lambdas)


@pytest.mark.parametrize("count", [2, pytest.param(17, marks=pytest.mark.extended)])
def test_large_hard_problems_are_solved(count, dtype):
    for seed in range(count):
        case = hard_problems.working_set_case(seed, dtype)
        options = {"pos": case.options["pos"]}
        lambdas = float(abs(case.D.T @ case.X).max()) * np.r_[np.geomspace(1, 0.02, 15), 0]
        lambdas = lambdas[: 15 + (len(case.D) <= 64)]
        codes = np.hstack(spdict.lasso_path(case.X, case.D, lambdas, dense=True, **options))
        every = np.tile(case.X, len(lambdas)), case.D, codes, np.repeat(lambdas, case.X.shape[1])
        assert lasso_violation(*every, **options).max() <= 1, (seed, case.kind)
