import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import COLOUR, GREY, QUICK, discs, rmse
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import spsolve

import spdict
from spdict._coding.coders import Lasso
from spdict._imaging import hole_patches, spline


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


def neighbour_laplacian(shape):
    paths = [np.diff(np.eye(length), axis=0) for length in shape]
    return functools.reduce(sparse.kronsum, [sparse.csr_array(p.T @ p) for p in paths[::-1]])


@pytest.mark.parametrize("shape", [(90,), (31, 26), (9, 12, 11)])
@pytest.mark.parametrize("tile", [10**6, 400])
def test_the_smooth_fill_minimises_its_energy(shape, tile, rng, monkeypatch):
    monkeypatch.setattr(spline, "PIXELS_PER_TILE", tile)
    values, known = gaussian_filter(rng.normal(size=shape), 2), rng.random(shape) < 0.7
    known[(slice(8),) * len(shape)] = False
    laplacian, missing = neighbour_laplacian(shape), ~known.ravel()
    rows, expected = (laplacian @ laplacian + 0.5 * laplacian)[missing], values * known
    result = expected.copy()
    expected[~known] = spsolve(rows[:, missing].tocsc(), -rows @ expected.ravel())
    spline.fill(result, known, 0.5)
    assert_allclose(result, expected, atol=0.03 * values.std())


@pytest.mark.parametrize("shape", [(16,), (4, 6), (1, 8), (3, 4, 2)])
def test_plane_waves_span_the_patches(shape):
    size = np.prod(shape)
    for count in (size, 2 * size):
        waves = hole_patches.plane_waves(shape, count, np.array([True]))
        assert waves.shape == (size, count)
        assert np.linalg.matrix_rank(waves) == size


@pytest.mark.parametrize("shape", [(600,), (600, 1), (14, 13, 12)])
def test_signals_and_volumes(shape, rng):
    clean = np.sin(0.9 * np.indices(shape).sum(axis=0))
    seen = rng.random(shape) < 0.6
    whole = spdict.inpaint(np.where(seen, clean, np.nan), seen, channel_axis=None, **QUICK)
    assert_array_equal(whole[seen], clean[seen])
    assert rmse(whole, clean) < 0.05


@pytest.mark.parametrize("mask_shape", [(30, 35), (3, 30, 35)])
def test_channels_may_come_first(mask_shape, rng):
    image, seen = COLOUR[:30, :35], rng.random(mask_shape) < 0.8
    first = spdict.inpaint(np.moveaxis(image, 2, 0), seen, channel_axis=0, iter=0)
    last = spdict.inpaint(image, seen if seen.ndim == 2 else np.moveaxis(seen, 0, 2), iter=0)
    assert_array_equal(np.moveaxis(first, 0, 2), last)


@pytest.fixture
def coded_shapes(monkeypatch):
    """The shapes of the matrices of patches that the lasso receives."""
    shapes = []

    def recording(coder, X, *rest, encode=Lasso.encode, **options):
        shapes.append(X.shape)
        return encode(coder, X, *rest, **options)

    monkeypatch.setattr(Lasso, "encode", recording)
    return shapes


def test_the_work_follows_the_damage_and_not_the_size(coded_shapes):
    totals = []
    for repeats in (1, 4):
        image = np.tile(GREY, (repeats, repeats))
        seen = np.ones(image.shape, bool)
        seen[30, 20:60] = False
        spdict.inpaint(image, seen, iter=1)
        totals.append(sum(count for _, count in coded_shapes))
        coded_shapes.clear()
    assert totals[1] < 1.2 * totals[0] < 2000


def test_many_channels_are_coded_in_small_groups(coded_shapes, rng):
    image, seen = discs(24, 24, 11) * 1.0, rng.random((24, 24)) < 0.8
    whole, atoms = spdict.inpaint(image, seen, iter=1, return_dictionary=True)
    assert {rows for rows, _ in coded_shapes} == {len(atoms)} == {3 * 64}
    assert rmse(whole, image) < 0.05 * image.std()
    assert rmse(spdict.inpaint(image, seen, D=atoms), image) < 0.05 * image.std()
    joint = spdict.overcomplete_dct(3, 120, channels=11)
    assert rmse(spdict.inpaint(image, seen, D=joint), image) < 0.1 * image.std()


def test_the_result_depends_neither_on_tiles_nor_on_threads(rng, monkeypatch):
    seen = rng.random(GREY.shape) < 0.9
    expected = spdict.inpaint(GREY * 1.0, seen, iter=1, numThreads=1)
    assert_array_equal(spdict.inpaint(GREY * 1.0, seen, iter=1, numThreads=2), expected)
    expected = spdict.inpaint(GREY * 1.0, seen, iter=0)
    monkeypatch.setattr(hole_patches, "ENTRIES_PER_TILE", 9000)
    assert_allclose(spdict.inpaint(GREY * 1.0, seen, iter=0), expected, atol=0.05)


def test_a_constant_alpha_channel_stays_and_changes_nothing(rng):
    image, seen = COLOUR[:30, :30] * 1.0, rng.random((30, 30)) < 0.5
    result = spdict.inpaint(np.dstack([image, np.full((30, 30), 255)]), seen, iter=0)
    assert (result[..., 3] == 255).all()
    without = spdict.inpaint(image, seen, iter=0)
    assert rmse(result[..., :3], image) < 1.1 * rmse(without, image)


def damage(kind, rng):
    rows, columns = np.indices(GREY.shape)
    if kind == "scratch":
        return abs(rows - columns) < 2
    if kind == "holes":
        return (rows % 40 < 16) & (columns % 40 < 16)
    return rng.random(GREY.shape) < kind


@pytest.mark.parametrize(
    ("kind", "content"),
    [(kind, content) for kind in ("scratch", "holes") for content in (0, np.nan, "clean", "noise")]
    + [(fraction, content) for fraction in (0.3, 0.8) for content in (0, np.nan, "noise")],
)
def test_a_mask_that_marks_the_holes_is_refused(kind, content, rng):
    holes = damage(kind, rng)
    content = {"clean": GREY, "noise": rng.uniform(0, 255, GREY.shape)}.get(content, content)
    with pytest.raises(ValueError, match="True where pixels are observed"):
        spdict.inpaint(np.where(holes, content, GREY), holes)


@pytest.mark.parametrize("content", [0, "clean", "noise"])
def test_a_sparse_observation_is_accepted(content, rng):
    seen = ~damage(0.9, rng)
    content = {"clean": GREY, "noise": rng.uniform(0, 255, GREY.shape)}.get(content, content)
    whole = spdict.inpaint(np.where(seen, GREY, content), seen, iter=0)
    assert rmse(whole, GREY) < 0.35 * GREY.std()


def test_an_object_is_removed_from_a_flat_background(rng):
    holes = damage("holes", rng)
    assert not spdict.inpaint(GREY * holes, ~holes).any()


def test_every_stage_shows_progress(rng, capsys):
    spdict.inpaint(GREY[:30, :30], rng.random((30, 30)) < 0.5, iter=1, verbose=True)
    shown = capsys.readouterr().err
    assert all(f"{stage}: 100%" in shown for stage in ("smooth fill", "first fill", "patches"))


@pytest.mark.parametrize("shape", [(2,), (3, 2), (1, 9), (2, 2, 2, 2)])
@pytest.mark.parametrize("count", [None, 1])
def test_tiny_arrays_and_dictionaries(shape, count, rng):
    image = rng.normal(size=shape)
    seen = image > image.min()
    whole = spdict.inpaint(image, seen, K=count, channel_axis=None)
    assert image[seen].min() <= whole[~seen].item() <= image.max()


@pytest.mark.extended
def test_holes_are_filled_at_least_as_well_as_by_the_biharmonic_method():
    from skimage import data, restoration

    image = data.camera()[60:316, 130:386] * 1.0
    holes = (np.indices(image.shape) % 48 >= 32).all(axis=0)
    theirs = restoration.inpaint_biharmonic(image, holes)
    assert rmse(spdict.inpaint(image, ~holes), image) < rmse(theirs, image)
