"""A second stage of denoising: Wiener filtering of patches, guided by a first estimate."""

from __future__ import annotations

import numpy as np

from spdict._backend.threads import in_order
from spdict._base.types import Array
from spdict._imaging.dictionaries import cosine_basis
from spdict._imaging.patches import Corners, Grid, overlaid, patches_at

SIDE = 8


def _filter_plane(noisy: Array, guide: Array, threads: int) -> Array:
    shape = min(SIDE, noisy.shape[0]), min(SIDE, noisy.shape[1])
    grid = Grid.over(noisy.shape, shape)
    basis = np.kron(cosine_basis(shape[1]), cosine_basis(shape[0])).astype(noisy.dtype)

    def filter_strip(strip: tuple[slice, Corners]) -> tuple[slice, Array, Array]:
        columns, corners = strip
        spectra, gains = (
            patches_at(x[:, columns], shape, corners).T @ basis for x in (noisy, guide)
        )
        gains *= gains
        gains /= gains + 1
        gains[:, 0] = 1
        trust = 1 / np.einsum("ij,ij->i", gains, gains)  # the inverse of the noise let through
        spectra *= gains
        spectra *= trust[:, None]
        sums, weights = (
            overlaid(noisy[:, columns].shape, part.T, shape, corners)
            for part in (spectra @ basis.T, np.repeat(trust[:, None], len(basis), axis=1))
        )
        return columns, sums, weights

    sums, weights = np.zeros_like(noisy), np.zeros_like(noisy)
    for columns, strip_sums, strip_weights in in_order(filter_strip, grid.strips(1), threads):
        sums[:, columns] += strip_sums
        weights[:, columns] += strip_weights
    return sums / weights


def wiener_filtered(noisy: Array, guide: Array, threads: int) -> Array:
    """Shrink each cosine coefficient of each patch by the guide's share of signal in it.

    Both are (rows, columns, channels), in units of the noise.
    """
    colours = cosine_basis(noisy.shape[2]).astype(noisy.dtype)
    noisy, guide = (np.asfortranarray(np.tensordot(x, colours, 1)) for x in (noisy, guide))
    planes = [
        _filter_plane(noisy[..., c : c + 1], guide[..., c : c + 1], threads)
        for c in range(len(colours))
    ]
    return np.tensordot(np.dstack(planes), colours.T, 1)
