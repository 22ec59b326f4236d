import hard_problems
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_optimal, dense, gaussian, lasso_objective, slow_omp
from scipy import sparse
from scipy.linalg import hadamard
from scipy.optimize import linprog, nnls

import spdict

D, X = gaussian(10, 20), gaussian(10, 60, seed=1)
BOUNDS = {0: 0.8, 1: 0.2, 2: 0.1}


def code(x, D, **options):
    return spdict.lasso(x, D, dense=True, **options).ravel()


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("count", [200, pytest.param(1500, marks=pytest.mark.extended)])
def test_hard_problems_are_solved(count, dtype):
    for seed in range(count):
        case = hard_problems.lasso_case(seed, dtype)
        assert hard_problems.lasso_result(case).max() <= 1, (seed, case.kind, case.options)


@pytest.mark.parametrize("seed", [270, 531, 2042, 6043, 9002, 13747, 20556, 52549, 82121, 140044])
def test_the_hardest_problems_known(seed, dtype):
    assert hard_problems.lasso_result(hard_problems.lasso_case(seed, dtype)).max() <= 1


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize(("m", "p", "n"), [(100, 333, 70), (300, 150, 3), (70, 900, 2)])
def test_large_supports(m, p, n, dtype):
    atoms, signals = gaussian(m, p).astype(dtype), gaussian(m, n, seed=1).astype(dtype)
    A = spdict.lasso(signals, atoms, lambda1=0.005)
    assert A.dtype == dtype
    assert A.nnz > 60 * n
    assert_optimal(signals, atoms, A, 0.005)


def test_codes_are_canonical_csc():
    A = spdict.lasso(X, D, lambda1=0.1)
    assert type(A) is sparse.csc_matrix
    assert A.indices.dtype == A.indptr.dtype == np.int32
    assert A.has_canonical_format
    assert A.data.all()
    assert_array_equal(spdict.lasso(X, D, lambda1=0.1, dense=True), A.toarray())


def test_ties():
    assert_allclose(code([3, 3], np.eye(2), lambda1=0.5), [2.5, 2.5])
    assert_allclose(code([1, 1, 1, 1], np.eye(4), lambda1=0.1, pos=True), 0.9)
    assert_allclose(code([1, 1, 0, 0], np.eye(4), lambda1=0.1), [0.9, 0.9, 0, 0])
    assert_allclose(code(np.ones(200), np.eye(200), lambda1=0.1), 0.9)


def test_ties_of_eight_bit_patches(rng, dtype):
    atoms = np.hstack([hadamard(16) / 4, np.eye(16)]).astype(dtype)
    patches = rng.integers(0, 12, (16, 1000)).astype(dtype)
    assert_optimal(patches, atoms, spdict.lasso(patches, atoms, lambda1=1), 1)


def test_dependent_atoms_change_no_objective():
    base, signals = gaussian(12, 20), gaussian(12, 200, seed=1)
    wide = np.hstack([base, base[:, :5], -base[:, 5:8], np.zeros((12, 1))])
    plain, with_copies = (
        lasso_objective(signals, atoms, spdict.lasso(signals, atoms, lambda1=0.05), 0.05)
        for atoms in (base, wide)
    )
    assert_allclose(with_copies, plain, rtol=1e-10)


@pytest.mark.parametrize("pos", [False, True])
def test_coherent_atoms_meet_the_relative_tolerance(pos, rng, dtype):
    atoms = hard_problems.exponentials(rng, 30, 60).astype(dtype)
    mixes = rng.random((60, 200)) * (rng.random((60, 200)) < 0.05)
    signals = (atoms @ mixes + 0.01 * rng.standard_normal((30, 200))).astype(dtype)
    A = dense(spdict.lasso(signals, atoms, lambda1=1e-3, pos=pos))
    g = dense(atoms).T @ (signals - dense(atoms) @ A) / 1e-3
    breach = np.where(A != 0, abs(g - np.sign(A)), (g if pos else abs(g)) - 1)
    assert breach.max() <= (1e-6 if dtype == np.float64 else 1e-2)


def test_end_of_the_path():
    x, tall, square = X[:, 0], gaussian(10, 6), gaussian(6, 6)
    assert_allclose(code(x, tall, lambda1=0, pos=True), nnls(tall, x)[0], atol=1e-12)
    assert_allclose(code(x[:6], square, lambda1=0), np.linalg.solve(square, x[:6]))
    least_squares = np.linalg.lstsq(tall, x, rcond=None)[0]
    assert_allclose(code(x, tall, lambda1=1e-9, mode=1), least_squares)
    assert_allclose(code(x, tall, lambda1=1e3, mode=0), least_squares)
    assert_allclose(
        code(x, D, lambda1=0, lambda2=0.5), np.linalg.solve(D.T @ D + np.eye(20) / 2, D.T @ x)
    )


def test_ill_conditioned_system_is_solved(rng):
    left, right = (np.linalg.qr(rng.standard_normal((8, 8)))[0] for _ in range(2))
    atoms, x = left * np.logspace(0, -8, 8) @ right, rng.standard_normal(8)
    assert_allclose(code(x, atoms, lambda1=0), np.linalg.solve(atoms, x), rtol=1e-5)


def test_zero_error_bound_is_basis_pursuit(dtype):
    A = dense(spdict.lasso(X.astype(dtype), D.astype(dtype), lambda1=0, mode=1))
    least = [linprog(np.ones(40), A_eq=np.hstack([D, -D]), b_eq=x).fun for x in X.T]
    assert_allclose(abs(A).sum(axis=0), least, rtol=1e-4)


def test_elastic_net_uses_more_atoms_than_rows():
    assert_allclose(code([1], [[1, 0.9]], lambda1=0.1, lambda2=1), [0.3235, 0.2811], atol=1e-4)
    atoms, signals = gaussian(5, 20), gaussian(5, 30, seed=1)
    A = spdict.lasso(signals, atoms, lambda1=0.01, lambda2=1)
    assert A.getnnz(axis=0).min() > 5
    assert_optimal(signals, atoms, A, 0.01, lambda2=1)


@pytest.mark.parametrize("mode", BOUNDS)
@pytest.mark.parametrize("scale", [1e-25, 1e-12, 1e-7, 1e5, 1e12, 1e25])
def test_units_of_the_signals(mode, scale, dtype):
    expected = dense(spdict.lasso(X, D, lambda1=BOUNDS[mode], mode=mode))
    bound = BOUNDS[mode] * (scale**2 if mode == 1 else scale)
    A = spdict.lasso((X * scale).astype(dtype), D.astype(dtype), lambda1=bound, mode=mode)
    assert_allclose(dense(A) / scale, expected, atol=1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("scale", [1e-25, 1e-4, 1e25])
def test_units_of_the_atoms(scale, dtype):
    A = spdict.lasso(X.astype(dtype), (D * scale).astype(dtype), lambda1=0.1 * scale)
    assert_allclose(
        dense(A) * scale, dense(spdict.lasso(X, D, lambda1=0.1)), atol=1e3 * np.finfo(dtype).eps
    )


def test_subnormal_signals():
    assert_allclose(code([3e-310, 1e-310], np.eye(2), lambda1=2e-310), [1e-310, 0])


def test_a_code_beyond_the_range_of_its_type_is_refused():
    with pytest.raises(ValueError, match="too large"):
        spdict.lasso(np.float32([1e30]), np.float32([[1e-30]]), lambda1=0)


@pytest.mark.parametrize("option", ["cholesky", "verbose"])
def test_error_bound_is_met_exactly(option):
    assert_allclose(code([2, 1], np.eye(2), lambda1=3, mode=1, **{option: True}), [2 - 2**0.5, 0])


def test_one_lambda_a_signal():
    penalties = np.linspace(0.01, 0.5, 60)
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=penalties), penalties)


@pytest.mark.parametrize("mode", BOUNDS)
@pytest.mark.parametrize("lambda2", [0, 0.1])
def test_gram_form_equals_the_atom_form(mode, lambda2):
    atoms = D * np.logspace(-1, 1, 20)
    options = {"lambda1": BOUNDS[mode], "lambda2": lambda2, "mode": mode, "dense": True}
    A = spdict.lasso(X, Q=atoms.T @ atoms, q=atoms.T @ X, **options)
    assert_allclose(A, spdict.lasso(X, atoms, **options), atol=1e-9)


@pytest.mark.parametrize("count", [200, pytest.param(600, marks=pytest.mark.extended)])
def test_gram_form_on_hard_problems(count):
    for seed in range(count):
        case = hard_problems.lasso_case(seed, np.float64)
        if (
            case.B is None
            and case.W is None
            and case.options["lambda1"]
            and case.options["mode"] == 2
        ):
            A = spdict.lasso(case.X, Q=case.D.T @ case.D, q=case.D.T @ case.X, **case.options)
            assert_optimal(case.X, case.D, A, **case.options)


@pytest.mark.parametrize("L", [0, 1, 3, 7])
def test_atom_limit_stops_at_a_breakpoint(L):
    A = dense(spdict.lasso(X, D, lambda1=1e-3, L=L))
    g = abs(D.T @ (X - D @ A))
    assert_array_equal((A != 0).sum(axis=0), L)
    assert_allclose(np.where(A == 0, g, 0).max(axis=0), g.max(axis=0))
    assert_optimal(X, D, A, g.max(axis=0))


@pytest.mark.parametrize("count", [200, pytest.param(600, marks=pytest.mark.extended)])
def test_atom_limit_on_hard_problems(count, dtype):
    for seed in range(count):
        case = hard_problems.lasso_case(seed, dtype)
        L, lambda1 = 1 + seed % 5, case.options["lambda1"]
        A = spdict.lasso(case.X, case.D, lambda1=lambda1, L=L)
        assert A.getnnz(axis=0).max() <= L
        # A solution for some lambda solves mode 0 for its own l1 norm.
        assert_optimal(case.X, case.D, A, abs(dense(A)).sum(axis=0), mode=0)


@pytest.mark.parametrize("mode", BOUNDS)
def test_refit_keeps_the_support(mode):
    options = {"lambda1": BOUNDS[mode], "mode": mode, "lambda2": 0.05, "dense": True}
    support, A = spdict.lasso(X, D, **options) != 0, spdict.lasso(X, D, ols=True, **options)
    assert_array_equal(A != 0, support)
    assert_allclose((D.T @ (X - D @ A) - 0.05 * A)[support], 0, atol=1e-12)


def test_positive_refit_is_non_negative_least_squares():
    support = dense(spdict.lasso(X, D, lambda1=0.02, pos=True)) != 0
    A = dense(spdict.lasso(X, D, lambda1=0.02, pos=True, ols=True))
    for x, chosen, a in zip(X.T, support.T, A.T, strict=True):
        assert_allclose(a[chosen], nnls(D[:, chosen], x)[0], atol=1e-9)


def test_path_runs_through_exact_breakpoints():
    A, path = spdict.lasso(X, D, lambda1=0.01, return_reg_path=True)
    last = np.flatnonzero(path.any(axis=0))[-1]
    points = path[:, : last + 1]
    levels = abs(D.T @ (X[:, :1] - D @ points)).max(axis=0)
    assert path.shape == (20, 80)
    assert not path[:, 0].any()
    assert np.all(np.diff(levels) < 0)
    assert_allclose(path[:, last], dense(A)[:, 0])
    middles, between = (points[:, 1:] + points[:, :-1]) / 2, (levels[1:] + levels[:-1]) / 2
    assert_optimal(np.tile(X[:, :1], last), D, middles, between)


def test_path_length_limits_every_signal():
    A, path = spdict.lasso(X, D, lambda1=0.01, max_length_path=3, return_reg_path=True)
    assert path.shape == (20, 3)
    assert_array_equal(A.getnnz(axis=0), 2)
    assert_allclose(path[:, 2], dense(A)[:, 0])


@pytest.mark.parametrize("mode", BOUNDS)
def test_mask_is_the_lasso_on_the_observed_rows(mode, rng):
    B = rng.random(X.shape) < 0.7
    B[:, 0] = False
    A = spdict.lassoMask(np.where(B, X, np.nan), D, B, lambda1=BOUNDS[mode], mode=mode, dense=True)
    assert not A[:, 0].any()
    assert_array_equal(
        A,
        spdict.lassoMask(
            np.where(B, X, 1e6), D, B * 1.0, lambda1=BOUNDS[mode], mode=mode, dense=True
        ),
    )
    for x, seen, a in zip(X.T[1:], B.T[1:], A.T[1:], strict=True):
        bound = BOUNDS[mode] * (seen.mean() if mode else 1)
        assert_allclose(a, code(x[seen], D[seen], lambda1=bound, mode=mode), atol=1e-9)


def test_masked_exact_fit_has_no_more_atoms_than_observed_rows(rng):
    B = rng.random(X.shape) < 0.6
    assert np.all(spdict.lassoMask(X, D, B, lambda1=0).getnnz(axis=0) <= B.sum(axis=0))


def test_zero_weight_is_a_free_coefficient(rng):
    W = rng.uniform(0.5, 2, (20, 60))
    W[3] = 0
    A = spdict.lassoWeighted(X, D, W, lambda1=0.1)
    assert dense(A)[3].all()
    assert_optimal(X, D, A, 0.1, W=W)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("p", [1, 2, 5, 8])
@pytest.mark.parametrize("options", [{}, {"pos": True}, {"lambda2": 0.1}], ids=str)
@pytest.mark.parametrize("mode", [0, 1, 2])
def test_a_handful_of_atoms(p, options, mode, rng, dtype):
    """These are guessed a vector at a time, unless L asks for the homotopy."""
    X = (gaussian(9, 203) * 10 ** rng.uniform(-9, 9, 203)).astype(dtype)
    D = ((gaussian(9, p, seed=1) + 0.5) * rng.uniform(0.1, 10, p)).astype(dtype)
    sizes = np.linalg.norm(X, axis=0) ** (2 if mode == 1 else 1)
    lambda1, options = sizes * rng.choice([0, 0.01, 0.3, 0.8], 203), options | {"mode": mode}
    A = spdict.lasso(X, D, lambda1=lambda1, **options)
    assert_optimal(X, D, A, lambda1, **options)
    assert_array_equal(A.indices, spdict.lasso(X, D, lambda1=lambda1, L=p, **options).indices)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("n", [1, 30])
def test_active_sets_beyond_the_first_cache(n, dtype):
    """This is where the speculative columns are used."""
    X, D = gaussian(80, n).astype(dtype), gaussian(80, 1100, seed=1).astype(dtype)
    assert_optimal(X, D, spdict.lasso(X, D, lambda1=0.02), 0.02)
    expected = np.transpose([slow_omp(x, dense(D), L=30, rule="classical") for x in dense(X).T])
    assert_allclose(spdict.omp(X, D, L=30, rule="classical", dense=True), expected, atol=1e-4)


def test_the_path_of_a_wide_problem_is_not_padded():
    atoms, x = gaussian(5, 20_000), np.arange(5.0)
    A, path = spdict.lasso(x, atoms, lambda1=0.1, return_reg_path=True, dense=True)
    assert path.shape[1] < 100
    assert_allclose(path[:, -1:], A)
    padded = spdict.lasso(x, atoms, lambda1=0.1, return_reg_path=True, max_length_path=100)[1]
    assert_allclose(padded, np.pad(path, ((0, 0), (0, 100 - path.shape[1]))))
