/* The arithmetic of AdamW, shared by the CPU device and the host optimizer. */
#ifndef ZF_DEVICE_CPU_ADAM_H
#define ZF_DEVICE_CPU_ADAM_H

#include "device/cpu/vector.h"
#include "graph/ops.h"

typedef struct {
    float *master, *first_moments, *second_moments;
    int64_t length;
} adam_column;

typedef struct {
    vec w, m, v;
} adam_lanes;

/* The update that zf_adam_constants describes. */
VEC_INLINE adam_lanes adam_advance(const zf_adam_constants *adam, adam_lanes old, vec g, vec q) {
    vec m = vec_fma(vec_splat(adam->beta1), old.m, adam->gain1 * g);
    vec v = vec_fma(vec_splat(adam->beta2), old.v, adam->gain2 * q);
    vec change = -adam->step * m / (vec_sqrt(v * adam->correction2) + adam->epsilon);
    return (adam_lanes){vec_fma(vec_splat(adam->keep), old.w, change), m, v};
}

/* The same for the lanes at `i` of fp32 state. Returns their new weights. */
VEC_INLINE vec adam_update(const zf_adam_constants *adam, adam_column column, int64_t i, vec g,
                           vec q) {
    int64_t n = column.length;
    adam_lanes lanes = {vec_load(column.master, ZF_FP32, i, n),
                        vec_load(column.first_moments, ZF_FP32, i, n),
                        vec_load(column.second_moments, ZF_FP32, i, n)};
    lanes = adam_advance(adam, lanes, g, q);
    vec_store(column.first_moments, ZF_FP32, i, n, lanes.m);
    vec_store(column.second_moments, ZF_FP32, i, n, lanes.v);
    vec_store(column.master, ZF_FP32, i, n, lanes.w);
    return lanes.w;
}

#endif
