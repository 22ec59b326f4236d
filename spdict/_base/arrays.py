"""From an array as the user holds it to a NumPy array or a CSC matrix that the kernels can read.

No library is imported to recognise its arrays: whoever holds one has loaded that library already.
"""

from __future__ import annotations

import collections
import copy
import decimal
import functools
import numbers
import sys
from typing import Any

import numpy as np
from scipy import sparse

from spdict._base.types import Array, CscArray, DType

_PLAIN_TYPES = frozenset({float, int, bool, str, np.float64, np.float32, np.int64, np.ndarray})
_SEQUENCES = list, tuple, collections.deque
_USER_DEFINED = 2  # the value of `dtype.isbuiltin` for the types of other packages
_SHORT_ARRAY = 2048  # up to this size, bytes.translate is faster than a NumPy reduction


def is_instance(value: object, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and any(isinstance(value, getattr(module, c, ())) for c in classes)


def _from_tensor(tensor: Any) -> Any:
    tensor = tensor.detach()
    torch = sys.modules["torch"]
    is_short = tensor.is_floating_point() and tensor.element_size() < 4
    if is_short and (tensor.dtype != torch.float16 or tensor.layout != torch.strided):
        tensor = tensor.float()  # NumPy has no bfloat16, and SciPy's matrices have no float16
    if tensor.layout != torch.strided and tensor.ndim == tensor.sparse_dim() == 2:
        entries = tensor.to_sparse_coo().coalesce()
        places = tuple(entries.indices().numpy())
        return sparse.coo_array((entries.values().numpy(), places), tuple(tensor.shape))
    return tensor.to_dense().resolve_conj().resolve_neg().numpy()


def _from_pandas(table: Any) -> Any:
    """Nullable and mixed columns of numbers get one NumPy type, in which NA is NaN."""
    columns = set(table.dtypes) if table.ndim == 2 else {table.dtype}
    types = [getattr(column, "numpy_dtype", column) for column in columns]
    if not (types and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in types)):
        return table.to_numpy()
    common = np.result_type(*types)
    if all(isinstance(column, np.dtype) for column in columns) or not table.isna().any(axis=None):
        return table.to_numpy(common)
    return table.to_numpy(common if common.kind == "f" else float, na_value=np.nan)


def _unwrapped(name: str, value: Any) -> Any:
    """A SciPy sparse matrix, or something that `np.asarray` reads without losing a mask."""
    if isinstance(value, _SEQUENCES):
        is_plain = _PLAIN_TYPES.issuperset(map(type, value))
        return value if is_plain else [_densified(name, _unwrapped(name, item)) for item in value]
    if isinstance(value, np.ndarray):
        if isinstance(value, np.ma.MaskedArray) and value.dtype.names is None and value.mask.any():
            raise ValueError(f"{name} is a masked array with hidden entries: fill them")
        return value
    if is_instance(value, "xarray", "DataArray", "Variable"):
        return _unwrapped(name, value.data)
    if is_instance(value, "pandas", "DataFrame", "Series"):
        return _from_pandas(value)
    if is_instance(value, "torch", "Tensor"):
        return _from_tensor(value)
    if is_instance(value, "sparse", "SparseArray"):
        is_matrix = value.ndim == 2 and value.fill_value == 0
        if not is_matrix:
            return value.todense()
        entries = value.asformat("coo")
        return sparse.coo_array((_readable(name, entries.data), tuple(entries.coords)), value.shape)
    if is_instance(value, "dask.array", "Array"):
        return _unwrapped(name, value.compute())
    return value


def _with_readable_entries(name: str, matrix: Any) -> Any:
    """A shallow copy of a SciPy sparse matrix, so that the user's own is never changed."""
    result = matrix.tocoo() if matrix.format in ("lil", "dok") else copy.copy(matrix)
    result.data = np.ascontiguousarray(_readable(name, result.data))
    return result


def _densified(name: str, value: Any) -> Any:
    return _with_readable_entries(name, value).toarray() if sparse.issparse(value) else value


def _from_objects(name: str, array: Array) -> Array:
    """Python's numbers as float64. None and pandas' NA become NaN."""
    missing = set()
    for kind, item in {type(item): item for item in array.flat}.items():
        if item is None or item is getattr(sys.modules.get("pandas"), "NA", None):
            missing.add(kind)
        elif kind is np.timedelta64 or not issubclass(
            kind, numbers.Real | decimal.Decimal | np.bool_
        ):
            raise TypeError(f"{name} must hold real numbers, not {kind.__name__}")
    if missing:
        is_missing = np.reshape([type(item) in missing for item in array.flat], array.shape)
        array = np.where(is_missing, np.nan, array)
    try:
        return array.astype(float)
    except OverflowError:
        raise ValueError(f"{name} has values beyond the range of float64: rescale it") from None


def _from_long_doubles(name: str, array: Array) -> Array:
    """Refuse a value that would become infinite, and a column that would vanish as a whole."""
    sizes, limits = np.atleast_1d(abs(array)), np.finfo(float)
    peaks = sizes.max(axis=0, initial=0, where=np.isfinite(sizes))
    if np.any((peaks > limits.max) | ((peaks > 0) & (peaks < limits.smallest_subnormal))):
        raise ValueError(f"{name} has values beyond the range of float64: rescale it")
    return array.astype(float)


def _with_true_as_one(array: Array) -> Array:
    """NumPy takes any non-zero byte for True, and Pillow stores 255. The kernels need 1."""
    if array.size <= _SHORT_ARRAY:
        has_other_bytes = bool(array.tobytes().translate(None, b"\0\1"))
    else:
        has_other_bytes = array.view(np.uint8).max() > 1
    return np.asarray(array.view(np.uint8) != 0) if has_other_bytes else array


def _readable(name: str, array: Array) -> Array:
    """Return an aligned array in the machine's byte order, of a type that NumPy computes in."""
    dtype = array.dtype
    if is_foreign(dtype):  # it may have the character of another type
        return array.astype(np.float32)
    if dtype.char in "dfBbHhIiLlQq":
        is_ready = dtype.isnative and array.flags.aligned
        return array if is_ready else array.astype(dtype.newbyteorder("="))
    if dtype.char == "?":
        return _with_true_as_one(array)
    if dtype.char == "O":
        return _from_objects(name, array)
    if dtype.char == "g":
        return _from_long_doubles(name, array)
    if dtype.char == "e":
        return array.astype(np.float32)
    raise TypeError(
        f"{name} must hold real numbers, not {'text' if dtype.kind in 'SUT' else dtype}"
    )


def unwrapped(name: str, value: object) -> Any:
    """A SciPy sparse matrix, or a NumPy array of any type.

    A list with text becomes an array of objects, since NumPy would turn a NaN in it into "nan".
    """
    if value is None:
        raise ValueError(f"{name} is required")
    try:
        contents = _unwrapped(name, value)
        if sparse.issparse(contents):
            return contents
        try:
            array = np.asarray(contents)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array") from error
    except (TypeError, RuntimeError) as error:  # as from an array on a GPU
        raise TypeError(f"{name} cannot be read as a NumPy array: {error}") from error
    is_mixed = array.dtype.kind in "SU" and isinstance(contents, _SEQUENCES)
    return np.array(contents, object) if is_mixed else array


def is_foreign(dtype: DType) -> bool:
    """Tell whether this is a short float of another package, such as bfloat16 of ml_dtypes."""
    return dtype.isbuiltin == _USER_DEFINED and dtype.itemsize <= 2 and np.can_cast(dtype, "f")


@functools.cache
def value_table(dtype: DType) -> Array:
    """Return the value of each bit pattern of a short float, so that the kernels can read it."""
    patterns = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):  # some patterns are NaN
        return patterns.view(dtype).astype(np.float32)


def real_array(name: str, value: Any, keeps_half: bool = False) -> Array:
    """Return a dense array that the kernels can read. It is a view wherever that is possible.

    A short float becomes float32, unless `keeps_half` says that the caller converts it in blocks.
    """
    if type(value) is not np.ndarray:
        value = _densified(name, unwrapped(name, value))
    if (
        keeps_half
        and (value.dtype == np.float16 or is_foreign(value.dtype))
        and value.flags.aligned
    ):
        return np.asarray(value)
    return _readable(name, value)


def csc(name: str, matrix: Any) -> CscArray:
    """With sorted rows and no duplicates, so that SciPy never has to tidy shared memory."""
    result: CscArray = sparse.csc_array(_with_readable_entries(name, matrix))
    result.indices, result.indptr = map(np.ascontiguousarray, (result.indices, result.indptr))
    if not result.has_canonical_format:
        result = result.copy()
        result.sum_duplicates()
    return result
