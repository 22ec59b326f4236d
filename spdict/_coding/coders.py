"""One class for each coding problem. The public functions and the learners all code through them.

A coder holds the checked options of its problem, and is immutable. Whoever calls `encode` holds
SerialBlas.
"""

from __future__ import annotations

import math
from typing import Protocol, Self, cast

import numpy as np

from spdict._backend import cpu, precise_gram
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs, Result
from spdict._backend.dictionary import SolverDictionary, SparseDictionary
from spdict._backend.kronecker import SeparableDictionary
from spdict._backend.ridge import ridge_codes
from spdict._base import checks
from spdict._base.columns import is_sparse, observed_fraction
from spdict._base.columns import norms as column_norms
from spdict._base.constants.coding import FEW_SIGNALS, LassoMode, Rule
from spdict._base.types import Array, DType, Signals
from spdict._coding import routes, scan_costs, scanning, separable
from spdict._kernels.coding.interface import (
    LassoOptions,
    OmpOptions,
    PerSignal,
    RowLassoOptions,
    SompOptions,
    for_columns,
)

MODES = tuple(LassoMode)  # indexing this is faster than calling the enum
RULES = {"forward": Rule.FORWARD_SELECTION, "classical": Rule.CLASSICAL_OMP}
HARMLESS_PEAK = 1e3  # a signal this much larger than the others leaves them 4 digits of float32


class Coder(Protocol):
    """What a learner needs of a problem that is solved for each signal on its own."""

    @property
    def l1_penalty(self) -> PerSignal | None:
        """The weight of the l1 norm, if the objective is the error plus that penalty."""

    @property
    def minimises_error(self) -> bool:
        """Whether the objective is the error alone, so that a refit of the codes can only help."""

    def encode(
        self, X: Signals, dictionary: SolverDictionary, threads: int, *, mask: Signals | None = None
    ) -> Result:
        """Return the codes. With a mask, the coder should come from `under_mask`."""

    def objective(self, codes: Codes, squared_errors: Array) -> Array:
        """Return the value of the objective for each signal, without any ridge term."""

    def mean_objective(self, codes: Codes, squared_errors: Array) -> float:
        """Return the mean of the whole objective."""

    def of_columns(self, columns: slice | Array) -> Self:
        """Return the coder for some of the signals."""

    def under_mask(self, mask: Signals) -> Self:
        """Scale the penalty or the error bound by the observed fraction of each signal."""

    def for_scaled_signals(self, factors: Array) -> Self:
        """Return the coder under which the codes scale by the same factors as the signals."""


def _rounded(result: Result, dtype: DType, dense: Array | None) -> Result:
    """Convert float64 codes to the type of the call."""
    with np.errstate(over="ignore"):
        codes = result.codes.astype(dtype)
    checks.require(
        np.isfinite(codes.values).all(), "a code is too large for its type: rescale X or D"
    )
    if dense is not None:
        dense[codes.rows, codes.columns] = codes.values
    return result._replace(codes=codes)


def _needs_dense_signals(coder: Lasso, inputs: Inputs, dictionary: SolverDictionary) -> bool:
    """Whether a method outside the kernels may be faster, even though it reads all the zeros."""
    (m, n), p = inputs.signals.shape, dictionary.atom_count
    if coder.is_ridge_regression:  # per signal, LARS costs p**3 and the closed form costs m * p
        return bool(p * p > m)
    has_sparse_atoms = isinstance(dictionary, SparseDictionary)
    return not dictionary.uses_gram(n, False) and (n < FEW_SIGNALS or not has_sparse_atoms)


def _needs_dense_mask(coder: Lasso | Omp, inputs: Inputs, dictionary: SolverDictionary) -> bool:
    """The kernels read a sparse mask only with dense atoms, and LARS is slow on long codes."""
    if type(dictionary) is not SolverDictionary:
        return True
    may_be_long = dictionary.atom_count**2 > inputs.signals.shape[0]
    return (
        may_be_long and isinstance(coder, Lasso) and bool(routes.choose(inputs, dictionary, coder))
    )


def _precise_gram(
    coder: Lasso, inputs: Inputs, dictionary: SolverDictionary
) -> SolverDictionary | None:
    """Return a float64 Gram matrix if these sparse signals gain from it."""
    has_ties = dictionary.dtype == np.float32 and not np.all(coder.lambda1) and inputs.mask is None
    has_dense_atoms = not (dictionary.is_gram or isinstance(dictionary, SparseDictionary))
    if (
        has_ties
        and has_dense_atoms
        and max(dictionary.atom_count, FEW_SIGNALS) <= min(inputs.signals.shape)
    ):
        return precise_gram.well_conditioned(dictionary.matrix)
    return None


def _solve_sparse(
    coder: Lasso | Omp,
    inputs: Inputs,
    dictionary: SolverDictionary,
    threads: int,
    dense: Array | None,
) -> Result:
    """Code sparse signals. A solver outside the kernels gets one dense block at a time."""
    m, n = inputs.signals.shape
    if is_sparse(inputs.mask):
        is_dense, gram = _needs_dense_mask(coder, inputs, dictionary), None
    elif isinstance(coder, Lasso):
        is_dense = _needs_dense_signals(coder, inputs, dictionary)
        gram = None if is_dense else _precise_gram(coder, inputs, dictionary)
    else:
        is_dense, gram = scan_costs.scanned_pursuit(inputs, dictionary, coder) is not None, None
    if not is_dense and gram is None:
        return cpu.encode(inputs, dictionary, coder, threads, dense)
    results = []
    for block in checks.column_blocks((m if is_dense else dictionary.atom_count, n)):
        part = inputs.of_columns(block, keeps_sparse=not is_dense)._replace(
            first_column=block.start
        )
        options, out = coder.of_columns(block), None if dense is None else dense[:, block]
        if gram is None:
            results.append(options.solve(part, dictionary, threads, out))
        else:
            lasso = cast(Lasso, options)
            precise = precise_gram.encode(part, dictionary.matrix, gram, lasso, threads)
            results.append(_rounded(precise, dictionary.dtype, out))
    codes, *counts = zip(*results, strict=True)
    return Result(Codes.side_by_side(codes), *map(sum, counts))


class Lasso(LassoOptions):
    """The lasso and the elastic net, with a penalty or with a bound."""

    __slots__ = ()

    @classmethod
    def checked(
        cls, count: int, lambda1: object, lambda2: object, mode: object, pos: object, L: object = -1
    ) -> Self:
        """Check the public options of a call on `count` signals."""
        if lambda1 is None:  # checked before L, which takes a penalty that is given by position
            raise ValueError("lambda1 is required: give it by keyword, as in lambda1=0.1")
        most_atoms = checks.optional_count("L", checks.unless_infinite(L), least=0)
        known_mode = MODES[checks.integer("mode", mode, 0, len(MODES) - 1)]
        return cls(
            checks.per_signal("lambda1", lambda1, count),
            checks.number("lambda2", lambda2),
            known_mode,
            checks.flag("pos", pos),
            math.inf if most_atoms is None else most_atoms,
        )

    @property
    def l1_penalty(self) -> PerSignal | None:
        return self.lambda1 if self.mode == LassoMode.PENALTY else None

    @property
    def minimises_error(self) -> bool:
        return False

    def solve(
        self,
        inputs: Inputs,
        dictionary: SolverDictionary,
        threads: int,
        dense: Array | None = None,
        factors: Array | None = None,
    ) -> Result:
        """Code any inputs. `dense` and `factors` are outputs, as in `CodingKernels.encode`."""
        if is_sparse(inputs.mask):
            return _solve_sparse(self, inputs, dictionary, threads, dense)
        if isinstance(dictionary, SeparableDictionary) and factors is None:
            dictionary = separable.for_lasso(inputs, dictionary, self, threads)
        if isinstance(dictionary, SeparableDictionary) or factors is not None:
            return cpu.encode(inputs, dictionary, self, threads, dense, factors)
        if not isinstance(inputs.signals, np.ndarray):
            return _solve_sparse(self, inputs, dictionary, threads, dense)
        if dictionary.is_gram:
            return cpu.encode(inputs, dictionary, self, threads, dense)
        has_closed_form = self.is_ridge_regression and inputs.mask is None
        if not has_closed_form or isinstance(dictionary, SparseDictionary):
            return scanning.solve_lasso(inputs, dictionary, self, threads, dense)
        codes = ridge_codes(inputs.signals, dictionary, self.lambda2, dense)
        if codes is not None:
            return Result(codes)
        result = cpu.encode(inputs, dictionary, self, threads, dense)
        return result._replace(fallbacks=inputs.signals.shape[1])

    def encode(
        self, X: Signals, dictionary: SolverDictionary, threads: int, *, mask: Signals | None = None
    ) -> Result:
        return self.solve(Inputs(X, mask), dictionary, threads)

    def objective(self, codes: Codes, squared_errors: Array) -> Array:
        if self.mode == LassoMode.ERROR_BOUND:
            return codes.l1_norms()
        penalty = self.l1_penalty
        return squared_errors / 2 + (0 if penalty is None else penalty * codes.l1_norms())

    def mean_objective(self, codes: Codes, squared_errors: Array) -> float:
        mean = self.objective(codes, squared_errors).mean()
        if self.mode == LassoMode.PENALTY:
            mean += self.lambda2 / 2 * float(codes.values @ codes.values) / codes.width
        return float(mean)

    def of_columns(self, columns: slice | Array) -> Self:
        return for_columns(self, columns)

    def under_mask(self, mask: Signals) -> Self:
        if self.mode == LassoMode.L1_BOUND:
            return self
        return self._replace(lambda1=self.lambda1 * observed_fraction(mask))

    def for_scaled_signals(self, factors: Array) -> Self:
        power = 2 if self.mode == LassoMode.ERROR_BOUND else 1
        return self._replace(lambda1=self.lambda1 * factors**power)


def require_whole_atom(L: object) -> None:
    """A limit between 0 and 1 would give empty codes. It is a tolerance in the place of L."""
    if isinstance(L, float) and 0 < L < 1:
        raise ValueError(
            f"L counts atoms, so it cannot be {L:g}. Give a bound on the error by keyword, as eps="
        )


class Omp(OmpOptions):
    """Greedy coding, up to a number of atoms, an error or a price per atom."""

    __slots__ = ()

    @classmethod
    def checked(
        cls,
        count: int,
        L: object,
        eps: object,
        lambda1: object,
        rule: object,
        pos: object = False,
        approximate: object = False,
    ) -> Self:
        """Check the public options of a call on `count` signals."""
        if L is None and eps is None and lambda1 is None:
            raise ValueError("give at least one of L, eps and lambda1")
        L = checks.unless_infinite(L)
        most_atoms = math.inf if L is None else checks.per_signal("L", L, count)
        require_whole_atom(most_atoms)
        return cls(
            most_atoms,
            0.0 if eps is None else checks.per_signal("eps", eps, count),
            0.0 if lambda1 is None else checks.per_signal("lambda1", lambda1, count),
            RULES[checks.choice("rule", rule, RULES)],
            checks.flag("pos", pos),
            checks.flag("approximate", approximate),
        )

    @property
    def l1_penalty(self) -> None:
        return None

    @property
    def minimises_error(self) -> bool:
        return not (np.any(self.max_error) or np.any(self.lambda1))

    def solve(
        self, inputs: Inputs, dictionary: SolverDictionary, threads: int, dense: Array | None = None
    ) -> Result:
        if not isinstance(inputs.signals, np.ndarray):
            return _solve_sparse(self, inputs, dictionary, threads, dense)
        return scanning.solve_pursuit(inputs, dictionary, self, threads, dense)

    def encode(
        self,
        X: Signals,
        dictionary: SolverDictionary,
        threads: int,
        *,
        mask: Signals | None = None,
        start: Codes | None = None,
    ) -> Result:
        """Return the codes. The approximate pursuit can `start` from the atoms of earlier codes.

        It then builds no Gram matrix, even if the earlier codes are empty. With a mask, or with
        sparse signals or atoms, the pursuit is exact and starts afresh.
        """
        if start is None or not isinstance(X, np.ndarray):
            return self.solve(Inputs(X, mask), dictionary, threads)
        checks.require(self.approximate, "only the approximate pursuit can start from codes")
        fits = (start.height, start.width) == (dictionary.atom_count, X.shape[1])
        checks.require(fits, "the codes to start from must have the shape of the result")
        return scanning.solve_pursuit(Inputs(X, mask), dictionary, self, threads, None, start)

    def objective(self, codes: Codes, squared_errors: Array) -> Array:
        if np.any(self.lambda1):
            return squared_errors / 2 + self.lambda1 * codes.sizes
        return codes.sizes.astype(float) if np.any(self.max_error) else squared_errors / 2

    def mean_objective(self, codes: Codes, squared_errors: Array) -> float:
        return float(self.objective(codes, squared_errors).mean())

    def of_columns(self, columns: slice | Array) -> Self:
        return for_columns(self, columns)

    def under_mask(self, mask: Signals) -> Self:
        return self._replace(max_error=self.max_error * observed_fraction(mask))

    def for_scaled_signals(self, factors: Array) -> Self:
        return self._replace(
            lambda1=self.lambda1 * factors**2, max_error=self.max_error * factors**2
        )


def _has_huge_signal(signals: Signals) -> bool:
    with np.errstate(all="ignore"):
        if isinstance(signals, np.ndarray):
            energies = np.einsum("ij,ij->j", signals, signals, dtype=np.float32, casting="unsafe")
        else:
            energies = column_norms(signals) ** 2
    norms = np.sqrt(np.sort(energies[energies > 0]))
    return len(norms) > 1 and bool(norms[-1] / HARMLESS_PEAK >= norms[(len(norms) - 1) // 2])


def _solve_groups(
    options: Somp | RowLasso,
    inputs: Inputs,
    dictionary: SolverDictionary,
    threads: int,
    dense: Array | None,
) -> Result:
    if dictionary.dtype != np.float32 or not _has_huge_signal(inputs.signals):
        return cpu.encode(inputs, dictionary, options, threads, dense)
    # The signals of a group are coupled, so the rounding of a huge one would reach the others.
    result = cpu.encode(inputs, dictionary.astype(checks.FLOAT64), options, threads)
    return _rounded(result, dictionary.dtype, dense)


class Somp(SompOptions):
    """Greedy coding with one support for each group of signals."""

    __slots__ = ()

    def encode(self, X: Signals, dictionary: SolverDictionary, threads: int) -> Result:
        return _solve_groups(self, Inputs(X), dictionary, threads, None)


class RowLasso(RowLassoOptions):
    """The group lasso on the rows of the codes of each group of signals."""

    __slots__ = ()

    def encode(
        self, X: Signals, dictionary: SolverDictionary, threads: int, *, start: Array, dense: Array
    ) -> Result:
        return _solve_groups(self, Inputs(X, start=start), dictionary, threads, dense)
