"""The types that a user's script sees for task-driven learning."""

from typing import assert_type

import numpy as np

import spdict
from spdict.estimators import TaskDrivenClassifier

X, labels = np.ones((4, 30)), np.arange(30) % 2

model = spdict.train_task_driven(X, labels, 10, 0.1, loss="logistic", rho="auto")
assert_type(model, spdict.TaskDrivenModel)
assert_type(model.lambda1, float)
assert_type(model.rho, dict[str, float])
spdict.train_task_driven(X, labels, loss="hinge", D=spdict.Dictionary(np.eye(4)))
spdict.train_task_driven(X, labels, loss="cubic")  # type: ignore[arg-type]
assert_type(TaskDrivenClassifier().fit(X.T, labels), TaskDrivenClassifier)
