"""Choose the method for a grid of penalties, by the rules of routes.py.

The general method is one pass of LARS, which writes a code at each penalty (grid.pxd). A few
signals with a large dictionary are solved on working sets (large_path.py).
"""

from __future__ import annotations

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.cpu import Inputs, Result
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.threads import in_order
from spdict._base import checks
from spdict._base.types import Array
from spdict._coding import large_path
from spdict._coding.elastic_net import ElasticNets
from spdict._coding.routes import LassoCall, has_safe_scale, is_large, rounded
from spdict._kernels import kernels
from spdict._kernels.coding.interface import LassoOptions
from spdict._proximal.design import Design


class _GridCall(LassoCall):
    """Its options are those of the smallest positive penalty, which decides the cost."""

    grid: Array

    def _solutions(
        self, design: Design, problem: ElasticNets, first: Array | None
    ) -> dict[int, Codes]:
        """Return the codes that working sets find, by their index in the grid."""
        found: dict[int, Codes] = {}
        if not has_safe_scale(abs(problem.signals).max()):
            return found
        correlations = design.correlate(problem.signals.T) if first is None else first
        positive = self.grid[self.grid > 0]
        for index, code in large_path.solutions(design, problem, correlations, positive):
            rows = np.flatnonzero(code != 0).astype(np.int32)
            codes, is_in_range = rounded(code[None, rows], np.ones(1, bool), self.dictionary.dtype)
            if is_in_range[0]:
                found[index] = codes._replace(rows=rows, height=len(code))
        return found

    def _on_working_sets(self) -> Result | None:
        inputs, dictionary, options, threads = self
        n, (design, norms, first) = self.signal_count, self._first_pass()
        if not has_safe_scale(norms).all():  # LARS rescales such atoms, or reports them
            return None
        checks.finite("X", inputs.signals)
        design.threads = threads if n == 1 else 1  # the threads take different signals

        def solve_signal(signal: int) -> Codes:
            block = slice(signal, signal + 1)
            with np.errstate(all="ignore"):  # each thread has its own setting
                problem = ElasticNets.of(inputs, options, norms, block)
                found = self._solutions(design, problem, None if signal else first)
            parts = list(found.values())
            if left := [k for k in range(len(self.grid)) if k not in found]:  # LARS takes these
                own = inputs.of_columns(block)._replace(first_column=signal)
                rest = cpu.encode(own, dictionary, options._replace(grid=self.grid[left]), 1)
                parts.append(rest.codes)
            return Codes.of(Codes.side_by_side(parts).to_array()[:, np.argsort([*found, *left])])

        paths = list(in_order(solve_signal, range(n), threads)) if n > 1 else [solve_signal(0)]
        return Result(Codes.side_by_side(paths))


def solve(
    inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions, grid: Array, threads: int
) -> list[Codes]:
    """Return the codes for each of the decreasing penalties. The caller holds SerialBlas."""
    result = None
    if grid[0] > 0 and is_large(dictionary, inputs.signals.shape[1]):
        call = _GridCall(inputs, dictionary, options._replace(lambda1=grid[grid > 0][-1]), threads)
        call.grid = grid
        with np.errstate(all="ignore"):
            result = call.on_large_dictionary()
    if result is None:
        result = cpu.encode(inputs, dictionary, options._replace(grid=grid), threads)
    values, rows, starts = kernels(dictionary.dtype).deal(result.codes, len(grid), threads)
    ends = np.cumsum(starts[:-1, -1])
    parts = zip(np.split(values, ends), np.split(rows, ends), starts, strict=True)
    return [Codes(*part, dictionary.atom_count) for part in parts]
