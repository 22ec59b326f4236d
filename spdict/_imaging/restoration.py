"""What denoising and inpainting share: coding the patches of an image, and learning from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.codes import product
from spdict._backend.dictionary import DenseDictionary
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array, DType
from spdict._coding.coders import Lasso, Omp
from spdict._imaging.dictionaries import overcomplete_dct
from spdict._learning.ksvd import Factorisation, KsvdLearner, Options
from spdict._learning.loop import Loop


def bands(pixels: Array) -> list[slice]:
    """Slices of rows that are light to copy."""
    return checks.column_blocks(pixels.shape[::-1])


def strips(pixels: Array) -> list[slice]:
    """Slices of columns that are light to copy."""
    return bands(pixels.swapaxes(0, 1))


def starting_atoms(
    D: object, K: object, patch_size: object, usual_size: int, shape: tuple[int, ...], dtype: DType
) -> tuple[Array, int]:
    """The caller's atoms or else cosines, and the side of a patch."""
    channels = shape[2]
    side = None if patch_size is None else checks.integer("patch_size", patch_size, 1)
    count = checks.optional_count("K", K)
    if D is None:
        side = checks.patch_shape("patch_size", side or min(usual_size, *shape[:2]), shape)[0]
        atoms = overcomplete_dct(side, count or (3 + channels) * min(side, 8) ** 2, channels)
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
    """By default, a given dictionary is used as it is."""
    return (usual if D is None else 0) if iter is None else checks.integer("iter", iter)


@dataclass(frozen=True)
class PatchCoder:
    """Patches are coded less the mean of each channel."""

    atoms: Array
    coder: Lasso | Omp
    channels: int
    threads: int

    def _centre(self, patches: Array, mask: Array | None) -> Array:
        """In place. Returns the means, shaped to add back to `_planes`."""
        planes = self._planes(patches)
        if mask is None:
            means = (
                planes.reshape(-1, planes.shape[2]) @ np.ones(planes.shape[2], planes.dtype)
            ) / planes.shape[2]
        else:
            seen = self._planes(mask)
            means = np.where(seen, planes, 0).sum(axis=2) / np.maximum(seen.sum(axis=2), 1).astype(
                planes.dtype
            )
        means = means.reshape(len(planes), self.channels, 1)
        planes -= means
        return np.asarray(means)

    def _planes(self, patches: Array) -> Array:
        return patches.T.reshape(patches.shape[1], self.channels, len(patches) // self.channels)

    def _needing_atoms(self, patches: Array) -> Array:
        """Smooth patches often meet the error bound as they are, and skipping them saves much."""
        bound = self.coder.max_error if isinstance(self.coder, Omp) else 0.0
        return np.flatnonzero(np.einsum("ij,ij->j", patches, patches) > bound)

    def adapted(
        self, patches: Array, largest_rms: float, iterations: int, exact: bool, verbose: bool
    ) -> PatchCoder:
        """Return the coder after K-SVD on these patches, which are overwritten.

        A patch weighs on its atoms by its squared norm, so a few extreme patches would hold all
        the atoms in place. Their root mean square is therefore limited to `largest_rms`.
        """
        self._centre(patches, None)
        patches = patches.T[self._needing_atoms(patches)].T
        if not patches.size:
            return self
        rms = np.sqrt(np.einsum("ij,ij->j", patches, patches) / len(patches))
        patches /= np.maximum(rms / largest_rms, 1)
        options = Options(self.coder, exact=exact, split=False)
        learner = KsvdLearner(Factorisation(patches, self.atoms), options, self.threads)
        return replace(self, atoms=Loop(verbose).run(learner, iterations).arrays["D"])

    def approximate(self, patches: Array, mask: Array | None = None) -> Array:
        """Overwrites the patches with their sparse approximations, and returns them."""
        means = self._centre(patches, mask)
        if mask is None:
            busy = self._needing_atoms(patches)
            codes = self.coder.encode(
                patches.T[busy].T, DenseDictionary(self.atoms), self.threads
            ).codes
            codes = codes._replace(
                starts=codes.starts[np.searchsorted(busy, np.arange(len(means) + 1))]
            )
        else:
            coder = self.coder.under_mask(mask)
            codes = coder.encode(
                patches, DenseDictionary(self.atoms), self.threads, mask=mask
            ).codes
        self._planes(patches)[...] = means
        return product(self.atoms, codes, self.threads, base=patches, out=patches)


def shaped_like(image: ArrayLike, pixels: Array) -> Array:
    """Return the result in the shape of the image. A float16 image was read as float64."""
    shape = getattr(image, "shape", None) or checks.real_array("image", image).shape
    is_half = getattr(image, "dtype", None) == np.float16
    return pixels.reshape(shape).astype(np.float16 if is_half else pixels.dtype, copy=False)


def in_type_of(values: Array, pixels: Array) -> Array:
    """Integers are rounded and clipped."""
    if pixels.dtype.kind == "f":
        return values
    if pixels.dtype.kind == "b":
        return values > 0.5
    limits = np.iinfo(pixels.dtype)
    top = limits.max - (limits.max >> 53)  # the largest that a float64 holds
    return np.asarray(np.rint(values).clip(limits.min, top))
