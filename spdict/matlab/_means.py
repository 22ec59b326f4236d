"""ksvdbox's helpers that remove and restore the means of signals."""

from __future__ import annotations

from typing import Literal, cast, overload

from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array
from spdict.matlab._blocks import floats
from spdict.matlab._structs import option, outputs


def _signals(name: str, value: object, columns: object) -> Array:
    if columns is None:
        return floats(name, value)
    option("the last argument", columns, ["columns"])
    return floats(name, checks.matrix(name, value))


@overload
def remove_dc(x: ArrayLike, columns: str | None = ..., *, nargout: Literal[1] = ...) -> Array: ...
@overload
def remove_dc(
    x: ArrayLike, columns: str | None = ..., *, nargout: Literal[2]
) -> tuple[Array, Array]: ...
@overload
def remove_dc(
    x: ArrayLike, columns: str | None = ..., *, nargout: int
) -> Array | tuple[Array, Array]: ...
def remove_dc(
    x: ArrayLike, columns: str | None = None, *, nargout: int = 1
) -> Array | tuple[Array, Array]:
    """Subtract the mean of a signal, or of each column.

    The MATLAB call is ``[y, dc] = remove_dc(x, 'columns')``.

    Parameters
    ----------
    x : array
        One signal with any number of axes, or a matrix of signals.
    columns : {"columns"}, default=None
        If it is given, each column is a signal of its own.
    nargout : {1, 2}, default=1
        The number of outputs, as on the left side of the MATLAB call.

    Returns
    -------
    y : array
        The signals without their means.
    dc : float or array of shape (1, n)
        Only if `nargout` is 2. The mean, or the mean of each column.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.remove_dc([[1, 2], [3, 6]], "columns", nargout=2)[1]
    array([[2., 4.]])
    """
    values = _signals("x", x, columns)
    means = values.mean() if columns is None else values.mean(axis=0, keepdims=True)
    return cast("Array | tuple[Array, Array]", outputs((values - means, means), nargout))


def add_dc(y: ArrayLike, dc: ArrayLike, columns: str | None = None) -> Array:
    """Add a constant to a signal, or one to each column. This undoes `remove_dc`.

    The MATLAB call is ``x = add_dc(y, dc, 'columns')``.

    Parameters
    ----------
    y : array
        One signal with any number of axes, or a matrix of signals.
    dc : float or array of shape (n,) or (1, n)
        The constant, or the constant of each column.
    columns : {"columns"}, default=None
        If it is given, each column is a signal of its own.

    Returns
    -------
    array
        The signals with the constants added.

    Examples
    --------
    >>> from spdict import matlab
    >>> matlab.add_dc([[-1, -2]], [2, 4], "columns")
    array([[1., 2.]])
    """
    values, means = _signals("y", y, columns), checks.real_array("dc", dc).ravel()
    count = 1 if columns is None else values.shape[1]
    checks.require(len(means) == count, f"dc must have one value per signal, so {count} in all")
    restored: Array = values + means.astype(values.dtype)
    return restored
