# The lasso of one signal at each penalty of a decreasing grid, in one pass of LARS.
#
# For a fixed support and fixed signs, the optimality conditions are linear in the code and in
# lambda. So if two such codes pass their check, so does each code on the line between them. Of the
# penalties on one segment of the path, only the first and the last need a check.

from libc.stdint cimport int32_t

from ..common.scheduler cimport NO_MEMORY, OK, Status
from ..common.simd cimport real
from .lars cimport start_path
from .lasso cimport Lasso, follow_path
from .options cimport Grid
from .output cimport Output, emit, reserve
from .workspace cimport scaled_penalty


cdef inline double penalty_at(const Lasso* lasso, Grid grid, Py_ssize_t index) noexcept nogil:
    return scaled_penalty(lasso.space, grid.lambdas[index], lasso.space.output.signal_scale)


cdef inline Status emit_solution(Lasso* lasso, double penalty) noexcept nogil:
    lasso.options.lambda1 = penalty
    cdef Py_ssize_t repairs = lasso.space.counts.repairs
    cdef Status status = follow_path(lasso)
    lasso.follows_repair = lasso.space.counts.repairs > repairs
    return emit(&lasso.space.output, &lasso.space.code) if status == OK else status


cdef inline bint last_two_have_same_signs(const Output* output) noexcept nogil:
    cdef Py_ssize_t i, size = output.sizes[-1], end = output.entries.size
    cdef const int32_t* rows = output.entries.rows
    cdef const real* values = output.entries.values
    cdef bint are_same = output.sizes[-2] == size
    for i in range(end - size, end if are_same else 0):
        are_same &= (rows[i] == rows[i - size]) & ((values[i] > 0) == (values[i - size] > 0))
    return are_same


cdef inline Status interpolate(
    Output* output, const double* lambdas, Py_ssize_t steps
) noexcept nogil:
    """The last two codes belong to lambdas[0] and lambdas[steps]. Insert those between them."""
    cdef Py_ssize_t i, step, size = output.sizes[-1]
    cdef double fraction, span = lambdas[0] - lambdas[steps]
    if not reserve(output, (steps - 1) * size):
        return NO_MEMORY
    cdef int32_t* rows = output.entries.rows + output.entries.size - 2 * size
    cdef real* values = output.entries.values + output.entries.size - 2 * size
    for step in range(steps, 0, -1):  # the second code is overwritten last
        fraction = (lambdas[0] - lambdas[step]) / span
        for i in range(size):
            rows[step * size + i] = rows[i]
            values[step * size + i] = (1 - fraction) * values[i] + fraction * values[size + i]
        output.sizes[step - 2] = size
    output.sizes += steps - 1
    output.entries.size += (steps - 1) * size
    return OK


cdef inline Status solve_on_grid(Lasso* lasso, Grid grid) noexcept nogil:
    """Write one sparse code for each penalty."""
    cdef Output* output = &lasso.space.output
    cdef Py_ssize_t last, done = 0
    cdef double lam
    cdef Status status = OK
    start_path(&lasso.lars)
    lasso.follows_repair = False
    while status == OK and done < grid.size:
        status = emit_solution(lasso, penalty_at(lasso, grid, done))
        lam, last = lasso.lars.lam, done
        while last + 1 < grid.size and lasso.lars.event_lambda <= penalty_at(lasso, grid, last + 1):
            last += 1
        if status == OK and last > done + 1:
            status = emit_solution(lasso, penalty_at(lasso, grid, last))
            if status == OK and last_two_have_same_signs(output):
                status = interpolate(output, grid.lambdas + done, last - done)
                done = last
            elif status == OK:  # take the last code back, and go on with the next penalty
                output.sizes -= 1
                output.entries.size -= output.sizes[0]
                lasso.lars.lam = lam
        done += 1
    return status
