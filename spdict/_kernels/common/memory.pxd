# Scratch memory. An arena frees all that was taken from it at once, so no path can leak.

from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #define ALIGNMENT 16 /* as malloc's, so that no slack hides an overrun */
    #define SHARED_BLOCK 0
    #else
    #define ALIGNMENT 64
    #define SHARED_BLOCK 32768
    #endif

    #ifdef __linux__
    #include <sys/mman.h>
    #define use_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define use_huge_pages(start, size) ((void)0)
    #endif
    """
    const size_t ALIGNMENT
    const size_t SHARED_BLOCK  # small requests are cut from blocks of this size
    void use_huge_pages(void* start, size_t size) nogil

cdef enum:
    PAGE = 4096
    WORTH_HUGE_PAGES = 1 << 22  # NumPy asks for them from this size on. They save page faults.


cdef struct Arena:
    void* newest  # each block starts with a pointer to the one before
    size_t refused  # the size of a request that failed, or 0
    char* spare
    size_t spare_size


cdef inline void* new_block(Arena* arena, size_t size) noexcept nogil:
    cdef void** block = <void**>malloc(ALIGNMENT + size)
    if block == NULL:
        arena.refused = max(size, <size_t>1)
        return NULL
    if size >= WORTH_HUGE_PAGES:
        use_huge_pages(<void*>((<uintptr_t>block + PAGE - 1) & ~<uintptr_t>(PAGE - 1)), size - PAGE)
    block[0] = arena.newest
    arena.newest = block
    return <void*>((<uintptr_t>block + ALIGNMENT) & ~<uintptr_t>(ALIGNMENT - 1))


cdef inline void* allocate(Arena* arena, Py_ssize_t count, size_t item_size) noexcept nogil:
    """Return aligned memory, or NULL with `arena.refused` set."""
    cdef size_t size = count * item_size
    if size >= SHARED_BLOCK // 4:
        return new_block(arena, size)
    size = (size | (ALIGNMENT - 1)) + 1
    if size > arena.spare_size:
        arena.spare = <char*>new_block(arena, SHARED_BLOCK)
        arena.spare_size = 0 if arena.spare == NULL else SHARED_BLOCK
        if arena.spare == NULL:
            return NULL
    arena.spare += size
    arena.spare_size -= size
    return arena.spare - size


cdef inline void* allocate_zeros(Arena* arena, Py_ssize_t count, size_t item_size) noexcept nogil:
    """Call `allocate`, and fill the memory with zeros."""
    cdef void* memory = allocate(arena, count, item_size)
    if memory != NULL:
        memset(memory, 0, count * item_size)
    return memory


cdef inline void release(Arena* arena) noexcept nogil:
    cdef void* block
    while arena.newest != NULL:
        block = arena.newest
        arena.newest = (<void**>block)[0]
        free(block)
    arena.spare_size = 0
