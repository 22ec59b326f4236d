"""Short trials on a sample of the training data, of which a part is held out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdict._base.columns import dense_columns, selected
from spdict._base.types import Array, Signals
from spdict._learning.batches import Purpose, Shuffled, generator
from spdict._learning.task.examples import Examples, times
from spdict._learning.task.head import EXACT, ROUGH, Design, HeadProblem, has_diverged
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Predictor, running_mean
from spdict._learning.task.state import Parameters

FOLDS = 5  # so a trial holds out a fifth of the samples
FEWEST_HELD_OUT, MOST_HELD_OUT = 4, 3000  # per fold
GRID_RATIO = math.sqrt(10)  # between neighbouring step sizes


def loss_weight(mu: float) -> float:
    """Return the weight of the loss, which scales its settings. If it is 0, any scale will do."""
    return 1 - mu or 1.0


def grid_search(score: Callable[[int], float], lowest: int, highest: int) -> int:
    """Return a local minimum, found by walking from 0 while the score falls. Failure scores inf."""
    score, best = functools.cache(score), 0
    while best > lowest and score(best) == math.inf:
        best -= 1
    for direction in (1, -1):
        while lowest <= best + direction <= highest and score(best + direction) < score(best):
            best += direction
    return best


def significance(before: Array, after: Array) -> float:
    """Return the mean fall of the samples' losses, in units of its standard error."""
    if not np.isfinite(after).all():
        return -math.inf
    if not np.isfinite(before).all():
        return math.inf
    gains = before - after
    return float(gains.mean() * math.sqrt(len(gains)) / (gains.std() or np.finfo(float).eps))


def decay(steps: int) -> list[float]:
    """Return the factors of the step size in a trial: the default schedule, on a smaller scale."""
    return [min(1, steps / 3 / t) for t in range(1, steps + 1)]


class Split(NamedTuple):
    trained: Array
    held: Array


def splits(
    count: int, labels: Array | None, seed: int, most_trained: int, folds: int = 1
) -> list[Split]:
    """Split the columns at random, with the same fraction of each class held out.

    A handful of samples cannot be split, so they serve as both parts.
    """
    order = generator(seed, Purpose.HOLD_OUT).permutation(count)
    if count < FOLDS * FEWEST_HELD_OUT:
        return [Split(order, order)]
    order = order[: most_trained + min(most_trained // (FOLDS - 1), MOST_HELD_OUT)]
    if labels is not None:
        order = order[np.argsort(labels[order], kind="stable")]
    period = max(FOLDS, len(order) // MOST_HELD_OUT)
    masks = (np.arange(len(order)) % period == fold for fold in range(1, folds + 1))
    return [Split(np.sort(order[~is_held]), np.sort(order[is_held])) for is_held in masks]


def are_windows(signals: Signals) -> bool:
    """Return whether each signal is the previous one, shifted: the windows of a time series."""
    first = dense_columns(signals, slice(FOLDS * FEWEST_HELD_OUT))
    if len(first) < 2 or first.shape[1] < FOLDS * FEWEST_HELD_OUT:
        return False
    return any(np.array_equal(rows[1:, :-1], rows[:-1, 1:]) for rows in (first, first[::-1]))


def splits_in_time(count: int, most_trained: int, folds: int) -> list[Split]:
    """Hold out whole periods, the latest first, since neighbouring windows are nearly copies."""
    columns = np.arange(count)[-most_trained * FOLDS // (FOLDS - 1) :]
    periods = np.array_split(columns, FOLDS)[::-1]
    return [Split(np.setdiff1d(columns, held), held) for held in periods[:folds]]


class Fold(NamedTuple):
    trained: Examples
    held: Examples

    @classmethod
    def of(cls, examples: Examples, split: Split) -> Fold:
        return cls(examples.take(split.trained), examples.take(split.held))


class LinearFit:
    """A linear model of the signals themselves, for all the predictors."""

    def __init__(self, problem: HeadProblem, examples: Examples) -> None:
        self._problem, self._targets = problem, examples.targets
        self.design = Design.of_features(examples.signals)

    def solve(self, nu: float, limits: dict[str, float] = ROUGH) -> tuple[Array, Array]:
        heads = [self._problem.solve(self.design, part, nu, limits) for part in self._targets]
        return np.vstack([head[0] for head in heads]), np.hstack([head[1] for head in heads])

    def losses(self, head: tuple[Array, Array], examples: Examples) -> Array:
        scores = times(head[0], examples.signals) + head[1][:, None]
        return examples.losses(self._problem.criterion, np.split(scores, len(self._targets)))


def constant_losses(problem: HeadProblem, fold: Fold) -> Array:
    """Return the held-out losses of the best prediction that ignores the signal."""
    trained, held = (
        Examples(np.empty((0, part.size)), [t._replace(offsets=None) for t in part.targets])
        for part in fold
    )
    fit = LinearFit(problem._replace(with_intercept=True), trained)
    return fit.losses(fit.solve(0, EXACT), held)


def code_designs(
    predictor: Predictor, parameters: list[Parameters], signals: Signals
) -> list[Design]:
    """Code the signals, only once if all the predictors start from the same D and Z."""
    designs: list[Design] = []
    first = parameters[0]
    for part in parameters:
        if designs and np.array_equal(part.D, first.D) and np.array_equal(part.Z, first.Z):  # type: ignore[arg-type]
            designs.append(designs[0])
        else:
            designs.append(Design.of_codes(predictor, signals, predictor.codes(part, signals)))
    return designs


def with_heads(
    problem: HeadProblem,
    parameters: list[Parameters],
    designs: list[Design],
    examples: Examples,
    nu: float,
    limits: dict[str, float] = EXACT,
) -> list[Parameters]:
    """Give the parameters the W and intercept that are optimal for their codes."""
    results = []
    for part, design, targets in zip(parameters, designs, examples.targets, strict=True):
        W, intercept = problem.solve(design, targets, nu, limits)
        results.append(part._replace(W=W.astype(part.D.dtype, order="F"), intercept=intercept))
    return results


class Outcome(NamedTuple):
    losses: Array  # of the held-out samples of all the folds
    training_loss: float = math.inf  # the mean over the last third of the steps
    parameters: list[Parameters] = []  # noqa: RUF012  (after the steps on the first fold)

    @property
    def score(self) -> float:
        return float(self.losses.mean())


@dataclass(frozen=True)
class Trials:
    """Trials of one kind of model. Each of their `starts` has the parameters for one fold."""

    options: Options
    problem: HeadProblem
    predictor: Predictor
    folds: list[Fold]
    unlabelled: Signals | None
    mu: float
    batch_size: int
    seed: int

    def held_out(self, starts: list[list[Parameters]]) -> Outcome:
        losses = [
            held.losses(self.problem.criterion, self.predictor.scores(parameters, held.signals))
            for parameters, (_, held) in zip(starts, self.folds, strict=True)
        ]
        return Outcome(np.concatenate(losses))

    def _batches(self, count: int) -> Callable[[int], Array]:
        order = Shuffled((np.arange(count)[None],), self.batch_size)
        return lambda t: order.at(self.seed, t)[0][0]

    def run(
        self,
        starts: list[list[Parameters]],
        nu: float,
        rates: dict[str, float],
        factors: Iterable[float],
    ) -> Outcome:
        """Take one step for each of the factors, by which the step sizes are multiplied."""
        options, units, factors = self.options, self.problem.units, list(factors)
        optimiser = self.predictor.optimiser(
            options.loss, nu, options.nu2 or 0.0, options.positive_atoms
        )
        averaged = () if options.average is False else options.learn
        pool = self.unlabelled
        unlabelled_at = self._batches(1 if pool is None else pool.shape[1])
        ends, late_losses = [], []
        for start, (trained, _) in zip(starts, self.folds, strict=True):
            moved, means, labelled_at = list(start), list(start), self._batches(trained.size)
            for t, factor in enumerate(factors):
                batch = trained.take(labelled_at(t))
                signals = self.predictor.prepared(batch.signals, options.dtype)
                others = None if pool is None else selected(pool, unlabelled_at(t))
                now = {name: rate * factor for name, rate in rates.items()}
                for i, targets in enumerate(batch.targets):
                    moved[i], loss = optimiser.step(
                        moved[i], signals, targets, others, self.mu, now
                    )
                    if has_diverged(loss, units.constant_loss, units.loss):
                        return Outcome(np.full(sum(f.held.size for f in self.folds), math.inf))
                    means[i] = running_mean(means[i], moved[i], averaged, t + 1, options.threads)
                    late_losses += [loss] * (3 * (t + 1) > 2 * len(factors))
            ends.append(means)
        return Outcome(self.held_out(ends).losses, float(np.mean(late_losses)), ends[0])

    def significance(self, outcome: Outcome) -> float | None:
        """Return by how many standard errors an outcome beats a constant, if data is held out."""
        if self.folds[0].held.size == self.folds[0].trained.size:
            return None
        constant = np.concatenate([constant_losses(self.problem, fold) for fold in self.folds])
        return float(np.nan_to_num(significance(constant[: len(outcome.losses)], outcome.losses)))
