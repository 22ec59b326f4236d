"""Code with a large dictionary by scanning it in 8-bit integers, where that is the fastest method.

A signal that a scan does not solve is left to the next more general method, and is counted as a
fallback. scan_costs.py decides where scans pay, and docs/solvers.md explains the methods.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs, Result
from spdict._backend.dictionary import SolverDictionary
from spdict._base.types import Array
from spdict._coding import routes, scan_costs
from spdict._kernels import kernels
from spdict._kernels.coding.interface import (
    LassoOptions,
    OmpOptions,
    Scanned,
    for_columns,
)

T = TypeVar("T", LassoOptions, OmpOptions)

VECTORS_PER_SCAN = 48  # With this many, a scan is limited by arithmetic and not by memory.
BLOCK_BYTES = 2**26  # A block is narrower if the bases of its signals would take more memory.
NARROWEST_BLOCK = 6  # The widest tile of a scan has this many vectors.
# Confirming more than this fraction of the atoms takes longer than a step with a Gram matrix.
MOST_CONFIRMED = 1 / 8
PROBES = 3  # The lasso first tries this many signals,
SIGNALS_PER_PROBE = 8  # if the call has this many times more.


def _block_width(n: int, threads: int, widest: int) -> int:
    """Return a width that gives every thread the same number of nearly equal blocks."""
    blocks = threads * math.ceil(n / (threads * max(widest, NARROWEST_BLOCK)))
    return NARROWEST_BLOCK * math.ceil(n / (NARROWEST_BLOCK * blocks))


def _with_arrays(options: T, names: list[str], n: int) -> T:
    arrays: dict[str, Any] = {name: np.full(n, getattr(options, name), float) for name in names}
    return options._replace(**arrays)


def _completed(
    scanned: Scanned,
    inputs: Inputs,
    atom_count: int,
    solve_rest: Callable[[Inputs, Array], Result],
) -> Result:
    """Give the signals that were not solved, and their columns, to `solve_rest`."""
    parts, is_solved = scanned
    codes, columns = Codes(*parts, atom_count), np.flatnonzero(~is_solved)
    if not len(columns):
        return Result(codes)
    try:
        rest = solve_rest(inputs.of_columns(columns), columns)
    except (ValueError, ArithmeticError) as error:
        if hasattr(error, "column"):  # it counts only the signals that were left
            renumbered: Any = error
            renumbered.column = inputs.first_column + int(columns[renumbered.column])
            error.args = (renumbered.template.format(column=renumbered.column),)
        raise
    return Result(codes.with_columns(columns, rest.codes), rest.repairs, len(columns))


def _written(result: Result, dense: Array | None) -> Result:
    if dense is not None:
        dense[result.codes.rows, result.codes.columns] = result.codes.values
    return result


def _pursuit_width(dictionary: SolverDictionary, options: OmpOptions, n: int, threads: int) -> int:
    m, size = dictionary.matrix.shape[0], scan_costs.code_size(dictionary, options)
    basis_bytes = math.ceil(size * (m + size) * dictionary.dtype.itemsize)
    widest = VECTORS_PER_SCAN // scan_costs.vectors_per_signal(options)
    return _block_width(n, threads, min(widest, BLOCK_BYTES // basis_bytes))


def scan_pursuit(
    inputs: Inputs,
    dictionary: SolverDictionary,
    options: OmpOptions,
    threads: int,
    start: Codes | None = None,
    allows_gram: bool = True,
) -> Result:
    """Code by scans, whatever they cost. Only the approximate pursuit takes a `start`."""
    n, quantised = inputs.signals.shape[1], dictionary.quantised(threads)

    def solve_rest(rest: Inputs, columns: Array | slice) -> Result:
        exact = for_columns(options, columns)._replace(approximate=False)
        count = rest.signals.shape[1]
        if options.approximate and quantised.is_in_range:
            return scan_pursuit(rest, dictionary, exact, threads, None, allows_gram)
        with_gram = allows_gram and dictionary.gram_pays(count)
        return cpu.encode(rest, dictionary, exact, threads, allows_gram=with_gram)

    if not quantised.is_in_range:
        return solve_rest(inputs, slice(None))
    has_alternative = allows_gram and dictionary.uses_gram(n, False)
    scanned = kernels(dictionary.dtype).scan_pursuit(
        inputs,
        quantised,
        _with_arrays(options, ["max_atoms", "max_error", "lambda1"], n),
        None if start is None else start.astype(dictionary.dtype),
        _pursuit_width(dictionary, options, n, threads),
        MOST_CONFIRMED * dictionary.atom_count if has_alternative else math.inf,
        threads,
    )
    return _completed(scanned, inputs, dictionary.atom_count, solve_rest)


def _on_working_sets(
    inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions, threads: int
) -> Scanned:
    n, variant = inputs.signals.shape[1], kernels(dictionary.dtype)
    return variant.scan_lasso(
        inputs,
        dictionary.quantised(threads),
        _with_arrays(options, ["lambda1"], n),
        variant.single_calls,
        _block_width(n, threads, VECTORS_PER_SCAN),
        threads,
    )


def _suits_working_sets(
    inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions, threads: int
) -> bool:
    """Try a few signals of a large batch, because the codes may be too dense for the sets."""
    n = inputs.signals.shape[1]
    if not dictionary.quantised(threads).is_in_range:
        return False
    if n < SIGNALS_PER_PROBE * PROBES:
        return True
    chosen = (2 * np.arange(PROBES) + 1) * n // (2 * PROBES)
    probe = inputs.of_columns(chosen)
    try:
        _, is_solved = _on_working_sets(probe, dictionary, for_columns(options, chosen), threads)
    except ValueError:  # the whole call will report it, with the right column
        return True
    return bool(2 * is_solved.sum() > PROBES)


def scan_lasso(
    inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions, threads: int
) -> Result:
    """Code by scans, whatever they cost."""

    def solve_rest(rest: Inputs, columns: Array | slice) -> Result:
        return routes.solve(rest, dictionary, for_columns(options, columns), threads, None)

    if not _suits_working_sets(inputs, dictionary, options, threads):
        return solve_rest(inputs, slice(None))._replace(fallbacks=inputs.signals.shape[1])
    scanned = _on_working_sets(inputs, dictionary, options, threads)
    return _completed(scanned, inputs, dictionary.atom_count, solve_rest)


def solve_pursuit(
    inputs: Inputs,
    dictionary: SolverDictionary,
    options: OmpOptions,
    threads: int,
    dense: Array | None,
    start: Codes | None = None,
) -> Result:
    """Code dense signals by the fastest method. A `start` is always used if scans are possible."""
    if start is not None and scan_costs.can_scan(inputs, dictionary):
        return _written(scan_pursuit(inputs, dictionary, options, threads, start, False), dense)
    chosen = scan_costs.scanned_pursuit(inputs, dictionary, options)
    if chosen is None:
        return cpu.encode(inputs, dictionary, options, threads, dense)
    return _written(scan_pursuit(inputs, dictionary, chosen, threads), dense)


def solve_lasso(
    inputs: Inputs,
    dictionary: SolverDictionary,
    options: LassoOptions,
    threads: int,
    dense: Array | None,
) -> Result:
    """Code dense signals without a mask by the fastest method."""
    if scan_costs.lasso_pays(inputs, dictionary, options):
        return _written(scan_lasso(inputs, dictionary, options, threads), dense)
    return routes.solve(inputs, dictionary, options, threads, dense)
