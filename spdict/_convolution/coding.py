"""The public functions of convolutional sparse coding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._backend.threads import thread_count
from spdict._base import arrays, checks
from spdict._base.types import Array, CscMatrix, MatrixLike
from spdict._convolution import forms, operators
from spdict._convolution.forms import BoundaryName
from spdict._convolution.solver import ConvLasso, largest_correlation


class _Keywords(TypedDict, total=False):
    lambda2: float
    pos: bool
    mask: ArrayLike | Sequence[ArrayLike | None] | None
    boundary: BoundaryName
    A0: MatrixLike | Sequence[MatrixLike] | None
    tol: float
    iter: int | None
    numThreads: int


@overload
def conv_lasso(
    X: list[Array],
    D: ArrayLike,
    lambda1: ArrayLike,
    *,
    dense: Literal[False] = False,
    **options: Unpack[_Keywords],
) -> list[CscMatrix]: ...
@overload
def conv_lasso(
    X: list[Array],
    D: ArrayLike,
    lambda1: ArrayLike,
    *,
    dense: Literal[True],
    **options: Unpack[_Keywords],
) -> list[Array]: ...
@overload
def conv_lasso(
    X: ArrayLike,
    D: ArrayLike,
    lambda1: ArrayLike,
    *,
    dense: Literal[False] = False,
    **options: Unpack[_Keywords],
) -> CscMatrix: ...
@overload
def conv_lasso(
    X: ArrayLike,
    D: ArrayLike,
    lambda1: ArrayLike,
    *,
    dense: Literal[True],
    **options: Unpack[_Keywords],
) -> Array: ...
@overload
def conv_lasso(
    X: ArrayLike, D: ArrayLike, lambda1: ArrayLike, *, dense: bool, **options: Unpack[_Keywords]
) -> CscMatrix | Array | list[CscMatrix] | list[Array]: ...
def conv_lasso(
    X: ArrayLike,
    D: ArrayLike,
    lambda1: ArrayLike,
    *,
    lambda2: float = 0.0,
    pos: bool = False,
    mask: ArrayLike | Sequence[ArrayLike | None] | None = None,
    boundary: BoundaryName = "inside",
    A0: MatrixLike | Sequence[MatrixLike] | None = None,
    tol: float = 1e-4,
    iter: int | None = None,
    dense: bool = False,
    numThreads: int = -1,
) -> Any:
    """Code 1-D signals or images as sparse sums of shifted atoms.

    For each signal x, this minimises over the coefficient maps ``a_k``::

        |mask * (x - sum_k d_k conv a_k)|^2 / 2 + lambda1 * |a|_1 + lambda2 * |a|^2 / 2

    A coefficient at position t adds an unflipped copy of its atom that starts at t. All the
    channels share the coefficients. The atoms need not have unit norm.

    Parameters
    ----------
    X : array of shape ``(*shape, C, n)``, or list of arrays
        The signals. `shape` is ``(length,)`` or ``(height, width)``, and C is the number of
        channels. Leave out n for one signal, and C too for one channel. The arrays in a list may
        have different sizes.
    D : array of shape (w, C, K) or (h, w, C, K)
        The K atoms, for 1-D signals or for images. The channel axis is required.
    lambda1 : float or array of shape (K,)
        The weight of the l1 penalty in the units of the data: one value, or one per atom. It must
        be above 0 unless `lambda2` is. `conv_lambda_max` gives its useful range.
    lambda2 : float, default=0
        The weight of the ridge penalty.
    pos : bool, default=False
        Whether the coefficients must be non-negative.
    mask : array of bool, or list of them, default=None
        True where a sample is known. It has the shape of X, or lacks its last axes and then
        applies along them. The other samples are ignored, and may be NaN.
    boundary : {"inside", "free", "circular"}, default="inside"
        Where atoms may lie. Along an axis of length T, "inside" keeps them within the signal, at
        ``T - w + 1`` positions. "free" lets them hang over the ends, at ``T + w - 1`` positions,
        of which the first starts at sample ``1 - w``. "circular" wraps them around, at T positions.
    A0 : sparse matrix, array or list of them, default=None
        The codes to start from, in any form that this function returns.
    tol : float, default=1e-4
        A signal is finished when its duality gap is at most this fraction of its objective. The
        objective is then at least this close to its minimum, and usually much closer.
    iter : int, default=None
        The largest number of rounds, each of which revises the working set and then descends on
        it. None allows 2000.
    dense : bool, default=False
        Whether to return the coefficient maps as a dense array.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores, even for one signal. The result
        does not depend on it.

    Returns
    -------
    scipy.sparse.csc_matrix of shape (positions * K, n), array, or list of them
        The codes. Row ``position * K + k`` is atom k, with the positions in C order. If `dense` is
        True, the shape is ``(*positions, K, n)``, without n if X lacks it. A list of signals gives
        a list of codes.

    Warns
    -----
    RuntimeWarning
        If the duality gap of a signal is still above `tol` at the end.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> D = np.array([0.6, 0.8]).reshape(2, 1, 1)
    >>> spdict.conv_lasso([0, 3, 4, 0], D, 1.0, dense=True).ravel().round(2)
    array([0., 4., 0.])
    """
    atoms = forms.checked_atoms(D)
    filters = forms.filters_of(atoms, forms.checked_boundary(boundary))
    lasso = ConvLasso.checked(lambda1, lambda2, pos, atoms.shape[-1])
    tolerance, rounds = checks.positive("tol", tol), checks.optional_count("iter", iter, 0)
    is_dense, threads = checks.flag("dense", dense), thread_count(numThreads)
    samples, domain, form, dtypes = forms.checked_signals(
        X, mask, atoms.shape[:-1], filters.boundary
    )
    start = None if A0 is None else form.codes("A0", A0, filters)
    if start is not None and lasso.is_positive:
        start = operators.kept_entries(start, start.values > 0)
    solution = lasso.solve(samples, filters, domain, start, tolerance, rounds, threads)
    codes = form.codes_for_user(solution.codes, filters, checks.precision(atoms, *dtypes), is_dense)
    solution.warn_unless_within(tolerance)
    return codes


def _full_shape(shape: object, code: Any, atoms: Array) -> tuple[int, ...]:
    """Add the axes of the channels and the signals to a shape, where they are needed."""
    axes, channels = atoms.ndim - 2, atoms.shape[-2]
    sides = tuple(
        checks.integer("shape", side) for side in checks.real_array("shape", shape).ravel()
    )
    is_one_map = code.ndim == axes + 1 and isinstance(code, np.ndarray) and len(sides) >= axes
    is_one_map = is_one_map and code.shape[-1] == atoms.shape[-1]
    count = 1 if is_one_map or code.ndim < 2 else code.shape[-1]
    if count != 1 or code.ndim == axes + 2:
        return sides + (channels, count)[len(sides) - axes :] if len(sides) >= axes else sides
    return (*sides, channels) if len(sides) == axes and channels != 1 else sides


@overload
def conv_reconstruct(
    D: ArrayLike,
    A: list[CscMatrix] | list[Array],
    shape: Sequence[int | Sequence[int]],
    *,
    boundary: BoundaryName = "inside",
    numThreads: int = -1,
) -> list[Array]: ...
@overload
def conv_reconstruct(
    D: ArrayLike,
    A: MatrixLike,
    shape: int | Sequence[int],
    *,
    boundary: BoundaryName = "inside",
    numThreads: int = -1,
) -> Array: ...
def conv_reconstruct(
    D: ArrayLike,
    A: Any,
    shape: Any,
    *,
    boundary: BoundaryName = "inside",
    numThreads: int = -1,
) -> Any:
    """Add up the shifted atoms of convolutional codes.

    Parameters
    ----------
    D : array of shape (w, C, K) or (h, w, C, K)
        The K atoms, for 1-D signals or for images.
    A : sparse matrix, array or list of them
        The codes, in any form that `conv_lasso` returns.
    shape : tuple of int, or list of them
        The shape of the signals, such as ``X.shape``. Its length, or its height and width, are
        enough. For a list of codes, this is a list with the shape of each signal.
    boundary : {"inside", "free", "circular"}, default="inside"
        The rule for the positions of the atoms that was given to `conv_lasso`.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.

    Returns
    -------
    array of shape ``(*shape, C, n)``, or list of arrays
        The signals. The axes C and n are left out if they have the length 1 and `shape` lacks them.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> D = np.array([1.0, 2.0]).reshape(2, 1, 1)
    >>> spdict.conv_reconstruct(D, [[1], [0], [10]], 4)
    array([ 1.,  2., 10., 20.])
    """
    atoms = forms.checked_atoms(D)
    filters = forms.filters_of(atoms, forms.checked_boundary(boundary))
    is_list = forms.is_signal_list(A, 2)
    given = [arrays.unwrapped("A", code) for code in (A if is_list else [A])]
    checks.require(
        not is_list or (isinstance(shape, list | tuple) and len(shape) == len(given)),
        f"shape must be a list with one shape for each of the {len(given)} codes",
    )
    shapes = [
        _full_shape(sides, code, atoms)
        for sides, code in zip(shape if is_list else [shape], given, strict=True)
    ]
    form = forms.checked_form("the signals", shapes, filters.axes, is_list)
    form.require_fit("the signals", atoms.shape[:-1], filters.boundary)
    matrices = form.code_matrices("A", given if is_list else given[0], filters)
    samples = operators.synthesis(
        filters,
        form.domain(atoms.shape[-2]),
        forms.sparse_maps("A", matrices),
        thread_count(numThreads),
    )
    return form.signals_for_user(samples, checks.precision(atoms, *matrices))


def conv_lambda_max(
    X: ArrayLike,
    D: ArrayLike,
    *,
    pos: bool = False,
    mask: ArrayLike | Sequence[ArrayLike | None] | None = None,
    boundary: BoundaryName = "inside",
    numThreads: int = -1,
) -> float:
    """Return the smallest `lambda1` at which `conv_lasso` gives every signal a code of zeros.

    This is the largest correlation of a shifted atom with a signal. A hundredth to a half of it is
    a usual value for `lambda1`.

    Parameters
    ----------
    X : array of shape ``(*shape, C, n)``, or list of arrays
        The signals. Leave out n for one signal, and C too for one channel.
    D : array of shape (w, C, K) or (h, w, C, K)
        The K atoms, for 1-D signals or for images.
    pos : bool, default=False
        Whether the coefficients must be non-negative.
    mask : array of bool, or list of them, default=None
        True where a sample is known. It has the shape of X, or lacks its last axes.
    boundary : {"inside", "free", "circular"}, default="inside"
        Whether atoms stay within the signal, hang over its ends, or wrap around. See `conv_lasso`.
    numThreads : int, default=-1
        The number of threads. -1 uses all the available cores. The result does not depend on it.

    Returns
    -------
    float
        The penalty, in the units of the data.

    Examples
    --------
    >>> import numpy as np, spdict
    >>> D = np.array([0.6, 0.8]).reshape(2, 1, 1)
    >>> round(spdict.conv_lambda_max([0, 3, 4, 0], D), 6)
    5.0
    """
    atoms = forms.checked_atoms(D)
    filters = forms.filters_of(atoms, forms.checked_boundary(boundary))
    samples, domain, *_ = forms.checked_signals(X, mask, atoms.shape[:-1], filters.boundary)
    is_positive, threads = checks.flag("pos", pos), thread_count(numThreads)
    return largest_correlation(samples, filters, domain, is_positive, threads)
