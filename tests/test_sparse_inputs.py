"""Sparse D and sparse X give the results of their dense forms, at the cost of their non-zeros."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import spdict
from spdict._backend.dictionary import SparseDictionary
from spdict._coding import calls


def random_sparse(m, n, per_column, seed, positive=False):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(n * per_column)
    places = rng.integers(m, size=len(values)), np.repeat(np.arange(n), per_column)
    return sparse.csc_array((abs(values) if positive else values, places), shape=(m, n))


def problem(p, n, dtype, m=400):
    """Atoms of very different norms, one of them zero. The first signal is zero."""
    norms = np.random.default_rng(0).choice([1 / 50, 1, 30], p) * (np.arange(p) != 5)
    D = sparse.csc_array(random_sparse(m, p, 12, 1) @ sparse.diags_array(norms))
    X = random_sparse(m, n, 30, 2) @ sparse.diags_array(1.0 * (np.arange(n) > 0))
    return sparse.csc_array(X).astype(dtype), D.astype(dtype)


def mask_for(X):
    return np.random.default_rng(3).random(X.shape) < 0.7


def code_shape(X, D):
    return D.shape[1], X.shape[1]


CODERS = {
    "lasso": lambda X, D, **k: spdict.lasso(X, D, lambda1=15.0, **k),
    "elastic net": lambda X, D, **k: spdict.lasso(X, D, lambda1=15.0, lambda2=9, pos=True, **k),
    "l1 bound": lambda X, D, **k: spdict.lasso(X, D, lambda1=0.05, mode=0, **k),
    "error bound": lambda X, D, **k: spdict.lasso(X, D, lambda1=20.0, mode=1, **k),
    "ols": lambda X, D, **k: spdict.lasso(X, D, lambda1=25.0, ols=True, **k),
    "lassoMask": lambda X, D, **k: spdict.lassoMask(X, D, mask_for(X), lambda1=15.0, **k),
    "lassoWeighted": lambda X, D, **k: spdict.lassoWeighted(
        X, D, np.full(code_shape(X, D), 2, D.dtype), lambda1=8.0, **k
    ),
    "omp": lambda X, D, **k: spdict.omp(X, D, L=12, **k),
    "omp path": lambda X, D, **k: spdict.omp(X[:, 1:], D, L=6, return_reg_path=True, **k)[1],
    "ompMask": lambda X, D, **k: spdict.ompMask(X, D, mask_for(X), L=8, **k),
    "somp": lambda X, D, **k: spdict.somp(X, D, [0, 2], L=9, **k),
    "l1L2BCD": lambda X, D, **k: spdict.l1L2BCD(
        X, D, np.zeros(code_shape(X, D), D.dtype), [0, 2], 30.0, itermax=2000, tol=1e-5, **k
    ),
}
OTHER_CODERS = {
    "cd": lambda X, D: spdict.cd(X, D, sparse.csc_array(code_shape(X, D)), lambda1=15.0),
    "lasso_path": lambda X, D: spdict.lasso_path(X, D, [60.0, 15.0])[1],
    "decompSimplex": spdict.decompSimplex,
}


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("p", "n"), [(100, 40), (100, 3), (900, 6)])  # with a Gram matrix or not
@pytest.mark.parametrize("name", CODERS)
def test_coders_give_the_dense_result(name, p, n, dtype):
    X, D = problem(p, n, dtype)
    assert isinstance(calls.with_atoms(X, D).dictionary, SparseDictionary)
    expected = D @ dense(CODERS[name](X.toarray(), D.toarray()))
    assert abs(expected).max() > 0.1
    for signals, atoms in [(X, D), (X.toarray(), D), (X, D.toarray()), (X, spdict.Dictionary(D))]:
        codes = dense(CODERS[name](signals, atoms))
        assert codes.dtype == dtype
        tolerance = 2e-3 if dtype == np.float32 or name == "l1L2BCD" else 1e-9
        np.testing.assert_allclose(D @ codes, expected, atol=tolerance)


@pytest.mark.parametrize("name", ["lasso", "omp", "somp"])
def test_codes_do_not_depend_on_the_threads(name):
    X, D = problem(300, 200, np.float32)
    one, two = (dense(CODERS[name](X, D, numThreads=threads)) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize(
    ("of_signals", "of_atoms"), [(1e-170, 1e-160), (1e170, 1e200), (1, 1e-200)]
)
def test_extreme_scales(of_signals, of_atoms):
    X, D = problem(100, 20, float)
    codes = spdict.omp(X * of_signals, D * of_atoms, L=5).toarray() * (of_atoms / of_signals)
    np.testing.assert_allclose(codes, spdict.omp(X, D, L=5).toarray(), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_tied_and_duplicate_atoms_are_solved(dtype):
    """Counts have many ties, so some codes are finished in double precision."""
    D = random_sparse(300, 150, 3, 0) != 0
    D = sparse.hstack([D, D[:, :50], D[:, :50] + D[:, 50:100], sparse.eye_array(300)]).astype(dtype)
    X = (random_sparse(300, 30, 20, 1) != 0).astype(dtype)
    A = spdict.lasso(X, D, lambda1=0.25).toarray()
    gradient = D.T @ (X.toarray() - D @ A)
    assert abs(gradient).max() <= 0.25 * 1.001
    np.testing.assert_allclose(gradient[A != 0], 0.25 * np.sign(A[A != 0]), rtol=1e-3)


@pytest.mark.parametrize("distance", [1, 1e-3, 1e-6, 0])
def test_unpenalised_float32_codes_give_the_fit_of_float64(distance):
    X, D = topics(np.float32), topics()[:, :20].toarray()
    D[:, 10:] = D[:, :10] + distance * D[:, 10:]
    D = D.astype(np.float32)
    A = spdict.lasso(X, D, lambda1=0, pos=True)
    expected = spdict.lasso(X.toarray().astype(float), D.astype(float), lambda1=0, pos=True)
    assert A.dtype == np.float32
    np.testing.assert_allclose(D @ A, D @ expected, atol=1e-4)
    np.testing.assert_array_equal(spdict.lasso(X, D, lambda1=0, pos=True, dense=True), dense(A))


def test_ridge_regression():
    X, D = problem(100, 5, float)
    expected = np.linalg.solve(dense(D.T @ D) + 2 * np.eye(100), dense(D.T @ X))
    for signals, atoms in [(X, D), (X, D.toarray()), (X.toarray(), D)]:
        codes = spdict.lasso(signals, atoms, lambda1=0, lambda2=2, dense=True)
        np.testing.assert_allclose(codes, expected, atol=1e-10)


def test_dictionary_keeps_a_sparse_copy():
    _, D = problem(100, 1, float)
    expected, kept = D.toarray(), spdict.Dictionary(D)
    D.data[:] = 0
    for dictionary in kept, pickle.loads(pickle.dumps(kept)), spdict.Dictionary(kept):
        assert sparse.issparse(dictionary.atoms)
        np.testing.assert_array_equal(dictionary, expected)
        np.testing.assert_array_equal(dictionary @ sparse.eye_array(100), expected)
    with pytest.raises(ValueError, match="read-only"):
        kept.atoms.data[0] = 1


def test_sparse_atoms_are_checked():
    X, D = problem(100, 2, float)
    with pytest.raises(ValueError, match=r"try D\.T"):
        spdict.omp(X, D.T, L=1)
    D.data[0] = np.nan
    with pytest.raises(ValueError, match="D has NaN"):
        spdict.omp(X, D, L=1)


@pytest.mark.parametrize("form", [sparse.csc_array, spdict.Dictionary])
@pytest.mark.parametrize(
    "name",
    ["lasso", "lassoMask", "lassoWeighted", "omp", "ompMask", "somp", "l1L2BCD", *OTHER_CODERS],
)
def test_a_huge_sparse_dictionary_is_never_dense(name, form):
    D = random_sparse(50_000, 50_000, 4, 0) * 10  # 20 GB as an array
    X, atoms, coder = D[:, :3] + D[:, 3:6], form(D), (CODERS | OTHER_CODERS)[name]
    assert peak_bytes(lambda: coder(X, atoms)) < 20e6
    assert (D @ dense(coder(X, atoms)) * X).sum() > 0.4 * (X * X).sum()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("signal_form", [dense, sparse.csr_array])
@pytest.mark.parametrize("form", [sparse.csc_matrix, spdict.Dictionary])
def test_gradients_are_those_of_dense_input(form, signal_form, dtype):
    X, D = problem(900, 6, dtype, m=2000)
    A = spdict.lasso(X, D, lambda1=5.0, lambda2=1.0)
    slopes = np.random.default_rng(0).standard_normal(A.shape).astype(dtype)
    expected = spdict.lasso_grad(dense(X), dense(D), dense(A), slopes, lambda2=1.0)
    found = spdict.lasso_grad(signal_form(X), form(D), A, signal_form(slopes), lambda2=1.0)
    for ours, wanted in zip(found, expected, strict=True):
        assert ours.dtype == dtype
        assert abs(ours - wanted).max() < 1e3 * np.finfo(dtype).eps * abs(wanted).max()
    assert not any(M.any() for M in spdict.lasso_grad(signal_form(X), form(D), 0 * A, A))
    peak = peak_bytes(lambda: spdict.lasso_grad(signal_form(X), form(D), A, A))
    assert peak < 1.5 * expected[1].nbytes  # there is no dense copy of D


def topics(dtype=float, m=500, n=400):
    """Non-negative mixtures of two out of eight sparse atoms, with sparse noise."""
    X = random_sparse(m, 8, 15, 0, True) @ random_sparse(8, n, 2, 1, True)
    return sparse.csc_array(X + random_sparse(m, n, 3, 2, True) / 10).astype(dtype)


def in_batches(X):
    return (X[:, first : first + 150] for first in range(0, X.shape[1], 150))


def objectives(learner, X, *arguments, **options):
    """Return the atoms, with the history of the objective as one more row."""
    states = []
    learner(X, *arguments, callback=states.append, **options)
    return np.append(states[-1].D, states[-1].history["objective"])


ONLINE = {"K": 8, "iter": 6, "batchsize": 100}
LASSO = ONLINE | {"lambda1": 0.3, "verbose": False}
LEARNERS = {
    "trainDL": lambda X, **k: objectives(spdict.trainDL, X, **LASSO, **k),
    "stream": lambda X, **k: objectives(spdict.trainDL, in_batches(X), **LASSO, **k),
    "batch": lambda X, **k: objectives(spdict.trainDL, X, batch=True, **LASSO, **k),
    "whiten": lambda X, **k: objectives(spdict.trainDL, X, whiten=True, **LASSO, **k),
    "mask": lambda X, **k: objectives(spdict.nmf, X, mask=mask_for(X), **ONLINE, **k),
    "nmf": lambda X, **k: objectives(spdict.nmf, X, **ONLINE, **k),
    "ksvd": lambda X, **k: objectives(spdict.ksvd, X, 8, 2, iter=12, **k),
    "inexact": lambda X, **k: objectives(spdict.ksvd, X, 8, 2, iter=3, exact=False, **k),
    "ksvd lasso": lambda X, **k: objectives(
        spdict.ksvd, X, 8, lambda1=0.3, coder="lasso", iter=3, **k
    ),
    "archetypes": lambda X, **k: objectives(spdict.archetypalAnalysis, X, p=5, stepsAS=1, **k),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", LEARNERS)
def test_learners_give_the_dense_result(name, dtype):
    X = topics(dtype)
    result = LEARNERS[name](X, numThreads=1)
    tolerance = 1e-7 if dtype == np.float64 else 2e-3
    np.testing.assert_allclose(result, LEARNERS[name](X.toarray()), tolerance, tolerance)
    np.testing.assert_array_equal(result, LEARNERS[name](X, numThreads=2))


def ratings(dtype=float):
    """A matrix of low rank. Some observed entries are zero, and some hidden ones are not."""
    rng = np.random.default_rng(0)
    mask = rng.random((300, 250)) < 0.08
    mask[:, 2] = mask[4] = False
    X = (rng.random((300, 3)) @ rng.random((3, 250))) * (rng.random(mask.shape) < 0.9)
    X[:, 7] *= 30
    X *= mask | (rng.random(mask.shape) < 0.01)
    stored = sparse.csc_array(mask | (X > 0))
    stored.data = mask.T[stored.T.toarray()]  # so that it stores some False entries too
    return sparse.csc_array(X.astype(dtype)), stored


MASKED_CODERS = {
    "lasso": lambda X, D, B, **k: spdict.lassoMask(X, D, B, lambda1=1.0, **k),
    "elastic net": lambda X, D, B, **k: spdict.lassoMask(X, D, B, lambda1=0.1, lambda2=1, **k),
    "error bound": lambda X, D, B, **k: spdict.lassoMask(X, D, B, lambda1=90.0, mode=1, **k),
    "omp": lambda X, D, B, **k: spdict.ompMask(X, D, B, L=np.arange(250) % 5, dense=True, **k),
    "omp path": lambda X, D, B, **k: spdict.ompMask(X, D, B, L=3, return_reg_path=True, **k)[1],
}


@pytest.mark.parametrize("name", MASKED_CODERS)
@pytest.mark.parametrize("form", ["matrix", "sparse", "separable"])
def test_a_sparse_mask_gives_the_codes_of_a_dense_one(name, form, dtype, rng):
    (X, B), coder = ratings(dtype), MASKED_CODERS[name]
    D = {
        "matrix": (rng.standard_normal((300, 13)) * rng.lognormal(0, 1, 13)).astype(dtype),
        "sparse": random_sparse(300, 120, 25, 0).astype(dtype),
        "separable": spdict.Kronecker(
            *rng.standard_normal((1, 15, 4), dtype), rng.random((20, 5), dtype)
        ),
    }[form]
    expected = dense(coder(X.toarray(), D, B.toarray()))
    for signals in X, np.where(B.toarray(), X.toarray(), np.nan):
        codes = dense(coder(signals, D, B, numThreads=1))
        assert abs(codes - expected).max() <= np.finfo(dtype).eps ** 0.5 * abs(expected).max()
        np.testing.assert_array_equal(codes, dense(coder(signals, D, B, numThreads=2)))
    with pytest.raises(ValueError, match="X has NaN or infinity"):
        coder(np.full(X.shape, np.nan), D, B)


MASKED_LEARNERS = {
    name: LEARNERS[name]
    for name in ["trainDL", "batch", "whiten", "nmf", "ksvd", "inexact", "ksvd lasso"]
} | {"minibatches": lambda X, **k: objectives(spdict.ksvd, X, 8, 2, iter=9, batchsize=150, **k)}


@pytest.mark.filterwarnings("ignore:a few signals in X")
@pytest.mark.parametrize("name", MASKED_LEARNERS)
def test_a_sparse_mask_gives_the_atoms_of_a_dense_one(name):
    (X, B), learner = ratings(), MASKED_LEARNERS[name]
    result = learner(X, mask=B, numThreads=1)
    np.testing.assert_allclose(result, learner(X.toarray(), mask=B.toarray()), 1e-6, 1e-6)
    np.testing.assert_array_equal(result, learner(X, mask=B, numThreads=2))


@pytest.mark.parametrize("draw", ["standard_normal", "exponential"])
def test_ksvd_completes_a_matrix_from_three_percent_of_its_entries(draw, rng):
    whole = getattr(rng, draw)(size=(1200, 3)) @ getattr(rng, draw)(size=(3, 1500))
    seen = rng.random(whole.shape) < 0.03
    D, A = spdict.ksvd(sparse.csc_array(whole * seen), 3, 3, mask=sparse.csc_array(seen), iter=25)
    assert np.mean(np.square(whole - D @ A)) < 1e-3 * whole.var()


@pytest.mark.parametrize("name", ["trainDL", "ksvd"])
def test_an_outlier_behind_an_offset_is_limited(name):
    X = topics().tolil()
    X[0], X[7, 3] = 50, 3000
    with pytest.warns(UserWarning, match="hold most of its energy"):
        result, expected = (LEARNERS[name](form) for form in (X.tocsr(), X.toarray()))
    np.testing.assert_allclose(result, expected, 1e-5, 1e-5)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_simplex_codes_are_those_of_dense_input(offset):
    X = sparse.vstack([topics(), np.full((1, 400), offset)], format="csc")
    X, Z = X[:, :300], X[:, 300:]
    for vertices in Z, Z.toarray(), Z.toarray() + 1e4:
        expected = spdict.decompSimplex(X.toarray(), dense(vertices)).toarray()
        np.testing.assert_allclose(spdict.decompSimplex(X, vertices).toarray(), expected, atol=1e-7)


def test_a_sparse_run_resumes_to_the_same_bits(tmp_path):
    X, options = topics(), {"K": 8, "L": 2, "checkpoint": tmp_path / "run"}
    spdict.ksvd(X, iter=2, **options)
    expected = spdict.ksvd(X, 8, 2, iter=4)[0]
    np.testing.assert_array_equal(spdict.ksvd(X, iter=4, **options)[0], expected)


@pytest.mark.parametrize(
    ("copies", "call"),
    [
        (7, lambda X: spdict.nmf(X, K=10, iter=4)),
        (9, lambda X: spdict.trainDL(iter([X]), K=10, lambda1=0.1, iter=2, verbose=False)),
        (7, lambda X: spdict.ksvd(X, 10, 2, iter=1)),
        (9, lambda X: spdict.archetypalAnalysis(X[:, :400], p=10, stepsFISTA=0, stepsAS=1)),
        (2, lambda X: spdict.lasso(X, np.ones((X.shape[0], 10), order="F"), lambda1=0.1)),
    ],
)
def test_memory_is_a_few_dictionaries(copies, call):
    X = random_sparse(40_000, 2000, 5, 0, True)  # one dense minibatch would be 51 dictionaries
    assert peak_bytes(lambda: call(X)) < copies * 40_000 * 10 * 8


@pytest.mark.parametrize(
    "call",
    [
        lambda X: spdict.ompMask(X, np.ones((X.shape[0], 10)), X > 0, L=2),
        lambda X: spdict.nmf(X, K=10, iter=2, mask=X > 0, return_lasso=True),
        lambda X: spdict.ksvd(X, 10, 2, iter=1, mask=X > 0),
    ],
)
def test_a_sparse_mask_is_never_dense(call):
    X = random_sparse(10_000, 50_000, 5, 0, True)
    assert peak_bytes(lambda: call(X)) < 0.4 * np.prod(X.shape)  # in bytes


@pytest.mark.extended
def test_estimators():
    from spdict.estimators import KSVD, OnlineDictionaryLearning, SparseCoder

    X, D = problem(100, 200, float)
    for coder in SparseCoder(D.T, lambda1=5), SparseCoder(spdict.Dictionary(D), lambda1=5):
        expected = SparseCoder(D.T.toarray(), lambda1=5).fit(X.T.toarray())
        codes = coder.fit_transform(X.T)
        np.testing.assert_allclose(codes, expected.transform(X.T.toarray()), atol=1e-10)
        np.testing.assert_allclose(coder.inverse_transform(codes), codes @ D.T, atol=1e-10)
        for samples in X.T, X.T.toarray():
            assert coder.score(samples) == pytest.approx(expected.score(X.T.toarray()))
    X = random_sparse(40_000, 2000, 5, 0, True).T
    online = OnlineDictionaryLearning(10, lambda1=0.1)
    for fit in online.partial_fit, KSVD(10, L=2, max_iter=1).fit:
        assert peak_bytes(lambda fit=fit: fit(X).score(X)) < 40e6
    assert online.score(X[:100]) == pytest.approx(online.score(X[:100].toarray()))
