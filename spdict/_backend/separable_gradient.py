"""The gradient of a loss through the lasso, in the factors of a separable dictionary.

gradient.py derives the gradient in D, which is R @ beta.T - (D @ beta) @ A.T for the residuals R.
The chain rule through unfolding.py turns each term M @ C.T into (the unfolding of M) @ Z.T, where Z
belongs to the codes C. So the gradient in D itself is never formed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spdict._backend.codes import Codes
from spdict._backend.gradient import checked_matrices, on_support
from spdict._backend.kronecker import Kronecker, SeparableDictionary, separable_form, synthesis
from spdict._backend.threads import SerialBlas, in_order
from spdict._backend.unfolding import block_of, signal_blocks, unfolded, unfolded_codes
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.types import Array
from spdict._kernels import kernels


class SeparableBackward(NamedTuple):
    """The gradient in a batch of signals, and what the gradients in the factors are made of."""

    factors: tuple[Array, ...]
    codes: Codes
    beta: Codes
    residuals: Array
    signal_gradient: Array
    threads: int

    @classmethod
    def of(
        cls,
        signals: Array,
        dictionary: SeparableDictionary,
        codes: Codes,
        code_gradient: Array,
        lambda2: float,
        inverse_factors: Array | None,
        threads: int,
    ) -> SeparableBackward:
        """Solve for beta. `code_gradient` has one value per non-zero entry of the codes.

        `inverse_factors` may hold the inverse Cholesky factors that the coder ended with.
        """
        right_sides, factors = codes.with_values(code_gradient), dictionary.matrix.factors
        beta = codes.with_values(
            kernels(dictionary.dtype).solve_on_supports(
                dictionary.for_kernels, lambda2, right_sides, inverse_factors, threads
            )
        )
        fit = synthesis(factors, codes, threads)
        residuals = np.subtract(signals, fit, out=fit)
        return cls(factors, codes, beta, residuals, synthesis(factors, beta, threads), threads)

    def factor_gradient(self, axis: int) -> Array:
        """Return the gradient in one factor, summed over the signals. Hold SerialBlas."""
        shape = [len(factor) for factor in self.factors]

        def term(matrix: Array, codes: Codes, block: slice) -> Array:
            Z = unfolded_codes(self.factors, block_of(codes, block), axis)
            return np.asarray(unfolded(matrix[:, block], shape, axis) @ Z.T)

        def of_block(block: slice) -> Array:
            first = term(self.residuals, self.beta, block)
            return np.asarray(first - term(self.signal_gradient, self.codes, block))

        parts = in_order(of_block, signal_blocks(self.factors, self.codes.width), self.threads)
        return sum(parts, np.zeros_like(self.factors[axis]))


def lasso_grad(
    X: object, D: Kronecker, A: object, grad_A: object, lambda2: float, threads: int
) -> tuple[Array, tuple[Array, ...]]:
    """Return the gradient in X, and the gradient in each factor."""
    all_signals, _, all_codes, all_gradients = checked_matrices(X, D, A, grad_A)
    matrices = all_signals, all_codes, all_gradients
    for name, matrix in zip(("X", "A", "grad_A"), matrices, strict=True):
        checks.finite(name, matrix)
    dtype = checks.precision(*matrices, *D.factors)
    dictionary = separable_form(D, dtype)
    signal_gradient = np.empty(all_signals.shape, dtype, order="F")
    factor_gradients = tuple(np.zeros(factor.shape, dtype, order="F") for factor in D.factors)
    with SerialBlas():
        for block in checks.column_blocks((max(D.shape), all_signals.shape[1])):
            codes, gradients = on_support(all_codes[:, block], all_gradients[:, block], dtype)
            signals = dense_columns(all_signals, block).astype(dtype, copy=False)
            backward = SeparableBackward.of(
                signals, dictionary, codes, gradients, lambda2, None, threads
            )
            signal_gradient[:, block] = backward.signal_gradient
            for axis, total in enumerate(factor_gradients):
                total += backward.factor_gradient(axis)
    return signal_gradient, factor_gradients
