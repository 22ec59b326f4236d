"""Dictionaries that keep what the solvers derive from their atoms."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from spdict._backend.threads import SerialBlas
from spdict._backend.transfer import on_host
from spdict._base import checks
from spdict._base.constants.coding import FEW_SIGNALS
from spdict._base.types import Array, DType, MatrixLike
from spdict._kernels import kernels
from spdict._kernels.coding.interface import Prepared

T = TypeVar("T")

LARGEST_GRAM_BYTES = 2**30
# A Gram matrix costs as much as p / 8 single columns, and a typical signal needs 10 columns.
ATOMS_PER_SIGNAL = 80
MOST_CACHED = 3  # enough to alternate between the elastic net, omp and a masked coder


class DenseDictionary:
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

    def astype(self, dtype: DType) -> DenseDictionary:
        if dtype == self.dtype:
            return self
        matrix = np.asfortranarray(self.matrix, dtype)
        return DenseDictionary(matrix, is_gram=self.is_gram, is_reused=self.is_reused)

    def remember(self, key: object, value: T) -> T:
        """Put a value in the cache. If the cache is full, drop its oldest entry."""
        cache = {**self.cache, key: value}
        if len(cache) > MOST_CACHED:
            del cache[next(iter(cache))]
        self.cache = cache
        return value

    def uses_gram(self, signal_count: int, is_iterative: bool) -> bool:
        """Whether a call without a mask stores the Gram matrix, or computes columns on demand."""
        p = self.atom_count
        has_many = signal_count >= FEW_SIGNALS and signal_count >= p // ATOMS_PER_SIGNAL
        return self.is_gram or (
            (self.is_reused or has_many or is_iterative)
            and p * p * self.dtype.itemsize <= LARGEST_GRAM_BYTES
        )

    def prepared(self, lambda2: float, with_gram: bool, has_mask: bool, threads: int) -> Prepared:
        """Return the form that the kernels read. It is built on first use."""
        variant = kernels(self.dtype)
        key = variant, lambda2, has_mask
        found: Prepared | None = self.cache.get(key)
        if found is not None and found.serves(with_gram):
            return found
        arguments = self.matrix, self.is_gram, lambda2, with_gram, self.is_reused, has_mask, threads
        if not self.is_reused:
            return self.remember(key, variant.PreparedDictionary(*arguments))
        with SerialBlas():  # a call on a few signals does not hold it
            return self.remember(key, variant.PreparedDictionary(*arguments))


class Dictionary:
    """A dictionary that is prepared once, for use in many calls.

    Every function accepts it in place of D. The coders then keep the scales of the atoms and their
    Gram matrix from one call to the next, which makes calls on a few signals much faster. It cannot
    be changed, it can be shared between threads, and it can be pickled.

    The Gram matrix is built at the first call, if it takes at most 1 GiB. Each value of `lambda2`
    needs its own preparation, and so do masks. The last three preparations are kept.

    Parameters
    ----------
    D : array of shape (m, p)
        The atoms, one per column, of any norm. They are copied, so later changes to `D` have no
        effect. A CuPy array or a CUDA tensor is copied to the host.

    Attributes
    ----------
    atoms : array of shape (m, p)
        The read-only copy of D.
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
        given = checks.matrix("D", on_host(D))
        atoms = np.array(checks.finite_atoms("D", given, len(given)), order="F")
        checks.require(len(atoms), "D must have at least one row")
        atoms.flags.writeable = False
        self._atoms = atoms
        self._forms: dict[DType, DenseDictionary] = {}

    @property
    def atoms(self) -> Array:
        """The atoms, as a read-only array."""
        return self._atoms.view()

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of an atom, and the number of atoms."""
        return self._atoms.shape

    @property
    def dtype(self) -> DType:
        """The type of the atoms."""
        return self._atoms.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._atoms, dtype) if copy else np.asarray(self.atoms, dtype)

    def __matmul__(self, codes: Any) -> Any:
        return self._atoms @ codes

    def __reduce__(self) -> tuple[Any, ...]:
        return Dictionary, (self._atoms,)

    def __repr__(self) -> str:
        return f"<Dictionary of {self.shape[1]} atoms of length {self.shape[0]}, {self.dtype}>"


def for_solvers(D: object, atoms: Array, dtype: DType) -> DenseDictionary:
    """Return the form in `dtype` of the user's D, whose checked matrix is `atoms`."""
    if not isinstance(D, Dictionary):
        return DenseDictionary(np.asfortranarray(atoms, dtype))
    if (form := D._forms.get(dtype)) is None:
        form = DenseDictionary(np.asfortranarray(atoms, dtype), is_reused=True)
        form = D._forms.setdefault(dtype, form)
    return form
