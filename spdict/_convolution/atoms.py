"""The atoms of a convolutional learner: their constraints, their updates and their replacements.

Atoms have the layout (K, height, width, channels) and unit norm.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spdict._base.constants.convolution import Boundary
from spdict._base.scales import ordinary_limit
from spdict._base.types import Array
from spdict._convolution import operators
from spdict._convolution.collection import Batch
from spdict._kernels.convolution.interface import Domain, Filters, SparseMaps

LEAST_NORM = 1e-8  # A projection that keeps a smaller fraction of an atom leaves only rounding.
PASSES = 3  # gradient steps on the atoms in an update; more gain less than coding again does
MOST_REFUSALS = 8  # of steps that raise the objective, each of which halves the step size
LONGEST_STEP = 1.0  # exact if the shifted atoms do not overlap, which is the best case
LEAST_SHIFT_GAIN = 0.005  # A shift must gain this fraction of an atom's energy, or it is noise.


def _dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("kijc,kijc->k", left, right))


def _each(values: Array) -> Array:
    """Return one value per atom in a shape that broadcasts against the atoms."""
    return values[:, None, None, None]


class Constraint(NamedTuple):
    is_positive: bool = False
    has_rank_one: bool = False
    has_zero_mean: bool = False

    def project(self, atoms: Array, fallback: Array) -> Array:
        """Return allowed atoms of unit norm. An atom that would vanish is taken from `fallback`."""
        before = operators.atom_norms(atoms)
        atoms = atoms / _each(np.where(before, before, 1))
        if self.has_zero_mean:
            atoms = atoms - atoms.mean(axis=(1, 2), keepdims=True)
        if self.is_positive:
            atoms = np.maximum(atoms, 0)
        if self.has_rank_one:
            atoms = np.multiply(*operators.rank_one_factors(atoms))
            atoms = abs(atoms) if self.is_positive else atoms
        norms = _each(np.sqrt(_dots(atoms, atoms)))
        return np.where(norms > LEAST_NORM, atoms / np.maximum(norms, LEAST_NORM), fallback)

    def random_atoms(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(shape)
        return self.project(abs(noise) if self.is_positive else noise, noise)


def usage(codes: SparseMaps, count: int) -> Array:
    """Return the sum of each atom's squared coefficients."""
    return np.bincount(codes.rows % count, codes.values**2, count).astype(float)


class Update(NamedTuple):
    atoms: Array
    residuals: Array
    step_size: float  # with which to begin the next update


def updated(
    batch: Batch,
    filters: Filters,
    codes: SparseMaps,
    start: Update,
    memory: Array,
    constraint: Constraint,
    threads: int,
) -> Update:
    """Lower |residuals|^2 + sum(memory * |atoms - start.atoms|^2), with the codes fixed.

    The method is projected gradient descent. Each atom's gradient is divided by its usage, and the
    step size is that of Barzilai and Borwein. A step that raises the objective is refused.
    """
    atoms, residuals, size = start
    curvatures = usage(codes, len(atoms)) + memory
    inverses = _each(1 / np.where(curvatures > 0, curvatures, np.inf))
    cost, refusals = residuals @ residuals, 0
    for _ in range(PASSES):
        descent = operators.patch_sums(residuals, filters, batch.domain, codes, threads)
        descent -= _each(memory) * (atoms - start.atoms)
        while refusals < MOST_REFUSALS:
            new = constraint.project(atoms + size * inverses * descent, atoms)
            new_residuals = operators.residuals(
                batch.samples, filters._replace(atoms=new), batch.domain, codes, threads
            )
            moves, distances = new - atoms, new - start.atoms
            new_cost = new_residuals @ new_residuals + memory @ _dots(distances, distances)
            if new_cost <= cost:
                break
            size, refusals = size / 2, refusals + 1
        else:
            return Update(atoms, residuals, start.step_size)
        bend = new_cost - cost + 2 * np.vdot(descent, moves)  # the quadratic term of the change
        if bend > 0:
            size = min(float(curvatures @ _dots(moves, moves) / bend), LONGEST_STEP)
        atoms, residuals, cost = new, new_residuals, new_cost
    return Update(atoms, residuals, size)


def _excerpt(batch: Batch, sample: int, shape: tuple[int, ...]) -> Array:
    """Return the patch around one of the flat samples, with zeros where the signal is smaller."""
    number = int(np.searchsorted(batch.domain.starts, sample, side="right")) - 1
    signal = batch.signal(number).samples.reshape(*batch.domain.shapes[number], -1)
    centre = np.unravel_index(sample - batch.domain.starts[number], signal.shape)
    top, left = (max(min(centre[a] - shape[a] // 2, signal.shape[a] - shape[a]), 0) for a in (0, 1))
    patch, excerpt = signal[top : top + shape[0], left : left + shape[1]], np.zeros(shape)
    excerpt[: patch.shape[0], : patch.shape[1]] = patch
    return excerpt


def excerpts(
    batch: Batch,
    shape: tuple[int, ...],
    draws: int,
    constraint: Constraint,
    rng: np.random.Generator,
) -> Array:
    """Return atoms of this shape from the signals. Each is the strongest of `draws` patches.

    The patches lie around samples that are drawn with a probability in proportion to their size.
    An extreme sample counts no more than a large one.
    """
    fallback, sizes = constraint.random_atoms(shape, rng), abs(batch.samples)
    sizes = np.cumsum(sizes.clip(max=ordinary_limit(sizes)))
    drawn = np.searchsorted(sizes, sizes[-1] * rng.random((shape[0], draws)))
    chosen = []
    for samples in drawn:
        patches = np.array([_excerpt(batch, sample, shape[1:]) for sample in samples])
        if constraint.is_positive:
            patches *= _each(np.where(patches.sum(axis=(1, 2, 3)) < 0, -1, 1))
        chosen.append(patches[operators.atom_norms(patches).argmax()])
    return constraint.project(np.array(chosen), fallback)


def coherences(atoms: Array) -> Array:
    """Return the largest correlation of each atom with a shifted copy of each other one."""
    sides = 2 * atoms.shape[1] - 1, 2 * atoms.shape[2] - 1
    spectra = np.fft.rfft2(atoms, sides, axes=(1, 2))
    products = (np.einsum("ijc,kijc->kij", spectrum.conj(), spectra) for spectrum in spectra)
    largest = np.array([abs(np.fft.irfft2(row, sides)).max(axis=(1, 2)) for row in products])
    np.fill_diagonal(largest, 0)
    return largest


def _moved(
    codes: SparseMaps, domain: Domain, old: Filters, new: Filters, offsets: Array
) -> SparseMaps:
    """Add offsets[k] to the positions of atom k, and number the rows for the new filters.

    The rows may not be sorted afterwards.
    """
    columns, count = operators.columns_of(codes), len(offsets)
    positions, atoms = np.divmod(codes.rows, count)
    widths = operators.position_shapes(domain.shapes, old)[columns, 1]
    limits = operators.position_shapes(domain.shapes, new)[columns].T
    places = np.divmod(positions, widths) + offsets[atoms].T
    if new.boundary == Boundary.CIRCULAR:
        places %= limits
    moved = codes._replace(rows=(places[0] * limits[1] + places[1]) * count + atoms)
    fits = (places >= 0) & (places < limits)
    return operators.kept_entries(moved, fits[0] & fits[1])


def recentred(
    residuals: Batch, filters: Filters, codes: SparseMaps, memory: Array, threads: int
) -> tuple[Array, SparseMaps] | None:
    """Shift the atoms that have drifted out of their windows. Return None if there are none.

    The residuals around an atom's occurrences show how it continues beyond its window. The window
    moves to where the continued atom has the most energy. The new atoms need to be projected.
    """
    count, *sides, _ = filters.atoms.shape
    margins = np.array(sides) // 2
    padded = np.pad(filters.atoms, [(0, 0), *((margin, margin) for margin in margins), (0, 0)])
    wide = Filters(padded, filters.axes, Boundary.FREE)
    offset = margins + (0 if filters.boundary == Boundary.FREE else np.subtract(sides, 1))
    around = _moved(codes, residuals.domain, filters, wide, np.tile(offset, (count, 1)))
    sums = operators.patch_sums(residuals.samples, wide, residuals.domain, around, threads)
    weights = usage(codes, count) + memory
    continued = padded + sums / _each(np.where(weights > 0, weights, np.inf))
    energies = np.square(continued).sum(axis=3)
    for axis in (1, 2):
        energies = sliding_window_view(energies, sides[axis - 1], axis=axis).sum(axis=-1)
    energies[:, margins[0], margins[1]] *= 1 + LEAST_SHIFT_GAIN
    corners = np.transpose(np.divmod(energies.reshape(count, -1).argmax(axis=1), energies.shape[2]))
    if not (is_shifted := (corners != margins).any(axis=1)).any():
        return None
    atoms = filters.atoms.copy()
    for k in np.flatnonzero(is_shifted):
        top, left = corners[k]
        atoms[k] = continued[k, top : top + sides[0], left : left + sides[1]]
    moved = _moved(codes, residuals.domain, filters, filters, corners - margins)
    order = np.lexsort((moved.rows, operators.columns_of(moved)))
    return atoms, SparseMaps(moved.values[order], moved.rows[order], moved.starts)
