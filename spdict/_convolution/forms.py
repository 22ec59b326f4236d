"""Atoms, signals and codes as users hold them, and their conversion to and from flat arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._base import arrays, checks
from spdict._base.constants.convolution import TILE_SIDE, WINDOW_WIDTHS, Boundary
from spdict._base.types import Array, CscArray, CscMatrix, DType
from spdict._convolution import operators
from spdict._kernels.convolution.interface import Domain, Filters, SparseMaps

BoundaryName: TypeAlias = Literal["inside", "free", "circular"]
BOUNDARIES = {boundary.name.lower(): boundary for boundary in Boundary}
# An array is taken for an image only if its first side is less than this many times its second.
# Otherwise it may well be a recording, whose second axis counts the channels.
LONGEST_IMAGE = 8


def checked_boundary(value: object) -> Boundary:
    return BOUNDARIES[checks.choice("boundary", value, BOUNDARIES)]


def checked_atoms(D: object, name: str = "D") -> Array:
    """Return atoms in the user's layout and type."""
    atoms = checks.real_array(name, D)
    checks.require(
        atoms.ndim in (3, 4) and atoms.size,
        f"{name} must have shape (width, channels, K) or (height, width, channels, K),"
        f" not {atoms.shape}. Its channel axis is required, even for one channel",
    )
    checks.integer(f"the number of atoms in {name}", atoms.shape[-1], 1, checks.MOST_ATOMS)
    checks.finite(name, atoms)
    return atoms


def filters_of(atoms: Array, boundary: Boundary) -> Filters:
    """Convert atoms from the user's layout."""
    by_atom = np.moveaxis(atoms if atoms.ndim == 4 else atoms[None], -1, 0)
    return Filters(np.ascontiguousarray(by_atom, float), atoms.ndim - 2, boundary)


def atoms_for_user(atoms: Array, axes: int, dtype: DType) -> Array:
    """Convert an array that has the layout of `Filters.atoms`."""
    return np.moveaxis(atoms if axes == 2 else atoms[:, 0], 0, -1).astype(dtype, order="C")


def is_signal_list(value: object, axes: int) -> bool:
    """Tell a list of signals from a nested list of numbers."""
    return isinstance(value, list | tuple) and (
        not value or len(getattr(value[0], "shape", ())) >= axes
    )


def looks_like_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 or (len(shape) > 1 and shape[0] < LONGEST_IMAGE * shape[1])


class Form(NamedTuple):
    """The shapes of the user's arrays. Each is (*shape), (*shape, C) or (*shape, C, n)."""

    shapes: list[tuple[int, ...]]
    axes: int
    is_list: bool

    @property
    def counts(self) -> list[int]:
        """The number of signals in each array."""
        return [math.prod(shape[self.axes + 1 :]) for shape in self.shapes]

    @property
    def planes(self) -> Array:
        """The height and the width of the signals in each array."""
        planes = [(1, *shape[: self.axes])[-2:] for shape in self.shapes]
        return np.array(planes, np.int64).reshape(-1, 2)

    def domain(self, channels: int, known: Array | None = None) -> Domain:
        return operators.domain_of(np.repeat(self.planes, self.counts, axis=0), channels, known)

    def map_shapes(self, filters: Filters) -> list[tuple[int, ...]]:
        """Return the shape of the dense codes of each array."""
        positions = operators.position_shapes(self.planes, filters)[:, -self.axes :].tolist()
        return [
            (*sides, len(filters.atoms), *shape[self.axes + 1 :])
            for sides, shape in zip(positions, self.shapes, strict=True)
        ]

    def items(self, name: str, value: Any) -> list[tuple[str, Any]]:
        """Split an argument that has an item for each array. Return their names and values."""
        if not self.is_list:
            return [(name, value)]
        checks.require(
            isinstance(value, list | tuple) and len(value) == len(self.shapes),
            f"{name} must be a list with one item for each of the {len(self.shapes)} signals",
        )
        return [(f"{name}[{i}]", item) for i, item in enumerate(value)]

    def require_fit(self, name: str, atom_shape: Sequence[int], boundary: Boundary) -> None:
        """Refuse signals that atoms of the shape (*sides, C) cannot code."""
        *sides, channels = atom_shape
        tile = channels * math.prod((WINDOW_WIDTHS + 2) * side + 2 * TILE_SIDE for side in sides)
        checks.require(  # A kernel numbers the samples under a tile in 32 bits.
            tile <= checks.MOST_ROWS, f"atoms of shape {tuple(atom_shape)} are too large"
        )
        least = [1] * self.axes if boundary == Boundary.FREE else sides
        for shape in dict.fromkeys(self.shapes):
            given = math.prod(shape[self.axes : self.axes + 1])
            checks.require(
                given == channels,
                f"{name} has {given} channels in its shape {shape}, but the atoms have {channels}."
                f" Several signals have the shape ({_sides(self.axes)}, channels, n)",
            )
            checks.require(
                all(side >= needed for side, needed in zip(shape, least, strict=False)),
                f"atoms of shape {tuple(sides)} do not fit in {name}, of shape {shape}."
                f" The axes of a signal are ({_sides(self.axes)}, channels)",
            )

    def signals_for_user(self, samples: Array, dtype: DType) -> Any:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes], dtype=np.int64)
        results = []
        for part, shape in zip(np.split(samples, ends), self.shapes, strict=False):
            if len(shape) == self.axes + 2:
                part = np.moveaxis(part.reshape(shape[-1], *shape[:-1]), 0, -1)
            results.append(part.reshape(shape).astype(dtype, copy=False))
        return results if self.is_list else results[0]

    def codes_for_user(self, codes: SparseMaps, filters: Filters, dtype: DType, dense: bool) -> Any:
        with np.errstate(over="ignore"):
            values = codes.values.astype(dtype)
        checks.require(
            np.isfinite(values).all(),
            "the codes are too large for their floating-point type: rescale X or D",
        )
        codes = operators.kept_entries(codes._replace(values=values), values != 0)
        results: list[Any] = []
        first = 0
        for shape, count in zip(self.map_shapes(filters), self.counts, strict=True):
            starts = codes.starts[first : first + count + 1]
            own = slice(starts[0], starts[-1])
            part = SparseMaps(codes.values[own], codes.rows[own], starts - starts[0])
            matrix = _matrix(part, math.prod(shape[: self.axes + 1]))
            results.append(matrix.toarray(order="C").reshape(shape) if dense else matrix)
            first += count
        return results if self.is_list else results[0]

    def code_matrices(self, name: str, value: object, filters: Filters) -> list[Array | CscArray]:
        """Check codes, or an argument like them. Return a matrix for each array of signals."""
        matrices: list[Array | CscArray] = []
        for (label, item), shape, count in zip(
            self.items(name, value), self.map_shapes(filters), self.counts, strict=True
        ):
            maps = shape[: self.axes + 1]
            flat = math.prod(maps), count
            given = arrays.unwrapped(label, item)
            checks.require(
                given.shape in (flat, (*maps, count), *((maps, flat[:1]) if count == 1 else ())),
                f"{label} must have shape {flat}, or {shape} if it is dense, not {given.shape}."
                " Check the shape of the signals, D and boundary",
            )
            if given.shape == flat and sparse.issparse(given):
                matrices.append(arrays.csc(label, given))
            else:
                matrices.append(checks.real_array(label, given).reshape(flat))
        return matrices

    def codes(self, name: str, value: object, filters: Filters) -> SparseMaps:
        return sparse_maps(name, self.code_matrices(name, value, filters))


def _sides(axes: int) -> str:
    return "length" if axes == 1 else "height, width"


def _matrix(codes: SparseMaps, height: int) -> CscMatrix:
    matrix = Codes(*codes, height).to_csc()
    if height > checks.MOST_ROWS:
        matrix.indices, matrix.indptr = codes.rows, codes.starts
    return matrix


def sparse_maps(name: str, matrices: Sequence[Array | CscArray]) -> SparseMaps:
    """Return the non-zero entries of the matrices, with their columns side by side."""
    parts = []
    for matrix in matrices:
        if isinstance(matrix, np.ndarray):
            columns, rows = np.nonzero(matrix.T)
            starts = np.searchsorted(columns, np.arange(matrix.shape[1] + 1))
            parts.append(SparseMaps(matrix[rows, columns], rows, starts))
        else:
            parts.append(SparseMaps(matrix.data, matrix.indices, matrix.indptr))
    codes = operators.joined_codes(parts)
    checks.require(np.isfinite(codes.values).all(), f"{name} has NaN or infinity")
    return operators.kept_entries(codes, codes.values != 0)


def checked_form(name: str, shapes: list[tuple[int, ...]], axes: int, is_list: bool) -> Form:
    for shape in shapes:
        checks.require(
            axes <= len(shape) <= axes + 2,
            f"for {axes}-D atoms, {name} must have the shape ({_sides(axes)}, channels, n), from"
            f" which the last one or two axes may be left out, not {shape}",
        )
    return Form(shapes, axes, is_list)


class Signals(NamedTuple):
    """Checked signals."""

    samples: Array  # flat, in float64, with zeros at the unknown samples; it may be the user's
    domain: Domain
    form: Form
    dtypes: list[Array]  # empty arrays of the user's types, for `checks.precision`


def _mask(name: str, value: object, shape: tuple[int, ...], axes: int) -> Array:
    """Return a mask of this shape. The user's may lack the last axes, or have 1 for them."""
    if value is None:
        return np.broadcast_to(True, shape)
    given = checks.real_array(name, value)
    padded = given.shape + (1,) * (len(shape) - given.ndim)
    checks.require(
        len(padded) == len(shape)
        and given.shape[:axes] == shape[:axes]
        and all(side in (1, full) for side, full in zip(padded, shape, strict=True)),
        f"{name} must have the shape of the signals, {shape}, or its first axes, not {given.shape}",
    )
    return np.broadcast_to(checks.booleans(name, given).reshape(padded), shape)


def _flattened(parts: Sequence[Array], axes: int, dtype: type) -> Array:
    """Join arrays of signals, with the samples of each signal together and in C order."""
    if len(parts) == 1 and parts[0].shape[axes + 1 :] in ((), (1,)):
        return np.ascontiguousarray(parts[0], dtype).ravel()
    flat: Array = np.empty(sum(part.size for part in parts), dtype)
    start = 0
    for part in parts:
        ordered = np.moveaxis(part, -1, 0) if part.ndim == axes + 2 else part
        flat[start : start + part.size].reshape(ordered.shape)[...] = ordered
        start += part.size
    return flat


def signal_arrays(X: Any, axes: int, name: str = "X") -> tuple[list[Array], Form]:
    is_list = is_signal_list(X, axes)
    given = [checks.real_array(name, item) for item in (X if is_list else [X])]
    return given, checked_form(name, [array.shape for array in given], axes, is_list)


def checked_signals(
    X: object, mask: object, atom_shape: Sequence[int], boundary: Boundary, name: str = "X"
) -> Signals:
    """Check signals for atoms of the shape (*sides, C)."""
    axes = len(atom_shape) - 1
    given, form = signal_arrays(X, axes, name)
    form.require_fit(name, atom_shape, boundary)
    masks = []
    if mask is not None:
        items = zip(form.items("mask", mask), form.shapes, strict=True)
        masks = [_mask(label, item, shape, axes) for (label, item), shape in items]
    for i, array in enumerate(given):
        checks.finite(f"{name}[{i}]" if form.is_list else name, array, masks[i] if masks else None)
    samples = _flattened(given, axes, float)
    known = _flattened(masks, axes, bool) if masks else None
    if known is not None:
        samples = np.where(known, samples, 0)
    dtypes = [np.empty(0, dtype) for dtype in {array.dtype for array in given}]
    return Signals(samples, form.domain(atom_shape[-1], known), form, dtypes)


def per_atom(name: str, value: object, count: int) -> Array:
    """Return a non-negative number for each atom."""
    array = checks.real_array(name, value)
    if array.size == 1:
        return np.full(count, checks.number(name, array))
    checks.require(
        array.size == count and array.squeeze().ndim == 1,
        f"{name} must be one number or one for each of the {count} atoms,"
        f" not of shape {array.shape}",
    )
    return checks.non_negative(name, array.astype(float).ravel())
