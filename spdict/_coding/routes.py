"""Choose the method for a call of the lasso, from its shapes and from the work done so far.

LARS is the general method. A few signals with a large dictionary are solved on working sets
(large_lasso.py), and dense elastic-net codes by guessing their signs (sign_guessing.py). Under a
bound, dense codes need several such solves (bounds.py). A signal that such a route does not solve
is left to LARS, and counted as a fallback. The unit of work is that of _proximal/design.py.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from spdict._backend import cpu
from spdict._backend.codes import Codes, as_sparse
from spdict._backend.cpu import Inputs, Result
from spdict._backend.dictionary import SolverDictionary, SparseDictionary
from spdict._backend.kronecker import SeparableDictionary
from spdict._backend.threads import SerialBlas, in_order
from spdict._base import checks
from spdict._base.checks import FLOAT64
from spdict._base.columns import dense_columns, with_entries
from spdict._base.constants.coding import FEW_SIGNALS, LassoMode
from spdict._base.types import Array, DType, Signals
from spdict._coding import bounds, large_lasso, sign_guessing
from spdict._coding.dual_newton import CACHED_WORK
from spdict._coding.elastic_net import SMALLEST_RIDGE, TINY, ElasticNets, Solver
from spdict._kernels.coding.interface import LassoOptions, for_columns
from spdict._proximal.design import BLAS_SPEEDUP, SPARSE_ENTRY_WORK, Design

# A working set pays if a pass over D costs this much, which is about the Python code of one round.
LARGE_DICTIONARY = 1_000_000
SERIAL_FACTOR = 4  # That code cannot run on several threads, as LARS does on several signals.
USUAL_ROUNDS = 5  # A working set needs about this many passes over D.
ATOM_WORK = 20  # Beside its products, a step of LARS or a round costs this for each atom.
# Below this value of n * p**3, LARS takes milliseconds even if the codes use every atom.
CUBIC_WORK = 1e8
WEAK_RIDGE = 0.15  # Below this ratio to the l1 term, the ridge term adds few atoms to a code.
GRAM_ENTRY_WORK = 40  # Beside its products, the Gram matrix costs this per entry, for new memory.
LARGEST_BREAK_EVEN = 0.7  # A route that pays only above this fraction of the atoms gains little.
SIGNALS_PER_PROBE = 100  # LARS measures the size of the codes on one signal in this many,
MOST_PROBES = 8  # and on at most this many signals.
SAMPLED_COLUMNS = 4  # These are enough to tell the scale of the signals or of the atoms.
SAFE_NORM = 1e60  # The routes do not rescale. Within this factor of 1, their products are in range.

# It solves a block of the signals. It returns their codes, and which of them are optimal.
Route: TypeAlias = Callable[[ElasticNets, slice], tuple[Codes, Array]]


def _pass_work(dictionary: SolverDictionary) -> int:
    if isinstance(dictionary, SparseDictionary):
        return int(SPARSE_ENTRY_WORK * dictionary.matrix.nnz + ATOM_WORK * dictionary.atom_count)
    return dictionary.matrix.size


def _has_safe_scale(norms: Array) -> Array:
    return np.asarray((norms == 0) | ((norms > 1 / SAFE_NORM) & (norms < SAFE_NORM)))


def _rounded(codes: Codes, dtype: DType) -> tuple[Codes, Array]:
    """Rounding keeps a code within the guarantee of its type, unless a value leaves its range."""
    sizes, limits, is_in_range = abs(codes.values), np.finfo(dtype), np.ones(codes.width, bool)
    outside = np.flatnonzero(~((limits.tiny <= sizes) & (sizes <= limits.max)))
    is_in_range[np.searchsorted(codes.starts, outside, "right") - 1] = False
    return codes.astype(dtype), is_in_range


class LassoCall(NamedTuple):
    """Each route returns None if it does not suit the call."""

    inputs: Inputs
    dictionary: SolverDictionary
    options: LassoOptions
    threads: int

    @property
    def signal_count(self) -> int:
        return int(self.inputs.signals.shape[1])

    def _solves_per_signal(self, shares_passes: bool) -> float:
        """Return the cost of a signal on a route, in solves with one penalty."""
        searches = self.options.mode != LassoMode.PENALTY and self.options.lambda2 > 0
        return bounds.USUAL_SOLVES if searches else 1

    def _surely_reach(self, chosen: Array, size: int) -> bool:
        """Whether a cheap estimate, which is usually too low, gives most codes `size` atoms.

        It takes the residual to be t * x, with the best t for the dual problem (dual_newton.py) on
        the `size` most correlated atoms. This is the usual answer if the ridge term is strong.
        """
        inputs, options = self.inputs, for_columns(self.options, chosen)
        if options.mode != LassoMode.PENALTY or not options.lambda2 or inputs.mask is not None:
            return False
        signals = dense_columns(inputs.signals, chosen)
        correlations = signals.T @ self.dictionary.matrix
        magnitudes = np.maximum(correlations, 0) if options.positive else abs(correlations)
        top = -np.partition(-magnitudes, size, axis=1)[:, : size + 1]
        energies = options.lambda2 * np.sum(signals**2, axis=0)
        t = (energies + options.lambda1 * top.sum(axis=1)) / (energies + np.sum(top**2, axis=1))
        return bool(2 * np.count_nonzero(t * top[:, -1] > options.lambda1) >= len(chosen))

    def _paths_reach(self, chosen: Array, size: int, has_gram: bool) -> bool:
        """Whether LARS finds that most of these codes have at least `size` atoms."""
        dictionary = self.dictionary
        if has_gram:  # These few signals use the Gram matrix that the whole call would need.
            dictionary.prepared(self.options.lambda2, True, False, self.threads)
            dictionary = type(dictionary)(dictionary.matrix, is_reused=True)
            dictionary.cache = self.dictionary.cache
        limited = for_columns(self.options, chosen)._replace(max_atoms=size)
        try:
            probe = cpu.encode(self.inputs.of_columns(chosen), dictionary, limited, self.threads)
        except (ValueError, ArithmeticError):  # LARS will report it, with the right column
            return False
        return bool(2 * np.count_nonzero(probe.codes.sizes >= size) >= len(chosen))

    def _beats_lars(self, work: Callable[[int], float]) -> bool:
        """Whether a route pays, if a code of a given size costs it this work.

        It does if at least half of a few signals reach the size at which LARS costs as much.
        """
        dictionary, n, p = self.dictionary, self.signal_count, self.dictionary.atom_count
        has_gram = self.inputs.mask is None and dictionary.uses_gram(n, False)
        column_work = 0 if has_gram else _pass_work(dictionary) / large_lasso.LARS_SPEEDUP

        def pays(size: int) -> bool:
            return work(size) < large_lasso.lars_work(p, size, column_work)

        if not pays(largest := int(LARGEST_BREAK_EVEN * p)):
            return False
        size = bisect.bisect(range(largest), False, key=pays)
        count = min(1 + n // SIGNALS_PER_PROBE, MOST_PROBES)
        chosen = np.arange(n // (2 * count), n, n // count)[:count]
        return self._surely_reach(chosen, size) or self._paths_reach(chosen, size, has_gram)

    def _first_pass(self) -> tuple[Design, Array, Array]:
        """Return D, the norms of its atoms, and their correlations with the first signal."""
        dictionary, p = self.dictionary, self.dictionary.atom_count
        if isinstance(dictionary, SparseDictionary):
            design = Design(Codes.of(dictionary.matrix).astype(FLOAT64), self.threads)
        else:
            design = Design(dictionary.matrix, self.threads)
        signal = np.array(self.inputs.of_columns(slice(1)).signals, float, order="F")
        ones, energies, correlations = np.ones(len(signal)), np.empty(p), np.empty((p, 1))
        count = min(1 + int(design.work / (CACHED_WORK * self.threads)), p)
        for block in np.array_split(np.arange(p, dtype=np.int64), count):
            correlations[block] = design.correlate(signal, block)
            energies[block] = design.energies(ones, block)
        if len(zeros := np.flatnonzero(energies == 0)):  # the squares of a tiny atom underflow
            probe = np.random.default_rng(0).standard_normal(signal.shape)
            energies[zeros[design.correlate(probe, zeros)[:, 0] != 0]] = TINY
        return design, np.sqrt(energies + self.options.lambda2), correlations

    def _run(self, route: Route, width: int, norms: Array) -> Result:
        """Give blocks of `width` signals to a route, and the signals on which it fails to LARS."""
        inputs, dictionary, options, threads = self
        checks.finite("X", inputs.signals)

        def solve_block(first: int) -> tuple[Codes, Array]:
            block = slice(first, first + width)
            with np.errstate(all="ignore"):  # each thread has its own setting
                problems = ElasticNets.of(inputs, options, norms, block)
                is_safe = _has_safe_scale(abs(problems.signals).max(axis=1))
                problems = problems._replace(signals=problems.signals * is_safe[:, None])
                codes, is_optimal = route(problems, block)
                codes, is_in_range = _rounded(codes, dictionary.dtype)
            return codes, is_optimal & is_in_range & is_safe.repeat(codes.width // len(is_safe))

        firsts = range(0, self.signal_count, width)
        blocks = in_order(solve_block, firsts, threads) if len(firsts) > 1 else [solve_block(0)]
        parts, are_optimal = zip(*blocks, strict=True)
        codes, failed = Codes.side_by_side(parts), np.flatnonzero(~np.concatenate(are_optimal))
        if not len(failed):
            return Result(codes)
        columns, rest = self._by_lars(failed)
        return Result(codes.with_columns(columns, rest.codes), rest.repairs, len(failed))

    def _by_lars(self, failed: Array) -> tuple[Array, Result]:
        """Solve at least these columns of the result. Return which ones, and their codes."""
        inputs, options = self.inputs.of_columns(failed), for_columns(self.options, failed)
        return failed, cpu.encode(inputs, self.dictionary, options, self.threads)

    def _working_sets_pay(self) -> bool:
        overhead = min(self.signal_count, SERIAL_FACTOR) * LARGE_DICTIONARY
        rounds = USUAL_ROUNDS * self._solves_per_signal(shares_passes=True)
        return self._beats_lars(lambda _: rounds * (_pass_work(self.dictionary) + overhead))

    def on_large_dictionary(self) -> Result | None:
        """The steps of LARS on sparse atoms are cheap, so it may be faster for a batch."""
        if isinstance(self.dictionary, SparseDictionary) and self.signal_count >= FEW_SIGNALS:
            return self.on_working_sets_if_dense()
        return self._on_working_sets()

    def on_working_sets_if_dense(self) -> Result | None:
        return self._on_working_sets() if self._working_sets_pay() else None

    def _on_working_set(
        self, design: Design, problem: ElasticNets, block: slice, correlations: Array | None
    ) -> tuple[Codes, Array]:
        options = for_columns(self.options, block)
        codes, is_optimal = large_lasso.solve(design, problem, options, correlations)
        return as_sparse(codes.T), is_optimal

    def _on_working_sets(self) -> Result | None:
        design, norms, first = self._first_pass()
        if not _has_safe_scale(norms).all():  # LARS rescales such atoms, or reports them
            return None
        design.threads = self.threads if self.signal_count == 1 else 1  # each takes other signals

        def route(problem: ElasticNets, block: slice) -> tuple[Codes, Array]:
            is_known = not block.start and problem.signals.any()  # an unsafe signal is now zero
            return self._on_working_set(design, problem, block, first if is_known else None)

        return self._run(route, 1, norms)

    def one_by_one_if_dense(self) -> Result | None:
        """Under a mask, each signal has a dictionary of its own, whose hidden rows are zero."""
        inputs, dictionary, options, threads = self
        if inputs.mask is None or not self._working_sets_pay():
            return None
        mask, matrix = inputs.mask, dictionary.matrix
        checks.finite("X", inputs.signals, mask)
        checks.finite("D", matrix)

        def solve_signal(i: int) -> Result:
            if isinstance(matrix, np.ndarray):
                atoms = np.multiply(matrix, mask[:, i, None], order="F")
            else:
                atoms = with_entries(matrix, matrix.data * mask[matrix.indices, i])
            own = slice(i, i + 1)
            signal = np.where(mask[:, own], dense_columns(inputs.signals, own), 0)
            unmasked = Inputs(signal, first_column=inputs.first_column + i)
            return solve(unmasked, type(dictionary)(atoms), for_columns(options, own), 1, None)

        codes, *counts = zip(
            *in_order(solve_signal, range(self.signal_count), threads), strict=True
        )
        return Result(Codes.side_by_side(codes), *map(sum, counts))

    def _guessing_pays(self, condition: float) -> bool:
        (m, p), n = self.dictionary.matrix.shape, self.signal_count
        solves = self._solves_per_signal(shares_passes=False)
        return condition <= sign_guessing.LARGEST_CONDITION and self._beats_lars(
            lambda size: solves * sign_guessing.work_per_signal(m, p, n, condition, size)
        )

    def _by_solver(
        self, solver: Solver, design: Design, problems: ElasticNets
    ) -> tuple[Codes, Array]:
        if self.options.mode == LassoMode.PENALTY:
            codes, is_optimal = solver(problems, None)
        else:
            codes, is_optimal = bounds.search(solver, design, problems, self.options.mode)
        return as_sparse(codes.T), is_optimal

    def by_guessing_signs(self) -> Result | None:
        """The first test costs little. It takes the best condition number that the shape allows."""
        matrix, n, lambda2 = self.dictionary.matrix, self.signal_count, self.options.lambda2
        (m, p), norm = matrix.shape, _typical_norm(matrix)
        if not self._guessing_pays(1 + max(p / m, 1) * norm * norm / lambda2):
            return None
        design, norms, _ = self._first_pass()
        if not _has_safe_scale(norms).all():
            return None
        guesser = sign_guessing.SignGuesser(design, lambda2, norms, n)
        if not self._guessing_pays(guesser.condition):
            return None
        width = math.ceil(n / math.ceil(n / sign_guessing.SIGNALS_PER_BLOCK))  # equal blocks
        design.threads = 1  # the threads take different blocks
        return self._run(
            lambda problems, _: self._by_solver(guesser.solve, design, problems), width, norms
        )


def _is_large(dictionary: SolverDictionary, n: int) -> bool:
    """Whether working sets cost less than the steps of LARS, or than its Gram matrix."""
    p, work = dictionary.atom_count, _pass_work(dictionary)
    if not 0 < LARGE_DICTIONARY * min(n, SERIAL_FACTOR) <= work:
        return False
    if not dictionary.uses_gram(n, False):
        return True
    gram_work = p * work / 2 / BLAS_SPEEDUP + GRAM_ENTRY_WORK * p * p
    return not dictionary.is_reused and n * USUAL_ROUNDS * (work + LARGE_DICTIONARY) < gram_work


def _typical_norm(matrix: Signals, mask: Array | None = None) -> float:
    """Estimate the root mean square of the norms of the columns, from a few of them."""
    if isinstance(matrix, np.ndarray):
        columns = slice(None, None, 1 + matrix.shape[1] // SAMPLED_COLUMNS)
        sample = matrix[:, columns] if mask is None else matrix[:, columns][mask[:, columns]]
        entries, count = sample.ravel("K"), len(range(matrix.shape[1])[columns])
    else:
        entries, count = matrix.data, matrix.shape[1]
    return float(scipy.linalg.blas.dnrm2(entries)) / math.sqrt(count) if entries.size else 0.0


def _ridge_matters(inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions) -> bool:
    """Compare lambda2 * abs(a) with lambda1, for a code that has as many atoms as D has rows."""
    lambda1, m, norm = options.lambda1, inputs.signals.shape[0], _typical_norm(dictionary.matrix)
    if options.mode != LassoMode.PENALTY:  # the penalty that meets the bound is not known
        return options.lambda2 > SMALLEST_RIDGE * norm * norm
    lambda1 = float(lambda1.min()) if isinstance(lambda1, np.ndarray) else lambda1
    ridge = options.lambda2 * _typical_norm(inputs.signals, inputs.mask) / math.sqrt(m)
    return ridge > WEAK_RIDGE * lambda1 * norm


def _has_route(options: LassoOptions) -> bool:
    """A limit, a refit and the end of a path without a ridge term need LARS itself."""
    ends_early = options.lambda2 > 0 or bool(np.all(options.lambda1))
    return options.follows_whole_path and ends_early and not options.refit


def choose(
    inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions
) -> Callable[[LassoCall], Result | None] | None:
    """Return the route to try before LARS, if there is one."""
    n, has_mask = inputs.signals.shape[1], inputs.mask is not None
    if isinstance(dictionary, SeparableDictionary):  # the routes read the explicit matrix
        return None
    if not has_mask and _pass_work(dictionary) >= LARGE_DICTIONARY and _is_large(dictionary, n):
        route = LassoCall.on_large_dictionary
    elif not (
        options.lambda2 > 0
        and n * dictionary.atom_count**3 >= CUBIC_WORK
        and _ridge_matters(inputs, dictionary, options)
    ):
        return None
    elif has_mask:
        route = LassoCall.one_by_one_if_dense
    elif n >= FEW_SIGNALS and not isinstance(dictionary, SparseDictionary):
        route = LassoCall.by_guessing_signs
    else:
        route = LassoCall.on_working_sets_if_dense
    return route if _has_route(options) else None


def solve(
    inputs: Inputs,
    dictionary: SolverDictionary,
    options: LassoOptions,
    threads: int,
    dense: Array | None,
) -> Result:
    """Code signals in a dictionary that has its atoms."""
    result = None
    if route := choose(inputs, dictionary, options):
        with SerialBlas(), np.errstate(all="ignore"):
            result = route(LassoCall(inputs, dictionary, options, threads))
    if result is None:
        return cpu.encode(inputs, dictionary, options, threads, dense)
    if dense is not None:
        dense[result.codes.rows, result.codes.columns] = result.codes.values
    return result
