cdef void prepare_helper(int* version) noexcept nogil
