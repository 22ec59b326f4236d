"""One dictionary with the linear model on its codes: predictions, and a gradient step.

The prediction is W a + intercept, where a is the lasso code of Z x in D. The code is a smooth
function of D and Z x wherever its support stays the same, so the gradient needs one linear solve on
that support. After each step, every atom that is learned lies in the unit ball.

Reference: Mairal, Bach and Ponce, "Task-driven dictionary learning", 2012, algorithm 1.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from spdict._backend import cpu
from spdict._backend.codes import Codes, product
from spdict._backend.dictionary import SolverDictionary
from spdict._backend.gradient import Backward
from spdict._backend.kronecker import separable_form, solver_form
from spdict._backend.separable_gradient import SeparableBackward
from spdict._base.columns import cheapest_form, dense_columns, norms, scaled
from spdict._base.types import Array, DType, Signals
from spdict._coding.coders import Lasso
from spdict._kernels import kernels
from spdict._learning.task import sparse_batches
from spdict._learning.task.examples import Targets
from spdict._learning.task.factors import Factorisation
from spdict._learning.task.sparse_batches import blocks_of, working_form
from spdict._learning.task.state import Parameters, Settings
from spdict._proximal.losses import Loss
from spdict._proximal.penalties import unit_ball

AVERAGING_POWER = 9  # the mean then follows the last tenth of a run of any length
# The coder hands over the Cholesky factor of each code for the gradient. These limits bound the
# memory for them. The factor of a larger support is computed again.
LARGEST_KEPT_SUPPORT = 128
FACTOR_ENTRIES = 2**22


def running_mean(
    mean: Parameters, new: Parameters, names: Iterable[str], t: int, threads: int
) -> Parameters:
    """Add iterate number t to a mean whose weights grow as t ** AVERAGING_POWER."""
    weight = (AVERAGING_POWER + 1) / (t + AVERAGING_POWER)
    pairs = ((name, getattr(mean, name), getattr(new, name)) for name in names)
    return new._replace(
        **{name: kernels(b.dtype).mix(a, 1 - weight, b, weight, threads) for name, a, b in pairs}
    )


def mapped(Z: Array | None, signals: Signals) -> Signals:
    return signals if Z is None else (signals.T @ Z.T).T


@dataclass(frozen=True)
class Predictor:
    coder: Lasso
    bilinear: bool
    threads: int
    constant: float | None = None  # see `inputs`
    factorisation: Factorisation | None = None  # of a Kronecker dictionary

    @classmethod
    def of(cls, settings: Settings, threads: int) -> Predictor:
        coder = Lasso(settings["lambda1"], settings["lambda2"], positive=settings["posAlpha"])
        factorisation = Factorisation(settings["factors"]) if "factors" in settings else None
        return cls(coder, settings["bilinear"], threads, settings.get("constant"), factorisation)

    def dictionary(self, part: Parameters, is_reused: bool = False) -> SolverDictionary:
        if self.factorisation is None:
            return SolverDictionary(part.D, is_reused=is_reused)
        return solver_form(self.factorisation.dictionary(part.D), part.D.dtype)

    def optimiser(
        self, loss: Loss, nu: float, nu2: float, positive_atoms: bool
    ) -> ProjectedGradient:
        return ProjectedGradient(self, loss, nu, nu2, positive_atoms)

    def prepared(self, signals: Signals, dtype: DType) -> Signals:
        """Return a minibatch in the form that the steps of all the predictors share."""
        return working_form(signals, dtype)

    def largest_correlation(self, part: Parameters, signals: Signals) -> float:
        return float(abs(self.dictionary(part).matrix.T @ self.inputs(part, signals)).max())

    def inputs(self, part: Parameters, signals: Signals) -> Signals:
        """Return what is coded: Z x, or with a constant c, (Z x, c) divided by its norm."""
        inputs = mapped(part.Z, working_form(signals, part.D.dtype))
        if self.constant is None:
            return inputs
        factors = (1 / np.hypot(norms(inputs), self.constant)).astype(inputs.dtype)
        if not isinstance(inputs, np.ndarray):
            last_row = sparse.csc_array(self.constant * factors[None])
            return sparse.vstack([scaled(inputs, factors, inputs.dtype), last_row], format="csc")
        result = np.empty((len(inputs) + 1, len(factors)), inputs.dtype, order="F")
        np.multiply(inputs, factors, out=result[:-1])
        result[-1] = self.constant * factors
        return result

    def mapped_gradient(self, inputs: Any, gradient: Array) -> Array:
        """Turn the gradient in the inputs into the gradient in Z x. The inputs are dense."""
        if self.constant is None:
            return gradient
        tangent = gradient - inputs * np.einsum("ij,ij->j", inputs, gradient)
        return np.asarray(tangent[:-1] * (inputs[-1] / self.constant))

    def codes(
        self, part: Parameters, signals: Signals, dictionary: SolverDictionary | None = None
    ) -> Codes:
        """Code any number of signals, in any layout. `dictionary` is the prepared form of D."""
        dictionary = dictionary or self.dictionary(part)
        if part.Z is None and self.constant is None:
            return self.coder.encode(signals, dictionary, self.threads).codes
        blocks = (self.inputs(part, signals[:, b]) for b in blocks_of(signals, part.D.shape[1]))
        return Codes.side_by_side(
            [self.coder.encode(block, dictionary, self.threads).codes for block in blocks]
        )

    def has_codes(self, part: Parameters, signals: Signals) -> bool:
        """Return whether any code is not zero. The first few signals usually settle that."""
        return any(self.codes(part, some).values.size for some in (signals[:, :3], signals))

    def products(self, W: Array, signals: Signals, codes: Codes) -> Array:
        """Return the predictions without their intercept, with one row per output."""
        if not self.bilinear:
            return product(W, codes, self.threads)
        if not isinstance(signals, np.ndarray):
            return sparse_batches.bilinear_forms(W, signals, codes)
        forms = product(W, codes, self.threads).T
        forms = forms.reshape(codes.width, len(W) // len(signals), len(signals))
        return np.asarray(np.einsum("ncm,mn->cn", forms, signals))

    def predictions(self, part: Parameters, signals: Signals, codes: Codes) -> Array:
        """The result is in float64, so that a large intercept costs no digits."""
        return np.add(self.products(part.W, signals, codes), part.intercept[:, None], order="F")

    def scores(
        self,
        parameters: list[Parameters],
        signals: Signals,
        dictionaries: list[SolverDictionary] | None = None,
    ) -> list[Array]:
        """Return the predictions of each predictor, for any number of signals."""
        W = parameters[0].W
        height = len(W) if isinstance(signals, np.ndarray) or not self.bilinear else W.shape[1]
        dictionaries = dictionaries or [self.dictionary(part) for part in parameters]
        scores: list[list[Array]] = [[] for _ in parameters]
        for block in blocks_of(signals, height):
            some = cheapest_form(signals[:, block])
            for blocks, part, dictionary in zip(scores, parameters, dictionaries, strict=True):
                blocks.append(self.predictions(part, some, self.codes(part, some, dictionary)))
        return [np.hstack(blocks) for blocks in scores]

    def signal_gradient(
        self, part: Parameters, signals: Array, targets: Targets, loss: Loss
    ) -> Array:
        """Return the gradient of each sample's loss in Z x, through its code."""
        inputs = dense_columns(self.inputs(part, signals), slice(None))
        codes = self.codes(part, signals)
        slopes = targets.slopes(loss, self.predictions(part, signals, codes))
        in_product = self.product_gradient(slopes, signals)
        backward = self.backward(part, inputs, codes, in_product)
        return self.mapped_gradient(inputs, backward.signal_gradient)

    def backward(
        self,
        part: Parameters,
        inputs: Signals,
        codes: Codes,
        in_product: Signals,
        factors: Array | None = None,
    ) -> Backward | SeparableBackward:
        """Pass the gradient in W @ codes back through the lasso."""
        if isinstance(in_product, np.ndarray):
            in_codes = kernels(part.D.dtype).sample_product(part.W, in_product, codes, self.threads)
        else:
            in_codes = sparse_batches.at_codes(part.W, in_product, codes)
        ridge = self.coder.lambda2
        if self.factorisation is None:
            return Backward.of(inputs, part.D, codes, in_codes, ridge, factors, self.threads)
        form = separable_form(self.factorisation.dictionary(part.D), part.D.dtype)
        dense = dense_columns(inputs, slice(None))
        return SeparableBackward.of(dense, form, codes, in_codes, ridge, factors, self.threads)

    def product_gradient(self, slopes: Array, signals: Signals) -> Signals:
        """Turn the gradient in the predictions into the gradient in W @ codes."""
        if not self.bilinear:
            return np.asfortranarray(slopes, signals.dtype)
        if not isinstance(signals, np.ndarray):
            return sparse_batches.outer_products(slopes, signals)
        outer = slopes.T.astype(signals.dtype)[:, :, None] * signals.T[:, None, :]
        return np.asfortranarray(outer.reshape(signals.shape[1], -1).T)


@dataclass(frozen=True)
class ProjectedGradient:
    """Projected gradient steps on the regularised objective."""

    predictor: Predictor
    loss: Loss
    nu: float
    nu2: float
    positive_atoms: bool

    @functools.cached_property
    def _scratch(self) -> Callable[..., Array]:
        """Steps of one size share this memory, because the system clears each fresh page."""
        return functools.lru_cache(1)(functools.partial(np.empty, order="F"))

    @np.errstate(over="ignore", invalid="ignore")  # divergence shows in the loss
    def step(
        self,
        part: Parameters,
        signals: Signals,
        targets: Targets,
        unlabelled: Signals | None,
        mu: float,
        rates: Mapping[str, float],
    ) -> tuple[Parameters, float]:
        """Move the parameters that `rates` names. Return them, and the mean loss before the step.

        The loss is infinite if the new parameters are not finite.
        """
        predictor, threads = self.predictor, self.predictor.threads
        D, W, intercept, Z = part
        signals = working_form(signals, D.dtype)
        count, weight = signals.shape[1], (1 - mu) / signals.shape[1]
        inputs, factors = predictor.inputs(part, signals), None
        if "D" in rates or "Z" in rates:
            room = min(min(W.shape[1], LARGEST_KEPT_SUPPORT) ** 2, FACTOR_ENTRIES // count)
            factors = self._scratch((max(room, 1), count), D.dtype)
        codes = predictor.coder.solve(
            cpu.Inputs(inputs), predictor.dictionary(part), threads, factors=factors
        ).codes
        predictions = predictor.predictions(part, signals, codes)
        slopes = targets.slopes(self.loss, predictions)
        in_product = predictor.product_gradient(slopes, signals)

        if factors is not None:
            backward = predictor.backward(part, inputs, codes, in_product, factors)
        if "D" in rates:
            D = self._moved_atoms(D, backward, -rates["D"] * weight)
            if unlabelled is not None and mu > 0:
                self._add_unlabelled_step(part, unlabelled, rates["D"] * mu, D)
            kernels(D.dtype).project_atoms(D, unit_ball(self.positive_atoms), threads)
        if Z is not None and "Z" in rates:
            Z = Z * (1 - rates["Z"] * self.nu2)
            in_mapped = predictor.mapped_gradient(inputs, backward.signal_gradient)
            Z -= (rates["Z"] * weight) * (signals @ in_mapped.T).T
        if "W" in rates:
            W = W * (1 - rates["W"] * self.nu)
            by_atom = codes.transposed()
            product(in_product, by_atom, threads, weight=-rates["W"] * weight, base=W, out=W)
        if "intercept" in rates:
            intercept = intercept - rates["intercept"] * weight * slopes.sum(1)
        new = Parameters(D, W, intercept, Z)
        if not all(math.isfinite(getattr(new, name).sum()) for name in rates):
            return new, math.inf
        return new, float(targets.losses(self.loss, predictions).sum()) / count

    def _moved_atoms(self, D: Array, backward: Backward | SeparableBackward, step: float) -> Array:
        if isinstance(backward, Backward):
            backward.add_atom_gradient(D, step, moved := np.empty_like(D))
        else:
            assert self.predictor.factorisation is not None
            self.predictor.factorisation.add_gradient(backward, step, moved := D.copy("F"))
        return moved

    def _add_unlabelled_step(
        self, part: Parameters, unlabelled: Signals, rate: float, out: Array
    ) -> None:
        """The cost of the unlabelled signals moves only D, because it would shrink Z to zero."""
        threads = self.predictor.threads
        inputs = self.predictor.inputs(part, unlabelled)
        codes = self.predictor.coder.encode(inputs, self.predictor.dictionary(part), threads).codes
        weight = rate / codes.width
        if (factorisation := self.predictor.factorisation) is not None:
            backward = factorisation.of_fit(
                part.D, dense_columns(inputs, slice(None)), codes, threads
            )
            factorisation.add_gradient(backward, weight, out)
            return
        if isinstance(inputs, np.ndarray):
            inputs = product(part.D, codes, threads, weight=-1, base=inputs)
        else:  # The residuals would be dense, so (X - D A) A^T is taken as X A^T - D (A A^T).
            mixing = Codes.of(sparse.csc_array(codes.to_array() @ codes.to_array().T))
            product(part.D, mixing, threads, weight=-weight, base=out, out=out)
        product(inputs, codes.transposed(), threads, weight=weight, base=out, out=out)
