import signal

import hard_problems
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense, gaussian
from processes import run_python
from scipy.optimize import linprog

import spdict

U = np.hstack(
    [
        np.random.default_rng(0).standard_normal((13, 12)),
        np.random.default_rng(1).integers(-2, 3, (13, 12)),
    ]
)
DIFFERENCES = np.diff(np.eye(13), axis=0)
# mode: the weights of |v|_1, TV and |v|^2 / 2, for lambda1, lambda2, lambda3 = 0.4, 0.3, 0.2
TERMS = {
    1: (1, 0, 0),
    2: (0.4, 0, 2),
    3: (1, 0, 0.4),
    5: (0.4, 0.3, 0.2),
    6: (0.4, 0.3, 0.2),
    7: (0.4, 0, 1.2),
}


def value(V, l1, tv, l2):
    return (
        l1 * abs(V).sum(axis=0)
        + tv * abs(DIFFERENCES @ V).sum(axis=0)
        + l2 / 2 * (V**2).sum(axis=0)
    )


def multiplier(u, v, l1, tv, l2, pos):
    """A t for which u - v is t times a subgradient at v, found by linear programming."""
    operator = np.vstack([l1 * np.eye(13), tv * DIFFERENCES])
    kinks = abs(operator @ v) < 1e-12
    slope = operator[~kinks].T @ np.sign(operator[~kinks] @ v) + l2 * v
    free, floors = operator[kinks].T, -np.eye(13)[:, (v == 0) & pos]
    count = free.shape[1]
    within = np.hstack(
        [
            -np.ones((2 * count, 1)),
            np.vstack([np.eye(count), -np.eye(count)]),
            np.zeros((2 * count, floors.shape[1])),
        ]
    )
    bounds = [(0, None)] + [(None, None)] * count + [(0, None)] * floors.shape[1]
    result = linprog(
        np.eye(len(bounds))[0],
        within,
        np.zeros(2 * count),
        np.column_stack([slope, free, floors]),
        u - v,
        bounds,
    )
    assert result.success
    return result.x[0]


@pytest.mark.parametrize("pos", [False, True])
@pytest.mark.parametrize("mode", TERMS)
def test_optimality_conditions(mode, pos):
    V = spdict.sparseProject(U, 0.5, mode, 0.4, 0.3, 0.2, pos)
    multipliers = np.array(
        [multiplier(u, v, *TERMS[mode], pos) for u, v in zip(U.T, V.T, strict=True)]
    )
    assert V.min() >= 0 or not pos
    if mode == 5:
        assert_allclose(multipliers[V.any(axis=0)], 1)
    else:
        assert_allclose(value(V, *TERMS[mode]), 0.5)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("mode", [1, 2, 3, 6, 7])
def test_feasible_points_stay(mode, dtype):
    assert_array_equal(
        spdict.sparseProject(U.astype(dtype), 1e3, mode, 0.4, 0.3, 0.2), U.astype(dtype)
    )
    assert not spdict.sparseProject(U, 0, mode, 0.4, 0.3, 0.2).any()


def test_penalty_within_a_ball():
    soft = np.sign(U) * np.maximum(abs(U) - 0.4, 0)
    assert_allclose(
        spdict.sparseProject(U, 4, 4, 0.4), soft / np.maximum(np.linalg.norm(soft, axis=0) / 2, 1)
    )


def test_fused_ball_with_one_term():
    assert_allclose(spdict.sparseProject(U, 0.5, 6, lambda1=2), spdict.sparseProject(U, 0.25))
    assert_allclose(
        spdict.sparseProject(U, 0, 6, lambda2=1), np.tile(U.mean(axis=0), (13, 1)), atol=1e-12
    )
    assert_allclose(value(spdict.sparseProject(U, 2, 6, lambda2=1), 0, 1, 0), 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"mode": 8}, "mode"), ({"thrs": -1}, "thrs"), ({"U": U * np.nan}, "U has NaN")],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        spdict.sparseProject(**{"U": U} | options)


@pytest.mark.extended
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_stops_the_projection_of_one_huge_column():
    """A call that ignored the signal would raise too, but only after doing all of its work."""
    script = """
        import signal, time, numpy as np, spdict
        u = np.random.default_rng(0).standard_normal(3_000_000)
        def cpu_time(alarm):
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, alarm)
            try:
                spdict.sparseProject(u, 1e-3, 6, lambda2=1, numThreads=1)
            except KeyboardInterrupt:
                print("interrupted")
            return time.process_time() - start
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        whole = cpu_time(0)
        print(cpu_time(whole / 10) / whole)
    """
    outcome, fraction_done = run_python(script).split()
    assert outcome == "interrupted"
    assert float(fraction_done) < 0.6


def test_simplex_codes_on_hard_problems(dtype):
    for seed in range(700):
        case = hard_problems.omp_case(seed, dtype)
        A, X, Z = dense(spdict.decompSimplex(case.X, case.D)), dense(case.X), dense(case.D)
        g, radius = Z.T @ (X - Z @ A), np.linalg.norm(Z, axis=0).max()
        assert A.min() >= 0
        assert_allclose(A.sum(axis=0), 1, rtol=1e-6)
        gap = g.max(axis=0) - (g * A).sum(axis=0)
        assert np.all(gap <= 3e-6 * radius * (radius + np.linalg.norm(X, axis=0))), seed


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"randominit": True},
        {"robust": True, "epsilon": 0.5},
        {"Z0": np.zeros((6, 4), np.float32)},
    ],
)
def test_archetypes_are_the_corners(options, rng, dtype):
    corners = gaussian(6, 4)
    X = np.hstack([corners @ rng.dirichlet(np.ones(4), 300).T, corners]).astype(dtype)
    states = []
    Z, A, B = spdict.archetypalAnalysis(X, 4, returnAB=True, callback=states.append, **options)
    assert Z.dtype == A.dtype == B.dtype == dtype
    assert_allclose((corners.T @ Z).max(axis=1), 1, atol=0.02)
    assert_allclose(X @ B, Z, atol=1e-5)
    assert_allclose(B.sum(axis=0), 1, atol=1e-5)
    assert np.diff(states[-1].history["objective"]).max() < 1e-7


def test_robust_archetypes_resist_an_outlier(rng):
    X = np.hstack([np.outer([1, 0], rng.random(200)), [[1.5], [10]]])
    plain, robust = (spdict.archetypalAnalysis(X, 2, robust=robust) for robust in (False, True))
    assert plain[1].max() > 5 * robust[1].max()
