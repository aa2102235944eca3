/* The host optimizer's kernel: one fused pass over the cold columns of a piece. */
#ifndef ZF_OPTIM_HOST_PASS_H
#define ZF_OPTIM_HOST_PASS_H

#include "device/cpu/isa.h"
#include "device/pool.h"
#include "graph/ops.h"

/* What a pass does. The window's gradient is the sum of the two sources that are present. */
typedef struct {
    bool has_accumulated; /* the accumulator holds the window's earlier steps */
    bool has_landed;      /* the landing buffer holds its latest, still to be clipped */
    float clip;
    bool ends_window; /* update, and write the new weights over the landing buffer */
    bool only_rounds; /* the same without the update */
    int64_t steps;    /* in the window */
    zf_adam_constants adam;
} zf_host_duty;

typedef struct {
    zf_host_duty duty;
    zf_dtype type;
    int64_t columns, length;

    /* By cold slot. */
    const int32_t *column_of;
    void *landing;
    float *accumulator;

    /* By column. */
    const float *energy; /* the window's clipped squared norms, summed */
    float *master, *first_moments, *second_moments;
} zf_host_pass;

typedef zf_work zf_host_kernel(const zf_host_pass *pass);
zf_host_kernel ZF_SIMD_ALL(zf_host_work);

#endif
