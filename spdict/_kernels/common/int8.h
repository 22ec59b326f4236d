/* Exact products of vectors of 8-bit integers in [-127, 127]. Every path gives the same numbers.

   A panel holds PANEL atoms. For each group of four entries, it has those entries of the first
   atom, then those of the second, and so on. Its entries are stored plus 128, because the VNNI
   instruction multiplies an unsigned byte by a signed one. */
#ifndef SPDICT_INT8_H
#define SPDICT_INT8_H

#include <stddef.h>
#include <string.h>

#include "simd.h"

#define PANEL 64
#define GROUP_BYTES (4 * PANEL)
#define UNROLLED _Pragma("GCC unroll 8")

typedef struct {
    const uint8_t *panel;
    const int8_t *vectors; /* each has 4 * groups entries */
    const int32_t *sums;   /* of the entries of each vector */
    ptrdiff_t groups;
    real *out; /* PANEL products for each vector */
} Int8Products;

PRIMITIVE int32_t group_of(const Int8Products *job, ptrdiff_t vector, ptrdiff_t group) {
    int32_t entries;
    memcpy(&entries, job->vectors + 4 * (vector * job->groups + group), 4);
    return entries;
}

/* The plain path. `add_products` adds the product of four pairs of bytes to each lane. */
#ifdef __AVX2__
#define INTEGER_LANES 8
#else
#define INTEGER_LANES 4
#endif
typedef int32_t ints __attribute__((vector_size(4 * INTEGER_LANES)));
typedef int8_t bytes __attribute__((vector_size(4 * INTEGER_LANES)));

#ifdef __AVX2__
PRIMITIVE ints add_products(ints sums, ints a, ints b) {
    __m256i magnitudes = _mm256_abs_epi8((__m256i)a);
    __m256i pairs = _mm256_maddubs_epi16(magnitudes, _mm256_sign_epi8((__m256i)b, (__m256i)a));
    return sums + (ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#else
typedef int16_t shorts __attribute__((vector_size(16)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(16)));
typedef uint32_t unsigned_ints __attribute__((vector_size(16)));

PRIMITIVE shorts low_bytes(ints a) { return (shorts)((unsigned_shorts)a << 8) >> 8; }
PRIMITIVE ints add_products(ints sums, ints a, ints b) {
    ints pairs = (ints)(low_bytes(a) * low_bytes(b) + ((shorts)a >> 8) * ((shorts)b >> 8));
    return sums + ((ints)((unsigned_ints)pairs << 16) >> 16) + (pairs >> 16);
}
#endif

/* In both tiles, `count` is a constant at each call, so the sums stay in registers. */
PRIMITIVE void plain_tile(const Int8Products *job, ptrdiff_t first, int count) {
    for (int atom = 0; atom < PANEL; atom += 2 * INTEGER_LANES) {
        ints sums[4][2] = {{{0}}}, atoms[2];
        for (ptrdiff_t group = 0; group < job->groups; group++) {
            const uint8_t *entries = job->panel + group * GROUP_BYTES + 4 * atom;
            UNROLLED for (int a = 0; a < 2; a++)
                atoms[a] = (ints)(((const bytes *)entries)[a] ^ (int8_t)-128);
            UNROLLED for (int v = 0; v < count; v++) {
                ints vector = group_of(job, first + v, group) + (ints){0};
                UNROLLED for (int a = 0; a < 2; a++)
                    sums[v][a] = add_products(sums[v][a], atoms[a], vector);
            }
        }
        UNROLLED for (int v = 0; v < count; v++)
            UNROLLED for (int a = 0; a < 2; a++)
                UNROLLED for (int i = 0; i < INTEGER_LANES; i++)
                    job->out[(first + v) * PANEL + atom + a * INTEGER_LANES + i] = sums[v][a][i];
    }
}

static void plain_products(const Int8Products *job, ptrdiff_t count) {
    ptrdiff_t done = 0;
    for (; count - done >= 4; done += 4) plain_tile(job, done, 4);
    for (; done < count; done++) plain_tile(job, done, 1);
}

#if VECTOR_BYTES == 64
#define WITH_VNNI __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,avx512vnni")))
#define has_vnni() __builtin_cpu_supports("avx512vnni")

WITH_VNNI PRIMITIVE void vnni_tile(const Int8Products *job, ptrdiff_t first, int count) {
    __m512i sums[6][4], atoms[4];
    /* Each of the first four tiles fetches a quarter of the next panel. */
    uintptr_t next = (uintptr_t)job->panel + job->groups * (GROUP_BYTES + first / 6 % 4 * 64);
    UNROLLED for (int v = 0; v < count; v++)
        UNROLLED for (int a = 0; a < 4; a++)
            sums[v][a] = _mm512_set1_epi32(-128 * job->sums[first + v]);
    for (ptrdiff_t group = 0; group < job->groups; group++) {
        __builtin_prefetch((const void *)(next + 64 * group), 0, 2);
        UNROLLED for (int a = 0; a < 4; a++)
            atoms[a] = _mm512_loadu_si512(job->panel + group * GROUP_BYTES + 64 * a);
        UNROLLED for (int v = 0; v < count; v++) {
            __m512i vector = _mm512_set1_epi32(group_of(job, first + v, group));
            /* With the intrinsic function, GCC copies each sum to another register and back. */
            UNROLLED for (int a = 0; a < 4; a++)
                __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[v][a]) : "v"(atoms[a]), "v"(vector));
        }
    }
    UNROLLED for (int v = 0; v < count; v++)
        UNROLLED for (int a = 0; a < 4; a++) {
            real *out = job->out + (first + v) * PANEL + 16 * a;
#ifdef SPDICT_FLOAT32
            store(out, _mm512_cvtepi32_ps(sums[v][a]));
#else
            store(out, _mm512_cvtepi32_pd(_mm512_castsi512_si256(sums[v][a])));
            store(out + 8, _mm512_cvtepi32_pd(_mm512_extracti64x4_epi64(sums[v][a], 1)));
#endif
        }
}

WITH_VNNI static void vnni_products(const Int8Products *job, ptrdiff_t count) {
    ptrdiff_t done = 0;
    for (; count - done >= 6; done += 6) vnni_tile(job, done, 6);
    for (; count - done >= 2; done += 2) vnni_tile(job, done, 2);
    if (done < count) vnni_tile(job, done, 1);
}
#else
#define has_vnni() 0
#define vnni_products plain_products
#endif

/* Multiply the atoms of a panel by `count` vectors. */
PRIMITIVE void int8_products(const Int8Products *job, ptrdiff_t count) {
    (has_vnni() ? vnni_products : plain_products)(job, count);
}

/* Bit i of the result tells whether a[i] > b[i]. */
PRIMITIVE uint64_t greater_bits(vec a, vec b) {
#if VECTOR_BYTES == 64 && defined(SPDICT_FLOAT32)
    return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
#elif VECTOR_BYTES == 64
    return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
#elif VECTOR_BYTES == 32
    return TYPED(_mm256_movemask)(TYPED(_mm256_cmp)(a, b, _CMP_GT_OQ));
#else
    uint64_t bits = 0;
    for (int i = 0; i < LANES; i++) bits |= (uint64_t)(a[i] > b[i]) << i;
    return bits;
#endif
}

#endif
