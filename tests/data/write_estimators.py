"""Wrote estimators_1.pickle. It was run with spdict at commit 5bca4c0 and scikit-learn 1.9.1.

The file maps a name to (a pickled estimator, X, y, what the estimator gave for X).
Do not write it again with a later version: the tests show that users' older pickles still open.
"""

import pickle
from pathlib import Path

import numpy as np

from spdict import estimators

rng = np.random.default_rng(0)
X, dictionary = rng.standard_normal((30, 3)), rng.standard_normal((4, 3))
y = np.digitize(X[:, 0], [-0.5, 0.5])
cases = {
    "unfitted coder": estimators.SparseCoder(dictionary),
    "coder": estimators.SparseCoder(dictionary, algorithm="omp", L=2).fit(X),
    "cosine coder": estimators.SparseCoder().fit(X),
    "ksvd": estimators.KSVD(4, L=2, max_iter=3).fit(X),
    "online": estimators.OnlineDictionaryLearning(4, max_iter=3).fit(X),
    "partial": estimators.OnlineDictionaryLearning(4).partial_fit(X),
    "softmax": estimators.TaskDrivenClassifier(4, max_iter=3).fit(X, y),
    "one against all": estimators.TaskDrivenClassifier(4, loss="hinge", max_iter=3).fit(X, y),
    "regressor": estimators.TaskDrivenRegressor(4, max_iter=3).fit(X, y),
}
saved = {}
for name, estimator in cases.items():
    method = next(m for m in ("transform", "decision_function", "predict") if hasattr(estimator, m))
    saved[name] = pickle.dumps(estimator, protocol=4), X, y, getattr(estimator, method)(X)
Path(__file__).with_name("estimators_1.pickle").write_bytes(pickle.dumps(saved, protocol=4))
