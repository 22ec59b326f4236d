"""spdict.estimators."""

import copy
import pickle
import weakref
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian, lasso_objective
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_moons
from sklearn.decomposition import sparse_encode
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

import spdict
from spdict import estimators
from spdict.estimators import (
    KSVD,
    OnlineDictionaryLearning,
    SparseCoder,
    TaskDrivenClassifier,
    TaskDrivenRegressor,
)

# Many checks fit random targets.
pytestmark = pytest.mark.filterwarnings("ignore:the model does not clearly beat")

LEARNERS = [
    kind(max_iter=3)
    for kind in (KSVD, OnlineDictionaryLearning, TaskDrivenClassifier, TaskDrivenRegressor)
]
ALL = [SparseCoder(), *LEARNERS]
with (Path(__file__).parents[1] / "data" / "estimators_1.pickle").open("rb") as file:
    SAVED = pickle.load(file)


def output(estimator, X):
    method = next(m for m in ("decision_function", "predict", "transform") if hasattr(estimator, m))
    return getattr(estimator, method)(X)


def labelled(count=60):
    X = gaussian(4, count).T
    return X, (X[:, 0] > 0).astype(int)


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


@pytest.mark.parametrize("estimator", ALL, ids=repr)
def test_scikit_learn_checks_of_frames_and_names(estimator):
    names = ["dataframe_column_names_consistency"]
    if hasattr(estimator, "transform"):
        names += ["get_feature_names_out_error", "transformer_get_feature_names_out_pandas"]
        names += ["transformer_get_feature_names_out", "set_output_transform"]
    for name in names:
        getattr(estimator_checks, f"check_{name}")(type(estimator).__name__, clone(estimator))


def test_a_coder_with_a_dictionary_needs_no_fit():
    X, atoms = pd.DataFrame(gaussian(4, 9).T, range(9, 18), list("abcd")), gaussian(4, 6, seed=1).T
    pipeline = make_pipeline(SparseCoder(atoms)).set_output(transform="pandas")
    check_is_fitted(pipeline)
    codes, fitted = pipeline.transform(X), clone(pipeline).fit(X)
    pd.testing.assert_frame_equal(codes, fitted.transform(X))
    assert_array_equal(codes.index, X.index)
    assert_array_equal(pipeline.get_feature_names_out(), [f"sparsecoder{i}" for i in range(6)])
    assert_allclose(pipeline.inverse_transform(codes), codes @ atoms)
    assert pipeline.score(X) == fitted.score(X)
    assert not hasattr(pipeline[0], "n_features_in_")
    with pytest.raises(NotFittedError):
        SparseCoder().transform(X)


@pytest.mark.parametrize("first", [None, np.eye(4)[:2]])
def test_a_fitted_coder_follows_a_new_dictionary(first):
    X, atoms = gaussian(4, 9).T, gaussian(4, 6, seed=1).T
    coder = SparseCoder(first).fit(X).set_params(dictionary=atoms)
    assert_array_equal(coder.transform(X).T, spdict.lasso(X.T, atoms.T, lambda1=0.1, dense=True))
    assert_array_equal(coder.inverse_transform(np.eye(6)), atoms)
    assert len(coder.get_feature_names_out()) == 6


@pytest.mark.parametrize("estimator", LEARNERS, ids=repr)
def test_levels_of_verbose(estimator, capsys):
    for level in (0, 2, np.int64(10)):
        clone(estimator).set_params(verbose=level).fit(*labelled())
        assert bool(capsys.readouterr().err) == (level > 0)


@pytest.mark.parametrize(
    ("n_jobs", "config", "threads"),
    [(None, {}, -1), (None, {"n_jobs": 1}, 1), (None, {"n_jobs": 3}, 3), (2, {"n_jobs": 1}, 2)],
)
def test_threads_follow_joblib(n_jobs, config, threads, monkeypatch):
    asked, lasso = [], spdict.lasso

    def recording(*arguments, **options):
        asked.append(options["numThreads"])
        return lasso(*arguments, **options)

    monkeypatch.setattr(spdict, "lasso", recording)
    with joblib.parallel_config(**config):
        SparseCoder(np.eye(2), n_jobs=n_jobs).transform(np.eye(2))
    assert asked == [threads]


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="no such option")
@pytest.mark.parametrize("estimator", ALL[:3], ids=repr)
def test_sparse_interface(estimator):
    X, _ = labelled()
    dense = clone(estimator).fit_transform(X)
    for interface, kind in (("sparray", sparse.csr_array), ("spmatrix", sparse.csr_matrix)):
        with sklearn.config_context(sparse_interface=interface):
            codes = clone(estimator).set_params(sparse_output=True).fit_transform(X)
        assert type(codes) is kind
        assert_array_equal(codes.toarray(), dense)


@pytest.mark.parametrize("estimator", LEARNERS[1:], ids=repr)
@pytest.mark.parametrize(
    ("max_iter", "batch_size", "expected"), [(None, 25, 6), (None, 500, 2), (4, 25, 4), (9, 25, 6)]
)
def test_max_epochs(estimator, max_iter, batch_size, expected):
    by_epochs, by_batches = (
        clone(estimator).set_params(batch_size=batch_size, **limits).fit(*labelled())
        for limits in ({"max_iter": max_iter, "max_epochs": 2}, {"max_iter": expected})
    )
    assert by_epochs.n_iter_ == expected
    assert_array_equal(by_epochs.components_, by_batches.components_)


@pytest.mark.parametrize("estimator", ALL, ids=repr)
def test_hidden_entries_are_refused(estimator):
    X, y = labelled()
    hidden = np.ma.masked_greater(X, X.max() - 1e-9)
    fitted = clone(estimator).fit(np.ma.array(X), y)
    start = "dictionary" if isinstance(estimator, SparseCoder) else "dict_init"
    calls = [
        lambda: clone(estimator).fit(hidden, y),
        lambda: clone(estimator).fit(list(hidden), y),
        lambda: clone(estimator).set_params(**{start: hidden}).fit(X, y),
        lambda: output(fitted, hidden),
        lambda: fitted.score(hidden, y),
    ]
    if hasattr(fitted, "inverse_transform"):
        calls.append(lambda: fitted.inverse_transform(np.ma.masked_less(fitted.transform(X), 0)))
    else:
        calls.append(lambda: clone(estimator).fit(X, np.ma.masked_equal(y, 1)))
    for call in calls:
        with pytest.raises(ValueError, match="hidden entries"):
            call()


@pytest.mark.parametrize("estimator", ALL, ids=repr)
def test_float32_stays_float32(estimator):
    X, y = (array.astype("f4") for array in labelled())
    fitted = clone(estimator).fit(X, y)
    assert output(fitted, X).dtype == "f4"
    if hasattr(fitted, "inverse_transform"):
        assert fitted.inverse_transform(fitted.transform(X)).dtype == "f4"


@pytest.mark.parametrize("estimator", LEARNERS, ids=repr)
@pytest.mark.parametrize("kind", [int, np.random.RandomState, np.random.default_rng])
def test_random_state(estimator, kind):
    first, again, other = (
        clone(estimator).set_params(random_state=kind(seed)).fit(*labelled()).components_
        for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_missing_label_is_not_a_class():
    with pytest.raises(ValueError, match="NaN"):
        TaskDrivenClassifier().fit(np.eye(3), ["a", "b", np.nan])


def test_scikit_learns_coders_as_the_porting_guide_maps_them():
    X, atoms = gaussian(20, 9).T, spdict.normalize(gaussian(20, 30, seed=1)).T
    for theirs, ours in (
        ({"algorithm": "lasso_lars", "alpha": 0.1}, {"lambda1": 0.1}),
        ({"algorithm": "lasso_cd", "alpha": 0.2, "positive": True}, {"lambda1": 0.2, "pos": True}),
        ({"algorithm": "omp", "n_nonzero_coefs": 2}, {"algorithm": "omp", "rule": "classical"}),
        ({"algorithm": "lars", "n_nonzero_coefs": 3}, {"lambda1": 0, "L": 3}),
    ):
        expected = sparse_encode(X, atoms, **theirs)
        tolerance = 1e-3 if theirs["algorithm"] == "lasso_cd" else 1e-10  # theirs is approximate
        assert_allclose(SparseCoder(atoms, **ours).transform(X), expected, atol=tolerance)


def test_fit_forgets_partial_fit():
    X, _ = labelled()
    learner = OnlineDictionaryLearning(max_iter=3).partial_fit(gaussian(7, 20).T)
    assert_array_equal(learner.fit(X).components_, clone(learner).fit(X).components_)
    assert learner.partial_fit(X[:1]).n_iter_ == 4


@pytest.mark.parametrize("loss", ["multi-logistic", "hinge"])
def test_calibration_and_cross_validated_predictions(loss):
    X = gaussian(2, 150).T
    y = np.array(["low", "middle", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    calibrated = CalibratedClassifierCV(TaskDrivenClassifier(loss=loss, max_iter=20), cv=2)
    probabilities = cross_val_predict(calibrated, X, y, cv=2, method="predict_proba")
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(np.unique(y)[probabilities.argmax(axis=1)] == y) > 0.6  # chance is 0.4


@pytest.mark.parametrize("name", SAVED)
def test_older_pickles(name):
    pickled, X, y, expected = SAVED[name]
    estimator = pickle.loads(pickled)
    assert_allclose(output(estimator, X), expected, atol=1e-9)
    assert estimator.get_params().keys() == type(estimator)().get_params().keys()
    assert output(clone(estimator).fit(X, y), X).shape == expected.shape
    if hasattr(estimator, "partial_fit"):
        before, steps = estimator.score(X), estimator.n_iter_
        assert estimator.partial_fit(X).n_iter_ == steps + 1
        assert estimator.score(X) > 1.1 * before


@pytest.fixture
def dictionaries(monkeypatch):
    """The dictionaries that reach `spdict.lasso`."""
    seen, lasso = [], spdict.lasso
    monkeypatch.setattr(spdict, "lasso", lambda X, D, **rest: seen.append(D) or lasso(X, D, **rest))
    return seen


@pytest.mark.parametrize("estimator", ALL[:3], ids=repr)
def test_changes_of_the_atoms_are_followed(estimator, dtype):
    X, atoms = labelled()[0].astype(dtype), gaussian(4, 6, seed=1).T
    fitted = clone(estimator).fit(X)
    name = "dictionary" if isinstance(fitted, SparseCoder) else "components_"
    for change in (lambda: setattr(fitted, name, atoms), lambda: np.negative(atoms, out=atoms)):
        before = fitted.transform(X)
        change()
        assert not np.array_equal(fitted.transform(X), before)
        assert_array_equal(fitted.transform(X), copy.deepcopy(fitted).transform(X))


def test_the_dictionary_is_kept_but_not_pickled(dictionaries):
    X, _ = labelled()
    fitted = OnlineDictionaryLearning(max_iter=3).fit(X)
    pickled = pickle.dumps(fitted)
    fitted.transform(X[:1])
    fitted.score(X)
    assert dictionaries[-1] is dictionaries[-2]
    assert pickle.dumps(fitted) == pickled
    kept = weakref.ref(dictionaries[-1])
    dictionaries.clear()
    del fitted
    assert kept() is None


def test_a_dictionary_has_its_atoms_as_columns(dtype, dictionaries):
    (X, y), D = labelled(), spdict.Dictionary(gaussian(4, 4, seed=1))
    X = X.astype(dtype)
    codes = SparseCoder(D).transform(X)
    assert (dictionaries[0] is D) == (dtype == np.float64)
    assert_array_equal(codes, SparseCoder(D.atoms.T).transform(X), strict=True)
    for learner in LEARNERS:
        found, expected = (clone(learner).set_params(dict_init=d).fit(X, y) for d in (D, D.atoms.T))
        assert_array_equal(found.components_, expected.components_)


@pytest.mark.parametrize("estimator", LEARNERS[:2], ids=repr)
def test_limit_outliers(estimator):
    X, _ = labelled(300)
    X[0] *= 1e4
    with pytest.warns(UserWarning, match="limit_outliers=False"):
        limited = clone(estimator).fit(X)
    full = clone(estimator).set_params(limit_outliers=False).fit(X)
    assert not np.allclose(full.components_, limited.components_)
