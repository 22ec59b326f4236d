"""Settings chosen by short trials on a sample of the training data, part of it held out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from spdict._base.types import Array
from spdict._learning.batches import Purpose, Shuffled, generator
from spdict._learning.task.head import HeadFit, Units, has_diverged
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Predictor, ProjectedGradient, running_mean
from spdict._learning.task.state import Parameters

HELD_OUT_SIGNALS = 3000
TRIAL_SIGNALS = 24_000
TRIAL_DECAY = [min(1, 40 / t) for t in range(1, 121)]
SAFETY_FACTOR = 1.5  # a step that is this much larger than the chosen one must still do no harm
# The step sizes on the grid are the natural ones times GRID_RATIO ** exponent.
GRID_RATIO = math.sqrt(10)
LOWEST_EXPONENT, CAUTIOUS_EXPONENT, HIGHEST_EXPONENT = -10, -2, 6
NU = 1e-5  # in natural units


def loss_weight(mu: float) -> float:
    """The weight of the loss, to size its settings by. If it has none, any size will do."""
    return 1 - mu or 1.0


def grid_search(score: Callable[[int], float], lowest: int, highest: int) -> int:
    """The exponent of least score, found by walking from 0 while it falls. Failure scores inf."""
    score, best = functools.cache(score), 0
    while best > lowest and score(best) == math.inf:
        best -= 1
    for direction in (1, -1):
        while lowest <= best + direction <= highest and score(best + direction) < score(best):
            best += direction
    return best


def _exponent_for_weights(score: Callable[[int], float], start: float, highest: int) -> int:
    """W starts at its optimum, so a trial barely tells its steps apart, while a long run needs it
    to keep up with D. So go to two exponents under the highest that keeps most of the best gain."""
    best = top = grid_search(score, -4, HIGHEST_EXPONENT)
    while top < highest and start - score(top + 1) > 0.9 * (start - score(best)) > 0:
        top += 1
    return max(best, top - 2)


@dataclass
class Sample:
    options: Options
    predictor: Predictor
    signals: Array
    targets: list[Array]  # for each predictor
    unlabelled: Array | None
    units: Units
    signal_norm: float
    code_norm: float
    seed: int

    @functools.cached_property
    def _split(self) -> tuple[Array, Array]:
        """Columns to train on and to hold out. A handful of signals serve as both."""
        count = self.signals.shape[1]
        order = generator(self.seed, Purpose.HOLD_OUT).permutation(count)
        held = min(count // 5, HELD_OUT_SIGNALS)
        if held < 4:
            return order, order
        return np.sort(order[held : held + TRIAL_SIGNALS]), np.sort(order[:held])

    @property
    def _stiffness(self) -> float:
        """The size of the loss's second derivative in W."""
        feature_norm = self.code_norm * (self.signal_norm if self.options.bilinear else 1)
        return self.units.curvature * feature_norm**2

    def fitted(
        self, parameters: list[Parameters], columns: slice | Array, nu: float
    ) -> list[Parameters]:
        """With the W and intercept that are optimal on these columns."""
        options, signals = self.options, self.signals[:, columns]
        results: list[Parameters] = []
        share_codes = all(np.ndim(given) <= 2 for given in (options.D, options.Z))  # type: ignore[arg-type]
        for part, targets in zip(parameters, self.targets, strict=False):
            if not (results and share_codes):
                codes = self.predictor.codes(part, signals)
                fit = HeadFit(self.predictor, signals, codes, options.intercept)
            W, intercept = fit.solve(options.loss, targets[:, columns], self.units, nu)
            results.append(part._replace(W=W.astype(options.dtype, order="F"), intercept=intercept))
        return results

    def _held_out_losses(self, parameters: list[Parameters]) -> Array:
        held = self._split[1]
        scores = self.predictor.scores(parameters, self.signals[:, held])
        pairs = zip(self.targets, scores, strict=False)
        losses = np.mean([self.options.loss.value(y[:, held], p) for y, p in pairs], axis=0)
        return np.where(np.isfinite(losses), losses, math.inf)

    def tuned_nu(self, parameters: list[Parameters]) -> float:
        """Small, unless a larger one does better on held-out signals."""
        least = NU * self._stiffness
        if self.options.W is not None:
            return least

        def score(exponent: int) -> float:
            fitted = self.fitted(parameters, self._split[0], least * 10**exponent)
            return float(self._held_out_losses(fitted).mean())

        return float(least * 10 ** grid_search(score, 0, 5))

    def balanced_mu(self) -> float:
        """The weight at which the two costs are of one size."""
        if self.unlabelled is None:
            return 0.0
        return self.units.loss / (self.units.loss + self.code_norm**2)

    def _natural_rates(self, mu: float) -> dict[str, float]:
        rates = {
            "D": 1 / ((1 - mu) * self.units.loss + mu * self.code_norm**2),
            "W": 1 / (self._stiffness * loss_weight(mu)),
            "intercept": 0.1 / (self.units.curvature * loss_weight(mu)),
            "Z": (self.code_norm / self.signal_norm) ** 2 / (self.units.loss * loss_weight(mu)),
        }
        return {name: rates[name] for name in self.options.learn}

    def tuned_rates(
        self, parameters: list[Parameters], optimiser: ProjectedGradient, mu: float, size: int
    ) -> dict[str, float]:
        """Those that leave the least held-out loss after a short run."""
        trained = self._split[0]
        if self.options.W is None:
            parameters = self.fitted(parameters, trained, optimiser.nu / loss_weight(mu))
        labelled = Shuffled(tuple(part[:, trained] for part in (self.signals, *self.targets)), size)
        unlabelled = None if self.unlabelled is None else Shuffled((self.unlabelled,), size)

        averaged = () if self.options.average is False else self.options.learn

        def losses_after(rates: dict[str, float], factors: Iterable[float]) -> Array:
            moved, means = list(parameters), list(parameters)
            for t, factor in enumerate(factors):
                signals, *targets = labelled.at(self.seed, t)
                others = None if unlabelled is None else unlabelled.at(self.seed, t)[0]
                now = {name: rate * factor for name, rate in rates.items()}
                for i, part in enumerate(moved):
                    moved[i], loss = optimiser.step(part, signals, targets[i], others, mu, now)
                    if has_diverged(loss, self.units.constant_loss, self.units.loss):
                        return np.full(len(self._split[1]), math.inf)
                    means[i] = running_mean(
                        means[i], moved[i], averaged, t + 1, self.options.threads
                    )
            return self._held_out_losses(means)

        def rates_at(exponent: int, extra_for_W: int) -> dict[str, float]:
            natural = self._natural_rates(mu).items()
            return {
                name: rate * GRID_RATIO ** (exponent + extra_for_W * (name == "W"))
                for name, rate in natural
            }

        @functools.cache
        def trial(exponent: int, extra_for_W: int) -> Array:
            return losses_after(rates_at(exponent, extra_for_W), TRIAL_DECAY)

        before = self._held_out_losses(parameters)
        exponent, extra = (
            grid_search(
                lambda exponent: trial(exponent, 0).mean(), LOWEST_EXPONENT, HIGHEST_EXPONENT
            ),
            0,
        )
        if "W" in self.options.learn and {"D", "Z"} & set(self.options.learn):
            extra = _exponent_for_weights(
                lambda extra: trial(exponent, extra).mean(),
                before.mean(),
                HIGHEST_EXPONENT - exponent,
            )

        # Among a few held-out signals, a large step can win by luck.
        gains = before - trial(exponent, extra)
        if gains.mean() == -math.inf or gains.mean() < 2 * gains.std() / math.sqrt(len(gains)):
            exponent = min(exponent, CAUTIOUS_EXPONENT)

        # A trial can recover from a step that wrecks the start; a run at full step may not.
        start, constant = before.mean(), self.units.constant_loss
        ceiling = start + max((constant - start) / 2, self.units.loss / 50)
        while exponent > LOWEST_EXPONENT and not all(
            losses_after(rates_at(exponent, extra), [SAFETY_FACTOR] * steps).mean() <= ceiling
            for steps in (4, 30)
        ):
            exponent -= 1
        return rates_at(exponent, extra)
