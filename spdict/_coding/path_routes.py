"""Choose the method for a grid of penalties, by the rules of routes.py.

The general method is one pass of LARS, which writes a code at each penalty (grid.pxd). A few
signals with a large dictionary are solved on working sets (large_path.py). A batch of dense
elastic-net codes is solved for one penalty after the other, if that costs less than LARS.
"""

from __future__ import annotations

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes, as_sparse
from spdict._backend.cpu import Inputs, Result
from spdict._backend.dictionary import SolverDictionary
from spdict._base.types import Array
from spdict._coding import large_path, routes
from spdict._coding.elastic_net import ElasticNets, Solver
from spdict._kernels import kernels
from spdict._kernels.coding.interface import LassoOptions
from spdict._proximal.design import Design

SHARED_FRACTION = 0.1  # On a working set, one more penalty costs about this fraction of a solve.


class _GridCall(routes.LassoCall):
    """Each signal has one code per penalty, in adjacent columns.

    The options are those of the smallest positive penalty, which decides the cost.
    """

    grid: Array

    def _solves_per_signal(self, shares_passes: bool) -> float:
        return 1 + (len(self.grid) - 1) * (SHARED_FRACTION if shares_passes else 1)

    def _on_working_set(
        self, design: Design, problem: ElasticNets, block: slice, correlations: Array | None
    ) -> tuple[Codes, Array]:
        if correlations is None:
            correlations = design.correlate(problem.signals.T)
        return large_path.solve(design, problem, correlations, self.grid)

    def _by_solver(
        self, solver: Solver, design: Design, problems: ElasticNets
    ) -> tuple[Codes, Array]:
        codes, parts, are_optimal = None, [], []
        for lambda1 in self.grid:
            codes, is_optimal = solver(problems.at(lambda1), codes)
            parts.append(as_sparse(codes.T))
            are_optimal.append(is_optimal)
        order = np.arange(len(parts) * len(problems.signals)).reshape(len(parts), -1).T.ravel()
        return Codes.of(Codes.side_by_side(parts).to_array()[:, order]), np.ravel(are_optimal, "F")

    def _by_lars(self, failed: Array) -> tuple[Array, Result]:
        signals, indices = map(np.unique, np.divmod(failed, len(self.grid)))
        inputs = self.inputs.of_columns(signals, keeps_sparse=True)
        options = self.options._replace(grid=self.grid[indices])
        columns = (len(self.grid) * signals[:, None] + indices).ravel()
        return columns, cpu.encode(inputs, self.dictionary, options, self.threads)


def solve(
    inputs: Inputs, dictionary: SolverDictionary, options: LassoOptions, grid: Array, threads: int
) -> list[Codes]:
    """Return the codes for each of the decreasing penalties. The caller holds SerialBlas."""
    result, smallest = None, options._replace(lambda1=grid[grid > 0].min(initial=grid[0]))
    if grid[0] > 0 and (route := routes.choose(inputs, dictionary, smallest)):
        call = _GridCall(inputs, dictionary, smallest, threads)
        call.grid = grid
        with np.errstate(all="ignore"):
            result = route(call)
    if result is None:
        result = cpu.encode(inputs, dictionary, options._replace(grid=grid), threads)
    values, rows, starts = kernels(dictionary.dtype).deal(result.codes, len(grid), threads)
    ends = np.cumsum(starts[:-1, -1])
    parts = zip(np.split(values, ends), np.split(rows, ends), starts, strict=True)
    return [Codes(*part, dictionary.atom_count) for part in parts]
