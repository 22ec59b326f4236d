"""The learners beside SPAMS, or beside scripts of SPAMS and NumPy."""

import functools
import warnings

import digit_data
import image_data
import numpy as np
import reporting
import rivals
import spams
from scipy.ndimage import zoom
from scipy.special import log_softmax
from skimage import data
from sklearn.datasets import load_digits
from timing import COLUMNS, compare, patches

import spdict


def held_out_objective(D):
    X = patches(8, 5000, seed=2)
    A = spdict.lasso(X, D, lambda1=0.15)
    return (np.sum((X - D @ A) ** 2) / 2 + 0.15 * abs(A).sum()) / X.shape[1]


def online(threads):
    options = {
        "K": 256,
        "lambda1": 0.15,
        "iter": 100,
        "batchsize": 512,
        "verbose": False,
        "numThreads": threads,
    }
    calls = (
        functools.partial(library.trainDL, patches(8, 100_000), **options)
        for library in (spdict, spams)
    )
    compare("trainDL, a minibatch; held-out objective", *calls, held_out_objective, threads, 100)


def k_svd(threads):
    X = patches(8, 10_000)
    start = np.asfortranarray(X[:, :256])
    for exact in (False, True):
        compare(
            f"ksvd, {'exact' if exact else 'approximate'}, an iteration; squared error",
            functools.partial(
                spdict.ksvd, X, L=8, D=start, iter=5, exact=exact, numThreads=threads
            ),
            functools.partial(rivals.ksvd, X, start, 5, exact, threads, L=8),
            lambda result: np.sum((X - result[0] @ result[1]) ** 2) / X.shape[1],
            threads,
            5,
        )


def published_k_svd():
    from ksvd import ApproximateKSVD

    X = patches(8, 10_000)

    def theirs():
        model = ApproximateKSVD(256, max_iter=1, transform_n_nonzero_coefs=8)
        model._initialize = lambda signals: X[:, :256].T.copy()  # the same start as ours
        with warnings.catch_warnings(action="ignore"):
            return model.fit(X.T).components_.T

    compare(
        "ksvd against the package ksvd, one iteration; squared error",
        lambda: spdict.ksvd(
            X, L=8, D=X[:, :256], iter=1, exact=False, rule="classical", numThreads=1
        )[0],
        theirs,
        lambda D: np.sum((X - D @ spdict.omp(X, D, L=8)) ** 2) / X.shape[1],
        1,
        rounds=1,
    )


def denoising(threads):
    image = data.camera().astype(float)
    noisy, start = image_data.with_noise(image, 25, 0), spdict.overcomplete_dct(8, 256)
    same_steps = {"gain": 1.15, "noisy_weight": 30 / 25, "second_stage": False}
    for name, options in (("same steps", same_steps), ("defaults", {})):
        compare(
            f"denoise, {name}; PSNR",
            functools.partial(spdict.denoise, noisy, 25, numThreads=threads, **options),
            functools.partial(rivals.denoise, noisy, 25, start, threads),
            functools.partial(image_data.psnr, image),
            threads,
        )


def enlarged_digits():
    digits = load_digits()
    pixels = zoom(digits.images, (1, 2, 2)).reshape(-1, 256).T
    return image_data.centred_units(pixels), digits.target


def usps(folder):
    images, labels, *_ = digit_data.load(folder, "usps")
    return digit_data.columns(images.astype(float)), labels


def task_driven(name, X, labels, threads):
    options = {
        "lambda1": 0.1,
        "loss": "multi-logistic",
        "nu": 1e-5,
        "intercept": False,
        "rho": 1,
        "t0": 200,
    }
    start = spdict.train_task_driven(X, labels, K=200, iter=0, **options)

    def ours():
        model = spdict.train_task_driven(
            X, labels, D=start.D, W=start.W, iter=200, numThreads=threads, **options
        )
        return model.D, model.W

    def loss(result):
        scores = result[1] @ spdict.lasso(X, result[0], lambda1=0.1)
        return -log_softmax(scores, axis=0)[labels, np.arange(len(labels))].mean()

    theirs = functools.partial(
        rivals.task_driven, X, labels, start.D, start.W, 0.1, 1, 200, threads
    )
    compare(f"train_task_driven, {name}, a step; loss", ours, theirs, loss, threads, 200)


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("data", nargs="?", help="the data folder, to time a step on USPS as well")
    folder = parser.parse_args().data
    reporting.header(*COLUMNS)
    for case in (online, k_svd, denoising):
        for threads in (1, 2):
            case(threads)
    published_k_svd()
    task_driven("enlarged 8x8 digits", *enlarged_digits(), 1)
    if folder:
        task_driven("USPS", *usps(folder), 1)


if __name__ == "__main__":
    main()
