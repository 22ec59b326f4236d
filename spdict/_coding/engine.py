"""The way to the chunk driver, for arguments that have been checked."""

from __future__ import annotations

import enum
import math
import warnings
from typing import NamedTuple

import numpy as np

from spdict import _checks
from spdict._coding.codes import Codes
from spdict._coding.ridge import ridge_codes
from spdict._kernels import kernels
from spdict._threads import SerialBlas
from spdict._types import Array, CscMatrix, DType, Signals

NO_LIMIT = 2**62
FEW_SIGNALS = 4
HARMLESS_PEAK = 1e3  # a signal this much larger than the others leaves them 4 digits of float32


class Method(enum.IntEnum):
    L1_BOUND = 0
    ERROR_BOUND = 1
    PENALTY = 2
    FORWARD_SELECTION = 3
    CLASSICAL_OMP = 4
    JOINT_SELECTION = 5
    ROW_ERROR_BOUND = 6
    ROW_PENALTY = 7


class Goal(NamedTuple):
    """The problem to solve for each signal. An array holds one float64 a signal."""

    method: Method
    lambda1: float | Array = 0.0
    lambda2: float = 0.0
    max_error: float | Array = 0.0
    max_atoms: float | Array = math.inf
    max_segments: int = NO_LIMIT
    positive: bool = False
    refit: bool = False
    max_iterations: int = 0  # of block descent, as is the tolerance
    tolerance: float = 0.0

    @property
    def follows_whole_path(self) -> bool:
        """For the lasso: no limit ends the homotopy early."""
        return (self.max_atoms, self.max_segments) == (math.inf, NO_LIMIT)

    def of_columns(self, columns: slice | Array) -> Goal:
        return Goal(*(v[columns] if isinstance(v, np.ndarray) else v for v in self))  # type: ignore[arg-type]

    def under_mask(self, mask: Array) -> Goal:
        """Scale the penalty or the error bound by the share of each signal that is observed."""
        share = np.count_nonzero(mask, axis=0) / mask.shape[0]
        if self.method in (Method.ERROR_BOUND, Method.PENALTY):
            return self._replace(lambda1=self.lambda1 * share)
        return self._replace(max_error=self.max_error * share)


class Inputs(NamedTuple):
    """The atoms, or else `gram` and `correlations`. The first two are column-major floats."""

    signals: Signals
    atoms: Array | None
    gram: Array | None = None
    correlations: Array | None = None
    mask: Array | None = None
    weights: Array | None = None
    start: Array | None = None

    @property
    def basis(self) -> Array:
        return self.gram if self.atoms is None else self.atoms  # type: ignore[return-value]

    def of_columns(self, columns: slice | Array) -> Inputs:
        rest = (None if part is None else part[:, columns] for part in self[3:])
        return Inputs(dense_columns(self.signals, columns), self.atoms, self.gram, *rest)

    def astype(self, dtype: DType) -> Inputs:
        basis = np.asfortranarray(self.basis, dtype)
        return self._replace(gram=basis) if self.atoms is None else self._replace(atoms=basis)


def dense_columns(signals: Signals, columns: slice | Array) -> Array:
    if isinstance(signals, np.ndarray):
        if signals.flags.f_contiguous and not isinstance(columns, slice):
            return signals.T.take(columns, axis=0).T  # a faster copy than indexing makes
        return signals[:, columns]
    return signals[:, columns].toarray(order="F")  # type: ignore[index,no-any-return]


def _run(
    inputs: Inputs,
    goal: Goal,
    threads: int,
    dense: Array | None = None,
    factors: Array | None = None,
    tracing: bool = False,
    groups: Array | None = None,
) -> tuple[Codes, int]:
    basis = inputs.basis
    values, rows, starts, points, unconverged = kernels(basis.dtype).encode(
        inputs.signals,  # type: ignore[arg-type]
        inputs.atoms,
        goal,
        threads,
        mask=inputs.mask,
        weights=inputs.weights,
        gram=inputs.gram,
        correlations=inputs.correlations,
        groups=groups,
        start=inputs.start,
        dense=dense,
        factors=factors,
        tracing=tracing,
    )
    if unconverged:
        warnings.warn(
            f"{unconverged} groups did not reach tol within itermax: raise it",
            RuntimeWarning,
            stacklevel=4,
        )
    return Codes(values, rows, starts, basis.shape[1]), points


def _is_ridge_regression(inputs: Inputs, goal: Goal) -> bool:
    """Then every atom is active, and the homotopy would be a long way round."""
    return (
        goal.lambda2 > 0
        and goal.method == Method.PENALTY
        and not (
            np.any(goal.lambda1) or goal.positive or inputs.atoms is None or inputs.mask is not None
        )
        and goal.follows_whole_path
    )


def encode(
    inputs: Inputs,
    goal: Goal,
    threads: int,
    dense: Array | None = None,
    factors: Array | None = None,
) -> Codes:
    """The caller holds SerialBlas. `dense` and `factors` are outputs, as in Kernels.encode."""
    if isinstance(inputs.signals, np.ndarray):
        if factors is None and _is_ridge_regression(inputs, goal):
            codes = ridge_codes(inputs.signals, inputs.basis, goal.lambda2, dense)
            if codes is not None:  # or else the homotopy finds them, or raises
                return codes
        return _run(inputs, goal, threads, dense, factors)[0]
    return Codes.side_by_side(
        [
            encode(
                inputs.of_columns(block),
                goal.of_columns(block),
                threads,
                None if dense is None else dense[:, block],
            )
            for block in _checks.column_blocks(inputs.signals.shape)
        ]
    )


def squared_errors(inputs: Inputs, codes: Codes, threads: int) -> Array:
    """For signals that are dense."""
    atoms = inputs.basis
    return kernels(atoms.dtype).squared_errors(inputs.signals, inputs.mask, atoms, codes, threads)  # type: ignore[arg-type]


def costs(goal: Goal, codes: Codes, errors: Array) -> Array:
    """For each signal, the value of what `goal` minimises, less any ridge term."""
    result: Array = errors / 2
    if goal.method == Method.ERROR_BOUND:
        result = codes.l1_norms()
    elif goal.method == Method.PENALTY:
        result += goal.lambda1 * codes.l1_norms()
    elif goal.method != Method.L1_BOUND and np.any(goal.lambda1):
        result += goal.lambda1 * codes.sizes
    elif np.any(goal.max_error):
        result = codes.sizes.astype(float)
    return result


def solve(inputs: Inputs, goal: Goal, threads: int, dense: bool) -> CscMatrix | Array:
    """The codes, as the public functions return them."""
    if inputs.mask is not None:
        goal = goal.under_mask(inputs.mask)
    count, basis = inputs.signals.shape[1], inputs.basis
    out = np.zeros((basis.shape[1], count), basis.dtype, order="F") if dense else None
    if count < FEW_SIGNALS and inputs.mask is None and not _is_ridge_regression(inputs, goal):
        codes = encode(inputs, goal, threads, out)  # BLAS has no part, and is slow to limit
    else:
        with SerialBlas():
            codes = encode(inputs, goal, threads, out)
    return codes.to_csc() if out is None else out


def _has_huge_signal(signals: Array) -> bool:
    with np.errstate(all="ignore"):
        energies = np.einsum("ij,ij->j", signals, signals, dtype=np.float32, casting="unsafe")
    norms = np.sqrt(np.sort(energies[energies > 0]))
    return len(norms) > 1 and bool(norms[-1] / HARMLESS_PEAK >= norms[(len(norms) - 1) // 2])


def solve_groups(
    inputs: Inputs, goal: Goal, groups: Array, threads: int, dense: Array | None = None
) -> Codes:
    """`groups` has the first column of each, then n. The goal's arrays have an entry a group."""
    whole = inputs.of_columns(slice(None))
    dtype = whole.basis.dtype
    with SerialBlas():
        if dtype != np.float32 or not _has_huge_signal(np.asarray(whole.signals)):
            return _run(whole, goal, threads, dense, groups=groups)[0]
        # The signals of a group are coupled, so the rounding of a huge one would reach the others.
        codes = _run(whole.astype(_checks.FLOAT64), goal, threads, groups=groups)[0]
    with np.errstate(over="ignore"):
        codes = codes.with_values(codes.values.astype(dtype))
    _checks.require(
        np.isfinite(codes.values).all(), "a code is too large for its type: rescale X or D"
    )
    if dense is not None:
        dense[codes.rows, codes.columns] = codes.values
    return codes


def path_of_first_signal(inputs: Inputs, goal: Goal, least_width: int) -> Array:
    """A column for each point of the path, then zeros up to `least_width` columns."""
    _checks.require(inputs.signals.shape[1], "return_reg_path needs a signal, and X has none")
    first = slice(0, 1)
    inputs, goal = inputs.of_columns(first), goal.of_columns(first)
    if inputs.mask is not None:
        goal = goal.under_mask(inputs.mask)
    with SerialBlas():
        stacked, points = _run(inputs, goal, 1, tracing=True)
    path = np.zeros((stacked.height, max(points, least_width)), stacked.values.dtype, order="F")
    path.ravel(order="F")[stacked.rows] = stacked.values
    return path
