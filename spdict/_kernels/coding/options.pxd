# The options of each solver, and the request that tells the signal loop which solver to run.
# This file does not depend on the precision, so that spdict.cython_api can use it too.

from libc.stdint cimport int64_t

from coding_constants cimport LassoMode, Rule


# In these four, the limits refer to the scaled atoms and to the current scaled signal or group.
cdef struct LassoOptions:
    LassoMode mode
    double lambda1  # the penalty or the bound
    Py_ssize_t max_atoms
    int64_t max_segments
    bint positive
    bint refit


cdef struct PursuitOptions:
    Rule rule
    Py_ssize_t max_atoms
    double max_error
    double lambda1  # the price of an atom
    bint positive


cdef struct JointPursuitOptions:
    Py_ssize_t max_atoms
    double max_error


cdef struct RowLassoOptions:
    LassoMode mode  # ERROR_BOUND or PENALTY
    double lambda1
    Py_ssize_t max_iterations
    double tolerance


cdef enum Solver:
    LASSO
    PURSUIT
    JOINT_PURSUIT
    ROW_LASSO


cdef struct PerSignal:
    const double* values  # one value per signal or per group, or NULL
    double common  # the value for all of them, if `values` is NULL


cdef struct Grid:
    const double* lambdas  # strictly decreasing penalties, in the caller's units
    Py_ssize_t size  # 0 if there is no grid


cdef struct Request:
    Solver solver
    const int64_t* groups  # the first column of each group, then the end; NULL for single signals
    # The limits in the caller's units. The signal loop scales them for the solver.
    PerSignal lambda1
    PerSignal max_error
    PerSignal max_atoms
    Grid grid  # takes the place of lambda1: the lasso then writes one code for each penalty
    # The signal loop reads the other options from the entry that belongs to the solver.
    LassoOptions lasso
    PursuitOptions pursuit
    RowLassoOptions row_lasso


cdef inline double value_at(PerSignal limit, Py_ssize_t index) noexcept nogil:
    return limit.common if limit.values == NULL else limit.values[index]


cdef inline Py_ssize_t codes_per_signal(const Request* request) noexcept nogil:
    return max(request.grid.size, 1)


cdef inline Py_ssize_t first_column(const Request* request, Py_ssize_t index) noexcept nogil:
    """Return the column at which the signal or the group with this index starts."""
    return index if request.groups == NULL else request.groups[index]
