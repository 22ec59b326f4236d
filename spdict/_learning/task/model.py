"""A trained task-driven model."""

from __future__ import annotations

import io
from collections.abc import ItemsView, Iterable, KeysView, ValuesView
from typing import Any

import numpy as np
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.structs import as_mapping
from spdict._base.types import Array, CscMatrix, MatrixLike, Signals
from spdict._learning import storage
from spdict._learning.storage import FilePath, Progress, Record
from spdict._learning.task.examples import Preprocessing
from spdict._learning.task.predictor import Predictor
from spdict._learning.task.sparse_batches import blocks_of
from spdict._learning.task.state import Parameters, TrainingState, settings_of
from spdict._learning.task.targets import Task

LEARNER = "train_task_driven"


def task_of(progress: Progress) -> Task:
    settings = settings_of(progress)
    return Task(settings["loss"], settings["outputs"], progress.arrays.get("classes"))


def model_types() -> dict[str, type[TaskDrivenModel]]:
    """Return the class of each learner's models. Higher layers add theirs as subclasses."""
    kinds: list[type[TaskDrivenModel]] = [*TaskDrivenModel.__subclasses__(), TaskDrivenModel]
    return {kind._learner: kind for kind in kinds}


class TaskDrivenModel:
    """A dictionary and the linear model on its codes, from `train_task_driven` or `load`.

    If one class is trained against all the others, D and Z have a first axis for the classes.

    Parameters
    ----------
    progress : object
        The private state of training. Do not call this constructor yourself.

    Attributes
    ----------
    classes : array or None
        The sorted labels, or None for a regression.
    scaling : named tuple or None
        How an automatic model scales a signal x. Its fields `centre`, `scale` and `limit` have one
        value per feature, and ``scaling(X)`` is ``clip((x - centre) / scale, -limit, limit)``. If
        its field `unit_norm` is true, x is first divided by its norm. None in a plain model.
    constant : float or None
        The number that an automatic model appends to a scaled signal, before it divides the signal
        by its norm and codes it. None in a plain model.
    linear_scaling : named tuple or None
        The scaling of the signals for `linear`, with the same fields as `scaling`.
    posAlpha : bool
        Whether the codes are non-negative.
    nu : float
        The weight of the ridge penalty on W.
    lambda1 : float
        The weight of the l1 penalty on the codes.
    lambda2 : float
        The weight of the ridge penalty on the codes.
    rho : dict
        The initial step size of each parameter that was learned.
    iteration : int
        The number of minibatches used so far.
    history : dict of lists
        "loss" has the mean loss of each minibatch. With validation data, there are also
        "validation_iteration", "validation_loss" and, for classes, "validation_error".

    Examples
    --------
    >>> import numpy as np, spdict
    >>> X = np.random.default_rng(0).standard_normal((5, 200))
    >>> model = spdict.train_task_driven(X, X[:2], K=10, loss="square", iter=10)
    >>> model.D.shape, model.W.shape, model.transform(X).shape
    ((5, 10), (2, 10), (10, 200))
    """

    _learner = LEARNER  # the name under which files store the model

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = task_of(progress)
        self._settings = settings_of(progress)
        self._parameters = TrainingState.of(progress.arrays).result
        predictor = Predictor.of(self._settings, 1)
        self._factorisation = predictor.factorisation
        self._shape = (self._factorisation or self._parameters[0].D).shape  # of the dictionary
        self._dictionaries = [predictor.dictionary(part, True) for part in self._parameters]
        self._preprocessing = Preprocessing.of(progress.arrays)
        self.classes = self._task.classes
        self.scaling = self._preprocessing.scaling
        self.constant = self._settings.get("constant")
        self.linear_scaling = self._preprocessing.linear_scaling
        self.posAlpha = self._settings["posAlpha"]
        self.nu = self._settings["nu"]
        self.lambda1 = self._settings["lambda1"]
        self.lambda2 = self._settings["lambda2"]
        self.rho = self._settings["rho"]
        self.iteration = progress.iteration
        self.history = progress.history

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the state of training, from which everything else is derived."""
        return {"_progress": self._progress}

    def __setstate__(self, state: dict[str, Any]) -> None:
        TaskDrivenModel.__init__(self, state["_progress"])

    def __repr__(self) -> str:
        return (
            f"<TaskDrivenModel: {self._task.loss_name} loss, {self._shape[1]} atoms,"
            f" {self.iteration} iterations>"
        )

    def _stacked(self, name: str) -> Array:
        arrays = [getattr(part, name) for part in self._parameters]
        return arrays[0] if len(arrays) == 1 else np.stack(arrays)

    @property
    def D(self) -> Any:
        """The dictionary, of shape (m, K). With Z, it has as many rows as Z.

        If training began from a `Kronecker`, this is one too, or a tuple with one per class.
        """
        if self._factorisation is None:
            return self._stacked("D")[..., : None if self.constant is None else -1, :]
        dictionaries = tuple(self._factorisation.dictionary(part.D) for part in self._parameters)
        return dictionaries[0] if len(dictionaries) == 1 else dictionaries

    @property
    def D_constant(self) -> Array | None:
        """The entries of the atoms for `constant`, of shape (K,), or None in a plain model."""
        return None if self.constant is None else self._stacked("D")[..., -1, :]

    @property
    def linear(self) -> Array | None:
        """The weights of the linear term, of shape (outputs, m), or None if there is none.

        The term ``linear @ linear_scaling(X)`` is added to the outputs.
        """
        weights = self._preprocessing.linear
        return None if weights is None else self._preprocessing.in_target_units(weights, False)

    @property
    def target_scale(self) -> Array | None:
        """The number by which training divided each output, or None if it used the units of Y.

        `W`, `linear`, `intercept` and the predictions are always in the units of Y.
        """
        scale = self._preprocessing.target_scale
        return None if scale is None else scale[:, 0]

    @property
    def Z(self) -> Array | None:
        """The linear map of the signals, of shape (r, m), or None."""
        return None if self._parameters[0].Z is None else self._stacked("Z")

    @property
    def intercept(self) -> Array:
        """The constant term of each output, of shape (outputs,)."""
        return self._preprocessing.in_target_units(self._stacked("intercept").ravel(), True)

    @property
    def W(self) -> Array:
        """The weights of the codes, of shape (outputs, K).

        In a bilinear model, the shape is (m, K) for one output and (outputs, m, K) for several.
        """
        weights = self._preprocessing.in_target_units(self._stacked("W"), False)
        outputs = len(self.intercept)
        if self._settings["bilinear"] and outputs > 1:
            return weights.reshape(outputs, -1, weights.shape[-1])
        return weights.reshape(-1, weights.shape[-1])

    def _signals(self, X: MatrixLike) -> Signals:
        signals, first = checks.signals("X", X), self._parameters[0]
        rows = self._shape[0] - (self.constant is not None)
        rows = rows if first.Z is None else first.Z.shape[1]
        checks.require_rows("X", signals, rows, "the model takes")
        checks.finite("X", signals)
        return signals

    def _blocks(self, X: MatrixLike) -> Iterable[Signals]:
        """Scaling makes a copy, so an automatic model takes the signals a block at a time."""
        signals = self._signals(X)
        if self.scaling is None:
            return [signals]
        return (signals[:, block] for block in blocks_of(signals))

    def _scores(self, X: MatrixLike, numThreads: int) -> Array:
        predictor = Predictor.of(self._settings, thread_count(numThreads))
        preprocessing, blocks = self._preprocessing, []
        with SerialBlas():
            for block in self._blocks(X):
                signals, linear = preprocessing.signals(block), preprocessing.linear_term(block)
                scores = np.vstack(predictor.scores(self._parameters, signals, self._dictionaries))
                blocks.append(scores if linear is None else scores + linear)
        scores = preprocessing.in_target_units(np.hstack(blocks), True)
        return scores.astype(self._parameters[0].D.dtype, copy=False)

    def transform(self, X: MatrixLike, *, numThreads: int = -1) -> CscMatrix:
        """Compute the sparse codes of signals.

        Parameters
        ----------
        X : array or sparse matrix of shape (m, n)
            The signals, one per column, in the same units as in training.
        numThreads : int, default=-1
            The number of threads. -1 uses all that are available.

        Returns
        -------
        csc_matrix of shape (K, n)
            The codes. With one dictionary per class, the codes of the classes are stacked, so that
            there are K rows per class.
        """
        predictor = Predictor.of(self._settings, thread_count(numThreads))
        pairs = list(zip(self._parameters, self._dictionaries, strict=True))
        with SerialBlas():
            blocks = [
                [predictor.codes(part, signals, dictionary) for part, dictionary in pairs]
                for signals in map(self._preprocessing.signals, self._blocks(X))
            ]
        codes = [Codes.side_by_side(parts) for parts in zip(*blocks, strict=True)]
        if len(codes) == 1:
            return codes[0].to_csc()
        return Codes.of(sparse.vstack([part.to_array() for part in codes], format="csc")).to_csc()

    def decision_function(self, X: MatrixLike, *, numThreads: int = -1) -> Array:
        """Compute the raw outputs of the model, to which the loss is applied.

        Parameters
        ----------
        X : array or sparse matrix of shape (m, n)
            The signals, one per column, in the same units as in training.
        numThreads : int, default=-1
            The number of threads. -1 uses all that are available.

        Returns
        -------
        array of shape (outputs, n) or (n,)
            The outputs. They are a vector if there is one output and Y was a vector or had labels.
        """
        scores = self._scores(X, numThreads)
        return scores[0] if len(scores) == 1 and self._settings["flat"] else scores

    def predict(self, X: MatrixLike, *, numThreads: int = -1) -> Array:
        """Predict a label or values for each signal.

        Parameters
        ----------
        X : array or sparse matrix of shape (m, n)
            The signals, one per column, in the same units as in training.
        numThreads : int, default=-1
            The number of threads. -1 uses all that are available.

        Returns
        -------
        array of shape (n,) or (outputs, n)
            One label per signal, or values in the layout that Y had.
        """
        if self.classes is None:
            return self.decision_function(X, numThreads=numThreads)
        return self._task.labels(self._scores(X, numThreads))

    def predict_proba(self, X: MatrixLike, *, numThreads: int = -1) -> Array:
        """Estimate the probability of each class. The loss must be one of the logistic ones.

        Parameters
        ----------
        X : array or sparse matrix of shape (m, n)
            The signals, one per column, in the same units as in training.
        numThreads : int, default=-1
            The number of threads. -1 uses all that are available.

        Returns
        -------
        array of shape (classes, n)
            The probabilities, in the order of `classes`. Each column sums to 1.
        """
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
        """Write the model to an .npz file, which `load` reads.

        Parameters
        ----------
        path : str or path
            The exact name of the file. An existing file is replaced atomically.
        """
        storage.save(path, Record(self._learner, self._progress))

    def _parameters_by_name(self) -> dict[str, Array]:
        names = *Parameters._fields, "constant", "D_constant", "linear"
        parameters = {name: getattr(self, name) for name in names}
        if self._factorisation is not None:
            factors = self._factorisation.factors(self._stacked("D"))
            parameters |= {"D": None} | {f"D{i}": factor for i, factor in enumerate(factors, 1)}
        for name in ("scaling", "linear_scaling"):
            if (scaling := getattr(self, name)) is not None:
                parameters |= {f"{name}_{key}": value for key, value in scaling._asdict().items()}
        return {name: np.asarray(array) for name, array in parameters.items() if array is not None}

    def to_dict(self) -> dict[str, Any]:
        """Return the model as a dict of arrays, which `numpy.savez` and `scipy.io.savemat` keep.

        Returns
        -------
        dict
            The entries "D", "W", "intercept", "lambda1", "lambda2" and, if the model has them, "Z"
            and "classes" are for other programs to read. An automatic model adds "constant",
            "D_constant", "linear" and the fields of its scalings, such as "scaling_centre".
            The factors of a Kronecker dictionary are "D1", "D2" and so on, in place of "D". The
            entry "spdict" holds the bytes that `save` would write, from which `from_dict` restores
            the whole model.
        """
        content = io.BytesIO()
        storage.write(content, Record(self._learner, self._progress))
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
        learner, progress, *_ = storage.read(content, "the entry 'spdict'")
        model = (cls if learner == cls._learner else model_types()[learner])(progress)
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
        """Return the keys of `to_dict`.

        Returns
        -------
        collections.abc.KeysView
            The names of the model's arrays and settings.
        """
        return self.to_dict().keys()

    def values(self) -> ValuesView[Any]:
        """Return the values of `to_dict`.

        Returns
        -------
        collections.abc.ValuesView
            The model's arrays and settings.
        """
        return self.to_dict().values()

    def items(self) -> ItemsView[str, Any]:
        """Return the items of `to_dict`.

        Returns
        -------
        collections.abc.ItemsView
            The pairs of a name and its value.
        """
        return self.to_dict().items()
