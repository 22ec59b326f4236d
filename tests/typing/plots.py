from typing import assert_type

import numpy as np
from matplotlib.axes import Axes

import spdict

X = np.ones((12, 20))
assert_type(spdict.plot_atoms(X, shape=(3, 4), order="C"), Axes)
assert_type(spdict.plot_history({"loss": [1.0, 0.5]}, names="loss"), list[Axes])
assert_type(spdict.plot_history(spdict.train_task_driven(X, X, K=4, loss="square")), list[Axes])
