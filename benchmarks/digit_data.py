"""MNIST and USPS as columns: centred, of unit norm, and shifted on request."""

from pathlib import Path

import numpy as np

SIDEWAYS = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
ALL_AROUND = [(down, across) for down in (0, 1, -1) for across in (0, 1, -1)]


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


def shifted(images, labels, shifts=ALL_AROUND):
    """Every image under each one-pixel shift."""
    side = images.shape[1]
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1)])
    copies = [columns(padded[:, 1 + i : 1 + i + side, 1 + j : 1 + j + side]).T for i, j in shifts]
    return np.vstack(copies).T, np.tile(labels, len(shifts))


def error_percent(model, images, labels):
    return 100 * np.mean(model.predict(columns(images)) != labels)
