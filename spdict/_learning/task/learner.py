"""One iteration of task-driven learning: a step for each predictor, validation, early stopping."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from spdict._base.types import Array, Signals
from spdict._learning.batches import Batches, Shuffled
from spdict._learning.loop import Step
from spdict._learning.storage import Progress
from spdict._learning.task import model, plain, start, tuning
from spdict._learning.task.examples import Examples, Preprocessing, Samples
from spdict._learning.task.feed import Feed
from spdict._learning.task.head import HeadProblem, Units, has_diverged
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Predictor, running_mean
from spdict._learning.task.state import Parameters, TrainingState, settings_of

# Both are in the units of the loss. A model is clearly worse than another if its loss on the probe
# is HARM higher. That is checked when the loss of a minibatch is SUSPICION / sqrt(size) over those
# of the start and of a constant, which is about five standard errors.
HARM = 0.05
SUSPICION = 4.0
ROUGH_SIGNALS = 200  # these usually show that a model is not harmed
BACKOFF = 0.5  # automatic steps are multiplied by this each time that they harm the model
# Validation then takes about a tenth of the time: it runs after this many steps, or after the steps
# have used this many times as many signals as it has.
LEAST_VALIDATION_PERIOD, SIGNALS_PER_VALIDATED = 20, 4
# In standard errors. The best of several useless candidates often gains one by luck.
CLEAR_GAIN = 2.0


class TaskLearner:
    name = model.LEARNER
    predictor_type: type[Predictor] = Predictor

    def __init__(
        self,
        options: Options,
        batches: Batches,
        unlabelled: Batches | None,
        validation: Samples | None,
        seed: int,
        iterations: int,
        earlier: Progress | None,
    ) -> None:
        self.options = options
        self.batches = batches
        self.unlabelled = unlabelled
        self.validation = validation
        self.seed = seed
        self.iterations = iterations
        self.earlier = earlier
        self.first_iteration = earlier.iteration if earlier else 0
        validated = validation[0].shape[1] if validation else 0
        self.validation_period = max(
            LEAST_VALIDATION_PERIOD, SIGNALS_PER_VALIDATED * validated // batches.size
        )

    def dictionary(self, progress: Progress) -> Any:
        return model.TaskDrivenModel(progress).D

    def _open_feeds(self, progress: Progress | None) -> None:
        """`progress` is that of an earlier run, whose seed and kind of model stay in force."""
        seed, is_automatic = self.seed, self.options.is_automatic
        if progress is not None:
            settings = settings_of(progress)
            seed, is_automatic = settings["seed"], settings.get("constant") is not None
        self.feed = Feed(self.batches, self.options, seed, is_automatic)
        self.unlabelled_feed = None
        if self.unlabelled is not None:
            self.unlabelled_feed = Feed(self.unlabelled, self.options, seed, is_automatic)

    def _adopt(self, progress: Progress) -> None:
        self.settings = settings = settings_of(progress)
        self.task = model.task_of(progress)
        self.predictor = self.predictor_type.of(settings, self.options.threads)
        self.optimiser = self.predictor.optimiser(
            self.options.loss, settings["nu"], settings["nu2"], settings["posD"]
        )
        self.preprocessing = Preprocessing.of(progress.arrays)
        self.fixed_arrays = self.preprocessing.to_arrays()
        self.probe = self.preprocessing.examples(self.task, self.feed.probe)
        if self.validation is not None:
            ordinary = self.feed.ordinary(self.validation)
            samples = ordinary if ordinary[0].shape[1] else self.validation
            self.held_out = self.preprocessing.examples(self.task, samples)
            self.held_out_labels = samples[1][0]

    def _first_progress(self) -> Progress:
        return start.first_progress(
            self.options, self.batches, self.feed, self.unlabelled_feed, self.seed
        )

    def start(self) -> Progress:
        self._open_feeds(self.earlier)
        progress = self.earlier or self._first_progress()
        progress = replace(progress, settings=dict(progress.settings))
        self._adopt(progress)
        state = TrainingState.of(progress.arrays)
        plain.require_codes(self.predictor, state.iterate, self.probe.signals)
        loss = self._rough_loss(state.iterate)
        self.settings["start_loss"] = max(loss, self.settings.get("start_loss", loss))
        if self.validation is None:
            return progress
        waited = state.checks_since_best or 0
        state = state._replace(best_score=None, checks_since_best=None)
        state, figures = self._validated(state, state.result, progress.iteration)
        if self.options.patience is not None:  # a model that stopped early gets its patience back
            state = state._replace(checks_since_best=waited * (waited < self.options.patience))
        history = progress.history if self.earlier else {name: [v] for name, v in figures.items()}
        return replace(progress, arrays=state.to_arrays() | self.fixed_arrays, history=history)

    def resume(self, progress: Progress) -> None:
        self._open_feeds(progress)
        self._adopt(progress)
        for source in (self.batches, self.unlabelled):
            if source is not None:
                source.skip(progress.iteration - self.first_iteration)

    @np.errstate(over="ignore", invalid="ignore")
    def _losses(self, parameters: list[Parameters], examples: Examples) -> Array:
        scores = self.predictor.scores(parameters, examples.signals)
        return examples.losses(self.options.loss, scores)

    def _validation_scores(self, parameters: list[Parameters]) -> dict[str, float]:
        examples = self.held_out
        scores = self.predictor.scores(parameters, examples.signals)
        weights = examples.targets[0].weights
        weights = np.ones(examples.size) if weights is None else weights[0]
        total = weights.sum() or math.inf
        figures = {"loss": float(examples.losses(self.options.loss, scores).sum() / total)}
        if self.task.classes is None:
            return figures
        totals = [part.total(rows) for part, rows in zip(examples.targets, scores, strict=True)]
        is_wrong = self.task.labels(np.vstack(totals)) != self.held_out_labels
        return {"error": float(weights @ is_wrong / total)} | figures

    def _validated(
        self, state: TrainingState, parameters: list[Parameters], iteration: int
    ) -> tuple[TrainingState, dict[str, float]]:
        """Score the parameters. For early stopping, keep them if they are the best so far."""
        scores = self._validation_scores(parameters)
        if self.options.patience is not None:
            score = list(scores.values())
            if state.best_score is None or score < state.best_score:
                state = state._replace(best=parameters, best_score=score, checks_since_best=0)
            else:
                state = state._replace(checks_since_best=(state.checks_since_best or 0) + 1)
        scores["iteration"] = iteration
        return state, {f"validation_{name}": value for name, value in scores.items()}

    def _mu(self, t: int) -> float:
        mu = self.options.mu
        if isinstance(mu, tuple):
            return mu[(t - self.first_iteration) * len(mu) // self.iterations]
        return mu(t) if callable(mu) else self.settings["mu"] or 0.0

    def _divergence(self, t: int, loss: float) -> ArithmeticError:
        steps = ", ".join(f"{rate:.3g} for {name}" for name, rate in self.settings["rho"].items())
        return ArithmeticError(
            f"training diverged: by iteration {t} the loss went from"
            f" {self.settings['start_loss']:.3g} to {loss:.3g}. Lower rho (it is {steps})"
        )

    @property
    def _ceiling(self) -> float:
        return max(self.settings["constant_loss"], self.settings["start_loss"])

    def _probe_loss(self, parameters: list[Parameters]) -> float:
        return float(self._losses(parameters, self.probe).mean())

    def _rough_loss(self, parameters: list[Parameters]) -> float:
        """Return the loss on the probe, or on a part of it if that clearly beats a constant."""
        some = self.probe.take(np.arange(0, self.probe.size, self.probe.size // ROUGH_SIGNALS + 1))
        loss = float(self._losses(parameters, some).mean())
        margin = SUSPICION * self.settings["loss_unit"] / math.sqrt(some.size)
        is_clear = loss + margin < self.settings["constant_loss"]
        return loss if is_clear else self._probe_loss(parameters)

    def _is_harmed(self, parameters: list[Parameters]) -> bool:
        """Return whether a model is clearly worse than both its start and a constant."""
        return self._rough_loss(parameters) > self._ceiling + HARM * self.settings["loss_unit"]

    def _backed_off(self, state: TrainingState) -> TrainingState:
        """Return to the better of the running mean and the fallback, with smaller steps.

        Short trials cannot rule out a bad step: the gradient has rare peaks where two atoms of one
        code are nearly parallel.
        """
        best = min(filter(None, (state.fallback, state.mean)), key=self._probe_loss)
        backoff = BACKOFF * (state.backoff or 1)
        return state._replace(
            iterate=best, fallback=best, mean=state.mean and best, backoff=backoff
        )

    def _moved(
        self, state: TrainingState, t: int, batch: Examples, unlabelled: Signals | None
    ) -> tuple[TrainingState, float]:
        """Return the state after a gradient step, and the mean loss before it."""
        settings, is_automatic = self.settings, self.options.rho is None
        decay, mu = min(1, settings["t0"] / (t + 1)), self._mu(t)
        decay *= (state.backoff or 1) if is_automatic else 1
        rates = {name: rate * decay for name, rate in settings["rho"].items()}
        signals = self.predictor.prepared(batch.signals, self.options.dtype)
        pairs = zip(state.iterate, batch.targets, strict=True)
        steps = [self.optimiser.step(part, signals, y, unlabelled, mu, rates) for part, y in pairs]
        moved, losses = [step[0] for step in steps], [step[1] for step in steps]

        loss, unit = sum(losses) / len(losses), settings["loss_unit"]
        worst = loss if math.isnan(loss) else max(losses)
        if has_diverged(worst, self._ceiling, unit * self.feed.size):
            if not is_automatic:
                raise self._divergence(t, worst)
            return self._backed_off(state), loss
        if is_automatic and worst > self._ceiling + SUSPICION * unit / math.sqrt(self.feed.size):
            # The iterates often recover, so only harm to the running mean lowers the steps.
            rise = self._probe_loss(state.latest) - self._probe_loss(state.fallback)
            if rise > HARM * unit:
                return self._backed_off(state), loss
            if rise < 0:
                state = state._replace(fallback=state.latest)
        means = state.mean
        if settings.get("average"):
            means = [
                running_mean(mean, new, rates, t + 1, self.options.threads)
                for mean, new in zip(state.latest, moved, strict=True)
            ]
        return state._replace(iterate=moved, mean=means), loss

    def step(self, progress: Progress) -> Step | None:
        state, t = TrainingState.of(progress.arrays), progress.iteration
        if (state.checks_since_best or 0) >= (self.options.patience or math.inf):
            return None
        batch = self.feed.at(t)
        others = self.unlabelled_feed.at(t) if self.unlabelled_feed else ()
        if batch is None or others is None:
            return None
        is_automatic = self.options.rho is None
        if is_automatic and (t == self.first_iteration or not state.fallback):
            state = state._replace(fallback=state.iterate)
        unlabelled = self.preprocessing.signals(others[0]) if others else None
        moved, loss = self._moved(
            state, t, self.preprocessing.examples(self.task, batch), unlabelled
        )
        is_last = t + 1 == self.first_iteration + self.iterations
        if is_automatic and is_last and self._is_harmed(moved.latest):
            moved = self._backed_off(state)
        figures: dict[str, float] = {}
        if self.validation is not None and (t + 1) % self.validation_period == 0:
            moved, figures = self._validated(moved, moved.latest, t + 1)
        return Step(moved.to_arrays() | self.fixed_arrays, {"loss": loss} | figures)

    def finished(self, progress: Progress) -> Progress:
        """Check the final model. If automatic steps have harmed it, return an earlier one."""
        state, signals = TrainingState.of(progress.arrays), self.probe.signals
        is_harmed = self._is_harmed(state.result)
        has_codes = all(self.predictor.has_codes(part, signals) for part in state.result)
        if self.options.rho is not None and (is_harmed or not has_codes):
            raise self._divergence(progress.iteration, self._probe_loss(state.result))
        if state.fallback and not state.best and (is_harmed or not has_codes):
            state = self._backed_off(state._replace(mean=state.mean and state.fallback))
            progress = replace(progress, arrays=state.to_arrays() | self.fixed_arrays)
        if not self._beats_a_constant(state.result):
            warnings.warn(
                "the model does not clearly beat a constant prediction on held-out data. X may hold"
                " little information about Y, or there may be too few samples to learn it",
                stacklevel=3,
            )
        return progress

    def _beats_a_constant(self, parameters: list[Parameters]) -> bool:
        """Judge by the validation data, or else by the trials. Without either, assume so."""
        significance = self.settings.get("significance")
        trials_did = significance is None or significance >= CLEAR_GAIN
        if self.validation is None and trials_did:
            return True
        loss, task = self.options.loss, self.task
        units = Units.of(loss, self.probe.targets[0], task.outputs, task.classes is not None, True)
        judged = self.probe if self.validation is None else self.held_out
        fold = tuning.Fold(self.probe, judged)
        constant = tuning.constant_losses(HeadProblem(loss, units, True, loss), fold)
        losses = self._losses(parameters, judged)
        if self.validation is None and isinstance(self.batches, Shuffled):
            # A long run may learn what the trials could not. Its loss on the training samples is
            # too low by about the number of parameters per sample (Akaike).
            unknowns = sum(array.size for array in parameters[0] if array is not None)
            losses += units.loss * unknowns / self.batches.count
        # A few validation samples cannot show a clear gain, but they need not if the trials did.
        return tuning.significance(constant, losses) >= (0 if trials_did else CLEAR_GAIN)
