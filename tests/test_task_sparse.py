"""Task-driven learning on sparse signals: the same model, at the cost of the non-zeros."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import spdict
from spdict._learning.task.scaling import Statistics


def documents(rng, words, count, per_document=12):
    """Counts of words. The two classes prefer different words among the first forty."""
    labels = rng.integers(2, size=count)
    rows = rng.integers(words, size=(count, per_document))
    rows[:, :3] = rng.integers(20, size=(count, 3)) + 20 * labels[:, None]
    columns = np.repeat(np.arange(count), per_document)
    counts = rng.uniform(0.5, 2, rows.size)
    return sparse.csc_array((counts, (rows.ravel(), columns)), (words, count)), labels


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bilinear": True},
        {"Z": 6},
        {"mu": 0.5},
        {"posAlpha": True, "posD": True, "lambda2": 0.1},
    ],
    ids=str,
)
def test_sparse_and_dense_signals_take_the_same_steps(rng, options):
    X, labels = documents(rng, 600, 300)
    labels[::3] = 2
    options = {"K": 8, "lambda1": 0.2, "nu": 1e-3, "rho": 0.3, "iter": 5, **options}
    rows = options.get("Z", 600)
    options |= {"D": spdict.normalize(rng.random((rows, 8)) ** 8), "loss": "multi-logistic"}
    scores = []
    for signals in (X, X.toarray()):
        unlabelled = signals if "mu" in options else None
        model = spdict.train_task_driven(signals, labels, X_unlabelled=unlabelled, **options)
        scores.append(model.decision_function(signals))
        if "Z" in options:  # the signs of the principal directions are arbitrary
            options["Z"] = spdict.train_task_driven(X, labels, **options | {"iter": 0}).Z
    assert abs(model.D - options["D"]).max() > 1e-3
    np.testing.assert_allclose(scores[0], scores[1], atol=1e-4)


def test_statistics_of_sparse_features_equal_those_of_dense_ones(rng):
    X = rng.standard_normal((60, 500)) * (
        rng.random((60, 500)) < np.linspace(0, 1, 60)[:, None] ** 3
    )
    X[20, 7], X[-5:] = 1e6, X[-5:] + 3
    np.testing.assert_allclose(Statistics.of(sparse.csc_array(X)), Statistics.of(X))


@pytest.mark.extended
@pytest.mark.parametrize("options", [{}, {"lambda1": 0.3}, {"Z": 5}], ids=str)
@pytest.mark.parametrize("is_stream", [False, True])
def test_memory_follows_the_non_zeros(rng, options, is_stream):
    X, labels = documents(rng, 20_000, 2000)
    data = (iter([(X, labels)]), None) if is_stream else (X, labels)
    tracemalloc.start()
    model = spdict.train_task_driven(*data, loss="logistic", K=4, iter=10, rho=0.1, **options)
    accuracy = np.mean(model.predict(X) == labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy > 0.95
    assert peak < 8 * 20_000 * 200  # one dense minibatch
