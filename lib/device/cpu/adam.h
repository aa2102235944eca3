/* The arithmetic of AdamW, shared by the CPU device and the host optimizer. */
#ifndef ZF_DEVICE_CPU_ADAM_H
#define ZF_DEVICE_CPU_ADAM_H

#include "device/cpu/vector.h"
#include "graph/ops.h"

typedef struct {
    float *master, *first_moments, *second_moments;
    int64_t length;
} adam_column;

/* a b + c, fused wherever the processor can. Left to itself, a compiler fuses differently in each
 * loop, so that a column's bits would depend on which loop took it. */
VEC_INLINE vec adam_fuse(vec a, vec b, vec c) {
#if defined(__AVX512F__)
    return (vec)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c);
#elif defined(__AVX2__) && defined(__FMA__)
    return (vec)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)c);
#elif defined(__FMA__) || defined(__ARM_FEATURE_FMA)
    for (int lane = 0; lane < LANES; lane++)
        c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    return c;
#else
    return a * b + c;
#endif
}

/* Updates the lanes at `i` as zf_adam_constants describes, and returns their new weights. */
VEC_INLINE vec adam_update(const zf_adam_constants *adam, adam_column column, int64_t i, vec g,
                           vec q) {
    int64_t n = column.length;
    vec m = vec_load(column.first_moments, ZF_FP32, i, n);
    vec v = vec_load(column.second_moments, ZF_FP32, i, n);
    m = adam_fuse(vec_splat(adam->beta1), m, adam->gain1 * g);
    v = adam_fuse(vec_splat(adam->beta2), v, adam->gain2 * q);
    vec change = -adam->step * m / (vec_sqrt(v * adam->correction2) + adam->epsilon);
    vec w = adam_fuse(vec_splat(adam->keep), vec_load(column.master, ZF_FP32, i, n), change);
    vec_store(column.first_moments, ZF_FP32, i, n, m);
    vec_store(column.second_moments, ZF_FP32, i, n, v);
    vec_store(column.master, ZF_FP32, i, n, w);
    return w;
}

#endif
