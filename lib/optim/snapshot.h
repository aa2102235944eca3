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

#include "model/safetensors.h"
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

/* Until ZenFlow has applied a step of its own, the host's state is the true one for all columns. */
bool zf_snapshot_has_hot(const zf_snapshot *snapshot);

/* Whether a value of ZF_SIDES_ARRAY says that the column's true state is in a slot. */
bool zf_side_is_hot(float value);

/* Writes or reads the next bytes of a piece. */
typedef struct {
    bool (*move)(void *file, const zf_piece *piece, void *values, int64_t bytes, zf_error *error);
    void *file;
} zf_array_stream;

typedef enum { ZF_EXPORT, ZF_IMPORT } zf_snapshot_way;

bool zf_snapshot_move(const zf_snapshot *snapshot, zf_snapshot_way way, zf_array array,
                      zf_array_stream stream, zf_error *error);

#endif
