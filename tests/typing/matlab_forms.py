"""The types that a user of the MATLAB forms sees."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix

from spdict import matlab

X, D = np.ones((4, 9)), np.eye(4)

assert_type(matlab.omp(D.T @ X, D, 2), csc_matrix[Any])
assert_type(matlab.omp(D, X, [], 2, "gammamode", "full"), csc_matrix[Any] | NDArray[Any])
assert_type(matlab.omp2(D, X, [], 0.1, maxatoms=2), csc_matrix[Any])
assert_type(matlab.OMPerr(D, X, 0.1), csc_matrix[Any])
assert_type(matlab.ksvd({}, "tr", 5, seed=None), NDArray[Any])
assert_type(matlab.MOD(X, {}, nargout=2), tuple[NDArray[Any], dict[str, Any]])
assert_type(matlab.ompdenoise2({}, -1, nargout=2), tuple[NDArray[Any], float])
assert_type(matlab.ksvddenoise({}, nargout=3), tuple[NDArray[Any], NDArray[Any], float])
assert_type(matlab.denoiseImageKSVD(X, 1, 4, "blockSize", 2), NDArray[Any])
assert_type(matlab.dictdist(D, D, nargout=2), tuple[float, float])
assert_type(matlab.remove_dc(X, "columns", nargout=2), tuple[NDArray[Any], NDArray[Any]])
assert_type(matlab.showdict(D, [2, 2], 2, 2, "lines", "linewidth", 2), NDArray[Any])
assert_type(matlab.mexRidgeRegression(X, D, X, {}), NDArray[Any])
