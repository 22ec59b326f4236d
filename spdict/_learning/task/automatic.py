"""The start of the automatic model, whose form is chosen on held-out training data.

The features are scaled and clipped, a constant is appended, and the result is divided by its norm.
This puts the signals on a half sphere, where one lambda1 suits them all and none of their size is
lost. Non-negative codes then describe where a signal lies among nearby atoms, so the model can be
any smooth function, and not only an odd one. A linear term may be added to it.

The search has two stages. Unsupervised dictionaries with an optimal W rank the scalings. Short
supervised trials then change one choice at a time, for as long as the held-out loss falls.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spdict._base import checks
from spdict._base.columns import dense_columns, norms
from spdict._base.types import Array, Signals
from spdict._coding.coders import Lasso
from spdict._learning.batches import Shuffled
from spdict._learning.task import initial, scaling, tuning
from spdict._learning.task.examples import Examples, Preprocessing, Samples, columns_of
from spdict._learning.task.feed import PROBE_SIGNALS, SAMPLE_ENTRIES
from spdict._learning.task.head import ROUGH, Design, HeadProblem, Units
from spdict._learning.task.linear_term import LinearTerm
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Predictor, mapped
from spdict._learning.task.state import Parameters
from spdict._learning.task.targets import Task
from spdict._learning.task.tuning import Fold, Outcome, Trials, grid_search, loss_weight
from spdict._proximal.losses import Loss

ATOMS_PER_ROOT, MOST_ATOMS = 2.0, 400  # K grows as the square root of the number of samples
CONSTANT = 0.6  # the appended constant, relative to the median norm of the scaled signals
UNSUPERVISED_SIGNALS, UNSUPERVISED_STEPS = 4096, 6  # supervised training does the rest
TRIAL_SIGNALS, TRIAL_STEPS, TRIAL_BATCH = 8000, 150, 100
ENOUGH_HELD_OUT, MOST_FOLDS = 600, 5  # small data sets use several folds, to lower the noise
LAMBDA1, LAMBDA1_RATIO = 0.1, 2.5  # the first value, and the ratio of neighbours on its grid
LAMBDA2 = 0.01  # it bounds the gradient where two atoms of a code are nearly parallel
NU = 1e-4  # the first value, relative to the curvature of the loss; its grid has powers of ten
D_STEP = 1.0  # the first value, relative to the inverse of the unit of the loss
W_STEP = 0.5  # the fraction of the step that would minimise along the stiffest direction
LEAST_RESIDUAL = 1e-6  # relative to a constant's loss, in case the linear term fits exactly
CLEAR_GAIN = 1.0  # in standard errors, by which the codes must beat the linear term alone
TREND = 0.5  # a linear term that leaves less than this fraction of the variance is always kept
BRIER=True
LARGE_DICTIONARY, SHORT_TRIAL = 2**16, 50
FEW_FEATURES=16
ROUNDS=2
POWER=1.5
LEAST_RELEVANCE=0.05
RELGAIN=1.5
OVERFIT=True
NUCAP=1
LINGAIN=2.0
# The lowest and highest exponent on each grid
RANGES = {"step": (-6, 3), "lambda1": (-2, 1), "nu": (-2, 3)}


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
    centre = values.mean(axis=1, keepdims=True, dtype=float) * options.intercept
    scale = norms((values - centre).T)[:, None] / math.sqrt(values.shape[1])
    is_constant = np.ptp(values.astype(float), axis=1, keepdims=True) == 0
    scale = np.where(is_constant, abs(values[:, :1].astype(float)), scale)
    return Preprocessing(target_centre=centre, target_scale=np.where(scale > 0, scale, 1))


def _median_norm(signals: Array) -> float:
    sizes = norms(signals)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def _preferred(outcomes: list[Outcome]) -> int:
    """Return the place of the best outcome if it clearly beats the first, and otherwise 0."""
    best = int(np.argmin([outcome.score for outcome in outcomes]))
    return best * (tuning.significance(outcomes[0].losses - outcomes[best].losses) >= CLEAR_GAIN)


class Search:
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
        criterion = BrierScore(options.loss) if self.has_classes and BRIER else options.loss
        self.problem = HeadProblem(options.loss, self.units, options.intercept, criterion)
        self.mu, self.trial_mu = initial.chosen_mu(options, unlabelled is not None, self.units, 1)
        self.weight = loss_weight(self.trial_mu)
        usual_atoms = min(round(ATOMS_PER_ROOT * math.sqrt(count)), MOST_ATOMS)
        self.atom_count = options.atom_count if options.has_atom_count else usual_atoms

        folds = min(math.ceil(ENOUGH_HELD_OUT * tuning.FOLDS / count), MOST_FOLDS)
        labels = samples[1][0] if self.has_classes else None
        splits = tuning.splits(count, labels, seed, TRIAL_SIGNALS, folds)
        if tuning.are_windows(samples[0]):
            splits = tuning.splits_in_time(count, TRIAL_SIGNALS, folds)
        self.columns = columns = np.union1d(*splits[0])
        self.raw = self.all.take(columns)
        self.splits = [split._make(map(columns.searchsorted, split)) for split in splits]
        wide = self._scalings()
        self.scalings = wide if isinstance(options.Z, np.ndarray) else [s.clipped() for s in wide]
        # Large models come from large data sets, where the choices matter less than their cost.
        self.is_large = samples[0].shape[0] * self.atom_count > LARGE_DICTIONARY
        self.linear = None
        if options.intercept and options.Z is None:  # with Z, the model may see only Z x
            terms = [LinearTerm.searched(self.problem, each, self.raw, self.splits, self.has_classes) for each in wide]
            self.linear = terms[_preferred([term.outcome for term in terms])]
        for name in "geometry designs trials heads first_nu outcome".split():
            setattr(self, name, functools.cache(getattr(self, name)))

    def _scalings(self) -> list[scaling.Scaling]:
        options = self.options
        X = self.raw.signals if isinstance(self.raw.signals, np.ndarray) else self.all.signals
        checks.require(
            X.min() or X.max(), "every signal in X is zero, so there is nothing to learn from"
        )
        centred = not options.positive_atoms  # such atoms could not represent centred signals
        if isinstance(options.Z, np.ndarray):  # a given map is in the units of X
            return [scaling.Statistics.of(X, centred).scaling(1.0, options.dtype)]
        return scaling.candidates(X, options.dtype, centred)

    def geometry(self, place: int) -> Geometry:
        options, scaled = self.options, self.scalings[place]
        examples = self.raw._replace(signals=scaled(self.raw.signals))
        unlabelled = None if self.unlabelled is None else scaled(self.unlabelled)
        count = min(UNSUPERVISED_SIGNALS, SAMPLE_ENTRIES // len(scaled.scale))
        sources = (part for part in (examples.signals, unlabelled) if part is not None)
        samples = (Shuffled((s,), 1).sample(self.seed, max(count, self.atom_count)) for s in sources)
        pool = np.vstack([sample[0].T for sample in samples]).T
        maps = initial.first_maps(options, pool, len(examples.targets))
        mapped_norm = _median_norm(mapped(maps[0], pool))
        lambda2 = LAMBDA2 if options.lambda2 is None else options.lambda2
        coder = Lasso(LAMBDA1, lambda2, positive=options.positive_codes is not False)
        predictor = Predictor(coder, options.bilinear, options.threads, CONSTANT * mapped_norm)
        inputs = predictor.inputs(Parameters(pool[:, :0], Z=maps[0]), pool)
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
        return self.trials(*candidate[:3]).held_out(self.heads(candidate._replace(step=0)))

    def first_nu(self, place: int, has_linear: bool) -> Candidate:
        """Return the candidate whose nu is best for the unsupervised dictionary."""
        first = Candidate(place, has_linear)
        limits = RANGES["nu"] if self.options.nu is None else (0, 0)
        nu = grid_search(lambda nu: self.untrained(first._replace(nu=nu)).score, *limits)
        return first._replace(nu=nu)

    def rates(self, candidate: Candidate) -> dict[str, float]:
        """The step of W follows from its curvature, so only that of D and Z needs trials."""
        if self.options.rho is not None:
            return self.options.rho
        units, mu, geometry = self.units, self.trial_mu, self.geometry(candidate.scaling)
        design = self.designs(candidate.scaling, candidate.lambda1)[0][0]
        noise = design.energies.sum() / min(self.size, TRIAL_BATCH)
        largest = (np.linalg.eigvalsh(design.moments)[-1] + noise) * design.rows_per_output
        curvature = self.weight * units.curvature * largest + self.nu(candidate)
        loss = units.loss
        if self.linear and candidate.has_linear and self.options.loss_name == "square":
            loss = min(max(2 * self.linear.outcome.score, LEAST_RESIDUAL * loss), loss)
        step = D_STEP * tuning.GRID_RATIO**candidate.step
        rates = {
            "D": step / ((1 - mu) * loss + mu),
            "W": W_STEP / float(curvature or 1),
            "intercept": initial.INTERCEPT_STEP / (units.curvature * self.weight),
            "Z": step * (geometry.mapped_norm / geometry.signal_norm) ** 2 / (loss * self.weight),
        }
        return {name: rates[name] for name in self.options.learn}

    def outcome(self, candidate: Candidate) -> Outcome:
        if self.options.rho is not None:
            return self.untrained(candidate)
        starts, nu = self.heads(candidate._replace(step=0)), self.nu(candidate)
        trials = self.trials(*candidate[:3])
        return trials.run(starts, nu, self.rates(candidate), tuning.decay(SHORT_TRIAL if self.is_large else TRIAL_STEPS))

    def improved(self, candidate: Candidate, name: str) -> Candidate:
        """Search along the grid of one choice."""
        now, (lowest, highest) = getattr(candidate, name), RANGES[name]
        if name == "lambda1" and min(self.raw.signals.shape[0], self.atom_count) > FEW_FEATURES:
            lowest += 1

        def moved(change: int) -> Candidate:
            return candidate._replace(**{name: now + change})

        return moved(
            grid_search(lambda n: self.outcome(moved(n)).score, lowest - now, highest - now)
        )

    def _forms(self) -> list[bool]:
        """Return the values of `has_linear` to try, with the safer one first."""
        if self.linear is None:
            return [False]
        # Held-out samples lie among the others, so they cannot show the need to extrapolate.
        is_square = self.options.loss_name == "square"
        has_trend = is_square and self.linear.outcome.score < TREND * self.units.constant_loss
        return [True] if has_trend else [True, False]

    def reweighted(self, candidate: Candidate) -> Candidate:
        """Add a scaling that weights each feature by how strongly a trained model depends on it.

        This follows the recursive feature machines of Radhakrishnan et al., in their diagonal form.
        """
        trials, outcome = self.trials(*candidate[:3]), self.outcome(candidate)
        trained = trials.folds[0].trained
        some = trained.take(np.arange(0, trained.size, trained.size // PROBE_SIGNALS + 1))
        signals = dense_columns(some.signals, slice(None))
        relevance = np.zeros(len(signals))
        for part, targets in zip(outcome.parameters, some.targets, strict=False):
            gradient = trials.predictor.signal_gradient(part, signals, targets, self.options.loss)
            relevance += norms(gradient.T) ** 2
        relevance *= norms(signals.T) ** 2
        if not 0 < relevance.max() < math.inf:
            return candidate
        weights = np.maximum((relevance / relevance.max()) ** (POWER / 2), LEAST_RELEVANCE)
        self.scalings.append(self.scalings[candidate.scaling].weighted(weights))
        return candidate._replace(scaling=len(self.scalings) - 1)

    def best(self) -> tuple[Candidate, Outcome]:
        options, places = self.options, range(len(self.scalings))
        searches_step = options.rho is None and bool({"D", "Z"} & set(options.learn))

        def first(place: int, has_linear: bool) -> Candidate:
            candidate = self.first_nu(place, has_linear)  # a heavy penalty keeps D from learning
            return candidate._replace(nu=min(candidate.nu, NUCAP)) if searches_step else candidate

        judged = self.untrained if self.is_large else self.outcome
        forms = self._forms()
        place = _preferred([judged(first(place, forms[-1])) for place in places])
        best = min((first(place, form) for form in forms), key=lambda c: self.outcome(c).score)
        unseen = slice(None)
        if searches_step:
            best = self.improved(best, "step")
            for _ in range(ROUNDS * (options.Z is None and not self.is_large)):
                # The weights come from the first fold, which trains on what the others hold out.
                other, first_fold = self.reweighted(best), slice(len(self.splits[0].held))
                gains = self.outcome(best).losses - self.outcome(other).losses
                if tuning.significance(gains[first_fold]) < RELGAIN:
                    break
                best, unseen = other, first_fold
        for name in ["lambda1"] + ["nu"] * (options.nu is None) + ["step"] * searches_step:
            best = self.improved(best, name)
        outcome = self.outcome(best)
        outcome = outcome._replace(losses=outcome.losses[unseen])
        if self.linear is not None:
            gains = self.linear.outcome.losses[unseen] - outcome.losses
            if tuning.significance(gains) < LINGAIN:
                nearly_linear = Candidate(place, True, 0, RANGES["nu"][1], RANGES["step"][0])
                return nearly_linear, self.linear.outcome
        if OVERFIT and searches_step and best.step < RANGES["step"][1]:
            # If larger steps fit the training samples better but the held-out ones worse, then the
            # full run would overfit as well, because it is longer than a trial.
            larger = self.outcome(best._replace(step=best.step + 1))
            best = best._replace(step=best.step - (larger.training_loss < outcome.training_loss))
        return best, outcome


def start(
    options: Options, task: Task, samples: Samples, pool: Signals | None, size: int, seed: int
) -> initial.Start:
    search = Search(options, task, samples, pool, size, seed)
    best, outcome = search.best()
    trials, nu = search.trials(*best[:3]), search.nu(best)
    preprocessing = search.preprocessing._replace(scaling=search.scalings[best.scaling])
    if search.linear and best.has_linear:
        weights = search.linear.weights(search.problem, search.all)
        preprocessing = preprocessing._replace(linear_scaling=search.linear.scaling, linear=weights)
    examples = preprocessing.examples(task, tuple(columns_of(s, search.columns) for s in samples))
    parameters = search.geometry(best.scaling).parameters
    designs = tuning.code_designs(trials.predictor, parameters, examples.signals)
    parameters = tuning.with_heads(
        search.problem, parameters, designs, examples, nu / search.weight, ROUGH
    )
    return initial.Start(
        parameters,
        trials.predictor,
        search.units,
        nu,
        search.mu,
        search.rates(best),
        trials.significance(outcome),
        preprocessing,
    )
