"""The types that users of the learners see."""

from typing import Any, assert_type

import numpy as np

import spdict
import spdict.distributed
from spdict._base.types import Array, CscMatrix

X = np.ones((4, 20))
Model = dict[str, Any]
Factors = tuple[Array, CscMatrix]
Archetypes = tuple[Array, CscMatrix, CscMatrix]


def calls(flag: bool) -> None:
    assert_type(spdict.trainDL(X, K=3, lambda1=0.1), Array)
    assert_type(spdict.trainDL([X, X], D=spdict.Dictionary(X), lambda1=0.1), Array)
    assert_type(spdict.trainDL(X, True, None, X, lambda1=0.1), tuple[Array, Model])
    assert_type(spdict.trainDL(X, K=3, lambda1=0.1, return_model=True), tuple[Array, Model])
    assert_type(spdict.trainDL(X, flag, K=3, lambda1=0.1), Array | tuple[Array, Model])
    assert_type(spdict.trainDL_Memory(X, K=3, lambda1=0.1), Array)
    assert_type(spdict.nmf(X, K=3), Array)
    assert_type(spdict.nmf(X, True, K=3), Factors)
    assert_type(spdict.nnsc(X, K=3, lambda1=0.1, return_lasso=True), Factors)
    assert_type(spdict.ksvd(X, 3, 2, rule="classical"), Factors)
    assert_type(spdict.ksvd(X, K=3, L=2, return_history=True)[2], dict[str, list[float]])
    assert_type(spdict.ksvd(X, 3, 2, batchsize=10), Factors)
    assert_type(spdict.ksvd(iter([X]), 3, 2), tuple[Array, CscMatrix | None])
    assert_type(spdict.ksvd(X, 3, 2, compute_codes=False)[0], Array)
    assert_type(spdict.archetypalAnalysis(X, 3, robust=True), Array)
    assert_type(spdict.archetypalAnalysis(X, returnAB=True), Archetypes)
    assert_type(spdict.archetypalAnalysis(X, 3, None, True, True), Archetypes)
    assert_type(spdict.distributed.trainDL(X, K=3, lambda1=0.1), Array)
    assert_type(spdict.distributed.trainDL(X, return_model=True, K=3), tuple[Array, Model])
