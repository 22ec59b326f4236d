"""Predictors on a dictionary that is learned for their task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.model_selection import train_test_split
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

import spdict
from spdict._base import checks
from spdict._base.types import Array, MatrixLike, Seed
from spdict._learning.task.options import ClassWeight
from spdict._learning.task.targets import CLASSIFICATION, Task
from spdict.estimators._base import (
    MATRIX,
    Estimator,
    is_verbose,
    minibatch_count,
    seed_of,
    starting_atoms,
    unmasked,
)


class _TaskDriven(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    # Pickles may lack these parameters.
    max_epochs: int | None = None
    bilinear: bool = False
    Z: ArrayLike | None = None
    nu2: float = 0.0
    unlabelled: object = None
    mu: float | Sequence[float] | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10

    def __init__(
        self,
        n_components: int | None = None,
        *,
        lambda1: float | None = None,
        lambda2: float | None = None,
        nu: float | None = None,
        fit_intercept: bool = True,
        posAlpha: bool | None = None,
        posD: bool = False,
        bilinear: bool = False,
        Z: ArrayLike | None = None,
        nu2: float = 0.0,
        unlabelled: object = None,
        mu: float | Sequence[float] | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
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
        self.bilinear = bilinear
        self.Z = Z
        self.nu2 = nu2
        self.unlabelled = unlabelled
        self.mu = mu
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.rho = rho
        self.max_iter = max_iter
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.dict_init = dict_init
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def _validated(self, X: object, y: Any, weights: object, **rules: bool) -> tuple[Any, ...]:
        """Return the labelled samples, their targets and weights, and the unlabelled samples."""
        X, y, others = unmasked("X", X), unmasked("y", y), None
        weights = unmasked("sample_weight", weights)
        if self.unlabelled is not None and y is not None:
            check_consistent_length(X, y, weights)
            values, marker = np.array(y, object), self.unlabelled
            matches = values != values if marker != marker else values == marker  # NaN is unequal
            lacks_target = matches.reshape(len(values), -1).all(axis=1)
            every = validate_data(self, X, **MATRIX)
            others = every[lacks_target].T if lacks_target.any() else None
            if weights is not None:
                weights = np.asarray(weights)[~lacks_target]
            X = X[~lacks_target] if hasattr(X, "columns") else every[~lacks_target]  # type: ignore[index]
            y = values[~lacks_target].tolist()
        samples, targets = validate_data(self, X, y, **rules, **MATRIX)
        if isinstance(y, list | tuple):  # among strings, NaN has become the label "nan"
            assert_all_finite(np.array(y, object), input_name="y")
        return samples, targets, None if weights is None else np.asarray(weights), others

    def _train(self, labelled: tuple[Any, ...], others: Any, loss: Any, **options: Any) -> Self:
        """`labelled` has the samples, their targets and their weights."""
        seed = seed_of(self.random_state)
        parts = [part for part in labelled if part is not None]
        if checks.flag("early_stopping", self.early_stopping):
            can_stratify = loss in CLASSIFICATION and np.bincount(parts[1]).min() > 1
            halves = train_test_split(
                *parts,
                test_size=checks.number("validation_fraction", self.validation_fraction, 0, 1),
                stratify=parts[1] if can_stratify else None,
                random_state=int(np.random.default_rng(seed).integers(2**31)),
            )
            parts, options["validation"] = halves[::2], tuple(part.T for part in halves[1::2])
            options["patience"] = checks.integer("n_iter_no_change", self.n_iter_no_change, 1)
        signals = parts[0].T
        self.model_ = spdict.train_task_driven(
            signals,
            parts[1].T,
            self.n_components,
            self.lambda1,
            loss=loss,
            lambda2=self.lambda2,
            nu=self.nu,
            D=starting_atoms(self.dict_init, signals),
            Z=self.Z,
            nu2=self.nu2,
            bilinear=self.bilinear,
            intercept=self.fit_intercept,
            posAlpha=self.posAlpha,
            posD=self.posD,
            sample_weight=parts[2] if len(parts) > 2 else None,
            X_unlabelled=others,
            mu=None if others is None and self.unlabelled is not None else self.mu,
            rho=self.rho,
            iter=minibatch_count(self.max_iter, self.max_epochs, self.batch_size, signals.shape[1]),
            batchsize=self.batch_size,
            seed=seed,
            numThreads=self._threads,
            verbose=is_verbose(self.verbose),
            **options,
        )
        self.components_ = np.swapaxes(self.model_.D, -1, -2)
        self.lambda1_, self.nu_ = self.model_.lambda1, self.model_.nu
        self.n_iter_ = self.model_.iteration
        return self

    @property
    def _n_features_out(self) -> int:
        return int(np.prod(self.components_.shape[:-1]))

    def transform(self, X: MatrixLike) -> Array:
        """Compute the sparse codes of the samples.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, in the same units as in `fit`.

        Returns
        -------
        array of shape (n_samples, n_components)
            The codes, as a dense array. With one dictionary per class, the codes of the classes are
            side by side.
        """
        signals = self._signals(X)
        codes = self.model_.transform(signals, numThreads=self._threads)
        return codes.T.toarray().astype(signals.dtype, copy=False)

    def _ask(self, method: str, X: MatrixLike) -> Array:
        signals = self._signals(X)
        return np.transpose(getattr(self.model_, method)(signals, numThreads=self._threads))


class TaskDrivenClassifier(ClassifierMixin, _TaskDriven):  # type: ignore[misc]
    """A classifier on sparse codes, whose dictionary is learned for the classification.

    If `lambda1` and `dict_init` are left out, the estimator chooses its own scaling of X and the
    form of its model on held-out training data, so X needs no preparation. If either is given, X is
    coded as it is. `spdict.train_task_driven` describes the method.

    Parameters
    ----------
    n_components : int, default=None
        The number of atoms. By default it is that of `dict_init`, or else it follows the size of X.
    loss : {"multi-logistic", "logistic", "hinge"}, default="multi-logistic"
        The softmax loss on one dictionary, or a binary loss with one dictionary per class.
    lambda1 : float, default=None
        The weight of the l1 penalty on the codes, in the units of X. By default it is chosen.
    lambda2 : float, default=None
        The weight of the ridge penalty on the codes. By default it is 0.01 if the estimator scales
        X, and otherwise 0.
    nu : float, default=None
        The weight of the ridge penalty on W. By default it is chosen on held-out training data.
    fit_intercept : bool, default=True
        Whether to add a constant to each output.
    posAlpha : bool, default=None
        Whether the codes must be non-negative. By default they are if the estimator scales X.
    posD : bool, default=False
        Whether the atoms must be non-negative.
    class_weight : dict or "balanced", default=None
        The weight of the samples of each class, by its label. "balanced" gives all the classes the
        same total weight. By default each weight is 1.
    bilinear : bool, default=False
        If true, the output is ``x @ W @ a`` in place of ``W @ a``.
    Z : array of shape (r, n_features) or int, default=None
        The initial value of a learned linear map that is applied to the samples before they are
        coded. An integer r takes the first r principal directions. By default there is no map.
    nu2 : float, default=0
        The weight of the ridge penalty on Z.
    unlabelled : object, default=None
        The value of y that marks a sample without a target, such as -1. Such samples help
        only to learn the atoms. By default, every sample has a target.
    mu : float or sequence of floats, default=None
        The weight of the coding cost of the unlabelled samples, from 0 to 1. A sequence divides
        training into stages of equal length. By default, the two costs get equal sizes.
    early_stopping : bool, default=False
        Whether to hold out some samples, stop when their score no longer improves, and keep the
        best model.
    validation_fraction : float, default=0.1
        The fraction of the samples that early stopping holds out.
    n_iter_no_change : int, default=10
        Early stopping ends training after this many scores without a new best one.
    rho : "auto", float or dict, default="auto"
        The initial step size. "auto" chooses one per parameter by short trials.
    max_iter : int, default=None
        The number of minibatches. By default it is 30 epochs, but from 600 (300 if X is not scaled)
        to 20,000 minibatches.
    max_epochs : int, default=None
        The number of passes through X. If `max_iter` is also given, the smaller limit applies.
    batch_size : int, default=200
        The number of samples per minibatch.
    dict_init : array of shape (n_components, n_features), default=None
        The initial atoms, in the units of X. By default they are learned without the targets.
    random_state : int, Generator, RandomState or None, default=0
        The seed of all random choices.
    verbose : bool or int, default=False
        Any level above 0 shows a progress bar.
    n_jobs : int, default=None
        The number of threads. By default it is that of an enclosing ``joblib.parallel_config``, or
        else all that the process may use.

    Attributes
    ----------
    classes_ : array
        The sorted labels.
    components_ : array of shape (n_components, n_features)
        The atoms. With one dictionary per class, there is a first axis for the classes.
    model_ : spdict.TaskDrivenModel
        The whole model, with the scaling and the other choices. Its classes are the positions in
        `classes_`.
    lambda1_ : float
        The value of `lambda1` that was used.
    nu_ : float
        The value of `nu` that was used.
    n_iter_ : int
        The number of minibatches that were used.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict.estimators import TaskDrivenClassifier
    >>> X = np.random.default_rng(0).standard_normal((300, 2))
    >>> classifier = TaskDrivenClassifier().fit(X, X[:, 0] * X[:, 1] > 0)
    >>> classifier.predict([[1, 1], [1, -1]])
    array([ True, False])
    """

    class_weight: ClassWeight | None = None  # pickles may lack it

    def __init__(
        self,
        n_components: int | None = None,
        *,
        loss: str = "multi-logistic",
        lambda1: float | None = None,
        lambda2: float | None = None,
        nu: float | None = None,
        fit_intercept: bool = True,
        posAlpha: bool | None = None,
        posD: bool = False,
        class_weight: ClassWeight | None = None,
        bilinear: bool = False,
        Z: ArrayLike | None = None,
        nu2: float = 0.0,
        unlabelled: object = None,
        mu: float | Sequence[float] | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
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
            bilinear=bilinear,
            Z=Z,
            nu2=nu2,
            unlabelled=unlabelled,
            mu=mu,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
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
        self.class_weight = class_weight

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the atoms and the linear model on their codes.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The training samples.
        y : array of shape (n_samples,)
            The label of each sample.
        sample_weight : array of shape (n_samples,), default=None
            The non-negative weight of each sample's loss. By default the weights are equal.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples, labels, weights, others = self._validated(X, y, sample_weight)
        check_classification_targets(labels)
        self.classes_, positions = np.unique(labels, return_inverse=True)
        class_weight: Any = self.class_weight
        if isinstance(class_weight, Mapping):
            by_position = Task("logistic", 1, self.classes_).weights_of_classes(class_weight)
            class_weight = dict(enumerate(by_position or ()))
        return self._train(
            (samples, positions, weights),
            others,
            checks.choice("loss", self.loss, CLASSIFICATION),
            classes=np.arange(len(self.classes_)),
            class_weight=class_weight,
        )

    def decision_function(self, X: MatrixLike) -> Array:
        """Compute a score for each class.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, in the same units as in `fit`.

        Returns
        -------
        array of shape (n_samples, n_classes) or (n_samples,)
            The scores. With two classes there is one per sample, and it is positive for the second.
        """
        scores = self._ask("decision_function", X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    def predict(self, X: MatrixLike) -> Array:
        """Predict the class of each sample.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, in the same units as in `fit`.

        Returns
        -------
        array of shape (n_samples,)
            The labels.
        """
        positions = self._ask("predict", X)
        return np.asarray(self.classes_[positions])

    @available_if(lambda self: self.loss != "hinge")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: MatrixLike) -> Array:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, in the same units as in `fit`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._ask("predict_proba", X)


class TaskDrivenRegressor(MultiOutputMixin, RegressorMixin, _TaskDriven):  # type: ignore[misc]
    """A least-squares regressor on sparse codes, whose dictionary is learned for the regression.

    If `lambda1` and `dict_init` are left out, the estimator chooses its own scaling of X and the
    form of its model on held-out training data, so X needs no preparation. If either is given, X is
    coded as it is. `spdict.train_task_driven` describes the method.

    Parameters
    ----------
    n_components : int, default=None
        The number of atoms. By default it is that of `dict_init`, or else it follows the size of X.
    lambda1 : float, default=None
        The weight of the l1 penalty on the codes, in the units of X. By default it is chosen.
    lambda2 : float, default=None
        The weight of the ridge penalty on the codes. By default it is 0.01 if the estimator scales
        X, and otherwise 0.
    nu : float, default=None
        The weight of the ridge penalty on W. By default it is chosen on held-out training data.
    fit_intercept : bool, default=True
        Whether to add a constant to each output.
    posAlpha : bool, default=None
        Whether the codes must be non-negative. By default they are if the estimator scales X.
    posD : bool, default=False
        Whether the atoms must be non-negative.
    bilinear : bool, default=False
        If true, the output is ``x @ W @ a`` in place of ``W @ a``.
    Z : array of shape (r, n_features) or int, default=None
        The initial value of a learned linear map that is applied to the samples before they are
        coded. An integer r takes the first r principal directions. By default there is no map.
    nu2 : float, default=0
        The weight of the ridge penalty on Z.
    unlabelled : object, default=None
        The value of y that marks a sample without a target, such as NaN. Such samples help
        only to learn the atoms. By default, every sample has a target.
    mu : float or sequence of floats, default=None
        The weight of the coding cost of the unlabelled samples, from 0 to 1. A sequence divides
        training into stages of equal length. By default, the two costs get equal sizes.
    early_stopping : bool, default=False
        Whether to hold out some samples, stop when their score no longer improves, and keep the
        best model.
    validation_fraction : float, default=0.1
        The fraction of the samples that early stopping holds out.
    n_iter_no_change : int, default=10
        Early stopping ends training after this many scores without a new best one.
    rho : "auto", float or dict, default="auto"
        The initial step size. "auto" chooses one per parameter by short trials.
    max_iter : int, default=None
        The number of minibatches. By default it is 30 epochs, but from 600 (300 if X is not scaled)
        to 20,000 minibatches.
    max_epochs : int, default=None
        The number of passes through X. If `max_iter` is also given, the smaller limit applies.
    batch_size : int, default=200
        The number of samples per minibatch.
    dict_init : array of shape (n_components, n_features), default=None
        The initial atoms, in the units of X. By default they are learned without the targets.
    random_state : int, Generator, RandomState or None, default=0
        The seed of all random choices.
    verbose : bool or int, default=False
        Any level above 0 shows a progress bar.
    n_jobs : int, default=None
        The number of threads. By default it is that of an enclosing ``joblib.parallel_config``, or
        else all that the process may use.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The atoms.
    model_ : spdict.TaskDrivenModel
        The whole model, with the scaling and the other choices.
    lambda1_ : float
        The value of `lambda1` that was used.
    nu_ : float
        The value of `nu` that was used.
    n_iter_ : int
        The number of minibatches that were used.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict.estimators import TaskDrivenRegressor
    >>> X = np.random.default_rng(0).standard_normal((300, 2))
    >>> TaskDrivenRegressor().fit(X, abs(X[:, 0])).predict(X).shape
    (300,)
    """

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the atoms and the linear model on their codes.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The training samples.
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            The targets of each sample.
        sample_weight : array of shape (n_samples,), default=None
            The non-negative weight of each sample's loss. By default the weights are equal.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples, values, weights, others = self._validated(
            X, y, sample_weight, multi_output=True, y_numeric=True
        )
        return self._train((samples, checks.real_array("y", values), weights), others, "square")

    def predict(self, X: MatrixLike) -> Array:
        """Predict the targets of each sample.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, in the same units as in `fit`.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_outputs)
            The predictions, in the layout that y had.
        """
        return self._ask("predict", X)
