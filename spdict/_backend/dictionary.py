"""Dictionaries that keep what the solvers derive from their atoms."""

from __future__ import annotations

from typing import Any

import numpy as np

from spdict._base import checks
from spdict._base.types import Array, DType, MatrixLike


class DenseDictionary:
    """Atoms in one precision, as the solvers take them. The matrix is neither copied nor checked.

    `matrix` is column-major. With `is_gram`, it is the Gram matrix, and stands in for the atoms.
    `is_reused` says that many calls will use this object, so that its Gram matrix is worth building
    however few signals each call has.
    """

    def __init__(self, matrix: Array, *, is_gram: bool = False, is_reused: bool = False) -> None:
        self.matrix = matrix
        self.is_gram = is_gram
        self.is_reused = is_reused
        self.dtype: DType = matrix.dtype
        self.atom_count: int = matrix.shape[1]

    def astype(self, dtype: DType) -> DenseDictionary:
        if dtype == self.dtype:
            return self
        matrix = np.asfortranarray(self.matrix, dtype)
        return DenseDictionary(matrix, is_gram=self.is_gram, is_reused=self.is_reused)


class Dictionary:
    """A dictionary that is prepared once, for use in many calls.

    Every function accepts it in place of D. The coders then keep the scales of the atoms and their
    Gram matrix from one call to the next, which makes calls on a few signals much faster. It cannot
    be changed, it can be shared between threads, and it can be pickled.

    Parameters
    ----------
    D : array of shape (m, p)
        The atoms, one per column, of any norm. They are copied.

    Attributes
    ----------
    atoms : array of shape (m, p)
        The read-only copy of D.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> D = spdict.Dictionary(np.eye(3))
    >>> A = spdict.omp([3.0, 2.0, 1.0], D, L=2)
    >>> (D @ A).ravel()
    array([3., 2., 0.])
    """

    def __init__(self, D: MatrixLike) -> None:
        given = checks.matrix("D", D)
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
