"""Dictionaries that keep what the solvers derive from their atoms."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import numpy as np

from spdict._backend.codes import for_kernels
from spdict._backend.quantisation import quantise
from spdict._backend.threads import SerialBlas
from spdict._backend.transfer import on_host
from spdict._base import checks
from spdict._base.columns import SMALL_ENTRIES, cheapest_form
from spdict._base.constants.coding import FEW_SIGNALS
from spdict._base.types import Array, DType, MatrixLike, Signals
from spdict._kernels import kernels
from spdict._kernels.coding.interface import Prepared, Quantised

T = TypeVar("T")

LARGEST_GRAM_BYTES = 2**30
# A Gram matrix costs as much as p / 8 single columns, and a typical signal needs 10 columns.
ATOMS_PER_SIGNAL = 80
MOST_CACHED = 3  # enough to alternate between the elastic net, omp and a masked coder
# Columns of the Gram matrix of a sparse D are cheap, so the matrix is stored only if it has at most
# this many entries for each non-zero of D, or for each entry of a small D.
GRAM_ENTRIES_PER_NON_ZERO = 16


class SolverDictionary:
    """Atoms in one precision, and a cache of what the solvers derive from them.

    `matrix` is column-major. It is neither copied nor checked, and it must not change while this
    object is in use. With `is_gram`, it is the Gram matrix, and stands in for the atoms.
    `is_reused` says that many calls will use this object, so that its Gram matrix is worth building
    however few signals each call has.

    No result depends on what is in the cache, so threads need no lock. Two threads that miss the
    cache at the same time both do the work.
    """

    def __init__(self, matrix: Array, *, is_gram: bool = False, is_reused: bool = False) -> None:
        self.matrix = matrix
        self.is_gram = is_gram
        self.is_reused = is_reused
        self.dtype: DType = matrix.dtype
        self.atom_count: int = matrix.shape[1]
        self.cache: dict[object, Any] = {}  # it is replaced, and never changed in place

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    def astype(self, dtype: DType) -> SolverDictionary:
        if dtype == self.dtype:
            return self
        matrix = self.matrix.astype(dtype)  # this keeps the layout
        return type(self)(matrix, is_gram=self.is_gram, is_reused=self.is_reused)

    def remember(self, key: object, value: T) -> T:
        """Put a value in the cache. If the cache is full, drop its oldest entry."""
        cache = {**self.cache, key: value}
        if len(cache) > MOST_CACHED:
            del cache[next(iter(cache))]
        self.cache = cache
        return value

    def uses_gram(self, signal_count: int, is_iterative: bool) -> bool:
        """Whether a call without a mask stores the Gram matrix, or computes columns on demand."""
        return self.is_gram or (
            (self.is_reused or is_iterative or self.gram_pays(signal_count))
            and self.atom_count**2 * self.dtype.itemsize <= LARGEST_GRAM_BYTES
        )

    def gram_pays(self, signal_count: int) -> bool:
        """Whether these signals alone are worth the cost of the Gram matrix."""
        return signal_count >= FEW_SIGNALS and signal_count >= self.atom_count // ATOMS_PER_SIGNAL

    def prepared(
        self,
        lambda2: float,
        with_gram: bool,
        has_mask: bool,
        threads: int,
        non_zeros: int | None = None,
    ) -> Prepared:
        """Return the form that the kernels read. It is built on first use.

        If the signals are sparse, `non_zeros` is the number of rows of D that they will read.
        """
        variant = kernels(self.dtype)
        key = variant, lambda2, has_mask
        found: Prepared | None = self.cache.get(key)
        if found is not None and found.serves(with_gram):
            return found
        matrix = for_kernels(self.matrix)
        with_rows, few = self.is_reused, False
        if non_zeros is not None:  # a row of the transposed copy is read about ten times faster
            few = non_zeros < self.matrix.shape[0]
            with_rows |= not few
        arguments = matrix, self.is_gram, lambda2, with_gram, with_rows, has_mask, threads, few
        if not self.is_reused:
            return self.remember(key, variant.PreparedDictionary(*arguments))
        with SerialBlas():  # a call on a few signals does not hold it
            return self.remember(key, variant.PreparedDictionary(*arguments))

    def quantised(self, threads: int) -> Quantised:
        """Return the form that the scans read, for dense atoms. It is built on first use."""
        key = kernels(self.dtype), "quantised"
        found: Quantised | None = self.cache.get(key)
        return self.remember(key, quantise(self.matrix, threads)) if found is None else found


class SparseDictionary(SolverDictionary):
    """The same for atoms that stay sparse. `matrix` is a finite CSC array with sorted rows."""

    matrix: Any

    def uses_gram(self, signal_count: int, is_iterative: bool) -> bool:
        most_entries = GRAM_ENTRIES_PER_NON_ZERO * max(self.matrix.nnz, SMALL_ENTRIES)
        return self.atom_count**2 <= most_entries and super().uses_gram(signal_count, is_iterative)


def stored_atoms(D: object, name: str = "D") -> Any:
    """Return the user's D as a matrix. It stays sparse if that saves time or memory."""
    return D.atoms if isinstance(D, Dictionary) else cheapest_form(checks.signals(name, D))


class Dictionary:
    """A dictionary that is prepared once, for use in many calls.

    Every function accepts it in place of D. The coders then keep the scales of the atoms and their
    Gram matrix from one call to the next, which makes calls on a few signals much faster. It cannot
    be changed, it can be shared between threads, and it can be pickled.

    The Gram matrix is built at the first call, if it takes at most 1 GiB. Each value of `lambda2`
    needs its own preparation, and so do masks. The last three preparations are kept.

    Parameters
    ----------
    D : array or sparse matrix of shape (m, p)
        The atoms, one per column, of any norm. They are copied, so later changes to `D` have no
        effect. A CuPy array or a CUDA tensor is copied to the host.

    Attributes
    ----------
    atoms : array or scipy.sparse.csc_array of shape (m, p)
        The read-only copy of D. A sparse D stays sparse, unless it is small or at least a tenth of
        its entries are non-zero.
    shape : tuple of int
        The length of an atom, and the number of atoms.
    dtype : numpy.dtype
        The type of the atoms.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> D = spdict.Dictionary(np.eye(3))
    >>> A = spdict.omp([3.0, 2.0, 1.0], D, L=2)
    >>> (D @ A).ravel()
    array([3., 2., 0.])
    """

    def __init__(self, D: MatrixLike) -> None:
        given = stored_atoms(on_host(D))
        checks.finite("D", checks.fitting_atoms("D", given, given.shape[0], "X", None))
        atoms: Any = np.array(given, order="F") if isinstance(given, np.ndarray) else given.copy()
        is_dense = isinstance(atoms, np.ndarray)
        for part in [atoms] if is_dense else [atoms.data, atoms.indices, atoms.indptr]:
            part.flags.writeable = False
        self._atoms: Signals = atoms
        self._forms: dict[object, SolverDictionary] = {}

    @property
    def atoms(self) -> Any:
        """The atoms, as a read-only array or sparse array."""
        return self._atoms.view() if isinstance(self._atoms, np.ndarray) else copy.copy(self._atoms)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of an atom, and the number of atoms."""
        return self._atoms.shape

    @property
    def dtype(self) -> DType:
        """The type of the atoms."""
        return self._atoms.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not isinstance(self._atoms, np.ndarray):
            checks.require(copy is not False, "sparse atoms cannot become an array without a copy")
            return np.asarray(self._atoms.toarray(order="F"), dtype)
        return np.array(self._atoms, dtype) if copy else np.asarray(self.atoms, dtype)

    def __matmul__(self, codes: Any) -> Any:
        product: Any = self._atoms @ codes
        return product.toarray() if hasattr(product, "toarray") else product

    def __reduce__(self) -> tuple[Any, ...]:
        return Dictionary, (self._atoms,)

    def __repr__(self) -> str:
        return f"<Dictionary of {self.shape[1]} atoms of length {self.shape[0]}, {self.dtype}>"


def known_form(D: Dictionary, signals: Signals) -> SolverDictionary | None:
    """Return the form from an earlier call, if the signals have the atoms' type and length."""
    atoms = D._atoms
    fits = signals.dtype == atoms.dtype and signals.shape[0] == atoms.shape[0]
    return D._forms.get(atoms.dtype) if fits and type(atoms) is np.ndarray else None


def for_solvers(D: object, atoms: Signals, dtype: DType) -> SolverDictionary:
    """Return the form in `dtype` of the user's D, whose checked matrix is `atoms`."""
    if not isinstance(atoms, np.ndarray):
        forms = D._forms if isinstance(D, Dictionary) else {}
        if (key := (dtype, "sparse")) not in forms:  # the GPU takes the same atoms as an array
            matrix: Any = atoms.astype(dtype, copy=False)
            forms.setdefault(key, SparseDictionary(matrix, is_reused=isinstance(D, Dictionary)))
        return forms[key]
    if not isinstance(D, Dictionary):
        return SolverDictionary(np.asfortranarray(atoms, dtype))
    if (form := D._forms.get(dtype)) is None:
        form = SolverDictionary(np.asfortranarray(atoms, dtype), is_reused=True)
        form = D._forms.setdefault(dtype, form)
    return form
