# How spdict.cython_api, which is built once, reaches the variant of single.pxd that is in use.

from .options cimport Request


cdef struct SingleCalls:
    void* (*create)(Py_ssize_t m, Py_ssize_t p) noexcept nogil
    void (*destroy)(void* handle) noexcept nogil
    int (*set_atoms)(void* handle, const void* atoms, double lambda2, bint with_gram) noexcept nogil
    int (*solve)(
        void* handle, const Request* request, const void* signal, void* code
    ) noexcept nogil
