"""The loss of one regression problem and its first two derivatives, as functions of the scores."""

from __future__ import annotations

import itertools

import numpy as np

from spdict._base.constants.proximal import LossKind
from spdict._base.types import Array
from spdict._kernels.proximal.interface import Regression
from spdict._proximal.design import Design
from spdict._proximal.losses import Compiled

# A badly misclassified sample has a slope and almost no curvature. For the curvature, its own label
# counts as at least this probable, which keeps a Newton step within reach of the line search.
MIN_PROBABILITY = 1e-4


class DataFit:
    """The scores are X @ W, with one row per sample."""

    def __init__(self, problem: Regression) -> None:
        self.kind, self.targets, self.compiled = (
            problem.loss,
            problem.targets,
            Compiled(problem.loss),
        )
        self.shift = problem.shift if self.kind == LossKind.POISSON else 0.0
        self.weights = np.ones((1, 1)) if problem.weights is None else problem.weights
        self.is_plain = self.kind == LossKind.SQUARE and not np.isnan(self.targets).any()

    def value(self, scores: Array) -> float:
        """The weights of each sample's scores must be equal."""
        values = self.compiled.value(self.targets.T, (scores + self.shift).T)
        return float(np.sum(values * self.weights[:, 0]))

    def _unweighted_slopes(self, scores: Array) -> Array:
        return self.compiled.gradient(self.targets.T, (scores + self.shift).T).T

    def slopes(self, scores: Array) -> Array:
        return np.multiply(self._unweighted_slopes(scores), self.weights, order="F")

    def curvatures(self, scores: Array) -> Array:
        """Return the second derivative in each score, for a loss that is a sum over them."""
        if self.kind == LossKind.SQUARE:
            return 1.0 - np.isnan(self.targets)
        if self.kind == LossKind.POISSON:
            return np.asarray(
                self.targets / np.where(self.targets > 0, scores + self.shift, 1) ** 2
            )
        assert self.kind == LossKind.LOGISTIC
        wrong = abs(self._unweighted_slopes(scores))  # the probability of the other label
        return np.asarray(self.weights * wrong * np.maximum(1 - wrong, MIN_PROBABILITY))

    def hessian(self, design: Design, columns: Array, scores: Array) -> Array:
        """Return the Hessian in W[columns].ravel()."""
        size, width = len(columns), scores.shape[1]
        hessian = np.zeros((size, width, size, width))
        if self.kind != LossKind.SOFTMAX:
            for a, curvatures in enumerate(self.curvatures(scores).T):
                is_repeated = a and self.is_plain
                hessian[:, a, :, a] = (
                    hessian[:, 0, :, 0] if is_repeated else design.gram(columns, 0, curvatures)
                )
            return hessian.reshape(size * width, -1).T
        # A sample adds p[a] p[b] (e[a] - e[b]) (e[a] - e[b])' for each pair of classes.
        p = np.maximum(
            self._unweighted_slopes(scores) + self.targets, MIN_PROBABILITY * self.targets
        )
        for a, b in itertools.combinations(range(width), 2):
            block = design.gram(columns, 0, self.weights[:, 0] * p[:, a] * p[:, b])
            hessian[:, a, :, b] = hessian[:, b, :, a] = -block
            hessian[:, a, :, a] += block
            hessian[:, b, :, b] += block
        return hessian.reshape(size * width, -1).T
