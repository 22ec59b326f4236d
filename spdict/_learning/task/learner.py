"""One iteration of task-driven learning: a step for each predictor, validation, early stopping."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from spdict._base.types import Array, Signals
from spdict._learning.batches import Batch, Batches
from spdict._learning.loop import Step
from spdict._learning.storage import Progress
from spdict._learning.task import model, start
from spdict._learning.task.head import has_diverged
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Predictor, ProjectedGradient, running_mean
from spdict._learning.task.state import Parameters, TrainingState, settings_of

# Both are in the units of the loss. A model is clearly worse than another if its loss on the probe
# is HARM higher. That is checked when the loss of a minibatch is SUSPICION / sqrt(size) over those
# of the start and of a constant, which is about five standard errors.
HARM = 0.05
SUSPICION = 4.0
BACKOFF = 0.5  # automatic steps are multiplied by this each time that they harm the model


class TaskLearner:
    name = model.LEARNER

    def __init__(
        self,
        options: Options,
        batches: Batches,
        unlabelled: Batches | None,
        validation: tuple[Signals, Array] | None,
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
        # Validation then takes about a tenth of the time.
        self.validation_period = (
            max(20, 4 * validation[0].shape[1] // batches.size) if validation else 0
        )

    def dictionary(self, progress: Progress) -> Array:
        return model.TaskDrivenModel(progress).D

    def _adopt(self, progress: Progress) -> None:
        self.settings = settings = settings_of(progress)
        self.task = model.task_of(progress)
        self.predictor = Predictor.of(settings, self.options.threads)
        self.optimiser = ProjectedGradient(
            self.predictor, self.options.loss, settings["nu"], settings["nu2"], settings["posD"]
        )
        self.screen = start.screen_of(self.batches, self.options, settings["seed"])
        self.probe = self.screen.reference
        if self.unlabelled is not None:
            self.unlabelled_screen = start.screen_of(
                self.unlabelled, self.options, settings["seed"]
            )

    def start(self) -> Progress:
        progress = self.earlier or start.first_progress(
            self.options, self.batches, self.unlabelled, self.seed
        )
        progress = replace(progress, settings=dict(progress.settings))
        self._adopt(progress)
        state = TrainingState.of(progress.arrays)
        loss = self._scores(state.iterate, *self.probe)["loss"]
        self.settings["start_loss"] = max(loss, self.settings.get("start_loss", loss))
        if self.validation is None:
            return progress
        waited = state.checks_since_best or 0
        state = state._replace(best_score=None, checks_since_best=None)
        state, figures = self._validated(state, state.result, progress.iteration)
        if self.options.patience is not None:  # a model that stopped early gets its patience back
            state = state._replace(checks_since_best=waited * (waited < self.options.patience))
        history = progress.history if self.earlier else {name: [v] for name, v in figures.items()}
        return replace(progress, arrays=state.to_arrays(), history=history)

    def resume(self, progress: Progress) -> None:
        self._adopt(progress)
        for source in (self.batches, self.unlabelled):
            if source is not None:
                source.skip(progress.iteration - self.first_iteration)

    def _scores(
        self, parameters: list[Parameters], signals: Signals, labels: Array
    ) -> dict[str, float]:
        scores = self.predictor.scores(parameters, signals)
        pairs = zip(self.task.encode(labels), scores, strict=True)
        loss = float(np.mean([self.options.loss.value(y, p).mean() for y, p in pairs]))
        if self.task.classes is None:
            return {"loss": loss}
        return {
            "error": float(np.mean(self.task.labels(np.vstack(scores)) != labels[0])),
            "loss": loss,
        }

    def _validated(
        self, state: TrainingState, parameters: list[Parameters], iteration: int
    ) -> tuple[TrainingState, dict[str, float]]:
        """Score the parameters. For early stopping, keep them if they are the best so far."""
        assert self.validation is not None
        scores = self._scores(parameters, *self.validation)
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

    @np.errstate(over="ignore", invalid="ignore")
    def _probe_loss(self, parameters: list[Parameters]) -> float:
        loss = self._scores(parameters, *self.probe)["loss"]
        return loss if math.isfinite(loss) else math.inf

    def _is_harmed(self, parameters: list[Parameters]) -> bool:
        return self._probe_loss(parameters) > self._ceiling + HARM * self.settings["loss_unit"]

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
        self, state: TrainingState, t: int, batch: Batch, unlabelled: Array | None
    ) -> tuple[TrainingState, float]:
        """Return the state after a gradient step, and the mean loss before it."""
        settings, is_automatic = self.settings, self.options.rho is None
        decay, mu = min(1, settings["t0"] / (t + 1)), self._mu(t)
        decay *= (state.backoff or 1) if is_automatic else 1
        rates = {name: rate * decay for name, rate in settings["rho"].items()}
        pairs = zip(state.iterate, self.task.encode(batch[1]), strict=True)
        steps = [self.optimiser.step(part, batch[0], y, unlabelled, mu, rates) for part, y in pairs]
        moved, losses = [step[0] for step in steps], [step[1] for step in steps]

        loss, unit = sum(losses) / len(losses), settings["loss_unit"]
        worst = loss if math.isnan(loss) else max(losses)
        if has_diverged(worst, self._ceiling, unit * self.batches.size):
            if not is_automatic:
                raise self._divergence(t, worst)
            return self._backed_off(state), loss
        if is_automatic and worst > self._ceiling + SUSPICION * unit / math.sqrt(self.batches.size):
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
        state, t, seed = (
            TrainingState.of(progress.arrays),
            progress.iteration,
            self.settings["seed"],
        )
        if (state.checks_since_best or 0) >= (self.options.patience or math.inf):
            return None
        batch = self.batches.at(seed, t)
        others = self.unlabelled.at(seed, t) if self.unlabelled else ()
        if batch is None or others is None:
            return None
        is_automatic = self.options.rho is None
        if is_automatic and (t == self.first_iteration or not state.fallback):
            state = state._replace(fallback=state.iterate)
        unlabelled = self.unlabelled_screen.ordinary(others)[0] if others else None
        moved, loss = self._moved(state, t, self.screen.ordinary(batch), unlabelled)
        is_last = t + 1 == self.first_iteration + self.iterations
        if is_automatic and is_last and self._is_harmed(moved.latest):
            moved = self._backed_off(state)
        figures: dict[str, float] = {}
        if self.validation is not None and (t + 1) % self.validation_period == 0:
            moved, figures = self._validated(moved, moved.latest, t + 1)
        return Step(moved.to_arrays(), {"loss": loss} | figures)

    def require_useful(self, progress: Progress) -> None:
        """The final model must not be clearly worse than both its start and a constant."""
        parameters = TrainingState.of(progress.arrays).result
        if self._is_harmed(parameters):
            raise self._divergence(progress.iteration, self._probe_loss(parameters))
        start.require_codes(self.predictor, parameters, self.probe[0])
