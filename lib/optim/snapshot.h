/* The optimizer's whole state between two steps, in a form that knows nothing of devices or slots:
 * some counters, and arrays that list each tensor's columns in their natural order.
 *
 * A snapshot falls before the host Adam tasks of the step just taken. The device's weights are then
 * the master weights rounded, so they are not part of it. Nothing is copied whole: the device's
 * part goes a piece at a time through a transfer buffer that is idle or can be filled again.
 *
 * Every rank makes the same calls, and only rank 0's stream is used. */
#ifndef ZF_OPTIM_SNAPSHOT_H
#define ZF_OPTIM_SNAPSHOT_H

#include "optim/selection.h"
#include "optim/state_store.h"
#include "runtime/weights.h"

/* Where that state is. zf_zenflow_pause gives one. */
typedef struct {
    const zf_job *job;
    zf_sharding *sharding;
    zf_weight_store *weights;
    zf_state_store *store;
    zf_unit_progress *progress; /* [units] */
    int64_t updates;
} zf_snapshot;

/* `steps` is how many the run had taken, dropped ones included. */
json_t *zf_snapshot_counters(const zf_snapshot *snapshot);
bool zf_snapshot_read_counters(zf_snapshot *snapshot, json_t *counters, int64_t steps,
                               zf_error *error);

/* They are restored in this order. */
typedef enum {
    ZF_SIDES_ARRAY,
    ZF_MASTER_ARRAY,
    ZF_FIRST_MOMENTS_ARRAY,
    ZF_SECOND_MOMENTS_ARRAY,
    ZF_ACCUMULATOR_ARRAY,
    ZF_GRADIENT_ARRAY,
    ZF_WINDOW_NORMS_ARRAY,
    ZF_SCORES_ARRAY,
    ZF_ARRAY_COUNT
} zf_array_id;

typedef struct {
    zf_array_id id;
    const char *name;
    zf_dtype type;
    bool per_column; /* one element for each column, not for each parameter */
    bool is_needed;  /* by this job */
} zf_array;

zf_array zf_snapshot_array(const zf_job *job, zf_array_id id);

/* Writes or reads the next bytes of a tensor. */
typedef struct {
    bool (*move)(void *file, const zf_param *tensor, void *values, int64_t bytes, zf_error *error);
    void *file;
} zf_array_stream;

typedef enum { ZF_EXPORT, ZF_IMPORT } zf_snapshot_way;

bool zf_snapshot_move(const zf_snapshot *snapshot, zf_snapshot_way way, zf_array array,
                      zf_array_stream stream, zf_error *error);

#endif
