import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense, gaussian

import spdict

_rng = np.random.default_rng(0)
ALL = _rng.standard_normal((6, 1000))
X, X_TEST = ALL[:, :600], ALL[:, 600:]
VALUES = np.array([abs(ALL[0]) + ALL[1], ALL[2] * ALL[3]])
QUADRANTS = (ALL[0] > 0) + 2 * (ALL[1] > 0)
QUICK = {"K": 12, "lambda1": 0.3, "iter": 10, "rho": 0.3, "nu": 1e-4, "batchsize": 50}


def train(Y, loss, signals=X, **options):
    return spdict.train_task_driven(signals, Y[..., :600], loss=loss, **QUICK | options)


def accuracy(model, labels):
    return np.mean(model.predict(X_TEST) == labels[600:])


def unexplained(model, Y, signals=X_TEST):
    return np.sum((model.predict(signals) - Y[..., 600:]) ** 2) / np.var(Y, axis=-1).sum() / 400


@pytest.mark.extended
@pytest.mark.parametrize("loss", ["logistic", "hinge", "multi-logistic"])
def test_bilinear_defaults_learn_a_product(loss):
    labels = ALL[0] * ALL[1] > 0
    assert (
        accuracy(spdict.train_task_driven(X, labels[:600], loss=loss, bilinear=True), labels) > 0.85
    )


def test_supervision_lowers_the_regression_error():
    start, model = (
        spdict.train_task_driven(
            X, VALUES[:, :600], K=24, lambda1=0.25, loss="square", posAlpha=True, iter=n
        )
        for n in (0, None)
    )
    assert unexplained(model, VALUES) < 0.6 * unexplained(start, VALUES)
    assert model.transform(X).min() == 0


@pytest.mark.parametrize(
    ("x_scale", "y_scale", "offset"), [(2.0**-30, 2.0**20, 0), (2.0**30, 2.0**-25, 0), (1, 1, 1e6)]
)
def test_defaults_follow_the_scales(x_scale, y_scale, offset):
    options = {"D": gaussian(4, 12), "loss": "square", "Z": 4, "iter": 30, "batchsize": 50}
    plain = spdict.train_task_driven(X, LINEAR[:600], **options)
    scaled = spdict.train_task_driven(X * x_scale, LINEAR[:600] * y_scale + offset, **options)
    assert_allclose(
        (scaled.predict(X_TEST * x_scale) - offset) / y_scale, plain.predict(X_TEST), atol=1e-4
    )


@pytest.mark.extended
def test_defaults_do_not_overfit_a_small_noisy_table():
    from sklearn.datasets import load_diabetes

    table, y = load_diabetes(return_X_y=True)
    model = spdict.train_task_driven(table[:300].T, y[:300], loss="square")
    assert np.mean((model.predict(table[300:].T) - y[300:]) ** 2) < 0.6 * y[300:].var()


@pytest.mark.extended
def test_defaults_on_a_small_table_far_from_the_origin():
    from sklearn.datasets import load_iris

    table, y = load_iris(return_X_y=True)
    model = spdict.train_task_driven(table[::2].T, y[::2], loss="multi-logistic")
    assert np.mean(model.predict(table[1::2].T) == y[1::2]) > 0.9


@pytest.mark.parametrize(
    "names",
    [
        [0, 1, 2, 3],
        [10, -1, 3, 7],
        [0.5, 1.5, 2.0, 4.0],
        ["b", "=a", "ü", "c c"],
        np.array(list("wxyz"), object),
    ],
)
@pytest.mark.parametrize("loss", ["logistic", "multi-logistic"])
def test_labels_come_back_as_given(names, loss, tmp_path):
    labels = np.asarray(names)[QUADRANTS]
    train(labels, loss).save(tmp_path / "model")
    model = spdict.load(tmp_path / "model")
    probabilities = model.predict_proba(X_TEST)
    assert accuracy(model, labels) > 0.85
    assert_allclose(probabilities.sum(axis=0), 1)
    assert_array_equal(model.classes[probabilities.argmax(axis=0)], model.predict(X_TEST))
    assert model.W.shape == (4, 12)
    assert model.D.shape == ((4, 6, 12) if loss == "logistic" else (6, 12))


def test_two_classes_share_one_output(dtype):
    model = train(np.where(ALL[0] > 0.5, 1, -1)[None], "logistic", X.astype(dtype))
    scores = model.decision_function(X_TEST)
    assert model.D.dtype == model.W.dtype == scores.dtype == dtype
    assert_allclose(
        scores,
        (model.W @ spdict.lasso(X_TEST, model.D, lambda1=0.3))[0] + model.intercept,
        atol=1e-3,
    )
    assert_allclose(model.predict_proba(X_TEST)[1], 1 / (1 + np.exp(-scores)), atol=1e-6)


def test_the_start_is_the_optimal_head():
    model = train(VALUES, "square", iter=0, nu=0.01)
    A = dense(model.transform(X))
    residual = model.W @ A + model.intercept[:, None] - VALUES[:, :600]
    assert_allclose(residual @ A.T / 600 + 0.01 * model.W, 0, atol=1e-6)
    assert_allclose(residual.mean(axis=1), 0, atol=1e-6)
    assert not train(VALUES, "square", intercept=False).intercept.any()


def test_steps_follow_the_schedule_against_numpy(rng):
    D, W, Y = gaussian(6, 12), rng.standard_normal((2, 12)) / 5, VALUES[:, :600]
    options = {"D": D, "W": W, "intercept": False, "iter": 4, "rho": 0.2, "t0": 2, "batchsize": 600}
    last, mean = (train(VALUES, "square", average=flag, **options) for flag in (False, None))
    iterates = []
    for t in range(1, 5):
        A, step = dense(spdict.lasso(X, D, lambda1=0.3)), min(0.2, 0.2 * 2 / t)
        slopes = (W @ A - Y) / 600
        D = D - step * spdict.lasso_grad(X, D, A, W.T @ slopes)[1]
        D, W = D / np.maximum(np.linalg.norm(D, axis=0), 1), W - step * (slopes @ A.T + 1e-4 * W)
        iterates.append(np.vstack([D, W]))
    weights = [math.comb(t + 8, 9) for t in range(1, 5)]
    assert_allclose(np.vstack([last.D, last.W]), iterates[-1], atol=1e-10)
    assert_allclose(np.vstack([mean.D, mean.W]), np.average(iterates, 0, weights), atol=1e-10)


def test_a_model_goes_on_from_what_it_shows_when_a_part_is_frozen():
    first = train(VALUES, "square")
    second = train(VALUES, "square", model=first, learn="W")
    assert_array_equal(second.D, first.D)
    assert not np.array_equal(second.W, first.W)


def test_a_model_remembers_not_to_average():
    resumed = train(VALUES, "square", model=train(VALUES, "square", average=False))
    assert_array_equal(resumed.D, train(VALUES, "square", average=False, iter=20).D)


@pytest.mark.parametrize("learn", ["D", "W", "Z", "DW", "WZ", "DZ", "DWZ"])
@pytest.mark.filterwarnings("ignore:the model does not clearly")
def test_only_what_is_learned_moves(learn, rng):
    start = {"D": gaussian(4, 12) * 0.9, "W": rng.standard_normal((2, 12)) / 9, "Z": gaussian(4, 6)}
    model = train(VALUES, "square", learn=learn, rho="auto", nu2=1e-3, X_unlabelled=X_TEST, **start)
    assert {
        name for name, value in start.items() if not np.array_equal(getattr(model, name), value)
    } == set(learn)


@pytest.mark.filterwarnings("ignore:the model does not clearly")
def test_a_learned_map_finds_the_directions_that_matter():
    options = {"Z": gaussian(6, 2).T, "rho": "auto", "iter": 300}
    fixed, learned = (
        train(QUADRANTS, "multi-logistic", learn=learn, **options) for learn in ("DW", "DWZ")
    )
    assert accuracy(learned, QUADRANTS) > 0.9 > 0.7 > accuracy(fixed, QUADRANTS)


def test_all_the_options_at_once():
    model = train(
        QUADRANTS,
        "hinge",
        abs(X),
        Z=np.eye(6)[:5],
        bilinear=True,
        posAlpha=True,
        posD=True,
        X_unlabelled=abs(X_TEST),
        mu=[0.9, 0.1],
        lambda2=0.01,
        rho=0.01,
    )
    assert (model.D.shape, model.W.shape, model.Z.shape) == ((4, 5, 12), (4, 6, 12), (4, 5, 6))
    assert model.D.min() >= 0
    assert model.transform(X).shape == (48, 600)
    again = train(
        QUADRANTS, "hinge", abs(X), D=model.D, W=model.W, Z=model.Z, bilinear=True, iter=0
    )
    assert_array_equal(again.W, model.W)


def test_the_default_mu_follows_the_scales():
    plain, scaled = (
        spdict.train_task_driven(
            X, VALUES[0, :600] * s, loss="square", X_unlabelled=X_TEST, **SHORT
        )
        for s in (1, 1000)
    )
    assert_allclose(scaled.predict(X_TEST) / 1000, plain.predict(X_TEST), atol=1e-4)
    assert (
        spdict.train_task_driven(
            X, VALUES[0, :600], loss="square", X_unlabelled=X_TEST, mu=1, **SHORT
        ).iteration
        == 60
    )


def test_schedules_of_mu():
    staged, called, constant = (
        train(VALUES, "square", X_unlabelled=X_TEST, mu=mu).D
        for mu in ([0.75, 0.25], lambda t: 0.75 if t < 5 else 0.25, 0.5)
    )
    assert_array_equal(staged, called)
    assert not np.allclose(staged, constant)


class Poisson:
    def value(self, Y, P):
        return (np.exp(P) - Y * P).sum(axis=0)

    def gradient(self, Y, P):
        return np.exp(P) - Y


def test_a_loss_of_the_users(rng, tmp_path):
    log_rates = 3 + ALL[0] / 2
    counts = rng.poisson(np.exp(log_rates))
    spdict.train_task_driven(X, counts[:600], K=12, loss=Poisson(), batchsize=50).save(
        tmp_path / "model.npz"
    )
    model = spdict.load(tmp_path / "model.npz")
    assert unexplained(model, log_rates) < 0.05
    assert (
        spdict.train_task_driven(X, counts[:600], loss=Poisson(), model=model, iter=1).iteration
        == model.iteration + 1
    )


def test_streams_and_memory_maps(tmp_path):
    def batches():
        for start in itertools.cycle(range(0, 600, 75)):
            yield X[:, start : start + 75], QUADRANTS[start : start + 75]

    assert (
        accuracy(spdict.train_task_driven(batches(), loss="multi-logistic", **QUICK), QUADRANTS)
        > 0.85
    )
    short = spdict.train_task_driven(itertools.islice(batches(), 4), loss="multi-logistic", **QUICK)
    assert short.iteration == 6
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(train(VALUES, "square", mapped).D, train(VALUES, "square").D)


def test_early_stopping_returns_the_best(rng):
    noisy = np.where(rng.random(1000) < 0.3, 0, QUADRANTS)
    model = train(noisy, "multi-logistic", iter=5000, validation=(X_TEST, noisy[600:]), patience=3)
    errors = model.history["validation_error"]
    assert (
        model.iteration
        == len(model.history["loss"])
        == model.history["validation_iteration"][-1]
        < 5000
    )
    assert 1 - accuracy(model, noisy) == pytest.approx(min(errors)) == errors[-4]


@pytest.mark.parametrize(
    "extra", [{}, {"validation": (X_TEST, QUADRANTS[600:]), "patience": 9, "X_unlabelled": X_TEST}]
)
def test_a_saved_model_resumes_exactly(extra, tmp_path):
    options = {"X": X, "Y": QUADRANTS[:600], "loss": "multi-logistic", "batchsize": 20, **extra}
    spdict.train_task_driven(K=8, iter=30, seed=5, **options).save(tmp_path / "model.npz")
    resumed = spdict.train_task_driven(
        model=spdict.load(tmp_path / "model.npz"), iter=30, **options
    )
    whole = spdict.train_task_driven(K=8, iter=60, seed=5, **options)
    assert_array_equal(resumed.D, whole.D)
    assert_array_equal(resumed.W, whole.W)
    assert resumed.history == whole.history


@pytest.mark.parametrize(
    ("loss", "Y", "rho"),
    [("square", VALUES, 30), ("square", VALUES, 1e200), ("multi-logistic", QUADRANTS, 1e3)],
)
def test_divergence_says_what_to_change(loss, Y, rho):
    with pytest.raises(ArithmeticError, match=r"diverged.*Lower rho"):
        train(Y, loss, rho=rho)


@pytest.mark.parametrize(
    ("Y", "loss", "options", "message"),
    [
        (VALUES, "square", {"lambda1": 50}, "every code is zero.*lower lambda1"),
        (VALUES[:, :599], "square", {}, "for each of the 600"),
        (VALUES * np.nan, "square", {}, "Y has NaN"),
        (VALUES[0], "logistic", {}, "loss='square'"),
        (VALUES, "logistic", {}, "vector of labels"),
        (QUADRANTS * 0, "logistic", {}, "only one class"),
        (np.array(["a", 1] * 300, object), "logistic", {}, "all numbers or all text"),
        (QUADRANTS, "logistic", {"classes": [0, 1]}, "not among the classes"),
        (QUADRANTS, "cubic", {}, "loss .* must be one of"),
        (VALUES, "square", {"mu": 0.5}, "mu needs X_unlabelled"),
        (VALUES, "square", {"learn": "Z"}, "learn must name"),
        (VALUES, "square", {"nu2": 1}, "nu2 needs Z"),
        (VALUES, "square", {"patience": 2}, "patience needs validation"),
        (VALUES, "square", {"D": np.ones((5, 12))}, "D must have shape"),
        (VALUES, "square", {"W": np.ones((12, 2))}, "W must have shape"),
        (VALUES, "square", {"sample_weight": np.ones(3)}, "one weight for each of the 600"),
        (VALUES, "square", {"sample_weight": -np.ones(600)}, "must not be negative"),
        (VALUES, "square", {"sample_weight": np.zeros(600)}, "weights .* are zero"),
        (VALUES, "square", {"class_weight": "balanced"}, "needs a classification loss"),
        (QUADRANTS, "hinge", {"class_weight": {"up": 2}}, "not among the classes"),
        (VALUES, "square", {"rho": {"D": 1}}, "rho must have a step"),
    ],
)
def test_bad_arguments(Y, loss, options, message):
    with pytest.raises(ValueError, match=message):
        train(Y, loss, **options)


LINEAR = ALL[0] + ALL[1] / 2
SHORT = {"K": 12, "lambda1": 0.25, "iter": 60, "batchsize": 50}


def spoiled(array, value):
    array = array.copy()
    array.flat[7] = value
    return array


@pytest.mark.parametrize("value", [-9999, 1e30])
@pytest.mark.parametrize("place", ["X", "Y", "X_unlabelled"])
@pytest.mark.parametrize(
    "given",
    [{"lambda1": None, "rho": 0.1}, {"lambda1": None, "D": np.hstack([np.eye(6), gaussian(6, 6)])}],
)
def test_one_extreme_value_does_not_change_a_regression(place, value, given):
    data = {"X": X, "Y": LINEAR[:600], "X_unlabelled": X[:, ::2]}
    plain, model = (
        spdict.train_task_driven(**arrays, loss="square", **SHORT | given)
        for arrays in (data, data | {place: spoiled(data[place], value)})
    )
    assert "D" not in given or model.lambda1 == pytest.approx(plain.lambda1, rel=0.02)
    assert unexplained(model, LINEAR) < unexplained(plain, LINEAR) + 0.02


@pytest.mark.parametrize(
    "options", [{}, {"Z": 5}, {"bilinear": True}, {"batchsize": 1, "iter": 600}]
)
def test_fill_values_do_not_change_a_classifier(options, rng):
    labels = ALL[0] * (ALL[1] if "bilinear" in options else 1) > 0
    signals = X * np.array([2, 2, 1, 1, 1, 1])[:, None]
    filled = np.where(rng.random(X.shape) < 0.005, -9999, signals)
    scores = [
        np.mean(
            spdict.train_task_driven(s, labels[:600], loss="logistic", **SHORT | options).predict(
                signals
            )
            == labels[:600]
        )
        for s in (signals, filled)
    ]
    assert scores[1] > max(scores[0] - 0.03, 0.85)


def test_a_rare_class_of_large_signals_is_learned():
    labels = np.arange(1000) % 25 == 0
    signals = ALL + 100 * labels
    model = spdict.train_task_driven(signals[:, :600], labels[:600], loss="logistic", **SHORT)
    assert_array_equal(model.predict(signals[:, 600:]), labels[600:])


def test_a_group_of_large_targets_is_learned():
    is_large = np.arange(1000) % 20 == 0
    signals, Y = ALL + 8 * is_large, LINEAR + 1000 * is_large
    model = spdict.train_task_driven(signals[:, :600], Y[:600], loss="square", **SHORT)
    assert unexplained(model, Y, signals[:, 600:]) < 0.1


def test_most_signals_get_a_code_when_their_gains_vary(rng):
    signals = X * np.exp(1.5 * rng.standard_normal(600))
    options = SHORT | {"lambda1": None, "D": gaussian(6, 12)}
    model = spdict.train_task_driven(signals, QUADRANTS[:600], loss="multi-logistic", **options)
    assert np.mean(dense(model.transform(signals)).any(axis=0)) > 0.85


@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize("outlier", [0, 1e6])
@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.filterwarnings("ignore:the model does not clearly")
def test_training_is_no_worse_than_its_start(offset, outlier, is_given, rng):
    signals, Y = spoiled(ALL + offset, outlier), VALUES[0] + 100 * offset
    given = {"D": gaussian(6, 12), "W": rng.standard_normal((1, 12))} if is_given else {}
    start, model = (
        spdict.train_task_driven(
            signals[:, :600], Y[:600], loss="square", **SHORT | {"iter": n}, **given
        )
        for n in (0, 60)
    )
    assert unexplained(model, Y, signals[:, 600:]) < 1.02 * unexplained(start, Y, signals[:, 600:])


@pytest.mark.parametrize("average", [True, False])
def test_automatic_steps_that_are_too_large_are_lowered(average, monkeypatch):
    steps = {"D": 30.0, "W": 30.0, "intercept": 1.0}
    monkeypatch.setattr(
        "spdict._learning.task.plain.searched_rates",
        lambda trials, start, *_: (steps, trials.held_out([start])),
    )
    assert unexplained(train(LINEAR, "square", rho="auto", iter=200, average=average), LINEAR) < 0.1


@pytest.mark.extended
def test_automatic_steps_survive_nearly_parallel_atoms():
    from sklearn.datasets import make_moons

    points, labels = make_moons(1000, noise=0.15, random_state=0)
    signals = (points - points.mean(axis=0)).T
    for seed in range(4):
        model = spdict.train_task_driven(
            signals[:, :667], labels[:667], loss="multi-logistic", seed=seed
        )
        assert np.mean(model.predict(signals[:, 667:]) == labels[667:]) > 0.83


@pytest.mark.parametrize("ending", ["callback", "stream"])
def test_a_harmful_automatic_step_is_undone_however_the_run_ends(ending, monkeypatch):
    steps = {"D": 3.0, "W": 1000.0, "intercept": 1.0}
    monkeypatch.setattr(
        "spdict._learning.task.plain.searched_rates",
        lambda trials, start, *_: (steps, trials.held_out([start])),
    )
    data = {"X": X, "Y": LINEAR[:600], "callback": lambda _: True}
    if ending == "stream":
        data = {"X": iter([(X, LINEAR[:600])]), "batchsize": 600}
    model = spdict.train_task_driven(loss="square", **SHORT | data)
    assert model.iteration == 1
    assert unexplained(model, LINEAR) < 0.1


def test_extreme_validation_samples_are_left_out():
    plain, screened = (
        train(LINEAR, "square", validation=(signals, LINEAR[600:])).history["validation_loss"]
        for signals in (X_TEST, spoiled(X_TEST, 1e9))
    )
    assert_allclose(screened, plain, rtol=0.05)


def test_the_start_is_optimal_for_the_weighted_loss(rng):
    weights = rng.integers(0, 4, 600)
    model = train(VALUES, "square", iter=0, nu=0.01, sample_weight=weights)
    A = dense(model.transform(X))
    slopes = (model.W @ A + model.intercept[:, None] - VALUES[:, :600]) * weights / weights.sum()
    assert_allclose(slopes @ A.T + 0.01 * model.W, 0, atol=1e-5)
    assert_allclose(slopes.sum(axis=1), 0, atol=1e-5)


def test_class_weights_are_sample_weights_and_stay_with_the_model():
    labels = np.where(ALL[0] > 1, "rare", "common")
    weights = np.where(labels[:600] == "rare", 1 / np.mean(X[0] > 1), 1 / np.mean(X[0] <= 1))
    expected = train(labels, "logistic", sample_weight=weights, iter=20)
    for given in ("balanced", {"rare": weights.max() / weights.min()}):
        resumed = train(labels, "logistic", model=train(labels, "logistic", class_weight=given))
        assert_allclose(resumed.W, expected.W, atol=1e-6)
    unweighted = train(labels, "logistic", iter=20)
    assert np.sum(expected.predict(X) == "rare") > np.sum(unweighted.predict(X) == "rare")


def test_a_stream_can_carry_weights():
    is_true = np.arange(600) % 2 == 0
    stream = [(X, np.where(is_true, 1, -1) * LINEAR[:600], is_true)]
    assert unexplained(spdict.train_task_driven(stream, loss="square", **QUICK), LINEAR) < 0.1
