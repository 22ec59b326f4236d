import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import COLOUR, GREY, QUICK, rmse
from scipy.fft import dct, dctn, idctn

import spdict
from spdict._coding.coders import Lasso, Omp
from spdict._imaging import patches as patch_module


@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(("size", "step"), [(8, 1), (8, 3), ((3, 7), 3), (5, 5)])
def test_patches_combine_to_their_image(image, size, step, monkeypatch):
    monkeypatch.setattr(patch_module, "ENTRIES_PER_BLOCK", 20_000)
    patches = spdict.extract_patches(image, size, step)
    height, width = np.broadcast_to(size, 2)
    assert_array_equal(patches[:, 1], image[step : step + height, :width].ravel(order="F"))
    assert_array_equal(patches[:, -1], image[-height:, -width:].ravel(order="F"))
    assert_allclose(spdict.combine_patches(patches, image.shape, size, step), image)


@pytest.mark.parametrize(
    ("shape", "channel_axis", "size", "step"),
    [
        ((50,), "auto", (7,), (3,)),
        ((2, 50), 0, (7,), (1,)),
        ((9, 3, 11), 1, (4, 2), (1, 2)),
        ((9, 8, 7), None, (4, 3, 2), (2, 1, 2)),
        ((6, 7, 8, 2), -1, (2, 3, 4), (1, 3, 2)),
        ((4, 5, 4, 3), None, (2, 2, 3, 2), (1, 2, 1, 1)),
    ],
)
@pytest.mark.parametrize("entries", [1, 200, 10**6])
def test_patches_in_any_dimension(shape, channel_axis, size, step, entries, rng, monkeypatch):
    monkeypatch.setattr(patch_module, "ENTRIES_PER_BLOCK", entries)
    array = rng.random(shape)
    last = (
        array[..., None] if channel_axis in ("auto", None) else np.moveaxis(array, channel_axis, -1)
    )
    starts = [
        sorted({*range(0, n - side, by), n - side})
        for n, side, by in zip(last.shape, size, step, strict=False)
    ]
    expected = [
        last[tuple(map(slice, corner[::-1], np.add(corner[::-1], size)))].ravel(order="F")
        for corner in itertools.product(*starts[::-1])
    ]
    patches = spdict.extract_patches(array, size, step, channel_axis=channel_axis)
    assert_array_equal(patches.T, expected)
    assert_allclose(
        spdict.combine_patches(patches, shape, size, step, channel_axis=channel_axis), array
    )


def test_overlaps_are_averaged():
    assert_allclose(spdict.combine_patches([[1, 5], [3, 7]], (1, 3), (1, 2)), [[1, 4, 7]])


@pytest.mark.parametrize(
    "D",
    [
        spdict.overcomplete_dct(8, 256),
        spdict.overcomplete_dct(6, 150, 3),
        spdict.overcomplete_dct(5, 60),
        spdict.overcomplete_haar(8),
    ],
)
def test_standard_dictionaries(D):
    assert_allclose(np.linalg.norm(D, axis=0), 1)
    assert_allclose(D[:, 0], len(D) ** -0.5)
    assert_allclose(D[:, 1:].sum(axis=0), 0, atol=1e-12)
    assert abs(np.triu(D.T @ D, 1)).max() < 0.999


@pytest.mark.parametrize(
    ("size", "K", "channels"),
    [(8, 384, 3), (8, 65, 1), (4, 304, 16), ((20,), 50, 2), ((3, 7), 30, 1), ((4, 1, 3, 5), 99, 1)],
)
def test_cosines_span_every_patch(size, K, channels):
    D = spdict.overcomplete_dct(size, K, channels)
    assert D.shape[1] == K
    assert np.linalg.matrix_rank(D, tol=0.01) == len(D)


def test_the_rank_and_the_order_of_standard_atoms():
    assert np.linalg.matrix_rank(spdict.overcomplete_haar(8)) == 64
    assert abs(dct(spdict.overcomplete_dct(8, 256)[:8, 4], norm="ortho")).argmax() == 2


def test_denoising_against_numpy(rng, monkeypatch):
    monkeypatch.setattr(patch_module, "ENTRIES_PER_BLOCK", 20_000)
    noisy, D = GREY + rng.normal(0, 20, GREY.shape), np.linalg.qr(rng.standard_normal((16, 16)))[0]
    patches = spdict.extract_patches(noisy, 4)
    means = patches.mean(axis=0)
    estimates = D @ spdict.omp(patches - means, D, eps=16 * (1.2 * 20) ** 2) + means
    sums, counts = 2 * noisy, np.full(noisy.shape, 2.0)
    for estimate, (left, top) in zip(estimates.T, np.ndindex(87, 77), strict=True):
        sums[top : top + 4, left : left + 4] += estimate.reshape(4, 4).T
        counts[top : top + 4, left : left + 4] += 1
    assert (
        rmse(
            spdict.denoise(noisy, 20, D=D, gain=1.2, noisy_weight=2, second_stage=False),
            sums / counts,
        )
        < 0.02
    )


@pytest.mark.extended
@pytest.mark.parametrize("is_grey", [True, False])
def test_learning_and_the_second_stage_each_help_on_photographs(is_grey, rng):
    from skimage import data

    image = data.camera()[60:260, 150:350] if is_grey else data.astronaut()[40:240, 130:330]
    noisy = image + rng.normal(0, 20, image.shape)
    settings = [{"iter": 0, "second_stage": False}, {"iter": 3, "second_stage": False}, {"iter": 3}]
    cosines, learned, filtered = (
        rmse(spdict.denoise(noisy, 20, **options), image) for options in settings
    )
    assert filtered < learned < cosines < 10


def test_the_second_stage_against_numpy(rng):
    noisy = GREY[:20, :24] + rng.normal(0, 20, (20, 24))
    guide = spdict.denoise(noisy, 20, iter=0, second_stage=False)
    sums, weights = np.zeros((2, 20, 24))
    for top, left in np.ndindex(13, 17):
        patch = np.s_[top : top + 8, left : left + 8]
        gains = 1 - 1 / (1 + dctn(guide[patch] / 20, norm="ortho") ** 2)
        gains[0, 0] = 1
        weight = 1 / np.square(gains).sum()
        sums[patch] += weight * idctn(gains * dctn(noisy[patch]))
        weights[patch] += weight
    assert_allclose(spdict.denoise(noisy, 20, iter=0), sums / weights, atol=1e-2)


def test_a_dictionary_is_accepted_and_prepared_once(rng, monkeypatch):
    monkeypatch.setattr(patch_module, "ENTRIES_PER_BLOCK", 20_000)
    monkeypatch.setattr("spdict._imaging.inpaint.ENTRIES_PER_BLOCK", 20_000)
    used, atoms, seen = [], spdict.overcomplete_dct(4, 30), rng.random(GREY.shape) < 0.5
    for kind, restore in (
        (Omp, lambda D: spdict.denoise(GREY, 5, D=D)),
        (Lasso, lambda D: spdict.inpaint(GREY, seen, D=D)),
    ):
        expected = restore(atoms)

        def recording(coder, X, dictionary, *rest, encode=kind.encode, **options):
            used.append(dictionary)
            return encode(coder, X, dictionary, *rest, **options)

        used.clear()
        monkeypatch.setattr(kind, "encode", recording)
        assert_array_equal(restore(spdict.Dictionary(atoms)), expected)
        assert len(used) > 1
        assert all(dictionary is used[0] and dictionary.is_reused for dictionary in used)


def test_blocks_leave_no_seams(rng, monkeypatch):
    noisy = COLOUR + rng.normal(0, 20, COLOUR.shape)
    whole = spdict.denoise(noisy, 20, iter=0)
    monkeypatch.setattr(spdict._base.checks, "_ENTRIES_AT_ONCE", 1000)
    assert_allclose(spdict.denoise(noisy, 20, iter=0), whole, atol=1e-3)


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [
        (1 / 255, 0, np.float32),
        (1e-30, 0, float),
        (1, 1e9, float),
        (200, -30_000, np.int16),
        (1, 0, np.uint8),
        (1, 0, np.float16),
    ],
)
def test_images_of_any_range_and_type(scale, offset, dtype, rng):
    noisy = (GREY[:40, :40] + rng.normal(0, 15, (40, 40))).clip(0, 255).round()
    seen = rng.random(noisy.shape) < 0.6
    given = (noisy * scale + offset).astype(dtype)
    for restore in (
        lambda x, s: spdict.denoise(x, 15 * s, iter=0),
        lambda x, s: spdict.inpaint(x, seen, iter=0),
    ):
        result = restore(given, scale)
        assert result.dtype == dtype
        assert (
            rmse(
                ((result.astype(float) - offset) / scale).clip(0, 255),
                restore(noisy, 1).clip(0, 255),
            )
            < 0.35
        )


def test_plain_cases_of_denoising():
    assert_array_equal(spdict.denoise(GREY, 0), GREY)
    assert_allclose(spdict.denoise(np.full((20, 20), 3.0), 1), 3)
    assert spdict.denoise(GREY[:3, :5], 5).shape == (3, 5)
    assert rmse(spdict.denoise(GREY[:20, :20] * 1.0, 1e-4, **QUICK), GREY[:20, :20]) < 1e-3


def test_a_returned_dictionary_gives_the_same_image():
    clean, D = spdict.denoise(COLOUR * 1.0, 10, return_dictionary=True, **QUICK)
    assert_allclose(spdict.denoise(COLOUR * 1.0, 10, D=D), clean)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spdict.denoise(GREY[:0], 1), "at least one axis and one value"),
        (lambda: spdict.denoise(GREY[0], 1, channel_axis=0), "channel_axis must be None"),
        (lambda: spdict.denoise(GREY, 1, channel_axis=2), "channel_axis must be"),
        (lambda: spdict.denoise(np.ones((6, 40, 40)), 1), "channel_axis=0"),
        (lambda: spdict.denoise(np.ones((9, 9, 9, 3)), 1), "channel_axis=0"),
        (lambda: spdict.extract_patches(COLOUR, (2, 2, 2)), "pass channel_axis=None"),
        (lambda: spdict.combine_patches(np.ones((2, 3)), 8, 2, 3), "step may not exceed"),
        (lambda: spdict.denoise(np.moveaxis(COLOUR, 2, 0), 1), "channels last"),
        (lambda: spdict.denoise(GREY * np.nan, 1), "image has NaN"),
        (lambda: spdict.denoise(GREY, -1), "sigma must be"),
        (lambda: spdict.denoise(COLOUR, 1, D=np.eye(64)), "D has 64 rows"),
        (lambda: spdict.denoise(GREY, 1, patch_size=100), "does not fit"),
        (lambda: spdict.combine_patches(np.ones((4, 3)), (4, 4), 2), "patches must have shape"),
        (lambda: spdict.overcomplete_haar(6), "power of two"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_training_patches_do_not_depend_on_how_the_image_is_cut(rng, monkeypatch):
    noisy = GREY + rng.normal(0, 20, GREY.shape)
    options = {"iter": 1, "training_patches": 900, "return_dictionary": True}
    whole = spdict.denoise(noisy, 20, **options)[1]
    monkeypatch.setattr(spdict._base.checks, "_ENTRIES_AT_ONCE", 5 * len(noisy))
    assert_allclose(spdict.denoise(noisy, 20, **options)[1], whole, atol=1e-4)


@pytest.fixture(params=["discs", pytest.param("photographs", marks=pytest.mark.extended)])
def scene(request):
    """A grey image, a colour image, and the number of iterations of learning for `inpaint`."""
    if request.param == "discs":
        return GREY, COLOUR, 0
    from skimage import data

    return data.camera()[100:180, 200:290], data.astronaut()[90:150, 190:260], 1


def restorations(image, noise, seen, iterations=1):
    return (
        spdict.denoise(image + noise, 10, **QUICK),
        spdict.inpaint(image, seen, iter=iterations),
    )


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (np.s_[4:12, 4:12], 6e4),
        (np.s_[4:12, 4:12], -6e13),
        (np.s_[9, 9], 6e13),
        (np.s_[:20], -9999),
        (np.s_[:20], 3e38),
    ],
)
def test_extreme_pixels_are_kept_and_change_nothing_far_away(place, value, scene, rng):
    grey, _, iterations = scene
    noise, seen = rng.normal(0, 10, grey.shape), rng.random(grey.shape) < 0.5
    spotted = grey.astype(float)
    spotted[place], seen[place] = value, True
    plain, results = (
        restorations(image, noise, seen, iterations) for image in (grey * 1.0, spotted)
    )
    for without, result in zip(plain, results, strict=True):
        assert rmse(result[35:], grey[35:]) < 1.05 * rmse(without[35:], grey[35:])
        assert_allclose(result[place], value, rtol=0.01)


def test_a_fill_value_may_cover_most_of_the_image(rng):
    noise, seen = rng.normal(0, 10, GREY.shape), rng.random(GREY.shape) < 0.5
    padding = (0, 240), (0, 0)
    padded = restorations(
        np.pad(GREY * 1.0, padding, constant_values=-1e9),
        np.pad(noise, padding),
        np.pad(seen, padding, constant_values=True),
    )
    for without, result in zip(restorations(GREY * 1.0, noise, seen), padded, strict=True):
        assert rmse(result[:65], GREY[:65]) < 1.05 * rmse(without[:65], GREY[:65])


@pytest.mark.parametrize("unit", [30, 1e9])
def test_a_channel_in_other_units_does_not_harm_the_rest(unit, scene, rng):
    _, colour, iterations = scene
    image = colour[:40, :40] * 1.0
    noise, seen = rng.normal(0, 10, image.shape), rng.random((40, 40)) < 0.5
    plain, results = (restorations(image * [1, 1, u], noise, seen, iterations) for u in (1, unit))
    for without, result in zip(plain, results, strict=True):
        assert rmse(result[..., :2], image[..., :2]) < 1.05 * rmse(without[..., :2], image[..., :2])
        assert rmse(result[..., 2] / unit, image[..., 2]) < 1.05 * rmse(
            without[..., 2], image[..., 2]
        )


@pytest.mark.parametrize("kind", ["star", "stroke"])
def test_mostly_flat_images(kind, rng):
    rows, columns = np.indices((64, 64))
    star = 2000 * np.exp(-((rows - 20) ** 2 + (columns - 30) ** 2) / 8)
    image = star if kind == "star" else np.where(abs(columns - 30) < 2, 0.0, 255)
    seen = rng.random(image.shape) < 0.7
    clean, whole = restorations(image, rng.normal(0, 10, image.shape), seen)
    assert rmse(clean, image) < 3
    assert rmse(whole, image) < 0.1 * image.std()


def test_results_stay_in_the_range_of_each_channel(rng):
    image = np.dstack([COLOUR[:40, :40] > 128, np.ones((40, 40))]) * [1, 2, 3, 4]
    seen = rng.random((40, 40)) < 0.5
    for result in (spdict.inpaint(image, seen, iter=0), spdict.denoise(image, 0.3, iter=0)):
        assert_array_equal(result.clip([0, 0, 0, 4], [1, 2, 3, 4]), result)
