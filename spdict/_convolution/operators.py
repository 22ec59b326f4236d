"""The linear maps of a convolutional dictionary, on flat arrays of samples in float64."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from spdict._base.checks import FLOAT64
from spdict._base.constants.convolution import Boundary
from spdict._base.types import Array
from spdict._kernels import convolution_kernels
from spdict._kernels.convolution.interface import Domain, Filters, SparseMaps

ENTRIES_PER_PART = 4096  # `patch_sums` gives a task this many, so that its own sums cost little
MOST_PARTS = 64


def position_shapes(shapes: Array, filters: Filters) -> Array:
    """Return the height and the width of the coefficient maps, for signals of these shapes."""
    overhang = np.subtract(filters.atoms.shape[1:3], 1)
    extra = {Boundary.INSIDE: -overhang, Boundary.FREE: overhang, Boundary.CIRCULAR: 0 * overhang}
    return np.asarray(shapes + extra[filters.boundary])


def domain_of(shapes: Array, channels: int, known: Array | None = None) -> Domain:
    starts = np.append(0, np.cumsum(shapes.prod(axis=1) * channels))
    return Domain(np.ascontiguousarray(shapes, np.int64), starts.astype(np.int64), known)


def no_codes(count: int) -> SparseMaps:
    return SparseMaps(np.zeros(0), np.zeros(0, np.int64), np.zeros(count + 1, np.int64))


def joined_codes(parts: Sequence[SparseMaps]) -> SparseMaps:
    parts = [no_codes(0), *parts]
    sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
    values, rows = (np.concatenate([part[field] for part in parts]) for field in (0, 1))
    return SparseMaps(values, rows, np.cumsum(sizes, dtype=np.int64))


def columns_of(codes: SparseMaps) -> Array:
    """Return the signal to which each entry belongs."""
    return np.repeat(np.arange(len(codes.starts) - 1), np.diff(codes.starts))


def kept_entries(codes: SparseMaps, keep: Array) -> SparseMaps:
    starts = np.append(0, np.cumsum(keep, dtype=np.int64))[codes.starts]
    return SparseMaps(codes.values[keep], codes.rows[keep], starts)


def scaled_by_atom(codes: SparseMaps, factors: Array) -> SparseMaps:
    return codes._replace(values=codes.values * factors[codes.rows % len(factors)])


def atom_norms(atoms: Array) -> Array:
    """Return the norm of each atom, even if its square is beyond the range of float64."""
    rows = atoms.reshape(len(atoms), -1)
    peaks = abs(rows).max(axis=1)
    return np.asarray(peaks * np.linalg.norm(rows / np.where(peaks, peaks, 1)[:, None], axis=1))


def normalised(filters: Filters) -> tuple[Filters, Array]:
    """Return atoms of unit norm, and their divisors. An atom of zeros has the divisor 1."""
    norms = atom_norms(filters.atoms)
    norms[norms == 0] = 1
    return filters._replace(atoms=filters.atoms / norms[:, None, None, None]), norms


def rank_one_factors(atoms: Array) -> tuple[Array, Array]:
    """Return waveforms and unit channel weights, whose products are closest to the atoms."""
    matrices = atoms.reshape(len(atoms), -1, atoms.shape[-1])
    weights = np.linalg.eigh(matrices.transpose(0, 2, 1) @ matrices)[1][:, None, None, :, -1]
    return np.sum(atoms * weights, axis=3, keepdims=True), weights


def synthesis(filters: Filters, domain: Domain, codes: SparseMaps, threads: int) -> Array:
    """Return the sum of the shifted atoms, with zeros at the unknown samples."""
    samples = np.zeros(domain.starts[-1])
    convolution_kernels(FLOAT64).add_convolutions(samples, 1, filters, domain, codes, threads)
    return samples


def residuals(
    samples: Array,
    filters: Filters,
    domain: Domain,
    codes: SparseMaps,
    threads: int,
    out: Array | None = None,
) -> Array:
    """Return the samples less the shifted atoms. Unknown samples are zero, and stay zero."""
    result: Array = np.positive(samples, out=out)
    convolution_kernels(FLOAT64).add_convolutions(result, -1, filters, domain, codes, threads)
    return result


def correlations(
    samples: Array, filters: Filters, domain: Domain, codes: SparseMaps, threads: int
) -> Array:
    """Return the gradient of ``samples @ synthesis(...)`` in the values of the codes."""
    return convolution_kernels(FLOAT64).correlate_support(samples, filters, domain, codes, threads)


def patch_sums(
    samples: Array, filters: Filters, domain: Domain, codes: SparseMaps, threads: int
) -> Array:
    """Return the gradient of ``samples @ synthesis(...)`` in the atoms."""
    parts = min(len(codes.values) // ENTRIES_PER_PART + 1, MOST_PARTS)
    sums = convolution_kernels(FLOAT64).sum_patches(samples, filters, domain, codes, parts, threads)
    return np.asarray(sums.sum(axis=0).reshape(filters.atoms.shape))
