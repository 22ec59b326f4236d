"""The coders on the CPU, for arguments that have been checked. The caller holds SerialBlas."""

from __future__ import annotations

import math
import types
from typing import NamedTuple

from spdict._backend.codes import Codes
from spdict._backend.dictionary import DenseDictionary
from spdict._base.columns import dense_columns
from spdict._base.constants.coding import NO_LIMIT
from spdict._base.types import Array, Signals
from spdict._kernels import kernels
from spdict._kernels.coding.interface import LassoOptions, OmpOptions, Options, SompOptions


class Inputs(NamedTuple):
    """The signals, and the optional matrices that have one column per signal."""

    signals: Signals
    mask: Array | None = None
    weights: Array | None = None
    correlations: Array | None = None  # with a Gram matrix in place of the atoms
    start: Array | None = None

    def of_columns(self, columns: slice | Array) -> Inputs:
        rest = (None if part is None else part[:, columns] for part in self[1:])
        return Inputs(dense_columns(self.signals, columns), *rest)


class Result(NamedTuple):
    codes: Codes
    repairs: int = 0  # codes that failed their check, and were finished in double precision
    fallbacks: int = 0  # codes that a shortcut left to the general solver
    unconverged: int = 0  # groups on which an iterative solver ran out of iterations
    path_points: int = 0


def _goal(options: Options) -> object:
    fields = {
        "lambda1": 0.0,
        "lambda2": 0.0,
        "max_error": 0.0,
        "max_atoms": math.inf,
        "max_segments": NO_LIMIT,
        "positive": False,
        "refit": False,
        "max_iterations": 0,
        "tolerance": 0.0,
        "follows_whole_path": getattr(options, "follows_whole_path", True),
    }
    method = (
        options.mode
        if isinstance(options, LassoOptions)
        else 3 + options.rule
        if isinstance(options, OmpOptions)
        else 5
        if isinstance(options, SompOptions)
        else 5 + options.mode
    )
    return types.SimpleNamespace(method=method, **fields | options._asdict())


def encode(
    inputs: Inputs,
    dictionary: DenseDictionary,
    options: Options,
    threads: int,
    dense: Array | None = None,
    factors: Array | None = None,
    tracing: bool = False,
) -> Result:
    """Code dense signals. `dense` and `factors` are outputs, as in `CodingKernels.encode`."""
    matrix, is_gram = dictionary.matrix, dictionary.is_gram
    values, rows, starts, points, unconverged = kernels(dictionary.dtype).encode(
        inputs.signals,  # type: ignore[arg-type]
        None if is_gram else matrix,
        _goal(options),
        threads,
        mask=inputs.mask,
        weights=inputs.weights,
        gram=matrix if is_gram else None,
        correlations=inputs.correlations,
        groups=getattr(options, "groups", None),
        start=inputs.start,
        dense=dense,
        factors=factors,
        tracing=tracing,
    )
    return Result(Codes(values, rows, starts, dictionary.atom_count), 0, 0, unconverged, points)


def squared_errors(
    signals: Array, atoms: Array, codes: Codes, threads: int, mask: Array | None = None
) -> Array:
    return kernels(atoms.dtype).squared_errors(signals, mask, atoms, codes, threads)
