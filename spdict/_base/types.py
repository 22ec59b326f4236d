"""Names for the types that the modules share."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Seed: TypeAlias = int | np.random.Generator | None
CscArray: TypeAlias = "sparse.csc_array[Any]"
CscMatrix: TypeAlias = "sparse.csc_matrix[Any]"
MatrixLike: TypeAlias = "ArrayLike | sparse.spmatrix[Any] | sparse.sparray[Any, Any]"
Signals: TypeAlias = "Array | CscArray"
