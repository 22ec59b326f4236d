"""The public function that learns a separable dictionary, and the checks of its arguments."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.kronecker import Kronecker, solver_form
from spdict._backend.threads import SerialBlas, thread_count
from spdict._base import checks
from spdict._base.columns import cheapest_form, unit_columns
from spdict._base.constants.coding import MOST_FACTORS
from spdict._base.types import Array, CscMatrix, DType, MatrixLike, Signals
from spdict._coding.coders import Omp
from spdict._learning import outliers
from spdict._learning.atoms import typical_norm
from spdict._learning.fit import Problem
from spdict._learning.ksvd.learner import require_codes
from spdict._learning.ksvd.plan import checked_coder
from spdict._learning.loop import Callback, Loop
from spdict._learning.separable.learner import SeparableLearner, dictionary_of
from spdict._learning.storage import FilePath

MOST_ITERATIONS = 200  # this only ends a run that converges unusually slowly
TOLERANCE = 2e-3  # a smaller relative gain in ten iterations is not worth its cost

History: TypeAlias = dict[str, list[float]]


class _Keywords(TypedDict, total=False):
    D: Kronecker | None
    iter: int | None
    tol: float | None
    coder: Literal["omp", "lasso"]
    limit_outliers: bool
    numThreads: int
    verbose: bool
    callback: Callback | None
    checkpoint: FilePath | None


def _sizes(name: str, value: object) -> tuple[int, ...]:
    sizes = tuple(checks.integer(name, size, 1) for size in checks.real_array(name, value).ravel())
    checks.require(
        0 < len(sizes) <= MOST_FACTORS and math.prod(sizes) <= checks.MOST_ATOMS,
        f"{name} must have from 1 to {MOST_FACTORS} numbers with a product of at most"
        f" {checks.MOST_ATOMS}, not {sizes}",
    )
    return sizes


def _factor_shapes(shape: object, K: object, D: object) -> list[tuple[int, ...]]:
    if isinstance(D, Kronecker):
        shapes = [factor.shape for factor in D.factors]
        for axis, (name, given) in enumerate((("shape", shape), ("K", K))):
            actual = tuple(sizes[axis] for sizes in shapes)
            is_same = given is None or _sizes(name, given) == actual
            checks.require(is_same, f"{name} must be {actual}, as in D, or be left out")
        return shapes
    if D is not None:
        raise TypeError(f"D must be a spdict.Kronecker, not {type(D).__name__}")
    checks.require(
        shape is not None and K is not None,
        "give shape and K, as in shape=(8, 8), K=(16, 16), or a starting dictionary as D",
    )
    lengths, counts = _sizes("shape", shape), _sizes("K", K)
    checks.require(
        len(counts) == len(lengths),
        f"K must have one number for each of the {len(lengths)} axes of shape, not {len(counts)}",
    )
    return list(zip(lengths, counts, strict=True))


def _starting_factor(given: Array | None, m: int, p: int, dtype: DType) -> Array:
    """Cosines take the place of any missing or zero columns. Up to m of them are orthogonal."""
    factor = np.cos(np.outer(np.arange(m) + 0.5, np.arange(p)) * np.pi / max(m, p))
    return unit_columns(factor if given is None else np.where(given.any(0), given, factor), dtype)


def _checked_signals(X: object, shapes: list[tuple[int, ...]]) -> Signals:
    signals, block = cheapest_form(checks.training_signals("X", X)), [m for m, _ in shapes]
    checks.require_rows("X", signals, math.prod(block), f"a block of shape {tuple(block)} has")
    checks.finite("X", signals)
    return signals


@overload
def train_separable(X: MatrixLike, shape: ArrayLike | None = ..., K: ArrayLike | None = ...,
    L: ArrayLike | None = ..., eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ..., *,
    return_history: Literal[False] = ..., **options: Unpack[_Keywords]
) -> tuple[Kronecker, CscMatrix]: ...  # fmt: skip
@overload
def train_separable(X: MatrixLike, shape: ArrayLike | None = ..., K: ArrayLike | None = ...,
    L: ArrayLike | None = ..., eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ..., *,
    return_history: Literal[True], **options: Unpack[_Keywords]
) -> tuple[Kronecker, CscMatrix, History]: ...  # fmt: skip
@overload
def train_separable(X: MatrixLike, shape: ArrayLike | None = ..., K: ArrayLike | None = ...,
    L: ArrayLike | None = ..., eps: ArrayLike | None = ..., lambda1: ArrayLike | None = ..., *,
    return_history: bool, **options: Unpack[_Keywords]
) -> tuple[Kronecker, CscMatrix] | tuple[Kronecker, CscMatrix, History]: ...  # fmt: skip
def train_separable(
    X: MatrixLike,
    shape: ArrayLike | None = None,
    K: ArrayLike | None = None,
    L: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    lambda1: ArrayLike | None = None,
    *,
    D: Kronecker | None = None,
    iter: int | None = None,
    tol: float | None = None,
    coder: Literal["omp", "lasso"] = "omp",
    limit_outliers: bool = True,
    numThreads: int = -1,
    verbose: bool = False,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
    return_history: bool = False,
) -> tuple[Kronecker, CscMatrix] | tuple[Kronecker, CscMatrix, History]:
    """Learn a separable dictionary, which has one small factor for each axis of the signals.

    It minimises ``|X - DA|^2`` over sparse codes A and over ``D = Kronecker(D1, D2, ...)``. Each
    iteration codes the signals, and then fits each factor by least squares. The factors have far
    fewer entries than an ordinary dictionary, so they need fewer training signals.

    Parameters
    ----------
    X : array or sparse matrix of shape (m, n)
        The training signals, one per column. Each is a block that was flattened in C order.
    shape : tuple of int, default=None
        The shape of a block, such as ``(8, 8)``. It can be left out if `D` is given.
    K : tuple of int, default=None
        The number of columns of each factor, such as ``(16, 16)``. The number of atoms is their
        product. It can be left out if `D` is given.
    L : int or array of shape (n,), default=None
        The largest number of atoms in a code. Give at least one of `L`, `eps` and `lambda1`. With
        ``coder="omp"``, each may be an array with one value per signal.
    eps : float or array of shape (n,), default=None
        The squared error at which a code is complete. This needs ``coder="omp"``.
    lambda1 : float or array of shape (n,), default=None
        The penalty per atom or, with ``coder="lasso"``, the weight of the l1 penalty.
    D : Kronecker, default=None
        The dictionary to start from. By default, each factor starts as cosines.
    iter : int, default=None
        The number of iterations. By default, training runs until it has converged, but for at most
        200 iterations.
    tol : float, default=None
        Training stops when ten iterations lower the objective by less than this fraction. By
        default, it is 0.002 if `iter` is None, and otherwise there is no such test.
    coder : {"omp", "lasso"}, default="omp"
        The method that computes the codes.
    limit_outliers : bool, default=True
        Whether to limit the weight of extreme signals, so that a few wrong values cannot spoil the
        factors. The rule is that of `ksvd`. Such signals still get their codes.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar on stderr.
    callback : callable, default=None
        A function that is called with a `State` after each iteration. Its `D` is a `Kronecker`.
        Training stops if the function returns True.
    checkpoint : str or path, default=None
        A file to which progress is saved. If it exists, the same call resumes from it.
    return_history : bool, default=False
        Whether to return the history too.

    Returns
    -------
    D : Kronecker
        The learned dictionary. The columns of its `factors` have unit norm, and so have its atoms.
    A : scipy.sparse.csc_matrix of shape (p, n)
        The codes of X in that dictionary, where p is the product of `K`.
    history : dict of lists
        Returned only if `return_history` is True. For each iteration, it has the means over the
        signals of the "objective", the squared "error" and the number of "atoms".

    References
    ----------
    Roemer, Del Galdo and Haardt, "Tensor-based algorithms for learning multidimensional separable
    dictionaries", 2014.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> X = np.random.default_rng(0).standard_normal((4 * 5, 100))
    >>> D, A = spdict.train_separable(X, shape=(4, 5), K=(6, 8), L=3, iter=5)
    >>> [factor.shape for factor in D.factors], A.shape
    ([(4, 6), (5, 8)], (48, 100))
    """
    loop, shapes = Loop.checked(verbose, callback, checkpoint), _factor_shapes(shape, K, D)
    signals = _checked_signals(X, shapes)
    chosen = checked_coder(signals.shape[1], coder, L, eps, lambda1, None)
    iterations = MOST_ITERATIONS if iter is None else checks.integer("iter", iter)
    usual_tolerance = TOLERANCE if iter is None else None
    tolerance = usual_tolerance if tol is None else checks.number("tol", tol)
    is_limited, threads = checks.flag("limit_outliers", limit_outliers), thread_count(numThreads)
    with_history = checks.flag("return_history", return_history)
    given = [None] * len(shapes) if D is None else list(D.factors)
    dtype = checks.precision(signals, *given)
    factors = [_starting_factor(f, m, p, dtype) for f, (m, p) in zip(given, shapes, strict=True)]
    problem, tally = Problem(checks.column_major(signals, dtype), chosen), outliers.Tally()
    typical_norm(problem.signals, dtype)  # refuses data that is out of range
    job = {
        "X": problem.signals,
        "precision": dtype,
        "shape": [m for m, _ in shapes],
        "K": [p for _, p in shapes],
        "D": None if D is None else given,
        "coder": coder,
        "L": chosen.max_atoms,
        "eps": chosen.max_error if isinstance(chosen, Omp) else 0.0,
        "lambda1": chosen.lambda1,
        "limit_outliers": is_limited,
    }
    with SerialBlas():
        widest = max(p for _, p in shapes)
        training = outliers.limited(problem, widest, threads, tally)[0] if is_limited else problem
        learner = SeparableLearner(training, factors, tolerance, threads)
        progress = loop.run(learner, iterations, job=job)
        learned = dictionary_of(progress)
        codes = problem.encode(solver_form(learned, dtype), threads).to_csc()
    require_codes(codes.nnz, signals.max() or signals.min())
    tally.warn()
    return (learned, codes, progress.history) if with_history else (learned, codes)
