"""The structured functions of both libraries, on input where SPAMS is right."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense, gaussian

import spdict

F = np.asfortranarray
TREE_TEXT = """0 1.5 [0] -> 1 4
1 0.5 [] -> 2 3
2 [1 2]
3 2 [3]
4 [4 5] -> 5
5 0.1 [6 7 8]
"""
GRAPH_TEXT = """0 [0 1 2] -> 3
1 0.5 [2 3 4 5]
2 2 [5 6 7 0]
3 [7 8]
"""
CONVEX = ["tree-l2", "tree-linf", "multi-task-tree", "graph", "graph-ridge", "multi-task-graph"]


def both(spams, name, regul, *arguments, **options):
    """Each library also builds its own structure."""
    for library in spdict, spams:
        if "tree" in regul:
            kind, structure = (
                "Tree",
                library.treeOfGroupStruct(library.groupStructOfString(TREE_TEXT))[1],
            )
        else:
            kind, structure = (
                "Graph",
                library.graphOfGroupStruct(library.groupStructOfString(GRAPH_TEXT)),
            )
        yield getattr(library, name + kind)(*arguments, structure, True, regul=regul, **options)


def test_every_public_name_of_spams_exists(spams):
    names = {name for name in dir(spams) if not name.startswith("_") and name != "absolute_import"}
    names = {name for name in names if not inspect.ismodule(getattr(spams, name))}
    assert len(names) > 40
    assert names <= set(spdict.__all__)


@pytest.mark.parametrize(
    "name",
    [
        *("proximalTree", "proximalGraph", "fistaTree", "fistaGraph", "structTrainDL"),
        *("simpleGroupTree", "groupStructOfString", "readGroupStruct"),
        *("treeOfGroupStruct", "graphOfGroupStruct"),
    ],
)
def test_signature(spams, name):
    ours, theirs = (
        [(p.name, p.default) for p in parameters if p.kind != p.KEYWORD_ONLY]
        for parameters in (
            inspect.signature(getattr(library, name)).parameters.values()
            for library in (spdict, spams)
        )
    )
    assert ours == [(key, None if key == "iter" else default) for key, default in theirs]


def test_converters(spams):
    regular = spdict.simpleGroupTree([3, 2])
    assert regular == spams.simpleGroupTree(np.int32([3, 2]))
    assert spdict.groupStructOfString(TREE_TEXT) == spams.groupStructOfString(TREE_TEXT)
    for nodes in regular, spdict.groupStructOfString(TREE_TEXT):
        ours, theirs = spdict.treeOfGroupStruct(nodes), spams.treeOfGroupStruct(nodes)
        assert_array_equal(ours[0], theirs[0], strict=True)
        assert ours[2] == theirs[2]
        graphs = spdict.graphOfGroupStruct(nodes), spams.graphOfGroupStruct(nodes)
        for mine, reference in (ours[1], theirs[1]), graphs:
            assert mine.keys() == reference.keys()
            for key, value in reference.items():
                assert type(mine[key]) is type(value)
                assert_array_equal(dense(mine[key]), dense(value), strict=True)


@pytest.mark.parametrize("pos", [False, True])
@pytest.mark.parametrize("regul", [*CONVEX, "tree-l0"])
def test_operator(spams, regul, pos):
    U, options = F(3 * gaussian(9, 50)), {"lambda1": 0.3, "lambda2": 0.7, "pos": pos}
    for ours, theirs in zip(*both(spams, "proximal", regul, U, **options), strict=True):
        assert_allclose(ours, theirs, atol=1e-9, strict=True)


@pytest.mark.parametrize("loss", ["square", "logistic"])
@pytest.mark.parametrize("regul", CONVEX)
def test_solver(spams, regul, loss):
    Y = F(np.sign(gaussian(30, 3, seed=1)))[:, 1 : 3 if regul.startswith("multi") else 2]
    data = Y, F(5 * gaussian(30, 9)), np.zeros((9, Y.shape[1]), order="F")
    weight = 1.0 if loss == "square" else 0.02
    options = {"loss": loss, "lambda1": weight, "lambda2": weight, "tol": 0, "it0": 1000, "L0": 0.1}
    (W, info), (expected, reference) = both(spams, "fista", regul, *data, **options)
    assert_allclose(W, expected, atol=1e-3)
    assert_allclose(info[0], reference[0], 1e-6)


@pytest.mark.parametrize("regul", ["tree-l2", "graph-ridge"])
def test_one_step_of_learning(spams, regul):
    """On a well-conditioned dictionary, SPAMS's hundred steps solve the codes."""
    if "tree" in regul:
        options = {"tree": spdict.treeOfGroupStruct(spdict.groupStructOfString(TREE_TEXT))[1]}
    else:
        options = {"graph": spdict.graphOfGroupStruct(spdict.groupStructOfString(GRAPH_TEXT))}
    options |= {"regul": regul, "lambda1": 0.03, "lambda2": 0.5, "D": F(gaussian(20, 9))}
    options |= {"batch": True, "iter": 1, "verbose": False, "clean": False}
    X = F(gaussian(20, 100, seed=1))
    assert_allclose(
        spdict.structTrainDL(X, **options), spams.structTrainDL(X, **options), atol=1e-3
    )
