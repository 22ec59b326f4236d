"""The kernels of the second stage of denoising against NumPy, and the estimate of sigma."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from pictures import COLOUR, GREY

import spdict
from spdict._base.constants.imaging import LEAST_NOISE_STEP
from spdict._imaging import non_local
from spdict._imaging.channels import ChannelStatistics
from spdict._imaging.noise_level import noise_level

# The shape of the pixels, of a patch and of the search box
GEOMETRIES = [
    ((300, 1), (37,), (150,)),
    ((30, 21, 2), (5, 3), (19, 9)),
    ((9, 8, 9, 1), (3, 2, 3), (5, 5, 4)),
]


def one_block(one, shape):
    [(window, references)] = one.blocks(shape[:-1])
    assert np.empty(shape)[window].shape == shape
    return references


@pytest.mark.parametrize(("shape", "patch", "search"), GEOMETRIES)
@pytest.mark.parametrize("levels", [1, 2, 50], ids=["flat", "many ties", "few ties"])
def test_groups_hold_the_nearest_patches(shape, patch, search, levels, dtype, each_variant, rng):
    image, one = (
        rng.integers(levels, size=shape),
        non_local.Pass(True, patch, patch, search, True, 1),
    )
    references, patches = one_block(one, shape), sliding_window_view(image, (*patch, shape[-1]))
    members = one.match(image, references, np.dtype(dtype))
    for reference, origin, group in zip(
        references.T, one.origins(references, shape[:-1]).T, members.T, strict=True
    ):
        distances = (
            np.square(patches - patches[tuple(reference)])
            .reshape(*patches.shape[: len(patch)], -1)
            .sum(-1)
        )
        corners = np.unravel_index(group, shape[:-1], order="F")
        box = distances[tuple(map(slice, origin, origin + search))]
        assert_array_equal(np.sort(distances[corners]), np.sort(box, axis=None)[: len(group)])
        assert len(set(group)) == non_local.PATCH_MIX_GROUP
        assert (np.transpose(corners) == reference).all(axis=1).any()


@pytest.mark.parametrize(("shape", "patch", "search"), GEOMETRIES)
@pytest.mark.parametrize("mixes_patches", [True, False])
def test_filters_against_numpy(shape, patch, search, mixes_patches, dtype, each_variant, rng):
    state = rng.normal(0, [2, 2, 0.4], (*shape, 3))
    one = non_local.Pass(mixes_patches, patch, patch, search, True, 2)
    members = one.match(state[..., 0], one_block(one, shape), np.dtype(dtype))[:27, :5].copy("F")
    target, expected = non_local.FIRST_NOISE / 2, np.zeros(state.shape)
    taper = np.prod(np.meshgrid(*[np.kaiser(n, non_local.TAPER) for n in patch], indexing="ij"), 0)
    for group in members.T:
        corners = np.transpose(np.unravel_index(group, shape[:-1], order="F"))
        places = [tuple(map(slice, corner, corner + patch)) for corner in corners]
        X, Z, removed = np.array([state[place].reshape(-1, 3) for place in places]).T
        t = max(1 - np.sqrt(np.mean(removed**2)), target + LEAST_NOISE_STEP)
        X, mean = X - X.mean(axis=1, keepdims=True), Z.mean(axis=1, keepdims=True)
        X, ridge = (X, 1) if mixes_patches else (X.T, non_local.ENTRY_MIX_RIDGE)
        F = np.linalg.solve(X.T @ X + ridge * len(X) * t**2 * np.eye(X.shape[1]), X.T @ X)
        filtered = mean + ((Z - mean) @ F if mixes_patches else F @ (Z - mean))
        passed = np.square(F).sum(axis=0)
        weights = np.broadcast_to(1 / ((passed if mixes_patches else passed.mean()) + 1 / 27), 27)
        parts = np.stack([filtered, filtered + target / t * (Z - filtered), np.ones(Z.shape)], -1)
        for j, place in enumerate(places):
            expected[place] += (
                weights[j] * taper[..., None, None] * parts[:, j].reshape(*patch, -1, 3)
            )
    tolerance = 1e-3 if np.dtype(dtype) == np.float32 else 1e-10
    assert_allclose(one.filter(state, members, np.dtype(dtype)), expected, atol=tolerance)


@pytest.mark.parametrize("sigma", [1e-9, 1e-5, 0.1, 2])
def test_weak_noise_is_never_made_worse(sigma, rng):
    image = GREY[:40, :40]
    noisy = image + rng.normal(0, sigma, image.shape)
    assert np.std(spdict.denoise(noisy, sigma, iter=0) - image) < 1.05 * np.std(noisy - image)


def test_threads_do_not_change_the_result(rng, monkeypatch):
    monkeypatch.setattr(non_local, "REFERENCES_PER_BLOCK", 9)
    noisy = COLOUR[:40, :40] + rng.normal(0, 20, (40, 40, 3))
    assert_array_equal(*(spdict.denoise(noisy, 20, iter=0, numThreads=n) for n in (1, 2)))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: x.ravel(),
        lambda x: x.reshape(8, 10, -1),
        lambda x: (x + 70).clip(0, 255).astype(np.uint8),
        lambda x: np.pad(x, 60),
        lambda x: np.pad(x, 60, constant_values=-1e30),
        lambda x: np.where(x == x.max(), 1e300, x),
    ],
    ids=["image", "signal", "volume", "saturated", "zeros", "fill value", "hot pixel"],
)
def test_the_estimate_of_sigma(change, rng):
    pixels = change(GREY + rng.normal(0, 20, GREY.shape))[..., None]
    stats = ChannelStatistics.of(pixels)
    assert noise_level(pixels, stats.centre[0], stats.contrast[0]) == pytest.approx(20, rel=0.06)
