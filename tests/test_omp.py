import hard_problems
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense, gaussian, slow_omp
from scipy import optimize

import spdict

D, X = gaussian(10, 21), gaussian(10, 25, seed=1)
rules = pytest.mark.parametrize("rule", ["forward", "classical"])


def code(x, D, **options):
    return spdict.omp(x, D, dense=True, **options).ravel()


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("count", [200, pytest.param(1500, marks=pytest.mark.extended)])
def test_hard_problems_are_solved(count, dtype):
    for seed in range(count):
        case = hard_problems.omp_case(seed, dtype)
        assert hard_problems.omp_result(case).max() <= 1, (seed, case.kind, case.options)


@rules
@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize(
    "limits", [{"L": 4}, {"eps": 0.1}, {"lambda1": 0.02}, {"L": 3, "eps": 0.3}]
)
def test_against_brute_force(rule, limits, dtype):
    atoms = D * np.logspace(-3, 3, 21)
    A = spdict.omp(X.astype(dtype), atoms.astype(dtype), rule=rule, **limits)
    expected = np.transpose([slow_omp(x, D, rule=rule, **limits) for x in X.T])
    assert A.dtype == dtype
    assert A.has_canonical_format
    assert_allclose(
        dense(A) * np.logspace(-3, 3, 21)[:, None], expected, atol=1e3 * np.finfo(dtype).eps
    )


@rules
def test_coherent_atoms_against_brute_force(rule, rng):
    atoms, x = hard_problems.exponentials(rng, 30, 12), rng.standard_normal(30)
    assert_allclose(code(x, atoms, L=7, rule=rule), slow_omp(x, atoms, L=7, rule=rule), rtol=1e-6)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.extended
def test_long_codes_match_scikit_learn(dtype):
    from sklearn.linear_model import orthogonal_mp

    atoms, signals = gaussian(150, 301), gaussian(150, 6, seed=1)
    A = spdict.omp(signals.astype(dtype), atoms.astype(dtype), L=70, rule="classical", dense=True)
    assert_allclose(
        A, orthogonal_mp(atoms, signals, n_nonzero_coefs=70), atol=1e3 * np.finfo(dtype).eps
    )


def test_the_two_rules_differ():
    atoms, x = np.transpose([[1, 0, 0], [0.8, 0.6, 0], [0, 0, 1]]), [3, 0.7, 0.5]
    assert_allclose(code(x, atoms, L=2), [2.0667, 1.1667, 0], atol=1e-4)
    assert_allclose(code(x, atoms, L=2, rule="classical"), [3, 0, 0.5])


@rules
def test_atoms_of_any_norm(rule):
    assert_allclose(code([1, 0.5, 2], np.diag([1, 10, 0.1]), L=3, rule=rule), [1, 0.05, 20])
    assert_allclose(code([1, 0], 2 * np.eye(2), L=1, rule=rule), [0.5, 0])


def test_the_first_limit_met_ends_the_search():
    x = [3, 2, 1, 0.5]
    assert_allclose(code(x, np.eye(4), L=2, eps=0.01), [3, 2, 0, 0])
    assert_allclose(code(x, np.eye(4), eps=1.25), [3, 2, 0, 0])
    assert_allclose(code(x, np.eye(4), lambda1=0.5), [3, 2, 0, 0])
    assert_allclose(code(x, np.eye(4), L=2.9), [3, 2, 0, 0])
    assert_allclose(code(x, np.eye(4), L=99), x)
    assert_allclose(code(x, np.eye(4), L=np.inf), x)
    assert not code(x, np.eye(4), L=2, eps=100).any()
    assert not code(x, np.eye(4), L=0).any()


@rules
@pytest.mark.usefixtures("each_variant")
def test_ties_go_to_the_lowest_index(rule, dtype):
    assert_array_equal(
        np.flatnonzero(code(np.ones(70, dtype), np.eye(70, dtype=dtype), L=40, rule=rule)),
        range(40),
    )


@rules
def test_exact_fit_ends_the_search(rule, dtype):
    base = gaussian(30, 12)
    atoms = np.hstack([base, base[:, :4]]).astype(dtype)
    signals = np.transpose([2 * atoms[:, 0], 0 * atoms[:, 0], atoms[:, 1] - atoms[:, 7]])
    assert_array_equal(spdict.omp(signals, atoms, L=6, rule=rule).getnnz(axis=0), [1, 0, 2])


@rules
def test_duplicate_atoms_are_passed_over(rule):
    assert_allclose(code([2, 1], [[1, 1, 0], [0, 0, 1]], L=2, rule=rule), [2, 0, 1])


def test_error_bound_far_below_the_signal_in_float32(rng):
    atoms = spdict.overcomplete_dct(4, 36).astype(np.float32)
    signals = (1000 + rng.standard_normal((16, 500))).astype(np.float32)
    errors = ((signals - dense(atoms) @ dense(spdict.omp(signals, atoms, eps=4))) ** 2).sum(axis=0)
    assert errors.max() <= 4.01
    assert np.median(errors) > 2


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("L", np.arange(25) % 6),
        ("eps", np.linspace(0.01, 1, 25)),
        ("lambda1", np.linspace(0.001, 0.2, 25)),
    ],
)
def test_one_limit_a_signal(name, values):
    expected = np.transpose(
        [code(x, D, **{name: value}) for x, value in zip(X.T, values, strict=True)]
    )
    for form in (list(values), values[None], values[:, None]):
        assert_allclose(dense(spdict.omp(X, D, **{name: form})), expected, atol=1e-12)


@rules
def test_path_holds_the_shorter_codes(rule):
    _, path = spdict.omp(X, D, L=4, rule=rule, return_reg_path=True)
    assert path.shape == (21, 10)
    assert not path[:, 4:].any()
    for k in range(4):
        assert_allclose(path[:, k], code(X[:, 0], D, L=k + 1, rule=rule), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-25, 1e-10, 1e8, 1e25])
def test_units(scale, dtype):
    A = spdict.omp((X * scale).astype(dtype), D.astype(dtype), eps=0.1 * scale**2)
    assert_allclose(
        dense(A) / scale, dense(spdict.omp(X, D, eps=0.1)), atol=1e3 * np.finfo(dtype).eps
    )


@rules
def test_mask_is_omp_on_the_observed_rows(rule, rng):
    B = rng.random(X.shape) < 0.8
    A = spdict.ompMask(np.where(B, X, np.nan), D, B, L=3, eps=0.2, rule=rule, dense=True)
    for x, seen, a in zip(X.T, B.T, A.T, strict=True):
        assert_allclose(
            a, slow_omp(x[seen], D[seen], L=3, eps=0.2 * seen.mean(), rule=rule), atol=1e-9
        )
    assert_allclose(dense(spdict.ompMask([1, 1, 9, 9], np.full(4, 0.5), [1, 1, 0, 0], L=1)), [[2]])


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("norm", [1, 8])
def test_many_atoms_whether_read_in_place_or_scaled(norm, dtype):
    atoms, signals = gaussian(170, 811), gaussian(170, 13, seed=1)
    A = spdict.omp(signals.astype(dtype), (norm * atoms).astype(dtype), L=24, rule="classical")
    expected = np.transpose([slow_omp(x, atoms, L=24, rule="classical") for x in signals.T[::6]])
    assert_allclose(norm * dense(A)[:, ::6], expected, atol=1e3 * np.finfo(dtype).eps)


def slow_positive_omp(x, D, L=np.inf, eps=0.0, lambda1=0.0, rule="forward"):
    """Each step adds an atom of positive correlation, and refits by non-negative least squares."""
    code = np.zeros(D.shape[1])
    while np.count_nonzero(code) < L and np.sum((x - D @ code) ** 2) > eps:
        support, correlations = np.flatnonzero(code), D.T @ (x - D @ code)
        basis = np.linalg.qr(D[:, support])[0]
        outside = np.sum((D - basis @ (basis.T @ D)) ** 2, axis=0) + 1e-30
        energies = outside if rule == "forward" else np.sum(D**2, axis=0)
        scores = np.where((correlations > 1e-10) & (code == 0), correlations**2 / energies, 0)
        best = scores.argmax()
        if scores[best] == 0 or correlations[best] ** 2 / outside[best] <= 2 * lambda1:
            break
        chosen = [*support, best]
        code[chosen] = optimize.nnls(D[:, chosen], x)[0]
    return code


@rules
@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("limits", [{"L": 6}, {"L": 99}, {"eps": 0.03}, {"lambda1": 1e-3}])
def test_non_negative_codes_against_a_slow_version(rule, limits, dtype, rng):
    atoms = rng.random((16, 37)) ** 2 * np.geomspace(0.1, 10, 37)  # coherent, so that atoms leave
    signals = rng.random((16, 12)) - 0.1
    expected = np.transpose([slow_positive_omp(x, atoms, rule=rule, **limits) for x in signals.T])
    signals, atoms = signals.astype(dtype), atoms.astype(dtype)
    tolerance = 1e3 * np.finfo(dtype).eps
    A = spdict.omp(signals, atoms, rule=rule, pos=True, **limits)
    assert A.data.min() > 0
    assert_allclose(dense(A), expected, atol=tolerance)
    for x, a in zip(signals.T, expected.T, strict=True):  # a path is computed in double precision
        path = spdict.omp(x, atoms, rule=rule, pos=True, return_reg_path=True, **limits)[1]
        assert_allclose(path[:, path.any(axis=0)][:, -1], a, atol=tolerance)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("count", [100, pytest.param(1500, marks=pytest.mark.extended)])
def test_hard_problems_with_non_negative_codes(count, dtype):
    for seed in range(count):
        case = hard_problems.omp_case(seed, dtype)
        case.options["pos"] = True
        assert hard_problems.omp_result(case).max() <= 1, (seed, case.kind, case.options)


@pytest.mark.parametrize("rule", ["forward", "classical"])
@pytest.mark.parametrize("shape", [(3, 2), (12, 37), (40, 128)])
def test_signals_in_lanes_get_the_codes_that_they_get_alone(rule, shape, dtype, rng):
    """The signals of one vector differ in size and in their limits, so they end at any step."""
    D = (rng.standard_normal(shape) * rng.lognormal(0, 2, shape[1])).astype(dtype)
    X = (rng.standard_normal((shape[0], 43)) * 10.0 ** rng.integers(-15, 15, 43)).astype(dtype)
    X[:, 5], X[:, 6] = 0, D[:, 1]
    energies = np.square(X, dtype=float).sum(axis=0)
    eps, prices = energies * rng.choice([0, 0.3, 2], 43), energies * rng.choice([0, 0.03], 43)
    options = {"L": 7, "rule": rule, "dense": True}
    together = spdict.omp(X, D, eps=eps, lambda1=prices, **options)
    for code, x, bound, price in zip(together.T, X.T, eps, prices, strict=True):
        alone = spdict.omp(x, D, eps=bound, lambda1=price, **options)[:, 0]
        assert_allclose(code, alone, rtol=np.finfo(dtype).eps ** 0.4)
