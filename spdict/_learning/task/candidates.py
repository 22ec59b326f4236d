"""The candidates for an automatic model, and their scores on held-out training data."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spdict._base.columns import dense_columns, norms
from spdict._base.types import Array, Signals
from spdict._coding.coders import Lasso
from spdict._learning.task import initial, scaling, tuning
from spdict._learning.task.examples import Examples, Preprocessing, Samples
from spdict._learning.task.feed import PROBE_SIGNALS, SAMPLE_ENTRIES
from spdict._learning.task.head import ROUGH, Design, HeadProblem, Units
from spdict._learning.task.linear_term import LinearTerm
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Predictor, mapped
from spdict._learning.task.sparse_batches import entries_per_signal
from spdict._learning.task.state import Parameters
from spdict._learning.task.targets import Task
from spdict._learning.task.tuning import Fold, Outcome, Trials, loss_weight
from spdict._proximal.losses import Loss

ATOMS_PER_ROOT, MOST_ATOMS = 1.5, 400  # K grows as the square root of the number of samples
CONSTANT = 0.5  # the appended constant, relative to the median norm of the scaled signals
UNSUPERVISED_SIGNALS, UNSUPERVISED_STEPS = 4096, 6  # supervised training does the rest
ENOUGH_HELD_OUT = 600  # a small data set uses several folds, to lower the noise of its scores
# These bound the cost of a trial. Its folds take STEPS_OF_ALL_FOLDS steps together.
TRIAL_SIGNALS, TRIAL_STEPS, STEPS_OF_ALL_FOLDS, TRIAL_BATCH = 8000, 150, 300, 100
# A dictionary with more entries than this makes trials costly, so they are fewer and shorter.
LARGE_DICTIONARY, SHORT_TRIAL, SHORT_TRIAL_SIGNALS = 2**16, 100, 6000
LAMBDA1, LAMBDA1_RATIO = 0.1, 2.5  # the first value, and the ratio of neighbours on its grid
LAMBDA2 = 0.01  # it bounds the gradient where two atoms of a code are nearly parallel
NU = 1e-4  # the first value, relative to the curvature of the loss; its grid has powers of ten
W_STEP = 0.5  # the fraction of the step that would minimise along the stiffest direction
LEAST_RESIDUAL = 1e-6  # relative to a constant's loss, in case the linear term fits exactly
CLEAR_GAIN = 1.0  # in standard errors, by which a scaling must beat that of each feature on its own
# A feature's weight is this power of its relevance. The floor lets a later round bring it back.
RELEVANCE_POWER, LEAST_WEIGHT = 0.75, 0.05


class Candidate(NamedTuple):
    scaling: int  # a place in the list of scalings
    has_linear: bool
    lambda1: int = 0  # this and the next two are exponents on their grids
    nu: int = 0
    step: int = 0


class Geometry(NamedTuple):
    """What depends on the scaling alone."""

    predictor: Predictor
    parameters: list[Parameters]  # the unsupervised D, and Z
    folds: list[Fold]
    unlabelled: Signals | None
    signal_norm: float
    mapped_norm: float


class BrierScore(NamedTuple):
    """The square of the probability that is not given to the true class.

    It follows the error rate more closely than the loss does, which one confident mistake can
    dominate, and it is less noisy than the error rate.
    """

    loss: Loss

    def value(self, Y: Array, P: Array) -> Array:
        return np.square(np.expm1(-self.loss.value(Y, P)))


def _target_scaling(options: Options, values: Array) -> Preprocessing:
    """Give each output of a regression unit variance. Another loss may need the given units."""
    if options.loss_name != "square":
        return Preprocessing()
    values = np.ascontiguousarray(values, float)
    centre = values.mean(axis=1, keepdims=True) * options.intercept
    scale = norms((values - centre).T)[:, None] / math.sqrt(values.shape[1])
    is_constant = np.ptp(values, axis=1, keepdims=True) == 0
    scale = np.where(is_constant, abs(values[:, :1]), scale)
    return Preprocessing(target_centre=centre, target_scale=np.where(scale > 0, scale, 1))


def _median_norm(signals: Signals) -> float:
    sizes = norms(signals)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def preferred(outcomes: list[Outcome]) -> int:
    """Return the place of the best outcome if it clearly beats the first, and otherwise 0."""
    best = int(np.argmin([outcome.score for outcome in outcomes]))
    return best * (tuning.significance(outcomes[0].losses, outcomes[best].losses) >= CLEAR_GAIN)


class Candidates:
    """Builds and scores candidates. Each intermediate result is computed only once."""

    def __init__(
        self,
        options: Options,
        task: Task,
        samples: Samples,
        unlabelled: Signals | None,
        size: int,
        seed: int,
    ) -> None:
        self.options, self.unlabelled, self.size, self.seed = options, unlabelled, size, seed
        self.preprocessing = _target_scaling(options, samples[1])
        self.all = Examples(samples[0], self.preprocessing.targets(task, samples))
        count, self.has_classes = self.all.size, task.classes is not None
        self.units = Units.of(
            options.loss, self.all.targets[0], task.outputs, self.has_classes, options.intercept
        )
        criterion = BrierScore(options.loss) if self.has_classes else options.loss
        self.problem = HeadProblem(options.loss, self.units, options.intercept, criterion)
        self.mu, self.trial_mu = initial.chosen_mu(options, unlabelled is not None, self.units, 1)
        self.weight = loss_weight(self.trial_mu)
        usual_atoms = min(round(ATOMS_PER_ROOT * math.sqrt(count)), MOST_ATOMS)
        self.atom_count = options.atom_count if options.has_atom_count else usual_atoms

        self.is_large = samples[0].shape[0] * self.atom_count > LARGE_DICTIONARY

        folds = min(math.ceil(ENOUGH_HELD_OUT * tuning.FOLDS / count), tuning.FOLDS)
        most = SHORT_TRIAL_SIGNALS if self.is_large else TRIAL_SIGNALS
        if tuning.are_windows(samples[0]):
            splits = tuning.splits_in_time(count, most, folds)
        else:
            splits = tuning.splits(
                count, samples[1][0] if self.has_classes else None, seed, most, folds
            )
        self.steps = min(TRIAL_STEPS, STEPS_OF_ALL_FOLDS // len(splits), count)
        self.columns = columns = np.union1d(*splits[0])
        self.raw = self.all.take(columns)
        self.splits = [tuning.Split(*map(columns.searchsorted, split)) for split in splits]
        wide = self._scalings()
        self.scalings = wide if isinstance(options.Z, np.ndarray) else [s.clipped() for s in wide]
        self.linear = None
        if options.intercept and options.Z is None:  # with Z, the model may see only Z x
            terms = [
                LinearTerm.searched(self.problem, each, self.raw, self.splits, self.has_classes)
                for each in wide
            ]
            self.linear = terms[preferred([term.outcome for term in terms])]
        for name in ("geometry", "designs", "trials", "heads", "untrained", "outcome"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def _scalings(self) -> list[scaling.Scaling]:
        options = self.options
        X = self.raw.signals if isinstance(self.raw.signals, np.ndarray) else self.all.signals
        initial.require_non_zero(X)
        centred = not options.positive_atoms  # such atoms could not represent centred signals
        if isinstance(options.Z, np.ndarray):  # a given map is in the units of X
            return [scaling.Statistics.of(X, centred).scaling(1.0, options.dtype)]
        return scaling.candidates(X, options.dtype, centred)

    def geometry(self, place: int) -> Geometry:
        options, scaled = self.options, self.scalings[place]
        examples = self.raw._replace(signals=scaled(self.raw.signals))
        unlabelled = None if self.unlabelled is None else scaled(self.unlabelled)
        count = min(UNSUPERVISED_SIGNALS, SAMPLE_ENTRIES // entries_per_signal(examples.signals))
        sources = (part for part in (examples.signals, unlabelled) if part is not None)
        count = max(count, self.atom_count)
        pool = initial.pooled([initial.sample(part, self.seed, count) for part in sources])
        maps = initial.first_maps(options, pool, len(examples.targets))
        mapped_norm = _median_norm(mapped(maps[0], pool))
        lambda2 = LAMBDA2 if options.lambda2 is None else options.lambda2
        coder = Lasso(LAMBDA1, lambda2, positive=options.positive_codes is not False)
        predictor = Predictor(coder, options.bilinear, options.threads, CONSTANT * mapped_norm)
        inputs = predictor.inputs(Parameters(np.empty((0, 0), pool.dtype), Z=maps[0]), pool)
        D = initial.unsupervised_atoms(
            inputs, coder, self.atom_count, options, self.seed, UNSUPERVISED_STEPS
        )
        parameters = [Parameters(D, Z=Z) for Z in maps]
        folds = [Fold.of(examples, split) for split in self.splits]
        return Geometry(predictor, parameters, folds, unlabelled, _median_norm(pool), mapped_norm)

    def trials(self, place: int, has_linear: bool, lambda1: int) -> Trials:
        predictor, _, folds, unlabelled, *_ = self.geometry(place)
        coder = predictor.coder._replace(lambda1=LAMBDA1 * LAMBDA1_RATIO**lambda1)
        return Trials(
            self.options,
            self.problem,
            replace(predictor, coder=coder),
            self.linear.added_to(folds) if self.linear and has_linear else folds,
            unlabelled,
            self.trial_mu,
            min(self.size, TRIAL_BATCH),
            self.seed,
        )

    def designs(self, place: int, lambda1: int) -> list[list[Design]]:
        trials, parameters = self.trials(place, False, lambda1), self.geometry(place).parameters
        signals = (fold.trained.signals for fold in trials.folds)
        return [tuning.code_designs(trials.predictor, parameters, part) for part in signals]

    def nu(self, candidate: Candidate) -> float:
        if self.options.nu is not None:
            return self.options.nu
        gain = self.geometry(candidate.scaling).signal_norm if self.options.bilinear else 1
        return self.weight * NU * self.units.curvature * gain**2 * 10.0**candidate.nu

    def heads(self, candidate: Candidate) -> list[list[Parameters]]:
        """Return the parameters with the optimal W for each fold."""
        parameters, nu = self.geometry(candidate.scaling).parameters, self.nu(candidate)
        designs = self.designs(candidate.scaling, candidate.lambda1)
        return [
            tuning.with_heads(self.problem, parameters, d, fold.trained, nu / self.weight, ROUGH)
            for d, fold in zip(designs, self.trials(*candidate[:3]).folds, strict=True)
        ]

    def untrained(self, candidate: Candidate) -> Outcome:
        """Score the unsupervised dictionary with its optimal W."""
        return self.trials(*candidate[:3]).held_out(self.heads(candidate._replace(step=0)))

    def rates(self, candidate: Candidate) -> dict[str, float]:
        """The step of W follows from its curvature, so only that of D and Z needs trials."""
        if self.options.rho is not None:
            return self.options.rho
        units, mu, geometry = self.units, self.trial_mu, self.geometry(candidate.scaling)
        design = self.designs(candidate.scaling, candidate.lambda1)[0][0]
        noise = design.energies.sum() / min(self.size, TRIAL_BATCH)
        largest = (design.largest_moment + noise) * design.rows_per_output
        curvature = self.weight * units.curvature * largest + self.nu(candidate)
        loss = units.loss
        if self.linear and candidate.has_linear and self.options.loss_name == "square":
            loss = min(max(2 * self.linear.outcome.score, LEAST_RESIDUAL * loss), loss)
        step = tuning.GRID_RATIO**candidate.step
        rates = {
            "D": step / ((1 - mu) * loss + mu),
            "W": W_STEP / float(curvature or 1),
            "intercept": initial.INTERCEPT_STEP / (units.curvature * self.weight),
            "Z": step * (geometry.mapped_norm / geometry.signal_norm) ** 2 / (loss * self.weight),
        }
        return {name: rates[name] for name in self.options.learn}

    def outcome(self, candidate: Candidate) -> Outcome:
        """Score a short supervised run. A given rho is not tried, since it may not suit one."""
        if self.options.rho is not None:
            return self.untrained(candidate)
        starts, nu = self.heads(candidate._replace(step=0)), self.nu(candidate)
        trials = self.trials(*candidate[:3])
        return trials.run(
            starts,
            nu,
            self.rates(candidate),
            tuning.decay(min(SHORT_TRIAL, self.steps) if self.is_large else self.steps),
        )

    def reweighted(self, candidate: Candidate) -> Candidate:
        """Add a scaling that weights each feature by how strongly a trained model depends on it.

        The relevance of a feature is its energy times that of the loss's gradient in it.
        """
        trials, outcome = self.trials(*candidate[:3]), self.outcome(candidate)
        trained = trials.folds[0].trained
        count = min(PROBE_SIGNALS, SAMPLE_ENTRIES // trained.signals.shape[0])
        some = trained.take(np.arange(0, trained.size, trained.size // count + 1))
        signals = dense_columns(some.signals, slice(None))
        relevance = np.zeros(len(signals))
        for part, targets in zip(outcome.parameters, some.targets, strict=False):
            gradient = trials.predictor.signal_gradient(part, signals, targets, self.options.loss)
            relevance += norms(gradient.T) ** 2
        relevance *= norms(signals.T) ** 2
        if not 0 < relevance.max() < math.inf:
            return candidate
        weights = np.maximum((relevance / relevance.max()) ** RELEVANCE_POWER, LEAST_WEIGHT)
        self.scalings.append(self.scalings[candidate.scaling].weighted(weights))
        return candidate._replace(scaling=len(self.scalings) - 1)
