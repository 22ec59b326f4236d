import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_optimal, dense, gaussian, lasso_objective, unit_columns

import spdict
from spdict._backend.codes import Codes
from spdict._kernels import kernels

START, X = gaussian(13, 20), np.random.default_rng(1).standard_normal((13, 300))


def planted(seed, noise=0.1):
    rng, D = np.random.default_rng(seed), gaussian(20, 50, seed)
    signals = D @ (rng.standard_normal((50, 1500)) * (rng.random((50, 1500)).argsort(axis=0) < 3))
    return D, signals + noise * signals.std() * rng.standard_normal(signals.shape)


def found(truth, D):
    return np.sum(abs(truth.T @ D).max(axis=1) > 0.99)


def slow_sweep(X, D, A, exact):
    D, A = D.copy(), A.copy()
    for j in range(D.shape[1]):
        using = A[j] != 0
        E = (X - D @ A + np.outer(D[:, j], A[j]))[:, using]
        atom = np.linalg.svd(E, full_matrices=False)[0][:, 0] if exact else E @ A[j, using]
        D[:, j] = atom / np.linalg.norm(atom) * (np.sign(atom @ D[:, j]) if exact else 1)
        A[j, using] = D[:, j] @ E
    return D, A


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("m", "p", "n"), [(13, 20, 300), (90, 10, 2000), (40, 12, 40)])
def test_one_iteration_against_numpy(m, p, n, exact, dtype):
    start, signals = gaussian(m, p), gaussian(m, n, seed=1)
    expected = slow_sweep(signals, start, dense(spdict.omp(signals, start, L=3)), exact)
    D, A = spdict.ksvd(
        signals.astype(dtype), D=start.astype(dtype), L=3, iter=1, exact=exact, split=False
    )
    assert D.dtype == A.dtype == dtype
    tolerance = 1e-6 if dtype == np.float64 else 5e-3
    assert_allclose(D, expected[0], atol=tolerance)
    assert_allclose(dense(A), expected[1], atol=tolerance)


@pytest.mark.parametrize("masked", [False, True])
def test_many_signals_give_what_a_few_copies_give(masked, rng):
    """Beyond 32 MiB, residuals are rebuilt in place of being kept."""
    start, signals = gaussian(100, 3), gaussian(100, 40, seed=1) + 0.2
    seen = rng.random(signals.shape) < 0.8
    few, many = (
        spdict.ksvd(
            np.tile(signals, copies),
            D=start,
            L=3,
            iter=1,
            exact=not masked,
            split=False,
            mask=np.tile(seen, copies) if masked else None,
        )[0]
        for copies in (1, 1100)
    )
    assert_allclose(many, few, atol=1e-7)


def test_exact_update_leaves_a_lesser_singular_vector():
    D, _ = spdict.ksvd([[1, 1], [3, -3]], D=[[1], [0]], L=1, iter=1)
    assert_allclose(abs(D), [[0], [1]], atol=1e-9)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("masked", "penalty"), [(False, 0), (True, 0), (False, 0.4)])
def test_no_atom_update_raises_the_objective(exact, masked, penalty, rng):
    B = np.asfortranarray(rng.random(X.shape) < (0.7 if masked else 2))
    D, codes = START.copy(order="F"), Codes.of(spdict.lasso(X, START, lambda1=0.5))
    objectives = []
    for j in range(20):
        A = dense(codes.to_csc())
        objectives.append(np.sum(B * (X - D @ A) ** 2) / 2 + penalty * abs(A).sum())
        options = B if masked else None, np.full(300, penalty) if penalty else None, None
        kernels(D.dtype).sweep_atoms(
            np.asfortranarray(X), *options, D, codes, codes.transposed(), np.array([j]), exact, 1
        )
    assert np.all(np.diff(objectives) < 0)
    assert_allclose(np.linalg.norm(D, axis=0), 1)


def test_splitting_escapes_the_local_minimum():
    problems = [planted(seed) for seed in range(4)]
    with_split, without = (
        sum(found(D, spdict.ksvd(signals, 50, 3, split=split)[0]) for D, signals in problems)
        for split in (True, False)
    )
    assert with_split >= 196 > without


def test_history_describes_the_result():
    D, A, history = spdict.ksvd(X, K=20, L=3, iter=12, return_history=True)
    assert len(history["objective"]) == 12
    assert history["objective"][-1] < history["objective"][0]
    assert_allclose(history["error"][-1], np.sum((X - D @ A) ** 2) / 300)
    assert history["atoms"][-1] == A.nnz / 300 == 3


def test_error_bound_is_met_with_fewer_atoms():
    D, A = spdict.ksvd(X, D=START, eps=3, iter=10)
    assert np.sum((X - D @ A) ** 2, axis=0).max() <= 3
    assert A.nnz < 0.9 * spdict.omp(X, START, eps=3).nnz


def test_lasso_coding_descends_to_optimal_codes():
    D, A, history = spdict.ksvd(X, K=20, lambda1=0.5, coder="lasso", iter=10, return_history=True)
    assert np.all(np.diff(history["objective"]) < 0)
    assert lasso_objective(X, D, A, 0.5).mean() <= history["objective"][-1]
    assert_optimal(X, D, A, 0.5)


def test_fixed_atoms_stay():
    assert_allclose(spdict.ksvd(X + 2, K=20, L=3, fixed=1, iter=3)[0][:, 0], 13**-0.5)
    D, _ = spdict.ksvd(X, K=25, D=START, L=3, fixed=4, iter=3)
    assert D.shape == (13, 25)
    assert_array_equal((np.pad(START, [(0, 0), (0, 5)]) == D).all(axis=0), np.arange(25) < 4)


def test_unused_and_duplicate_atoms_are_replaced(rng):
    signals = abs(rng.standard_normal((8, 60))) + 3
    for start in (None, gaussian(8, 30), np.ones((8, 30))):
        D, A = spdict.ksvd(signals, K=30, L=1, D=start, iter=30)
        assert A.getnnz(axis=1).all()
        assert abs(np.triu(D.T @ D, 1)).max() < 1 - 1e-5


@pytest.mark.parametrize(
    "signals", [np.zeros((3, 50)), np.ones((3, 50)), np.ones((3, 1)), np.ones((1, 5))]
)
def test_blank_data_gives_unit_atoms(signals):
    D, A = spdict.ksvd(signals, K=4, L=2, iter=3)
    assert_allclose(np.linalg.norm(D, axis=0), 1)
    assert_allclose(D @ A, signals, atol=1e-12)


def test_norms_of_the_start_do_not_matter():
    rescaled = START * np.logspace(-200, 200, 20)
    assert_allclose(*(spdict.ksvd(X, D=D, L=3, iter=3)[0] for D in (START, rescaled)), atol=1e-6)


@pytest.mark.parametrize("scale", [2.0**-70, 2.0**70])
def test_units(scale, dtype):
    plain, scaled = (spdict.ksvd((X * s).astype(dtype), K=20, L=3, iter=2)[0] for s in (1, scale))
    assert_allclose(scaled, plain, atol=1e-4)


@pytest.mark.parametrize("coding", [{"L": 3}, {"lambda1": 0.2, "coder": "lasso"}])
def test_hidden_entries_change_nothing(coding, rng):
    truth, signals = planted(0, noise=0)
    B = rng.random(signals.shape) < 0.8
    first, second = (
        spdict.ksvd(np.where(B, signals, junk), 50, mask=B, iter=30, **coding)[0]
        for junk in (np.nan, 1e6)
    )
    assert_array_equal(first, second)
    assert found(truth, first) >= 45


def test_resuming_from_the_dictionary_equals_one_run(dtype):
    signals = X.astype(dtype)
    resumed, _ = spdict.ksvd(signals, D=spdict.ksvd(signals, K=20, L=3, iter=10)[0], L=3, iter=10)
    assert_array_equal(resumed, spdict.ksvd(signals, K=20, L=3, iter=20)[0])


def test_stops_on_convergence():
    loose, usual = (
        len(spdict.ksvd(X, 20, 3, tol=tol, return_history=True)[2]["error"]) for tol in (0.1, None)
    )
    assert 5 < loose < usual < 200


def test_start_is_distinct_signals():
    D, _ = spdict.ksvd(np.tile(X[:, :30], 4), K=20, L=1, iter=0)
    cosines = unit_columns(X[:, :30]).T @ D
    assert_allclose(cosines.max(axis=0), 1)
    assert len(set(cosines.argmax(axis=0))) == 20


@pytest.mark.parametrize("scale", [2.0**-90, 1.0, 2.0**70])
def test_an_extreme_signal_is_found_in_any_units(scale, dtype):
    signals = X * scale
    signals[:, 7] *= 1e4
    with pytest.warns(UserWarning, match="hold most of its energy"):
        spdict.ksvd(signals.astype(dtype), K=20, L=3, iter=1)
