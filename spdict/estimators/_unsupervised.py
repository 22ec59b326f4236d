"""Transformers from samples to their sparse codes."""

from __future__ import annotations

import abc
import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

import spdict
from spdict import _checks
from spdict._imaging.dictionaries import cosines
from spdict._learning.atoms import unit_columns
from spdict._learning.ksvd import MOST_ITERATIONS, TOLERANCE
from spdict._learning.train_dl import BATCH_SIZE, CONVERGING_RHO
from spdict._types import Array, MatrixLike, Seed
from spdict.estimators._base import MATRIX, Estimator, atoms_of, seed_of


class _Coder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, abc.ABC):  # type: ignore[misc]
    components_: Array
    sparse_output: bool

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @abc.abstractmethod
    def _encode(self, signals: Any, atoms: Array, **output: Any) -> Any: ...

    def transform(self, X: MatrixLike) -> Any:
        """The (n_samples, n_components) codes: an array, or a CSR matrix with `sparse_output`."""
        signals = self._signals(X)
        atoms = self.components_.T.astype(signals.dtype, copy=False)
        dense = not _checks.flag("sparse_output", self.sparse_output)
        return self._encode(signals, atoms, numThreads=self._threads, dense=dense).T

    def inverse_transform(self, X: MatrixLike) -> Array:
        """The samples that these codes stand for."""
        check_is_fitted(self)
        return np.asarray(check_array(X, **MATRIX) @ self.components_)

    def score(self, X: MatrixLike, y: object = None) -> float:
        """Minus the mean squared distance of a sample from its reconstruction."""
        signals = self._signals(X)
        codes = self._encode(signals, self.components_.T, numThreads=self._threads)
        errors = self.components_.T @ codes - signals
        return -float(np.square(errors).sum()) / int(signals.shape[1])


def _limits(L: int | None, eps: float | None, lambda1: float | None, rows: int) -> dict[str, Any]:
    if L is None and eps is None and lambda1 is None:
        L = max(rows // 10, 1)
    return {"L": L, "eps": eps, "lambda1": lambda1}


def _atom_count(n_components: int | None, start: Array | None, rows: int) -> int:
    if n_components is None:
        return rows if start is None else start.shape[1]
    count = _checks.integer("n_components", n_components, 1)
    _checks.require(
        start is None or start.shape[1] == count, "dict_init must have n_components rows"
    )
    return count


class SparseCoder(_Coder):
    """Minimise ``0.5*|x - a @ dictionary|^2 + lambda1*|a|_1`` for each sample, or code it by OMP.

    Parameters
    ----------
    dictionary : (n_components, n_features) array
        By default, ``2*n_features`` cosines.
    algorithm : {"lasso", "omp"}
    lambda1 : float
        As in `spdict.lasso`, where it is 0.1 by default, or in `spdict.omp`.
    L : int
        The most atoms in a code. With no limit at all, OMP takes a tenth of `n_features`.
    lambda2, mode, pos
        For the lasso.
    eps, rule
        For OMP.
    sparse_output : bool
    n_jobs : int
        The number of threads. By default, all that the process may use.

    Attributes
    ----------
    components_ : (n_components, n_features) array

    Examples
    --------
    >>> import numpy as np
    >>> from spdict.estimators import SparseCoder
    >>> SparseCoder(np.eye(3), lambda1=0.5).transform([[3.0, 0.2, -1.0]])
    array([[ 2.5,  0. , -0.5]])
    """

    def __init__(
        self,
        dictionary: ArrayLike | None = None,
        *,
        algorithm: str = "lasso",
        lambda1: float | None = None,
        L: int | None = None,
        lambda2: float = 0.0,
        mode: int = 2,
        pos: bool = False,
        eps: float | None = None,
        rule: str = "forward",
        sparse_output: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.dictionary = dictionary
        self.algorithm = algorithm
        self.lambda1 = lambda1
        self.L = L
        self.lambda2 = lambda2
        self.mode = mode
        self.pos = pos
        self.eps = eps
        self.rule = rule
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Check the parameters against X. Nothing is learned."""
        signals = self._signals(X, reset=True)
        rows = signals.shape[0]
        atoms = atoms_of("dictionary", self.dictionary, np.empty((rows, 0)))
        if atoms is None:
            atoms = unit_columns(cosines(rows, 2 * rows), _checks.FLOAT64)
        self._encode(signals[:, :0], atoms)
        self.components_ = atoms.T
        return self

    def transform(self, X: MatrixLike) -> Any:
        """The (n_samples, n_components) codes. With a dictionary, it needs no `fit`."""
        needs_fit = self.dictionary is not None and not hasattr(self, "components_")
        return _Coder.transform(copy.copy(self).fit(X) if needs_fit else self, X)

    def _encode(self, signals: Any, atoms: Array, **output: Any) -> Any:
        if _checks.choice("algorithm", self.algorithm, ("lasso", "omp")) == "omp":
            _checks.require(
                (self.lambda2, self.mode, self.pos) == (0, 2, False),
                "lambda2, mode and pos need algorithm='lasso'",
            )
            limits = _limits(self.L, self.eps, self.lambda1, len(atoms))
            return spdict.omp(signals, atoms, rule=self.rule, **limits, **output)
        _checks.require(
            self.eps is None and self.rule == "forward", "eps and rule need algorithm='omp'"
        )
        return spdict.lasso(
            signals,
            atoms,
            L=-1 if self.L is None else self.L,
            lambda1=0.1 if self.lambda1 is None else self.lambda1,
            lambda2=self.lambda2,
            mode=self.mode,
            pos=self.pos,
            **output,
        )


class KSVD(_Coder):
    """Minimise ``|X - codes @ components_|^2`` over unit atoms and sparse codes, by K-SVD.

    Parameters
    ----------
    n_components : int
        By default `n_features`, or the rows of `dict_init`.
    L, eps, lambda1, rule
        As in `spdict.omp`. With no limit at all, L is a tenth of `n_features`.
    exact, tol, verbose
        As in `spdict.ksvd`.
    max_iter : int
    dict_init : (n_components, n_features) array
    random_state : int, Generator, RandomState or None
    sparse_output, n_jobs
        As in `SparseCoder`.

    Attributes
    ----------
    components_ : (n_components, n_features) array
    n_iter_ : int
    error_ : list of float
        The mean squared error of a sample after each iteration.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict.estimators import KSVD
    >>> X = np.random.default_rng(0).standard_normal((200, 8))
    >>> np.count_nonzero(KSVD(12, L=2).fit_transform(X), axis=1).max()
    np.int64(2)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        L: int | None = None,
        eps: float | None = None,
        lambda1: float | None = None,
        rule: str = "forward",
        exact: bool = True,
        tol: float = TOLERANCE,
        max_iter: int = MOST_ITERATIONS,
        dict_init: ArrayLike | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
        sparse_output: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.L = L
        self.eps = eps
        self.lambda1 = lambda1
        self.rule = rule
        self.exact = exact
        self.tol = tol
        self.max_iter = max_iter
        self.dict_init = dict_init
        self.random_state = random_state
        self.verbose = verbose
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn the atoms."""
        signals = self._signals(X, reset=True)
        start = atoms_of("dict_init", self.dict_init, signals)
        atoms, _, history = spdict.ksvd(
            signals,
            _atom_count(self.n_components, start, signals.shape[0]),
            **_limits(self.L, self.eps, self.lambda1, signals.shape[0]),
            D=start,
            iter=self.max_iter,
            tol=self.tol,
            exact=self.exact,
            rule=self.rule,
            seed=seed_of(self.random_state),
            numThreads=self._threads,
            verbose=self.verbose,
            return_history=True,
        )
        self.components_, self.error_ = atoms.T, history.get("error", [])
        self.n_iter_ = len(self.error_)
        return self

    def _encode(self, signals: Any, atoms: Array, **output: Any) -> Any:
        limits = _limits(self.L, self.eps, self.lambda1, len(atoms))
        return spdict.omp(signals, atoms, rule=self.rule, **limits, **output)


class OnlineDictionaryLearning(_Coder):
    """Minimise the mean of ``0.5*|x - a @ components_|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2``.

    Parameters
    ----------
    n_components : int
        By default `n_features`, or the rows of `dict_init`.
    lambda1, lambda2, posAlpha, posD, verbose
        As in `spdict.trainDL`.
    max_iter : int
        The number of minibatches in `fit`. By default, until converged.
    batch_size : int
    dict_init : (n_components, n_features) array
    random_state : int, Generator, RandomState or None
    sparse_output, n_jobs
        As in `SparseCoder`.

    Attributes
    ----------
    components_ : (n_components, n_features) array
    n_iter_ : int
        The minibatches so far.
    model_ : dict
        The model of `spdict.trainDL`.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict.estimators import OnlineDictionaryLearning
    >>> learner = OnlineDictionaryLearning(12, lambda1=0.5)
    >>> for X in np.random.default_rng(0).standard_normal((3, 200, 8)):
    ...     learner = learner.partial_fit(X)
    >>> learner.components_.shape, learner.n_iter_
    ((12, 8), 3)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        lambda1: float = 0.1,
        lambda2: float = 0.0,
        posAlpha: bool = False,
        posD: bool = False,
        max_iter: int | None = None,
        batch_size: int = BATCH_SIZE,
        dict_init: ArrayLike | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
        sparse_output: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.posAlpha = posAlpha
        self.posD = posD
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.dict_init = dict_init
        self.random_state = random_state
        self.verbose = verbose
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs

    def _start(self, signals: Any) -> dict[str, Any]:
        start = atoms_of("dict_init", self.dict_init, signals)
        count = _atom_count(self.n_components, start, signals.shape[0])
        return {"D": start, "K": count, "seed": seed_of(self.random_state)}

    def _train(self, source: Any, **options: Any) -> Self:
        atoms, self.model_ = spdict.trainDL(
            source,
            return_model=True,
            lambda1=self.lambda1,
            lambda2=self.lambda2,
            posAlpha=self.posAlpha,
            posD=self.posD,
            numThreads=self._threads,
            verbose=self.verbose,
            **options,
        )
        self.components_, self.n_iter_ = atoms.T, int(self.model_["iter"])
        return self

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn the atoms afresh."""
        signals = self._signals(X, reset=True)
        steps = None if self.max_iter is None else _checks.integer("max_iter", self.max_iter)
        return self._train(signals, iter=steps, batchsize=self.batch_size, **self._start(signals))

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Go on with one pass through X, in minibatches of at most `batch_size`."""
        is_first = not hasattr(self, "model_")
        signals = self._signals(X, reset=is_first)
        steps = -(-signals.shape[1] // _checks.integer("batch_size", self.batch_size, 1))
        start = self._start(signals) if is_first else {"model": self.model_}
        size = -(-signals.shape[1] // steps)
        forgetting = {"modeParam": 1, "rho": CONVERGING_RHO}
        return self._train(iter([signals]), iter=steps, batchsize=size, **forgetting, **start)

    def _encode(self, signals: Any, atoms: Array, **output: Any) -> Any:
        return spdict.lasso(
            signals, atoms, lambda1=self.lambda1, lambda2=self.lambda2, pos=self.posAlpha, **output
        )
