"""A Gram matrix that the user gives in place of the atoms, and its checks."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from spdict._backend.cpu import Result
from spdict._backend.dictionary import ATOMS_PER_SIGNAL, SolverDictionary
from spdict._base import checks
from spdict._base.constants.coding import FEW_SIGNALS
from spdict._base.types import Array, DType
from spdict._kernels.coding.interface import Prepared

SYMMETRY_EPSILONS = 100  # The two halves of Q may come from sums in different orders.
LARGEST_COSINE = 1.001  # of the angle between two atoms; the excess allows for a rounded Q
ENTRIES_AT_ONCE = 2**15  # The temporary arrays of a check stay in the cache,
COLUMNS_AT_ONCE = 16  # but each read of a row uses whole cache lines.
SMALL_GRAM = 128  # Up to this many atoms, checking all of Q costs as little as checking a part.


def _check_columns(gram: Array, atoms: Array | None = None) -> None:
    """Check these columns, or all of them, against their rows and against the diagonal."""
    p, norms = len(gram), np.sqrt(gram.diagonal())
    slack = norms * (SYMMETRY_EPSILONS * np.finfo(gram.dtype).eps)
    step = max(ENTRIES_AT_ONCE // p, COLUMNS_AT_ONCE)
    for first in range(0, p if atoms is None else len(atoms), step):
        block = slice(first, first + step)
        chosen, rest = (block, slice(first, p)) if atoms is None else (atoms[block], slice(p))
        columns, rows = gram.T[chosen, rest], gram.T[rest, chosen].T
        with np.errstate(all="ignore"):
            is_symmetric = np.all(abs(columns - rows) <= norms[chosen, None] * slack[rest])
            is_bounded = np.all(abs(columns) <= LARGEST_COSINE * norms[chosen, None] * norms[rest])
        if not (is_symmetric and is_bounded):
            checks.finite("Q", gram)
            checks.require(is_symmetric, "Q is not symmetric")
            raise ValueError("Q is not positive semi-definite")


class LazyGram(SolverDictionary):
    """A large Gram matrix for a few signals. Reading all of it would cost more than coding them.

    The kernels copy each column when they first need it, so they must run on one thread. A code
    depends only on the columns of its own atoms, and these are checked afterwards.
    """

    def prepared(
        self,
        lambda2: float,
        with_gram: bool,
        has_mask: bool,
        threads: int,
        non_zeros: int | None = None,
    ) -> Prepared:
        return super().prepared(lambda2, False, has_mask, threads)

    def checked(self, solve: Callable[[], Result]) -> Result:
        try:
            result = solve()
        except (ArithmeticError, ValueError):
            _check_columns(self.matrix)  # a faulty Q is the likely cause
            raise
        _check_columns(self.matrix, np.unique(result.codes.rows))
        return result


def gram_dictionary(gram: Array, dtype: DType, signal_count: int) -> SolverDictionary:
    """Return the dictionary for a square matrix."""
    p = len(gram)
    is_lazy = p > SMALL_GRAM and signal_count < max(FEW_SIGNALS, p // ATOMS_PER_SIGNAL)
    if not (gram.diagonal().min() >= 0 and gram.diagonal().max() < np.inf):
        checks.finite("Q", gram)
        raise ValueError("the diagonal of Q must be finite and non-negative")
    if is_lazy:  # Q equals its transpose, which saves a copy if it is row-major
        matrix = np.asfortranarray(gram.T if gram.flags.c_contiguous else gram, dtype)
        return LazyGram(matrix, is_gram=True)
    matrix = np.asfortranarray(gram, dtype)
    _check_columns(matrix)
    return SolverDictionary(matrix, is_gram=True)
