"""The automatic task-driven model, which chooses its own scaling and form."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense
from scipy import sparse

import spdict
from spdict._learning.task import scaling

ALL = np.random.default_rng(0).standard_normal((4, 900))
X, X_TEST = ALL[:, :500], ALL[:, 500:]
RING = np.hypot(ALL[0], ALL[1]) > 1.2
VALUES = np.array([3 * ALL[0] + ALL[1] ** 2, np.sin(2 * ALL[2])])
UNITS, OFFSETS = 2.0 ** np.array([[-20], [0], [9], [30]]), np.array([[1], [-50], [0], [1e12]])
QUICK = {"K": 16, "rho": 0.1, "iter": 20, "batchsize": 50}  # a given rho needs no trials


def train(signals, Y, loss, **options):
    return spdict.train_task_driven(signals, Y[..., :500], loss=loss, numThreads=1, **options)


def unexplained(model, signals, Y):
    return np.mean((model.predict(signals[:, 500:]) - Y[..., 500:]) ** 2, -1) / np.var(Y, -1)


def test_an_even_function_is_learned_from_a_raw_table_with_fill_values(rng):
    table = ALL * UNITS + OFFSETS
    spoiled = np.where(rng.random((4, 500)) < 0.02, 1e20, table[:, :500])
    model = train(spoiled, RING, "logistic")
    assert np.mean(model.predict(table[:, 500:]) == RING[500:]) > 0.92
    assert len(model.D) == 4


def test_each_output_is_scaled_on_its_own():
    Y = VALUES * [[1e6], [1e-6]]
    assert unexplained(train(X, Y, "square"), ALL, Y).max() < 0.1


@pytest.mark.parametrize("bilinear", [False, True])
def test_the_attributes_give_the_codes_and_the_predictions(bilinear):
    model = train(X * UNITS, VALUES * [[5], [0.1]] + 7, "square", bilinear=bilinear, **QUICK)
    signals = X_TEST * UNITS
    centre, scale, limit = (part[:, None] for part in model.scaling[:3])
    scaled = np.clip((signals - centre) / scale, -limit, limit)
    inputs = spdict.normalize(np.insert(scaled, 4, model.constant, axis=0))
    atoms = np.vstack([model.D, model.D_constant])
    A = spdict.lasso(inputs, atoms, lambda1=model.lambda1, lambda2=model.lambda2, pos=True)
    assert_allclose(dense(model.transform(signals)), dense(A), atol=1e-8)
    outputs = np.einsum("mn,cmk,kn->cn", scaled, model.W, dense(A)) if bilinear else model.W @ A
    if model.linear is not None:
        outputs += model.linear @ model.linear_scaling(signals)
    assert_allclose(model.predict(signals), outputs + model.intercept[:, None], atol=1e-7)


def test_a_trend_is_followed_beyond_the_training_data(rng):
    time = np.arange(710)
    series = 300 + time / 10 + 3 * np.sin(time / 2) + rng.normal(0, 0.2, 710)
    windows = sliding_window_view(series, 11).T
    model = train(windows[:10, :500], windows[10], "square", **QUICK)
    assert np.abs(model.predict(windows[:10, 500:]) - windows[10, 500:]).mean() < 0.3


def test_gains_are_removed_if_they_carry_no_information(rng):
    gains = rng.lognormal(0, 2, 900)
    Y = ALL[0] / np.linalg.norm(ALL, axis=0)
    model = train(X * gains[:500], Y, "square", **QUICK)
    assert unexplained(model, ALL * gains, Y) < 0.02


def test_the_scaling_of_awkward_features(rng):
    rare = np.arange(500) % 100 == 0
    features = np.array(
        [X[0], np.full(500, 0.1), rare, np.where(rare, -9999, X[1]), np.exp(2 * X[2])]
    )
    own = scaling.candidates(features, np.dtype(float), True)[0]
    scaled = own(features)
    assert_allclose(scaled[0].std(), 1, rtol=0.1)
    assert not own(features + 1)[1].any()
    assert 1 < scaled[2].max() < 4
    assert abs(scaled[3]).max() < 5
    assert_allclose(scaled[4] * own.scale[4] + own.centre[4], features[4])  # a long tail is data


def test_rare_words_weigh_more_in_documents_of_unit_norm(rng):
    counts = rng.poisson(np.geomspace(0.01, 0.16, 60)[:, None], (60, 4000))
    documents = scaling.candidates(sparse.csc_array(counts), np.dtype(float), True)[-1]
    assert documents.unit_norm
    assert_allclose(documents.scale[-1] / documents.scale[0], 2, rtol=0.1)


def test_sparse_signals_stay_sparse_and_give_the_same_model(rng):
    counts = rng.poisson(0.03, (80, 500)) + np.eye(80, 1) * rng.uniform(1, 2, 500)
    labels = counts[1:20].sum(axis=0) > 0
    models = [
        train(form(counts), labels, "logistic", **QUICK) for form in (np.array, sparse.csr_array)
    ]
    assert sparse.issparse(models[1].scaling(sparse.csc_array(counts)))
    assert_allclose(*(model.decision_function(counts) for model in models), atol=1e-3)
    assert np.mean(models[1].predict(sparse.csc_array(counts)) == labels) > 0.95


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"Z": 3},
        {"Z": np.eye(4, dtype="f4")[:3]},
        {"X_unlabelled": np.float32(X_TEST)},
        {"posD": True},
    ],
)
def test_the_choices_survive_every_way_to_store_and_resume(options, tmp_path):
    signals, Y = np.float32(X), np.float32(VALUES)
    whole = train(signals, Y, "square", **QUICK | options)
    half = QUICK | options | {"iter": 10}
    first = train(signals, Y, "square", checkpoint=tmp_path / "run", **half)
    models = [train(signals, Y, "square", checkpoint=tmp_path / "run", **QUICK | options)]
    first.save(tmp_path / "model")
    copies = spdict.load(tmp_path / "model"), first.from_dict(first.to_dict())
    for copy in (*copies, pickle.loads(pickle.dumps(first))):
        models.append(train(signals, Y, "square", model=copy, **half | {"Z": None}))
    for model in models:
        assert_array_equal(model.predict(X_TEST), whole.predict(X_TEST))
    assert whole.D.dtype == whole.W.dtype == whole.predict(signals).dtype == np.float32
    assert unexplained(whole, ALL, VALUES)[0] < 0.3


def test_a_stream_is_scaled_too():
    table = ALL * UNITS + OFFSETS
    stream = [(table[:, i : i + 100], VALUES[0, i : i + 100]) for i in range(0, 500, 100)]
    model = spdict.train_task_driven(stream, loss="square", **QUICK)
    assert unexplained(model, table, VALUES[0]) < 0.15


def test_a_given_penalty_or_dictionary_gives_the_plain_model():
    for given in ({"lambda1": 0.3}, {"D": spdict.Dictionary(X[:, :16])}):
        model = train(X, RING, "logistic", **QUICK | given)
        assert model.scaling is model.linear is model.constant is None
        expected = spdict.lasso(X, model.D, lambda1=model.lambda1)
        assert_allclose(dense(model.transform(X)), dense(expected), atol=1e-9)


@pytest.mark.parametrize("options", [QUICK, {"lambda1": 0.3, "K": 8, "iter": 5, "batchsize": 20}])
def test_the_user_is_told_if_nothing_was_learned(options, rng):
    with pytest.warns(UserWarning, match="does not clearly beat a constant"):
        train(X, rng.random(500) < 0.2, "logistic", **options)
