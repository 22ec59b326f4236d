"""train_conv_task_driven."""

import pickle
from dataclasses import replace

import conv_oracles
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spdict
from spdict._convolution.task.predictor import ConvPredictor, MeanOverSamples
from spdict._convolution.task.samples import row_of_arrays
from spdict._learning.task.examples import Targets
from spdict._proximal.losses import LOSSES

pytestmark = pytest.mark.filterwarnings("ignore:the model does not clearly beat")

PATTERNS = np.array([[1.0, 2, -2, -1, 1], [1, -2, 2, -1, 0], [-2, 0, 2, 2, -2]])
QUICK = {"rho": 0.01, "nu": 1e-3, "lambda2": 0.1}  # these leave nothing to search for


def train(*arguments, **options):
    return spdict.train_conv_task_driven(*arguments, numThreads=1, **options)


def labelled(count, seed=0, classes=2, length=30):
    """The label says which pattern a signal holds, at a random position."""
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(0, 0.3, (length, 1, count)), np.arange(count) % classes
    for i, start in enumerate(rng.integers(length - 4, size=count)):
        X[start : start + 5, 0, i] += PATTERNS[labels[i]]
    return X, labels


def noisy_and_clean(length, seed=0):
    rng = np.random.default_rng(seed)
    clean = np.convolve(rng.random(length) < 0.05, PATTERNS[0], "same")
    return clean + rng.normal(0, 0.4, length), clean


def random_task(pool, sides, count=6):
    """Return signals of two channels, and three outputs for each signal or for each sample."""
    rng = np.random.default_rng(1)
    shapes = [tuple(3 * np.array(sides) + i % 2 * (pool is not None)) for i in range(count)]
    X = [rng.standard_normal((*shape, 2)) + 5 for shape in shapes]
    signals = [rng.standard_normal((*shape, 3)) for shape in shapes]
    return X, signals if pool is None else rng.standard_normal((3, count))


FORMS = [
    ("mean", (4,), "inside", False),
    ("max", (3, 2), "circular", True),
    ((2, 3), (3, 2), "free", False),
    (3, (4,), "inside", True),
    (None, (4,), "free", False),
    (None, (2, 3), "inside", True),
]


@pytest.mark.parametrize(("pool", "sides", "boundary", "pos"), FORMS)
def test_the_step_follows_finite_differences(pool, sides, boundary, pos):
    X, Y = random_task(pool, sides)
    options = {"pool": pool, "boundary": boundary, "posAlpha": pos, "iter": 0}
    model = train(X, Y, 3, sides, 0.5, loss="square", **options, **QUICK)
    predictor = replace(ConvPredictor.of(model._settings, 1), gap=1e-13, residual=1e-11)
    loss, nu, rng = LOSSES["square"], 0.3, np.random.default_rng(2)
    if pool is None:
        loss, Y = MeanOverSamples(loss, 3), np.transpose([y.ravel() for y in Y])
    signals = row_of_arrays([x if x.ndim == 3 else x[None] for x in X])
    targets = Targets(Y, rng.random((1, len(X))))
    part = model._parameters[0]
    part = part._replace(D=0.9 * part.D)  # inside the ball, so that the projection does nothing

    def objective(name, change):
        moved = part._replace(**{name: getattr(part, name) + change})
        losses = targets.losses(loss, predictor.scores([moved], signals)[0])
        return losses.mean() + nu / 2 * np.sum(moved.W**2)

    rates = dict.fromkeys(["D", "W", "intercept"], 1e-4)
    new, _ = predictor.optimiser(loss, nu, 0, False).step(part, signals, targets, None, 0, rates)
    for name, rate in rates.items():
        gradient = (getattr(part, name) - getattr(new, name)) / rate
        change = 1e-6 * rng.standard_normal(gradient.shape)
        difference = (objective(name, change) - objective(name, -change)) / 2
        assert np.sum(gradient * change) == pytest.approx(difference, rel=1e-4, abs=0)


def by_definition(model, x):
    """Predict from the public attributes, as the manual describes it."""
    axes = x.ndim - 1
    low, high = spdict.split_lowpass(x / model.scale, model.lowpass, ndim=axes)
    options = {"lambda2": model.lambda2, "pos": model.posAlpha, "boundary": model.boundary}
    maps = spdict.conv_lasso(high, model.D, model.lambda1, **options, dense=True)
    assert_allclose(model.transform(x).toarray().ravel(), maps.ravel(), atol=1e-3)
    if not model.posAlpha:
        maps = np.stack([maps, -maps], -1).clip(0).reshape(*maps.shape[:-1], -1)
    if model.pool is None:
        shape = *x.shape[:-1], len(model.intercept)
        filtered = conv_oracles.synthesis(model.W, maps, shape, model.boundary)
        return filtered + np.concatenate([low, high], -1) @ model.linear.T + model.intercept
    if isinstance(model.pool, str):
        pooled = getattr(maps, model.pool)(axis=tuple(range(axes)))
    else:
        pooled = maps
        for axis, count in enumerate(model.pool):
            cells = np.arange(maps.shape[axis]) * count // maps.shape[axis]
            means = [pooled.compress(cells == cell, axis).mean(axis) for cell in range(count)]
            pooled = np.stack(means, axis)
    levels = low.mean(axis=tuple(range(axes)))
    return np.tensordot(model.W, pooled, pooled.ndim) + model.linear @ levels + model.intercept


@pytest.mark.parametrize(("pool", "sides", "boundary", "pos"), FORMS)
def test_predictions_follow_from_the_attributes(pool, sides, boundary, pos):
    X, Y = random_task(pool, sides)
    options = {"pool": pool, "boundary": boundary, "posAlpha": pos, "iter": 3}
    model = train(X, Y, 3, sides, loss="square", **options | QUICK | {"rho": 1e-4})
    x = np.random.default_rng(3).standard_normal((*(4 * np.array(sides) + 1), 2)) + 5
    expected = by_definition(model, x)
    assert_allclose(model.predict(x).reshape(expected.shape), expected, atol=2e-3)
    assert np.linalg.norm(model.D.reshape(-1, 3), axis=0).max() < 1 + 1e-12


def test_training_finds_weak_patterns_that_unsupervised_atoms_miss():
    def with_clutter(count, seed):
        X, labels = labelled(count, seed)
        return X + 2 * np.sin(np.arange(30)[:, None, None] + np.arange(count) ** 2.0), labels

    (X, y), (X_test, y_test) = with_clutter(200, 0), with_clutter(200, 1)
    start = train(X, y, 2, 5, loss="logistic", pool="max", iter=0)
    model = train(X, y, loss="logistic", model=start, iter=150)
    before, after = (np.mean(m.predict(X_test) != y_test) for m in (start, model))
    assert after < min(before / 2, 0.1)
    assert_allclose(model.predict_proba(X_test).sum(axis=0), 1)


def test_denoising_does_not_depend_on_units_and_offsets():
    (x, y), (x_test, y_test) = noisy_and_clean(3000), noisy_and_clean(2000, 1)
    errors = []
    for scale, offset in [(1, 0), (1e-7, 1e-3)]:
        model = train(scale * x + offset, y / scale - 9, 2, 5, loss="square", pool=None, iter=30)
        errors.append(np.mean(((model.predict(scale * x_test + offset) + 9) * scale - y_test) ** 2))
    assert errors[0] < np.mean((x_test - y_test) ** 2) / 4
    assert errors[1] == pytest.approx(errors[0], rel=0.03)


def test_a_fill_value_does_not_spoil_training():
    (x, y), (x_test, y_test) = noisy_and_clean(3000), noisy_and_clean(2000, 1)
    x[100], y[2000] = -1e9, 1e9
    model = train(x, y, 2, 5, loss="square", pool=None, iter=10, **QUICK)
    assert np.mean((model.predict(x_test) - y_test) ** 2) < np.mean((x_test - y_test) ** 2) / 3


@pytest.mark.parametrize("loss", ["hinge", "multi-logistic"])
def test_several_classes(loss):
    (X, y), (X_test, y_test) = labelled(90, 0, 3), labelled(60, 1, 3, length=45)
    names = np.array(["a", "b", "c"])
    model = train(X, names[y], 4, 5, 1.0, loss=loss, pool="max", iter=5, **QUICK)
    dictionaries = 3 if loss == "hinge" else 1
    assert model.D.size == dictionaries * 5 * 4
    assert model.transform(X_test).shape == (dictionaries * 41 * 4, 60)
    assert np.mean(model.predict(X_test) == names[y_test]) > 0.9


def test_layouts_and_types_of_predicted_signals():
    x, y = (part.astype(np.float32) for part in noisy_and_clean(400))
    model = train(x, y, 2, 5, 0.5, loss="square", pool=None, iter=2, **QUICK)
    assert model.D.dtype == model.W.dtype == model.predict(x).dtype == np.float32
    several = model.predict(np.stack([x[:50], x[50:100]], -1)[:, None])
    listed = model.predict([x[:50], x[:3]])
    assert [several.shape, *(part.shape for part in listed)] == [(50, 1, 2), (50,), (3,)]
    assert_allclose(several[:, 0, 0], listed[0], atol=1e-4)
    assert model.predict([]) == model.transform([]) == []
    assert model.predict(np.zeros((9, 1, 0))).shape == (9, 1, 0)


def small_job(pool):
    X, Y = noisy_and_clean(600) if pool is None else labelled(40)
    loss = "square" if pool is None else "logistic"
    return X, Y, {"K": 2, "atom_shape": 5, "lambda1": 0.5, "loss": loss, "pool": pool} | QUICK


@pytest.mark.parametrize("pool", ["max", None])
@pytest.mark.parametrize("is_stream", [False, True])
def test_resuming_gives_the_same_model(pool, is_stream, tmp_path):
    X, Y, options = small_job(pool)

    def run(X=X, **more):
        halves = zip(np.split(X, 2, -1), np.split(Y, 2), strict=True)
        return train(*([list(halves)] if is_stream else [X, Y]), batchsize=8, **options | more)

    whole, path = run(iter=6), tmp_path / "run.npz"
    stopped = run(iter=6, checkpoint=path, callback=lambda state: state.iteration == 3)
    assert_array_equal(spdict.load(path).D, stopped.D)
    assert not np.array_equal(stopped.D, whole.D)
    assert_array_equal(run(iter=6, checkpoint=path).predict(X), whole.predict(X))
    if not is_stream:
        assert_array_equal(run(iter=3, model=stopped).D, whole.D)
    with pytest.raises(ValueError, match="X has other values"):
        run(X + (X > 2), iter=6, checkpoint=path)
    with pytest.raises(ValueError, match="lowpass was"):
        run(iter=6, checkpoint=path, lowpass=3.0)


@pytest.mark.parametrize("pool", [2, None])
def test_saving_and_threads_change_nothing(pool, tmp_path):
    X, Y, options = small_job(pool)
    model = train(X, Y, iter=2, **options)
    spdict.save(tmp_path / "one", model)
    spdict.save(tmp_path / "list", [model])
    for copy in (
        spdict.load(tmp_path / "one"),
        spdict.load(tmp_path / "list")[0],
        pickle.loads(pickle.dumps(model)),
        spdict.ConvTaskDrivenModel.from_dict(model.to_dict()),
        spdict.train_conv_task_driven(X, Y, iter=2, numThreads=3, **options),
    ):
        assert type(copy) is spdict.ConvTaskDrivenModel
        assert_array_equal(copy.decision_function(X), model.decision_function(X))


def test_a_stream_may_refill_its_buffer():
    X, Y, options = small_job(None)
    pairs, buffer = list(zip(np.split(X, 4), np.split(Y, 4), strict=True)), np.empty(150)
    refilled = ((np.positive(x, out=buffer), y) for x, y in pairs)
    models = [train(stream, batchsize=7, **options) for stream in (iter(pairs), refilled)]
    assert models[0].iteration == 5  # there are 32 crops
    assert_array_equal(models[0].D, models[1].D)


def test_validation_weights_and_fixed_atoms():
    X, y, options = small_job("max")
    D = PATTERNS[:2].T[:, None]
    flipped = np.concatenate([X, X], -1), np.append(y, 1 - y)
    weights = np.repeat([0, 1], 40)
    options |= {"D": D, "learn": "W", "validation": (X, 1 - y), "patience": 1, "iter": 100}
    model = train(*flipped, sample_weight=weights, **options)
    assert_array_equal(model.D, D)
    assert model.history["validation_error"][0] == np.mean(model.predict(X) == y) < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((30, 40)), "atom_shape": (5,)}, "even for one channel"),
        ({"X": np.ones((30, 1, 40))}, "constant"),
        ({"X": np.full((30, 1, 40), np.nan)}, "NaN"),
        ({"Y": None}, "Y is required"),
        ({"K": None}, "K is required"),
        ({"atom_shape": 31}, "do not fit"),
        ({"pool": None}, "predicts signals"),
        ({"pool": None, "loss": "square"}, "same size"),
        ({"pool": "sum"}, "pool"),
        ({"pool": (2, 2)}, "one number per axis"),
        ({"crop_shape": 10}, "needs pool=None"),
        ({"D": np.ones((5, 1, 3))}, "D must have shape"),
        ({"D": np.ones((5, 1, 2)), "lambda1": 1e3}, "every code is zero"),
    ],
)
def test_bad_arguments(change, message):
    X, Y, options = small_job("mean")
    with pytest.raises(ValueError, match=message):
        train(**{"X": X, "Y": Y} | options | change)


def test_a_model_keeps_its_form():
    X, Y, options = small_job("max")
    model = train(X, Y, iter=0, **options)
    with pytest.raises(ValueError, match="pool='max'"):
        train(X, Y, loss="logistic", model=model, pool=2)
    with pytest.raises(ValueError, match="train_conv_task_driven"):
        spdict.train_task_driven(X[:5, 0], Y, loss="logistic", model=model)
