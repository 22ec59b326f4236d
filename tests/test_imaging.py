import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import COLOUR, GREY, QUICK, rmse
from scipy.fft import dct

import spdict
from spdict._coding.coders import Omp
from spdict._imaging import non_local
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


def test_a_dictionary_is_accepted_and_prepared_once(monkeypatch):
    monkeypatch.setattr(patch_module, "ENTRIES_PER_BLOCK", 20_000)
    used, atoms = [], spdict.overcomplete_dct(4, 30)
    expected = spdict.denoise(GREY, 5, D=atoms, second_stage=False)

    def recording(coder, X, dictionary, *rest, encode=Omp.encode):
        used.append(dictionary)
        return encode(coder, X, dictionary, *rest)

    monkeypatch.setattr(Omp, "encode", recording)
    assert_array_equal(
        spdict.denoise(GREY, 5, D=spdict.Dictionary(atoms), second_stage=False), expected
    )
    assert len(used) > 1
    assert all(dictionary is used[0] and dictionary.is_reused for dictionary in used)


def test_blocks_leave_no_seams(rng, monkeypatch):
    noisy = COLOUR + rng.normal(0, 20, COLOUR.shape)
    whole = spdict.denoise(noisy, 20, iter=0)
    monkeypatch.setattr(spdict._base.checks, "_ENTRIES_AT_ONCE", 1000)
    monkeypatch.setattr(non_local, "REFERENCES_PER_BLOCK", 30)
    assert rmse(spdict.denoise(noisy, 20, iter=0), whole) < 0.1


def test_tiles_leave_no_seams(rng, monkeypatch):
    image = np.tile(GREY[:40], 3)
    noisy = image + rng.normal(0, 20, image.shape)
    whole = spdict.denoise(noisy, 20, iter=0)
    monkeypatch.setattr(non_local, "LEAST_TILE_MARGINS", 1)
    monkeypatch.setattr(non_local, "MOST_TILE_ENTRIES", 40 * 90)
    tiled, seams = spdict.denoise(noisy, 20, iter=0), np.s_[:, [88, 89, 90, 91, 178, 179, 180, 181]]
    assert 0 < rmse(tiled, whole) < 0.3 * rmse(whole, image)
    assert rmse(tiled[seams], image[seams]) < 1.05 * rmse(whole[seams], image[seams])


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
    given = (noisy * scale + offset).astype(dtype)
    for sigma in (15, None):
        result = spdict.denoise(given, sigma and sigma * scale, iter=0)
        assert result.dtype == dtype
        expected = spdict.denoise(noisy, sigma, iter=0)
        assert rmse((result.astype(float) - offset) / scale, expected) < 0.5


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
        (lambda: spdict.denoise(COLOUR, [1, 2]), "one per channel"),
        (lambda: spdict.denoise(GREY[:2, :3] * np.eye(2, 3)), "too small to estimate sigma"),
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
    options = {"iter": 1, "training_patches": 900, "second_stage": False, "return_dictionary": True}
    whole = spdict.denoise(noisy, 20, **options)[1]
    monkeypatch.setattr(spdict._base.checks, "_ENTRIES_AT_ONCE", 5 * len(noisy))
    assert_allclose(spdict.denoise(noisy, 20, **options)[1], whole, atol=1e-4)


@pytest.fixture(params=["discs", pytest.param("photographs", marks=pytest.mark.extended)])
def scene(request):
    """A grey image and a colour image."""
    if request.param == "discs":
        return GREY, COLOUR
    from skimage import data

    return data.camera()[100:180, 200:290], data.astronaut()[90:150, 190:260]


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
    grey, noise = scene[0], rng.normal(0, 10, scene[0].shape)
    spotted = grey.astype(float)
    spotted[place] = value
    without, result = (spdict.denoise(x + noise, 10, **QUICK) for x in (grey, spotted))
    assert rmse(result[35:], grey[35:]) < 1.05 * rmse(without[35:], grey[35:])
    assert_allclose(result[place], value, rtol=0.01)


def test_a_hot_pixel_in_one_channel_changes_nothing_far_away(rng):
    noisy = COLOUR + rng.normal(0, 10, COLOUR.shape)
    without = spdict.denoise(noisy, 10, iter=0)
    noisy[3, 3, 1] = 1e9
    assert rmse(spdict.denoise(noisy, 10, iter=0)[20:], COLOUR[20:]) < 1.02 * rmse(
        without[20:], COLOUR[20:]
    )


def test_a_fill_value_may_cover_most_of_the_image(rng):
    noisy = GREY + rng.normal(0, 10, GREY.shape)
    padded = np.pad(noisy, ((0, 240), (0, 0)), constant_values=-1e9)
    without, result = (spdict.denoise(x, **QUICK) for x in (noisy, padded))
    assert rmse(result[:65], GREY[:65]) < 1.05 * rmse(without[:65], GREY[:65])


@pytest.mark.parametrize("unit", [30, 1e9])
def test_a_channel_in_other_units_does_not_harm_the_rest(unit, scene, rng):
    image = scene[1][:40, :40] * 1.0
    noise = rng.normal(0, 10, image.shape)
    without, result = (
        spdict.denoise(image * [1, 1, u] + noise, 10, iter=1) / [1, 1, u] for u in (1, unit)
    )
    for part in np.s_[..., :2], np.s_[..., 2]:
        assert rmse(result[part], image[part]) < 1.05 * rmse(without[part], image[part])


@pytest.mark.parametrize("kind", ["star", "stroke"])
def test_mostly_flat_images(kind, rng):
    rows, columns = np.indices((64, 64))
    star = 2000 * np.exp(-((rows - 20) ** 2 + (columns - 30) ** 2) / 8)
    image = star if kind == "star" else np.where(abs(columns - 30) < 2, 0.0, 255)
    assert rmse(spdict.denoise(image + rng.normal(0, 10, image.shape), 10, **QUICK), image) < 2


def test_flat_colours_get_no_blotches(rng):
    flat = np.broadcast_to([60.0, 120, 200], (64, 64, 3))
    assert rmse(spdict.denoise(flat + rng.normal(0, 50, flat.shape), 50, iter=0), flat) < 2


def test_results_stay_in_the_range_of_each_channel():
    image = np.dstack([COLOUR[:40, :40] > 128, np.ones((40, 40))]) * [1, 2, 3, 4]
    result = spdict.denoise(image, 0.3, iter=0)
    assert_array_equal(result.clip([0, 0, 0, 4], [1, 2, 3, 4]), result)


@pytest.mark.parametrize(("alpha", "sigma"), [(255 + 0 * GREY, 9), (GREY, [9, 9, 9, 0])])
def test_a_channel_without_noise_takes_no_part(alpha, sigma, rng):
    noisy, alpha = COLOUR[:30, :30] + rng.normal(0, 9, (30, 30, 3)), alpha[:30, :30]
    clean, D = spdict.denoise(
        np.dstack([alpha, noisy])[..., [1, 2, 3, 0]], sigma, return_dictionary=True, **QUICK
    )
    assert_array_equal(clean, np.dstack([spdict.denoise(noisy, 9, **QUICK), alpha]))
    assert rmse(spdict.denoise(np.dstack([noisy, alpha]), sigma, D=D), clean) < 0.1


def test_each_channel_may_have_its_own_sigma(rng):
    units = np.array([1, 1024, 1 / 64])
    noisy = COLOUR[:40, :40] + rng.normal(0, 10, (40, 40, 3))
    for sigma in (np.full(3, 10), None):
        result = spdict.denoise(noisy * units, sigma if sigma is None else sigma * units, iter=0)
        assert_allclose(result / units, spdict.denoise(noisy, sigma, iter=0))


def test_the_channels_may_be_on_any_axis(rng):
    noisy = COLOUR[:20, :30] + rng.normal(0, 10, (20, 30, 3))
    for axis in (0, 1):
        result = spdict.denoise(np.moveaxis(noisy, 2, axis), 10, channel_axis=axis, iter=0)
        assert_array_equal(np.moveaxis(result, axis, 2), spdict.denoise(noisy, 10, iter=0))


@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [((2000,), None), ((2, 900), 0), ((900, 1), None), ((16, 17, 18), None), ((9, 10, 11, 2), -1)],
)
def test_signals_and_volumes(shape, channel_axis, rng):
    clean = np.sign(np.sin(np.indices(shape).sum(axis=0) / 9))
    noisy = clean + rng.normal(0, 0.2, shape)
    plain, result = (
        spdict.denoise(noisy, 0.2, channel_axis=channel_axis, iter=0, second_stage=groups)
        for groups in (False, True)
    )
    assert rmse(result, clean) < min(rmse(plain, clean), 0.1)


@pytest.mark.parametrize("shape", [(1,), (2,), (7,), (1, 1), (2, 3), (2, 9, 1), (3, 4, 3, 4)])
def test_tiny_arrays_keep_what_stands_out_from_the_noise(shape, rng):
    values = rng.normal(0, 50, shape)
    assert rmse(spdict.denoise(values, 1, channel_axis=None, iter=0), values) < 1.5


def test_many_channels_share_their_detail(rng):
    cube = COLOUR[:30, :30] @ rng.random((3, 14))
    noisy = cube + rng.normal(0, 20, cube.shape)
    clean, D = spdict.denoise(noisy, 20, return_dictionary=True, **QUICK)
    assert D.shape == (64, 256)
    assert rmse(spdict.denoise(noisy, 20, D=D), clean) < 0.1
    assert rmse(clean, cube) < 0.7 * rmse(spdict.denoise(noisy[..., 0], 20, **QUICK), cube[..., 0])


def test_given_atoms_may_hold_many_channels(rng):
    cube = COLOUR[:20, :20] @ rng.random((3, 5))
    noisy, D = cube + rng.normal(0, 20, cube.shape), spdict.overcomplete_dct(4, 100, 5)
    clean, used = spdict.denoise(noisy, 20, D=D, patch_size=4, return_dictionary=True)
    assert_allclose(used, D, atol=1e-6)
    assert rmse(clean, cube) < 8


def test_every_stage_shows_its_progress(rng, capsys):
    spdict.denoise(GREY[:30, :30] + rng.normal(0, 5, (30, 30)), verbose=True, **QUICK)
    spdict.denoise(rng.normal(0, 1, (12, 12, 5)), 1, iter=0, verbose=True)
    shown = capsys.readouterr().err
    for stage in ("sigma", "ksvd", "patches", "components", "groups"):
        assert f"{stage}: 100%" in shown
