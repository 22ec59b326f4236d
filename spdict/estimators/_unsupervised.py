"""Transformers from samples to their sparse codes."""

from __future__ import annotations

import abc
import functools
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

import spdict
from spdict._backend import cpu
from spdict._backend.codes import Codes
from spdict._backend.dictionary import Dictionary
from spdict._backend.reuse import prepared
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import stays_sparse, unit_columns
from spdict._base.types import Array, MatrixLike, Seed
from spdict._coding.calls import with_atoms
from spdict._coding.omp import RuleName
from spdict._imaging.dictionaries import cosines
from spdict._learning import batches, orientation
from spdict._learning.ksvd import MOST_ITERATIONS, TOLERANCE
from spdict._learning.ksvd.minibatch import MinibatchLearner, minibatch_size
from spdict._learning.ksvd.plan import Plan
from spdict._learning.loop import Loop
from spdict._learning.online import BATCH_SIZE, CONVERGING_RHO
from spdict._learning.outliers import Tally
from spdict._learning.storage import Progress
from spdict.estimators._base import (
    MATRIX,
    Estimator,
    atom_columns,
    atom_rows,
    is_verbose,
    minibatch_count,
    seed_of,
    starting_atoms,
    unmasked,
)

DEFAULT_LAMBDA1 = 0.1
FEATURES_PER_ATOM = 10  # without any limit, OMP takes a tenth of the features, as in scikit-learn

# The functions read samples of all these types in blocks. Any other type becomes the first one.
SAMPLES = MATRIX | {"dtype": [np.dtype(code) for code in "dfe?bBhHiIqQ"]}

RandomState: TypeAlias = Seed | np.random.RandomState


class _Coder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, abc.ABC):  # type: ignore[misc]
    components_: Array
    sparse_output: bool

    @property
    def _n_features_out(self) -> int:
        return int(self.components_.shape[0])

    def _signals(self, X: object, *, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self)
        return validate_data(self, unmasked("X", X), reset=reset, **SAMPLES).T

    @abc.abstractmethod
    def _encode(self, signals: Any, atoms: Dictionary | Array, **output: Any) -> Any: ...

    def _dictionary(self, signals: Any) -> Dictionary:
        """Return the current atoms, prepared in the precision of the signals."""
        atoms = atom_columns("the dictionary", self.components_, signals)
        given, dtype = getattr(self, "dictionary", None), checks.precision(signals)
        if isinstance(given, Dictionary) and given.dtype == dtype:
            return given
        if sparse.issparse(atoms):  # preparing them costs little more than comparing them
            return Dictionary(atoms.astype(dtype, copy=False))
        return prepared(self, atoms, dtype)

    def transform(self, X: MatrixLike) -> Array | sparse.csr_matrix[Any] | sparse.csr_array[Any]:
        """Compute the sparse code of each sample.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, one per row.

        Returns
        -------
        array of shape (n_samples, n_components)
            The codes, one per row. With `sparse_output`, a sparse matrix in CSR format.
        """
        signals = self._signals(X)
        atoms = self._dictionary(signals)
        dense = not checks.flag("sparse_output", self.sparse_output)
        codes = self._encode(signals, atoms, numThreads=self._threads, dense=dense).T
        if dense:
            return np.asarray(codes)
        wants_array = get_config().get("sparse_interface") == "sparray"
        return sparse.csr_array(codes) if wants_array else sparse.csr_matrix(codes)

    def inverse_transform(self, X: MatrixLike) -> Array:
        """Reconstruct samples from their codes.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_components)
            The codes, one per row.

        Returns
        -------
        array of shape (n_samples, n_features)
            The product ``X @ components_``.
        """
        check_is_fitted(self)
        codes, atoms = check_array(unmasked("X", X), **MATRIX), self.components_
        checks.require(
            codes.shape[1] == atoms.shape[0],
            f"X has {codes.shape[1]} columns, but a code has {atoms.shape[0]} components",
        )
        return checks.matrix("the product", codes @ atoms.astype(codes.dtype, copy=False))

    def score(self, X: MatrixLike, y: object = None) -> float:
        """Measure how well the codes reconstruct the samples.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, one per row.
        y : object, default=None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        float
            Minus the mean squared distance between a sample and its reconstruction. Higher is
            better.
        """
        signals = self._signals(X)
        atoms = self._dictionary(signals)
        codes = self._encode(signals, atoms, numThreads=self._threads)
        if stays_sparse(signals) and isinstance(atoms.atoms, np.ndarray):  # residuals are dense
            columns: Any = checks.signals("X", signals)
            dictionary, threads = with_atoms(columns, atoms).dictionary, thread_count(self._threads)
            with SerialBlas():
                errors = cpu.sparse_errors(columns, dictionary, Codes.of(codes), threads)
            return -float(errors.mean())
        total = 0.0
        for block in checks.column_blocks(signals.shape):
            residuals: Any = atoms.atoms @ codes[:, block] - signals[:, block]
            errors = residuals if isinstance(residuals, np.ndarray) else residuals.data
            total += np.square(errors, dtype=np.float64).sum()
        return -float(total) / int(signals.shape[1])


def _limits(L: int | None, eps: float | None, lambda1: float | None, rows: int) -> dict[str, Any]:
    """Return the keywords that tell OMP when to stop."""
    if L is None and eps is None and lambda1 is None:
        L = max(rows // FEATURES_PER_ATOM, 1)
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
    """Code samples in a fixed dictionary, by the lasso or by orthogonal matching pursuit (OMP).

    For each sample x, the lasso minimises ``0.5*|x - a @ components_|^2 + lambda1*|a|_1``.

    Parameters
    ----------
    dictionary : array, sparse matrix or Dictionary, default=None
        The atoms. An array or a sparse matrix has the shape (n_components, n_features), with one
        atom per **row**, but a `spdict.Dictionary` always has one per **column**. If it is given,
        the coder needs no `fit`. By default, ``2*n_features`` cosines.
    algorithm : {"lasso", "omp"}, default="lasso"
        Whether the codes are those of `spdict.lasso` or of `spdict.omp`.
    lambda1 : float, default=None
        For the lasso, the weight of the l1 penalty or the bound that `mode` selects, and 0.1 by
        default. For OMP, the price of an atom: it stops when the next atom would lower half the
        squared error by no more than this.
    L : int, default=None
        The largest number of atoms in a code. If none of `L`, `eps` and `lambda1` is given, OMP
        uses a tenth of `n_features`.
    lambda2 : float, default=0
        For the lasso only. The weight of the ridge term ``0.5*|a|^2``.
    mode : {0, 1, 2}, default=2
        For the lasso only. `lambda1` is a bound on the l1 norm (0), a bound on the squared error
        (1), or the weight of the l1 penalty (2).
    pos : bool, default=False
        For the lasso only. Whether the codes must be non-negative.
    eps : float, default=None
        OMP stops when the squared error of the sample is at most this value.
    rule : {"forward", "classical"}, default="forward"
        How OMP chooses the next atom. "forward" takes the atom that lowers the error most.
        "classical", the rule of scikit-learn, takes the one that is most correlated with the
        residual.
    sparse_output : bool, default=False
        Whether `transform` returns a sparse matrix in CSR format instead of an array.
    n_jobs : int, default=None
        The number of threads. By default, that of an enclosing ``joblib.parallel_config``, or else
        all that the process may use.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The atoms, one per row.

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
        algorithm: Literal["lasso", "omp"] = "lasso",
        lambda1: float | None = None,
        L: int | None = None,
        lambda2: float = 0.0,
        mode: Literal[0, 1, 2] = 2,
        pos: bool = False,
        eps: float | None = None,
        rule: RuleName = "forward",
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
        """Check the parameters against X. Nothing is learned.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, one per row.
        y : object, default=None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        object
            The estimator itself.
        """
        signals = self._signals(X, reset=True)
        self._encode(signals[:, :0], atom_columns("the dictionary", self.components_, signals))
        return self

    @property
    def components_(self) -> Any:  # type: ignore[override]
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
        return check_array(unmasked("X", X), input_name="X", estimator=self, **SAMPLES).T

    def _encode(self, signals: Any, atoms: Dictionary | Array, **output: Any) -> Any:
        if checks.choice("algorithm", self.algorithm, ("lasso", "omp")) == "omp":
            checks.require(
                (self.lambda2, self.mode, self.pos) == (0, 2, False),
                "lambda2, mode and pos need algorithm='lasso'",
            )
            limits = _limits(self.L, self.eps, self.lambda1, signals.shape[0])
            return spdict.omp(signals, atoms, rule=self.rule, **limits, **output)
        checks.require(
            self.eps is None and self.rule == "forward", "eps and rule need algorithm='omp'"
        )
        return spdict.lasso(
            signals,
            atoms,
            L=-1 if self.L is None else self.L,
            lambda1=DEFAULT_LAMBDA1 if self.lambda1 is None else self.lambda1,
            lambda2=self.lambda2,
            mode=self.mode,
            pos=self.pos,
            **output,
        )


class KSVD(_Coder):
    """Learn a dictionary by K-SVD, and code samples by orthogonal matching pursuit (OMP).

    It minimises ``|X - codes @ components_|^2`` over atoms of unit norm and sparse codes. See
    `spdict.ksvd`.

    Parameters
    ----------
    n_components : int, default=None
        The number of atoms. By default, that of `dict_init`, or else `n_features`.
    L : int, default=None
        The largest number of atoms in a code. If none of `L`, `eps` and `lambda1` is given, OMP
        uses a tenth of `n_features`.
    eps : float, default=None
        OMP stops when the squared error of the sample is at most this value.
    lambda1 : float, default=None
        The price of an atom. OMP stops when the next atom would lower half the squared error by no
        more than this value.
    rule : {"forward", "classical"}, default="forward"
        How OMP chooses the next atom. "forward" takes the atom that lowers the error most.
        "classical", the rule of scikit-learn, takes the one that is most correlated with the
        residual.
    exact : bool, default=None
        Whether to update each atom by the best rank-one approximation, instead of by one faster
        step towards it. None means True for passes through X, and False for minibatches.
    tol : float, default=0.002
        Training stops when five iterations lower the objective by less than this fraction of it.
        With minibatches, rounds of 32 samples per atom take the place of these iterations.
    max_iter : int, default=200
        The largest number of passes through X.
    batch_size : int, default=None
        The number of samples per update of the atoms. Minibatches are far faster for large data
        sets and dictionaries. -1 means one sample per atom, and at least 1,024. None means all of X
        in `fit`, and the same as -1 in `partial_fit`.
    dict_init : array of shape (n_components, n_features), or Dictionary, default=None
        The atoms to start from. By default, samples drawn at random. An array has one atom per
        **row**, but a `spdict.Dictionary` always has one per **column**.
    limit_outliers : bool, default=True
        Whether to limit the weight of samples that are over ten times as far from the centre as
        nine tenths of the others, so that a few wrong values cannot spoil the atoms.
    random_state : int, Generator, RandomState or None, default=0
        The source of all random choices. None uses NumPy's global random state.
    verbose : bool or int, default=False
        Any level above 0 shows a progress bar on stderr.
    sparse_output : bool, default=False
        Whether `transform` returns a sparse matrix in CSR format instead of an array.
    n_jobs : int, default=None
        The number of threads. By default, that of an enclosing ``joblib.parallel_config``, or else
        all that the process may use.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The atoms, one per row.
    n_iter_ : int
        The number of iterations that were run, which are passes or minibatches.
    error_ : list of float
        The mean squared error per sample after each iteration.

    Examples
    --------
    >>> import numpy as np
    >>> from spdict.estimators import KSVD
    >>> X = np.random.default_rng(0).standard_normal((200, 8))
    >>> np.count_nonzero(KSVD(12, L=2).fit_transform(X), axis=1).max()
    np.int64(2)
    """

    # These defaults serve pickles that lack the attributes.
    batch_size: int | None = None
    limit_outliers: bool = True
    _progress: Progress | None = None  # of the calls of `partial_fit` since the last `fit`

    def __init__(
        self,
        n_components: int | None = None,
        *,
        L: int | None = None,
        eps: float | None = None,
        lambda1: float | None = None,
        rule: RuleName = "forward",
        exact: bool | None = None,
        tol: float = TOLERANCE,
        max_iter: int = MOST_ITERATIONS,
        batch_size: int | None = None,
        dict_init: ArrayLike | None = None,
        limit_outliers: bool = True,
        random_state: RandomState = 0,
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
        self.batch_size = batch_size
        self.dict_init = dict_init
        self.limit_outliers = limit_outliers
        self.random_state = random_state
        self.verbose = verbose
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs

    @orientation.known()
    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn the atoms from X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, one per row.
        y : object, default=None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        object
            The estimator itself.
        """
        signals = self._signals(X, reset=True)
        start = starting_atoms(self.dict_init, signals)
        count, size = _atom_count(self.n_components, start, signals.shape[0]), self.batch_size
        iterations: int | None = self.max_iter
        if size is not None:
            size = minibatch_size("batch_size", size, count)
            iterations = minibatch_count(
                None, checks.integer("max_iter", iterations), size, signals.shape[1]
            )
        atoms, _, history = spdict.ksvd(
            signals,
            count,
            **_limits(self.L, self.eps, self.lambda1, signals.shape[0]),
            D=start,
            iter=iterations,
            batchsize=size,
            tol=self.tol,
            exact=self.exact,
            rule=self.rule,
            seed=seed_of(self.random_state),
            limit_outliers=self.limit_outliers,
            numThreads=self._threads,
            verbose=is_verbose(self.verbose),
            compute_codes=False,
            return_history=True,
        )
        self._progress = None
        return self._with_result(atoms, history.get("error", []))

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Resume training with one pass through X.

        The samples are used in the given order, in minibatches of at most `batch_size`. The first
        call draws the atoms from its samples, so it should have at least `n_components` of them.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, one per row.
        y : object, default=None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        object
            The estimator itself.
        """
        is_first = not hasattr(self, "components_")
        signals = self._signals(X, reset=is_first)
        rows = signals.shape[0]
        start = starting_atoms(self.dict_init, signals) if is_first else self.components_.T
        source = batches.of_signals("X", iter([signals]), 1, keeps_sparse=True)
        count = _atom_count(self.n_components, start, rows)
        limits = tuple(_limits(self.L, self.eps, self.lambda1, rows).values())
        plan = Plan.checked(
            source.parts[0],
            count,
            limits,
            start,
            0,
            None,
            self.exact,
            "omp",
            self.rule,
            0,
            True,
            True,
        )
        source.resize(minibatch_size("batch_size", self.batch_size, count))
        is_limited, tally = checks.flag("limit_outliers", self.limit_outliers), Tally()
        seed, threads = checks.seed(seed_of(self.random_state)), thread_count(self._threads)
        learner = MinibatchLearner(source, plan, is_limited, seed, threads, tally, self._progress)
        progress = Loop(is_verbose(self.verbose)).run(learner, None)
        tally.warn()
        errors = [*getattr(self, "error_", []), *progress.history["error"]]
        self._progress = Progress(progress.arrays, iteration=progress.iteration)
        return self._with_result(learner.dictionary(progress), errors)

    def _with_result(self, atoms: Array, errors: list[float]) -> Self:
        self.components_, self.error_ = atoms.T, errors
        self.n_iter_ = len(self.error_)
        return self

    def _encode(self, signals: Any, atoms: Dictionary | Array, **output: Any) -> Any:
        limits = _limits(self.L, self.eps, self.lambda1, signals.shape[0])
        return spdict.omp(signals, atoms, rule=self.rule, **limits, **output)


class OnlineDictionaryLearning(_Coder):
    """Learn a dictionary from minibatches, and code samples by the lasso.

    It minimises the mean of ``0.5*|x - a @ components_|^2 + lambda1*|a|_1 + 0.5*lambda2*|a|^2``
    over the codes a and over atoms of norm at most 1. See `spdict.trainDL`.

    Parameters
    ----------
    n_components : int, default=None
        The number of atoms. By default, that of `dict_init`, or else `n_features`.
    lambda1 : float, default=0.1
        The weight of the l1 penalty. Larger values give sparser codes.
    lambda2 : float, default=0
        The weight of the ridge term.
    posAlpha : bool, default=False
        Whether the codes must be non-negative.
    posD : bool, default=False
        Whether the atoms must be non-negative.
    max_iter : int, default=None
        The number of minibatches in `fit`.
    max_epochs : int, default=None
        The number of passes through X in `fit`. If `max_iter` is also given, training ends at the
        first limit that it reaches. With neither, `fit` runs until it has converged.
    batch_size : int, default=512
        The number of samples per minibatch.
    dict_init : array of shape (n_components, n_features), or Dictionary, default=None
        The atoms to start from. By default, samples drawn at random. An array has one atom per
        **row**, but a `spdict.Dictionary` always has one per **column**.
    limit_outliers : bool, default=True
        Whether to limit the weight of samples that are over ten times as far from the centre as
        nine tenths of the others, so that a few wrong values cannot spoil the atoms.
    random_state : int, Generator, RandomState or None, default=0
        The source of all random choices. None uses NumPy's global random state.
    verbose : bool or int, default=False
        Any level above 0 shows a progress bar on stderr.
    sparse_output : bool, default=False
        Whether `transform` returns a sparse matrix in CSR format instead of an array.
    n_jobs : int, default=None
        The number of threads. By default, that of an enclosing ``joblib.parallel_config``, or else
        all that the process may use.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The atoms, one per row.
    n_iter_ : int
        The number of minibatches so far.
    model_ : dict
        The model of `spdict.trainDL`, from which `partial_fit` resumes.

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

    # These defaults serve pickles that lack the attributes.
    max_epochs: int | None = None
    limit_outliers: bool = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        lambda1: float = DEFAULT_LAMBDA1,
        lambda2: float = 0.0,
        posAlpha: bool = False,
        posD: bool = False,
        max_iter: int | None = None,
        max_epochs: int | None = None,
        batch_size: int = BATCH_SIZE,
        dict_init: ArrayLike | None = None,
        limit_outliers: bool = True,
        random_state: RandomState = 0,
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
        self.limit_outliers = limit_outliers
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
            limit_outliers=self.limit_outliers,
            numThreads=self._threads,
            verbose=is_verbose(self.verbose),
            **options,
        )
        self.components_, self.n_iter_ = atoms.T, int(self.model_["iter"])
        return self

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn the atoms from X, and discard any earlier training.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, one per row.
        y : object, default=None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        object
            The estimator itself.
        """
        signals = self._signals(X, reset=True)
        steps = minibatch_count(self.max_iter, self.max_epochs, self.batch_size, signals.shape[1])
        return self._train(signals, iter=steps, batchsize=self.batch_size, **self._start(signals))

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Resume training with one pass through X.

        The samples are used in the given order, in minibatches of at most `batch_size`.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The samples, one per row.
        y : object, default=None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        object
            The estimator itself.
        """
        is_first = not hasattr(self, "model_")
        signals = self._signals(X, reset=is_first)
        steps = -(-signals.shape[1] // checks.integer("batch_size", self.batch_size, 1))
        start = self._start(signals) if is_first else {"model": self.model_}
        size = -(-signals.shape[1] // steps)
        forgetting = {"modeParam": 1, "rho": CONVERGING_RHO}
        return self._train(iter([signals]), iter=steps, batchsize=size, **forgetting, **start)

    def _encode(self, signals: Any, atoms: Dictionary | Array, **output: Any) -> Any:
        return spdict.lasso(
            signals, atoms, lambda1=self.lambda1, lambda2=self.lambda2, pos=self.posAlpha, **output
        )
