"""Settings chosen by short trials on a sample of the training data, part of it held out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from spdict._learning.batches import Purpose, Shuffled, generator
from spdict._learning.task.head import HeadFit, Units, has_diverged
from spdict._learning.task.model import scores_of
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Descent, Parameters, Predictor
from spdict._types import Array

HELD_OUT_SIGNALS = 3000
TRIAL_SIGNALS = 24_000
TRIAL_STEPS = 120
RUNG = math.sqrt(10)
NU = 1e-5  # in natural units
DEBUG=False


def climb(score: Callable[[int], float], lowest: int, highest: int) -> int:
    """The rung of least score, found by walking from 0 while it falls. Failure scores inf."""
    score, best = functools.cache(score), 0
    while best > lowest and score(best) == math.inf:
        best -= 1
    for direction in (1, -1):
        while lowest <= best + direction <= highest and score(best + direction) < score(best):
            best += direction
    return best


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
        options, signals, results = self.options, self.signals[:, columns], []
        share_codes = all(np.ndim(given) <= 2 for given in (options.D, options.Z))  # type: ignore[arg-type]
        for part, targets in zip(parameters, self.targets, strict=False):
            if not (results and share_codes):
                codes = self.predictor.codes(part, signals)
                fit = HeadFit(self.predictor, signals, codes, options.intercept)
            head = fit.solve(options.loss, targets[:, columns], self.units, nu)
            results.append(part | head | {"W": head["W"].astype(options.dtype, order="F")})
        return results

    def _held_out_loss(self, parameters: list[Parameters]) -> float:
        held = self._split[1]
        scores = scores_of(self.predictor, parameters, self.signals[:, held])
        pairs = zip(self.targets, scores, strict=False)
        loss = sum(self.options.loss.value(y[:, held], p).mean() for y, p in pairs)
        return float(loss) if np.isfinite(loss) else math.inf

    def tuned_nu(self, parameters: list[Parameters]) -> float:
        """Small, unless a larger one does better on held-out signals."""
        least = NU * self._stiffness
        if self.options.W is not None:
            return least

        def score(rung: int) -> float:
            return self._held_out_loss(self.fitted(parameters, self._split[0], least * 10**rung))

        return float(least * 10 ** climb(score, 0, 5))

    def balanced_mu(self) -> float:
        """The weight at which the two costs are of one size."""
        if self.unlabelled is None:
            return 0.0
        return self.units.loss / (self.units.loss + self.code_norm**2)

    def _natural_rates(self, mu: float) -> dict[str, float]:
        rates = {
            "D": 1 / ((1 - mu) * self.units.loss + mu * self.code_norm**2),
            "W": 1 / (self._stiffness * max(1 - mu, 1e-30)),
            "intercept": 0.1 / (self.units.curvature * max(1 - mu, 1e-30)),
            "Z": (self.code_norm / self.signal_norm) ** 2 / (self.units.loss * max(1 - mu, 1e-30)),
        }
        return {name: rates[name] for name in self.options.learn}

    def tuned_rates(
        self, parameters: list[Parameters], descent: Descent, mu: float, size: int
    ) -> dict[str, float]:
        """Those that leave the least held-out loss after a short run."""
        trained = self._split[0]
        if self.options.W is None:
            parameters = self.fitted(parameters, trained, descent.nu)
        labelled = Shuffled(tuple(part[:, trained] for part in (self.signals, *self.targets)), size)
        unlabelled = None if self.unlabelled is None else Shuffled((self.unlabelled,), size)

        @functools.cache
        def trial(*rates: float) -> float:
            moved = list(parameters)
            for t in range(TRIAL_STEPS):
                signals, *targets = labelled.at(self.seed, t)
                others = None if unlabelled is None else unlabelled.at(self.seed, t)[0]
                decay = min(1, TRIAL_STEPS / 10 / (t + 1))
                now = {name: rate * decay for name, rate in zip(self.options.learn, rates, strict=True)}
                for i, part in enumerate(moved):
                    moved[i], loss = descent.step(part, signals, targets[i], others, mu, now)
                    if has_diverged(loss, self.units.constant_loss, self.units.loss):
                        return math.inf
            r = self._held_out_loss(moved)
            if DEBUG: print(rates, r)
            return r

        def tuned(rates: dict[str, float], names: Iterable[str]) -> dict[str, float]:
            def at(rung: int) -> dict[str, float]:
                return rates | {name: rates[name] * RUNG**rung for name in names}

            return at(climb(lambda rung: trial(*at(rung).values()), -10, 6))

        rates = tuned(self._natural_rates(mu), self.options.learn)
        if "W" in rates and ("D" in rates or "Z" in rates):
            rates = tuned(rates, ["W"])
        return rates
