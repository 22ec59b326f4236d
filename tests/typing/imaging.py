"""A user's calls of the image functions and integrations. mypy checks this file; it is not run."""

from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csc_matrix, csr_array, csr_matrix

import spdict
import spdict.torch
from spdict import estimators, matlab

X, D, flag = np.ones((16, 20)), spdict.Dictionary(np.eye(16)), bool(input())

assert_type(spdict.denoise(X, 0.1, D=D, rule="classical"), NDArray[Any])
assert_type(spdict.denoise(X, channel_axis=None, patch_size=(4, 2)), NDArray[Any])
assert_type(spdict.denoise(X, [1, 2], channel_axis=0), NDArray[Any])
assert_type(spdict.extract_patches(X, (4, 2), (2, 1), channel_axis=None), NDArray[Any])
assert_type(spdict.denoise(X, sigma=1, return_dictionary=True), tuple[NDArray[Any], NDArray[Any]])
assert_type(spdict.inpaint(X, X > 0, lambda1=0.1, iter=2), NDArray[Any])
assert_type(
    spdict.inpaint(X, X > 0, return_dictionary=flag),
    NDArray[Any] | tuple[NDArray[Any], NDArray[Any]],
)
assert_type(spdict.displayPatches(D), NDArray[Any])
assert_type(spdict.bayer(np.ones(12), 1), NDArray[Any])
spdict.denoise(X, 0.1, rule="backward")  # type: ignore[call-overload]

assert_type(matlab.mexLasso(X, D, {"lambda": 0.1}), csc_matrix[Any])
assert_type(matlab.mexOMP(X, D, {"L": 2}, nargout=2), tuple[csc_matrix[Any], NDArray[Any]])
assert_type(matlab.mexTrainDL(X, {}, nargout=2), tuple[NDArray[Any], dict[str, Any]])
assert_type(matlab.ksvd({"data": X}, nargout=3), tuple[NDArray[Any], csc_matrix[Any], NDArray[Any]])
assert_type(matlab.omp(D, X, [], 2), csc_matrix[Any])

learner = estimators.KSVD(dict_init=D, random_state=np.random.RandomState(0)).fit(X.T)
assert_type(learner, estimators.KSVD)
assert_type(learner.transform(X.T), NDArray[Any] | csr_matrix[Any] | csr_array[Any])
assert_type(estimators.SparseCoder(D, algorithm="omp").score(X.T), float)

assert_type(spdict.torch.lasso(torch.ones(16), D, 0.1), torch.Tensor)
assert_type(spdict.torch.Lasso(16, 16, 0.1, D=D).D, torch.Tensor)
