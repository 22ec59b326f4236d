"""MNIST and USPS as columns: centred, of unit norm, and augmented on request."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SHIFTS = [(down, across) for down in (0, 1, -1) for across in (0, 1, -1)]

WAVES = [(i, j) for i in range(3) for j in range(3) if i + j > 1]


def load(folder, name):
    """Training images and labels, then test images and labels. The background is 0."""
    with np.load(Path(folder) / f"{name}.npz") as data:
        train, test = (data[key].astype(np.float32) for key in ("x_train", "x_test"))
        return train - train.min(), data["y_train"], test - train.min(), data["y_test"]


def columns(images):
    signals = images.reshape(len(images), -1)
    signals = signals - signals.mean(axis=1, keepdims=True)
    signals /= np.linalg.norm(signals, axis=1, keepdims=True)
    return signals.T


def shifted(images, labels):
    """Every image under each one-pixel shift."""
    side = images.shape[1]
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1)])
    copies = [columns(padded[:, 1 + i : 1 + i + side, 1 + j : 1 + j + side]).T for i, j in SHIFTS]
    return np.vstack(copies).T, np.tile(labels, len(SHIFTS))


def shift_at_random(images, rng):
    side = images.shape[1]
    windows = sliding_window_view(np.pad(images, [(0, 0), (1, 1), (1, 1)]), (side, side), (1, 2))
    return windows[np.arange(len(images)), *rng.integers(3, size=(2, len(images)))]


def distort_at_random(images, rng):
    """A small affine map and a smooth warp, with linear interpolation."""
    count, side, _ = images.shape
    grid = np.indices((side, side), np.float32).reshape(2, -1)
    y, x = 2 * grid / (side - 1) - 1
    waves = [np.cos(i * (y + 1) * np.pi / 2) * np.cos(j * (x + 1) * np.pi / 2) for i, j in WAVES]
    fields = np.array(
        [0.6 + 0 * x, 0.04 * side * y, 0.04 * side * x, *(0.012 * side * w for w in waves)],
        np.float32,
    )
    places = grid[:, None] + rng.standard_normal((2, count, len(fields)), np.float32) @ fields
    places = np.clip(places + 1, 0, side + 1)
    corners = places.astype(np.int32)
    down, across = places - corners.astype(np.float32)
    flat, width = np.pad(images, [(0, 0), (1, 2), (1, 2)]).ravel(), side + 3
    index = (np.arange(count)[:, None] * width + corners[0]) * width + corners[1]
    top, bottom = (flat[i] * (1 - across) + flat[i + 1] * across for i in (index, index + width))
    return top * (1 - down) + bottom * down


def shift_or_distort(images, rng):
    """Half of each, since interpolation leaves no distorted digit as sharp as a real one."""
    first, second = np.array_split(images, 2)
    shifted = shift_at_random(first, rng).reshape(len(first), -1)
    return np.vstack([shifted, distort_at_random(second, rng)])


AUGMENTATIONS = {
    "shifts": shift_at_random,
    "distortions": distort_at_random,
    "both": shift_or_distort,
}


def augmented_stream(images, labels, augmentation, seed=0):
    """Endless shuffled batches, each image changed afresh."""
    rng = np.random.default_rng(seed)
    while True:
        for batch in np.array_split(rng.permutation(len(labels)), len(labels) // 200):
            yield columns(AUGMENTATIONS[augmentation](images[batch], rng)), labels[batch]


def error_percent(model, images, labels):
    return 100 * np.mean(model.predict(columns(images)) != labels)
