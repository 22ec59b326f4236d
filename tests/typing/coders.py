"""A user's calls of the coders. mypy checks this file; it is never run."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix

import spdict

X, atoms = np.ones((4, 5)), np.eye(4)
D = spdict.Dictionary(atoms)

assert_type(spdict.lasso(X, D, lambda1=0.1), csc_matrix[Any])
assert_type(spdict.lasso(X, D=atoms, lambda1=[0.1] * 5, mode=1, dense=True), NDArray[Any])
assert_type(
    spdict.lasso(X, D, lambda1=0.1, return_reg_path=True), tuple[csc_matrix[Any], NDArray[Any]]
)
assert_type(spdict.lasso(X, D, lambda1=0.1, mode=spdict.PENALTY), csc_matrix[Any])
assert_type(spdict.lassoMask(X, D, X > 0, lambda1=0.1), csc_matrix[Any])
assert_type(spdict.lassoWeighted(X, D, X, lambda1=0.1, dense=True), NDArray[Any])
assert_type(spdict.cd(X, D, X, 0.1), csc_matrix[Any])
assert_type(spdict.omp(X, D, 2, rule="classical"), csc_matrix[Any])
assert_type(
    spdict.ompMask(X, D, X > 0, eps=1, return_reg_path=True, dense=True),
    tuple[NDArray[Any], NDArray[Any]],
)
assert_type(spdict.omp(Q=atoms, q=X, L=2, pos=True), csc_matrix[Any])
assert_type(spdict.ompMask(X, D, X > 0, 2, pos=True, dense=True), NDArray[Any])
assert_type(spdict.lasso_path(X, D, [0.1, 0.2], pos=True)[0], csc_matrix[Any])
assert_type(spdict.lasso_path(X, D)[np.ones(3).argmin()], csc_matrix[Any])
assert_type(spdict.lasso_path(X, D, dense=True)[1:], spdict.LassoPath[NDArray[Any]])
assert_type(spdict.lasso_path(X, D).lambdas, NDArray[Any])
assert_type(spdict.somp(X, D, [0], L=1), csc_matrix[Any])
assert_type(spdict.l1L2BCD(X, D, X, [0], 0.1), NDArray[Any])
assert_type(spdict.decompSimplex(X, D), csc_matrix[Any])
spdict.lasso(X, D, None, None, False, -1, 0.1, 0.0, 2, True)

spdict.omp(X, D, 2, rule="best")  # type: ignore[call-overload]
spdict.lasso(X, D, lambda1=0.1, mode=3)  # type: ignore[call-overload]
spdict.lasso(X, D, lamda1=0.1)  # type: ignore[call-overload]
