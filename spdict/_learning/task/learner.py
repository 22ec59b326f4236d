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
from spdict._learning.task.predictor import Descent, Parameters, blended

# Both are in the units of the loss. A model is clearly worse than another if its loss on the probe
# is HARM higher. That is checked when the loss of a minibatch is SUSPICION / sqrt(size) over those
# of the start and of a constant, which is about five standard errors.
HARM = 0.05
SUSPICION = 4.0
BACKOFF = 0.5  # automatic steps are multiplied by this each time that they harm the model


def _latest(progress: Progress) -> list[Parameters]:
    """Return the running mean, or the last iterate if there is none."""
    return model.parameters_of(progress, "mean." if "mean.D.0" in progress.arrays else "")


def _ceiling(progress: Progress) -> float:
    return float(max(progress.settings["constant_loss"], progress.settings["start_loss"]))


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
        settings = progress.settings
        self.task = model.task_of(progress)
        self.predictor = model.predictor_of(progress, self.options.threads)
        self.descent = Descent(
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
        self._adopt(progress)
        parameters = model.parameters_of(progress)
        loss = self._scores(parameters, *self.probe)["loss"]
        settings = progress.settings | {
            "start_loss": max(loss, progress.settings.get("start_loss", loss))
        }
        progress = replace(progress, settings=settings)
        if self.validation is None:
            return progress
        arrays = dict(progress.arrays)
        checks = arrays.pop("best.checks", np.array(0))
        arrays.pop("best.score", None)
        figures = self._validate(model.shown_parameters(progress), arrays, progress.iteration)
        if self.options.patience is not None:  # a model that stopped early gets its patience back
            arrays["best.checks"] = checks * (checks < self.options.patience)
        history = progress.history if self.earlier else {name: [v] for name, v in figures.items()}
        return replace(progress, arrays=arrays, history=history)

    def resume(self, progress: Progress) -> None:
        self._adopt(progress)
        for source in (self.batches, self.unlabelled):
            if source is not None:
                source.skip(progress.iteration - self.first_iteration)

    def _scores(
        self, parameters: list[Parameters], signals: Signals, labels: Array
    ) -> dict[str, float]:
        scores = model.scores_of(self.predictor, parameters, signals)
        pairs = zip(self.task.encode(labels), scores, strict=True)
        loss = float(np.mean([self.options.loss.value(y, p).mean() for y, p in pairs]))
        if self.task.classes is None:
            return {"loss": loss}
        return {
            "error": float(np.mean(self.task.labels(np.vstack(scores)) != labels[0])),
            "loss": loss,
        }

    def _validate(
        self, parameters: list[Parameters], arrays: dict[str, Array], iteration: int
    ) -> dict[str, float]:
        """For early stopping, keep in `arrays` the best parameters and the checks made since."""
        assert self.validation is not None
        scores = self._scores(parameters, *self.validation)
        if self.options.patience is not None:
            score = list(scores.values())
            if "best.score" not in arrays or score < arrays["best.score"].tolist():
                arrays |= model.arrays_of(parameters, "best.")
                arrays |= {"best.score": np.array(score), "best.checks": np.array(0)}
            else:
                arrays["best.checks"] = arrays["best.checks"] + 1
        return {f"validation_{name}": v for name, v in (scores | {"iteration": iteration}).items()}

    def _mu(self, progress: Progress) -> float:
        mu = self.options.mu
        if isinstance(mu, tuple):
            return mu[(progress.iteration - self.first_iteration) * len(mu) // self.iterations]
        if callable(mu):
            return mu(progress.iteration)
        return float(progress.settings["mu"])

    def _divergence(self, progress: Progress, loss: float) -> ArithmeticError:
        steps = ", ".join(
            f"{rate:.3g} for {name}" for name, rate in progress.settings["rho"].items()
        )
        return ArithmeticError(
            f"training diverged: by iteration {progress.iteration} the loss went from"
            f" {progress.settings['start_loss']:.3g} to {loss:.3g}. Lower rho (it is {steps})"
        )

    @np.errstate(over="ignore", invalid="ignore")
    def _probe_loss(self, parameters: list[Parameters]) -> float:
        loss = self._scores(parameters, *self.probe)["loss"]
        return loss if math.isfinite(loss) else math.inf

    def _is_harmed(self, progress: Progress, parameters: list[Parameters]) -> bool:
        limit = _ceiling(progress) + HARM * progress.settings["loss_unit"]
        return bool(self._probe_loss(parameters) > limit)

    def _backed_off(self, progress: Progress) -> dict[str, Array]:
        """Return to the better of the running mean and the last sound model, with smaller steps.

        Short trials cannot rule out a bad step: the gradient has rare peaks where two atoms of one
        code are nearly parallel.
        """
        prefixes = [prefix for prefix in ("sound.", "mean.") if f"{prefix}D.0" in progress.arrays]
        best = min((model.parameters_of(progress, p) for p in prefixes), key=self._probe_loss)
        arrays = progress.arrays | {
            "backoff": np.array(BACKOFF * progress.arrays.get("backoff", 1))
        }
        for prefix in ("", *prefixes):
            arrays |= model.arrays_of(best, prefix)
        return arrays

    def _descended(
        self, progress: Progress, batch: Batch, unlabelled: Array | None
    ) -> tuple[dict[str, Array], list[float]]:
        """Return the arrays after a gradient step, and the loss of each predictor before it."""
        settings, t = progress.settings, progress.iteration
        decay, mu = min(1, settings["t0"] / (t + 1)), self._mu(progress)
        if self.options.rho is None:
            decay *= float(progress.arrays.get("backoff", 1))
        rates = {name: rate * decay for name, rate in settings["rho"].items()}
        pairs = zip(model.parameters_of(progress), self.task.encode(batch[1]), strict=True)
        steps = [self.descent.step(part, batch[0], y, unlabelled, mu, rates) for part, y in pairs]
        moved, losses = [step[0] for step in steps], [step[1] for step in steps]

        worst, ceiling, unit = float(np.max(losses)), _ceiling(progress), settings["loss_unit"]
        if has_diverged(worst, ceiling, unit * self.batches.size):
            if self.options.rho is not None:
                raise self._divergence(progress, worst)
            return self._backed_off(progress), losses
        arrays = progress.arrays | model.arrays_of(moved)
        suspect = ceiling + SUSPICION * unit / math.sqrt(self.batches.size)
        if self.options.rho is None and worst > suspect:
            # The iterates often recover, so only harm to the running mean lowers the steps.
            latest, sound = _latest(progress), model.parameters_of(progress, "sound.")
            rise = self._probe_loss(latest) - self._probe_loss(sound)
            if rise > HARM * unit:
                return self._backed_off(progress), losses
            if rise < 0:
                arrays |= model.arrays_of(latest, "sound.")
        if settings.get("average"):
            means = [
                blended(*pair, rates, t + 1, self.options.threads)
                for pair in zip(_latest(progress), moved, strict=True)
            ]
            arrays |= model.arrays_of(means, "mean.")
        return arrays, losses

    def step(self, progress: Progress) -> Step | None:
        settings, t = progress.settings, progress.iteration
        if progress.arrays.get("best.checks", -1) >= (self.options.patience or np.inf):
            return None
        batch = self.batches.at(settings["seed"], t)
        others = self.unlabelled.at(settings["seed"], t) if self.unlabelled else ()
        if batch is None or others is None:
            return None
        is_automatic = self.options.rho is None
        if is_automatic and (t == self.first_iteration or "sound.D.0" not in progress.arrays):
            sound = model.arrays_of(model.parameters_of(progress), "sound.")
            progress = replace(progress, arrays=progress.arrays | sound)
        unlabelled = self.unlabelled_screen.ordinary(others)[0] if others else None
        arrays, losses = self._descended(progress, self.screen.ordinary(batch), unlabelled)
        is_last = t + 1 == self.first_iteration + self.iterations
        if (
            is_automatic
            and is_last
            and self._is_harmed(progress, _latest(replace(progress, arrays=arrays)))
        ):
            arrays = self._backed_off(progress)
        figures = {"loss": sum(losses) / len(losses)}
        if self.validation is not None and (t + 1) % self.validation_period == 0:
            figures |= self._validate(_latest(replace(progress, arrays=arrays)), arrays, t + 1)
        return Step(arrays, figures)

    def require_useful(self, progress: Progress) -> None:
        """The final model must not be clearly worse than both its start and a constant."""
        parameters = model.shown_parameters(progress)
        if self._is_harmed(progress, parameters):
            raise self._divergence(progress, self._probe_loss(parameters))
        start.require_codes(self.predictor, parameters, self.probe[0])
