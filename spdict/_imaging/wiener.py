"""The second stage of denoising: an empirical Wiener filter, guided by a first estimate.

With noise of variance 1, each cosine coefficient of a noisy patch is multiplied by g^2 / (g^2 + 1),
where g is that coefficient in the first estimate. The mean of the patch is kept. Overlapping
patches are then averaged, with weights that are inverse to the noise variance left in them.
"""

from __future__ import annotations

import functools

import numpy as np

from spdict._backend.threads import in_order
from spdict._base.types import Array
from spdict._imaging.dictionaries import cosine_basis
from spdict._imaging.patches import Grid, overlap_add, patches_at
from spdict._imaging.pixels import Window

SIDE = 8  # the usual size of a block for the cosine transform


def _filter_plane(noisy: Array, guide: Array, threads: int) -> Array:
    shape = tuple(min(SIDE, length) for length in noisy.shape[:-1])
    grid = Grid.over(noisy.shape[:-1], shape)
    basis = functools.reduce(np.kron, map(cosine_basis, shape[::-1])).astype(noisy.dtype)

    def filter_block(block: tuple[Window, Array]) -> tuple[Window, Array, Array]:
        window, corners = block
        spectra, gains = (patches_at(x[window], shape, corners).T @ basis for x in (noisy, guide))
        gains *= gains
        gains /= gains + 1
        gains[:, 0] = 1
        patch_weights = 1 / np.einsum("ij,ij->i", gains, gains)
        spectra *= gains
        spectra *= patch_weights[:, None]
        sums, weights = (
            overlap_add(noisy[window].shape, part.T, shape, corners)
            for part in (spectra @ basis.T, np.repeat(patch_weights[:, None], len(basis), axis=1))
        )
        return window, sums, weights

    sums, weights = np.zeros_like(noisy), np.zeros_like(noisy)
    for window, block_sums, block_weights in in_order(filter_block, grid.blocks(1), threads):
        sums[window] += block_sums
        weights[window] += block_weights
    return sums / weights


def wiener_filtered(noisy: Array, guide: Array, threads: int) -> Array:
    """Filter the noisy image, after a cosine transform across its channels.

    Both images have shape (rows, columns, channels), and are in units of sigma.
    """
    colours = cosine_basis(noisy.shape[-1]).astype(noisy.dtype)
    noisy, guide = (np.asfortranarray(np.tensordot(x, colours, 1)) for x in (noisy, guide))
    planes = [
        _filter_plane(noisy[..., c : c + 1], guide[..., c : c + 1], threads)
        for c in range(len(colours))
    ]
    return np.tensordot(np.concatenate(planes, axis=-1), colours.T, 1)
