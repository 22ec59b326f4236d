"""Ways of holding an array. Each group yields (description, value) for one float64 array."""

import decimal
import tempfile
import warnings

import numpy as np
import pytest
from scipy import sparse


def is_binary(array):
    return np.isin(array, (0, 1)).all()


def true_as(byte, array):
    """Booleans as Pillow loads them from a 1-bit PNG."""
    return (array.astype(np.uint8) * np.uint8(byte)).view(bool)


def strided(array):
    return np.stack([array, array + 7], axis=-1)[..., 0]


def numpy_forms(array):
    for code in [*"bBhHiIlLqQefgO", ">f8", ">i2", ">f2"]:
        yield f"dtype {code}", array.astype(code)
    if is_binary(array):
        for byte in (1, 2, 255):
            yield f"True as {byte}", true_as(byte, array)
    yield "Fortran order", np.asfortranarray(array)
    yield "strided", strided(array)
    yield "reversed", np.flip(np.flip(array).copy())
    yield "read-only", np.frombuffer(array.tobytes()).reshape(array.shape)
    yield "unaligned", np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)
    yield "list", array.tolist()
    yield "tuple of rows", tuple(array)
    yield "masked array", np.ma.masked_array(array, False)
    yield "list of masked rows", list(np.ma.masked_array(array, False))
    with tempfile.TemporaryFile() as file:
        array.tofile(file)
        yield "memory map", np.memmap(file, float, "r", shape=array.shape)
    if array.ndim == 2:
        yield "np.matrix", array.view(np.matrix)


def with_data(matrix, convert):
    matrix.data = convert(matrix.data)
    return matrix


def untidy_csc(array):
    """Each entry in two halves, with the rows in falling order and 64-bit indices."""
    tidy = sparse.csc_array(array[::-1])
    result = sparse.csc_array(array.shape)
    result.data, result.indptr = np.repeat(tidy.data / 2, 2), 2 * tidy.indptr.astype(np.int64)
    result.indices = strided(np.repeat(len(array) - 1 - tidy.indices, 2).astype(np.int64))
    return sparse.csc_array((result.data, result.indices, result.indptr), array.shape)


def scipy_forms(array):
    if array.ndim == 1:
        yield "1-D sparse array", sparse.coo_array(array)
    if array.ndim != 2:
        return
    for name in ("csr", "coo", "lil", "dok", "dia", "bsr"):
        yield name, sparse.coo_array(array).asformat(name)
    yield "csc_matrix", sparse.csc_matrix(array)
    yield "lil_matrix of long doubles", sparse.lil_matrix(array.astype("g"))
    for code in ("g", "e", "f", "B", ">f8"):
        yield f"csc of {code}", with_data(sparse.csc_array(array), lambda v, c=code: v.astype(c))
    yield "csc with strided data", with_data(sparse.csc_array(array), strided)
    yield "untidy csc", untidy_csc(array)
    yield "coo with duplicates", untidy_csc(array).tocoo()
    if is_binary(array):
        yield "csr with True as 255", with_data(sparse.csr_array(array), lambda v: true_as(255, v))


def pandas_forms(array):
    pandas = pytest.importorskip("pandas")
    if array.ndim > 2:
        return
    table = (pandas.Series if array.ndim == 1 else pandas.DataFrame)(array)
    for dtype in ["float64", "Int64", "UInt8", "Float64", "Float32", "category", object]:
        yield f"pandas {dtype}", table.astype(dtype)
    yield "pandas sparse", table.astype(pandas.SparseDtype(float, 0))
    if is_binary(array):
        yield "pandas boolean", table.astype("boolean")
    if is_binary(array) and array.ndim == 2 and array.shape[1] > 1:
        yield "pandas mixed", table.astype({0: bool, 1: "Int8"})


def torch_forms(array):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(array.copy())
    for dtype in (torch.float64, torch.float32, torch.bfloat16, torch.int32):
        yield f"tensor of {dtype}", tensor.to(dtype)
    yield "tensor with a gradient", tensor.clone().requires_grad_()
    yield "list of tensors", list(tensor)
    yield "sparse tensor", tensor.to_sparse()
    if array.ndim == 2:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch calls this layout a beta version
            compressed = tensor.to_sparse_csr()
        yield "CSR tensor", compressed


def short_float_forms(array):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        if np.array_equal(short := array.astype(getattr(ml_dtypes, name)), array):
            yield f"{name}, computed in float32", short


def xarray_forms(array):
    yield "DataArray", pytest.importorskip("xarray").DataArray(array)


def pydata_forms(array):
    pydata = pytest.importorskip("sparse")
    for fill in (0.0, 1.0):
        kept = array != fill
        entries = np.argwhere(kept).T, array[kept], array.shape
        yield f"COO filled with {fill}", pydata.COO(*entries, False, True, fill_value=fill)


GROUPS = [numpy_forms, scipy_forms, pandas_forms, torch_forms, xarray_forms, pydata_forms]
GROUPS += [short_float_forms]


def with_last(array, value, dtype):
    result = array.astype(dtype)
    result.flat[-1] = value
    return result


def unreadable_forms(array):
    """These also yield the words that name the cause."""
    hidden = np.ma.masked_array(array, with_last(0 * array, True, bool))
    yield "masked array", hidden, "masked array"
    yield "list of masked rows", list(hidden), "masked array"
    yield "complex", array + 0j, "complex"
    yield "dates", array.astype(int).astype("datetime64[D]"), "datetime"
    yield "durations", array.astype(int).astype("timedelta64[s]"), "timedelta"
    yield "text", array.astype(str), "text"
    yield "text among objects", with_last(array, "1", object), "str|text"
    if np.finfo("g").max > np.finfo("d").max:
        yield "huge long double", with_last(array, np.longdouble("1e400"), "g"), "range"
        yield "tiny long doubles", (array + 1) * np.longdouble("1e-400"), "range"
    if array.ndim == 2:
        yield "sparse complex", sparse.csr_array(array + 0j), "complex"


def forms_with_nan(array):
    """The last entry is missing."""
    pandas = pytest.importorskip("pandas")
    yield "None", with_last(array, None, object).tolist()
    yield "NA", with_last(array, pandas.NA, object)
    yield "Decimal", with_last(array, decimal.Decimal("NaN"), object)
    if array.ndim <= 2:
        table = (pandas.Series if array.ndim == 1 else pandas.DataFrame)(
            with_last(array, None, "d")
        )
        for dtype in ("Int64", "Float64", "category"):
            yield f"pandas {dtype}", table.astype(dtype)
