"""Transformers from samples to their sparse codes."""

from __future__ import annotations

import abc
import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

import spdict
from spdict._base import checks
from spdict._base.columns import unit_columns
from spdict._base.types import Array, MatrixLike, Seed
from spdict._imaging.dictionaries import cosines
from spdict._learning import orientation
from spdict._learning.ksvd import MOST_ITERATIONS, TOLERANCE
from spdict._learning.online import BATCH_SIZE, CONVERGING_RHO
from spdict.estimators._base import (
    MATRIX,
    Estimator,
    atom_rows,
    atoms_of,
    is_verbose,
    minibatch_count,
    seed_of,
    starting_atoms,
    unmasked,
)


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
        atoms = atoms_of("the dictionary", self.components_, signals)
        dense = not checks.flag("sparse_output", self.sparse_output)
        codes = self._encode(signals, atoms, numThreads=self._threads, dense=dense).T
        if dense:
            return codes
        wants_array = get_config().get("sparse_interface") == "sparray"
        return sparse.csr_array(codes) if wants_array else sparse.csr_matrix(codes)

    def inverse_transform(self, X: MatrixLike) -> Array:
        """The samples that these codes stand for."""
        check_is_fitted(self)
        codes, atoms = check_array(unmasked("X", X), **MATRIX), self.components_
        checks.require(
            codes.shape[1] == len(atoms),
            f"X has {codes.shape[1]} columns, but a code has {len(atoms)} components",
        )
        return np.asarray(codes @ atoms.astype(codes.dtype, copy=False))

    def score(self, X: MatrixLike, y: object = None) -> float:
        """Minus the mean squared distance of a sample from its reconstruction."""
        signals = self._signals(X)
        atoms = atoms_of("the dictionary", self.components_, signals)
        errors = atoms @ self._encode(signals, atoms, numThreads=self._threads) - signals
        return -float(np.square(errors, dtype=np.float64).sum()) / int(signals.shape[1])


def _limits(L: int | None, eps: float | None, lambda1: float | None, rows: int) -> dict[str, Any]:
    if L is None and eps is None and lambda1 is None:
        L = max(rows // 10, 1)
    return {"L": L, "eps": eps, "lambda1": lambda1}


def _atom_count(n_components: int | None, start: Array | None, rows: int) -> int:
    if n_components is None:
        return rows if start is None else start.shape[1]
    count = checks.integer("n_components", n_components, 1)
    checks.require(
        start is None or start.shape[1] == count, "dict_init must have n_components rows"
    )
    return count


@functools.lru_cache(maxsize=1)
def _cosine_rows(features: int) -> Array:
    rows = unit_columns(cosines(features, 2 * features), checks.FLOAT64).T
    rows.flags.writeable = False  # all coders without a dictionary use this one array
    return rows


class SparseCoder(_Coder):
    """Minimise ``0.5*|x - a @ dictionary|^2 + lambda1*|a|_1`` for each sample, or code it by OMP.

    Parameters
    ----------
    dictionary : (n_components, n_features) array
        With it, the coder needs no `fit`. By default, ``2*n_features`` cosines.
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
        The number of threads. By default, that of an enclosing ``joblib.parallel_config``, or else
        all that the process may use.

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
        self._encode(signals[:, :0], atoms_of("the dictionary", self.components_, signals))
        return self

    @property
    def components_(self) -> Array:  # type: ignore[override]
        """The atoms, as rows. They follow the current value of `dictionary`."""
        if self.dictionary is not None:
            return atom_rows("dictionary", self.dictionary)
        check_is_fitted(self)
        return _cosine_rows(self.n_features_in_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.dictionary is None
        return tags

    def _signals(self, X: object, *, reset: bool = False) -> Any:
        if reset or hasattr(self, "n_features_in_"):
            return super()._signals(X, reset=reset)
        check_is_fitted(self)  # Without a fit, there are no feature names to compare with.
        return check_array(unmasked("X", X), input_name="X", estimator=self, **MATRIX).T

    def _encode(self, signals: Any, atoms: Array, **output: Any) -> Any:
        if checks.choice("algorithm", self.algorithm, ("lasso", "omp")) == "omp":
            checks.require(
                (self.lambda2, self.mode, self.pos) == (0, 2, False),
                "lambda2, mode and pos need algorithm='lasso'",
            )
            limits = _limits(self.L, self.eps, self.lambda1, len(atoms))
            return spdict.omp(signals, atoms, rule=self.rule, **limits, **output)
        checks.require(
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
    exact, tol
        As in `spdict.ksvd`.
    max_iter : int
        The most passes through X.
    dict_init : (n_components, n_features) array
    random_state : int, Generator, RandomState or None
    verbose : bool or int
        Any level above 0 shows a progress bar.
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
        verbose: int = False,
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

    @orientation.known()
    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn the atoms."""
        signals = self._signals(X, reset=True)
        start = starting_atoms(self.dict_init, signals)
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
            verbose=is_verbose(self.verbose),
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
    lambda1, lambda2, posAlpha, posD
        As in `spdict.trainDL`.
    max_iter : int
        The number of minibatches in `fit`.
    max_epochs : int
        The number of passes through X in `fit`. If `max_iter` is also given, the first limit
        reached counts. With neither, `fit` runs until it has converged.
    batch_size : int
    dict_init : (n_components, n_features) array
    random_state : int, Generator, RandomState or None
    verbose : bool or int
        Any level above 0 shows a progress bar.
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

    max_epochs: int | None = None  # for pickles that lack it

    def __init__(
        self,
        n_components: int | None = None,
        *,
        lambda1: float = 0.1,
        lambda2: float = 0.0,
        posAlpha: bool = False,
        posD: bool = False,
        max_iter: int | None = None,
        max_epochs: int | None = None,
        batch_size: int = BATCH_SIZE,
        dict_init: ArrayLike | None = None,
        random_state: Seed = 0,
        verbose: int = False,
        sparse_output: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.posAlpha = posAlpha
        self.posD = posD
        self.max_iter = max_iter
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.dict_init = dict_init
        self.random_state = random_state
        self.verbose = verbose
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs

    def _start(self, signals: Any) -> dict[str, Any]:
        start = starting_atoms(self.dict_init, signals)
        count = _atom_count(self.n_components, start, signals.shape[0])
        return {"D": start, "K": count, "seed": seed_of(self.random_state)}

    @orientation.known()
    def _train(self, source: Any, **options: Any) -> Self:
        atoms, self.model_ = spdict.trainDL(
            source,
            return_model=True,
            lambda1=self.lambda1,
            lambda2=self.lambda2,
            posAlpha=self.posAlpha,
            posD=self.posD,
            numThreads=self._threads,
            verbose=is_verbose(self.verbose),
            **options,
        )
        self.components_, self.n_iter_ = atoms.T, int(self.model_["iter"])
        return self

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn the atoms afresh."""
        signals = self._signals(X, reset=True)
        steps = minibatch_count(self.max_iter, self.max_epochs, self.batch_size, signals.shape[1])
        return self._train(signals, iter=steps, batchsize=self.batch_size, **self._start(signals))

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Resume with one pass through X, in minibatches of at most `batch_size`."""
        is_first = not hasattr(self, "model_")
        signals = self._signals(X, reset=is_first)
        steps = -(-signals.shape[1] // checks.integer("batch_size", self.batch_size, 1))
        start = self._start(signals) if is_first else {"model": self.model_}
        size = -(-signals.shape[1] // steps)
        forgetting = {"modeParam": 1, "rho": CONVERGING_RHO}
        return self._train(iter([signals]), iter=steps, batchsize=size, **forgetting, **start)

    def _encode(self, signals: Any, atoms: Array, **output: Any) -> Any:
        return spdict.lasso(
            signals, atoms, lambda1=self.lambda1, lambda2=self.lambda2, pos=self.posAlpha, **output
        )
