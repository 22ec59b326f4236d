"""The linear term of the automatic model: a ridge-penalised linear model of the scaled features.

Sparse codes on a sphere are bounded and use few directions at a time. They cannot follow a trend
beyond the training data, nor add up weak evidence from thousands of features. A linear term can.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from spdict._base.types import Array, Signals
from spdict._learning.task.examples import Examples, times
from spdict._learning.task.head import EXACT, HeadProblem
from spdict._learning.task.scaling import Scaling
from spdict._learning.task.tuning import Fold, LinearFit, Outcome, Split, grid_search

# The grid of ridge penalties has powers of ten. It starts at the weight of ten samples.
FIRST_PENALTY, LOWEST_EXPONENT, HIGHEST_EXPONENT = 10.0, -5, 4
# Where classes are separable, a lighter penalty always lowers the held-out loss, because it makes
# the model more confident, but it also moves the boundary towards single samples.
LOWEST_FOR_CLASSES = -1
MOST_ITERATIONS = 120  # for the final fit; the predictions hardly change after this many


class LinearTerm(NamedTuple):
    scaling: Scaling
    penalty: float  # nu times the number of samples, which carries over to more samples
    offsets: list[tuple[Array, Array]]  # for the trained and held-out samples of each fold
    outcome: Outcome

    @classmethod
    def searched(
        cls,
        problem: HeadProblem,
        scaling: Scaling,
        raw: Examples,
        splits: list[Split],
        has_classes: bool,
    ) -> LinearTerm:
        """Choose the penalty with the least held-out loss."""
        examples = raw._replace(signals=scaling(raw.signals))
        folds = [Fold.of(examples, split) for split in splits]
        fits = [LinearFit(problem, fold.trained) for fold in folds]
        first = FIRST_PENALTY * problem.units.curvature * (fits[0].design.energies.mean() or 1)

        @functools.cache
        def term(exponent: int) -> LinearTerm:
            penalty, offsets, losses = float(first * 10.0**exponent), [], []
            for fit, (trained, held) in zip(fits, folds, strict=True):
                head = fit.solve(penalty / trained.size)
                offsets.append((times(head[0], trained.signals), times(head[0], held.signals)))
                losses.append(fit.losses(head, held))
            return cls(scaling, penalty, offsets, Outcome(np.concatenate(losses)))

        lowest = LOWEST_FOR_CLASSES if has_classes else LOWEST_EXPONENT
        return term(grid_search(lambda e: term(e).outcome.score, lowest, HIGHEST_EXPONENT))

    def added_to(self, folds: list[Fold]) -> list[Fold]:
        return [
            Fold(fold.trained.with_offsets(trained), fold.held.with_offsets(held))
            for fold, (trained, held) in zip(folds, self.offsets, strict=True)
        ]

    def weights(self, problem: HeadProblem, raw: Examples) -> Array:
        """Fit the term to all the samples."""
        features: Signals = self.scaling(raw.signals)
        fit = LinearFit(problem, raw._replace(signals=features))
        return fit.solve(self.penalty / raw.size, EXACT | {"maxiter": MOST_ITERATIONS})[0].astype(
            features.dtype
        )
