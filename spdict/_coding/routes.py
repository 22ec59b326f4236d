"""Choose the method for a call of the lasso, from its shapes and from the work done so far.

LARS is the general method. A few signals with a large dictionary are solved on working sets
(large_lasso.py), and dense elastic-net codes by guessing their signs (sign_guessing.py). A signal
that such a route does not solve is left to LARS, and counted as a fallback. The unit of work is
that of _proximal/design.py.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs, Result
from spdict._backend.dictionary import SolverDictionary, SparseDictionary
from spdict._backend.ridge import as_sparse
from spdict._backend.threads import SerialBlas, in_order
from spdict._base import checks
from spdict._base.checks import FLOAT64
from spdict._base.constants.coding import FEW_SIGNALS, LassoMode
from spdict._base.types import Array, DType, Signals
from spdict._coding import large_lasso, sign_guessing
from spdict._coding.dual_newton import CACHED_WORK
from spdict._coding.elastic_net import TINY, ElasticNets
from spdict._kernels.coding.interface import LassoOptions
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

# It solves a block of the signals. It returns the codes as rows, and which of them are optimal.
Route: TypeAlias = Callable[[ElasticNets, slice], tuple[Array, Array]]


def _pass_work(dictionary: SolverDictionary) -> int:
    if isinstance(dictionary, SparseDictionary):
        return int(SPARSE_ENTRY_WORK * dictionary.matrix.nnz + ATOM_WORK * dictionary.atom_count)
    return dictionary.matrix.size


def has_safe_scale(norms: Array) -> Array:
    return np.asarray((norms == 0) | ((norms > 1 / SAFE_NORM) & (norms < SAFE_NORM)))


def rounded(codes: Array, is_optimal: Array, dtype: DType) -> tuple[Codes, Array]:
    """Rounding keeps a code within the guarantee of its type, unless a value leaves its range."""
    sizes, limits = abs(codes), np.finfo(dtype)
    is_in_range = (sizes == 0) | ((limits.tiny <= sizes) & (sizes <= limits.max))
    return as_sparse(codes.astype(dtype, copy=False).T), is_optimal & is_in_range.all(axis=1)


class LassoCall(NamedTuple):
    """Each route returns None if it does not suit the call."""

    inputs: Inputs
    dictionary: SolverDictionary
    options: LassoOptions
    threads: int

    @property
    def signal_count(self) -> int:
        return int(self.inputs.signals.shape[1])

    def _options_of(self, chosen: slice | Array) -> LassoOptions:
        if isinstance(lambda1 := self.options.lambda1, np.ndarray):
            return self.options._replace(lambda1=lambda1[chosen])
        return self.options

    def _beats_lars(self, work: Callable[[int], float]) -> bool:
        """Whether a route pays, if a code of a given size costs it this work.

        LARS follows the paths of a few signals up to the size at which the two costs are equal.
        The route pays if at least half of them get that far.
        """
        dictionary, n, p = self.dictionary, self.signal_count, self.dictionary.atom_count
        has_gram = dictionary.uses_gram(n, False)
        column_work = 0 if has_gram else _pass_work(dictionary) / large_lasso.LARS_SPEEDUP

        def pays(size: int) -> bool:
            return work(size) < large_lasso.lars_work(p, size, column_work)

        if not pays(largest := int(LARGEST_BREAK_EVEN * p)):
            return False
        size = bisect.bisect(range(largest), False, key=pays)
        if has_gram:  # These few signals use the Gram matrix that the whole call would need.
            dictionary.prepared(self.options.lambda2, True, False, self.threads)
            dictionary = type(dictionary)(dictionary.matrix, is_reused=True)
            dictionary.cache = self.dictionary.cache
        count = min(1 + n // SIGNALS_PER_PROBE, MOST_PROBES)
        chosen = np.arange(n // (2 * count), n, n // count)[:count]
        limited = self._options_of(chosen)._replace(max_atoms=size)
        try:
            probe = cpu.encode(self.inputs.of_columns(chosen), dictionary, limited, self.threads)
        except (ValueError, ArithmeticError):  # LARS will report it, with the right column
            return False
        return bool(2 * np.count_nonzero(probe.codes.sizes >= size) >= count)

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
                is_safe = has_safe_scale(abs(problems.signals).max(axis=1))
                problems = problems._replace(signals=problems.signals * is_safe[:, None])
                codes, is_optimal = route(problems, block)
                return rounded(codes, is_optimal & is_safe, dictionary.dtype)

        firsts = range(0, self.signal_count, width)
        blocks = in_order(solve_block, firsts, threads) if len(firsts) > 1 else [solve_block(0)]
        parts, are_optimal = zip(*blocks, strict=True)
        codes, failed = Codes.side_by_side(parts), np.flatnonzero(~np.concatenate(are_optimal))
        if not len(failed):
            return Result(codes)
        rest = cpu.encode(inputs.of_columns(failed), dictionary, self._options_of(failed), threads)
        return Result(codes.with_columns(failed, rest.codes), rest.repairs, len(failed))

    def _working_sets_pay(self) -> bool:
        overhead = min(self.signal_count, SERIAL_FACTOR) * LARGE_DICTIONARY
        return self._beats_lars(lambda _: USUAL_ROUNDS * (_pass_work(self.dictionary) + overhead))

    def on_large_dictionary(self) -> Result | None:
        """The steps of LARS on sparse atoms are cheap, so it may be faster for a batch."""
        if isinstance(self.dictionary, SparseDictionary) and self.signal_count >= FEW_SIGNALS:
            return self.on_working_sets_if_dense()
        return self._on_working_sets()

    def on_working_sets_if_dense(self) -> Result | None:
        return self._on_working_sets() if self._working_sets_pay() else None

    def _on_working_sets(self) -> Result | None:
        n = self.signal_count
        design, norms, first = self._first_pass()
        if not has_safe_scale(norms).all():  # LARS rescales such atoms, or reports them
            return None
        design.threads = self.threads if n == 1 else 1  # the threads take different signals

        def route(problem: ElasticNets, block: slice) -> tuple[Array, Array]:
            known = None if block.start else first
            code, is_optimal = large_lasso.solve(design, problem, self._options_of(block), known)
            return code[None], np.array([is_optimal])

        return self._run(route, 1, norms)

    def _guessing_pays(self, condition: float) -> bool:
        (m, p), n = self.dictionary.matrix.shape, self.signal_count
        work = functools.partial(sign_guessing.work_per_signal, m, p, n, condition)
        return condition <= sign_guessing.LARGEST_CONDITION and self._beats_lars(work)

    def by_guessing_signs(self) -> Result | None:
        """The first test costs little. It takes the best condition number that the shape allows."""
        matrix, n, lambda2 = self.dictionary.matrix, self.signal_count, self.options.lambda2
        (m, p), norm = matrix.shape, _typical_norm(matrix)
        if not self._guessing_pays(1 + max(p / m, 1) * norm * norm / lambda2):
            return None
        design, norms, _ = self._first_pass()
        if not has_safe_scale(norms).all():
            return None
        guesser = sign_guessing.SignGuesser(design, lambda2, norms, n)
        if not self._guessing_pays(guesser.condition):
            return None
        width = math.ceil(n / math.ceil(n / sign_guessing.SIGNALS_PER_BLOCK))  # equal blocks
        return self._run(lambda problems, _: guesser.solve(problems), width, norms)


def is_large(dictionary: SolverDictionary, n: int) -> bool:
    """Whether working sets cost less than the steps of LARS, or than its Gram matrix."""
    p, work = dictionary.atom_count, _pass_work(dictionary)
    if not 0 < LARGE_DICTIONARY * min(n, SERIAL_FACTOR) <= work:
        return False
    if not dictionary.uses_gram(n, False):
        return True
    gram_work = p * work / 2 / BLAS_SPEEDUP + GRAM_ENTRY_WORK * p * p
    return not dictionary.is_reused and n * USUAL_ROUNDS * (work + LARGE_DICTIONARY) < gram_work


def _typical_norm(matrix: Signals) -> float:
    """Estimate the root mean square of the norms of the columns, from a few of them."""
    if isinstance(matrix, np.ndarray):
        sample = matrix[:, :: 1 + matrix.shape[1] // SAMPLED_COLUMNS]
        entries, count = sample.ravel("K"), sample.shape[1]
    else:
        entries, count = matrix.data, matrix.shape[1]
    return float(scipy.linalg.blas.dnrm2(entries)) / math.sqrt(count) if entries.size else 0.0


def _ridge_matters(inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions) -> bool:
    """Compare lambda2 * abs(a) with lambda1, for a code that has as many atoms as D has rows."""
    lambda1, m = options.lambda1, inputs.signals.shape[0]
    lambda1 = float(lambda1.min()) if isinstance(lambda1, np.ndarray) else lambda1
    ridge = options.lambda2 * _typical_norm(inputs.signals) / math.sqrt(m)
    return ridge > WEAK_RIDGE * lambda1 * _typical_norm(dictionary.matrix)


def _has_route(options: LassoOptions) -> bool:
    """A limit, a refit and the end of the path at lambda1 = 0 need LARS itself."""
    is_strongly_convex = options.lambda2 > 0 and options.mode == LassoMode.PENALTY
    ends_early = is_strongly_convex or bool(np.all(options.lambda1))
    return options.follows_whole_path and ends_early and not options.refit


def solve(
    inputs: Inputs,
    dictionary: SolverDictionary,
    options: LassoOptions,
    threads: int,
    dense: Array | None,
) -> Result:
    """Code signals without a mask, in a dictionary that has its atoms."""
    n, work = inputs.signals.shape[1], _pass_work(dictionary)
    if work >= LARGE_DICTIONARY and is_large(dictionary, n):
        route = LassoCall.on_large_dictionary
    elif (
        options.lambda2 > 0
        and n * dictionary.atom_count**3 >= CUBIC_WORK
        and options.mode == LassoMode.PENALTY
        and _ridge_matters(inputs, dictionary, options)
    ):
        has_products = n >= FEW_SIGNALS and not isinstance(dictionary, SparseDictionary)
        route = LassoCall.by_guessing_signs if has_products else LassoCall.on_working_sets_if_dense
    else:
        return cpu.encode(inputs, dictionary, options, threads, dense)
    with SerialBlas(), np.errstate(all="ignore"):
        result = (
            route(LassoCall(inputs, dictionary, options, threads)) if _has_route(options) else None
        )
    if result is None:
        return cpu.encode(inputs, dictionary, options, threads, dense)
    if dense is not None:
        dense[result.codes.rows, result.codes.columns] = result.codes.values
    return result
