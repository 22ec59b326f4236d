"""Grey pictures from a data folder, and how well they are restored."""

from pathlib import Path

import numpy as np
from skimage.io import imread

import spdict


def read(folder, part):
    """By name. `part` is "train" or "test"."""
    paths = sorted((Path(folder) / "images" / part).glob("*.png"))
    if not paths:
        raise SystemExit(f"no PNG files in {Path(folder) / 'images' / part}")
    return {path.stem: imread(path).astype(float) for path in paths}


def psnr(clean, estimate):
    return 10 * np.log10(255**2 / np.mean((clean - estimate) ** 2))


def with_noise(image, sigma, seed):
    return image + np.random.default_rng(seed).normal(0, sigma, image.shape)


def random_patches(images, size, count, seed=0):
    """About equally many from each image. Images of the same shapes give the same places."""
    rng, each = np.random.default_rng(seed), -(-count // len(images))
    parts = []
    for image in images:
        patches = spdict.extract_patches(image, size)
        parts.append(
            patches[:, rng.choice(patches.shape[1], each, replace=each > patches.shape[1])]
        )
    return np.asfortranarray(np.hstack(parts)[:, rng.permutation(each * len(images))[:count]])


def centred_units(patches):
    """Less their means and of unit norm, leaving out flat ones."""
    patches = patches - patches.mean(axis=0)
    norms = np.linalg.norm(patches, axis=0)
    return np.asfortranarray(patches[:, norms > 1e-3] / norms[norms > 1e-3])
