"""The steps that denoising and inpainting have in common: coding patches, and learning atoms."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.codes import product
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import in_order
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array, DType, Seed
from spdict._coding.coders import Lasso, Omp
from spdict._imaging.dictionaries import overcomplete_dct
from spdict._imaging.layout import ChannelAxis, Shape, dimensions, patch_shape, times
from spdict._imaging.patches import Grid, overlap_add, patches_at
from spdict._imaging.pixels import Window, column_blocks, row_blocks
from spdict._learning.ksvd import Factorisation, KsvdLearner, Options
from spdict._learning.loop import Loop
from spdict._learning.progress_bar import open_bar

# By default, patches of more pixels than this get more atoms only if they need them to be spanned.
# This limits the time.
LARGEST_REDUNDANT_PATCH = 64

T = TypeVar("T")
# Returns the pixels in a window, as column-major floats in the units in which they are coded.
Reader: TypeAlias = Callable[[Window], Array]


class CommonOptions(TypedDict, total=False):
    """The keywords of both `denoise` and `inpaint`, for their overloads."""

    channel_axis: ChannelAxis
    D: ArrayLike | None
    K: int | None
    patch_size: int | Sequence[int] | None
    iter: int | None
    seed: Seed
    numThreads: int
    verbose: bool


def fitted(side: int, spatial_shape: Shape) -> Shape:
    """Return a patch with this side, which is shortened where the image is shorter."""
    return tuple(min(side, length) for length in spatial_shape)


def _patch_of_atoms(rows: int, usual_shape: Shape, pixels_shape: Shape) -> Shape:
    """Return the patch that atoms with this many rows stand for: the usual one, or a cube."""
    *spatial, channels = pixels_shape
    if rows == math.prod(usual_shape) * channels:
        return usual_shape
    side = max(round((rows / channels) ** (1 / dimensions(pixels_shape[:-1]))), 1)
    return patch_shape("D", [side if length > 1 else 1 for length in spatial], tuple(spatial))


def starting_atoms(
    D: object, K: object, patch_size: object, usual_shape: Shape, pixels_shape: Shape, dtype: DType
) -> tuple[Array, Shape]:
    """Return the user's atoms, or cosines if there are none, and the shape of a patch."""
    channels, count = pixels_shape[-1], checks.optional_count("K", K)
    shape = None if patch_size is None else patch_shape("patch_size", patch_size, pixels_shape[:-1])
    if D is None:
        shape = shape or usual_shape
        size = math.prod(shape)
        default_count = max((3 + channels) * min(size, LARGEST_REDUNDANT_PATCH), size * channels)
        atoms = overcomplete_dct(shape, count or default_count, channels)
    else:
        atoms = checks.matrix("D", D)
        shape = shape or _patch_of_atoms(len(atoms), usual_shape, pixels_shape)
        patch = f"a patch of {times((*shape, channels))}"
        atoms = checks.finite_atoms("D", atoms, math.prod(shape) * channels, patch)
        checks.require(
            count in (None, atoms.shape[1]), f"K is {count} but D has {atoms.shape[1]} atoms"
        )
    return unit_columns(atoms, dtype), shape


def iteration_count(iter: object, D: object, usual: int) -> int:
    """Return the number of K-SVD iterations. By default, a given dictionary is not changed."""
    return (usual if D is None else 0) if iter is None else checks.integer("iter", iter)


@contextlib.contextmanager
def progress(name: str, total: int, verbose: bool) -> Iterator[Callable[[int], object]]:
    """Give a function that advances a progress bar, which is shown only if verbose."""
    if verbose and (bar := open_bar(name, 0, total)) is not None:
        with bar:
            yield bar.update
    else:
        yield lambda _: None


def with_progress(
    items: Iterable[T], weight: Callable[[T], int], total: int, name: str, verbose: bool
) -> Iterator[T]:
    """Yield the items. If verbose, a progress bar advances by the weight of each one."""
    with progress(name, total, verbose) as advance:
        for item in items:
            yield item
            advance(weight(item))


def read_patches(read: Reader, pixels: Array, shape: Shape, corners: Array, dtype: DType) -> Array:
    """Return the patches at corners from `Grid.sample`, reading one block of pixels at a time.

    `pixels` only sets the blocks, so `read` may give fewer channels.
    """
    channels = read((slice(1),) * len(shape)).shape[-1]
    patches = np.empty((math.prod(shape) * channels, corners.shape[1]), dtype, order="F")
    for columns in column_blocks(pixels):
        within = slice(*np.searchsorted(corners[-1], [columns.start, columns.stop]))
        if (shifted := corners[:, within].copy()).size:
            shifted[-1] -= columns.start
            reach = slice(columns.start, columns.stop + shape[-1])
            block = read((*[slice(None)] * (len(shape) - 1), reach))
            patches[:, within] = patches_at(block, shape, shifted)
    return patches


def _by_channel(patches: Array, channels: int) -> Array:
    """Return a view of shape (patches, channels, pixels of a patch)."""
    return patches.T.reshape(patches.shape[1], channels, len(patches) // channels)


def _remove_means(patches: Array, channels: int) -> Array:
    """Subtract, in place, the mean of each channel of each patch, and return the means."""
    planes = _by_channel(patches, channels)
    size = planes.shape[2]
    means = planes.reshape(-1, size) @ np.ones(size, planes.dtype) / size
    means = means.reshape(len(planes), channels, 1)
    planes -= means
    return np.asarray(means)


def _needing_atoms(patches: Array, coder: Lasso | Omp) -> Array:
    """Return the indices of the patches that do not meet the error bound with a code of zero.

    Smooth patches often do meet it, and skipping them saves much time.
    """
    bound = coder.max_error if isinstance(coder, Omp) else 0.0
    return np.flatnonzero(np.einsum("ij,ij->j", patches, patches) > bound)


@dataclass(frozen=True)
class Training:
    """The options of K-SVD on the patches of an image."""

    coder: Lasso | Omp
    iterations: int
    exact: bool
    verbose: bool
    threads: int

    def learn(self, atoms: Array, patches: Array, channels: int, largest_rms: float) -> Array:
        """Return the atoms that K-SVD reaches from `atoms`. The patches are overwritten.

        The weight of a patch is its squared norm, so a few extreme patches would keep all the atoms
        from moving. The root mean square of a patch is therefore limited to `largest_rms`.
        """
        _remove_means(patches, channels)
        patches = patches.T[_needing_atoms(patches, self.coder)].T
        if not patches.size:
            return atoms
        rms = np.sqrt(np.einsum("ij,ij->j", patches, patches) / len(patches))
        patches /= np.maximum(rms / largest_rms, 1)
        # `spdict.ksvd` would code every patch once more, and would refuse an image with no detail.
        options = Options(self.coder, exact=self.exact, split=False)
        learner = KsvdLearner(Factorisation(patches, atoms), options, self.threads)
        return Loop(self.verbose).run(learner, self.iterations).arrays["D"]


class PatchCoder:
    """Approximates patches by the mean of each channel plus a sparse combination of the atoms.

    The dictionary is prepared once, for all the blocks of an image.
    """

    def __init__(self, atoms: Array, coder: Lasso | Omp, channels: int, threads: int) -> None:
        self.dictionary = SolverDictionary(atoms, is_reused=True)
        self.coder = coder
        self.channels = channels
        self.threads = threads

    def approximate(self, patches: Array) -> Array:
        """Overwrite the patches with their approximations, and return them."""
        means = _remove_means(patches, self.channels)
        coded = _needing_atoms(patches, self.coder)
        codes = self.coder.encode(patches.T[coded].T, self.dictionary, self.threads).codes
        # The patches that were skipped get empty columns.
        starts = codes.starts[np.searchsorted(coded, np.arange(len(means) + 1))]
        codes = codes._replace(starts=starts)
        _by_channel(patches, self.channels)[...] = means
        return product(self.dictionary.matrix, codes, self.threads, base=patches, out=patches)


def average_patches(
    read: Reader, grid: Grid, coder: PatchCoder, noisy_weight: float, threads: int, verbose: bool
) -> Array:
    """Return the mean, at each pixel, of the approximated patches and of the pixel itself.

    Each patch has a weight of 1. Each thread works on its own block, so `coder` should use one
    thread. The caller holds SerialBlas.
    """

    def restore(block: tuple[Window, Array]) -> tuple[Window, Array, int]:
        window, corners = block
        pixels = read(window)
        patches = coder.approximate(patches_at(pixels, grid.shape, corners))
        return window, overlap_add(pixels.shape, patches, grid.shape, corners), corners.shape[1]

    spatial = (starts[-1] + side for starts, side in zip(grid.starts, grid.shape, strict=True))
    sums = np.zeros((*spatial, coder.channels), coder.dictionary.matrix.dtype, order="F")
    blocks = in_order(restore, grid.blocks(coder.channels), threads)
    for window, part, _ in with_progress(blocks, lambda b: b[2], grid.size, "patches", verbose):
        sums[window] += part
    for rows in row_blocks(sums):
        sums[rows] += noisy_weight * read((rows,))
        sums[rows] /= grid.coverage(sums.dtype, rows) + noisy_weight
    return sums
