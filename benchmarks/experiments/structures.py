"""Trees and graphs for images, which the structured benchmarks and pictures share."""

import numpy as np
from skimage import data

import spdict
from benchmarks.experiments.image_data import centred_units


def haar(image):
    """All levels of the orthonormal Haar transform, with the coarsest in the top left corner."""
    result, size = np.array(image, float), len(image)
    while size > 1:
        for part in result[:size, :size], result[:size, :size].T:
            part[:] = np.r_[part[::2] + part[1::2], part[::2] - part[1::2]] / np.sqrt(2)
        size //= 2
    return result


def inverse_haar(coefficients):
    result, size = np.array(coefficients, float), 2
    while size <= len(result):
        for part in result[:size, :size], result[:size, :size].T:
            sums, differences = np.split(part / np.sqrt(2), 2)
            part[::2], part[1::2] = sums + differences, sums - differences
        size *= 2
    return result


def quadtree(size):
    """Coefficient (i, j) is the parent of the four at (2i, 2j), in the layout of `haar`."""
    children = np.arange(size**2).reshape(size // 2, 2, size // 2, 2).swapaxes(1, 2)
    nodes = [(k, 1.0, [k], []) for k in range(size**2)]
    for i, j in np.ndindex(size // 2, size // 2):
        nodes[i * size + j][3].extend(k for k in children[i, j].ravel().tolist() if k)
    return nodes


def depth_first(nodes):
    """Renumber a tree with one variable per node as SPAMS needs it. Also return the old numbers."""
    order = spdict.treeOfGroupStruct(nodes)[0].tolist()
    new = np.argsort(order).tolist()
    renumbered = [(new[k], 1.0, [new[k]], [new[c] for c in nodes[k][3]]) for k in order]
    return spdict.treeOfGroupStruct(renumbered)[1], order


def windows(side, wraps=False, single_weight=0):
    """The graph of all the 3 x 3 windows of a square grid, and perhaps of each variable alone."""
    grid = np.pad(np.arange(side**2).reshape(side, side), int(wraps), "wrap")
    groups = np.lib.stride_tricks.sliding_window_view(grid, (3, 3)).reshape(-1, 9).tolist()
    nodes = [(g, 1.0, group, []) for g, group in enumerate(groups)]
    nodes += [(len(groups) + k, single_weight, [k], []) for k in range(side**2) if single_weight]
    return spdict.graphOfGroupStruct(nodes)


def camera_patches():
    """The 8 x 8 patches of a photograph at a stride of 4, centred and of unit norm."""
    patches = np.lib.stride_tricks.sliding_window_view(data.camera().astype(float), (8, 8))
    return centred_units(patches[::4, ::4].reshape(-1, 64).T)
