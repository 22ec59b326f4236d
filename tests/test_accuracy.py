"""Float32 gives the fit of float64, and no extreme value spoils the rest of a code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_optimal, dense, gaussian, unit_columns
from scipy.optimize import nnls

import spdict
from spdict._backend import ridge
from spdict._backend.dictionary import SolverDictionary
from spdict._coding.coders import Lasso, Omp

RNG = np.random.default_rng(0)
ATOMS = gaussian(32, 20)
SIGNALS = ATOMS @ ((RNG.random((20, 20)) < 0.2) * (1 + RNG.random((20, 20))))
SIGNALS += 0.01 * RNG.standard_normal(SIGNALS.shape)
WITH_UNIT_VECTOR = np.hstack([ATOMS, np.eye(32, 1)])


def decays(p, n=150):
    """Mixtures of decaying exponentials, which are very coherent atoms."""
    rng = np.random.default_rng(p)
    D = unit_columns(np.exp(-np.arange(1, 33)[:, None] / np.geomspace(1, 200, p)))
    X = D @ (rng.random((p, n)) < 0.03) + D[:, [p // 2]] + 0.002 * rng.standard_normal((32, n))
    return X.astype(np.float32), D.astype(np.float32)


def fit_distance(X, D, A, B):
    return (np.linalg.norm(D @ (dense(A) - dense(B)), axis=0) / np.linalg.norm(X, axis=0)).max()


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("p", [6, 8, 20, 120])
def test_float32_nnls_on_coherent_atoms(p):
    X, D = decays(p)
    best = np.array([nnls(dense(D), x, maxiter=10**4)[0] for x in dense(X).T]).T
    assert fit_distance(X, D, spdict.lasso(X, D, lambda1=0, pos=True), best) < 2e-5


CODERS = {
    "tiny penalty": lambda X, D: spdict.lasso(X, D, lambda1=1e-7, pos=True),
    "small penalty": lambda X, D: spdict.lasso(X, D, lambda1=1e-3),
    "loose l1 bound": lambda X, D: spdict.lasso(X, D, lambda1=100, mode=0, pos=True),
    "tight l1 bound": lambda X, D: spdict.lasso(X, D, lambda1=1, mode=0),
    "error out of reach": lambda X, D: spdict.lasso(X, D, lambda1=1e-8, mode=1, pos=True),
    "error bound": lambda X, D: spdict.lasso(X, D, lambda1=1e-3, mode=1, pos=True),
    "ols": lambda X, D: spdict.lasso(X, D, lambda1=1e-6, pos=True, ols=True),
    "mask": lambda X, D: spdict.lassoMask(
        X, D, np.indices(X.shape)[0] % 5 != 4, lambda1=0, pos=True
    ),
    "weights": lambda X, D: spdict.lassoWeighted(
        X, D, np.eye(D.shape[1], X.shape[1], dtype=X.dtype), lambda1=1e-3, pos=True
    ),
}


@pytest.mark.parametrize("name", CODERS)
@pytest.mark.parametrize("p", [6, 60])
def test_float32_gives_the_fit_of_float64(name, p):
    X, D = decays(p)
    A = CODERS[name](X, D)
    assert A.dtype == np.float32
    assert fit_distance(X, D, A, CODERS[name](dense(X), dense(D))) < 5e-5


def test_float32_does_not_fit_the_rounding_of_an_exact_mixture():
    D = gaussian(64, 40).astype(np.float32)
    assert spdict.lasso(D[:, :3].sum(axis=1), D, lambda1=0, pos=True).nnz == 3


@pytest.mark.parametrize("height", [1e5, 1e8])
@pytest.mark.parametrize(
    ("coder", "options"),
    [
        (spdict.lasso, {"lambda1": 0.1}),
        (spdict.lasso, {"lambda1": 0}),
        (spdict.lasso, {"lambda1": 0, "pos": True}),
        (spdict.lasso, {"lambda1": 0, "L": 4}),
        (spdict.lasso, {"lambda1": 0.1, "mode": 1}),
        (spdict.omp, {"L": 5}),
        (spdict.omp, {"eps": 0.1}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_huge_entry_leaves_the_rest_of_the_code(coder, options, height, dtype):
    X = SIGNALS.copy()
    X[0] = 100
    expected = dense(coder(X, WITH_UNIT_VECTOR, **options))
    X[0] = height
    A = dense(coder(X.astype(dtype), WITH_UNIT_VECTOR.astype(dtype), **options))
    assert_allclose(A[:-1], expected[:-1], atol=2e-5)


@pytest.mark.parametrize("height", [1e3, 1e5, 1e10])
@pytest.mark.parametrize(
    "coder",
    [
        lambda X, D: spdict.somp(X, D, [0], L=8),
        lambda X, D: spdict.somp(X, D, [0], L=20, eps=2),
        lambda X, D: spdict.l1L2BCD(X, D, np.zeros((21, 20), X.dtype), [0], lambda1=0.3, tol=1e-5),
    ],
    ids=["somp", "somp to an error", "l1L2BCD"],
)
def test_a_huge_signal_leaves_the_rest_of_its_group(coder, height, dtype):
    X = SIGNALS.copy()
    X[:, 0] = 1e3 * WITH_UNIT_VECTOR[:, -1]
    expected = dense(coder(X, WITH_UNIT_VECTOR))
    X[0, 0] = height
    A = coder(X.astype(dtype), WITH_UNIT_VECTOR.astype(dtype))
    assert A.dtype == dtype
    assert_allclose(dense(A)[:, 1:], expected[:, 1:], atol=2e-3)


@pytest.mark.parametrize("norm", [1e-20, 1e20])
@pytest.mark.parametrize(
    "coder",
    [
        lambda X, D: spdict.lasso(X, D, lambda1=0, L=4),
        lambda X, D: spdict.lasso(X, D, lambda1=2, mode=0),
        lambda X, D: spdict.l1L2BCD(X, D, np.zeros((21, 20), X.dtype), [0], lambda1=0.3, mode=1),
    ],
    ids=["L", "l1 bound", "l1L2BCD"],
)
def test_an_extreme_atom_leaves_the_other_coefficients(coder, norm, dtype):
    D = WITH_UNIT_VECTOR * ([1] * 20 + [norm**0.2])
    expected = dense(coder(SIGNALS, D))
    D[0, -1] = norm
    A = dense(coder(SIGNALS.astype(dtype), D.astype(dtype)))
    assert_allclose(A[:-1], expected[:-1], atol=1e-2)


@pytest.mark.parametrize("distance", [1e5, 1e10, 1e30])
@pytest.mark.parametrize("count", [2, 20])
def test_a_far_vertex_of_no_use_changes_nothing(distance, count):
    Z, X = np.pad(ATOMS[:, :count], ((0, 1), (0, 1))), np.pad(SIGNALS / 4, ((0, 1), (0, 0)))
    Z[-1, -1], X[-1] = distance, -1
    A = dense(spdict.decompSimplex(X, Z))
    assert_allclose(A[:-1], dense(spdict.decompSimplex(X, Z[:, :-1])), atol=1e-9)


@pytest.mark.parametrize("spread", [1e-3, 1e-8, 1e-15])
def test_a_tight_cluster_of_most_vertices_does_not_set_the_scale(spread, rng):
    Z, X = rng.standard_normal((6, 12)), rng.standard_normal((6, 30))
    Z[:, :8] = Z[:, :1] + spread * Z[:, :8]
    X[:, ::3] = Z[:, :1] + spread * X[:, ::3]
    A = dense(spdict.decompSimplex(X, Z))
    gradient = Z.T @ (X - Z @ A)
    assert_allclose(A.sum(axis=0), 1)
    assert_allclose(gradient.max(axis=0), (gradient * A).sum(axis=0), atol=1e-6)


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("copies", [1, 5])  # many signals are covered by one bound
def test_a_wrong_ridge_code_is_not_returned(monkeypatch, copies, as_array, dtype):
    solve = ridge.scipy.linalg.solve_triangular
    monkeypatch.setattr(ridge.scipy.linalg, "solve_triangular", lambda *a: 1.001 * solve(*a))
    X, D = np.tile(SIGNALS[:, :8], copies).astype(dtype), ATOMS.astype(dtype)
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=0, lambda2=0.1, dense=as_array), 0, lambda2=0.1)


@pytest.mark.parametrize("coder", [Lasso(0.1, mode=8), Lasso(0.1, mode=-1), Omp(2, rule=7)])
def test_the_kernels_refuse_an_unknown_method(coder):
    with pytest.raises(ValueError, match="is not a"):
        coder.encode(SIGNALS, SolverDictionary(np.asfortranarray(ATOMS)), 1)
