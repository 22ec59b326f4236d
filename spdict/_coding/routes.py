"""Choose the method for a call of the lasso, from its shapes and from the work done so far.

LARS is the general method. A few signals with a large dictionary are solved on working sets
(large_lasso.py), and dense elastic-net codes by guessing their signs (sign_guessing.py). A signal
that such a route does not solve is left to LARS, and counted as a fallback. The unit of work is
that of _proximal/design.py.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs, Result
from spdict._backend.dictionary import DenseDictionary
from spdict._backend.ridge import as_sparse
from spdict._backend.threads import SerialBlas, in_order
from spdict._base import columns
from spdict._base.constants.coding import LassoMode
from spdict._base.types import Array, DType
from spdict._coding import large_lasso, sign_guessing
from spdict._coding.elastic_net import ElasticNets
from spdict._coding.large_lasso import lars_work
from spdict._coding.sign_guessing import SIGNALS_PER_BLOCK, SignGuesser
from spdict._kernels.coding.interface import LassoOptions
from spdict._proximal.design import BLAS_SPEEDUP, SPARSE_ENTRY_WORK, Design

# A working set pays if a pass over D costs this much. Its Python code costs about twenty such passes.
LARGE_DICTIONARY = 400_000
SERIAL_FACTOR = 4  # That code cannot run on several threads, as LARS does on several signals.
ATOM_WORK = 20  # A step of LARS costs this for each atom, beside its pass over a sparse D.
# Below this value of n * p**3, LARS takes milliseconds even if the codes use every atom.
CUBIC_WORK = 4e8
LARGEST_BREAK_EVEN = 0.7  # If guessing pays only above this fraction of the atoms, it gains little.
SIGNALS_PER_PROBE = 32  # LARS measures the density of the codes on one signal in this many,
MOST_PROBES = 8  # and on at most this many signals.
CACHED_WORK = 2**18  # A block of atoms of this size is still in the cache for a second product.
SAFE_NORM = 1e60  # The routes do not rescale. Within this factor of 1, their products are in range.

# It returns the codes as rows, and which of them are optimal.
Route: TypeAlias = Callable[[ElasticNets, slice], tuple[Array, Array]]


def _pass_work(dictionary: DenseDictionary) -> int:
    matrix = dictionary.matrix
    if isinstance(matrix, np.ndarray):
        return matrix.size
    return SPARSE_ENTRY_WORK * matrix.nnz + ATOM_WORK * dictionary.atom_count


def _of_columns(options: LassoOptions, chosen: slice | Array) -> LassoOptions:
    lambda1 = options.lambda1
    return options._replace(lambda1=lambda1[chosen]) if isinstance(lambda1, np.ndarray) else options


def _break_even(dictionary: DenseDictionary, count: int, condition: float) -> int | None:
    """Return the size of a code above which guessing the signs is faster than LARS, if any."""
    if not condition <= sign_guessing.LARGEST_CONDITION:
        return None
    m, p = dictionary.matrix.shape
    column_work = 0 if dictionary.uses_gram(count, False) else m * p / large_lasso.LARS_SPEEDUP

    def pays(size: int) -> bool:
        guessing = sign_guessing.work_per_signal(m, p, count, condition, size)
        return guessing < lars_work(p, size, column_work)

    largest = int(LARGEST_BREAK_EVEN * p)
    return bisect.bisect(range(largest), False, key=pays) if pays(largest) else None


def _are_dense(
    inputs: Inputs, dictionary: DenseDictionary, options: LassoOptions, threads: int, size: int
) -> bool:
    """Follow the paths of a few signals up to `size` atoms. Do many of them get that far?"""
    n = inputs.signals.shape[1]
    count = min(1 + n // SIGNALS_PER_PROBE, MOST_PROBES)
    chosen = (2 * np.arange(count) + 1) * n // (2 * count)
    if dictionary.uses_gram(n, False):  # These signals share the Gram matrix of the whole call.
        dictionary.prepared(options.lambda2, True, False, threads)
        cache, dictionary = dictionary.cache, DenseDictionary(dictionary.matrix, is_reused=True)
        dictionary.cache = cache
    limited = _of_columns(options, chosen)._replace(max_atoms=size)
    sizes = cpu.encode(inputs.of_columns(chosen), dictionary, limited, threads).codes.sizes
    return bool(2 * np.count_nonzero(sizes >= size) >= count)


def _first_pass(design: Design, inputs: Inputs, lambda2: float) -> tuple[Array, Array] | None:
    """Return the norms of the atoms, and their correlations with the first signal.

    Return None if a value is extreme or not finite. LARS then rescales it, or reports it.
    """
    signal, p = np.array(inputs.of_columns(slice(1)).signals, float, order="F"), design.shape[1]
    count = min(1 + int(design.work / (CACHED_WORK * design.threads)), p)
    ones, energies, correlations = np.ones(len(signal)), np.empty(p), np.empty((p, 1))
    for block in np.array_split(np.arange(p, dtype=np.int64), count):
        correlations[block] = design.correlate(signal, block)
        energies[block] = design.energies(ones, block)
    norms = np.sqrt(energies + lambda2)
    every = np.concatenate([norms, columns.norms(np.asarray(inputs.signals))])
    is_safe = (every == 0) | ((every > 1 / SAFE_NORM) & (every < SAFE_NORM))
    return (norms, correlations) if is_safe.all() else None


def _design(dictionary: DenseDictionary, threads: int) -> Design:
    matrix = dictionary.matrix
    is_dense = isinstance(matrix, np.ndarray)
    return Design(matrix if is_dense else Codes.of(matrix).astype(np.dtype(float)), threads)


def _rounded(codes: Array, is_optimal: Array, dtype: DType) -> tuple[Codes, Array]:
    """Rounding keeps a code within the guarantee of its type, unless a value leaves its range."""
    sizes, limits = abs(codes), np.finfo(dtype)
    is_optimal &= ((sizes == 0) | ((limits.tiny <= sizes) & (sizes <= limits.max))).all(axis=1)
    return as_sparse(codes.astype(dtype, copy=False).T), is_optimal


def _run(
    route: Route,
    width: int,
    norms: Array,
    inputs: Inputs,
    dictionary: DenseDictionary,
    options: LassoOptions,
    threads: int,
) -> Result:
    """Give blocks of `width` signals to a route, and the signals on which it fails to LARS."""

    def solve_block(first: int) -> tuple[Codes, Array]:
        block = slice(first, first + width)
        with np.errstate(all="ignore"):  # each thread has its own setting
            solutions = route(ElasticNets.of(inputs, options, norms, block), block)
            return _rounded(*solutions, dictionary.dtype)

    firsts = range(0, inputs.signals.shape[1], width)
    blocks = in_order(solve_block, firsts, threads) if len(firsts) > 1 else [solve_block(0)]
    parts, are_optimal = zip(*blocks, strict=True)
    codes, failed = Codes.side_by_side(parts), np.flatnonzero(~np.concatenate(are_optimal))
    if not len(failed):
        return Result(codes)
    rest = cpu.encode(inputs.of_columns(failed), dictionary, _of_columns(options, failed), threads)
    return Result(codes.with_columns(failed, rest.codes), rest.repairs, len(failed))


def _on_working_sets(
    inputs: Inputs, dictionary: DenseDictionary, options: LassoOptions, threads: int
) -> Result | None:
    design = _design(dictionary, threads)
    if (measured := _first_pass(design, inputs, options.lambda2)) is None:
        return None
    norms, first = measured
    if inputs.signals.shape[1] > 1:
        design.threads = 1  # the threads take different signals

    def route(problem: ElasticNets, block: slice) -> tuple[Array, Array]:
        code, is_optimal = np.zeros(len(norms)), False
        if options.mode == LassoMode.PENALTY:
            correlations = design.correlate(problem.signals.T) if block.start else first
            code, is_optimal = large_lasso.by_descent(design, problem, correlations)
        if not is_optimal:
            own = _of_columns(options, block)
            code, is_optimal = large_lasso.by_lars(design, problem, own, code)
        return code[None], np.array([is_optimal])

    return _run(route, 1, norms, inputs, dictionary, options, threads)


def _by_guessing_signs(
    inputs: Inputs, dictionary: DenseDictionary, options: LassoOptions, threads: int
) -> Result | None:
    """The first test costs little. It assumes the best condition number that the shape allows."""
    (m, p), n, lambda2 = dictionary.matrix.shape, inputs.signals.shape[1], options.lambda2
    atom = dictionary.matrix[:, p // 2]
    best_condition = 1 + max(p / m, 1) * float(atom @ atom) / lambda2
    size = _break_even(dictionary, n, best_condition)
    if size is None or not _are_dense(inputs, dictionary, options, threads, size):
        return None
    if (measured := _first_pass(_design(dictionary, threads), inputs, lambda2)) is None:
        return None
    norms, _ = measured
    guesser = SignGuesser(dictionary.matrix, lambda2, norms, n)
    size = _break_even(dictionary, n, guesser.condition)
    if size is None or not _are_dense(inputs, dictionary, options, threads, size):
        return None
    width = -(-n // -(-n // SIGNALS_PER_BLOCK))  # blocks of equal size
    return _run(
        lambda problems, _: guesser.solve(problems),
        width,
        norms,
        inputs,
        dictionary,
        options,
        threads,
    )


def solve(
    inputs: Inputs,
    dictionary: DenseDictionary,
    options: LassoOptions,
    threads: int,
    dense: Array | None,
) -> Result:
    """Code dense signals without a mask, in a dictionary that has its atoms."""
    n, p, work = inputs.signals.shape[1], dictionary.atom_count, _pass_work(dictionary)
    if work >= LARGE_DICTIONARY * min(n, SERIAL_FACTOR) > 0 and not dictionary.uses_gram(n, False):
        method = _on_working_sets
    elif options.lambda2 > 0 and n * p**3 >= CUBIC_WORK and options.mode == LassoMode.PENALTY and isinstance(dictionary.matrix, np.ndarray):
        method = _by_guessing_signs
    else:
        return cpu.encode(inputs, dictionary, options, threads, dense)
    result = None
    if options.follows_whole_path and not options.refit and np.all(options.lambda1):
        with SerialBlas(), np.errstate(all="ignore"):
            result = method(inputs, dictionary, options, threads)
    if result is None:
        return cpu.encode(inputs, dictionary, options, threads, dense)
    if dense is not None:
        dense[result.codes.rows, result.codes.columns] = result.codes.values
    return result
