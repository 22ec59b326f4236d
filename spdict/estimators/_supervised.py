"""Predictors on a dictionary that is learned for their task."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

import spdict
from spdict._base import checks
from spdict._base.types import Array, MatrixLike, Seed
from spdict._learning.task.targets import CLASSIFICATION
from spdict.estimators._base import (
    MATRIX,
    Estimator,
    is_verbose,
    minibatch_count,
    seed_of,
    starting_atoms,
    unmasked,
)


class _TaskDriven(Estimator):
    max_epochs: int | None = None  # for pickles that lack it

    def __init__(
        self,
        n_components: int | None = None,
        *,
        lambda1: float | None = None,
        lambda2: float = 0.0,
        nu: float | None = None,
        fit_intercept: bool = True,
        posAlpha: bool = False,
        posD: bool = False,
        rho: Literal["auto"] | float | Mapping[str, float] = "auto",
        max_iter: int | None = None,
        max_epochs: int | None = None,
        batch_size: int = 200,
        dict_init: ArrayLike | None = None,
        random_state: Seed = 0,
        verbose: int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.nu = nu
        self.fit_intercept = fit_intercept
        self.posAlpha = posAlpha
        self.posD = posD
        self.rho = rho
        self.max_iter = max_iter
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.dict_init = dict_init
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def _train(self, signals: Any, targets: Array, loss: Any) -> Self:
        self.model_ = spdict.train_task_driven(
            signals,
            targets,
            self.n_components,
            self.lambda1,
            loss=loss,
            lambda2=self.lambda2,
            nu=self.nu,
            D=starting_atoms(self.dict_init, signals),
            intercept=self.fit_intercept,
            posAlpha=self.posAlpha,
            posD=self.posD,
            rho=self.rho,
            iter=minibatch_count(self.max_iter, self.max_epochs, self.batch_size, signals.shape[1]),
            batchsize=self.batch_size,
            seed=seed_of(self.random_state),
            numThreads=self._threads,
            verbose=is_verbose(self.verbose),
        )
        self.components_ = np.swapaxes(self.model_.D, -1, -2)
        self.n_iter_ = self.model_.iteration
        return self

    def _ask(self, method: str, X: MatrixLike) -> Array:
        signals = self._signals(X)
        return np.transpose(getattr(self.model_, method)(signals, numThreads=self._threads))


class TaskDrivenClassifier(ClassifierMixin, _TaskDriven):  # type: ignore[misc]
    """Minimise the mean of ``loss(y, W a + intercept)`` over W and the atoms of the lasso code a.

    Parameters
    ----------
    n_components : int
    loss : {"multi-logistic", "logistic", "hinge"}
    lambda1, lambda2, nu, posAlpha, posD, rho
        As in `spdict.train_task_driven`, whose defaults follow the data.
    fit_intercept : bool
    max_iter : int
        The number of minibatches.
    max_epochs : int
        The number of passes through X. If `max_iter` is also given, the first limit reached counts.
    batch_size : int
    dict_init : (n_components, n_features) array
    random_state : int, Generator, RandomState or None
    verbose : bool or int
        Any level above 0 shows a progress bar.
    n_jobs : int
        The number of threads. By default, that of an enclosing ``joblib.parallel_config``, or else
        all that the process may use.

    Attributes
    ----------
    classes_ : array
    components_ : (n_components, n_features) array
        With one class against all, it has a first axis that runs over the classes.
    model_ : spdict.TaskDrivenModel
        Its classes are the positions in `classes_`.
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from spdict.estimators import TaskDrivenClassifier
    >>> X = np.random.default_rng(0).standard_normal((300, 2))
    >>> classifier = TaskDrivenClassifier(posAlpha=True).fit(X, X[:, 0] * X[:, 1] > 0)
    >>> classifier.predict([[1, 1], [1, -1]])
    array([ True, False])
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        loss: str = "multi-logistic",
        lambda1: float | None = None,
        lambda2: float = 0.0,
        nu: float | None = None,
        fit_intercept: bool = True,
        posAlpha: bool = False,
        posD: bool = False,
        rho: Literal["auto"] | float | Mapping[str, float] = "auto",
        max_iter: int | None = None,
        max_epochs: int | None = None,
        batch_size: int = 200,
        dict_init: ArrayLike | None = None,
        random_state: Seed = 0,
        verbose: int = False,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_components,
            lambda1=lambda1,
            lambda2=lambda2,
            nu=nu,
            fit_intercept=fit_intercept,
            posAlpha=posAlpha,
            posD=posD,
            rho=rho,
            max_iter=max_iter,
            max_epochs=max_epochs,
            batch_size=batch_size,
            dict_init=dict_init,
            random_state=random_state,
            verbose=verbose,
            n_jobs=n_jobs,
        )
        self.loss = loss

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Learn the atoms and the linear model."""
        samples, labels = validate_data(self, unmasked("X", X), unmasked("y", y), **MATRIX)
        if isinstance(y, list | tuple):  # among strings, NaN has become the label "nan"
            assert_all_finite(np.array(y, object), input_name="y")
        check_classification_targets(labels)
        self.classes_, positions = np.unique(labels, return_inverse=True)
        return self._train(samples.T, positions, checks.choice("loss", self.loss, CLASSIFICATION))

    def decision_function(self, X: MatrixLike) -> Array:
        """The (n_samples, n_classes) scores; for two classes, (n_samples,) for the second."""
        scores = self._ask("decision_function", X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    def predict(self, X: MatrixLike) -> Array:
        """A label for each sample."""
        positions = self._ask("predict", X)
        return np.asarray(self.classes_[positions])

    @available_if(lambda self: self.loss != "hinge")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: MatrixLike) -> Array:
        """The (n_samples, n_classes) probabilities."""
        return self._ask("predict_proba", X)


class TaskDrivenRegressor(MultiOutputMixin, RegressorMixin, _TaskDriven):  # type: ignore[misc]
    """Minimise the mean of ``0.5*|y - W a - intercept|^2`` over W and the atoms of the code a.

    It has the parameters and attributes of `TaskDrivenClassifier`, less `loss` and `classes_`.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict.estimators import TaskDrivenRegressor
    >>> X = np.random.default_rng(0).standard_normal((300, 2))
    >>> TaskDrivenRegressor().fit(X, abs(X[:, 0])).predict(X).shape
    (300,)
    """

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Learn the atoms and the linear model."""
        samples, values = validate_data(
            self, unmasked("X", X), unmasked("y", y), multi_output=True, y_numeric=True, **MATRIX
        )
        return self._train(samples.T, checks.real_array("y", values).T, "square")

    def predict(self, X: MatrixLike) -> Array:
        """Laid out as y was."""
        return self._ask("predict", X)
