# What the solvers take and give for one signal, in the units of the scaled atoms and signal.

from libc.stdint cimport int32_t

from .dictionary cimport Dictionary
from ..common.simd cimport real

cdef enum Method:  # the values of _coding.engine.Method
    L1_BOUND = 0
    ERROR_BOUND = 1
    PENALTY = 2
    FORWARD_SELECTION = 3
    CLASSICAL_OMP = 4
    JOINT_SELECTION = 5  # these code groups of signals
    ROW_ERROR_BOUND = 6
    ROW_PENALTY = 7


cdef inline bint is_lasso(int method) noexcept nogil:
    return method in (L1_BOUND, ERROR_BOUND, PENALTY)


cdef inline bint is_pursuit(int method) noexcept nogil:
    return method in (FORWARD_SELECTION, CLASSICAL_OMP)


cdef inline bint is_row_lasso(int method) noexcept nogil:
    return method in (ROW_ERROR_BOUND, ROW_PENALTY)


cdef struct Problem:
    const Dictionary* dictionary
    const real* signal  # zero where hidden
    const real* observed  # 1 or 0 for each entry; NULL if all are observed
    const real* correlations  # of the atoms with the signal, padded
    const real* energies  # of the atoms on the observed entries, padded
    double energy  # of the signal
    double norm  # the size of the signal, to which rounding errors are relative
    Py_ssize_t rank  # no more atoms than this are independent

    Method method
    double lambda1  # lasso: the bound or the penalty; pursuit: the price of an atom
    double max_error  # pursuit only
    Py_ssize_t max_atoms
    Py_ssize_t max_iterations  # block descent only, as is the tolerance
    double tolerance
    Py_ssize_t max_segments  # lasso only, as are the rest
    bint positive
    bint refit
    const double* weights  # of the l1 norm: each is 0, or 1 and above
    const real* vector_weights  # the same, padded
    bint has_free_atoms  # of weight 0


cdef struct Code:
    Py_ssize_t size
    int32_t* atoms
    double* values
