"""A public call of a coder: its matrices checked against each other, and its result."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np

from spdict._backend import cpu
from spdict._backend.cpu import Inputs
from spdict._backend.dictionary import (
    Dictionary,
    SolverDictionary,
    for_solvers,
    known_form,
    stored_atoms,
)
from spdict._backend.kronecker import Kronecker, solver_form
from spdict._backend.threads import SerialBlas
from spdict._base import checks
from spdict._base.columns import cheapest_form, is_sparse, observed_entries
from spdict._base.constants.coding import FEW_SIGNALS
from spdict._base.types import Array, CscMatrix
from spdict._coding.coders import Lasso, Omp
from spdict._coding.gram import LazyGram, gram_dictionary

# A path is padded to the width that it has in SPAMS, unless it would then have more entries.
LARGEST_PADDED_PATH = 2**24


class Call(NamedTuple):
    inputs: Inputs
    dictionary: SolverDictionary

    @property
    def signal_count(self) -> int:
        return int(self.inputs.signals.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the codes."""
        return self.dictionary.atom_count, self.signal_count

    def codes(self, coder: Lasso | Omp, threads: int, dense: bool) -> CscMatrix | Array:
        inputs, dictionary = self
        if inputs.mask is not None:
            coder = coder.under_mask(inputs.mask)
        if isinstance(dictionary, LazyGram):
            codes = dictionary.checked(lambda: coder.solve(inputs, dictionary, 1)).codes.to_csc()
            return codes.toarray(order="F") if dense else codes
        out = np.zeros(self.shape, dictionary.dtype, order="F") if dense else None
        is_ridge = isinstance(coder, Lasso) and coder.is_ridge_regression
        if self.signal_count < FEW_SIGNALS and inputs.mask is None and not is_ridge:
            result = coder.solve(inputs, dictionary, threads, out)  # BLAS has no part in this
        else:
            with SerialBlas():
                result = coder.solve(inputs, dictionary, threads, out)
        return result.codes.to_csc() if out is None else out

    def path(self, coder: Lasso | Omp, usual_width: int, width: int | None = None) -> Array:
        """Return a column for each point of the first signal's path, padded with zero columns."""
        checks.require(self.signal_count, "return_reg_path needs a signal, and X has none")
        inputs, coder = self.inputs.of_columns(slice(0, 1)), coder.of_columns(slice(0, 1))
        if inputs.mask is not None:
            coder = coder.under_mask(inputs.mask)
        with SerialBlas():
            result = cpu.encode(inputs, self.dictionary, coder, 1, tracing=True)
        if width is None:
            is_small = usual_width * self.dictionary.atom_count <= LARGEST_PADDED_PATH
            width = usual_width if is_small else 0
        stacked, width = result.codes, max(result.path_points, width)
        path = np.zeros((stacked.height, width), stacked.values.dtype, order="F")
        path.ravel(order="F")[stacked.rows] = stacked.values
        return path


def with_atoms(X: object, D: object) -> Call:
    signals = checks.signals("X", X)
    if isinstance(D, Kronecker):
        checks.fitting_atoms("D", cast(Any, D), signals.shape[0], "X", signals.shape[1])
        return Call(Inputs(signals), solver_form(D, checks.precision(signals, *D.factors)))
    if isinstance(D, Dictionary) and (known := known_form(D, signals)):
        return Call(Inputs(signals), known)
    atoms = checks.matrix("D", D) if type(D) is np.ndarray else stored_atoms(D)
    checks.fitting_atoms("D", atoms, signals.shape[0], "X", signals.shape[1])
    return Call(Inputs(signals), for_solvers(D, atoms, checks.precision(signals, atoms)))


def with_mask(X: object, D: object, B: object) -> Call:
    (signals, *_), dictionary = with_atoms(X, D)
    mask = cheapest_form(checks.sparse_mask("B", B, signals.shape))
    if is_sparse(mask):
        signals, mask = observed_entries(signals, mask, dictionary.dtype)
    return Call(Inputs(signals, mask), dictionary)


def in_common_precision(call: Call, D: object, other: Array) -> SolverDictionary:
    """Return the dictionary in float64 if `other`, one more matrix of the call, needs that."""
    atoms = call.dictionary.matrix
    dtype = checks.precision(atoms, other)
    return solver_form(D, dtype) if isinstance(D, Kronecker) else for_solvers(D, atoms, dtype)


def with_gram(X: object, Q: object, q: object) -> Call:
    """If X is None, signals with the smallest norms that q allows take its place."""
    signals = None if X is None else checks.signals("X", X)
    gram = checks.matrix("Q", Q)
    p = gram.shape[0]
    checks.require(p > 0 and gram.shape == (p, p), f"Q must be square, not of shape {gram.shape}")
    count = (checks.matrix("q", q) if signals is None else signals).shape[1]
    correlations = checks.shaped("q", q, (p, count), "like D.T @ X")
    dictionary = gram_dictionary(gram, checks.precision(signals, gram, correlations), count)
    checks.finite("q", correlations)
    if signals is None:
        norms = np.sqrt(dictionary.matrix.diagonal())[:, None]
        signals = (abs(correlations) / np.where(norms > 0, norms, np.inf)).max(axis=0)[None]
    return Call(Inputs(signals, correlations=correlations), dictionary)
