"""Conversions between the user's arrays and CuPy's, and the launch of a kernel on them."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np
from numba import cuda

from spdict._backend.codes import Codes
from spdict._backend.cuda import kernels
from spdict._backend.transfer import is_on_device, is_tensor

BLOCKS_THAT_SPILL = 512  # each needs its own factor in global memory, so their number is limited
LEAST_BLOCKS = 128  # numba warns about a smaller grid


def as_cupy(value: Any) -> Any:
    """Return a dense CuPy array, without a copy if possible. A value on the host stays there."""
    if not is_on_device(value):
        return value
    if is_tensor(value):
        value = value.detach().to_dense().resolve_conj().resolve_neg()
        is_half = value.is_floating_point() and value.element_size() < 4
        array = cupy.from_dlpack(value.double() if is_half else value)
    else:
        array = value.toarray() if hasattr(value, "toarray") else value
    if array.dtype == bool:  # any non-zero byte is True, but CUDA's conversions assume 1
        return array.view(np.uint8) != 0
    return array.astype(np.float64) if array.dtype == np.float16 else array


def stand_in(value: Any) -> Any:
    """Replace a CuPy array by a NumPy view of the same shape and type, for the checks to read."""
    return np.broadcast_to(np.zeros((), value.dtype), value.shape) if is_on_device(value) else value


def like(example: object, array: Any) -> Any:
    """Return a CuPy array as a tensor if `example` is a tensor."""
    return sys.modules["torch"].from_dlpack(array) if is_tensor(example) else array


def sparse_like(example: object, codes: Codes) -> Any:
    shape = codes.height, codes.width
    if is_tensor(example):
        parts = codes.starts, codes.rows.astype(np.int64), codes.values
        tensors = (like(example, part) for part in parts)
        return sys.modules["torch"].sparse_csc_tensor(*tensors, shape, check_invariants=False)
    from cupyx.scipy import sparse

    if len(codes.values) >= 2**31:
        raise ValueError("CuPy's sparse matrices hold fewer than 2**31 entries: code X in parts")
    return sparse.csc_matrix((codes.values, codes.rows, codes.starts.astype(np.int32)), shape)


def to_dense(codes: Codes) -> Any:
    columns = cupy.searchsorted(codes.starts, cupy.arange(len(codes.rows)), side="right") - 1
    dense = cupy.zeros((codes.width, codes.height), codes.values.dtype)
    dense[columns, codes.rows] = codes.values
    return dense.T


@contextlib.contextmanager
def on_device_of(arrays: list[Any], number: int | None = None) -> Iterator[None]:
    """Make the device of these arrays, or the device `number`, current in CuPy and numba."""
    numbers = {array.device.id for array in arrays if is_on_device(array)} | {number} - {None}
    if len(numbers) > 1:
        raise ValueError(f"the arguments name different devices: {numbers}")
    with cupy.cuda.Device(*numbers) as device, cuda.gpus[device.id]:
        yield


def launch(kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
    """Wait for CuPy's stream, run the kernel, and wait for it. numba would wait once per array."""
    given = [cuda.as_cuda_array(v, sync=False) if is_on_device(v) else v for v in arguments]
    cupy.cuda.get_current_stream().synchronize()
    kernel[max(blocks, LEAST_BLOCKS), threads](*given)
    cuda.synchronize()


def grid_and_spill(count: int, capacity: int, dtype: Any) -> tuple[int, Any]:
    """Return the number of blocks, and global memory for factors too large for shared memory."""
    if capacity <= kernels.MOST_IN_SHARED_MEMORY:
        return count, cupy.empty(1, dtype)
    blocks = min(count, BLOCKS_THAT_SPILL)
    return blocks, cupy.empty(blocks * capacity * (capacity + 1), dtype)
