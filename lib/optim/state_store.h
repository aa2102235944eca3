/* The host's optimizer state for this rank's columns, in fp32 or compact: master weights and
 * moments, in memory or on a drive, and the gradients of the open windows.
 *
 * A drive's fault stops nothing: it is kept for zf_state_store_check, and nothing computed since
 * the last check is to be used before the next. */
#ifndef ZF_OPTIM_STATE_STORE_H
#define ZF_OPTIM_STATE_STORE_H

#include "optim/direct_file.h"
#include "optim/host_adam.h"
#include "runtime/weights.h"

typedef struct zf_state_store zf_state_store;

/* The state starts as zeros. If the layout has `drive_bytes`, they are reserved in `folder`. */
zf_state_store *zf_state_store_open(const zf_sharding *sharding, zf_weight_store *weights,
                                    zf_pool *pool, const char *folder, zf_error *error);
/* The pool's host lane must be idle. */
void zf_state_store_close(zf_state_store *store);
bool zf_state_store_check(zf_state_store *store, zf_error *error);

/* The pinned buffer where a unit's next cold gradient is to arrive. A task may change which. */
void *zf_state_store_staging(const zf_state_store *store, const zf_unit_shard *unit);

/* A piece's cold gradient, in the order of its cold columns. */
typedef struct {
    void *values;  /* [cold][length]. If compact they are e4m3 */
    float *scales; /* [cold], if compact */
} zf_cold_gradient;

/* The latest step's, in the training precision, and the sum of the window's earlier ones, in fp32.
 * The second is all NULL where no window has earlier steps. */
zf_cold_gradient zf_staged_gradient(const zf_state_store *store, const zf_piece_shard *own);
zf_cold_gradient zf_accumulated_gradient(const zf_state_store *store, const zf_piece_shard *own);

/* [this rank's columns] */
zf_column_header *zf_column_headers(const zf_piece_shard *own);

/* Gives the host lane a task over the unit's cold columns. One that ends a window leaves new
 * weights for zf_weight_store_commit_cold, and first waits until there is room for them. */
void zf_state_store_submit(zf_state_store *store, const zf_unit_shard *unit, zf_host_task task);

/* Whether it would not have to wait. */
bool zf_state_store_has_room(const zf_state_store *store, const zf_unit_shard *unit);

/* Gives it a task that rounds fp32 master weights into `weights`, [cold][length] for each piece. */
void zf_state_store_submit_rounding(zf_state_store *store, const zf_unit_shard *unit,
                                    void *weights);

/* Both read or write `rows` of a plane at once: this rank's columns, counted from its first. Any
 * thread may call them, while no task of the unit is running.
 *
 * The first takes the layout's `plane_bytes` for each element, as they are stored. The second
 * converts from or to fp32, and is for columns that have no look-ahead, as a write leaves them. */
void zf_copy_stored_rows(zf_state_store *store, zf_access way, const zf_piece_shard *own,
                         zf_plane plane, zf_range rows, void *values);
void zf_copy_rows(zf_state_store *store, zf_access way, const zf_piece_shard *own, zf_plane plane,
                  zf_range rows, float *values);

/* Gives the host lane work that calls those. */
void zf_state_store_submit_copies(zf_state_store *store, zf_work work, const void *arguments,
                                  size_t bytes);

/* Writes all of this rank's master weights of a piece, on all threads, and waits. */
void zf_state_store_load(zf_state_store *store, const zf_piece_shard *own, float *values);

/* Waits for all that the host lane was given up to a ticket. The time since the last stall mark is
 * blamed on the update, or on the drive. */
void zf_state_store_await(zf_state_store *store, zf_ticket ticket);

#endif
