"""The types that a user of the convolutional functions sees."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix

import spdict

Array = NDArray[Any]
x: Array = np.ones(9)
signals: list[Array] = [x, x]
D = spdict.train_conv(x, 2, 3, 0.1, posAlpha=True)
assert_type(D, Array)
assert_type(spdict.train_conv(iter(signals), 2, (3,), 0.1, batchsize=1), Array)
assert_type(spdict.train_conv(x, 2, 3, 0.1, return_codes=True), tuple[Array, csc_matrix[Any]])
A = spdict.conv_lasso(x, D, 0.1, boundary="free")
assert_type(A, csc_matrix[Any])
assert_type(spdict.conv_lasso(x, D, 0.1, dense=True), Array)
codes = spdict.conv_lasso(signals, D, 0.1)
assert_type(codes, list[csc_matrix[Any]])
assert_type(spdict.conv_reconstruct(D, A, x.shape, boundary="free"), Array)
assert_type(spdict.conv_reconstruct(D, codes, [x.shape, x.shape]), list[Array])
assert_type(spdict.conv_lambda_max(signals, D), float)
assert_type(spdict.conv_lasso_grad(x, D, A, A, boundary="free"), tuple[Array, Array])
assert_type(spdict.conv_lasso_grad(signals, D, codes, codes), tuple[list[Array], Array])
assert_type(spdict.split_lowpass(x), tuple[Array, Array])
assert_type(spdict.split_lowpass(signals, 3.0), tuple[list[Array], list[Array]])
