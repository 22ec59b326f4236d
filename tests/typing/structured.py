"""The types of the structured functions, as mypy must see them."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import spdict
from spdict import matlab

Array = NDArray[Any]
Pair = tuple[Array, Array]


def calls(flag: bool) -> None:
    X, nodes = np.eye(3), spdict.simpleGroupTree([2])
    assert_type(spdict.groupStructOfString("0 [0]")[0], tuple[int, float, list[int], list[int]])
    tree, graph = spdict.treeOfGroupStruct(nodes)[1], spdict.graphOfGroupStruct(nodes)
    assert_type(spdict.proximalTree(X, tree, regul="tree-l2"), Array)
    assert_type(spdict.proximalTree(X, tree, True, 1, 0.5, regul="l1"), Pair)
    assert_type(spdict.proximalGraph(X, graph, flag, regul="graph-ridge", lambda2=1), Array | Pair)
    assert_type(spdict.fistaTree(X, X, X, tree, loss="square", regul="tree-l0", tol=1e-3), Array)
    assert_type(spdict.fistaGraph(X, X, X, graph, True, loss="square", regul="graph"), Pair)
    assert_type(spdict.structTrainDL(X, K=3, tree=tree, regul="tree-l2", lambda1=1), Array)
    assert_type(spdict.structTrainDL(X, True, D=X, lambda1=1), tuple[Array, dict[str, Any]])
    assert_type(matlab.mexProximalTree(X, tree, {}, nargout=2), Pair)
    spdict.proximalTree(X, tree, regul="graph")  # type: ignore[call-overload]
