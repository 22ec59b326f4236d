"""The SciPy matrices that the coders return."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import run_python
from scipy import sparse

from spdict._backend.codes import Codes
from spdict._kernels import kernels


@pytest.mark.parametrize("shape", [(5, 7), (3, 1), (4, 0)])
def test_a_returned_matrix_is_an_ordinary_one(shape, rng):
    entries = rng.integers(2, size=shape) * rng.random(shape)
    codes = Codes.of(sparse.csc_array(entries))
    matrix, other = codes.to_csc(), codes.to_csc()
    assert type(matrix) is sparse.csc_matrix
    assert type(codes.to_array()) is sparse.csc_array
    matrix.check_format()
    other.resize((9, 9))
    for same in (matrix, codes.to_csc(), codes.to_array(), pickle.loads(pickle.dumps(matrix))):
        assert_array_equal(same.toarray(), entries)
    assert np.shares_memory(matrix.data, codes.values) or not matrix.nnz


def test_there_is_no_warning_when_scipy_deprecates_its_matrices():
    script = """
        import warnings, numpy as np, scipy.sparse

        def deprecated(self, *args, construct=scipy.sparse.csc_matrix.__init__, **options):
            warnings.warn("csc_matrix is being replaced by csc_array.", DeprecationWarning)
            construct(self, *args, **options)

        scipy.sparse.csc_matrix.__init__ = deprecated
        warnings.filterwarnings("error", "csc_matrix")
        import spdict
        print(spdict.lasso(np.eye(3), np.eye(3), lambda1=0, lambda2=1).nnz)
    """
    assert run_python(script).split() == ["3"]


@pytest.mark.parametrize("rows", [1, 7, 64, 67])
def test_taking_columns(rng, dtype, rows):
    matrix = np.asfortranarray(rng.standard_normal((rows, 300)), dtype)
    for count in (0, 1, 500):
        columns = rng.integers(300, size=count)
        taken = kernels(matrix.dtype).take_columns(matrix, columns, 2)
        assert_array_equal(taken, matrix[:, columns])
