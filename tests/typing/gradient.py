"""The types that a user of `lasso_grad` sees."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import spdict

X = D = np.eye(2)
A = spdict.lasso(X, D, lambda1=0.1)
assert_type(spdict.lasso_grad(X, D, A, X), tuple[NDArray[Any], NDArray[Any]])
assert_type(spdict.lasso_grad(X, spdict.Dictionary(D), A, A, lambda2=0.1)[1], NDArray[Any])
