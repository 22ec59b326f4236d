"""The start of a run: the atoms of `train_conv`, the W that is optimal for them, and the settings.

The penalties are chosen by the held-out loss of that model, and the step sizes by short trials.
Every default is a multiple of a natural size of the data, so that units and offsets do not matter.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spdict._base import checks
from spdict._base.types import Array
from spdict._coding.coders import Lasso
from spdict._convolution.task.features import ROUNDING, Features
from spdict._convolution.task.predictor import (
    Architecture,
    ConvPredictor,
    MeanOverSamples,
    by_sample,
    by_signal,
)
from spdict._convolution.task.samples import mean_size, row_of_arrays
from spdict._convolution.train import train_conv
from spdict._kernels import kernels
from spdict._learning.batches import Batches, Purpose, generator
from spdict._learning.storage import Progress
from spdict._learning.task import plain, tuning
from spdict._learning.task.examples import Examples, Preprocessing, Samples, Targets
from spdict._learning.task.feed import Feed
from spdict._learning.task.head import EXACT, ROUGH, HeadProblem, Units
from spdict._learning.task.initial import INTERCEPT_STEP, Start
from spdict._learning.task.options import Options
from spdict._learning.task.start import progress_of, task_of
from spdict._learning.task.state import Parameters
from spdict._learning.task.targets import Task
from spdict._learning.task.tuning import Fold, Trials, grid_search
from spdict._proximal.penalties import unit_ball

# The numbers of samples from which the first atoms are learned, on which the trials run, and to
# which W is fitted. Pooling leaves only one target per signal, so it needs more of them.
ATOM_SAMPLES = 2**17
TRIAL_SAMPLES = {"pooled": 2**20, "local": 2**18}
HEAD_SAMPLES = {"pooled": 2**23, "local": 2**20}
FEWEST_SIGNALS = 200  # with pooling, in the trials and in the fit of W, however large they are
MOST_SIGNALS = 20_000  # however small they are, because each has a cost of its own
FEWEST_FOR_ATOMS = 16  # signals, so that most of the classes take part
ATOM_ITERATIONS = 30  # of `train_conv`; supervised training moves the atoms on anyway
# Without pooling, the start is nearer to the optimum, and a gain needs more steps to show.
POOLED_TRIAL_STEPS, LOCAL_TRIAL_STEPS = 40, 150
EPOCHS, FEWEST_ITERATIONS, MOST_ITERATIONS = 10, 300, 3000  # the default length of a run

# The first lambda1 is this fraction of the norm of a typical patch, but at most this many standard
# deviations of a sample, because a long atom explains only a small part of its patch.
PATCH_FRACTION, MOST_DEVIATIONS = 0.25, 2.0
TARGET_LAMBDA1 = 0.5  # times that value, for atoms of the targets, which have less noise
LAMBDA1_RATIO, LAMBDA1_EXPONENTS = 2.0, (-2, 2)  # of the grid around that value
# Shifted atoms are nearly parallel, so a ridge bounds the gradients and speeds up coding. The large
# one spreads a code over many atoms, which averages out noise but takes twice the time.
LAMBDA2, LARGE_LAMBDA2 = 0.1, 1.0
NU, NU_EXPONENTS = 1e-3, (-2, 4)  # relative to the curvature of the loss; the grid has powers of 10


def usual_iterations(batches: Batches) -> int:
    wanted = EPOCHS * (batches.batches_per_epoch or MOST_ITERATIONS)
    return min(max(wanted, FEWEST_ITERATIONS), MOST_ITERATIONS)


def _signal_count(budgets: dict[str, int], architecture: Architecture, signals: object) -> int:
    """Return how many signals like these a budget of samples allows."""
    budget, fewest = budgets["pooled"], FEWEST_SIGNALS
    if architecture.pool is None:
        budget, fewest = budgets["local"], tuning.FOLDS * tuning.FEWEST_HELD_OUT
    return min(max(budget // mean_size(signals), fewest), MOST_SIGNALS)


def _deviations(architecture: Architecture, signals: Array) -> tuple[Array, Array]:
    """Return the standard deviation of each channel's details, or 0, and the size of the rest."""
    smooth, details = architecture.split(signals)
    sizes, levels = (
        np.sqrt(np.square(by_sample(part, architecture.channels)).mean(axis=1))
        for part in (details.samples, smooth)
    )
    return np.where(sizes > ROUNDING * levels, sizes, 0), levels


def _with_scale(architecture: Architecture, signals: Array, is_automatic: bool) -> Architecture:
    architecture = architecture._replace(scale=[1.0] * architecture.channels)
    sizes, levels = _deviations(architecture, signals)
    checks.require(sizes.any(), "every signal in X is constant, so there is nothing to learn from")
    scale = np.where(sizes > 0, sizes, np.where(levels > 0, levels, 1))
    return architecture._replace(scale=scale.tolist()) if is_automatic else architecture


def _usual_lambda1(architecture: Architecture, signals: Array) -> float:
    deviation = math.sqrt(np.square(_deviations(architecture, signals)[0]).mean())
    size = math.prod(architecture.sides) * architecture.channels
    return deviation * min(PATCH_FRACTION * math.sqrt(size), MOST_DEVIATIONS)


def _first_atoms(options: Options, predictor: ConvPredictor, signals: Array, seed: int) -> Array:
    architecture, coder, atoms = predictor.architecture, predictor.coder, options.D
    if atoms is None:
        count = max(ATOM_SAMPLES // mean_size(signals), FEWEST_FOR_ATOMS)
        chosen = generator(seed, Purpose.START).permutation(signals.size)[:count]
        details, axes = architecture.split(signals[:, chosen])[1], len(architecture.sides)
        parts = np.split(details.samples, details.domain.starts[1:-1])
        pairs = zip(parts, details.domain.shapes, strict=True)
        atoms = train_conv(
            [part.reshape(*shape[-axes:], -1) for part, shape in pairs],
            options.atom_count,
            architecture.sides,
            coder.lambda1,
            lambda2=coder.lambda2,
            posAlpha=coder.positive,
            posD=options.positive_atoms,
            boundary=architecture.boundary,
            iter=ATOM_ITERATIONS,
            seed=seed,
            numThreads=options.threads,
        )
    D = np.array(atoms.reshape(-1, options.atom_count), float, order="F")
    if "D" in options.learn:
        kernels(D.dtype).project_atoms(D, unit_ball(options.positive_atoms), options.threads)
    return D


def _target_atoms(
    options: Options, predictor: ConvPredictor, targets: Array, seed: int
) -> list[Array]:
    """Return atoms that are learned from the target signals, if those could serve for X too.

    In restoration they are the better start, because atoms that are learned from X fit its noise.
    """
    architecture = predictor.architecture._replace(scale=[1.0] * predictor.architecture.channels)
    shape = *(architecture.crop or ()), architecture.channels
    if options.D is not None or architecture.pool is not None or len(targets) != math.prod(shape):
        return []
    signals = row_of_arrays([column.reshape(shape) for column in targets.T])
    if not (lambda1 := TARGET_LAMBDA1 * _usual_lambda1(architecture, signals)):
        return []
    coder = predictor.coder._replace(lambda1=lambda1)
    other = replace(predictor, coder=coder, architecture=architecture)
    return [_first_atoms(options, other, signals, seed)]


def _smooth_fit(architecture: Architecture, samples: Samples) -> tuple[Array, Array, Array]:
    """Regress the target signals on the smooth part. Return the weights, constants and residuals.

    What remains has the size of the details, however much the levels of the signals vary.
    """
    assert architecture.crop is not None
    smooth = by_sample(architecture.split(samples[0])[0], architecture.channels)
    values = by_sample(samples[1], len(samples[1]) // math.prod(architecture.crop))
    means, value_means = smooth.mean(axis=1, keepdims=True), values.mean(axis=1, keepdims=True)
    smooth = np.where(smooth.std(axis=1, keepdims=True) > ROUNDING * abs(means), smooth - means, 0)
    mixing = np.linalg.lstsq(smooth.T, (values - value_means).T, rcond=None)[0].T
    return mixing, value_means - mixing @ means, values - value_means - mixing @ smooth


def _with_targets(
    architecture: Architecture, options: Options, samples: Samples
) -> tuple[Architecture, Preprocessing]:
    """Fix the smooth term. An automatic model also gives all the outputs the same variance."""
    mixing = None
    if architecture.pool is None:
        mixing, centre, residuals = _smooth_fit(architecture, samples)
    elif options.loss_name == "square":
        centre = samples[1].mean(axis=1, keepdims=True, dtype=float)
        residuals = samples[1] - centre
    preprocessing = Preprocessing()
    if options.is_automatic and options.loss_name == "square":
        scale = residuals.std(axis=1, keepdims=True)
        scale = np.where(scale > ROUNDING * abs(centre), scale, np.where(centre, abs(centre), 1))
        mixing = None if mixing is None else mixing / scale
        rows = (np.tile(part, (len(samples[1]) // len(part), 1)) for part in (centre, scale))
        preprocessing = Preprocessing(None, None, None, *rows)
    return architecture._replace(mixing=None if mixing is None else mixing.tolist()), preprocessing


class _Head(NamedTuple):
    """W and the intercept for fixed atoms, with the penalties under which they were fitted."""

    predictor: ConvPredictor
    nu: float
    parameters: list[Parameters]
    units: Units
    losses: Array  # of the held-out signals, or infinite if all the codes are zero


@dataclass(frozen=True)
class _HeadFit:
    """The fit of W to coded signals, in which each column of the features is one example."""

    predictor: ConvPredictor
    D: Array
    features: Features
    targets: list[Targets]
    problem: HeadProblem

    @classmethod
    def of(
        cls, options: Options, task: Task, predictor: ConvPredictor, D: Array, examples: Examples
    ) -> _HeadFit:
        features = predictor.features(D, examples.signals)
        centre, factor = (part.tolist() for part in features.standardisation())
        architecture = predictor.architecture._replace(centre=centre, factor=factor)
        loss, outputs, targets = options.loss, task.outputs, examples.targets
        if isinstance(loss, MeanOverSamples):
            (values, weights, _), (loss, outputs) = targets[0], loss
            weights = None if weights is None else weights.repeat(len(values) // outputs, axis=1)
            targets = [
                Targets(by_sample(values, outputs) - predictor.smooth_term(features), weights)
            ]
        units = Units.of(loss, targets[0], outputs, task.classes is not None, True)
        problem = HeadProblem(loss, units, True, loss)
        return cls(replace(predictor, architecture=architecture), D, features, targets, problem)

    def solve(self, nu: float, limits: dict[str, float]) -> list[Parameters]:
        design = self.features.design(self.predictor.architecture.standardisation)
        heads = (self.problem.solve(design, part, nu, limits) for part in self.targets)
        return [Parameters(self.D, *head) for head in heads]


def _best_head(options: Options, fit: _HeadFit, held: Examples) -> _Head:
    """Choose nu, unless it is given."""
    predictor, units = fit.predictor, fit.problem.units
    features = predictor.features(fit.D, held.signals)
    handicap = 0 if fit.features.sizes.values.size else math.inf

    @functools.cache
    def head(exponent: int) -> _Head:
        nu = NU * 10.0**exponent * units.curvature if options.nu is None else options.nu
        parameters = fit.solve(nu, ROUGH)
        scores = [by_signal(predictor.outputs(part, features), held.size) for part in parameters]
        return _Head(predictor, nu, parameters, units, held.losses(options.loss, scores) + handicap)

    exponents = NU_EXPONENTS if options.nu is None else (0, 0)
    return head(grid_search(lambda exponent: head(exponent).losses.mean(), *exponents))


def _searched_head(
    options: Options, task: Task, predictor: ConvPredictor, choices: list[Array], fold: Fold
) -> _Head:
    """Choose among the dictionaries, and then choose lambda1 and lambda2, unless they are given."""

    @functools.cache
    def head(choice: int, exponent: int, lambda2: float = predictor.coder.lambda2) -> _Head:
        lambda1 = predictor.coder.lambda1 * LAMBDA1_RATIO**exponent
        other = replace(predictor, coder=predictor.coder._replace(lambda1=lambda1, lambda2=lambda2))
        fit = _HeadFit.of(options, task, other, choices[choice], fold.trained)
        return _best_head(options, fit, fold.held)

    choice = min(range(len(choices)), key=lambda choice: head(choice, 0).losses.mean())
    exponents = LAMBDA1_EXPONENTS if options.lambda1 is None else (0, 0)
    exponent = grid_search(lambda exponent: head(choice, exponent).losses.mean(), *exponents)
    best = head(choice, exponent)
    if options.lambda2 is not None:
        return best
    denser = head(choice, exponent, LARGE_LAMBDA2)
    return denser if tuning.significance(best.losses, denser.losses) >= plain.CLEAR_GAIN else best


def _natural_rates(head: _Head, learn: tuple[str, ...]) -> dict[str, float]:
    """The largest curvature in W is that of features which vary together.

    Pooled features do so, but only about as many lags as an atom has samples.
    """
    architecture, units = head.predictor.architecture, head.units
    together = len(architecture.centre) if architecture.pool else math.prod(architecture.sides)
    rates = {
        "D": 1 / units.loss,
        "W": 1 / (units.curvature * together + head.nu),
        "intercept": INTERCEPT_STEP / units.curvature,
    }
    return {name: rates[name] for name in learn}


def _searched_rates(
    options: Options, task: Task, head: _Head, fold: Fold, feed: Feed, iterations: int, seed: int
) -> tuple[dict[str, float], float | None]:
    """Return the step sizes, and the significance of the trials' gain over a constant."""
    units = head.units._replace(constant=np.resize(head.units.constant, task.outputs))
    problem = HeadProblem(options.loss, units, True, options.loss)
    trials = Trials(options, problem, head.predictor, [fold], None, 0.0, feed.size, seed)
    natural = _natural_rates(head, options.learn)
    is_pooled = head.predictor.architecture.pool is not None
    steps = POOLED_TRIAL_STEPS if is_pooled else LOCAL_TRIAL_STEPS
    rho, outcome = plain.searched_rates(trials, head.parameters, head.nu, natural, steps)
    if "D" in rho and is_pooled:
        # With one target per signal, noise limits a large step. Its best size then falls with the
        # root of the length of a run.
        cautious = natural["D"] * tuning.GRID_RATIO**plain.CAUTIOUS_EXPONENT
        rho["D"] = min(rho["D"], max(rho["D"] * math.sqrt(steps / iterations), cautious))
    elif "D" in rho and rho["D"] < natural["D"]:
        # The atoms gain slowly here, which a trial cannot show. So their natural step is kept
        # unless it makes the start clearly worse.
        bolder = rho | {"D": natural["D"]}
        after = trials.run([head.parameters], head.nu, bolder, tuning.decay(steps))
        if tuning.significance(after.losses, head.losses) < plain.CLEAR_GAIN:
            rho = bolder
    return rho, trials.significance(outcome)


def first_progress(
    options: Options, architecture: Architecture, batches: Batches, feed: Feed, seed: int
) -> Progress:
    samples = feed.sample(_signal_count(HEAD_SAMPLES, architecture, feed.probe[0]))
    signals, task = samples[0], task_of(options, batches, samples)
    task.weights_of_classes(options.class_weight)  # a wrong label is refused before the trials
    architecture = _with_scale(architecture, signals, options.is_automatic)
    architecture, preprocessing = _with_targets(architecture, options, samples)
    lambda1 = _usual_lambda1(architecture, signals) if options.lambda1 is None else options.lambda1
    lambda2 = LAMBDA2 if options.lambda2 is None else options.lambda2
    coder = Lasso(lambda1, lambda2, positive=bool(options.positive_codes))
    predictor = ConvPredictor(coder, False, options.threads, architecture=architecture)
    D = _first_atoms(options, predictor, signals, seed)
    if options.lambda1 is not None:
        plain.require_codes(predictor, [Parameters(D)], signals)

    examples, iterations = preprocessing.examples(task, samples), usual_iterations(batches)
    labels = None if task.classes is None else samples[1][0]
    most = _signal_count(TRIAL_SAMPLES, architecture, signals)
    fold = Fold.of(examples, tuning.splits(examples.size, labels, seed, most)[0])
    choices = [D, *_target_atoms(options, predictor, examples.targets[0].values, seed)]
    head = _searched_head(options, task, predictor, choices, fold)
    rho, significance = options.rho, None
    if rho is None:
        rho, significance = _searched_rates(options, task, head, fold, feed, iterations, seed)

    fit = _HeadFit.of(options, task, head.predictor, head.parameters[0].D, examples)
    parameters, units = fit.solve(head.nu, EXACT), fit.problem.units
    start = Start(parameters, fit.predictor, units, head.nu, 0.0, rho, significance, preprocessing)
    progress = progress_of(options, task, start, iterations, seed)
    progress.settings["architecture"] = fit.predictor.architecture._asdict()
    return progress
