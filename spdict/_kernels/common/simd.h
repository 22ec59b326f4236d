/* Vector primitives. The compiler flags of a variant fix `real` and the width of `vec`. */
#ifndef SPDICT_SIMD_H
#define SPDICT_SIMD_H

#include <float.h>
#include <stdint.h>

#ifdef SPDICT_FLOAT32
typedef float real;
typedef int32_t real_bits;
#define EPSILON FLT_EPSILON
#define SQRT __builtin_sqrtf
#define TYPED(name) name##_ps
#define NEON(name) name##_f32
#else
typedef double real;
typedef int64_t real_bits;
#define EPSILON DBL_EPSILON
#define SQRT __builtin_sqrt
#define TYPED(name) name##_pd
#define NEON(name) name##_f64
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#include <immintrin.h>
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#include <immintrin.h>
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#include <arm_neon.h>
#else
#define VECTOR_BYTES 16
#endif

#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#define LANES ((int)(VECTOR_BYTES / sizeof(real)))
#define PRIMITIVE static inline __attribute__((always_inline))

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits vec_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

PRIMITIVE vec load(const real *source) { return *(const unaligned_vec *)source; }
PRIMITIVE void store(real *target, vec value) { *(unaligned_vec *)target = value; }
PRIMITIVE void prefetch(const void *source) { __builtin_prefetch(source); }
PRIMITIVE vec splat(real value) { return value - (vec){0}; }
PRIMITIVE vec bits_and(vec a, vec b) { return (vec)((vec_bits)a & (vec_bits)b); }
PRIMITIVE vec bits_xor(vec a, vec b) { return (vec)((vec_bits)a ^ (vec_bits)b); }

/* The root and the division do not wait for each other. */
PRIMITIVE real inverse_sqrt(real a) { return SQRT(a) * (1 / a); }

/* Keeps the compiler from loading a value again for each use. */
PRIMITIVE vec in_register(vec a) {
#ifdef __x86_64__
    __asm__("" : "+v"(a));
#endif
    return a;
}

PRIMITIVE vec lane_numbers(void) {
    static const real numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers);
}

/* The low (half = 0) or the high halves of a and b, interleaved. */
PRIMITIVE vec interleave(vec a, vec b, int half) {
#ifdef __clang__
    vec result;
    for (int i = 0; i < LANES; i++) result[i] = (i % 2 ? b : a)[(half * LANES + i) / 2];
    return result;
#else
    vec_bits sources;
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) sources[i] = i % 2 * LANES + (half * LANES + i) / 2;
    return __builtin_shuffle(a, b, sources);
#endif
}

/* where_greater is `a > b ? yes : no` in each lane, and larger is `a > b ? a : b`.
   Processors disagree on `larger` if b is NaN, and on the sign of the larger of two zeros. */
#if VECTOR_BYTES == 64
PRIMITIVE vec where_greater(vec a, vec b, vec yes, vec no) {
#ifdef SPDICT_FLOAT32
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), no, yes);
#else
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_GT_OQ), no, yes);
#endif
}
PRIMITIVE vec larger(vec a, vec b) { return TYPED(_mm512_max)(a, b); }
#elif VECTOR_BYTES == 32
PRIMITIVE vec where_greater(vec a, vec b, vec yes, vec no) {
    return TYPED(_mm256_blendv)(no, yes, TYPED(_mm256_cmp)(a, b, _CMP_GT_OQ));
}
PRIMITIVE vec larger(vec a, vec b) { return TYPED(_mm256_max)(a, b); }
#else
PRIMITIVE vec where_greater(vec a, vec b, vec yes, vec no) {
    vec_bits mask = (vec_bits)(a > b);
    return (vec)((mask & (vec_bits)yes) | (~mask & (vec_bits)no));
}
#ifdef __aarch64__
PRIMITIVE vec larger(vec a, vec b) { return NEON(vmaxnmq)(a, b); }
#else
PRIMITIVE vec larger(vec a, vec b) { return where_greater(a, b, a, b); }
#endif
#endif

/* Reductions across the lanes. */
#if VECTOR_BYTES == 64
PRIMITIVE real largest_lane(vec a) { return TYPED(_mm512_reduce_max)(a); }
PRIMITIVE real lane_sum(vec a) { return TYPED(_mm512_reduce_add)(a); }
#elif defined(__aarch64__)
PRIMITIVE real largest_lane(vec a) { return NEON(vmaxnmvq)(a); }
PRIMITIVE real lane_sum(vec a) { return NEON(vaddvq)(a); }
#else
PRIMITIVE real largest_lane(vec a) {
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++) a[i] = a[i] > a[i + half] ? a[i] : a[i + half];
    return a[0];
}
PRIMITIVE real lane_sum(vec a) {
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++) a[i] += a[i + half];
    return a[0];
}
#endif

#endif
