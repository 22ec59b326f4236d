"""The denoising functions of ksvdbox.

Method: each block loses its mean, is coded by OMP to an error that depends on the noise, and gets
its mean back. Each entry is then the weighted mean of its blocks and of its noisy value.
Reference: Elad and Aharon, "Image denoising via sparse and redundant representations over learned
dictionaries", 2006.
"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, TypeAlias, cast, overload

import numpy as np

from spdict._backend.cpu import Result
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.types import Array, Seed
from spdict._coding.coders import Omp
from spdict._imaging.patches import Grid, all_corners
from spdict._imaging.pixels import Window
from spdict._imaging.restoration import PatchCoder, average_patches
from spdict._learning.ksvd.published import without_means
from spdict._learning.loop import Loop
from spdict.matlab import _ksvdbox
from spdict.matlab._blocks import (
    block_axes,
    blocks_at,
    coverage,
    even_starts,
    extent,
    floats,
    regular_grid,
)
from spdict.matlab._dictionaries import odctndict
from spdict.matlab._ompbox import atom_limit, has_messages
from spdict.matlab._structs import option, outputs, whole_numbers

_Trained: TypeAlias = Array | tuple[Array, Array] | tuple[Array, Array, float]

GAIN = 1.15  # the error per entry, in standard deviations of the noise; the value of the paper
NOISY_WEIGHT = 0.1  # times maxval / sigma, it is ksvdbox's default weight of the noisy signal


class _CountingOmp(Omp):
    """A coder that notes the number of atoms that each call uses. Threads may share it."""

    counts: list[int]

    def encode(self, *arguments: Any, **options: Any) -> Result:
        result = super().encode(*arguments, **options)
        self.counts.append(len(result.codes.values))
        return result


class Denoising(NamedTuple):
    """A noisy signal, and all that its denoising needs apart from the atoms."""

    values: Array
    grid: Grid
    coder: Omp
    noisy_weight: float

    def run(self, atoms: Array, verbose: bool) -> tuple[Array, float]:
        """Return the estimate, and the mean number of atoms per block.

        An entry that lies in no block keeps its noisy value.
        """
        result, pixels = self.values.copy(order="F"), self.values[..., None]
        covered = coverage(self.grid, result.shape) > 0
        inner, counting = extent(self.grid), _CountingOmp(*self.coder)
        counting.counts = []

        def read(window: Window) -> Array:
            return np.asfortranarray(pixels[inner][window])

        coder = PatchCoder(np.asfortranarray(atoms, result.dtype), counting, 1, 1)
        with SerialBlas(), np.errstate(invalid="ignore"):  # an entry between blocks gives 0/0
            threads = thread_count(-1)
            means = average_patches(read, self.grid, coder, self.noisy_weight, threads, verbose)
        np.copyto(result[inner], means[..., 0], where=covered[inner])
        return result, sum(counting.counts) / self.grid.size

    def training_blocks(self, corners: Array) -> Array:
        return without_means(blocks_at(self.values, self.grid.shape, corners))


def _sigma(given: dict[str, Any], maxval: float) -> float:
    checks.require(given.keys() & {"sigma", "psnr"}, "give params.sigma or params.psnr")
    mode = given.get("noisemode", "sigma" if "sigma" in given else "psnr")
    if option("params.noisemode", mode, ("sigma", "psnr")) == "sigma":
        return checks.positive("params.sigma", given.get("sigma"))
    return maxval * math.pow(10, -checks.number("params.psnr", given.get("psnr"), -math.inf) / 20)


def _denoising(given: dict[str, Any]) -> Denoising:
    values = floats("params.x", given.get("x"))
    checks.finite("params.x", values)
    blocksize = whole_numbers("params.blocksize", given.get("blocksize"))
    axes = block_axes(values.shape, blocksize)
    steps = whole_numbers("params.stepsize", given.get("stepsize", 1), len(axes))
    grid = regular_grid(axes, "params.blocksize", blocksize, steps)
    size, maxval = math.prod(grid.shape), checks.positive("params.maxval", given.get("maxval", 1))
    sigma, gain = _sigma(given, maxval), checks.positive("params.gain", given.get("gain", GAIN))
    limit = atom_limit("params.maxatoms", given.get("maxatoms", max(size // 2, 1)))
    coder = Omp.checked(1, limit, size * (gain * sigma) ** 2, None, "classical")
    weight = checks.number("params.lambda", given.get("lambda", NOISY_WEIGHT * maxval / sigma))
    return Denoising(values.reshape(axes), grid, coder, weight)


@overload
def ompdenoise(params: object, msgdelta: float = ..., *, nargout: Literal[1] = ...) -> Array: ...
@overload
def ompdenoise(
    params: object, msgdelta: float = ..., *, nargout: Literal[2]
) -> tuple[Array, float]: ...
@overload
def ompdenoise(
    params: object, msgdelta: float = ..., *, nargout: int
) -> Array | tuple[Array, float]: ...
def ompdenoise(
    params: object, msgdelta: float = 0, *, nargout: int = 1
) -> Array | tuple[Array, float]:
    """Remove white noise from a signal, an image or a volume, with a given dictionary.

    The MATLAB call is ``[y, nz] = ompdenoise(params, msgdelta)``. Each block is coded by OMP
    without its mean, and the overlapping blocks are averaged. ``ompdenoise1``, ``ompdenoise2`` and
    ``ompdenoise3`` are other names for this function.

    Parameters
    ----------
    params : dict or struct
        The problem, in these fields:

        - ``x``: the noisy array, with any number of axes.
        - ``blocksize``: the size of a block along each axis, or one size for all the axes.
        - ``dict``: the atoms, one per column, with the entries of a block in column-major order.
        - ``sigma``: the standard deviation of the noise. Or give ``psnr``, its level in dB.
        - ``noisemode``: "sigma" or "psnr", the field that is used. By default, ``sigma`` is used if
          it is given.
        - ``maxval``: the peak value of the clean signal, 1 by default.
        - ``stepsize``: the distance between blocks along each axis, 1 by default. An entry that
          lies in no block keeps its noisy value.
        - ``gain``: the error per entry to which blocks are coded, as a multiple of sigma. It is
          1.15 by default.
        - ``lambda``: the weight of the noisy value in the average, where each block has a weight
          of 1. It is ``0.1 * maxval / sigma`` by default.
        - ``maxatoms``: the largest number of atoms per block, by default half of its entries.
        - ``memusage``: "low", "normal" or "high". It has no effect.
    msgdelta : float, default=0
        A positive number shows a progress bar.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    y : array
        The estimate of the clean signal, with the shape of x.
    nz : float
        Only if `nargout` is 2. The mean number of atoms per block.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> x = np.sin(np.arange(200) / 9) + 0.1 * np.random.default_rng(0).standard_normal(200)
    >>> params = {"x": x, "blocksize": 16, "dict": matlab.odctdict(16, 32), "sigma": 0.1}
    >>> matlab.ompdenoise(params).shape
    (200,)
    """
    given = _ksvdbox.box_fields(params, (*_ksvdbox.DENOISING_FIELDS, "dict"))
    job, count = _denoising(given), checks.integer("nargout", nargout, 1, 2)
    size = math.prod(job.grid.shape)
    atoms = checks.finite_atoms("params.dict", given.get("dict"), size, "a block")
    estimate, mean_atoms = job.run(atoms, has_messages("msgdelta", msgdelta))
    results = estimate.reshape(np.shape(given["x"])), mean_atoms
    return cast("Array | tuple[Array, float]", outputs(results, count))


ompdenoise1 = ompdenoise2 = ompdenoise3 = ompdenoise


def _with_start(given: dict[str, Any], job: Denoising) -> dict[str, Any]:
    """Return the fields for training, with atoms in place of the name of a starting dictionary."""
    count = checks.integer("params.dictsize", given.get("dictsize"), 1, checks.MOST_ATOMS)
    start = given.get("initdict", "odct")
    if isinstance(start, str):
        if option("params.initdict", start, ("odct", "data")) == "data":
            return {field: value for field, value in given.items() if field != "initdict"}
        start = odctndict(job.grid.shape, count)[:, :count].astype(job.values.dtype)
    return given | {"initdict": start}


@overload
def ksvddenoise(
    params: object, msgdelta: float = ..., *, nargout: Literal[1] = ..., seed: Seed = ...
) -> Array: ...
@overload
def ksvddenoise(
    params: object, msgdelta: float = ..., *, nargout: Literal[2], seed: Seed = ...
) -> tuple[Array, Array]: ...
@overload
def ksvddenoise(
    params: object, msgdelta: float = ..., *, nargout: Literal[3], seed: Seed = ...
) -> tuple[Array, Array, float]: ...
@overload
def ksvddenoise(
    params: object, msgdelta: float = ..., *, nargout: int, seed: Seed = ...
) -> _Trained: ...
def ksvddenoise(
    params: object, msgdelta: float = 0, *, nargout: int = 1, seed: Seed = 0
) -> _Trained:
    """Remove white noise from a signal, an image or a volume, with atoms learned from its blocks.

    The MATLAB call is ``[y, D, nz] = ksvddenoise(params, msgdelta)``. It runs `ksvd` on a regular
    sample of the blocks, without their means, and then `ompdenoise`.

    Parameters
    ----------
    params : dict or struct
        The noisy array ``x``, the size ``blocksize`` of a block, the standard deviation ``sigma``
        of the noise, and the other fields of `ompdenoise` apart from ``dict``. These fields set the
        training:

        - ``dictsize``: the number of atoms.
        - ``trainnum``: the least number of blocks to learn from, if there are that many.
        - ``initdict``: "odct", the default, starts from `odctndict`, and "data" from random blocks.
          It may also be a matrix with at least ``dictsize`` atoms.
        - ``iternum``, ``exact`` and ``muthresh``: as in `ksvd`.
    msgdelta : float, default=0
        A positive number shows progress bars.
    nargout : {1, 2, 3}, default=1
        The number of outputs, as on the left side of the MATLAB call.
    seed : int, numpy.random.Generator or None, default=0
        The source of all random choices. None gives a different result in each call, as in MATLAB.

    Returns
    -------
    y : array
        The estimate of the clean signal, with the shape of x.
    D : array of shape (entries per block, dictsize)
        Only if `nargout` is at least 2. The learned atoms, one per column.
    nz : float
        Only if `nargout` is 3. The mean number of atoms per block.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict import matlab
    >>> x = np.eye(30) + 0.1 * np.random.default_rng(0).standard_normal((30, 30))
    >>> params = {"x": x, "blocksize": 4, "dictsize": 25, "sigma": 0.1, "trainnum": 500}
    >>> matlab.ksvddenoise(params).shape
    (30, 30)
    """
    known = *_ksvdbox.DENOISING_FIELDS, *_ksvdbox.TRAINING_FIELDS, "trainnum"
    given, count = _ksvdbox.box_fields(params, known), checks.integer("nargout", nargout, 1, 3)
    job, verbose = _denoising(given), has_messages("msgdelta", msgdelta)
    positions = Grid.over(job.values.shape, job.grid.shape).counts
    starts = even_starts(positions, checks.integer("params.trainnum", given.get("trainnum"), 1))
    blocks = job.training_blocks(all_corners(starts))
    learner = _ksvdbox.learner_for(_with_start(given, job), blocks, job.coder, seed)
    atoms, _ = learner.train(_ksvdbox.iterations(given), Loop(verbose))
    estimate, mean_atoms = job.run(atoms, verbose)
    results = estimate.reshape(np.shape(given["x"])), atoms, mean_atoms
    return cast("_Trained", outputs(results, count))
