"""The coders that scan quantised atoms, against NumPy and against the coders with a Gram matrix."""

import numpy as np
import pytest
from scipy import sparse

import spdict
from spdict import _kernels
from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import SolverDictionary
from spdict._base.constants.coding import LassoMode, Rule
from spdict._coding import scan_costs, scanning
from spdict._coding.coders import Lasso, Omp

RULES = list(Rule)
KINDS = ["gaussian", "norms", "offset", "outliers", "units", "repeats", "near_ties"]


def problem(kind, dtype, m=45, p=700, n=14):
    """The sizes are no multiples of a vector, of a panel or of a tile."""
    rng = np.random.default_rng(0)
    X, D = rng.standard_normal((m, n)), rng.standard_normal((m, p))
    if kind == "norms":
        X, D = X * 10 ** rng.uniform(-9, 9, n), D * 10 ** rng.uniform(-3, 3, p)
    elif kind == "offset":
        X, D = X + 8, D + 8
    elif kind == "outliers":
        for A in X, D:
            A[[3, 20]] *= [[30], [10]]
    elif kind == "units":
        units = 10 ** rng.uniform(-1, 1, (m, 1))
        X, D = X * units, D * units
    elif kind == "repeats":
        D[:, ::5], D[:, p // 2 :] = 0, D[:, : p // 2]
        D[:, p // 2 :: 5] = 0
    elif kind == "near_ties":  # 8 bits cannot tell the atoms of a family apart
        D = np.repeat(D[:, : p // 20], 20, axis=1) + 0.01 * D
    return np.asfortranarray(X, dtype), np.asfortranarray(D, dtype)


def scanned(X, D, coder, threads=1, start=None):
    inputs, dictionary = Inputs(X), SolverDictionary(D)
    if isinstance(coder, Lasso):
        return scanning.scan_lasso(inputs, dictionary, coder, threads)
    return scanning.scan_pursuit(inputs, dictionary, coder, threads, start, allows_gram=False)


def with_gram(X, D, coder):
    return cpu.encode(Inputs(X), SolverDictionary(D, is_reused=True), coder, 1).codes


def errors(X, D, codes):
    return ((X - D.astype(float) @ codes.to_array()) ** 2).sum(axis=0)


def slow_pursuit(x, D, size, rule):
    """Return the support. Of equal atoms, the first wins."""
    norms = np.linalg.norm(D.astype(float), axis=0)
    atoms = D / np.where(norms > 0, norms, 1)
    outside, residual, support = atoms.copy(), x.astype(float), []
    for _ in range(size):
        energies = (outside**2).sum(axis=0) if rule == Rule.FORWARD_SELECTION else 1
        scores = (residual @ atoms) ** 2 / np.maximum(energies, 1e-12)
        support.append(np.argmax(scores > scores.max() * (1 - 1e-12)))
        q = outside[:, support[-1]] / np.linalg.norm(outside[:, support[-1]])
        outside -= np.outer(q, q @ outside)
        residual -= q * (q @ residual)
    return sorted(support)


def assert_least_squares(X, D, codes):
    A = codes.to_array().toarray()
    for x, a in zip(X.T, A.T, strict=True):
        used = D[:, a != 0].astype(float)
        basis = np.linalg.qr(used)[0]
        distance = np.linalg.norm(used @ a[a != 0] - basis @ (basis.T @ x))
        assert distance <= 300 * np.finfo(D.dtype).eps * np.linalg.norm(x.astype(float))


def assert_same(a, b):
    for left, right in zip(a, b, strict=True):
        np.testing.assert_array_equal(left, right)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", KINDS)
def test_pursuit_chooses_the_atoms_of_the_definition(kind, rule, dtype):
    X, D = problem(kind, dtype, n=7)
    size = 3 if kind == "near_ties" else 6
    result = scanned(X, D, Omp(size, rule=rule))
    assert result.fallbacks == 0
    assert result.codes.rows.tolist() == [j for x in X.T for j in slow_pursuit(x, D, size, rule)]
    assert_least_squares(X, D, result.codes)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "limits",
    [
        {"max_atoms": 30},
        {"max_error": 4.0},
        {"lambda1": 0.4},
        {"max_atoms": np.arange(14.0), "max_error": np.linspace(30, 0, 14)},
        {"max_atoms": 9, "lambda1": np.linspace(0, 8, 14)},
    ],
)
def test_pursuit_agrees_with_the_gram_matrix(limits, rule, positive):
    X, D = problem("gaussian", np.float64)
    X[:, 5] = 0
    coder = Omp(**limits, rule=rule, positive=positive)
    result, expected = scanned(X, D, coder), with_gram(X, D, coder)
    assert result.fallbacks == 0
    assert_same(result.codes[1:], expected[1:])
    np.testing.assert_allclose(result.codes.values, expected.values, rtol=1e-7)


@pytest.mark.parametrize("rule", RULES)
def test_atoms_leave_a_non_negative_code(rule):
    X, D = (abs(A) ** 3 for A in problem("gaussian", np.float64, n=40))
    coder = Omp(45, rule=rule, positive=True)
    result, expected = scanned(X, D, coder), with_gram(X, D, coder)
    assert result.fallbacks < 4
    assert result.codes.values.min() > 0
    assert_same(result.codes[1:], expected[1:])


@pytest.mark.parametrize("approximate", [False, True])
def test_pursuit_stops_at_an_exact_fit(approximate, dtype):
    D = problem("gaussian", dtype, m=200)[1]
    A = np.zeros((700, 3), dtype)
    A[[5, 300, 699], 0], A[64, 1] = [1, -2, 3], 1
    codes = scanned(D @ A, D, Omp(20, approximate=approximate)).codes
    assert codes.sizes.tolist() == [3, 1, 0]
    np.testing.assert_allclose(codes.to_array().toarray(), A, atol=1e-5)


@pytest.mark.parametrize("approximate", [False, True])
def test_ill_conditioned_codes_are_left_to_double_precision(approximate):
    X, D = (A + np.float32(300) for A in problem("gaussian", np.float32))
    result = scanned(X, D, Omp(6, approximate=approximate))
    assert result.fallbacks == result.repairs == 14
    assert_same(result.codes, with_gram(X, D, Omp(6)))


@pytest.mark.parametrize("norm", [0, 1e-25, 1e25])
def test_atoms_out_of_range_are_left_to_the_general_coders(norm):
    X, D = problem("gaussian", np.float32, p=12000, n=4)
    D *= np.float32(norm)
    assert not SolverDictionary(D).quantised(1).is_in_range
    for A in spdict.omp(X, D, L=3), spdict.lasso(X, D, lambda1=15 * norm + 1e-30):
        assert (A.nnz > 0) == (norm > 0)
        assert np.all(errors(X, D, Codes.of(A)) <= errors(X, D, Codes.of(0 * A)))


def lasso_coders(X, D):
    top = abs(D.T.astype(float) @ X).max(axis=0)
    energies, scale = (X.astype(float) ** 2).sum(axis=0), float((D.astype(float) ** 2).sum(0).max())
    return [
        Lasso(0.1 * top),
        Lasso(0.3 * top, 0.05 * scale, positive=True),
        Lasso(0.3 * energies, mode=LassoMode.ERROR_BOUND),
        Lasso(0.8 * top / scale, 0.01 * scale, mode=LassoMode.L1_BOUND),
    ]


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("kind", KINDS)
def test_lasso_is_optimal_for_all_atoms(kind, dtype):
    X, D = problem(kind, dtype, n=7)
    tolerance = 1e-2 if dtype == np.float32 else 1e-6
    for coder in lasso_coders(X, D):
        result = scanned(X, D, coder)
        A = result.codes.to_array().toarray().astype(float)
        gradient = D.T @ (X - D @ A) - coder.lambda2 * A
        level = (gradient if coder.positive else abs(gradient)).max(axis=0)
        used = A != 0
        assert result.fallbacks == 0
        np.testing.assert_allclose((gradient / level)[used], np.sign(A[used]), atol=tolerance)
        reached = {
            LassoMode.PENALTY: np.maximum(level, coder.lambda1 * ~used.any(axis=0)),
            LassoMode.ERROR_BOUND: errors(X, D, result.codes),
            LassoMode.L1_BOUND: abs(A).sum(axis=0),
        }
        np.testing.assert_allclose(reached[coder.mode], coder.lambda1, rtol=tolerance)


def test_lasso_leaves_dense_codes_and_loose_bounds_to_the_general_coder():
    X, D = problem("gaussian", np.float64, n=2)
    for coder in Lasso(0.01, 50.0), Lasso(1e3, mode=LassoMode.L1_BOUND):
        result = scanned(X, D, coder)
        assert result.fallbacks == 2
        expected = with_gram(X, D, coder).to_array().toarray()
        np.testing.assert_allclose(result.codes.to_array().toarray(), expected, atol=1e-7)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_approximate_codes_are_nearly_as_good(rule, positive, dtype):
    X, D = problem("gaussian", dtype, m=250, p=1000, n=13)
    coder = Omp(14, rule=rule, positive=positive)
    result = scanned(X, D, coder._replace(approximate=True))
    assert result.fallbacks == 0
    assert np.all(result.codes.sizes == 14)
    assert (result.codes.values.min() > 0) == positive
    assert_least_squares(X, D, result.codes)
    exact = with_gram(X, D, coder)
    assert not np.array_equal(result.codes.rows, exact.rows)
    assert errors(X, D, result.codes).mean() < 1.04 * errors(X, D, exact).mean()


@pytest.mark.usefixtures("each_variant")
def test_approximate_forward_selection_sees_past_outlying_features(dtype):
    X, D = problem("outliers", dtype, m=120, p=1500, n=20)
    result = scanned(X, D, Omp(8, approximate=True))
    classical = with_gram(X, D, Omp(8, rule=Rule.CLASSICAL_OMP))
    assert result.fallbacks == 0
    assert errors(X, D, result.codes).mean() < errors(X, D, classical).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_approximate_codes_keep_their_limits(kind, dtype):
    X, D = problem(kind, dtype)
    energies, sizes = (X.astype(float) ** 2).sum(axis=0), np.arange(14.0)
    coder = Omp(approximate=True)
    codes = scanned(X, D, coder._replace(max_atoms=sizes)).codes
    np.testing.assert_array_equal(codes.sizes, sizes)
    for start in None, codes:
        bounded = scanned(X, D, coder._replace(max_error=0.4 * energies), start=start).codes
        assert np.all(errors(X, D, bounded) <= 0.4 * energies)
        priced = coder._replace(lambda1=0.02 * energies)
        found = scanned(X, D, priced, start=start).codes
        assert np.all(priced.objective(found, errors(X, D, found)) < energies / 2)


@pytest.mark.parametrize("positive", [False, True])
def test_a_warm_start_improves_on_its_codes_without_a_gram_matrix(positive, dtype, rng):
    X, D = problem("gaussian", dtype, m=250, p=1000, n=30)
    coder = Omp(24, positive=positive, approximate=True)
    exact = with_gram(X, D, coder)
    moved = np.asfortranarray(D + 0.03 * rng.standard_normal(D.shape), dtype)
    moved[:, exact.rows[0]], moved[:, exact.rows[1]] = 0, moved[:, exact.rows[2]]
    dictionary = SolverDictionary(moved, is_reused=True)
    warm = coder.encode(X, dictionary, 1, start=exact).codes
    assert [key[1] for key in dictionary.cache] == ["quantised"]
    assert np.all(warm.sizes <= 24)
    assert (warm.values.min() > 0) == positive
    assert_least_squares(X, moved, warm)
    assert errors(X, moved, warm).mean() < errors(X, moved, exact).mean()
    assert (warm.to_array() * exact.to_array()).nnz > 0.7 * len(exact.rows)


def test_a_start_may_be_empty_or_too_long_but_must_fit():
    X, D = problem("gaussian", np.float64)
    coder, dictionary = Omp(5, approximate=True), SolverDictionary(D)
    empty, full = Codes.of(sparse.csc_array((700, 14))), Codes.of(sparse.csc_array(D.T @ X))
    assert_same(coder.encode(X, dictionary, 1, start=empty).codes, scanned(X, D, coder).codes)
    assert np.all(coder.encode(X, dictionary, 1, start=full).codes.sizes == 5)
    with pytest.raises(ValueError, match="shape of the result"):
        coder.encode(X[:, 1:], dictionary, 1, start=empty)
    with pytest.raises(ValueError, match="only the approximate"):
        Omp(5).encode(X, dictionary, 1, start=empty)


@pytest.mark.parametrize("coder", [Omp(7), Omp(max_error=9.0, approximate=True), Lasso(8.0)])
def test_codes_depend_on_neither_threads_nor_neighbours_nor_instructions(coder, monkeypatch):
    X, D = problem("gaussian", np.float64, n=100)
    codes = scanned(X, D, coder).codes
    assert_same(scanned(np.ascontiguousarray(X), D, coder, threads=5).codes, codes)
    assert_same(scanned(X[:, 57:58], D, coder).codes, Codes.of(codes.to_array()[:, 57:58]))
    for name in _kernels.runtime.instruction_sets():
        monkeypatch.setattr(_kernels, "instruction_set", name)
        assert_same(scanned(X, D, coder).codes[1:], codes[1:])


@pytest.fixture
def fast_integers(monkeypatch):
    """Choose routes as on a processor with AVX-512 VNNI, whichever one runs the tests."""
    costs = scan_costs.SCANNING
    monkeypatch.setattr(scan_costs, "SCANNING", dict.fromkeys(costs, min(costs.values())))


@pytest.mark.usefixtures("fast_integers")
def test_public_calls_scan_a_dictionary_that_is_too_large_for_a_gram_matrix(dtype):
    X, D = problem("gaussian", dtype, m=24, p=17000, n=13)
    prepared = spdict.Dictionary(D)
    A = spdict.omp(X, prepared, L=3)
    assert A.dtype == dtype
    assert A.indices[:3].tolist() == slow_pursuit(X[:, 0], D, 3, Rule.FORWARD_SELECTION)
    np.testing.assert_array_equal(spdict.omp(X, D, L=3, dense=True), A.toarray())
    np.testing.assert_array_equal(spdict.omp(sparse.csc_array(X), prepared, L=3).data, A.data)
    A = spdict.lasso(X, prepared, lambda1=9.0, dense=True)
    np.testing.assert_allclose(abs(D.T @ (X - D @ A)).max(axis=0), 9, rtol=1e-2)
    assert [key[1] for key in prepared._forms[D.dtype].cache] == ["quantised"]
    assert spdict.omp(X[:, :0], prepared, L=3).shape == (17000, 0)


@pytest.mark.usefixtures("fast_integers")
def test_approximate_is_exact_where_it_would_not_gain():
    X, D = problem("gaussian", np.float32, m=200, p=4000, n=6)
    exact = spdict.omp(X, D, L=30)
    assert (spdict.omp(X, D, L=30, approximate=True) != exact).nnz > 0
    A, path = spdict.omp(X, D, L=30, approximate=True, return_reg_path=True)
    assert (exact != A).nnz == 0
    np.testing.assert_allclose(path[:, 29], A.toarray()[:, 0], atol=1e-4)
    small = D[:, :300]
    assert (spdict.omp(X, small, L=30, approximate=True) != spdict.omp(X, small, L=30)).nnz == 0
    with pytest.raises((TypeError, ValueError), match="approximate"):
        spdict.omp(X, D, L=3, approximate="yes")


@pytest.mark.usefixtures("fast_integers")
def test_the_costs_choose_scans_for_many_atoms_or_few_signals():
    def scans(p, n):
        atoms, signals = (np.broadcast_to(np.float32(0), (384, k)) for k in (p, n))
        call = Inputs(signals), SolverDictionary(atoms)
        pursuit = scan_costs.scanned_pursuit(*call, Omp(32))
        return pursuit is not None, scan_costs.lasso_pays(*call, Lasso(0.1))

    assert scans(512, 50) == scans(2048, 10**5) == (False, False)
    assert scans(4096, 50) == scans(16384, 500) == scans(24000, 10**5) == (True, True)


@pytest.mark.parametrize("function", [spdict.omp, spdict.lasso])
def test_errors_name_the_column(function):
    X, D = problem("gaussian", np.float32, m=24, p=17000, n=24)
    X[3, 18] = np.nan  # the lasso tries this signal first
    with pytest.raises(ValueError, match="X has NaN or infinity in column 18"):
        function(X, D, lambda1=9.0)
    D[0, 266] = np.inf  # this atom is in the sample for the common directions
    with pytest.raises(ValueError, match="D has NaN or infinity in column 266"):
        function(X[:, :12], D, lambda1=9.0)


def test_an_error_in_a_fallback_names_the_column_of_the_call():
    X, D = problem("gaussian", np.float32)
    D += np.float32(300)
    X[:, :9], X[:, 9] = 0, 1e30 * X[:, 9]
    with pytest.raises(ValueError, match="column 9 of X is too large"):
        scanned(X, D * np.float32(1e-15), Omp(6))
