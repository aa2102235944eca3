/* The host's Adam kernel: one sweep over a piece's cold columns does all there is to do. */
#ifndef ZF_OPTIM_HOST_ADAM_H
#define ZF_OPTIM_HOST_ADAM_H

#include "device/cpu/isa.h"
#include "device/pool.h"
#include "graph/ops.h"
#include "optim/column_state.h"

/* The window's gradient is the sum of the two sources that are present. */
typedef struct {
    bool has_accumulated; /* the accumulator holds the window's earlier steps */
    bool has_staged;      /* the staging buffer holds its latest, still to be clipped */
    float clip;
    bool ends_window; /* update, and write the new weights; else accumulate */
    bool only_rounds; /* write the weights without an update. It reads the master alone, unless */
    bool drops_look_ahead; /* ... it first makes the master the true weights, at the run's end */
    int64_t steps;         /* in the window */
    zf_adam_constants adam;
    float look_ahead; /* the new one, as a column's header has it */
    uint64_t dither_key;
} zf_host_task;

typedef struct {
    zf_host_task task;
    zf_dtype type;
    bool is_compact;         /* see base/compact.h. `type` is then bf16 or fp16 */
    int64_t columns, length; /* the cold ones, and the elements of each */
    int64_t first_place;     /* of column 0, for zf_dither_of */

    /* By position among the cold columns. Where a compact column's scale is 0, its bytes are not
     * read. A window's first step may give one buffer as both, and then nothing is copied. */
    const int32_t *column_of;   /* [columns] */
    void *staging;              /* [columns][length], of `type` or e4m3 */
    void *accumulator;          /* [columns][length], fp32 or e4m3 */
    const float *staged_scales; /* [columns], if compact */
    float *accumulated_scales;  /* likewise */
    void *weights; /* [columns][length]: the new ones. It may be NULL, and in fp32 `staging` */

    /* By column, hot ones included. */
    const float *squared_norms; /* of the window's clipped gradients, summed */
    const bool *turns_hot;      /* so that it gets no new look-ahead. NULL if none does */
    zf_column_header *headers;  /* in fp32 it may be NULL, for no look-ahead */
    zf_state_rows state;        /* [column - first_column][length] */
    void *new_master; /* like state.master. If given, compact 16 bits go here and the old stay */
    int64_t first_column;
} zf_host_adam_op;

typedef zf_work zf_host_adam_kernel(const zf_host_adam_op *op);
zf_host_adam_kernel ZF_SIMD_ALL(zf_host_adam);

/* The rest is for the kernels. zf_host_adam hands compact state to this one. */
zf_host_adam_kernel ZF_SIMD_ALL(zf_compact_adam);

/* An element's sum of squared gradients is not kept. It is taken as ratio G^2 + spread, for its
 * summed gradient G, so that the column's total is the squared norm that the device measured. */
typedef struct {
    float ratio, spread;
} zf_square_estimate;

/* `sum` is the column's sum of G^2. */
static inline zf_square_estimate zf_estimate_squares(const zf_host_adam_op *op, int64_t column,
                                                     double sum) {
    const float largest_ratio = 16; /* keeps a window whose gradients cancel from overshooting */
    if (op->task.steps == 1)
        return (zf_square_estimate){1, 0};
    double total = op->squared_norms[column];
    if (total < largest_ratio * sum)
        return (zf_square_estimate){(float)(total / sum), 0};
    return (zf_square_estimate){largest_ratio,
                                (float)((total - largest_ratio * sum) / (double)op->length)};
}

static inline float zf_new_look_ahead(const zf_host_adam_op *op, int64_t column) {
    return !op->headers || (op->turns_hot && op->turns_hot[column]) ? 0 : op->task.look_ahead;
}

#endif
