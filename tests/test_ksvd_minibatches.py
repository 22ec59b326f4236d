import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_optimal, dense, gaussian, unit_columns
from test_ksvd import found, planted
from test_sparse_inputs import peak_bytes

import spdict
from spdict._backend.codes import Codes
from spdict._learning.fit import Problem
from spdict._learning.ksvd import minibatch, supports, updates

TRUTH, X = planted(0)


def pieces(signals, width):
    return [signals[:, first : first + width] for first in range(0, signals.shape[1], width)]


def error(signals, D, L):
    return np.sum((signals - D @ spdict.omp(signals, D, L=L)) ** 2)


@pytest.fixture
def scanning(monkeypatch):
    """Treat a small dictionary as a large one."""
    monkeypatch.setattr(minibatch, "FEWEST_ATOMS_TO_SCAN", 1)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("scale", [1.0, 1e-12])
def test_inertia_is_one_more_signal_for_each_atom(exact, scale, rng):
    start, signals = gaussian(13, 6), scale * np.asfortranarray(gaussian(13, 40, seed=1))
    codes, inertias = spdict.omp(signals, start, L=2), scale**2 * rng.random(6)
    D, A = start.copy(), dense(codes)
    for j in range(6):
        using = A[j] != 0
        E = (signals - D @ A + np.outer(D[:, j], A[j]))[:, using]
        extended = np.c_[E, inertias[j] ** 0.5 * D[:, j]]
        step = extended @ np.append(A[j, using], inertias[j] ** 0.5)
        atom = np.linalg.svd(extended)[0][:, 0] if exact else step
        D[:, j] = atom / np.linalg.norm(atom) * np.sign(atom @ D[:, j])
        A[j, using] = D[:, j] @ E
    problem = Problem(signals, minibatch.Omp(2))
    fit = updates.refit(problem, start, Codes.of(codes), np.arange(6), exact, 1, inertias)
    assert_allclose(fit.atoms, D, atol=1e-6)
    assert_allclose(dense(fit.codes.to_csc()), A, atol=1e-6 * scale)


def test_it_converges_to_the_known_atoms(dtype):
    D, A, history = spdict.ksvd(X.astype(dtype), 50, 3, batchsize=500, return_history=True)
    assert D.dtype == A.dtype == dtype
    assert found(TRUTH, D) >= 49
    assert len(history["probe_objective"]) < 100
    assert history["atoms"][0] <= 2 < history["atoms"][-1] == 3
    assert_allclose(np.linalg.norm(D, axis=0), 1, 1e-5)
    assert_allclose(dense(A), spdict.omp(X.astype(dtype), D, L=3, dense=True), atol=1e-4)


def test_a_stream_is_cut_into_minibatches_and_has_no_codes():
    (D, A, history), (other, _, _) = (
        spdict.ksvd(iter(pieces(X, width)), 20, 3, batchsize=400, return_history=True)
        for width in (70, 1500)
    )
    assert A is None
    assert len(history["error"]) == 4
    assert_array_equal(D, other)
    assert spdict.ksvd(X, 20, 3, iter=1, compute_codes=False)[1] is None


@pytest.mark.parametrize("coding", [{"eps": 0.1}, {"lambda1": 0.2, "coder": "lasso"}])
def test_other_problems(coding):
    D, A = spdict.ksvd(X, 50, batchsize=500, iter=60, **coding)
    if "eps" in coding:
        assert A.nnz < spdict.ksvd(X, 50, iter=20, **coding)[1].nnz
        assert np.sum((X - D @ A) ** 2, axis=0).max() <= 0.1
    else:
        assert found(TRUTH, D) >= 45
        assert_optimal(X, D, A, 0.2)


def test_hidden_entries_change_nothing(rng):
    B = rng.random(X.shape) < 0.8
    first, second = (
        spdict.ksvd(np.where(B, X, junk), 50, 3, mask=B, batchsize=500, iter=30)[0]
        for junk in (np.nan, 1e6)
    )
    assert_array_equal(first, second)
    assert error(X, first, 3) < error(X, spdict.ksvd(X, 50, 3, mask=B, iter=10)[0], 3)


def test_a_given_dictionary_is_refined_and_fixed_atoms_stay():
    D, _ = spdict.ksvd(X, D=TRUTH, L=3, fixed=5, batchsize=100, iter=3)
    assert_array_equal((D == TRUTH).all(axis=0), np.arange(50) < 5)
    assert found(TRUTH, D) == 50
    rough = unit_columns(TRUTH + 0.3 * gaussian(20, 50, seed=1))
    assert (
        error(X, spdict.ksvd(X, D=rough, L=3, batchsize=100, iter=30)[0], 3)
        < error(X, rough, 3) / 2
    )


def test_dead_atoms_are_revived():
    signals = np.vstack([X, np.zeros((10, 1500))])
    start = np.hstack([signals[:, :40], np.eye(30, 10, -20)])  # no signal can use the last ten
    _, A = spdict.ksvd(signals, D=start, L=3, batchsize=500, iter=6, split=False)
    assert A.getnnz(axis=1).all()


@pytest.mark.usefixtures("scanning")
@pytest.mark.parametrize("form", ["matrix", "list", "iterator"])
def test_a_resumed_run_has_the_same_bits(form, tmp_path):
    def run(**options):
        signals = {"matrix": X, "list": pieces(X, 70), "iterator": iter(pieces(X, 70))}[form]
        return spdict.ksvd(signals, 20, 3, batchsize=100 if form == "iterator" else 400, **options)[
            0
        ]

    run(iter=6, checkpoint=tmp_path / "run", numThreads=2)
    resumed = run(iter=12, checkpoint=tmp_path / "run", numThreads=1)
    assert_array_equal(resumed, run(iter=12))
    assert_array_equal(resumed, spdict.load(tmp_path / "run")["D"])
    with pytest.raises(ValueError, match="batchsize was given then"):
        spdict.ksvd(X, 20, 3, checkpoint=tmp_path / "run")


def test_supports_are_recalled_in_any_order(rng):
    signals, stored = np.asfortranarray(X[:, :200]), {}
    old, new = spdict.omp(signals[:, :150], TRUTH, L=4), spdict.omp(signals[:, :50], TRUTH, eps=0.5)
    for number, codes in enumerate([old, new]):
        hashes = supports.hashes_of(signals[:, : codes.shape[1]])
        stored |= supports.table_of(number, hashes, Codes.of(codes))
    order = rng.permutation(200)
    recalled = supports.recalled(stored, supports.hashes_of(signals[:, order]), TRUTH)
    expected = np.hstack([dense(new), dense(old)[:, 50:], np.zeros((50, 50))])[:, order] != 0
    assert_array_equal(dense(recalled.with_values(recalled.values + 1).to_csc()), expected)


@pytest.mark.usefixtures("scanning")
@pytest.mark.parametrize("signals", [X, pieces(X, 70)], ids=["matrix", "list"])
def test_the_second_pass_starts_from_the_first(signals, monkeypatch):
    warm, encode = [], minibatch.quick_codes

    def spy(problem, dictionary, threads, start):
        warm.append(np.count_nonzero(start.sizes))
        return encode(problem, dictionary, threads, start)

    monkeypatch.setattr(minibatch, "quick_codes", spy)
    spdict.ksvd(signals, 20, 3, batchsize=400, iter=7)
    assert warm == [0, 0, 0, 100, 400, 400, 400]


def test_a_large_dictionary_needs_no_square_matrix():
    signals, K = gaussian(8, 6000).astype(np.float32), 4096
    options = {"batchsize": 1000, "iter": 2, "compute_codes": False}
    assert peak_bytes(lambda: spdict.ksvd(signals, K, 3, **options)) < K**2


@pytest.mark.parametrize("options", [{}, {"fixed": 1}, {"batchsize": 500}])
def test_a_large_mean_costs_one_atom(options):
    D, A = spdict.ksvd(X + 50, 51, 4, **options)
    assert np.sum((X + 50 - D @ A) ** 2) < 2 * error(X, TRUTH, 3)  # a stuck run has 7 times as much


def test_positive_atoms_are_not_traded_for_their_mean(rng):
    truth = unit_columns(gaussian(20, 50) ** 2)
    signals = truth @ (rng.random((50, 1500)) * (rng.random((50, 1500)).argsort(axis=0) < 3))
    assert spdict.ksvd(signals, 50, 3, iter=0)[0].min() >= 0


def test_errors():
    with pytest.raises(ValueError, match="single numbers"):
        spdict.ksvd(X, 20, np.full(1500, 2), batchsize=100)
    with pytest.raises(ValueError, match="batchsize"):
        spdict.ksvd(X, 20, 2, batchsize=0)
    with pytest.raises(ValueError, match="mask needs X as an array"):
        spdict.ksvd([X], 20, 2, mask=X > 0)
    with pytest.raises(ValueError, match="every code is zero"):
        spdict.ksvd([X], 20, eps=1e6)


@pytest.mark.extended
def test_the_estimator():
    from spdict.estimators import KSVD

    options = {"L": 3, "batch_size": 500}
    assert found(TRUTH, KSVD(50, **options).fit(X.T).components_.T) >= 49
    learner, samples = KSVD(50, **options), X.T.astype(np.float16)
    for _ in range(50):
        learner.partial_fit(samples)
    assert (learner.n_iter_, learner.transform(samples).dtype) == (150, np.float32)
    assert found(TRUTH, learner.components_.T) >= 47
    start = KSVD(50, L=3, max_iter=3).fit(X.T)
    assert start.score(X.T) < start.partial_fit(X.T).score(X.T)
