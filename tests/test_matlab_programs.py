"""Three programs in the style of published MATLAB code, which use `spdict.matlab` alone.

As in such code, one struct serves several functions and also carries the script's own settings.
"""

import numpy as np
from scipy import ndimage

from spdict.matlab import (
    col2imstep,
    countcover,
    im2colstep,
    ksvd,
    ksvddenoise,
    mexCombinePatches,
    mexExtractPatches,
    mexLasso,
    mexRidgeRegression,
    mexTrainDL,
    normcols,
    odct2dict,
    omp,
    ompdenoise2,
    showdict,
)


def psnr(estimate, clean):
    return 20 * np.log10(255 / np.sqrt(np.mean((estimate - clean) ** 2)))


def discs(side, seed):
    """A grey picture of overlapping discs."""
    rng, image = np.random.default_rng(seed), np.full((side, side), 128.0)
    rows, columns = np.indices(image.shape)
    for row, column, radius, shade in rng.random((side // 3, 4)):
        image[np.hypot(rows - row * side, columns - column * side) < 5 + 12 * radius] = 255 * shade
    return ndimage.gaussian_filter(image, 0.5)


def test_classification_by_sparse_representation():
    rng, classes = np.random.default_rng(0), 5
    subspaces = rng.standard_normal((classes, 30, 4))

    def draw(per_class):
        signals = np.hstack(list(subspaces @ rng.exponential(size=(classes, 4, per_class))))
        noisy = signals + 0.3 * rng.standard_normal(signals.shape)
        return normcols(noisy), np.repeat(np.arange(classes), per_class)

    (train, train_labels), (test, test_labels) = draw(60), draw(40)

    # With the training signals as atoms, the class that leaves the least residual wins.
    param = {"lambda": 0.05, "mode": 2, "numThreads": -1, "approx": 0, "nClasses": classes}
    alpha = mexLasso(test, train, param).toarray()
    residuals = [
        np.linalg.norm(test - train[:, train_labels == c] @ alpha[train_labels == c], axis=0)
        for c in range(classes)
    ]
    assert np.mean(np.argmin(residuals, axis=0) == test_labels) > 0.95

    # Learn a few atoms for each class, and fit a linear classifier to their codes.
    params = {"Tdata": 3.0, "iternum": 5.0, "memusage": "high", "dictsize": 6.0, "beta": 0.5}
    parts = [ksvd(params | {"data": train[:, train_labels == c]}, "") for c in range(classes)]
    D, H = np.hstack(parts), np.eye(classes)[:, train_labels]
    Gamma = omp(D.T @ train, D.T @ D, params["Tdata"])
    W = mexRidgeRegression(H.T, Gamma.T, np.zeros((30, classes)), {"lambda": 0.1}).T

    # Refine the atoms and the classifier together, with the labels as extra rows of the signals.
    params["data"] = np.vstack([train, params["beta"] * H])
    params["initdict"] = normcols(np.vstack([D, params["beta"] * W]))
    params["dictsize"] = 30.0
    stacked, Gamma, err = ksvd(params, "", nargout=3)
    assert err[-1] < err[0]
    D, W = normcols(stacked[:30]), stacked[30:] / np.linalg.norm(stacked[:30], axis=0)
    scores = W @ omp(D.T @ test, D.T @ D, params["Tdata"], "gammamode", "full")
    assert np.mean(scores.argmax(axis=0) == test_labels) > 0.95


def test_super_resolution_with_coupled_dictionaries():
    conf = {"window": [6, 6], "overlap": [2, 2], "Tdata": 3, "dictsize": 64, "iternum": 6}

    def enlarged(image):
        """Halve the resolution, and interpolate back."""
        small = image.reshape(len(image) // 2, 2, -1, 2).mean(axis=(1, 3))
        return ndimage.zoom(small, 2, grid_mode=True, mode="reflect")

    def features(image):
        slopes = [ndimage.correlate1d(image, [1, 0, -1], axis) for axis in (0, 1)]
        bends = [ndimage.correlate1d(image, [1, -2, 1], axis) for axis in (0, 1)]
        return np.vstack([im2colstep(f, conf["window"], conf["overlap"]) for f in slopes + bends])

    sharp = discs(128, 1)
    blurred = enlarged(sharp)
    low, details = features(blurred), im2colstep(sharp - blurred, conf["window"], conf["overlap"])
    basis = np.linalg.eigh(low @ low.T)[1][:, -24:]
    low_atoms, gamma = ksvd(conf | {"data": basis.T @ low}, nargout=2)
    high_atoms = mexRidgeRegression(details.T, gamma.T, np.zeros((64, 36)), {"lambda": 1}).T

    truth = discs(64, 2)
    start = enlarged(truth)
    codes = omp(low_atoms, basis.T @ features(start), [], conf["Tdata"])
    geometry = truth.shape, conf["window"], conf["overlap"]
    result = start + col2imstep(high_atoms @ codes, *geometry) / countcover(*geometry)
    assert psnr(result, truth) > psnr(start, truth) + 1

    # The same idea with SPAMS: one dictionary for both resolutions, learned on stacked patches.
    param = {"K": 64, "lambda": 0.1, "iter": 20, "verbose": False, "patchSize": 6, "samples": 4e3}
    coarse = mexExtractPatches(blurred, 6, 2)
    pairs = np.vstack([coarse - coarse.mean(axis=0), mexExtractPatches(sharp - blurred, 6, 2)])
    D = mexTrainDL(pairs / 255, param)
    coarse = mexExtractPatches(start, 6)
    alpha = mexLasso((coarse - coarse.mean(axis=0)) / 255, D[:36], param | {"lambda": 0.02})
    result = mexCombinePatches(coarse + 255 * D[36:] @ alpha, start, 6)
    assert psnr(result, truth) > psnr(start, truth) + 1


def test_denoising_as_in_ksvdbox():
    clean, sigma = discs(96, 3), 20
    noisy = clean + sigma * np.random.default_rng(0).standard_normal(clean.shape)
    params = {"x": noisy, "blocksize": 8, "dictsize": 100, "sigma": sigma, "maxval": 255}
    params |= {"trainnum": 4000, "iternum": 5, "memusage": "high", "imagename": "discs"}
    learned, D = ksvddenoise(params, -1, nargout=2)
    fixed = ompdenoise2(params | {"dict": odct2dict(8, 100)}, -1)
    assert psnr(learned, clean) > psnr(fixed, clean) > psnr(noisy, clean) + 6
    assert showdict(D, np.ones(2) * 8, 10, 10, "lines", "highcontrast").shape == (91, 91)
