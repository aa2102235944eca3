/* The host's Adam kernel: one sweep over a piece's cold columns does all there is to do. */
#ifndef ZF_OPTIM_HOST_ADAM_H
#define ZF_OPTIM_HOST_ADAM_H

#include "device/cpu/isa.h"
#include "device/pool.h"
#include "graph/ops.h"

/* The window's gradient is the sum of the two sources that are present. */
typedef struct {
    bool has_accumulated; /* the accumulator holds the window's earlier steps */
    bool has_staged;      /* the staging buffer holds its latest, still to be clipped */
    float clip;
    bool ends_window; /* update, and put the new weights in `staging`; else accumulate */
    bool only_rounds; /* write the weights without an update */
    int64_t steps;    /* in the window */
    zf_adam_constants adam;
} zf_host_task;

typedef struct {
    zf_host_task task;
    zf_dtype type;
    int64_t columns, length; /* the cold ones, and the elements of each */

    /* By position among the cold columns. */
    const int32_t *column_of; /* [columns] */
    void *staging;            /* [columns][length] */
    float *accumulator;       /* [columns][length] */

    /* By column, hot ones included. */
    const float *squared_norms;                     /* of the window's clipped gradients, summed */
    float *master, *first_moments, *second_moments; /* [column - first_column][length] */
    int64_t first_column;
} zf_host_adam_op;

typedef zf_work zf_host_adam_kernel(const zf_host_adam_op *op);
zf_host_adam_kernel ZF_SIMD_ALL(zf_host_adam);

#endif
