"""One dictionary with the linear model on its codes: predictions, and a gradient step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from spdict._backend import cpu
from spdict._backend.codes import Codes, product
from spdict._backend.dictionary import DenseDictionary
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.types import Array, Signals
from spdict._coding.coders import Lasso
from spdict._coding.gradient import Backward
from spdict._kernels import kernels
from spdict._proximal.losses import Loss
from spdict._proximal.penalties import unit_ball

# "D", "W", "intercept" and perhaps "Z". The matrices are column-major. A bilinear W has m rows
# for each output.
Parameters: TypeAlias = dict[str, Array]

AVERAGING_POWER = 9


def blended(
    mean: Parameters, new: Parameters, names: Iterable[str], t: int, threads: int
) -> Parameters:
    """A running mean of iterates, each weighted by about t ** AVERAGING_POWER.

    It follows the last tenth of a run of any length, without the noise of the last minibatches.
    """
    share = (AVERAGING_POWER + 1) / (t + AVERAGING_POWER)
    return new | {
        name: kernels(new[name].dtype).mix(mean[name], 1 - share, new[name], share, threads)
        for name in names
    }


@dataclass(frozen=True)
class Predictor:
    coder: Lasso
    bilinear: bool
    threads: int

    @staticmethod
    def mapped(parameters: Parameters, signals: Array) -> Array:
        return (signals.T @ parameters["Z"].T).T if "Z" in parameters else signals

    def codes(self, parameters: Parameters, signals: Signals) -> Codes:
        """Of any number of signals, in any layout."""
        atoms = parameters["D"]
        dictionary = DenseDictionary(atoms)
        if "Z" not in parameters:
            return self.coder.encode(signals, dictionary, self.threads).codes
        blocks = (dense_columns(signals, block) for block in checks.column_blocks(signals.shape))
        mapped = (self.mapped(parameters, np.asfortranarray(part, atoms.dtype)) for part in blocks)
        return Codes.side_by_side(
            [self.coder.encode(part, dictionary, self.threads).codes for part in mapped]
        )

    def predictions(self, parameters: Parameters, signals: Array, codes: Codes) -> Array:
        """In float64, so that a large intercept costs no digits."""
        scores = product(parameters["W"], codes, self.threads)
        if self.bilinear:
            forms = scores.T.reshape(codes.width, len(parameters["intercept"]), len(signals))
            scores = np.einsum("ncm,mn->cn", forms, signals)
        return np.add(scores, parameters["intercept"][:, None], order="F")

    def spread(self, slopes: Array, signals: Array) -> Array:
        """From the gradient in the predictions to that in W @ codes."""
        if not self.bilinear:
            return np.asfortranarray(slopes, signals.dtype)
        outer = slopes.T.astype(signals.dtype)[:, :, None] * signals.T[:, None, :]
        return np.asfortranarray(outer.reshape(signals.shape[1], -1).T)


@dataclass(frozen=True)
class Descent:
    """Projected gradient steps on the regularised objective."""

    predictor: Predictor
    loss: Loss
    nu: float
    nu2: float
    positive: bool

    @np.errstate(over="ignore", invalid="ignore")  # divergence shows in the loss
    def step(
        self,
        parameters: Parameters,
        signals: Array,
        targets: Array,
        unlabelled: Array | None,
        mu: float,
        rates: Mapping[str, float],
    ) -> tuple[Parameters, float]:
        """The parameters, with those in `rates` moved, and the mean loss before the step.

        The loss is infinite if the new parameters are not finite.
        """
        predictor, threads, atoms = self.predictor, self.predictor.threads, parameters["D"]
        signals = np.asfortranarray(signals, atoms.dtype)
        count, share = signals.shape[1], (1 - mu) / signals.shape[1]
        mapped = predictor.mapped(parameters, signals)
        factors = None
        if goes_through_codes := "D" in rates or "Z" in rates:
            room = max(min(min(atoms.shape[1], 128) ** 2, 2**22 // count), 1)
            factors = np.empty((room, count), atoms.dtype, order="F")
        codes = predictor.coder.solve(
            cpu.Inputs(mapped), DenseDictionary(atoms), threads, factors=factors
        ).codes
        predictions = predictor.predictions(parameters, signals, codes)
        slopes = self.loss.gradient(targets, predictions)
        spread = predictor.spread(slopes, signals)
        new = dict(parameters)

        if goes_through_codes:
            in_codes = kernels(atoms.dtype).sample_product(parameters["W"], spread, codes, threads)
            backward = Backward.of(
                mapped, atoms, codes, in_codes, predictor.coder.lambda2, factors, threads
            )
        if "D" in rates:
            new["D"] = np.empty_like(atoms)
            backward.add_atom_gradient(atoms, -rates["D"] * share, new["D"])
            if unlabelled is not None and mu > 0:
                self._add_coding_step(parameters, unlabelled, rates["D"] * mu, new["D"])
            kernels(atoms.dtype).project_atoms(new["D"], unit_ball(self.positive), threads)
        if "Z" in rates:
            new["Z"] = parameters["Z"] * (1 - rates["Z"] * self.nu2)
            new["Z"] -= (rates["Z"] * share) * (signals @ backward.signal_gradient.T).T
        if "W" in rates:
            new["W"] = parameters["W"] * (1 - rates["W"] * self.nu)
            by_atom = backward.codes_by_atom if goes_through_codes else codes.transposed()
            product(
                spread, by_atom, threads, weight=-rates["W"] * share, base=new["W"], out=new["W"]
            )
        if "intercept" in rates:
            new["intercept"] = parameters["intercept"] - rates["intercept"] * share * slopes.sum(1)
        is_finite = all(np.isfinite(new[name].sum()) for name in rates)
        return new, float(self.loss.value(targets, predictions).mean()) if is_finite else np.inf

    def _add_coding_step(
        self, parameters: Parameters, unlabelled: Array, rate: float, out: Array
    ) -> None:
        """The unlabelled cost moves D alone: it would shrink Z to zero."""
        atoms, threads = parameters["D"], self.predictor.threads
        mapped = self.predictor.mapped(parameters, np.asfortranarray(unlabelled, atoms.dtype))
        codes = self.predictor.coder.encode(mapped, DenseDictionary(atoms), threads).codes
        residuals = product(atoms, codes, threads, weight=-1, base=mapped)
        product(
            residuals, codes.transposed(), threads, weight=rate / codes.width, base=out, out=out
        )
