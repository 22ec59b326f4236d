import itertools

import numpy as np
import pytest
from conv_oracles import correlations, relative_gap, synthesis

import spdict


def planted(rng, shape, atom_shape, rate=0.004):
    """Return a noisy signal made of a few non-negative occurrences of random atoms, and those."""
    D = rng.standard_normal(atom_shape)
    D /= np.linalg.norm(D.reshape(-1, D.shape[-1]), axis=0)
    maps = (*np.subtract(shape[:-1], atom_shape[:-2]) + 1, D.shape[-1])
    x = synthesis(D, (rng.random(maps) < rate) * rng.uniform(0.5, 1.5, maps), shape, "inside")
    return x + 0.1 * x.std() * rng.standard_normal(shape), D


def worst_match(true, learned):
    """Return how well the worst of the true atoms is matched by a shift of a learned one."""
    return min(abs(correlations(atom, learned, "free")).max() for atom in np.moveaxis(true, -1, 0))


@pytest.mark.parametrize("shapes", [((5000, 1), (20, 1, 4)), ((70, 70, 2), (5, 4, 2, 3))])
@pytest.mark.parametrize(("seed", "boundary"), [(0, "inside"), (1, "free"), (2, "circular")])
def test_planted_atoms_are_recovered(shapes, seed, boundary):
    x, D = planted(np.random.default_rng(seed), *shapes)
    learned = spdict.train_conv(x, D.shape[-1], D.shape[:-2], 0.15, boundary=boundary, seed=seed)
    assert worst_match(D, learned) > 0.98


def test_a_drifted_atom_is_recentred_and_a_dead_one_revived(rng):
    x, D = planted(rng, (4000, 1), (20, 1, 2))
    start = np.zeros_like(D)
    start[6:, :, 0], start[..., 1] = D[:-6, :, 0], 1  # a constant correlates with nothing here
    learned = spdict.train_conv(x, 2, 20, 0.45, D=start, iter=40)
    assert worst_match(D, learned) > 0.98


@pytest.mark.usefixtures("each_variant")
def test_the_result_is_stationary(rng):
    x, _ = planted(rng, (30, 60, 2), (3, 4, 2, 2), 0.02)
    mask = rng.random(x.shape) < 0.8
    options = {"mask": mask, "lambda2": 0.1, "boundary": "free"}
    states = []
    D, A = spdict.train_conv(
        np.where(mask, x, np.nan), 2, (3, 4), 0.1, return_codes=True, callback=states.append,
        **options,
    )  # fmt: skip
    maps = A.toarray().reshape(32, 63, 2)
    assert relative_gap(x, D, maps, 0.1, **options) <= 1e-4

    def error(atoms):
        return np.sum((mask * (x - synthesis(atoms, maps, x.shape, "free"))) ** 2) / 2

    objective = error(D) + 0.1 * abs(maps).sum() + 0.05 * np.sum(maps**2)
    assert states[-1].history["objective"][-1] == pytest.approx(objective, rel=1e-3)
    for _ in range(10):
        moved = D + 0.01 * rng.standard_normal(D.shape)
        assert error(moved / np.linalg.norm(moved.reshape(-1, 2), axis=0)) > error(D)


def test_constraints_hold_and_their_atoms_are_found(rng):
    times = np.linspace(0, 1, 16)[:, None, None]
    waves = np.exp(-(((times - 0.5) / [0.1, 0.3]) ** 2))
    D = waves * rng.random((5, 2)) ** 3
    D /= np.linalg.norm(D, axis=(0, 1))
    x = synthesis(D, rng.random((2985, 2)) < 0.004, (3000, 5), "inside")
    x = np.float32(x + 0.005 * rng.standard_normal(x.shape))
    learned, A = spdict.train_conv(
        x, 2, 16, 0.2, posD=True, posAlpha=True, rank1=True, return_codes=True
    )
    assert learned.dtype == A.dtype == np.float32
    assert learned.min() >= 0
    assert A.min() >= 0
    np.testing.assert_allclose(np.linalg.svd(learned.T)[1], [[1, 0, 0, 0, 0]] * 2, atol=1e-6)
    assert worst_match(D, learned) > 0.98
    centred = spdict.train_conv(x, 2, 16, 0.2, zero_mean=True, rank1=True, iter=12)
    np.testing.assert_allclose(centred.sum(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(centred, axis=(0, 1)), 1, rtol=1e-6)


def test_minibatches_and_streams_recover_atoms(rng):
    x, D = planted(rng, (12_000, 1), (16, 1, 2))
    signals = np.split(x, [900, 2000, 4500, 6000, 8000, 9500])
    learned, codes = spdict.train_conv(signals, 2, 16, 0.2, batchsize=2, iter=80, return_codes=True)
    assert worst_match(D, learned) > 0.98
    assert [code.shape[0] for code in codes] == [2 * (len(signal) - 15) for signal in signals]
    for batchsize, iterations in (None, 84), (2, 42):
        states, stream = [], itertools.islice(itertools.cycle(signals), 84)
        learned = spdict.train_conv(stream, 2, 16, 0.2, batchsize=batchsize, callback=states.append)
        assert len(states) == iterations
        assert worst_match(D, learned) > 0.98


@pytest.mark.parametrize("source", ["whole", "minibatches", "stream"])
def test_a_checkpoint_resumes_to_the_same_bits(rng, tmp_path, source):
    signals = np.split(planted(rng, (1200, 1), (10, 1, 2), 0.01)[0], 4)

    def train(data=signals, **options):
        X = itertools.cycle(data) if source == "stream" else data
        return spdict.train_conv(
            X, 2, 10, 0.2, batchsize=None if source == "whole" else 3, **options
        )

    path = tmp_path / "run.npz"
    np.testing.assert_array_equal(train(iter=13, checkpoint=path), spdict.load(path)["D"])
    np.testing.assert_array_equal(train(iter=30, checkpoint=path), train(iter=30, numThreads=1))
    with pytest.raises(ValueError, match="X has other values"):
        train(signals[::-1], iter=31, checkpoint=path)


def test_units_do_not_matter(rng):
    x, _ = planted(rng, (1500, 1), (10, 1, 2), 0.01)
    expected = spdict.train_conv(x, 2, 10, 0.2, iter=15)
    for unit in (2.0**-200, 2.0**200):
        np.testing.assert_allclose(
            spdict.train_conv(unit * x, 2, 10, unit * 0.2, iter=15), expected
        )


def test_a_penalty_that_is_too_large_gives_a_warning(rng):
    with pytest.warns(RuntimeWarning, match="nothing was learned"):
        spdict.train_conv(rng.standard_normal(200), 2, 8, 100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((30, 30))}, "looks like an image"),
        ({"X": []}, "no signals"),
        ({"X": iter([])}, "no signals"),
        ({"X": iter([np.ones(30)]), "return_codes": True}, "not a stream"),
        ({"X": [np.ones((30, 2)), np.ones(30)]}, "1 channels"),
        ({"X": np.full(30, 1e200)}, "rescale X"),
        ({"D": np.ones((4, 1, 3))}, "D must have shape"),
        ({"posD": True, "zero_mean": True}, "only atoms of zeros"),
        ({"atom_shape": (2, 2, 2)}, "atom_shape must be"),
    ],
)
def test_errors_name_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        spdict.train_conv(**{"X": np.ones(30), "K": 2, "atom_shape": 4, "lambda1": 1} | change)
