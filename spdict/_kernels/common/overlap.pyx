"""Patches cut from an array of any number of dimensions, or added back onto it."""

cimport numpy as cnp

from .arrays cimport data_of, reals
from .simd cimport real

cnp.import_array()


def move_patches(cnp.ndarray image, cnp.ndarray patches, cnp.ndarray corners, cnp.ndarray runs,
                 Py_ssize_t length, bint adding):
    cdef real* pixels = reals(image)
    cdef real* entries = reals(patches)
    cdef const cnp.npy_intp* corner = <cnp.npy_intp*>data_of(corners, cnp.NPY_INTP)
    cdef const cnp.npy_intp* offset = <cnp.npy_intp*>data_of(runs, cnp.NPY_INTP)
    cdef Py_ssize_t patch, i, j, count = corners.shape[0], run_count = runs.shape[0]
    cdef real* run
    with nogil:
        for patch in range(count):
            for j in range(run_count):
                run = pixels + corner[patch] + offset[j]
                if adding:
                    for i in range(length):
                        run[i] += entries[i]
                else:
                    for i in range(length):
                        entries[i] = run[i]
                entries += length
