"""Calls of the approximate pursuit. mypy checks this file; it is never run."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix

import spdict

X, D = np.ones((3, 2)), np.eye(3)

assert_type(spdict.omp(X, D, L=2, approximate=True), csc_matrix[Any])
assert_type(spdict.omp(X, D, L=2, approximate=True, dense=True), NDArray[Any])
