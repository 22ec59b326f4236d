"""The types of the proximal functions, as mypy must see them."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import spdict

Array = NDArray[Any]
Pair = tuple[Array, Array]


def calls(flag: bool) -> None:
    X = np.eye(3)
    assert_type(spdict.sparseProject(X, 0.5, mode=6, lambda2=1), Array)
    assert_type(spdict.proximalFlat([1.0, 2.0], regul="l1"), Array)
    assert_type(spdict.proximalFlat(X, False, 1, 0.5, regul="l1l2+l1"), Array)
    assert_type(spdict.proximalFlat(X, True, regul="group-lasso-l2", groups=[0, 0, 1]), Pair)
    assert_type(spdict.proximalFlat(X, regul="rank", return_val_loss=True), Pair)
    assert_type(spdict.proximalFlat(X, flag, regul="l0"), Array | Pair)
    assert_type(spdict.fistaFlat(X, X, X, loss="square", regul="l1", tol=1e-3), Array)
    assert_type(spdict.fistaFlat(X, X, X, True, 1, 100, loss="cur", regul="l1l2"), Pair)
    assert_type(spdict.fistaFlat(X, X, X, loss="poisson", regul="l2", return_optim_info=True), Pair)
    assert_type(spdict.fistaFlat(X, X, X, flag, loss="square", regul="none"), Array | Pair)
    spdict.proximalFlat(X, regul="lasso")  # type: ignore[call-overload]
    spdict.fistaFlat(X, X, X, loss="hinge", regul="l1")  # type: ignore[call-overload]
