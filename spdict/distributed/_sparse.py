"""Sparse blocks. The coders use SciPy's matrices, but Dask's arithmetic needs pydata sparse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import sparse  # type: ignore[import-untyped]
from dask.array.dispatch import concatenate_lookup
from distributed.protocol import dask_deserialize

from spdict._base.types import Array


class COO(sparse.COO):  # type: ignore[misc]
    """A `sparse.COO` array whose reductions are NumPy arrays, as those of SciPy's arrays are.

    Its fill value is always +0. In plain COO blocks, ``A * weights`` has a fill value of +0 or -0,
    depending on the weights of each block, and blocks that differ in it cannot be joined.
    Dask also drops the fill value when it sends a block to another worker.
    The class keeps its parent's name, from which pydata sparse reads the format.
    """

    def toarray(self) -> Array:
        """Return the same values as a NumPy array."""
        return np.asarray(self.todense())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("sparse codes cannot become a NumPy array without a copy")
        return np.asarray(self.todense(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        try:
            result = super().__array_ufunc__(ufunc, method, *inputs, **options)
        except ValueError:  # COO refuses to broadcast into a dense result, as in A - A.mean(0)
            result = getattr(ufunc, method)(*_dense(inputs), **options)
        return _dense(result) if method == "reduce" else _as_block(result)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, inputs: Any, options: dict[str, Any]
    ) -> Any:
        try:
            result = super().__array_function__(function, types, inputs, options)
        except ValueError:
            result = NotImplemented
        if result is NotImplemented:  # there is no sparse form, as for cumsum
            return function(*_dense(inputs), **{k: _dense(v) for k, v in options.items()})
        return _as_block(result)

    def __getitem__(self, index: Any) -> Any:
        return _as_block(super().__getitem__(index))

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        return _as_block(super().transpose(axes))

    def reshape(self, shape: Any, order: str = "C") -> Any:
        return _as_block(super().reshape(shape, order))

    def squeeze(self, axis: Any = None) -> Any:
        return _as_block(super().squeeze(axis))


def _dense(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_dense, value))
    return value.todense()[()] if isinstance(value, sparse.SparseArray) else value


def _as_block(value: Any) -> Any:
    """Results that are not mostly zero, such as ``A + 1``, become NumPy arrays."""
    if isinstance(value, sparse.COO) and value.ndim and value.fill_value == 0:
        return COO(value, fill_value=0)
    return _dense(value)


def _concatenate(blocks: Sequence[Any], axis: int = 0) -> Any:
    blocks = [_as_block(block) for block in blocks]
    if all(isinstance(block, COO) for block in blocks):
        return _as_block(sparse.concatenate(blocks, axis))
    return np.concatenate(_dense(blocks), axis)


def _deserialize(header: Any, frames: Any) -> COO:
    return COO(dask_deserialize.dispatch(sparse.COO)(header, frames))


concatenate_lookup.register(COO, _concatenate)
dask_deserialize.register(COO, _deserialize)


def for_dask(block: Any) -> Any:
    """Convert any sparse block to a COO array, which Dask can slice, join and compute with."""
    if scipy.sparse.issparse(block):  # CSR has its entries in COO's order
        return COO(sparse.COO.from_scipy_sparse(block.tocsr()))  # type: ignore[attr-defined]
    return _as_block(block.asformat("coo")) if isinstance(block, sparse.SparseArray) else block


def for_coder(block: Any) -> Any:
    """Convert a block of pydata sparse to SciPy, or to NumPy if its fill value is not 0."""
    if not isinstance(block, sparse.SparseArray):
        return block
    entries = for_dask(block)
    return entries.tocsc() if isinstance(entries, COO) else entries
