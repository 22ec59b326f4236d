/* The two operations between an atom and the patch of a buffer that lies under it.

   Each row of the atom is padded with zeros to whole vectors, and `offsets` locates each of those
   vectors in the buffer. Short rows use narrow vectors, which cross fewer cache lines. A small atom
   has one vector per row and a buffer with a fixed stride, so its offsets are constants. */
#ifndef SPDICT_PATCHES_H
#define SPDICT_PATCHES_H

#include "simd.h"

#define NARROW_BYTES (VECTOR_BYTES == 64 ? 32 : VECTOR_BYTES)
#define NARROW_LANES ((int)(NARROW_BYTES / sizeof(real)))
#define SMALL_ROWS 16
#define SMALL_STRIDE (sizeof(real) == 4 ? 80 : 72) /* an odd number of cache lines */

typedef real narrow_vec __attribute__((vector_size(NARROW_BYTES), aligned(sizeof(real))));

typedef struct {
    const int32_t *offsets; /* NULL for a small atom */
    int vectors;
    int lanes;
} PatchLayout;

PRIMITIVE real narrow_sum(narrow_vec a) {
#if VECTOR_BYTES < 32
    return lane_sum(a);
#elif defined(SPDICT_FLOAT32)
    __m128 half = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
#else
    __m128d half = _mm256_castpd256_pd128(a) + _mm256_extractf128_pd(a, 1);
    return half[0] + half[1];
#endif
}

#define AT(type, address) (*(type *)(address))
#define PATCH_OPERATIONS(name, type, lanes, sum)                                                   \
    PRIMITIVE real name##_dot(PatchLayout layout, const real *atom, const real *patch) {           \
        type sums[2] = {{0}, {0}};                                                                 \
        int j = 0;                                                                                 \
        if (!layout.offsets) {                                                                     \
            _Pragma("GCC unroll 16") for (j = 0; j < SMALL_ROWS; j++) {                            \
                sums[j % 2] += AT(type, atom + j * lanes) * AT(type, patch + j * SMALL_STRIDE);    \
                if (j + 1 == layout.vectors) break;                                                \
            }                                                                                      \
            return sum(sums[0] + sums[1]);                                                         \
        }                                                                                          \
        for (; j + 1 < layout.vectors; j += 2, atom += 2 * lanes) {                                \
            sums[0] += AT(type, atom) * AT(type, patch + layout.offsets[j]);                       \
            sums[1] += AT(type, atom + lanes) * AT(type, patch + layout.offsets[j + 1]);           \
        }                                                                                          \
        if (j < layout.vectors) sums[0] += AT(type, atom) * AT(type, patch + layout.offsets[j]);   \
        return sum(sums[0] + sums[1]);                                                             \
    }                                                                                              \
    PRIMITIVE void name##_add(                                                                     \
        PatchLayout layout, const real *atom, real *patch, const real *mask, real weight           \
    ) {                                                                                            \
        if (!layout.offsets) {                                                                     \
            _Pragma("GCC unroll 16") for (int j = 0; j < SMALL_ROWS; j++) {                        \
                type term = AT(type, atom + j * lanes);                                            \
                if (mask) term *= AT(type, mask + j * SMALL_STRIDE);                               \
                AT(type, patch + j * SMALL_STRIDE) += weight * term;                               \
                if (j + 1 == layout.vectors) return;                                               \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        _Pragma("GCC unroll 2") for (int j = 0; j < layout.vectors; j++, atom += lanes) {          \
            type term = AT(type, atom);                                                            \
            if (mask) term *= AT(type, mask + layout.offsets[j]);                                  \
            AT(type, patch + layout.offsets[j]) += weight * term;                                  \
        }                                                                                          \
    }

PATCH_OPERATIONS(narrow, narrow_vec, NARROW_LANES, narrow_sum)
PATCH_OPERATIONS(wide, unaligned_vec, LANES, lane_sum)

/* Returns atom . patch */
PRIMITIVE real patch_dot(PatchLayout layout, const real *atom, const real *patch) {
    if (LANES == NARROW_LANES || layout.lanes == NARROW_LANES) return narrow_dot(layout, atom, patch);
    return wide_dot(layout, atom, patch);
}

/* patch += weight * mask * atom, where `mask` may be NULL. */
PRIMITIVE void patch_add(
    PatchLayout layout, const real *atom, real *patch, const real *mask, real weight
) {
    if (LANES == NARROW_LANES || layout.lanes == NARROW_LANES) {
        if (mask) narrow_add(layout, atom, patch, mask, weight);
        else narrow_add(layout, atom, patch, 0, weight);
    } else {
        if (mask) wide_add(layout, atom, patch, mask, weight);
        else wide_add(layout, atom, patch, 0, weight);
    }
}

#endif
