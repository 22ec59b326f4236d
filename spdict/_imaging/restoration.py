"""The steps that denoising and inpainting have in common: coding patches, and learning atoms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.codes import product
from spdict._backend.dictionary import SolverDictionary
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array, DType, Seed
from spdict._coding.coders import Lasso, Omp
from spdict._imaging.dictionaries import overcomplete_dct
from spdict._learning.ksvd import Factorisation, KsvdLearner, Options
from spdict._learning.loop import Loop

LARGEST_DEFAULT_SIDE = 8  # larger patches get no more atoms by default, which limits the time


class CommonOptions(TypedDict, total=False):
    """The keywords of both `denoise` and `inpaint`, for their overloads."""

    D: ArrayLike | None
    K: int | None
    patch_size: int | None
    iter: int | None
    seed: Seed
    numThreads: int
    verbose: bool


def starting_atoms(
    D: object, K: object, patch_size: object, usual_size: int, shape: tuple[int, ...], dtype: DType
) -> tuple[Array, int]:
    """Return the user's atoms, or cosines if there are none, and the side of a patch."""
    channels = shape[2]
    side = None if patch_size is None else checks.integer("patch_size", patch_size, 1)
    count = checks.optional_count("K", K)
    if D is None:
        side = checks.patch_shape("patch_size", side or min(usual_size, *shape[:2]), shape)[0]
        default_count = (3 + channels) * min(side, LARGEST_DEFAULT_SIDE) ** 2
        atoms = overcomplete_dct(side, count or default_count, channels)
    else:
        atoms = checks.matrix("D", D)
        side = checks.patch_shape("D", side or max(math.isqrt(len(atoms) // channels), 1), shape)[0]
        patch = f"a patch of {side} x {side} x {channels}"
        atoms = checks.finite_atoms("D", atoms, side**2 * channels, patch)
        checks.require(
            count in (None, atoms.shape[1]), f"K is {count} but D has {atoms.shape[1]} atoms"
        )
    return unit_columns(atoms, dtype), side


def iteration_count(iter: object, D: object, usual: int) -> int:
    """Return the number of K-SVD iterations. By default, a given dictionary is not changed."""
    return (usual if D is None else 0) if iter is None else checks.integer("iter", iter)


def _by_channel(patches: Array, channels: int) -> Array:
    """Return a view of shape (patches, channels, pixels of a patch)."""
    return patches.T.reshape(patches.shape[1], channels, len(patches) // channels)


def _remove_means(patches: Array, channels: int, mask: Array | None = None) -> Array:
    """Subtract, in place, the mean of each channel of each patch, and return the means."""
    planes = _by_channel(patches, channels)
    size = planes.shape[2]
    if mask is None:
        means = planes.reshape(-1, size) @ np.ones(size, planes.dtype) / size
    else:
        observed = _by_channel(mask, channels)
        counts = np.maximum(observed.sum(axis=2), 1).astype(planes.dtype)
        means = np.where(observed, planes, 0).sum(axis=2) / counts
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

    def approximate(self, patches: Array, mask: Array | None = None) -> Array:
        """Overwrite the patches with their approximations, and return them."""
        means = _remove_means(patches, self.channels, mask)
        if mask is None:
            coded = _needing_atoms(patches, self.coder)
            codes = self.coder.encode(patches.T[coded].T, self.dictionary, self.threads).codes
            # The patches that were skipped get empty columns.
            starts = codes.starts[np.searchsorted(coded, np.arange(len(means) + 1))]
            codes = codes._replace(starts=starts)
        else:
            coder = self.coder.under_mask(mask)
            codes = coder.encode(patches, self.dictionary, self.threads, mask=mask).codes
        _by_channel(patches, self.channels)[...] = means
        return product(self.dictionary.matrix, codes, self.threads, base=patches, out=patches)
