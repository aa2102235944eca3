/* The optimizer's whole state between two steps, in a form that knows nothing of devices or slots:
 * some counters, and arrays that list each tensor's columns in their natural order.
 *
 * A snapshot falls before the host Adam tasks of the step just taken. The device's weights are then
 * the master weights rounded, so they need no array of their own. Nothing is copied whole: the
 * device's part goes a piece at a time through a transfer buffer that is idle or can be filled
 * again.
 *
 * Every rank makes the same calls, and only rank 0's stream is used. */
#ifndef ZF_OPTIM_SNAPSHOT_H
#define ZF_OPTIM_SNAPSHOT_H

#include "optim/selection.h"
#include "optim/snapshot_arrays.h"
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

/* Until ZenFlow has applied a step of its own, the host's state is the true one for all columns. */
bool zf_snapshot_has_hot(const zf_snapshot *snapshot);

/* Writes or reads the next bytes of a piece. */
typedef struct {
    bool (*move)(void *file, const zf_piece *piece, void *values, int64_t bytes, zf_error *error);
    void *file;
} zf_array_stream;

typedef enum { ZF_EXPORT, ZF_IMPORT } zf_snapshot_way;

bool zf_snapshot_move(const zf_snapshot *snapshot, zf_snapshot_way way, zf_array array,
                      zf_array_stream stream, zf_error *error);

#endif
