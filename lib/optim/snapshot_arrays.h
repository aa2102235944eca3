/* Which arrays a job's snapshot has, and their types. */
#ifndef ZF_OPTIM_SNAPSHOT_ARRAYS_H
#define ZF_OPTIM_SNAPSHOT_ARRAYS_H

#include "layout/layout.h"
#include "model/safetensors.h"

/* They are restored in this order. zf-checkpoint(5) says what each holds. */
typedef enum {
    ZF_SIDES_ARRAY,
    ZF_MASTER_ARRAY,
    ZF_REMAINDERS_ARRAY,
    ZF_FIRST_MOMENTS_ARRAY,
    ZF_SECOND_MOMENTS_ARRAY,
    ZF_HEADERS_ARRAY,
    ZF_HOT_MASTER_ARRAY,
    ZF_HOT_FIRST_MOMENTS_ARRAY,
    ZF_HOT_SECOND_MOMENTS_ARRAY,
    ZF_ACCUMULATOR_SCALES_ARRAY,
    ZF_ACCUMULATOR_ARRAY,
    ZF_GRADIENT_SCALES_ARRAY,
    ZF_GRADIENT_ARRAY,
    ZF_WINDOW_NORMS_ARRAY,
    ZF_SCORES_ARRAY,
    ZF_ARRAY_COUNT
} zf_array_id;

/* An array has a row for each column, or for each hot one. */
typedef struct {
    const char *name;
    bool is_needed; /* by this job */
    zf_stored_type type;
    int64_t width; /* of a row; 0 if it has an element for each of the column's parameters */
    bool only_hot;
    zf_plane plane; /* where it is one */
    zf_array_id id;
} zf_array;

zf_array zf_snapshot_array(const zf_job *job, zf_array_id id);

static inline int64_t zf_array_width(zf_array array, const zf_param *tensor) {
    return array.width > 0 ? array.width : tensor->length;
}

static inline int64_t zf_array_row_bytes(zf_array array, const zf_param *tensor) {
    return zf_array_width(array, tensor) * array.type.bytes;
}

/* The values of ZF_SIDES_ARRAY. An arriving column is turning hot, and a leaving one cold. */
typedef enum { ZF_COLD = 0, ZF_HOT = 1, ZF_ARRIVING = 2, ZF_LEAVING = 3, ZF_SIDE_COUNT } zf_side;

/* Whether the column's true state is in a slot. */
static inline bool zf_side_is_hot(float value) {
    return value == (float)ZF_HOT || value == (float)ZF_LEAVING;
}

#endif
