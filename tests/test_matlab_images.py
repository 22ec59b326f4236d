"""The blocks, the dictionaries and the denoisers of the MATLAB toolboxes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spdict import matlab

GEOMETRIES = [
    ((40,), (6,), (1,)),
    ((13, 12), (4, 3), (2, 2)),  # the last row and the last column lie in no block
    ((12, 9), (3, 3), (4, 1)),  # there are gaps between the blocks
    ((7, 8, 6), (3, 4, 2), (1, 2, 1)),
    ((4, 4, 4, 3), (2, 2, 2, 2), (1, 1, 1, 1)),
]


def windows(shape, block, step):
    """The slices of each block, with the first axis varying fastest."""
    axes = [
        [slice(i, i + side) for i in range(0, n - side + 1, s)]
        for n, side, s in zip(shape, block, step, strict=True)
    ]
    return [window[::-1] for window in itertools.product(*axes[::-1])]


def noise(shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize(("shape", "block", "step"), GEOMETRIES)
def test_blocks(shape, block, step):
    x, counts = noise(shape), np.zeros(shape)
    places = windows(shape, block, step)
    for window in places:
        counts[window] += 1
    B = matlab.im2colstep(x, block, step)
    assert_array_equal(B.T, [x[window].ravel(order="F") for window in places])
    assert_array_equal(matlab.countcover(shape, block, step), counts)
    assert_allclose(matlab.col2imstep(B, shape, block, step), counts * x)
    indices = [np.arange(1, n - b + 2, s) for n, b, s in zip(shape, block, step, strict=True)]
    assert_array_equal(matlab.sampgrid(x, block, *indices), B)
    with pytest.raises(ValueError, match="reaches beyond x"):
        matlab.sampgrid(x, block, *shape)


@pytest.mark.parametrize("shape", [(9, 8), (9, 8, 3), (4, 9, 7)])
@pytest.mark.parametrize("step", [1, 2, 4])
def test_the_patches_of_spams(shape, step):
    image, other = noise(shape), np.full(shape, 5.0)
    block, steps = (3, 3, *shape[2:]), (step,) * len(shape)
    X, counts = matlab.mexExtractPatches(image, 3, step), matlab.countcover(shape, block, steps)
    assert_array_equal(X, matlab.im2colstep(image, block, steps))
    assert_allclose(matlab.mexCombinePatches(X, other, 3, 0, step), np.where(counts, image, 5))
    sums = counts * image + 0.5 * other
    assert_allclose(matlab.mexCombinePatches(X, other, 3, 0.5, step, False), sums)
    assert_allclose(matlab.mexCombinePatches(X, other, 3, 0.5, step), sums / (counts + 0.5))
    with pytest.raises(ValueError, match="lambda comes before step"):
        matlab.mexCombinePatches(X, other, 3, step, 0)


def test_my_im2col_numbers_its_patches():
    image = noise((9, 8))
    blocks, numbers = matlab.my_im2col(image, [3, 4], 3, nargout=2)
    assert_array_equal(blocks, matlab.im2colstep(image, [3, 4])[:, numbers - 1])
    assert_array_equal(numbers[[0, -1]], [1, 35])


@pytest.mark.parametrize("sz", [(50,), (40, 10), (3, 200), (9, 9, 9)])
@pytest.mark.parametrize("num", [1, 37, 10**6])
@pytest.mark.parametrize("mode", ["eqdist", "eqnum"])
def test_reggrid(sz, num, mode):
    indices = matlab.reggrid(sz, num, mode)
    indices = [indices] if len(sz) == 1 else indices
    assert 1 <= np.prod([len(i) for i in indices]) / min(num, np.prod(sz)) < 2
    for i, length in zip(indices, sz, strict=True):
        assert 1 <= i[0] <= i[-1] <= length
        assert len(i) == 1 or np.diff(i).min() >= max(np.diff(i).max() - 1, 1)


def test_the_modes_of_reggrid():
    assert [len(i) for i in matlab.reggrid([80, 20], 100)] == [20, 5]
    assert [len(i) for i in matlab.reggrid([80, 20], 100, "eqnum")] == [10, 10]


def test_means():
    x = noise((4, 5))
    y, dc = matlab.remove_dc(x, "columns", nargout=2)
    assert_allclose(y.mean(axis=0), 0, atol=1e-15)
    assert_allclose(matlab.add_dc(y, dc, "columns"), x)
    assert_allclose(matlab.remove_dc(x), x - x.mean())
    assert_allclose(matlab.add_dc(*matlab.remove_dc(x, nargout=2)), x)


def test_cosine_dictionaries():
    wave = np.cos(np.pi * 3 * np.arange(5) / 8)
    assert_allclose(matlab.odctdict(5, 8)[:, 3], matlab.normcols(wave - wave.mean()), atol=1e-15)
    D = matlab.odct2dict([5, 3], [8, 4])
    product = np.outer(matlab.odctdict(5, 8)[:, 3], matlab.odctdict(3, 4)[:, 2])
    assert_allclose(D[:, 3 + 8 * 2], product.ravel(order="F"), atol=1e-15)
    assert_array_equal(matlab.odct2dict([5, 1], 8), matlab.odctdict(5, 8))
    assert matlab.odct2dict([8, 4], 100).shape == (32, 15 * 8)
    assert [matlab.odct3dict(4, L).shape[1] for L in (124, 125, 126)] == [125, 125, 216]
    assert np.linalg.matrix_rank(matlab.odctndict([3, 2, 4], 24)) == 24


def test_pictures_of_a_dictionary():
    D = noise((6, 7))
    plain = matlab.showdict(D, [2, 3], 2, 3)
    assert_array_equal(plain[2:, 3:6].ravel(order="F"), matlab.imnormalize(D[:, :6])[:, 4])
    image = matlab.showdict(D, [2, 3], 2, 4, "whitelines", "LineWidth", 2, "highcontrast")
    assert image.shape == (10, 22)
    assert np.all(image[4:6] == 1)
    assert_array_equal(image[2:4, 7:10].ravel(order="F"), matlab.imnormalize(D[:, 1]))
    assert_array_equal(
        matlab.displayDictionaryElementsAsImage(D, 2, 3, 2, 3, True),
        matlab.showdict(D[:, D.var(axis=0).argsort()], [2, 3], 2, 3, "lines", "highcontrast"),
    )


def slow_denoising(x, places, D, bound, most_atoms, weight):
    sums, counts, atoms = weight * x, np.full(x.shape, float(weight)), 0
    for window in places:
        block = x[window].ravel(order="F")
        code = matlab.omp2(D, block - block.mean(), [], bound, "maxatoms", most_atoms)
        sums[window] += (D @ code + block.mean()).reshape(x[window].shape, order="F")
        counts[window] += 1
        atoms += code.nnz
    return np.divide(sums, counts, out=x.copy(), where=counts > 0), atoms / len(places)


@pytest.mark.parametrize(("shape", "block", "step"), GEOMETRIES)
def test_ompdenoise(shape, block, step):
    x, D, size = noise(shape), matlab.odctndict(block, 30), np.prod(block)
    params = {"x": x, "blocksize": block, "stepsize": step, "dict": D}
    for options, (bound, most_atoms, weight) in [
        ({"sigma": 0.4, "psnr": 3}, (1.15 * 0.4, size // 2, 0.25)),
        ({"sigma": 9, "psnr": 20, "maxval": 5, "noisemode": "PSNR"}, (1.15 * 0.5, size // 2, 1)),
        ({"sigma": 0.4, "gain": 2, "lambda": 0, "maxatoms": 2}, (0.8, 2, 0)),
    ]:
        y, nz = matlab.ompdenoise(params | options, nargout=2)
        places = windows(shape, block, step)
        expected = slow_denoising(x, places, D, bound * np.sqrt(size), most_atoms, weight)
        assert_allclose(y, expected[0], atol=1e-10)
        assert nz == expected[1]


@pytest.mark.parametrize("shape", [(300,), (1, 300), (300, 1), (30, 20), (10, 9, 8)])
@pytest.mark.parametrize("start", ["odct", "data"])
def test_ksvddenoise_is_ksvd_and_then_ompdenoise(shape, start):
    clean = np.sin(np.indices(shape).sum(axis=0) / 4)
    x = (clean + 0.2 * noise(shape)).astype(np.float32)
    side, axes = (12, 1) if 300 in shape else (4, len(shape))
    params = {"x": x, "blocksize": side, "sigma": 0.2, "dictsize": 16, "iternum": 3}
    y, D, nz = matlab.ksvddenoise(params | {"trainnum": 10**5, "initdict": start}, nargout=3)
    assert (y.shape, y.dtype, D.shape) == (shape, np.float32, (side**axes, 16))
    assert np.std(y - clean) < 0.6 * 0.2
    expected = matlab.ompdenoise(params | {"dict": D}, nargout=2)
    assert_array_equal(y, expected[0])
    assert nz == expected[1]


def test_a_flat_image_stays_flat():
    image = np.full((12, 12), 77, np.uint8)
    params = {"x": image, "blocksize": 4, "sigma": 5, "dictsize": 16, "trainnum": 50}
    assert_allclose(matlab.ksvddenoise(params), 77)
    assert_allclose(matlab.denoiseImageKSVD(image, 5, 64), 77)


def test_the_denoisers_of_the_original_toolbox():
    clean = 100 + 60 * np.sign(np.sin(np.add.outer(np.arange(33), 2 * np.arange(30)) / 4))
    x, size = clean + 20 * noise(clean.shape), ("blocksize", 5)
    params = {"x": x, "blocksize": 5, "sigma": 20, "lambda": 1.5, "maxatoms": 13}
    fixed, output = matlab.denoiseImageDCT(x, 20, 49, *size, nargout=2)
    assert_allclose(fixed, matlab.ompdenoise(params | {"dict": matlab.odct2dict(5, 49)}))
    assert_array_equal(
        matlab.denoiseImageGlobal(x, 20, *size, "givenDictionary", output["D"]), fixed
    )
    assert_array_equal(
        matlab.denoiseImageDCT(x, 20, 49, *size, "maxBlocksToConsider", 200),
        matlab.denoiseImageDCT(x, 20, 49, *size, "slidingFactor", 3),
    )
    learned, output = matlab.denoiseImageKSVD(x, 20, 40, *size, "numKSVDIters", 4, nargout=2)
    assert_allclose(learned, matlab.ompdenoise(params | {"dict": output["D"]}))
    assert np.std(learned - clean) < 0.8 * np.std(fixed - clean)
    with pytest.raises(ValueError, match="givenDictionary"):
        matlab.denoiseImageGlobal(x, 20)
