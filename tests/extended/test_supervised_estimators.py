"""The options that only the task-driven estimators have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine, make_circles

import spdict
from spdict.estimators import TaskDrivenClassifier, TaskDrivenRegressor

X = np.random.default_rng(0).standard_normal((400, 4))
QUICK = {"n_components": 10, "rho": 0.1, "max_iter": 20}
FLAT = {"K": 10, "rho": 0.1, "iter": 20}


@pytest.mark.parametrize(
    "data", [load_wine(return_X_y=True), make_circles(400, noise=0.05, random_state=0)]
)
def test_defaults_need_no_preparation(data):
    samples, y = data
    assert TaskDrivenClassifier().fit(samples[::2], y[::2]).score(samples[1::2], y[1::2]) > 0.93


@pytest.mark.parametrize("options", [{"bilinear": True}, {"Z": 3, "nu2": 1e-3}])
def test_options_reach_the_flat_function(options):
    y, weights = X[:, 0] + X[:, 1], abs(X[:, 3])
    regressor = TaskDrivenRegressor(**QUICK, **options).fit(X, y, weights)
    model = spdict.train_task_driven(X.T, y, loss="square", sample_weight=weights, **FLAT | options)
    assert_array_equal(regressor.predict(X), model.predict(X.T))
    assert_array_equal(regressor.transform(X), model.transform(X.T).toarray().T)
    assert (regressor.lambda1_, regressor.nu_) == (model.lambda1, model.nu)


@pytest.mark.parametrize(
    ("kind", "marker", "loss"),
    [(TaskDrivenClassifier, -1, "multi-logistic"), (TaskDrivenRegressor, np.nan, "square")],
)
def test_unlabelled_samples(kind, marker, loss):
    y = np.where(np.arange(400) < 300, X[:, 0] > 0, marker)
    frame = pd.DataFrame(X, columns=list("abcd"))
    estimator = kind(unlabelled=marker, mu=0.3, **QUICK).fit(frame, y)
    model = spdict.train_task_driven(
        X[:300].T, y[:300], loss=loss, X_unlabelled=X[300:].T, mu=0.3, **FLAT
    )
    assert_array_equal(estimator.components_, model.D.T)
    assert estimator.feature_names_in_.tolist() == list("abcd")


def test_minus_one_is_an_ordinary_label_by_default():
    y = np.where(X[:, 0] > 0, 1, -1)
    assert TaskDrivenClassifier(**QUICK).fit(X, y).classes_.tolist() == [-1, 1]


def test_class_weights_are_given_by_label():
    y = np.where(X[:, 0] + X[:, 1] > 1, "high", "low")
    plain, weighted = (
        TaskDrivenClassifier(class_weight=given, **QUICK).fit(X[:, :1], y).predict(X[:, :1])
        for given in (None, {"high": 5})
    )
    assert np.mean(weighted == "high") > np.mean(plain == "high") + 0.1


def test_early_stopping():
    options = QUICK | {"max_iter": 5000, "early_stopping": True, "n_iter_no_change": 2}
    y = X[:, 0] + X[:, 3] > 0
    classifier = TaskDrivenClassifier(**options).fit(X[:, :3], y, sample_weight=1 + y)
    assert classifier.n_iter_ == classifier.model_.history["validation_iteration"][-1] < 5000
