"""Learning leaves the atoms no worse than their start, on data that training has not seen."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian, lasso_objective, unit_columns

import spdict
from spdict._learning import orientation

M, K, L, LAMBDA1 = 16, 20, 2, 0.1
OUTLIER_WARNING = "a few signals in X"


def planted(rng, atoms, count, noise=0.02):
    chosen = rng.random((atoms.shape[1], count)).argsort(axis=0) < L
    codes = rng.standard_normal(chosen.shape) * chosen
    return atoms @ codes + noise * rng.standard_normal((len(atoms), count))


def found(truth, D):
    return np.sum(abs(truth.T @ unit_columns(D)).max(axis=1) > 0.99)


def hidden_error(X, D, seen, **coding):
    """The error on hidden entries of the codes that the observed ones give."""
    coder = spdict.ompMask if "L" in coding else spdict.lassoMask
    return np.sqrt(np.mean((X - D @ coder(X, D, seen, **coding))[~seen] ** 2))


def lasso_cost(X, D):
    return lasso_objective(X, D, spdict.lasso(X, D, lambda1=LAMBDA1), LAMBDA1).mean()


LEARNERS = {
    "ksvd": (lambda X, L=L, **options: spdict.ksvd(X, L=L, **options)[0], {"L": L + 1}),
    "ksvd with the lasso": (
        lambda X, **options: spdict.ksvd(X, lambda1=LAMBDA1, coder="lasso", **options)[0],
        {"lambda1": LAMBDA1},
    ),
    "trainDL": (
        lambda X, **options: spdict.trainDL(X, lambda1=LAMBDA1, verbose=False, **options),
        {"lambda1": LAMBDA1},
    ),
}
CONDITIONS = list(itertools.product([False, True], [0, 5], [0, 1e6], ["drawn", "rough", "true"]))


@pytest.mark.filterwarnings(f"ignore:{OUTLIER_WARNING}")
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    ("masked", "offset", "outlier", "start"),
    [
        pytest.param(*case, marks=[] if "rough" in case else [pytest.mark.extended])
        for case in CONDITIONS
    ],
)
def test_no_worse_than_the_start_on_held_out_entries(learner, masked, offset, outlier, start):
    rng = np.random.default_rng(CONDITIONS.index((masked, offset, outlier, start)))
    truth = unit_columns(rng.standard_normal((M, K)))
    X, held_out = (planted(rng, truth, count) + offset for count in (1500, 1000))
    seen, held_out_seen = (rng.random(part.shape) < 0.75 for part in (X, held_out))
    X[3, 7], seen[3, 7] = X[3, 7] + outlier, True
    atoms = np.hstack(
        [truth + (start == "rough") * 0.1 * rng.standard_normal((M, K)), np.ones((M, 1))]
    )
    options = {"K": K + 1} if start == "drawn" else {"D": atoms}
    if masked:
        X, options["mask"] = np.where(seen, X, np.nan), seen
    learn, coding = LEARNERS[learner]
    options |= {"L": L + 1} if "L" in coding else {}  # one more for the offset
    atoms = [learn(X, iter=count, **options) for count in (0, 20)]
    # The true atoms cannot be beaten, and a finite sample moves them a little.
    slack = 1.1 if start == "true" else 1
    if "lambda1" in coding:
        before, after = (lasso_cost(held_out, D) for D in atoms)
        assert after < slack * before
    # Most of the lasso's cost of a signal with an offset is the offset's, and the atoms follow it.
    if "L" in coding or not offset:
        before, after = (hidden_error(held_out, D, held_out_seen, **coding) for D in atoms)
        assert after < slack * before


@pytest.mark.parametrize("exact", [True, False])
def test_masked_ksvd_improves_a_picture(exact, rng):
    rows, columns = np.indices((64, 64))
    image = (
        100
        + 60 * np.sign(np.sin(rows / 5 + columns / 9))
        + 40 * (np.hypot(rows - 30, columns - 25) < 17)
    )
    seen = rng.random(image.shape) < 0.5
    X, mask = (spdict.extract_patches(plane, 8) for plane in (image, seen))
    start, observed = spdict.overcomplete_dct(8, 64), mask > 0
    D, A = spdict.ksvd(np.where(observed, X, np.nan), D=start, L=3, mask=mask, iter=10, exact=exact)
    before, after = (
        np.std((spdict.combine_patches(patches, image.shape, 8) - image)[~seen])
        for patches in (start @ spdict.ompMask(X, start, observed, L=3), D @ A)
    )
    assert after < 0.8 * before


@pytest.mark.parametrize("size", [1e3, pytest.param(-1e9, marks=pytest.mark.extended), 9.97e36])
@pytest.mark.parametrize("learner", LEARNERS)
def test_one_wrong_value_leaves_the_atoms_as_they_were(learner, size, dtype, rng):
    truth = gaussian(M, K)
    X = planted(rng, truth, 2000).astype(dtype)
    learn, _ = LEARNERS[learner]
    clean = found(truth, learn(X, K=K))
    X[3, 7] = size
    with pytest.warns(UserWarning, match=OUTLIER_WARNING):
        assert found(truth, learn(X, K=K)) >= clean - 1 >= K - 3


def test_an_extreme_signal_still_gets_its_own_code(rng):
    X = planted(rng, gaussian(M, K), 500)
    X[:, 7] *= 1e6
    with pytest.warns(UserWarning, match=OUTLIER_WARNING):
        D, A = spdict.ksvd(X, K, L, iter=3)
    assert_allclose(A[:, 7].toarray(), spdict.omp(X[:, 7], D, L=L, dense=True))


def test_outliers_can_keep_their_full_weight(rng):
    X = planted(rng, gaussian(M, K), 500)
    X[3, 7] = 1e6
    D, _ = spdict.ksvd(X, K, 1, iter=5, limit_outliers=False)
    assert abs(D[3]).max() > 1 - 1e-9


def test_rare_events_on_a_quiet_background_are_learned(rng):
    truth = gaussian(M, 6)
    X = 0.01 * rng.standard_normal((M, 6000))
    X[:, ::20] += 3 * truth[:, rng.integers(6, size=300)]
    assert found(truth, spdict.ksvd(X, K=8, L=1)[0]) == 6
    assert found(truth, spdict.trainDL(X, K=8, lambda1=1, verbose=False)) == 6


@pytest.mark.extended
def test_a_converged_model_trains_until_it_has_converged_on_new_data(rng):
    old, new = (planted(rng, gaussian(M, K, seed), 3000) for seed in (0, 1))
    options = {"lambda1": LAMBDA1, "verbose": False}
    _, model = spdict.trainDL(old, True, K=K, **options)
    fresh = spdict.trainDL(new, K=K, **options)
    for X, age in ((new, model["iter"]), ([new], 50_000)):
        resumed = spdict.trainDL(X, model=model | {"iter": age}, **options)
        assert lasso_cost(new, resumed) < 1.05 * lasso_cost(new, fresh)


@pytest.mark.parametrize(
    "factorise", [spdict.nmf, lambda *a, **k: spdict.nnsc(*a, lambda1=1e-3, **k)]
)
@pytest.mark.parametrize("iterations", [200, pytest.param(None, marks=pytest.mark.extended)])
def test_a_masked_factorisation_predicts_the_hidden_entries(factorise, iterations, rng):
    X = rng.random((30, 3)) ** 3 @ rng.random((3, 400)) ** 3
    seen = rng.random(X.shape) < 0.7
    U, V = factorise(np.where(seen, X, np.nan), True, K=3, mask=seen, iter=iterations)
    assert min(U.min(), V.min()) >= 0
    assert np.linalg.norm((X - U @ V)[~seen]) < 0.05 * np.linalg.norm(X[~seen])
    assert_array_equal(U, factorise(np.where(seen, X, 1e9), K=3, mask=seen, iter=iterations))


TRAINERS = {
    "ksvd": lambda X, K: spdict.ksvd(X, K, L=1, iter=1),
    "trainDL": lambda X, K: spdict.trainDL(X, K=K, lambda1=0.01, iter=1, verbose=False),
    "nmf": lambda X, K: spdict.nmf(X, K=K, iter=1),
    "archetypalAnalysis": lambda X, K: spdict.archetypalAnalysis(X, K, stepsAS=0),
}


@pytest.mark.parametrize("name", TRAINERS)
def test_signals_in_rows_get_a_message(name, rng):
    samples, train = rng.random((2000, 16)), TRAINERS[name]
    with pytest.raises(ValueError, match=r"16 signals of 2000 entries.*X\.T"):
        train(samples, 32)
    train(samples, 4)  # this may well be a few long signals


@pytest.mark.extended
@pytest.mark.parametrize("name", TRAINERS)
def test_a_table_of_samples_gets_a_message(name, rng):
    import pandas

    table = pandas.DataFrame(rng.random((2000, 16)), columns=list("abcdefghijklmnop"))
    with pytest.warns(UserWarning, match=r"X\.T"):
        TRAINERS[name](table, 4)
    TRAINERS[name](table.T, 4)


def test_a_converged_model_is_not_taken_as_converged_on_new_data(rng):
    old, new = (planted(rng, gaussian(6, 4, seed), 200) for seed in (0, 1))
    options = {"lambda1": LAMBDA1, "verbose": False}
    D, model = spdict.trainDL(old, True, K=4, **options)
    assert lasso_cost(new, spdict.trainDL(new, model=model, **options)) < 0.5 * lasso_cost(new, D)


def test_a_stream_of_rows_gets_a_message(rng):
    samples, train = rng.random((1100, 16)), TRAINERS["trainDL"]
    with pytest.warns(UserWarning, match=r"X\.T of each batch"):
        train(np.split(samples, 4), 32)
    with pytest.raises(ValueError, match=r"X\.T of each batch"):
        train(np.split(samples[:90], [50]), 32)
    train([part.T for part in np.split(samples.T.copy(), 2)], 32)
    with orientation.known():
        train(samples, 32)


@pytest.mark.parametrize(
    "function", [spdict.trainDL, spdict.trainDL_Memory, spdict.nmf, spdict.nnsc]
)
def test_a_positional_number_of_atoms_gets_the_keyword(function):
    with pytest.raises(ValueError, match=r"by keyword, as (in )?K="):
        function(np.eye(3), 32)
