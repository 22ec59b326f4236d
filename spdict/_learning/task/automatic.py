"""The start of the automatic model, whose form is chosen on held-out training data.

The features are scaled and clipped, a constant is appended, and the result is divided by its norm.
This puts the signals on a half sphere, where one lambda1 suits them all and their sizes are not
lost. Non-negative codes then say where a signal lies among the nearby atoms, so the model is not
limited to odd functions. A linear term may be added to it.

The search changes one choice at a time, and keeps a change if a short supervised trial has a lower
held-out score. If the result does not clearly beat the linear term alone, the model is that term.
"""

from __future__ import annotations

from spdict._base.columns import selected
from spdict._base.types import Signals
from spdict._learning.task import initial, tuning
from spdict._learning.task.candidates import TRIAL_STEPS, Candidate, Candidates, preferred
from spdict._learning.task.examples import Samples
from spdict._learning.task.head import ROUGH
from spdict._learning.task.options import Options
from spdict._learning.task.targets import Task
from spdict._learning.task.tuning import Outcome, grid_search, significance

RANGES = {"step": (-6, 3), "lambda1": (-2, 1), "nu": (-2, 3)}  # of the exponents on each grid
# With this few features, the atoms lie close together and need smaller steps. With more, the lowest
# lambda1 would make the codes long and slow.
FEW_FEATURES = 16
TREND = 0.5  # a linear term that leaves less than this fraction of the variance is always kept
REWEIGHTINGS, SAMPLES_PER_WEIGHT = 2, 30
# In standard errors: the gain that new weights of the features must bring, and the gain over the
# linear term alone. The second is larger, because it is the best of many trials.
GAIN_OF_WEIGHTS, GAIN_OF_CODES = 1.5, 2.0


class Search:
    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.options = options = candidates.options
        self.trains_codes = options.rho is None and bool({"D", "Z"} & set(options.learn))
        rank = min(candidates.raw.signals.shape[0], candidates.atom_count)
        self.has_few_features = rank <= FEW_FEATURES

    def _forms(self) -> list[bool]:
        """Return the values of `has_linear` to try."""
        linear, units = self.candidates.linear, self.candidates.units
        if linear is None:
            return [False]
        # Held-out samples mostly lie among the others, so they hide the need to extrapolate.
        is_square = self.options.loss_name == "square"
        has_trend = is_square and linear.outcome.score < TREND * units.constant_loss
        return [True] if has_trend else [True, False]

    def _first(self, scaling: int, has_linear: bool) -> Candidate:
        """Choose nu for the unsupervised dictionary. A heavy one would keep D from learning."""
        first = Candidate(scaling, has_linear, step=-self.has_few_features)
        lowest, highest = RANGES["nu"]
        if self.options.nu is not None:
            return first

        def score(nu: int) -> float:
            return self.candidates.untrained(first._replace(nu=nu)).score

        return first._replace(nu=grid_search(score, lowest, 0 if self.trains_codes else highest))

    def _improved(self, candidate: Candidate, name: str) -> Candidate:
        """Search along the grid of one choice."""
        now, (lowest, highest) = getattr(candidate, name), RANGES[name]
        lowest += name == "lambda1" and not self.has_few_features

        def moved(change: int) -> Candidate:
            return candidate._replace(**{name: now + change})

        def score(change: int) -> float:
            return self.candidates.outcome(moved(change)).score

        return moved(grid_search(score, lowest - now, highest - now))

    def _reweighted(self, best: Candidate) -> tuple[Candidate, slice]:
        """Return the best weighting of the features, and the held-out samples that can judge it."""
        candidates, unseen = self.candidates, slice(None)
        # The weights come from the first fold, which trains on what the other folds hold out.
        # That would flatter them in those folds, unless there are many samples per weight.
        rows, count = candidates.raw.signals.shape
        judges = slice(
            len(candidates.splits[0].held) if count < SAMPLES_PER_WEIGHT * rows else None
        )
        for _ in range(REWEIGHTINGS * (self.options.Z is None and not candidates.is_large)):
            other = candidates.reweighted(best)
            before, after = (candidates.outcome(c).losses[judges] for c in (best, other))
            if significance(before, after) < GAIN_OF_WEIGHTS:
                break
            best, unseen = other, judges
        return best, unseen

    def _beats_linear(self, candidate: Candidate, unseen: slice) -> bool:
        assert self.candidates.linear is not None
        outcomes = self.candidates.linear.outcome, self.candidates.outcome(candidate)
        return significance(*(outcome.losses[unseen] for outcome in outcomes)) >= GAIN_OF_CODES

    def _for_full_run(self, best: Candidate) -> Candidate:
        """Lower the step if larger ones overfit, because the full run is longer than a trial."""
        if not self.trains_codes or self.candidates.is_large or best.step == RANGES["step"][1]:
            return best
        chosen, larger = (
            self.candidates.outcome(best._replace(step=best.step + n)) for n in (0, 1)
        )
        return best._replace(step=best.step - (larger.training_loss < chosen.training_loss))

    def best(self) -> tuple[Candidate, Outcome]:
        candidates, forms, unseen = self.candidates, self._forms(), slice(None)
        judged = candidates.untrained if candidates.is_large else candidates.outcome
        firsts = [self._first(place, forms[-1]) for place in range(len(candidates.scalings))]
        scaling = preferred([judged(first) for first in firsts])
        if candidates.is_large and len(forms) > 1 and self._beats_linear(firsts[scaling], unseen):
            forms = [False]  # in a short trial, the linear term has a head start that does not last
        best = min(
            (self._first(scaling, f) for f in forms), key=lambda c: candidates.outcome(c).score
        )
        if self.trains_codes:
            best, unseen = self._reweighted(self._improved(best, "step"))
        if not (candidates.is_large and self.trains_codes):
            for name in (
                ["lambda1"] + ["nu"] * (self.options.nu is None) + ["step"] * self.trains_codes
            ):
                best = self._improved(best, name)
        if candidates.linear and not self._beats_linear(best, unseen):
            nearly_linear = Candidate(scaling, True, 0, RANGES["nu"][1], RANGES["step"][0])
            return nearly_linear, candidates.linear.outcome
        return self._for_full_run(best), Outcome(candidates.outcome(best).losses[unseen])


def start(
    options: Options, task: Task, samples: Samples, pool: Signals | None, size: int, seed: int
) -> initial.Start:
    candidates = Candidates(options, task, samples, pool, size, seed)
    best, outcome = Search(candidates).best()
    trials, nu, problem = candidates.trials(*best[:3]), candidates.nu(best), candidates.problem
    preprocessing = candidates.preprocessing._replace(scaling=candidates.scalings[best.scaling])
    if (term := candidates.linear) and best.has_linear:
        weights = term.weights(problem, candidates.all)
        preprocessing = preprocessing._replace(linear_scaling=term.scaling, linear=weights)
    some = tuple(selected(part, candidates.columns) for part in samples)
    examples = preprocessing.examples(task, some)
    parameters = candidates.geometry(best.scaling).parameters
    designs = tuning.code_designs(trials.predictor, parameters, examples.signals)
    parameters = tuning.with_heads(
        problem, parameters, designs, examples, nu / candidates.weight, ROUGH
    )
    # On few samples, the step times the length of a run decides how far the atoms overfit.
    factor = 1 if options.rho else candidates.steps / TRIAL_STEPS
    rho = {
        n: rate * (factor if n in ("D", "Z") else 1) for n, rate in candidates.rates(best).items()
    }
    return initial.Start(
        parameters,
        trials.predictor,
        problem.units,
        nu,
        candidates.mu,
        rho,
        trials.significance(outcome),
        preprocessing,
    )
