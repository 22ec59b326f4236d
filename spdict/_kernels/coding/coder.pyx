"""The entry points of the coders. interface.py describes them."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t
from libc.string cimport memset

from coding_constants cimport (
    CLASSICAL_OMP, ERROR_BOUND, FORWARD_SELECTION, L1_BOUND, PENALTY, LassoMode, Rule,
)

from ..common.arrays cimport data_of, matrix_of, new_vector, reals, sparse_of
from ..common.memory cimport Arena, allocate_zeros, release
from ..common.scheduler cimport Scheduler, run_once, task_count
from ..common.simd cimport LANES
from .dictionary cimport Dictionary, is_dense
from .interleaving cimport deal_columns
from .kronecker_products cimport multiply_codes
from .lane_pursuit cimport lane_pursuit_applies
from .observed_rows cimport ObservedRows, longest_column
from .options cimport JOINT_PURSUIT, LASSO, PURSUIT, ROW_LASSO, Grid, PerSignal, Request
from .preparation cimport add_squares, prepare, prepare_separable, prepare_sparse
from .primal_dual cimport primal_dual_applies
from .rounds cimport Job, code_in_rounds, cut_chunks
from .single cimport list_single_calls
from .single_calls cimport SingleCalls
from .sparse_errors cimport SIGNALS_PER_TASK, SparseErrors, measure_errors
from .workspace cimport Counts

from spdict._kernels.coding import interface

cnp.import_array()

cdef SingleCalls calls = list_single_calls()
single_calls = PyCapsule_New(&calls, NULL, NULL)


cdef class PreparedDictionary:
    cdef Dictionary dictionary
    cdef Arena arena
    cdef object matrix  # `dictionary` points into it
    cdef bint with_gram

    def __cinit__(
        self, matrix not None, bint is_gram, double lambda2, bint with_gram,
        bint with_rows, bint with_squares, int threads, bint reads_few_rows=False,
    ):
        cdef Scheduler scheduler = Scheduler(threads)
        self.matrix, self.with_gram = matrix, with_gram
        if isinstance(matrix, interface.Factors):
            prepare_separable(&self.dictionary, &self.arena, &scheduler.pool, matrix, lambda2)
            return
        if not isinstance(matrix, cnp.ndarray):
            rows = matrix.transposed()
            self.matrix = matrix, rows
            prepare_sparse(
                &self.dictionary, &self.arena, &scheduler.pool, sparse_of(matrix), sparse_of(rows),
                lambda2, with_gram,
            )
            return
        prepare(
            &self.dictionary, &self.arena, &scheduler.pool, matrix, is_gram, lambda2, with_gram,
            with_rows, reads_few_rows,
        )
        if with_squares:
            add_squares(&self.dictionary, &self.arena, &scheduler.pool)

    def __dealloc__(self):
        release(&self.arena)

    def serves(self, bint with_gram):
        if with_gram:
            return self.with_gram
        return self.dictionary.rows != NULL or not is_dense(&self.dictionary)

    def sparse_errors(self, signals, codes, int threads):
        if self.dictionary.gram == NULL:
            return None
        cdef cnp.ndarray errors = new_vector(codes.width, cnp.NPY_DOUBLE)
        cdef SparseErrors job = SparseErrors(
            &self.dictionary, sparse_of(signals), sparse_of(codes),
            <double*>cnp.PyArray_DATA(errors),
        )
        cdef double atoms = len(codes.values) / (codes.width + 1.0) + 1
        cdef double entries = len(signals.values) / (codes.width + 1.0)
        run_once(threads, measure_errors, &job, task_count(codes.width, SIGNALS_PER_TASK),
                 16 * SIGNALS_PER_TASK * atoms * (atoms + entries))
        return errors


cdef PerSignal per_signal(value) except *:
    if isinstance(value, cnp.ndarray):
        return PerSignal(<double*>data_of(value, cnp.NPY_DOUBLE), 0)
    return PerSignal(NULL, value)


cdef LassoMode known_mode(int mode, bint allows_l1_bound) except *:
    if mode in (ERROR_BOUND, PENALTY) or (allows_l1_bound and mode == L1_BOUND):
        return <LassoMode>mode
    raise ValueError(f"{mode} is not a mode of this solver")


cdef Rule known_rule(int rule) except *:
    if rule in (FORWARD_SELECTION, CLASSICAL_OMP):
        return <Rule>rule
    raise ValueError(f"{rule} is not a rule of a pursuit")


cdef int read_options(Request* request, options) except -1:
    """The request points into the arrays of `options`."""
    if isinstance(options, interface.LassoOptions):
        request.solver = LASSO
        request.lambda1 = per_signal(options.lambda1)
        request.max_atoms = per_signal(options.max_atoms)
        request.lasso.mode = known_mode(options.mode, True)
        request.lasso.max_segments = options.max_segments
        request.lasso.positive = options.positive
        request.lasso.refit = options.refit
        if options.grid is not None:
            request.grid = Grid(<double*>data_of(options.grid, cnp.NPY_DOUBLE), len(options.grid))
    elif isinstance(options, interface.OmpOptions):
        request.solver = PURSUIT
        request.lambda1 = per_signal(options.lambda1)
        request.max_atoms = per_signal(options.max_atoms)
        request.max_error = per_signal(options.max_error)
        request.pursuit.rule = known_rule(options.rule)
        request.pursuit.positive = options.positive
    elif isinstance(options, interface.SompOptions):
        request.solver = JOINT_PURSUIT
        request.groups = <int64_t*>data_of(options.groups, cnp.NPY_INT64)
        request.max_atoms = per_signal(options.max_atoms)
        request.max_error = per_signal(options.max_error)
    elif isinstance(options, interface.RowLassoOptions):
        request.solver = ROW_LASSO
        request.groups = <int64_t*>data_of(options.groups, cnp.NPY_INT64)
        request.lambda1 = per_signal(options.lambda1)
        request.row_lasso.mode = known_mode(options.mode, False)
        request.row_lasso.max_iterations = options.max_iterations
        request.row_lasso.tolerance = options.tolerance
    else:
        raise ValueError(f"{type(options).__name__} is not a set of options for a solver")
    return 0


def deal(codes, Py_ssize_t count, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    return deal_columns(codes, count, &scheduler.pool)


def kronecker_product(cnp.ndarray out not None, factors, codes, int threads):
    cdef Scheduler scheduler = Scheduler(threads)
    multiply_codes(factors, sparse_of(codes), reals(out), &scheduler.pool)


def encode(
    inputs, PreparedDictionary prepared not None, bint with_gram, options, int threads,
    cnp.ndarray dense, cnp.ndarray factors, bint tracing,
):
    cdef Job job
    cdef Scheduler scheduler = Scheduler(threads)
    cdef Counts counts, total = Counts(0, 0, 0)
    cdef int i
    memset(&job, 0, sizeof(Job))
    read_options(&job.request, options)
    job.dictionary = prepared.dictionary
    if not with_gram:
        job.dictionary.gram = NULL
    if isinstance(signals := inputs.signals, cnp.ndarray):
        job.signals.values = matrix_of(signals)
    else:
        job.signals.non_zeros = sparse_of(signals)
        job.signals.values.rows, job.signals.values.columns = signals.height, signals.width
    if inputs.mask is None or isinstance(inputs.mask, cnp.ndarray):
        job.signals.mask = matrix_of(inputs.mask)
    else:
        job.signals.values.rows = longest_column(&job.signals.non_zeros)
        job.observed_rows = <ObservedRows*>allocate_zeros(
            &scheduler.pool.arena, threads, sizeof(ObservedRows)
        )
    job.signals.correlations = matrix_of(inputs.correlations)
    job.signals.weights = matrix_of(inputs.weights)
    job.signals.start = matrix_of(inputs.start)
    job.column_offset, job.tracing, job.dense = inputs.first_column, tracing, reals(dense)
    job.factors, job.factor_size = reals(factors), 0 if factors is None else factors.shape[0]
    job.tries_primal_dual = (
        job.request.solver == LASSO and job.signals.weights.data == NULL and factors is None
        and not (tracing or job.request.lasso.refit or job.request.grid.size)
        and primal_dual_applies(&job.dictionary, job.signals.values.rows, job.request.lasso.mode)
        and options.follows_whole_path
    )
    job.tries_lane_pursuit = (
        job.request.solver == PURSUIT and not tracing and 2 * job.signals.values.columns >= LANES
        and lane_pursuit_applies(&job.dictionary, &job.request)
    )
    count = job.signals.values.columns if job.request.groups == NULL else len(options.groups) - 1
    cut_chunks(&job, &scheduler.pool, count)
    codes = code_in_rounds(&job, &scheduler.pool)
    for i in range(scheduler.pool.size):
        counts = job.solvers[i].space.counts
        total.repairs += counts.repairs
        total.fallbacks += counts.fallbacks
        total.unconverged += counts.unconverged
    points = job.solvers.space.output.points
    return codes, (total.repairs, total.fallbacks, total.unconverged, points)
