"""Patches cut from an image, or added back onto it."""

cimport numpy as cnp

from .arrays cimport data_of, reals
from .simd cimport real

cnp.import_array()


def move_patches(cnp.ndarray image, cnp.ndarray patches, cnp.ndarray tops, cnp.ndarray lefts,
                 Py_ssize_t height, Py_ssize_t width, bint adding):
    cdef real* pixels = reals(image)
    cdef real* entries = reals(patches)
    cdef const cnp.npy_intp* top = <cnp.npy_intp*>data_of(tops, cnp.NPY_INTP)
    cdef const cnp.npy_intp* left = <cnp.npy_intp*>data_of(lefts, cnp.NPY_INTP)
    cdef Py_ssize_t rows = image.shape[0], columns = image.shape[1], channels = image.shape[2]
    cdef Py_ssize_t patch, channel, i, j, count = patches.shape[1]
    cdef real* run
    with nogil:
        for patch in range(count):
            for channel in range(channels):
                for j in range(width):
                    run = pixels + (channel * columns + left[patch] + j) * rows + top[patch]
                    if adding:
                        for i in range(height):
                            run[i] += entries[i]
                    else:
                        for i in range(height):
                            entries[i] = run[i]
                    entries += height
