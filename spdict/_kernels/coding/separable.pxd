# A separable dictionary, D = kron(D1, ..., DN), of which only the factors are stored.
#
# Its transpose, its entries squared and its Gram matrix are Kronecker products too. The columns of
# the factors are scaled to norms near 1. A ridge can ask for a scale that is not a product of such
# scales, so an atom may also have a correction: scale = factor_scale * correction.
#
# Caiafa and Cichocki, "Computing sparse representations of multidimensional signals using Kronecker
# bases", Neural Computation, 2013.

from libc.stdint cimport int32_t

from ..common.memory cimport Arena, allocate
from ..common.simd cimport real, whole_vectors
from .kronecker cimport (
    Kronecker, KroneckerScratch, combine_columns, init_kronecker_scratch, multiply_vector,
)

cdef enum Form:
    ATOMS
    TRANSPOSED
    SQUARES  # of the transposed atoms
    GRAM  # it is missing if the Gram matrix of some factor would be too large
    FORM_COUNT


cdef struct Separable:
    Kronecker forms[4]
    const double* factor_scales  # for each atom, the product of the scales of its columns
    real* corrections  # NULL if all are 1
    Py_ssize_t most_gram_terms  # a longer sum of Gram columns is faster as D.T @ (D @ weights)


cdef struct SeparableScratch:
    KroneckerScratch products
    real* signal
    real* weights  # the input of `combine_gram_columns`


cdef inline void init_separable_scratch(
    SeparableScratch* scratch, const Separable* s, Arena* arena
) noexcept nogil:
    init_kronecker_scratch(&scratch.products, s.forms, FORM_COUNT, arena)
    scratch.signal = <real*>allocate(arena, s.forms[<int>ATOMS].height, sizeof(real))
    scratch.weights = <real*>allocate(arena, s.forms[<int>ATOMS].width, sizeof(real))


cdef inline void correct_and_pad(const Separable* s, real* values) noexcept nogil:
    cdef Py_ssize_t j, p = s.forms[<int>ATOMS].width
    for j in range(0 if s.corrections == NULL else p):
        values[j] *= s.corrections[j]
    for j in range(p, whole_vectors(p)):
        values[j] = 0


cdef inline void correlate_separable(
    const Separable* s, const real* signal, SeparableScratch* scratch, real* out
) noexcept nogil:
    """out = D.T @ signal"""
    multiply_vector(&s.forms[<int>TRANSPOSED], signal, &scratch.products, out)
    correct_and_pad(s, out)


cdef inline void separable_energies(
    const Separable* s, const real* observed, SeparableScratch* scratch, real* out
) noexcept nogil:
    """Write the energy of each atom on the observed entries."""
    multiply_vector(&s.forms[<int>SQUARES], observed, &scratch.products, out)
    correct_and_pad(s, out)
    correct_and_pad(s, out)  # an energy has the square of the scale


cdef inline void combine_gram_columns(
    const Separable* s, const real* observed, const int32_t* atoms, Py_ssize_t count,
    SeparableScratch* scratch, real* out,
) noexcept nogil:
    """out = G[:, atoms] @ scratch.weights, where G is the Gram matrix of the observed rows."""
    cdef Py_ssize_t i
    for i in range(0 if s.corrections == NULL else count):
        scratch.weights[i] *= s.corrections[atoms[i]]
    if observed == NULL and count <= s.most_gram_terms:
        combine_columns(&s.forms[<int>GRAM], atoms, scratch.weights, count, &scratch.products, out)
        correct_and_pad(s, out)
        return
    combine_columns(
        &s.forms[<int>ATOMS], atoms, scratch.weights, count, &scratch.products, scratch.signal
    )
    for i in range(0 if observed == NULL else s.forms[<int>ATOMS].height):
        scratch.signal[i] *= observed[i]
    correlate_separable(s, scratch.signal, scratch, out)
