/* The two operations between an atom and the patch of a buffer that lies under it.

   Each row of the atom is padded with zeros to whole vectors, and `offsets` locates each of those
   vectors in the buffer. Short rows use vectors of half the width, which cross fewer cache lines. */
#ifndef SPDICT_PATCHES_H
#define SPDICT_PATCHES_H

#include "simd.h"

#define NARROW_BYTES (VECTOR_BYTES == 64 ? 32 : VECTOR_BYTES)
#define NARROW_LANES ((int)(NARROW_BYTES / sizeof(real)))
typedef real narrow_vec __attribute__((vector_size(NARROW_BYTES), aligned(sizeof(real))));

typedef struct {
    const int32_t *offsets;
    int vectors;
    int lanes;
} PatchLayout;

/* Half of the lanes are zero, so the compiler's reduction takes one step more than it needs. */
PRIMITIVE real narrow_sum(narrow_vec a) {
#if VECTOR_BYTES < 64
    return lane_sum(a);
#elif defined(SPDICT_FLOAT32)
    return lane_sum(_mm512_insertf32x8(splat(0), a, 0));
#else
    return lane_sum(_mm512_insertf64x4(splat(0), a, 0));
#endif
}

#define AT(type, address) (*(type *)(address))
#define PATCH_OPERATIONS(name, type, lanes, sum)                                                   \
    PRIMITIVE real name##_dot(PatchLayout layout, const real *atom, const real *patch) {           \
        type even = {0}, odd = {0};                                                                \
        int j = 0;                                                                                 \
        for (; j + 1 < layout.vectors; j += 2, atom += 2 * lanes) {                                \
            even += AT(type, atom) * AT(type, patch + layout.offsets[j]);                          \
            odd += AT(type, atom + lanes) * AT(type, patch + layout.offsets[j + 1]);               \
        }                                                                                          \
        if (j < layout.vectors) even += AT(type, atom) * AT(type, patch + layout.offsets[j]);      \
        return sum(even + odd);                                                                    \
    }                                                                                              \
    PRIMITIVE void name##_add(                                                                     \
        PatchLayout layout, const real *atom, real *patch, const real *mask, real weight           \
    ) {                                                                                            \
        _Pragma("GCC unroll 2") for (int j = 0; j < layout.vectors; j++, atom += lanes) {          \
            type term = AT(type, atom);                                                            \
            if (mask) term *= AT(type, mask + layout.offsets[j]);                                  \
            AT(type, patch + layout.offsets[j]) += weight * term;                                  \
        }                                                                                          \
    }

PATCH_OPERATIONS(wide, unaligned_vec, LANES, lane_sum)
PATCH_OPERATIONS(narrow, narrow_vec, NARROW_LANES, narrow_sum)

/* Returns atom . patch */
PRIMITIVE real patch_dot(PatchLayout layout, const real *atom, const real *patch) {
    return layout.lanes == LANES ? wide_dot(layout, atom, patch) : narrow_dot(layout, atom, patch);
}

/* patch += weight * mask * atom, where `mask` may be NULL. */
PRIMITIVE void patch_add(
    PatchLayout layout, const real *atom, real *patch, const real *mask, real weight
) {
    if (layout.lanes == LANES) {
        if (mask) wide_add(layout, atom, patch, mask, weight);
        else wide_add(layout, atom, patch, 0, weight);
    } else {
        if (mask) narrow_add(layout, atom, patch, mask, weight);
        else narrow_add(layout, atom, patch, 0, weight);
    }
}

#endif
