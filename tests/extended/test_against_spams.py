"""The same calls on both libraries, on generic input, where SPAMS is right."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import dense, gaussian, lasso_objective
from scipy import sparse

import spdict

_rng = np.random.default_rng(0)
F = np.asfortranarray
D, X, TALL = F(gaussian(10, 20)), F(gaussian(10, 200, seed=1)), F(gaussian(10, 8, seed=2))
B, W = F(_rng.random(X.shape) < 0.85), F(_rng.uniform(0.5, 2, (20, 200)))
GROUPS, CODES = np.int32([0, 1, 5, 60]), sparse.random(20, 200, 0.2, "csc", random_state=0)
BOUNDS = {0: 0.8, 1: 0.3, 2: 0.1}
TIGHT = {"itermax": 5000, "tol": 1e-12}
BATCH = {"D": D, "batch": True, "iter": 2, "verbose": False, "clean": False}

CALLS = [
    *(
        ("lasso", (X, D), {"mode": mode, "lambda1": bound, **more})
        for mode, bound in BOUNDS.items()
        for more in ({}, {"pos": True}, {"L": 3})
    ),
    *(
        ("lasso", (X, TALL), {"mode": mode, "lambda1": bound, "lambda2": 0.1})
        for mode, bound in BOUNDS.items()
    ),
    ("lasso", (X, D), {"lambda1": 0.1, "ols": True}),
    ("lasso", (X, D), {"lambda1": 0.02, "return_reg_path": True}),
    ("lasso", (X, D), {"lambda1": 0.02, "return_reg_path": True, "max_length_path": 4}),
    ("lasso", (X,), {"Q": F(D.T @ D), "q": F(D.T @ X), "lambda1": 0.1}),
    *(
        ("lassoMask", (X, D, B), {"mode": mode, "lambda1": bound / (1 + (mode == 0))})
        for mode, bound in BOUNDS.items()
    ),
    *(
        ("lassoWeighted", (X, D, W), {"mode": mode, "lambda1": bound, "pos": mode == 2})
        for mode, bound in BOUNDS.items()
    ),
    *(
        ("omp", (X, D), limit)
        for limit in ({"L": 4}, {"eps": 0.1}, {"lambda1": 0.02}, {"L": 4, "return_reg_path": True})
    ),
    ("ompMask", (X, D, F(X < 9)), {"L": 4}),
    *(("somp", (X, D, GROUPS), limits) for limits in ({"L": 4}, {"L": 9, "eps": 0.3})),
    *(
        ("cd", (X, D, sparse.csc_matrix(W.shape)), {"mode": mode, "lambda1": BOUNDS[mode], **TIGHT})
        for mode in (1, 2)
    ),
    *(
        ("l1L2BCD", (X, D, F(0 * W), GROUPS), {"mode": mode, "lambda1": 0.3, **TIGHT})
        for mode in (1, 2)
    ),
    *(
        ("sparseProject", (X,), {"mode": mode, "thrs": 0.3, "lambda1": 0.1, "pos": pos})
        for mode, pos in [
            (1, False),
            (2, False),
            (3, False),
            (4, False),
            (7, False),
            (1, True),
            (3, True),
            (4, True),
        ]
    ),
    (
        "sparseProject",
        (X,),
        {"mode": 5, "lambda1": 0.05, "lambda2": 0.1, "lambda3": 0.2, "pos": False},
    ),
    ("decompSimplex", (X, TALL), {}),
    *(
        ("trainDL", (X,), {"mode": mode, "lambda1": bound, **BATCH})
        for mode, bound in BOUNDS.items()
    ),
    # After one iteration some atoms are short of unit norm, and then SPAMS's omp is wrong.
    *(
        ("trainDL", (X,), {"mode": mode, "lambda1": bound, **BATCH, "iter": 1})
        for mode, bound in ((3, 3.0), (4, 0.3), (5, 0.03))
    ),
    *(
        ("trainDL", (X,), {"lambda1": 0.1, **BATCH, **more})
        for more in (
            {"posAlpha": True},
            {"whiten": True, "D": F(spdict.normalize(D - D.mean(axis=0)))},
            {"iter_updateD": 1},
            {"posD": True, "D": F(abs(D))},
        )
    ),
    ("sort", (X[:, 0].copy(), False), {}),
    ("calcAAt", (CODES,), {}),
    ("calcXAt", (X, CODES), {}),
    ("calcXY", (D, W), {}),
    ("calcXYt", (X, W), {}),
    ("calcXtY", (D, X), {}),
    ("conjGrad", (F(X @ X.T), D[:, 0].copy()), {}),
    ("invSym", (F(X @ X.T),), {}),
    ("normalize", (W,), {}),
    *(("bayer", (np.arange(1.0, 49), offset), {}) for offset in range(4)),
    *(("im2col_sliding", (F(X[:, :12]), 3, 2, RGB), {}) for RGB in (False, True)),
    ("displayPatches", (F(X[:9, :7] ** 5),), {}),
]


@pytest.mark.parametrize(("name", "arguments", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_same_answers(name, arguments, options, spams):
    ours = getattr(spdict, name)(*arguments, **options)
    theirs = getattr(spams, name)(
        *(a.copy(order="F") if isinstance(a, np.ndarray) else a for a in arguments), **options
    )
    for mine, other in zip(
        *(r if isinstance(r, tuple) else [r] for r in (ours, theirs)), strict=True
    ):
        assert sparse.issparse(mine) == sparse.issparse(other)
        assert_allclose(dense(mine), dense(other), atol=1e-4 if name in ("cd", "l1L2BCD") else 1e-6)


@pytest.mark.parametrize(
    "name",
    sorted(
        {call[0] for call in CALLS}
        | {"trainDL_Memory", "nmf", "nnsc", "archetypalAnalysis", "mult"}
        | {"fistaFlat", "proximalFlat"}
    ),
)
def test_same_signatures(name, spams):
    ours = [
        p
        for p in inspect.signature(getattr(spdict, name)).parameters.values()
        if p.kind != p.KEYWORD_ONLY
    ]
    theirs = list(inspect.signature(getattr(spams, name)).parameters.values())
    assert [p.name for p in ours] == [p.name for p in theirs]
    other = {p.name for p, q in zip(ours, theirs, strict=True) if p.default != q.default}
    assert other <= ({"X", "D"} if name == "omp" else {"iter"})  # omp may take Q and q instead


@pytest.mark.parametrize("limit", [{"L": 3}, {"eps": 0.1}, {"lambda1": 0.02}], ids=str)
def test_masked_pursuit_is_omp_on_the_observed_rows(limit, spams):
    """SPAMS's ompMask takes the masked atoms to have unit norm, so its omp is the reference."""
    codes = dense(spdict.ompMask(np.where(B, X, np.nan), D, B, **limit))
    for x, seen, code in zip(X.T, B.T, codes.T, strict=True):
        norms = np.linalg.norm(D[seen], axis=0)
        scaled = {"eps": limit["eps"] * seen.mean()} if "eps" in limit else limit
        theirs = spams.omp(F(x[seen, None]), F(D[seen] / norms), numThreads=1, **scaled)
        assert_allclose(code, dense(theirs).ravel() / norms, atol=1e-6)


def test_same_constants(spams):
    for name in ("L1COEFFS", "L2ERROR", "PENALTY", "SPARSITY", "L2ERROR2", "PENALTY2"):
        assert getattr(spdict, name) == getattr(spams, name)


POSITIVE = F(gaussian(10, 6, seed=3) ** 2 @ _rng.random((6, 2000)) ** 3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("trainDL", {"lambda1": 0.05, "verbose": False}),
        ("trainDL", {"lambda1": 0.05, "verbose": False, "modeD": 1, "gamma1": 0.3}),
        ("trainDL", {"lambda1": 0.05, "verbose": False, "modeD": 3, "gamma1": 0.3}),
        ("trainDL", {"lambda1": 0.05, "verbose": False, "modeParam": 2, "rho": 0.9}),
        ("trainDL_Memory", {"lambda1": 0.05}),
        ("nnsc", {"lambda1": 0.05}),
        ("nmf", {}),
    ],
)
def test_learners_reach_as_low_an_objective(name, options, spams):
    def objective(library):
        atoms, penalty = (
            getattr(library, name)(POSITIVE, K=5, iter=300, batchsize=200, **options),
            options.get("lambda1", 0),
        )
        return lasso_objective(
            POSITIVE,
            atoms,
            spdict.lasso(POSITIVE, atoms, lambda1=penalty, pos=name.startswith("n")),
            penalty,
        ).mean()

    assert objective(spdict) < 1.03 * objective(spams)


def test_archetypes_reach_as_low_an_error(spams):
    ours, theirs = (
        np.sum((X - Z @ spdict.decompSimplex(X, Z)) ** 2)
        for Z in (library.archetypalAnalysis(X, p=8) for library in (spdict, spams))
    )
    assert ours < 1.03 * theirs


def test_a_model_from_spams_resumes(spams):
    atoms, model = spams.trainDL(
        X, K=20, lambda1=0.1, iter=200, batchsize=50, return_model=True, verbose=False
    )
    resumed, model = spdict.trainDL(
        X, D=atoms, model=model, lambda1=0.1, iter=2, batchsize=50, return_model=True, verbose=False
    )
    assert model["iter"] == 202
    assert abs(resumed - atoms).max() < 0.1
