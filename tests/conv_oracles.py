"""Convolutional coding in plain NumPy, for one signal of shape (*shape, C)."""

import numpy as np


def _padded(signal, sides, boundary):
    widths = [(0 if boundary == "circular" else side - 1, side - 1) for side in sides] + [(0, 0)]
    if boundary == "inside":
        return signal
    return np.pad(signal, widths, "wrap" if boundary == "circular" else "constant")


def _window(lag, positions):
    return tuple(slice(start, start + count) for start, count in zip(lag, positions, strict=False))


def correlations(signal, D, boundary):
    """Return the inner product with each shifted atom, in the shape (*positions, K)."""
    sides = D.shape[:-2]
    padded = _padded(signal, sides, boundary)
    positions = np.subtract(padded.shape[:-1], sides) + 1
    return sum(padded[_window(lag, positions)] @ D[lag] for lag in np.ndindex(sides))


def synthesis(D, maps, shape, boundary):
    numbers = np.arange(1, np.prod(shape) + 1).reshape(shape)  # 0 stands for the outside
    padded = _padded(numbers, D.shape[:-2], boundary)
    total = np.zeros(numbers.size + 1)
    for lag in np.ndindex(D.shape[:-2]):
        places = padded[_window(lag, maps.shape[:-1])]
        total += np.bincount(places.ravel(), (maps @ D[lag].T).ravel(), len(total))
    return total[1:].reshape(shape)


def relative_gap(x, D, maps, lambda1, lambda2=0.0, pos=False, mask=True, boundary="inside"):
    """Return the duality gap over the objective, for the better of two dual points."""
    x, D, maps = (np.asarray(array, float) for array in (np.where(mask, x, 0), D, maps))
    assert not pos or maps.min() >= 0
    residual = mask * (x - synthesis(D, maps, x.shape, boundary))
    slopes = correlations(residual, D, boundary)
    energy = np.sum(residual**2) + lambda2 * np.sum(maps**2)
    objective = energy / 2 + np.sum(lambda1 * abs(maps))
    size = (lambda values: values) if pos else abs
    duals = []
    if np.all(lambda1):
        shrink = 1 / max(np.max(size(slopes - lambda2 * maps) / lambda1), 1)
        duals.append(shrink * np.sum(residual * x) - shrink**2 * energy / 2)
    if lambda2:
        excess = np.maximum(size(slopes) - lambda1, 0)
        duals.append(np.sum(residual * (x - residual / 2)) - np.sum(excess**2) / (2 * lambda2))
    return 1 - max(duals) / objective
