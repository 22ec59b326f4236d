# How spdict.cython_api, which is built once, reaches the variant of single.pxd that is in use.

cdef struct Request:
    int method
    double lambda1
    double max_error
    Py_ssize_t max_atoms  # negative for no limit
    bint positive


cdef struct SingleCalls:
    void* (*open)(Py_ssize_t m, Py_ssize_t p) noexcept nogil
    void (*close)(void* handle) noexcept nogil
    int (*set_atoms)(void* handle, const void* atoms, double lambda2, bint with_gram) noexcept nogil
    int (*solve)(
        void* handle, const Request* request, const void* signal, void* code
    ) noexcept nogil
