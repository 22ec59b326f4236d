"""The split of a signal into a smooth part and the details that convolutional atoms can code."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from spdict._base import checks
from spdict._base.types import Array
from spdict._convolution import forms


def _axes_of(shape: tuple[int, ...]) -> int:
    if len(shape) < 2:
        return 1
    checks.require(
        forms.looks_like_image(shape),
        f"X of shape {shape} may be an image or a 1-D signal with {shape[1]} channels:"
        " pass ndim=2 for an image, or ndim=1",
    )
    return 2


def _split(array: Array, strength: float, axes: int) -> tuple[Array, Array]:
    """The DCT diagonalises the differences of a signal whose ends are reflected."""
    from scipy import fft  # slow to import

    checks.finite("X", array)
    dtype, signal = checks.precision(array), array.astype(float, copy=False)
    if signal.size == 0:
        return signal.astype(dtype), signal.astype(dtype)
    roughness = np.zeros(())
    for side in signal.shape[:axes]:
        roughness = np.add.outer(roughness, 2 - 2 * np.cos(np.pi * np.arange(side) / side))
    damping = (1 + strength * roughness).reshape(roughness.shape + (1,) * (signal.ndim - axes))
    low = fft.idctn(fft.dctn(signal, axes=range(axes)) / damping, axes=range(axes))
    return low.astype(dtype), (signal - low).astype(dtype)


@overload
def split_lowpass(
    X: list[Array], strength: float = 5.0, *, ndim: int | None = None
) -> tuple[list[Array], list[Array]]: ...
@overload
def split_lowpass(
    X: ArrayLike, strength: float = 5.0, *, ndim: int | None = None
) -> tuple[Array, Array]: ...
def split_lowpass(X: Any, strength: float = 5.0, *, ndim: int | None = None) -> tuple[Any, Any]:
    """Split signals or images into a smooth part and the remaining details.

    Small atoms cannot code offsets and slow variations sparsely. Code the details, and add the
    smooth part to the reconstruction. The smooth part minimises
    ``|x - low|^2 + strength * |gradient of low|^2``.

    Parameters
    ----------
    X : array of shape ``(*shape, C, n)``, or list of arrays
        The signals. Leave out n for one signal, and C too for one channel.
    strength : float, default=5
        The weight of the smoothness. Variations that are longer than about
        ``2 * pi * sqrt(strength)`` samples go to the smooth part.
    ndim : {1, 2}, default=None
        The number of leading axes along which to smooth: 1 for signals and 2 for images. By
        default a vector is a signal, and any other array is an image. An array that is at least
        eight times as long as it is wide needs this argument.

    Returns
    -------
    low : array of the shape of X, or list of arrays
        The smooth part.
    high : array of the shape of X, or list of arrays
        The details, ``X - low``.

    Examples
    --------
    >>> import spdict
    >>> low, high = spdict.split_lowpass([1.0, 1.0, 5.0, 1.0, 1.0], 0.5)
    >>> high.round(2)
    array([-0.21, -0.63,  1.68, -0.63, -0.21])
    """
    weight = checks.number("strength", strength)
    axes = None if ndim is None else checks.integer("ndim", ndim, 1, 2)
    is_list = forms.is_signal_list(X, axes or 1)
    given = [checks.real_array("X", item) for item in (X if is_list else [X])]
    parts = []
    for array in given:
        form = forms.checked_form("X", [array.shape], axes or _axes_of(array.shape), False)
        parts.append(_split(array, weight, form.axes))
    return ([low for low, _ in parts], [high for _, high in parts]) if is_list else parts[0]
