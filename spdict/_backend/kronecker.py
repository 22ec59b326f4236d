"""Separable dictionaries: Kronecker products of small factors, which are never multiplied out."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.dictionary import LARGEST_GRAM_BYTES, Dictionary, SolverDictionary
from spdict._backend.threads import SerialBlas
from spdict._backend.transfer import on_host
from spdict._base import checks
from spdict._base.columns import norms
from spdict._base.constants.coding import MOST_FACTORS
from spdict._base.types import Array, DType, MatrixLike
from spdict._kernels import kernels
from spdict._kernels.coding.interface import Factors, Prepared

# A Gram matrix below this size stays near the processor, and is about as fast as the factors.
SMALL_GRAM_BYTES = 2**21
# The kernels work on tiles of 8 runs of whole vectors. If the factors fill less than half of them,
# as a factor for three colours may, a much larger Gram matrix is still faster than the factors.
TILE_RUNS, TILE_BYTES = 8, 64
GRAM_BYTES_IF_LOPSIDED = 2**28
# The kernels run along the columns of the last factor, which should fill the widest vector.
SHORTEST_RUN = 16
WIDEST_MERGED_FACTOR = 512  # a wider one loses more by its size than it gains by long runs


def expanded(factors: Sequence[Array], dtype: DType) -> Array:
    """Return the Kronecker product as a column-major array."""
    transposes = [np.ascontiguousarray(factor.T, float) for factor in factors]
    return functools.reduce(np.kron, transposes).T.astype(dtype, order="F")


def _with_long_runs(factors: Sequence[Array], axis: int) -> list[Array]:
    """Multiply out the last factors while the last one is short along this axis.

    The result has at least two factors, as the kernels need.
    """
    merged = [np.ones((1, 1))] * (len(factors) == 1) + list(factors)
    while len(merged) > 2 and merged[-1].shape[axis] < SHORTEST_RUN:
        if merged[-2].shape[1] * merged[-1].shape[1] > WIDEST_MERGED_FACTOR:
            break
        merged[-2:] = [expanded(merged[-2:], checks.FLOAT64)]
    return merged


def _outer(vectors: Sequence[Array]) -> Array:
    return functools.reduce(np.multiply.outer, vectors).ravel()


def _unit_scales(factor: Array) -> Array:
    """Return the powers of two that bring the norms of the columns nearest to 1."""
    peak_exponents = np.frexp(abs(factor).max(axis=0))[1]
    lengths = norms(np.ldexp(factor, -peak_exponents))
    exponents = peak_exponents + np.round(np.log2(np.where(lengths > 0, lengths, 1))).astype(int)
    return np.asarray(np.ldexp(1.0, -exponents))


def _require_range(factors: Sequence[Array], dtype: DType) -> None:
    peaks = [abs(factor.astype(float)).max(axis=0) for factor in factors]
    exponents = [np.log2(peak[peak > 0]) for peak in peaks if peak.any()]
    limits = np.finfo(dtype)
    for end in (np.min, np.max):
        products = np.cumsum([end(values) for values in exponents])
        checks.require(
            np.all((limits.minexp <= products) & (products < limits.maxexp)),
            f"the product of the factors is beyond the range of {dtype}: rescale them",
        )


def atom_norms(D: Kronecker) -> Array:
    return _outer([norms(factor) for factor in D.factors])


def synthesis(factors: Sequence[Array], codes: Codes, threads: int) -> Array:
    """Return kron(*factors) @ codes as a column-major array, in the type of the codes."""
    dtype, parts = codes.values.dtype, _with_long_runs(factors, 0)
    out = np.empty((math.prod(map(len, parts)), codes.width), dtype, order="F")
    kernels(dtype).kronecker_product(out, parts, codes, threads)
    return out


class Kronecker(Dictionary):
    """A separable dictionary: the Kronecker product of one small dictionary per axis.

    ``Kronecker(D1, D2, D3)`` stands for ``numpy.kron(numpy.kron(D1, D2), D3)``. A signal is a block
    of shape (m1, m2, m3), flattened in C order, and each atom is an outer product of one column of
    each factor. A code is a block of shape (p1, p2, p3), flattened in the same way.

    The coders on the CPU and `lasso_grad` work on the factors. That is faster than the explicit
    matrix, and needs neither it nor its Gram matrix. A small dictionary is multiplied out, because
    that is faster still. Functions that have no use for the factors multiply them out too.

    Like any `Dictionary`, it cannot be changed, it can be shared between threads, and it can be
    pickled. ``D @ A`` and ``D.T @ X`` are computed from the factors.

    Parameters
    ----------
    *factors : arrays of shape (m1, p1), (m2, p2), ...
        The dictionary of each axis, with one atom per column, of any norm. They are copied, so
        later changes to them have no effect.

    Attributes
    ----------
    factors : tuple of arrays
        The read-only copies of the factors.
    atoms : array of shape (m, p)
        The explicit matrix. It is computed each time that it is read.
    shape : tuple of int
        The length of an atom, m = m1 * m2 * ..., and the number of atoms, p = p1 * p2 * ....
    dtype : numpy.dtype
        The type of the atoms.
    T : Kronecker
        The transposed matrix.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> D = spdict.Kronecker(np.eye(2), np.eye(3))
    >>> block = np.array([[0.0, 5.0, 1.0], [4.0, 0.0, 0.0]])
    >>> A = spdict.omp(block.ravel(), D, L=2)
    >>> (D @ A).reshape(2, 3)
    array([[0., 5., 0.],
           [4., 0., 0.]])
    """

    def __init__(self, *factors: MatrixLike) -> None:
        checks.require(
            0 < len(factors) <= MOST_FACTORS,
            f"Kronecker takes from 1 to {MOST_FACTORS} factors, not {len(factors)}",
        )
        copies = []
        for number, given in enumerate(factors):
            name = f"factors[{number}]"
            factor = np.array(checks.matrix(name, on_host(given)), order="F")
            checks.require(factor.size, f"{name} is empty: it has shape {factor.shape}")
            checks.finite(name, factor)
            factor.flags.writeable = False
            copies.append(factor)
        self._factors = tuple(copies)
        self._forms = {}
        checks.require(
            max(self.shape) <= checks.MOST_ATOMS,
            f"the product of the factors has shape {self.shape}, but it can have at most"
            f" {checks.MOST_ATOMS} rows and columns",
        )
        _require_range(copies, self.dtype)

    @property
    def factors(self) -> tuple[Array, ...]:
        """The dictionary of each axis, as a read-only array."""
        return tuple(factor.view() for factor in self._factors)

    @property
    def atoms(self) -> Any:
        """The explicit matrix, as a read-only array."""
        atoms = expanded(self._factors, self.dtype)
        atoms.flags.writeable = False
        return atoms

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of an atom, and the number of atoms."""
        return tuple(map(math.prod, zip(*(factor.shape for factor in self._factors), strict=True)))

    @property
    def dtype(self) -> DType:
        """The type of the atoms."""
        return checks.precision(*self._factors)

    @property
    def T(self) -> Kronecker:
        """The transposed matrix."""
        return Kronecker(*(factor.T for factor in self._factors))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        checks.require(copy is not False, "factors cannot become one array without a copy")
        return expanded(self._factors, self.dtype if dtype is None else dtype)

    def __matmul__(self, codes: Any) -> Any:
        matrix = checks.signals("A", codes)
        checks.require(
            matrix.shape[0] == self.shape[1],
            f"A has {matrix.shape[0]} rows but D has {self.shape[1]} columns",
        )
        dtype, n = checks.precision(matrix, *self._factors), matrix.shape[1]
        if not isinstance(matrix, np.ndarray):
            return synthesis(self._factors, Codes.of(matrix).astype(dtype), 1)
        blocks = matrix.astype(dtype, copy=False).reshape(*(f.shape[1] for f in self._factors), n)
        for factor in self._factors:  # each product moves the first axis to the end
            blocks = np.tensordot(blocks, factor.astype(dtype), (0, 1))
        product = blocks.reshape(n, self.shape[0]).T
        return product[:, 0] if np.ndim(codes) == 1 else product

    def __reduce__(self) -> tuple[Any, ...]:
        return Kronecker, self._factors

    def __repr__(self) -> str:
        shapes = ", ".join("{} x {}".format(*factor.shape) for factor in self._factors)
        return f"<Kronecker dictionary with factors of {shapes}, {self.dtype}>"


class SeparableDictionary(SolverDictionary):
    """The same as `SolverDictionary` for a `matrix` that is a `Kronecker`."""

    matrix: Any

    def astype(self, dtype: DType) -> SolverDictionary:
        return self if dtype == self.dtype else separable_form(self.matrix, dtype)

    def uses_gram(self, signal_count: int, is_iterative: bool) -> bool:
        return False

    @functools.cached_property
    def explicit(self) -> SolverDictionary:
        return SolverDictionary(np.asarray(self.matrix), is_reused=self.is_reused)

    @functools.cached_property
    def for_kernels(self) -> Factors:
        given = [factor.astype(float) for factor in self.matrix.factors]
        scales = [_unit_scales(factor) for factor in given]
        atoms = _with_long_runs([f * scale for f, scale in zip(given, scales, strict=True)], 1)
        has_grams = all(f.shape[1] ** 2 * f.itemsize <= LARGEST_GRAM_BYTES for f in atoms)
        with SerialBlas():
            grams = [factor.T @ factor for factor in atoms] if has_grams else []
        return Factors(
            atoms,
            grams,
            _outer(scales),
            _outer([norms(factor) ** 2 for factor in atoms]),
            all(1 in np.count_nonzero(factor, axis=0) for factor in atoms),
        )

    def prepared(
        self,
        lambda2: float,
        with_gram: bool,
        has_mask: bool,
        threads: int,
        non_zeros: int | None = None,
    ) -> Prepared:
        variant = kernels(self.dtype)
        found: Prepared | None = self.cache.get(key := (variant, lambda2))
        return found or self.remember(
            key,
            variant.PreparedDictionary(self.for_kernels, False, lambda2, False, False, False, 1),
        )


def separable_form(D: Kronecker, dtype: DType) -> SeparableDictionary:
    """Return a form that works on the factors, however small they are."""
    matrix: Any = Kronecker(*(factor.astype(dtype) for factor in D.factors))
    return SeparableDictionary(matrix, is_reused=True)


def _is_small(D: Kronecker, dtype: DType) -> bool:
    """Whether the explicit matrix is at least as fast as the factors."""
    p, run = D.shape[1], _with_long_runs(D.factors, 1)[-1].shape[1]
    lanes = TILE_BYTES // dtype.itemsize
    filled = run / (lanes * math.ceil(run / lanes)) * min(p / run / TILE_RUNS, 1)
    limit = SMALL_GRAM_BYTES if filled >= 1 / 2 else GRAM_BYTES_IF_LOPSIDED
    return max(D.shape) * p * dtype.itemsize <= limit


def solver_form(D: Kronecker, dtype: DType) -> SolverDictionary:
    """Return the fastest form for the coders. It is built on first use, and kept."""
    if (form := D._forms.get(dtype)) is not None:
        return form
    separable = separable_form(D, dtype)
    is_explicit = len(D.factors) == 1 or _is_small(D, dtype)
    return D._forms.setdefault(dtype, separable.explicit if is_explicit else separable)
