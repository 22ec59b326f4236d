"""The types that a user's script sees for task-driven convolution."""

from typing import assert_type

import numpy as np
import torch
from scipy.sparse import csc_matrix

import spdict
import spdict.torch

X, labels = np.ones((20, 20, 1, 30)), np.arange(30) % 2

model = spdict.train_conv_task_driven(X, labels, 8, (5, 5), loss="logistic", pool=(2, 2))
assert_type(model, spdict.ConvTaskDrivenModel)
assert_type(model.lowpass, float | None)
codes: csc_matrix = model.transform(X)
listed: list[csc_matrix] = model.transform([X, X])
spdict.train_conv_task_driven([X], [X], 8, (5, 5), 0.1, loss="square", pool=None, lowpass=None)
spdict.train_conv_task_driven([(X, labels)], loss="logistic", model=model)
spdict.train_conv_task_driven(X, labels, 8, 5, loss="hinge", pool="sum")  # type: ignore[arg-type]

layer = spdict.torch.ConvLasso2d(1, 8, (5, 5), 0.1, boundary="free", D=model.D)
assert_type(spdict.torch.conv_lasso(torch.ones(1, 1, 9, 9), layer.atoms, 0.1), torch.Tensor)
