import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import COLOUR, GREY, QUICK, rmse

import spdict
from spdict._coding.coders import Lasso


@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
def test_inpainting_ignores_hidden_values_and_keeps_seen_ones(image, rng):
    seen = rng.random(image.shape) < 0.5
    whole = spdict.inpaint(np.where(seen, image, np.nan), seen, **QUICK)
    assert_array_equal(
        whole, spdict.inpaint(np.where(seen, image, 1e6), 255 * np.uint8(seen), **QUICK)
    )
    assert_array_equal(whole[seen], image[seen])
    assert rmse(whole, image) < 0.2 * image.std()


def test_a_hole_wider_than_a_patch_is_filled():
    ramp = np.dstack([np.add.outer(np.arange(50.0), np.arange(50.0))] * 3)
    seen = np.pad(np.zeros((24, 24), bool), 13, constant_values=True)
    assert rmse(spdict.inpaint(ramp, seen, **QUICK), ramp) < 3


def test_inpainting_learns_nothing_from_a_hot_pixel(rng):
    image, seen = GREY[:50, :50] * 1.0, rng.random((50, 50)) < 0.5
    hot = image.copy()
    hot[9, 9], seen[9, 9] = 6e9, True
    plain, result = (spdict.inpaint(x, seen, iter=3) for x in (image, hot))
    assert result[9, 9] == 6e9
    assert rmse(result[25:], image[25:]) < 1.05 * rmse(plain[25:], image[25:])


@pytest.mark.parametrize(
    ("mask", "message"),
    [(GREY < 0, "True where pixels are observed"), (GREY.T > 0, "mask must have shape")],
)
def test_bad_masks(mask, message):
    with pytest.raises(ValueError, match=message):
        spdict.inpaint(GREY, mask)


def test_a_dictionary_is_accepted_and_prepared_once(rng, monkeypatch):
    monkeypatch.setattr("spdict._imaging.hole_patches.ENTRIES_PER_TILE", 20_000)
    used, atoms, seen = [], spdict.overcomplete_dct(4, 30), rng.random(GREY.shape) < 0.5
    expected = spdict.inpaint(GREY, seen, D=atoms)

    def recording(coder, X, dictionary, *rest, encode=Lasso.encode, **options):
        used.append(dictionary)
        return encode(coder, X, dictionary, *rest, **options)

    monkeypatch.setattr(Lasso, "encode", recording)
    assert_array_equal(spdict.inpaint(GREY, seen, D=spdict.Dictionary(atoms)), expected)
    assert len(used) > 1
    assert all(dictionary is used[0] and dictionary.is_reused for dictionary in used)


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
    result = spdict.inpaint((noisy * scale + offset).astype(dtype), seen, iter=0)
    assert result.dtype == dtype
    assert rmse((result.astype(float) - offset) / scale, spdict.inpaint(noisy, seen, iter=0)) < 0.35


@pytest.fixture(params=["discs", pytest.param("photographs", marks=pytest.mark.extended)])
def scene(request):
    """A grey image, a colour image, and the number of iterations of learning for `inpaint`."""
    if request.param == "discs":
        return GREY, COLOUR, 0
    from skimage import data

    return data.camera()[100:180, 200:290], data.astronaut()[90:150, 190:260], 1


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
    seen, spotted = rng.random(grey.shape) < 0.5, grey.astype(float)
    spotted[place], seen[place] = value, True
    without, result = (spdict.inpaint(x, seen, iter=iterations) for x in (grey * 1.0, spotted))
    assert rmse(result[35:], grey[35:]) < 1.05 * rmse(without[35:], grey[35:])
    assert_allclose(result[place], value, rtol=0.01)


def test_a_fill_value_may_cover_most_of_the_image(rng):
    seen, padding = rng.random(GREY.shape) < 0.5, ((0, 240), (0, 0))
    padded = np.pad(GREY * 1.0, padding, constant_values=-1e9)
    result = spdict.inpaint(padded, np.pad(seen, padding, constant_values=True), iter=1)
    without = spdict.inpaint(GREY * 1.0, seen, iter=1)
    assert rmse(result[:65], GREY[:65]) < 1.05 * rmse(without[:65], GREY[:65])


@pytest.mark.parametrize("unit", [30, 1e9])
def test_a_channel_in_other_units_does_not_harm_the_rest(unit, scene, rng):
    _, colour, iterations = scene
    image, seen = colour[:40, :40] * 1.0, rng.random((40, 40)) < 0.5
    without, result = (
        spdict.inpaint(image * [1, 1, u], seen, iter=iterations) / [1, 1, u] for u in (1, unit)
    )
    for part in np.s_[..., :2], np.s_[..., 2]:
        assert rmse(result[part], image[part]) < 1.05 * rmse(without[part], image[part])


@pytest.mark.parametrize("kind", ["star", "stroke"])
def test_mostly_flat_images(kind, rng):
    rows, columns = np.indices((64, 64))
    star = 2000 * np.exp(-((rows - 20) ** 2 + (columns - 30) ** 2) / 8)
    image = star if kind == "star" else np.where(abs(columns - 30) < 2, 0.0, 255)
    whole = spdict.inpaint(image, rng.random(image.shape) < 0.7, iter=1)
    assert rmse(whole, image) < 0.1 * image.std()


def test_results_stay_in_the_range_of_each_channel(rng):
    image = np.dstack([COLOUR[:40, :40] > 128, np.ones((40, 40))]) * [1, 2, 3, 4]
    result = spdict.inpaint(image, rng.random((40, 40)) < 0.5, iter=0)
    assert_array_equal(result.clip([0, 0, 0, 4], [1, 2, 3, 4]), result)
