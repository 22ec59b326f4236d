"""spdict.estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian, lasso_objective
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import spdict
from spdict import estimators
from spdict.estimators import (
    KSVD,
    OnlineDictionaryLearning,
    SparseCoder,
    TaskDrivenClassifier,
    TaskDrivenRegressor,
)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks([getattr(estimators, name)() for name in estimators.__all__])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_results_are_those_of_the_flat_functions(dtype):
    X, D = gaussian(8, 300).astype(dtype), gaussian(8, 12, seed=1).astype(dtype)
    codes = SparseCoder(D.T, lambda1=0.2, pos=True).fit_transform(X.T)
    assert_array_equal(codes.T, spdict.lasso(X, D, lambda1=0.2, pos=True, dense=True))
    codes = SparseCoder(D.T, algorithm="omp", L=2, sparse_output=True).fit_transform(X.T)
    assert (codes.format, (spdict.omp(X, D, L=2) != codes.T).nnz) == ("csr", 0)
    assert_array_equal(KSVD(12, L=2).fit(X.T).components_.T, spdict.ksvd(X, 12, 2)[0])
    learned = spdict.trainDL(X, K=12, lambda1=0.1, lambda2=0, iter=9, verbose=False)
    assert_array_equal(OnlineDictionaryLearning(12, max_iter=9).fit(X.T).components_.T, learned)
    model = spdict.train_task_driven(X, X[:2], loss="square", iter=20)
    regressor = TaskDrivenRegressor(max_iter=20).fit(X.T, X[:2].T)
    assert_array_equal(regressor.predict(X.T).T, model.predict(X))


def test_partial_fit_learns_as_well_as_fit():
    X = gaussian(8, 6000)
    learner = OnlineDictionaryLearning(12, batch_size=200)
    for part in np.array_split(X.T, 13) * 5:
        learner = pickle.loads(pickle.dumps(learner.partial_fit(part)))
    costs = [
        lasso_objective(X, fitted.components_.T, fitted.transform(X.T).T, 0.1).mean()
        for fitted in (learner, OnlineDictionaryLearning(12, batch_size=154, max_iter=195).fit(X.T))
    ]
    assert costs[0] < 1.01 * costs[1]


def test_score_and_inverse_transform():
    X = gaussian(8, 200).T
    coder = KSVD(12, L=3).fit(X)
    errors = X - coder.inverse_transform(coder.transform(X))
    assert_allclose(coder.score(X), -np.square(errors).sum(axis=1).mean())


@pytest.mark.parametrize("loss", ["multi-logistic", "logistic", "hinge"])
def test_classifier_in_a_search(loss):
    X, y = make_moons(200, noise=0.1, random_state=0)
    X, y = pd.DataFrame(X, columns=["a", "b"]), np.array(["no", "yes"], object)[y]
    classifier = TaskDrivenClassifier(loss=loss, max_iter=100)
    search = GridSearchCV(classifier, {"n_components": [1, 12]}, cv=2).fit(X, y)
    assert search.best_params_ == {"n_components": 12}
    assert pickle.loads(pickle.dumps(search)).score(X, y) > 0.85
    assert hasattr(search, "predict_proba") == (loss != "hinge")


def test_transformer_in_a_pipeline():
    X, y = make_moons(200, noise=0.1, random_state=0)
    pipeline = make_pipeline(KSVD(L=1), LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"ksvd__n_components": [1, 8]}, cv=2).fit(X, y)
    assert search.best_estimator_[0].transform(X).columns[-1] == "ksvd7"


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SparseCoder(np.eye(4)), "atoms are rows"),
        (SparseCoder(eps=0.1), "need algorithm='omp'"),
        (SparseCoder(algorithm="omp", pos=True), "need algorithm='lasso'"),
        (KSVD(5, dict_init=np.eye(3)), "n_components rows"),
        (TaskDrivenClassifier(loss="square"), "loss must be one of"),
    ],
)
def test_bad_parameters(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(np.eye(3), [0, 1, 0])
