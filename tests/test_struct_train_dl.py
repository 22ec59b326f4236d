"""Dictionary learning with structured penalties, and its coder."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian
from scipy import sparse
from structured_oracles import as_norm, optimality_error, penalty, random_graph, random_tree

import spdict
from spdict._backend.dictionary import SolverDictionary
from spdict._coding.proximal import Proximal
from spdict._learning.fit import Problem
from spdict._proximal.penalties import Choice

F = np.asfortranarray
D, X = F(gaussian(6, 7)), F(gaussian(6, 70, seed=1))
NODES = spdict.simpleGroupTree([2, 2])
TREE, GRAPH = spdict.treeOfGroupStruct(NODES)[1], spdict.graphOfGroupStruct(NODES)
QUIET = {"lambda1": 0.1, "verbose": False}
ON_TREE = {"tree": TREE, "regul": "tree-l2", **QUIET}


def coder(structure, regul, ridge=1e-9, pos=False, tol=1e-10, lambda1=0.1):
    options = {"regul": regul, regul.partition("-")[0]: structure, "pos": pos, "lambda1": lambda1}
    options |= dict.fromkeys(["lambda2", "lambda3", "intercept", "transpose"], 0)
    return Proximal.of(Choice.checked(options | {"size_group": 1}, 7).on((7, 1)), ridge, tol, True)


def coded(coder, X, D, threads=1):
    result = coder.encode(X, SolverDictionary(D), threads)
    return result.codes.to_array().toarray(), result


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize(("ridge", "pos", "rows"), [(1e-9, False, 6), (0.3, True, 12)])
@pytest.mark.parametrize("regul", ["tree-l2", "tree-linf", "graph"])
def test_admm_alone_finds_optimal_codes(regul, ridge, pos, rows, rng):
    structure = as_norm(rng, 7, random_tree if "tree" in regul else random_graph)
    D, X = F(gaussian(rows, 7)), F(gaussian(rows, 40, seed=1) * rng.uniform(0, 2, 40))
    X[:, 0] = 0
    A, result = coded(coder(structure, regul, ridge, pos), X, D)
    assert result.fallbacks == 0
    for a, z in zip(
        A.T[::4, :, None], (D.T @ (X - D @ A) - ridge * A).T[::4, :, None], strict=True
    ):
        assert optimality_error(a, z, structure, regul, 0.1, pos=pos) < 1e-7


def test_the_solver_of_fista_finishes_codes_that_have_no_dual():
    tree = TREE | {"eta_g": [0, 1, 0, 1, 1, 0, 1]}
    A, result = coded(coder(tree, "tree-l2"), X[:, :3], D)
    assert (result.fallbacks, result.unconverged) == (3, 0)
    assert optimality_error(A, D.T @ (X[:, :3] - D @ A), tree, "tree-l2", 0.1) < 1e-7


@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-6])
def test_codes_are_solved_to_the_tolerance(tol):
    costs = [
        Problem(X, coder(TREE, "tree-linf", tol=t)).solve(SolverDictionary(D), 1).costs()
        for t in (tol, 1e-12)
    ]
    assert 0 < np.max(1 - costs[1] / costs[0]) < tol


@pytest.mark.parametrize("regul", ["tree-l0", "tree-l2"])
def test_codes_and_costs_scale_with_their_signals(regul, rng):
    plain, factors = coder(TREE, regul), 2.0 ** rng.integers(-9, 9, 70)
    fit = Problem(X, plain).solve(SolverDictionary(D), 1)
    scaled = Problem(X * factors, plain.for_scaled_signals(factors)).solve(SolverDictionary(D), 1)
    A = fit.codes.to_array().toarray()
    assert_array_equal(scaled.codes.to_array().toarray(), A * factors)
    assert_allclose(scaled.costs(), fit.costs() * factors**2)
    assert_allclose(fit.costs().sum(), np.sum((X - D @ A) ** 2) / 2 + penalty(A, TREE, regul, 0.1))


@pytest.mark.parametrize(
    ("regul", "more"),
    [
        ("tree-l2", {}),
        ("tree-linf", {"posAlpha": True, "posD": True}),
        ("tree-l2", {"ista": True, "fixed_step": False}),
        ("graph", {"modeD": 1, "gamma1": 0.1}),
        ("graph-ridge", {}),
        ("l1", {}),
        ("l2", {}),
        ("linf", {}),
        ("elastic-net", {}),
        ("fused-lasso", {"lambda3": 0.1}),
    ],
)
def test_training_minimises_the_named_objective(regul, more):
    name = "graph" if "graph" in regul else "tree"
    structure = {name: GRAPH if name == "graph" else TREE}
    options = {"regul": regul, "lambda1": 0.1, "lambda2": 0.2, **structure}
    signals, atoms = abs(X[:, :30]), []
    model = spdict.structTrainDL(
        signals, True, D=abs(D), iter=4, batch=True, verbose=False, **options, **more,
        callback=lambda state: atoms.append(state.D.copy()),
    )[1]  # fmt: skip
    assert np.all(np.diff(model["objective"]) < 0)
    ridge = 0 if regul in ("elastic-net", "fused-lasso") else 0.2
    design, targets = np.r_[atoms[-2], ridge**0.5 * np.eye(7)], np.r_[signals, np.zeros((7, 30))]
    options |= {"loss": "square", "pos": "posAlpha" in more, "lambda3": more.get("lambda3", 0)}
    solve = spdict.fistaGraph if name == "graph" else spdict.fistaTree
    info = solve(targets, design, np.zeros((7, 30)), return_optim_info=True, **options)[1]
    assert_allclose(model["objective"][-1], info[0].mean(), 1e-5)


def test_tree_l0_does_not_stay_at_zero():
    tree = spdict.treeOfGroupStruct(spdict.simpleGroupTree([10, 2, 2]))[1]
    options = {"tree": tree, "regul": "tree-l0", "lambda1": 0.01, "batchsize": 20, "iter": 2}
    model = spdict.structTrainDL(gaussian(16, 200), True, K=71, verbose=False, **options)[1]
    assert model["objective"].max() < 0.35  # codes of zero give 0.5


def test_sparse_input_threads_and_resuming_change_nothing(tmp_path, dtype):
    signals, options = X.astype(dtype), {"K": 7, "batchsize": 70, **ON_TREE}
    expected = spdict.structTrainDL(signals, iter=4, numThreads=1, **options)
    assert expected.dtype == dtype
    assert_array_equal(spdict.structTrainDL(signals, iter=4, numThreads=2, **options), expected)
    from_sparse = spdict.structTrainDL(sparse.csc_array(signals), iter=4, **options)
    assert_allclose(from_sparse, expected, atol=1e-4)
    options["checkpoint"] = tmp_path / "run.npz"
    model = spdict.structTrainDL(signals, True, iter=2, **options)[1]
    assert_array_equal(spdict.structTrainDL(signals, iter=4, **options), expected)
    resumed = spdict.structTrainDL(signals, model=model, iter=2, batchsize=70, **ON_TREE)
    assert_array_equal(resumed, expected)
    with pytest.raises(ValueError, match="other values"):
        spdict.structTrainDL(signals, iter=6, **options | {"tree": TREE | {"eta_g": range(7)}})


def test_the_units_of_the_data_do_not_matter():
    expected = spdict.structTrainDL(X, D=D, iter=3, **ON_TREE)
    for scale in 1e-8, 1e8:
        options = ON_TREE | {"lambda1": 0.1 * scale}
        assert_allclose(
            spdict.structTrainDL(scale * X, D=D, iter=3, **options), expected, atol=1e-6
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": GRAPH}, "not both"),
        ({"tree": None}, "needs a tree"),
        ({"regul": "none"}, "would not be used"),
        ({"regul": "multi-task-tree"}, "regul must be one of"),
        ({"K": 8}, "the tree has 7 variables, but there are 8 atoms"),
        ({"K": 6}, "node 6 .* there are 6"),
        ({"K": -1}, "K is required"),
        ({"lambda1": None}, "lambda1 is required"),
        ({"tol": -1}, "tol"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        spdict.structTrainDL(X, **ON_TREE | {"K": 7} | change)
