/* The optimizer's whole state between two steps, in a form that knows nothing of devices or slots:
 * some counters, and arrays that list each tensor's columns in their natural order.
 *
 * A snapshot falls before the host passes of the step just taken. The device's weights are then the
 * master weights rounded, so they are not part of it. Nothing is copied whole: the device's share
 * goes a piece at a time through a transfer buffer that is idle or can be filled again.
 *
 * Every rank makes the same calls, and only rank 0's stream is used. */
#ifndef ZF_OPTIM_SNAPSHOT_H
#define ZF_OPTIM_SNAPSHOT_H

#include "optim/offload.h"

/* They are restored in this order. */
typedef enum {
    ZF_SIDES_ARRAY,
    ZF_MASTER_ARRAY,
    ZF_FIRST_MOMENTS_ARRAY,
    ZF_SECOND_MOMENTS_ARRAY,
    ZF_ACCUMULATOR_ARRAY,
    ZF_GRADIENT_ARRAY,
    ZF_ENERGY_ARRAY,
    ZF_SCORES_ARRAY,
    ZF_ARRAY_COUNT
} zf_array_id;

typedef struct {
    zf_array_id id;
    const char *name;
    zf_dtype type;
    bool per_column; /* one number for each column, not for each parameter */
    bool is_needed;  /* by this job */
} zf_array;

zf_array zf_snapshot_array(const zf_job *job, zf_array_id id);

/* Writes or reads the next bytes of a tensor. */
typedef struct {
    bool (*move)(void *file, const zf_param *tensor, void *values, int64_t bytes, zf_error *error);
    void *file;
} zf_array_stream;

/* To save: take, export each array that is needed, and finish. No later step is changed. */
json_t *zf_snapshot_take(zf_offload *offload);
bool zf_snapshot_export(zf_offload *offload, zf_array array, zf_array_stream to, zf_error *error);

/* To load what was saved after so many steps: restore the counters, import each array, and finish.
 */
bool zf_snapshot_restore(zf_offload *offload, json_t *counters, int64_t steps, zf_error *error);
bool zf_snapshot_import(zf_offload *offload, zf_array array, zf_array_stream from, zf_error *error);

void zf_snapshot_finish(zf_offload *offload);

#endif
