"""One iteration of task-driven learning: a step for each predictor, validation, early stopping."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from spdict import _checks
from spdict._learning.batches import Batches
from spdict._learning.loop import Step
from spdict._learning.storage import Progress
from spdict._learning.task import model, start
from spdict._learning.task.head import has_diverged
from spdict._learning.task.options import Options
from spdict._learning.task.predictor import Descent, Parameters, blended
from spdict._types import Array, Signals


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

    def job(self) -> object:
        others = self.unlabelled and self.unlabelled.job()
        stages = self.iterations if isinstance(self.options.mu, tuple) else None
        earlier = self.earlier and list(self.earlier.arrays.values())
        return (
            self.options.job(),
            self.batches.job(),
            self.batches.size,
            others,
            self.validation,
            stages,
            earlier,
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
        self.probe = self.batches.sample(settings["seed"], start.PROBE_SIGNALS)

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
        if self.options.patience is not None:
            arrays["best.checks"] = checks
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
            return _checks.number("mu(iteration)", mu(progress.iteration), 0, 1)
        return float(progress.settings["mu"])

    def _divergence(self, progress: Progress, loss: float) -> ArithmeticError:
        steps = ", ".join(
            f"{rate:.3g} for {name}" for name, rate in progress.settings["rho"].items()
        )
        return ArithmeticError(
            f"training diverged: by iteration {progress.iteration} the loss went from"
            f" {progress.settings['start_loss']:.3g} to {loss:.3g}. Lower rho (it is {steps})"
        )

    def step(self, progress: Progress) -> Step | None:
        settings, t = progress.settings, progress.iteration
        if progress.arrays.get("best.checks", -1) >= (self.options.patience or np.inf):
            return None
        batch = self.batches.at(settings["seed"], t)
        others = self.unlabelled.at(settings["seed"], t) if self.unlabelled else (None,)
        if batch is None or others is None:
            return None
        decay, mu = min(1, settings["t0"] / (t + 1)), self._mu(progress)
        rates = {name: rate * decay for name, rate in settings["rho"].items()}
        moved, losses = [], []
        for part, targets in zip(
            model.parameters_of(progress), self.task.encode(batch[1]), strict=True
        ):
            new, loss = self.descent.step(part, batch[0], targets, others[0], mu, rates)
            ceiling = max(settings["constant_loss"], settings["start_loss"])
            if has_diverged(loss, ceiling, settings["loss_unit"] * self.batches.size):
                raise self._divergence(progress, loss)
            moved.append(new)
            losses.append(loss)
        arrays = progress.arrays | model.arrays_of(moved)
        if settings.get("average"):
            means = model.parameters_of(progress, "mean." if "mean.D.0" in arrays else "")
            moved = [
                blended(*pair, rates, t + 1, self.options.threads)
                for pair in zip(means, moved, strict=True)
            ]
            arrays |= model.arrays_of(moved, "mean.")
        figures = {"loss": sum(losses) / len(losses)}
        if self.validation is not None and (t + 1) % self.validation_period == 0:
            figures |= self._validate(moved, arrays, t + 1)
        return Step(arrays, figures)

    def require_useful(self, progress: Progress) -> None:
        """The final model must not be clearly worse than both its start and a constant."""
        settings = progress.settings
        parameters = model.shown_parameters(progress)
        loss = self._scores(parameters, *self.probe)["loss"]
        ceiling = max(settings["constant_loss"], settings["start_loss"])
        if not loss <= ceiling + 0.05 * settings["loss_unit"]:
            raise self._divergence(progress, loss)
        start.require_codes(self.predictor, parameters, self.probe[0])
