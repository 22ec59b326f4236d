"""A trained task-driven model."""

from __future__ import annotations

import io
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

import numpy as np
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import dense_columns
from spdict._base.structs import as_mapping
from spdict._base.types import Array, CscMatrix, MatrixLike, Signals
from spdict._coding.coders import Lasso
from spdict._learning import storage
from spdict._learning.storage import FilePath, Progress, Record
from spdict._learning.task.predictor import Parameters, Predictor
from spdict._learning.task.targets import Task

LEARNER = "train_task_driven"
NAMES = ("D", "W", "intercept", "Z")


def task_of(progress: Progress) -> Task:
    settings = progress.settings
    return Task(settings["loss"], settings["outputs"], progress.arrays.get("classes"))


def predictor_of(progress: Progress, threads: int) -> Predictor:
    settings = progress.settings
    coder = Lasso(settings["lambda1"], settings["lambda2"], positive=settings["posAlpha"])
    return Predictor(coder, settings["bilinear"], threads)


def parameters_of(progress: Progress, prefix: str = "") -> list[Parameters]:
    arrays = progress.arrays
    names = [name for name in NAMES if f"{name}.0" in arrays]
    return [
        {name: arrays[f"{prefix}{name}.{i}"] for name in names}
        for i in range(task_of(progress).predictors)
    ]


def shown_parameters(progress: Progress) -> list[Parameters]:
    """The best on validation if training may stop early, else the mean iterate, else the last."""
    return parameters_of(
        progress, next(p for p in ("best.", "mean.", "") if f"{p}D.0" in progress.arrays)
    )


def arrays_of(parameters: list[Parameters], prefix: str = "") -> dict[str, Array]:
    return {
        f"{prefix}{name}.{i}": array
        for i, part in enumerate(parameters)
        for name, array in part.items()
    }


def scores_of(predictor: Predictor, parameters: list[Parameters], signals: Signals) -> list[Array]:
    """For each predictor, a row an output."""
    height = max(signals.shape[0], len(parameters[0]["W"]))
    scores: list[list[Array]] = [[] for _ in parameters]
    for block in checks.column_blocks((height, signals.shape[1])):
        dense = dense_columns(signals, block)
        for blocks, part in zip(scores, parameters, strict=True):
            blocks.append(predictor.predictions(part, dense, predictor.codes(part, dense)))
    return [np.hstack(blocks) for blocks in scores]


class TaskDrivenModel:
    """A dictionary and the linear model on its codes, from `train_task_driven` or `load`.

    With one class against all, D and Z have a first axis that runs over the classes.

    Attributes
    ----------
    D : (m, K) array
        With Z, it has as many rows as Z.
    W : (outputs, K) array
        If bilinear, (m, K) for one output and (outputs, m, K) for several.
    intercept : (outputs,) array
    Z : (r, m) array or None
    classes : array or None
        The labels, sorted.
    lambda1, lambda2 : float
    rho : dict
        The largest step of each parameter that was learned.
    iteration : int
    history : dict of lists
        The mean "loss" of each minibatch. With validation data, "validation_iteration",
        "validation_loss" and, for classes, "validation_error".

    Examples
    --------
    >>> import numpy as np, spdict
    >>> X = np.random.default_rng(0).standard_normal((5, 200))
    >>> model = spdict.train_task_driven(X, X[:2], K=10, loss="square", iter=10)
    >>> model.D.shape, model.W.shape, model.transform(X).shape
    ((5, 10), (2, 10), (10, 200))
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = task_of(progress)
        self._parameters = shown_parameters(progress)
        self.classes = self._task.classes
        self.lambda1: float = progress.settings["lambda1"]
        self.lambda2: float = progress.settings["lambda2"]
        self.rho: dict[str, float] = progress.settings["rho"]
        self.iteration = progress.iteration
        self.history = progress.history

    def __repr__(self) -> str:
        return (
            f"<TaskDrivenModel: {self._task.loss_name} loss, D of shape {self.D.shape},"
            f" {self.iteration} iterations>"
        )

    def _stacked(self, name: str) -> Array:
        arrays = [part[name] for part in self._parameters]
        return arrays[0] if len(arrays) == 1 else np.stack(arrays)

    @property
    def D(self) -> Array:
        return self._stacked("D")

    @property
    def Z(self) -> Array | None:
        return self._stacked("Z") if "Z" in self._parameters[0] else None

    @property
    def intercept(self) -> Array:
        return self._stacked("intercept").ravel()

    @property
    def W(self) -> Array:
        weights, outputs = self._stacked("W"), len(self.intercept)
        if self._progress.settings["bilinear"] and outputs > 1:
            return weights.reshape(outputs, -1, weights.shape[-1])
        return weights.reshape(-1, weights.shape[-1])

    def _signals(self, X: MatrixLike) -> Signals:
        signals, first = checks.signals("X", X), self._parameters[0]
        rows = first["Z"].shape[1] if "Z" in first else len(first["D"])
        checks.require_rows("X", signals, rows, "the model takes")
        checks.finite("X", signals)
        return signals

    def _scores(self, X: MatrixLike, numThreads: int) -> Array:
        predictor = predictor_of(self._progress, thread_count(numThreads))
        with SerialBlas():
            scores = np.vstack(scores_of(predictor, self._parameters, self._signals(X)))
        return scores.astype(self._parameters[0]["D"].dtype, copy=False)

    def transform(self, X: MatrixLike, *, numThreads: int = -1) -> CscMatrix:
        """The (K, n) codes. With one class against all, those of each class, one under another."""
        signals, predictor = (
            self._signals(X),
            predictor_of(self._progress, thread_count(numThreads)),
        )
        with SerialBlas():
            codes = [predictor.codes(part, signals) for part in self._parameters]
        if len(codes) == 1:
            return codes[0].to_csc()
        return Codes.of(sparse.vstack([part.to_array() for part in codes], format="csc")).to_csc()

    def decision_function(self, X: MatrixLike, *, numThreads: int = -1) -> Array:
        """The (outputs, n) predictions that the loss sees; (n,) for two classes or a vector Y."""
        scores = self._scores(X, numThreads)
        return scores[0] if len(scores) == 1 and self._progress.settings["flat"] else scores

    def predict(self, X: MatrixLike, *, numThreads: int = -1) -> Array:
        """A label for each column of X, or values laid out as Y was."""
        if self.classes is None:
            return self.decision_function(X, numThreads=numThreads)
        return self._task.labels(self._scores(X, numThreads))

    def predict_proba(self, X: MatrixLike, *, numThreads: int = -1) -> Array:
        """The (classes, n) probabilities. Those of one class against all are scaled to sum to 1."""
        checks.require(
            self._task.loss_name in ("logistic", "multi-logistic"),
            f"probabilities need a logistic loss, and this model's is {self._task.loss_name!r}",
        )
        scores = self._scores(X, numThreads)
        if len(scores) == 1:
            scores = np.vstack([np.zeros_like(scores), scores])
        elif self._task.predictors > 1:
            scores = -np.logaddexp(0, -scores)
        odds = np.exp(scores - scores.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0))

    def save(self, path: FilePath) -> None:
        """Write an .npz file, atomically and under exactly this name. `load` reads it."""
        storage.save(path, Record(LEARNER, self._progress))

    def _parameters_by_name(self) -> dict[str, Array]:
        parameters = {name: getattr(self, name) for name in NAMES}
        return {name: array for name, array in parameters.items() if array is not None}

    def to_dict(self) -> dict[str, Any]:
        """Return the model as a dict of arrays, which `numpy.savez` and `scipy.io.savemat` keep.

        Returns
        -------
        dict
            The entries "D", "W", "intercept", "lambda1", "lambda2" and, if the model has them, "Z"
            and "classes" are for other programs to read. The entry "spdict" holds the bytes that
            `save` would write, from which `from_dict` restores the whole model.
        """
        content = io.BytesIO()
        storage.write(content, Record(LEARNER, self._progress))
        result = {name: array.copy() for name, array in self._parameters_by_name().items()}
        if self.classes is not None:
            result["classes"] = self.classes.copy()
        penalties = {"lambda1": self.lambda1, "lambda2": self.lambda2}
        return result | penalties | {"spdict": np.frombuffer(content.getvalue(), np.uint8)}

    @classmethod
    def from_dict(cls, fields: Any) -> TaskDrivenModel:
        """Restore a model from the result of `to_dict`.

        Parameters
        ----------
        fields : dict or struct
            The dict, or what `numpy.load` or `scipy.io.loadmat` has read back from a file.

        Returns
        -------
        TaskDrivenModel
            The model, which can predict and resume training.
        """
        fields = as_mapping("fields", fields)
        checks.require("spdict" in fields, "fields has no entry 'spdict': it is not from to_dict")
        content = io.BytesIO(np.asarray(fields["spdict"], np.uint8).tobytes())
        model = cls(storage.read(content, "the entry 'spdict'").progress)
        penalties = {"lambda1": model.lambda1, "lambda2": model.lambda2}
        for name, value in (model._parameters_by_name() | penalties).items():
            checks.require(
                name not in fields or np.array_equal(np.ravel(fields[name]), np.ravel(value)),
                f"{name} was changed after to_dict: give it to train_task_driven instead",
            )
        return model

    # scipy.io.savemat writes an object that has these three methods as a struct. Without them, it
    # would write only the attributes that are not properties.

    def keys(self) -> KeysView[str]:
        """Return the keys of `to_dict`."""
        return self.to_dict().keys()

    def values(self) -> ValuesView[Any]:
        """Return the values of `to_dict`."""
        return self.to_dict().values()

    def items(self) -> ItemsView[str, Any]:
        """Return the items of `to_dict`."""
        return self.to_dict().items()
