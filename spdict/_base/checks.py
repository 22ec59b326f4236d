"""Check the user's arrays and options, and return plain typed values.

Each error names the argument and the cause.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Collection
from typing import Any, TypeVar, cast

import numpy as np

from spdict._base import arrays
from spdict._base.arrays import real_array as real_array
from spdict._base.columns import with_entries
from spdict._base.types import Array, DType, Seed, Signals

T = TypeVar("T")
S = TypeVar("S", bound=Signals)

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
FLOAT_KINDS = "fV"  # of a checked array; bfloat16 and most other short floats have the kind V
MOST_ATOMS = 2**24 - 1024  # atoms are numbered in float32 vector lanes
MOST_ROWS = 2**31 - 1  # BLAS and the indices of sparse matrices count in 32 bits
_ENTRIES_AT_ONCE = 2**22  # 32 MiB of float64, which takes some milliseconds to copy
_LARGEST_FLOAT = sys.float_info.max
_LARGEST_SEED = 2**64 - 2048  # the largest float64 that fits in a uint64
_TRUE_IN_MASKS = 1, 255, 65535  # the last two are white in 8-bit and 16-bit images


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def matrix(name: str, value: object, keeps_half: bool = False) -> Array:
    """Return a 2-D array. A vector becomes one column."""
    array = real_array(name, value, keeps_half)
    if array.ndim == 1:
        return array[:, None]
    if array.ndim != 2:
        raise ValueError(f"{name} must be a matrix or a vector, not of shape {array.shape}")
    return array


def signals(name: str, value: Any) -> Signals:
    """Return the signals in their own layout and type. Sparse ones stay sparse, as CSC."""
    result: Signals
    if type(value) is not np.ndarray:
        value = arrays.unwrapped(name, value)
    if type(value) is np.ndarray or value.ndim != 2:
        result = matrix(name, value, keeps_half=True)
    else:
        result = arrays.csc(name, value)
        if not (good := np.isfinite(result.data)).all():
            entry = good.argmin()
            column = np.searchsorted(result.indptr, entry, side="right") - 1
            raise ValueError(f"{name} has NaN or infinity at [{result.indices[entry]}, {column}]")
    if not 0 < result.shape[0] <= MOST_ROWS:
        raise ValueError(f"{name} must have from 1 to {MOST_ROWS} rows, not {result.shape[0]}")
    return result


def training_signals(name: str, value: object) -> Signals:
    result = signals(name, value)
    require(result.shape[1] > 0, f"{name} has no columns, so there is nothing to learn from")
    require(result.shape[1] <= MOST_ROWS, f"{name} has more than {MOST_ROWS} columns")
    return result


def transposition_hint(*names: str) -> str:
    """Return the end of a message for shapes that would fit with these arguments transposed."""
    return f". Signals and atoms are columns: try {' and '.join(f'{name}.T' for name in names)}"


def require_rows(name: str, given: Signals, rows: int, source: str) -> None:
    """`source` says who asks for this many rows, as in "the model takes"."""
    if given.shape[0] != rows:
        hint = transposition_hint(name) if given.shape[1] == rows else ": signals are columns"
        raise ValueError(f"{name} has {given.shape[0]} rows but {source} {rows}{hint}")


def atoms(
    name: str, value: object, rows: int, rows_of: str = "X", columns: int | None = None
) -> Array:
    return fitting_atoms(name, matrix(name, value), rows, rows_of, columns)


def fitting_atoms(name: str, array: S, rows: int, rows_of: str, columns: int | None) -> S:
    """`rows` and `columns` are the shape of the signals, whose name is `rows_of`."""
    if array.shape[0] != rows:
        if array.shape[0] == columns:
            hint = transposition_hint(rows_of)
        elif array.shape[1] == rows:
            hint = transposition_hint(name)
        elif array.shape[1] == columns:
            hint = transposition_hint(rows_of, name)
        else:
            hint = ": signals and atoms are columns of the same length"
        raise ValueError(f"{name} has {array.shape[0]} rows but {rows_of} has {rows}{hint}")
    if not 0 < array.shape[1] <= MOST_ATOMS:
        raise ValueError(f"{name} must have from 1 to {MOST_ATOMS} columns, not {array.shape[1]}")
    return array


def finite_atoms(
    name: str, value: object, rows: int, rows_of: str = "X", columns: int | None = None
) -> Array:
    array = atoms(name, value, rows, rows_of, columns)
    finite(name, array)
    return array


def column_major(array: S, dtype: DType) -> S:
    """Return a view if possible. A copy is made in blocks, between which Ctrl-C can act."""
    if not isinstance(array, np.ndarray):
        return cast(S, array.astype(dtype, copy=False))
    if array.flags.f_contiguous and array.dtype == dtype:
        return array
    copy: Any = np.empty(array.shape, dtype, order="F")
    for block in column_blocks(array.shape):
        copy[:, block] = array[:, block]
    return cast(S, copy)


def shaped(name: str, value: object, shape: tuple[int, ...], meaning: str) -> Array:
    array = matrix(name, value)
    if array.shape != shape:
        hint = f": try {name}.T" if array.shape[::-1] == shape else ""
        raise ValueError(f"{name} must have shape {shape}, {meaning}, not {array.shape}{hint}")
    return array


def column_blocks(shape: tuple[int, ...]) -> list[slice]:
    """Divide the last axis into blocks that take little time to process and little memory."""
    step = max(_ENTRIES_AT_ONCE // max(math.prod(shape[:-1]), 1), 1)
    return [slice(start, start + step) for start in range(0, max(shape[-1], 1), step)]


def finite(name: str, array: Signals, mask: Array | None = None) -> None:
    """Refuse NaN and infinity, except in the entries that `mask` hides."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in FLOAT_KINDS:
        return
    is_flipped = array.flags.c_contiguous  # the blocks follow the order of the memory, or the file
    if is_flipped:
        array, mask = array.T, None if mask is None else mask.T
    for block in column_blocks((16, *array.shape)):  # small, so that the flags stay in cache
        good = np.isfinite(array[..., block])
        if mask is not None:
            good |= ~mask[..., block]
        if not good.all():
            place = np.argwhere(~good)[0].tolist()
            place[-1] += block.start
            raise ValueError(
                f"{name} has NaN or infinity at {place[::-1] if is_flipped else place}"
            )


def booleans(name: str, array: Array) -> Array:
    """Convert a mask to booleans. Apart from 0, it may hold one value that means True."""
    if array.dtype == bool:
        return array
    observed: Array = array != 0
    count = np.count_nonzero(observed)
    require(
        any(np.count_nonzero(array == true) == count for true in _TRUE_IN_MASKS),
        f"{name} must hold only True and False, or 1 and 0, or 255 and 0",
    )
    return observed


def mask(name: str, value: object, shape: tuple[int, ...]) -> Array:
    return booleans(name, shaped(name, value, shape, "like X"))


def sparse_mask(name: str, value: object, shape: tuple[int, ...]) -> Signals:
    """Like `mask`, but a sparse matrix stays sparse."""
    given = signals(name, value)
    if isinstance(given, np.ndarray) or given.shape != shape:
        return mask(name, given, shape)
    return with_entries(given, booleans(name, given.data))


def non_negative(name: str, array: Array) -> Array:
    if array.size and not (array.min() >= 0 and array.max() < math.inf):
        raise ValueError(f"{name} must be finite and non-negative")
    return array


def precision(*arrays: Signals | None) -> DType:
    """Return float32 if the widest array of floats has at most 32 bits, and otherwise float64."""
    types = [array.dtype for array in arrays if array is not None]
    sizes = [dtype.itemsize for dtype in types if dtype.kind in FLOAT_KINDS]
    return FLOAT32 if sizes and max(sizes) <= 4 else FLOAT64


def _scalar(name: str, value: object) -> float:
    if type(value) in (float, int):
        return float(value)  # type: ignore[arg-type]
    array = real_array(name, value)
    if array.size != 1:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    return float(array.item())


def number(name: str, value: object, least: float = 0.0, most: float = math.inf) -> float:
    result = _scalar(name, value)
    if not (least <= result <= most and math.isfinite(result)):
        limits = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{name} must be finite and {limits}, not {result:g}")
    return result


def positive(name: str, value: object) -> float:
    result = number(name, value)
    require(result > 0, f"{name} must be above 0")
    return result


def integer(name: str, value: object, least: float = 0, most: float = math.inf) -> int:
    result = number(name, value, least, most)
    if not result.is_integer():
        raise ValueError(f"{name} must be a whole number, not {result:g}")
    return int(result)


def optional_count(name: str, value: object, least: int = 1) -> int | None:
    """None and SPAMS's -1 both ask for the default."""
    if type(value) is int and (value == -1 or value >= least):
        return None if value == -1 else value
    if value is None or _scalar(name, value) == -1:
        return None
    return integer(name, value, least)


def unless_infinite(value: Any, name: str = "L") -> object:
    """Return None for an infinite limit, which is MATLAB's way to set none."""
    if value is None or type(value) is int:
        return value
    array = real_array(name, value)
    return None if array.size == 1 and array.item() == math.inf else array


def flag(name: str, value: object) -> bool:
    if value is True or value is False:
        return value
    result = _scalar(name, value)
    require(result in (0, 1), f"{name} must be True or False, not {result:g}")
    return bool(result)


def choice(name: str, value: Any, options: Collection[T]) -> T:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value  # type: ignore[return-value]


def per_signal(name: str, value: object, count: int) -> float | Array:
    """Return one non-negative number, or an array with one for each of `count` signals."""
    if type(value) in (float, int) and 0 <= value <= _LARGEST_FLOAT:  # type: ignore[operator]
        return float(value)  # type: ignore[arg-type]
    array = real_array(name, value)
    if array.size == 1:
        return number(name, array)
    if array.size != count or array.squeeze().ndim > 1:
        raise ValueError(
            f"{name} must be one number or one for each of the {count} signals,"
            f" not of shape {array.shape}"
        )
    return non_negative(name, np.ascontiguousarray(array.ravel(), dtype=FLOAT64))


def seed(value: Seed) -> int:
    """Return one integer from which all the random choices of a run are derived."""
    if value is None or isinstance(value, np.random.Generator):
        return int(np.random.default_rng(value).integers(2**63))
    number("seed", value, 0, _LARGEST_SEED)
    return int(value) if isinstance(value, int | np.integer) else integer("seed", value)
