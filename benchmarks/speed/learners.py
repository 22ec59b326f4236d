"""Cases for speed.py: the learners beside SPAMS, or beside scripts of SPAMS and NumPy."""

import functools

import numpy as np
import spams
from scipy.ndimage import zoom
from scipy.special import log_softmax
from skimage import data
from sklearn.datasets import load_digits

import spdict
from benchmarks.experiments import digit_data, image_data
from benchmarks.speed import rivals
from benchmarks.speed.timing import Case, lasso_cost, mean_error, patches


def online(dtype, threads):
    X, held_out = np.asarray(patches(8, 100_000), dtype), patches(8, 5000, seed=2)
    options = {"K": 256, "lambda1": 0.15, "iter": 100, "batchsize": 512, "verbose": False}
    calls = (
        functools.partial(library.trainDL, X, numThreads=threads, **options)
        for library in (spdict, spams)
    )
    return Case(*calls, 100, functools.partial(lasso_cost, held_out, lambda1=0.15))


def k_svd(exact, dtype, threads):
    X = np.asarray(patches(8, 10_000), dtype)
    start = np.asfortranarray(X[:, :256])
    return Case(
        functools.partial(spdict.ksvd, X, L=8, D=start, iter=5, exact=exact, numThreads=threads),
        functools.partial(rivals.ksvd, X, start, 5, exact, threads, L=8),
        5,
        lambda result: mean_error(X, *result),
    )


def denoising(options, dtype, threads):
    image = data.camera().astype(float)
    noisy = image_data.with_noise(image, 25, 0).astype(dtype)
    return Case(
        functools.partial(spdict.denoise, noisy, 25, numThreads=threads, **options),
        functools.partial(rivals.denoise, noisy, 25, spdict.overcomplete_dct(8, 256), threads),
        quality=lambda result: np.mean((result - image) ** 2),
    )


def enlarged_digits():
    digits = load_digits()
    pixels = zoom(digits.images, (1, 2, 2)).reshape(-1, 256).T
    return image_data.centred_units(pixels), digits.target


def usps(folder):
    images, labels, *_ = digit_data.load(folder, "usps")
    return digit_data.columns(images.astype(float)), labels


def task_driven(digits):
    options = {"lambda1": 0.1, "loss": "multi-logistic", "nu": 1e-5, "intercept": False}
    options |= {"rho": 1, "t0": 200}

    @functools.cache
    def start():
        X, labels = digits()
        model = spdict.train_task_driven(X, labels, K=200, iter=0, **options)
        return labels, X, model.D, model.W

    def build(dtype, threads):
        labels, X, D, W = start()[0], *(matrix.astype(dtype) for matrix in start()[1:])

        def ours():
            model = spdict.train_task_driven(
                X, labels, D=D, W=W, iter=200, numThreads=threads, **options
            )
            return model.D, model.W

        def loss(result):
            scores = result[1] @ spdict.lasso(X, result[0], lambda1=0.1)
            return -log_softmax(scores, axis=0)[labels, np.arange(len(labels))].mean()

        rival = functools.partial(rivals.task_driven, X, labels, D, W, 0.1, 1, 200, threads)
        return Case(ours, rival, 200, loss)

    return build


def cases(folder):
    same_steps = {"gain": 1.15, "noisy_weight": 30 / 25, "second_stage": False}
    result = {
        "trainDL, a minibatch": online,
        "ksvd, approximate, an iteration": functools.partial(k_svd, False),
        "ksvd, exact, an iteration": functools.partial(k_svd, True),
        "denoise, the rival's steps": functools.partial(denoising, same_steps),
        "train_task_driven, enlarged digits, a step": task_driven(enlarged_digits),
    }
    if folder:
        result["train_task_driven, USPS, a step"] = task_driven(functools.partial(usps, folder))
    return result
