"""The operators and solvers on trees and graphs. The last part has inputs on which SPAMS fails."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from proximal_oracles import loss_gradient, loss_value
from scipy import io, sparse
from structured_oracles import (
    as_norm,
    membership,
    optimality_error,
    penalty,
    random_graph,
    random_tree,
    subsets,
)

import spdict
from spdict import matlab
from spdict._kernels import proximal_kernels
from spdict._proximal.penalties import Choice
from spdict._proximal.structures import Graph, Tree

CONVEX = ["tree-l2", "tree-linf", "multi-task-tree", "graph", "graph-ridge", "multi-task-graph"]
T = spdict.treeOfGroupStruct([(0, 1, [0], [1, 2]), (1, 1, [1, 2], []), (2, 1, [3], [])])[1]
G = spdict.graphOfGroupStruct([(0, 1, [0, 1], []), (1, 1, [1, 2], [])])
u, w = np.array([2, 3, -4, 0.5]), np.array([3, 2, -1.5])
u2, w2 = np.c_[u, [1, 0, 2, 3]], np.c_[w, [1, -2, 0.2]]


def maker(regul):
    return random_tree if "tree" in regul else random_graph


def prox(U, structure, *args, **options):
    function = spdict.proximalTree if "tree" in options["regul"] else spdict.proximalGraph
    return function(U, structure, *args, **options)


def fit(Y, X, W0, structure, **options):
    function = spdict.fistaTree if "tree" in options["regul"] else spdict.fistaGraph
    return function(Y, X, W0, structure, True, **options)


def chain(size):
    return {
        "eta_g": np.ones(size),
        "groups": sparse.eye_array(size, k=-1, dtype=bool, format="csc"),
        "own_variables": np.arange(size),
        "N_own_variables": np.ones(size),
    }


def as_graph(tree, p):
    return tree | {"groups_var": sparse.eye_array(p)}


@pytest.mark.parametrize(
    ("U", "regul", "expected", "value"),
    [
        (u, "tree-l0", [2, 3, -4, 0], 2),
        (u, "tree-l2", np.r_[2, 2.4, -3.2, 0] * (1 - 20**-0.5), 6.577709),
        (u, "tree-linf", [2, 2.5, -2.5, 0], 5),
        (w, "graph", [2, 1.25, -1.25], 3.25),
        (w, "graph-ridge", [1, 0.625, -0.625], 2.515625),
        (u2, "multi-task-tree", np.c_[[5, 5, -5, 0], [2, 0, 2, 2]] / 3, 28 / 3),
        (w2, "multi-task-graph", np.c_[[1, 0.75, -0.75], [0.5, -0.5, 0.2]], 4.5),
    ],
)
def test_small_examples(U, regul, expected, value, dtype):
    V, values = prox(U.astype(dtype), T if "tree" in regul else G, True, regul=regul, lambda2=1)
    assert V.dtype == values.dtype == dtype
    assert_allclose(V, expected, 1e-6)
    assert_allclose(values, [value], 1e-6)


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("regul", CONVEX)
def test_the_operator_is_optimal(regul, rng):
    n = 2 if regul.startswith("multi") else 1
    for trial in range(16):
        p, intercept = rng.integers(2, 10 // n), trial % 5 == 0
        structure, U = maker(regul)(rng, p), 3 * rng.standard_normal((p + intercept, n))
        U = U.round() if trial % 3 == 0 else U  # with ties and zeros
        options = {"regul": regul, "lambda1": rng.choice([0.1, 0.5, 2]), "lambda2": rng.random()}
        options |= {"pos": trial % 4 == 0, "intercept": intercept}
        V, value = prox(U, structure, True, **options)
        assert optimality_error(V, U - V, structure, **options) < 1e-12
        assert_allclose(options["lambda1"] * value.sum(), penalty(V, structure, **options))


@pytest.mark.parametrize("regul", CONVEX)
def test_the_operator_is_optimal_in_a_very_uneven_metric(regul, rng):
    shape = (4, 2) if regul.startswith("multi") else (8, 1)
    for decades in 1, 1, 4, 8, 8:
        structure, metric = maker(regul)(rng, shape[0]), 10 ** rng.uniform(-decades, decades, shape)
        read = Tree.checked if "tree" in regul else Graph.checked
        lambdas = (0.5,) if regul in ("tree-l2", "tree-linf", "graph") else (0.5, 0.3)
        choice = Choice(regul, lambdas, 0, 0, 0, 1, None, read(structure, shape[0], False))
        U = 3 * rng.standard_normal(shape) / metric
        V = U.copy(order="F")
        proximal_kernels().prox_in_metric(choice.on(shape), np.asfortranarray(metric), V)
        error = optimality_error(V, metric * (U - V), structure, regul, *lambdas)
        assert error < 1e-12 * max(abs(V).max(), 1)


def test_tree_l0_finds_the_best_support(rng):
    for _ in range(20):
        tree, U, kept = random_tree(rng, 7), 2 * rng.standard_normal(7), subsets(7)
        costs = ~kept @ U**2 / 2 + (kept @ membership(tree, 7)) @ tree["eta_g"]
        assert_array_equal(prox(U, tree, regul="tree-l0"), U * kept[costs.argmin()])
    assert not prox([2.0], chain(1), regul="tree-l0", lambda1=2).any()  # a tie gives zero


@pytest.mark.usefixtures("each_variant")
@pytest.mark.parametrize("lambda1", [0.05, 0.3, 0.7, 1])
def test_a_larger_graph_agrees_with_dual_ascent_and_with_a_tree(lambda1, rng):
    tree = spdict.treeOfGroupStruct(spdict.simpleGroupTree([3, 1, 4, 2, 5]))[1]
    U = rng.standard_normal((len(tree["eta_g"]), 3))
    expected = prox(U, tree, regul="tree-linf", lambda1=lambda1)
    V = prox(U, as_graph(tree, len(U)), regul="graph", lambda1=lambda1)
    assert_allclose(V, expected, atol=1e-13)

    # The windows of a ring fall into three sets of disjoint groups, each with a flat operator.
    ring = spdict.graphOfGroupStruct([(g, 1, np.arange(g, g + 3) % 60, []) for g in range(60)])
    V, flows = U[:60], np.zeros((3, 60, 3))
    for shift in [0, 1, 2] * 150:
        V = V + flows[shift]
        flat = {"regul": "group-lasso-linf", "size_group": 3, "lambda1": lambda1}
        new = np.roll(spdict.proximalFlat(np.roll(V, -shift, 0), **flat), shift, 0)
        V, flows[shift] = new, V - new
    assert_allclose(prox(U[:60], ring, regul="graph", lambda1=lambda1), V, atol=1e-4)


@pytest.mark.parametrize("regul", ["tree-l2", "tree-linf", "graph"])
def test_a_huge_entry_does_not_round_off_the_others(regul):
    structure = chain(4) if "tree" in regul else as_graph(chain(4), 4)
    V = prox([1e30, 3, -4, 2.5], structure, regul=regul)
    assert_allclose(V[1:], prox([1e9, 3, -4, 2.5], structure, regul=regul)[1:], 1e-8)
    assert not prox(u, structure, regul=regul, lambda1=1e200).any()


def test_huge_entries_leave_a_graph_as_exact_as_a_tree(rng):
    for _ in range(10):
        tree, U = random_tree(rng, 40), rng.standard_normal((40, 8))
        U[rng.integers(40, size=8), np.arange(8)] *= 10 ** rng.uniform(8, 40, 8)
        graph = tree | {"groups_var": membership(tree | {"groups": 0 * tree["groups"]}, 40)}
        V, expected = prox(U, graph, regul="graph"), prox(U, tree, regul="tree-linf")
        assert_allclose(V, expected, 1e-13, 1e-13)


def regression(rng, loss, p=5, m=40):
    X = np.c_[rng.standard_normal((m, p)), np.ones(m)]
    Z = X @ rng.standard_normal((p + 1, 2)) + rng.standard_normal((m, 2))
    Y = {
        "square": Z,
        "square-missing": np.where(rng.random(Z.shape) < 0.2, np.nan, Z),
        "weighted-logistic": np.sign(Z),
        "multi-logistic": Z.argmax(axis=1)[:, None],
    }[loss]
    return Y, X, np.zeros((p + 1, 2))


@pytest.mark.parametrize(
    "loss", ["square", "square-missing", "weighted-logistic", "multi-logistic"]
)
@pytest.mark.parametrize("regul", CONVEX)
def test_the_solver_is_optimal_and_its_gap_is_true(regul, loss, rng):
    (Y, X, W0), structure = regression(rng, loss, 4), as_norm(rng, 4, maker(regul))
    weight = 0.03 if "logistic" in loss else 5
    options = {"regul": regul, "lambda1": weight, "lambda2": weight / 2, "intercept": True}
    options["pos"] = loss == "square-missing"
    W, info = fit(Y, X, W0, structure, loss=loss, tol=1e-11, **options)
    assert optimality_error(W, -loss_gradient(loss, Y, X, W), structure, **options) < 1e-4 * weight
    least = loss_value(loss, Y, X, W) + penalty(W, structure, **options)
    assert_allclose(info[:2].sum(axis=1), least, 1e-10)
    rough = fit(Y, X, W0, structure, loss=loss, tol=0, max_it=3, **options)[1]
    assert rough[1].sum() <= least <= rough[0].sum()


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("regul", CONVEX)
def test_raw_data_converges_with_the_defaults(regul, intercept, rng):
    (Y, X, W0), structure = regression(rng, "square", 12), as_norm(rng, 13, maker(regul))
    X[:, :-1] = (X[:, :-1] + rng.uniform(0, 30, 12)) * 10 ** rng.uniform(-3, 4, 12)
    options = {"regul": regul, "lambda1": 2, "lambda2": 1, "intercept": intercept}
    info = fit(50 * Y + 300, X, W0, structure, loss="square", **options)[1]
    assert 0 <= info[2].min() <= info[2].max() < 1e-6


@pytest.mark.extended
@pytest.mark.parametrize("regul", ["tree-l2", "graph", "graph-ridge", "linf"])
def test_a_softmax_on_raw_data_without_an_intercept_converges(regul):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((80, 20))
    labels = (X[:, :3] + rng.standard_normal((80, 3))).argmax(axis=1)
    X = (X + rng.uniform(0, 30, 20)) * 10 ** rng.uniform(-3, 4, 20)
    options = {"regul": regul, "loss": "multi-logistic", "lambda1": 0.01, "lambda2": 0.02}
    info = fit(labels, X, np.zeros((20, 3)), as_norm(rng, 20, maker(regul)), **options)[1]
    assert 0 <= info[2, 0] < 1e-6


@pytest.mark.parametrize(
    ("regul", "intercept"),
    [("tree-linf", False), pytest.param("tree-l2", True, marks=pytest.mark.extended)],
)
def test_a_weak_penalty_on_far_more_raw_variables_than_samples_converges(regul, intercept, rng):
    _, tree, p = spdict.treeOfGroupStruct(spdict.simpleGroupTree([9, 9, 8]))
    X = rng.standard_normal((25, p))
    y = 30 * X[:, :20].sum(axis=1) + 100
    X = (X + rng.uniform(0, 30, p)) * 10 ** rng.uniform(-2, 2, p)
    options = {"regul": regul, "loss": "square", "intercept": intercept}
    info = fit(y, X, np.zeros(p), tree, **options)[1]
    assert 0 <= info[2, 0] < 1e-6
    assert info[3, 0] > 900  # FISTA alone does not solve it


def test_tree_l0_regression_ends_at_least_squares_on_a_subtree(rng):
    X = rng.standard_normal((40, 4)) * [1, 100, 0.01, 1]
    y = X @ [2, 0.03, -400, 0] + 0.1 * rng.standard_normal(40)
    W = fit(y, X, np.zeros(4), T, regul="tree-l0", loss="square")[0]
    assert_allclose(W, np.r_[np.linalg.lstsq(X[:, :3], y)[0], 0], 1e-5)


def test_the_result_does_not_depend_on_the_threads_or_on_other_columns(rng):
    graph, X, Y = as_norm(rng, 12, random_graph), *rng.standard_normal((2, 200, 12))
    options = {"regul": "graph", "loss": "square", "lambda1": 3, "tol": 0, "max_it": 10}
    results = [fit(Y, X, np.zeros((12, 12)), graph, numThreads=t, **options)[0] for t in (1, 2)]
    assert_array_equal(*results)
    options = {"regul": "graph", "lambda1": 0.1}
    assert_array_equal(prox(X.T, graph, **options)[:, 7], prox(X[7], graph, **options))


def test_flat_penalties_ignore_the_structure_and_others_need_their_own():
    assert_array_equal(spdict.proximalTree(u, T, regul="l1"), spdict.proximalFlat(u, regul="l1"))
    with pytest.raises(ValueError, match="'graph' needs a graph"):
        spdict.proximalTree(u, T, regul="graph")
    with pytest.raises(ValueError, match="'tree-l2' needs a tree"):
        spdict.proximalGraph(w, G, regul="tree-l2")


@pytest.mark.parametrize("regul", [*CONVEX, "tree-l0"])
def test_no_columns_and_only_an_intercept(regul):
    structure = chain(1) | {"groups_var": [[1]]}
    assert prox(np.zeros((1, 0)), structure, regul=regul, lambda2=1).shape == (1, 0)
    assert prox([5.0], structure, regul=regul, lambda2=1, intercept=True) == 5


def test_rows_in_no_group():
    assert_array_equal(prox([*u, -7], T, regul="tree-linf"), [2, 2.5, -2.5, 0, -7])
    graph = G | {"groups_var": np.pad(G["groups_var"].toarray(), ((0, 1), (0, 0)))}
    assert prox([*w, -7], graph, regul="graph-ridge", lambda2=1)[-1] == -3.5


@pytest.mark.parametrize("squeeze", [False, True])
def test_matlab_forms_take_what_loadmat_gives(squeeze, tmp_path):
    cells = np.empty(2, object)
    cells[:] = [np.array([g, 1.0, [g, g + 1.0], []], object) for g in (0.0, 1.0)]
    param = {"regul": "tree-linf", "lambda": 1, "loss": "square", "tree": T, "K": 4, "iter": 2}
    content = {"T": T, "G": G, "cells": cells, "param": param | {"verbose": 0}, "text": "0 [0]"}
    io.savemat(tmp_path / "s.mat", content)
    s = io.loadmat(tmp_path / "s.mat", squeeze_me=squeeze)
    V, value = matlab.mexProximalTree(u, s["T"], s["param"], nargout=2)
    assert (V.tolist(), value.tolist()) == ([2, 2.5, -2.5, 0], [[5]])
    assert_allclose(matlab.mexFistaTree(u, np.eye(4), 0 * u, s["T"], s["param"]), V, 1e-5)
    assert matlab.mexStructTrainDL(np.tile(u2, 9), s["param"]).shape == (4, 4)
    assert matlab.mexGroupStructOfString(s["text"]) == [(0, 1, [0], [])]
    for graph in s["G"], matlab.mexGraphOfGroupStruct(s["cells"]):
        param = {"regul": "graph", "loss": "square"}
        assert matlab.mexProximalGraph(w, graph, param).tolist() == [2, 1.25, -1.25]
        assert_allclose(matlab.mexFistaGraph(w, np.eye(3), w, graph, param), [2, 1.25, -1.25], 1e-5)


# Inputs on which SPAMS is wrong, hangs or ends the process


def test_groups_need_not_be_contiguous():
    tree = spdict.treeOfGroupStruct(spdict.simpleGroupTree([2, 2]))[1]
    assert_allclose(prox(np.arange(1.0, 8), tree, regul="tree-linf"), [1, 2, 3, 3, 3, 4.5, 4.5])


def test_links_to_grandchildren_change_nothing():
    tree = chain(3) | {"groups": np.tri(3, k=-1)}
    assert_allclose(prox([3, 3, 3], tree, regul="tree-linf"), [2, 2, 2])
    assert_allclose(prox([3, 3, 3], as_graph(tree, 3), regul="graph"), [2, 2, 2])


def test_pos_does_not_clip_the_intercept():
    V = prox([*u, -5], T, regul="tree-linf", pos=True, intercept=True)
    assert_allclose(V, [1.5, 1.5, 0, 0, -5])


def test_an_intercept_inside_a_group_is_not_penalised():
    assert_allclose(prox(w, G, regul="graph", intercept=True), [2, 1, -1.5])
    assert_allclose(prox(u, T, regul="tree-linf", intercept=True), [2, 2.5, -2.5, 0.5])


def test_lambda1_may_be_zero():
    options = {"lambda1": 0, "lambda2": 1}
    assert_allclose(prox(w, G, regul="graph-ridge", **options), w / 2)
    expected = np.c_[[2, 1.5, -1.5], [1, -1.5, 0.2]]
    assert_allclose(prox(w2, G, regul="multi-task-graph", **options), expected)


def test_lambda2_may_be_zero():
    V, value = prox(u2, T, True, regul="multi-task-tree")
    expected, values = prox(u2, T, True, regul="tree-linf")
    assert_array_equal(V, expected)
    assert_allclose(value, [values.sum()])


@pytest.mark.parametrize("scale", [1e-100, 1e-10, 1e8, 1e100])
def test_a_graph_is_right_at_any_scale_and_in_float32(scale, rng):
    graph, U = random_graph(rng, 20), rng.standard_normal((20, 100), np.float32)
    V = prox(U.astype(float), graph, regul="graph", lambda1=0.2)
    scaled = prox(scale * U.astype(float), graph, regul="graph", lambda1=0.2 * scale)
    assert_allclose(scaled / scale, V, atol=1e-13)
    assert_array_equal(prox(U, graph, regul="graph", lambda1=0.2), V.astype(np.float32))


@pytest.mark.parametrize("regul", ["graph", "tree-l2"])
def test_variables_in_no_group_give_no_gap_and_the_right_answer(regul, rng):
    Y, X, W0 = regression(rng, "square")
    structure = T if "tree" in regul else G | {"groups_var": sparse.eye_array(6, 2)}
    W, info = fit(Y, X, W0, structure, regul=regul, lambda1=5, loss="square", it0=1)
    assert optimality_error(W, X.T @ (Y - X @ W), structure, regul, 5) < 1e-3
    assert np.all(info[1:3] == -1)


@pytest.mark.parametrize(
    "form", [sparse.csr_matrix, sparse.coo_array, np.float64, np.ndarray.tolist]
)
def test_any_form_of_the_matrices_is_accepted(form):
    for U, given, regul in (u, T, "tree-l2"), (w, G, "graph"):
        other = {key: np.array(value).tolist() for key, value in given.items()} | {"note": ""}
        other |= {key: form(value.toarray()) for key, value in given.items() if "groups" in key}
        assert_array_equal(prox(U, other, regul=regul), prox(U, given, regul=regul))


def test_stored_zeros_are_not_members():
    full = sparse.csc_array(np.ones((3, 2), bool))
    full.data[:] = G["groups_var"].toarray().ravel("F")
    assert_allclose(prox(w, G | {"groups_var": full}, regul="graph"), [2, 1.25, -1.25])
    assert full.nnz == 6  # the input is unchanged


@pytest.mark.parametrize("regul", ["tree-l0", "tree-l2", "tree-linf", "graph"])
def test_any_depth_and_order(regul, rng):
    size = 300_000 if "tree" in regul else 20_000
    U, tree = np.linspace(3, 0, size) + rng.random(size), chain(size)
    backwards = {key: value[::-1] for key, value in tree.items()} | {"groups": tree["groups"].T}
    backwards["groups_var"] = sparse.eye_array(size, format="csc")[:, ::-1]
    V, value = prox(U, backwards, True, regul=regul)
    assert 0 < np.count_nonzero(V) < size
    assert_allclose(V, prox(U, tree, regul=regul.replace("graph", "tree-linf")), atol=1e-10)
    assert regul == "tree-l0" or np.isclose((U - V) @ V, value[0])


@pytest.mark.parametrize("method", ["subgrad", "admm", "lin_admm", "ista"])
def test_each_of_the_methods_of_spams_gives_the_solution(method, capfd):
    X = [[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 2]]
    W, info = fit([3, 4, 1, -2], X, w, G, regul="graph", loss="square", **{method: True})
    assert_allclose(W, np.array([31, 16, -11]) / 13, 1e-4)
    assert_allclose(info[0], 107 / 26)
    assert capfd.readouterr() == ("", "")


def test_overlapping_euclidean_norms_are_refused():
    with pytest.raises(NotImplementedError, match="graph-l2"):
        prox(w, G, regul="graph-l2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eta_g": [1, -1, 1]}, "node 1 of the tree has the weight -1"),
        ({"eta_g": [1, 1, np.nan]}, "node 2 of the tree has the weight nan"),
        ({"eta_g": [1, 1]}, r"must have shape \(2, 2\), not \(3, 3\)"),
        ({"own_variables": [0, 1]}, "has 2 entries, but eta_g has 3"),
        ({"own_variables": [1, 2, 4]}, "node 2 .* variables 4 to 4.* counts from 0"),
        ({"own_variables": [0, -1, 3]}, "node 1 .* variables -1 to 0"),
        ({"own_variables": [0, 1.5, 3]}, "node 1 .* not a whole number"),
        ({"own_variables": [0, 1, 2**32 + 3]}, "node 2 .* not a whole number"),
        ({"own_variables": [0, 1, 2]}, "nodes 1 and 2 of the tree both own variable 2"),
        ({"N_own_variables": [1, -2, 1]}, "node 1 .* negative"),
        ({"groups": [[0, 0, 0], [1, 0, 1], [0, 1, 0]]}, "cycle: node 1"),
        ({"groups": [[0, 0, 0], [0, 0, 0], [0, 0, 1]]}, "cycle: node 2"),
        ({"groups": [[0, 1, 1], [0, 0, 0], [0, 0, 0]]}, "node 0 .* two parents, 1 and 2"),
        ({"groups": np.full((3, 3), np.nan)}, "NaN"),
    ],
)
def test_an_invalid_tree(change, message):
    with pytest.raises(ValueError, match=message):
        prox(u, T | change, regul="tree-l2")


@pytest.mark.parametrize(
    ("U", "structure", "options", "message"),
    [
        (w, G | {"groups": [[0, 1], [1, 0]]}, {}, "cycle: node 0"),
        (w, G | {"eta_g": [1, np.inf]}, {}, "node 1 of the graph has the weight inf"),
        (u, G, {}, r"groups_var'\] must have shape \(4, 2\)"),
        (u, T, {}, "graph lacks groups_var"),
        (w, G, {"lambda1": -1}, "lambda1"),
        ([1, np.nan, 2], G, {}, "NaN"),
        ([*u, 1], T | {"own_variables": [1, 2, 4]}, {"regul": "tree-l2", "intercept": 1}, "from 0"),
    ],
)
def test_other_invalid_input(U, structure, options, message):
    with pytest.raises(ValueError, match=message):
        prox(U, structure, **{"regul": "graph"} | options)
