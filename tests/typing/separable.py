"""A user's calls with separable dictionaries. mypy checks this file; it is never run."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix

import spdict

X, D = np.ones((6, 5)), spdict.Kronecker(np.eye(2), np.eye(3))
A = spdict.lasso(X, D, lambda1=0.1)

assert_type(D.factors, tuple[NDArray[Any], ...])
assert_type(spdict.omp(X, D, L=2), csc_matrix[Any])
assert_type(spdict.lasso_grad(X, D, A, A), tuple[NDArray[Any], tuple[NDArray[Any], ...]])
assert_type(spdict.lasso_grad(X, np.eye(6), A, A), tuple[NDArray[Any], NDArray[Any]])
assert_type(
    spdict.train_separable(X, (2, 3), (4, 4), L=2), tuple[spdict.Kronecker, csc_matrix[Any]]
)
assert_type(spdict.train_separable(X, D=D, eps=0.1, return_history=True)[2], dict[str, list[float]])
