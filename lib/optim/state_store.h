/* The host's optimizer state for this rank's columns: master weights and moments, in memory or on a
 * drive, and the accumulator. Others see it only as fp32 rows, or through host Adam tasks.
 *
 * A drive's fault stops nothing: it is kept for zf_state_store_check, and nothing computed since
 * the last check is to be used before the next. */
#ifndef ZF_OPTIM_STATE_STORE_H
#define ZF_OPTIM_STATE_STORE_H

#include "dist/sharding.h"
#include "optim/direct_file.h"
#include "optim/host_adam.h"

typedef struct zf_state_store zf_state_store;

/* The state starts as zeros. If the layout has `drive_bytes`, they are reserved in `folder`. */
zf_state_store *zf_state_store_open(const zf_sharding *sharding, zf_pool *pool, const char *folder,
                                    zf_error *error);
/* The pool's host lane must be idle. */
void zf_state_store_close(zf_state_store *store);
bool zf_state_store_check(zf_state_store *store, zf_error *error);

/* Gives the host lane a task over the unit's cold columns, whose staging buffer is `staging`. */
void zf_state_store_submit(zf_state_store *store, const zf_unit_shard *unit, zf_host_task task,
                           void *staging);

/* Reads or writes fp32 `rows` of a plane at once: this rank's columns, counted from its first. Any
 * thread may call it, while no task of the unit is running. */
void zf_copy_rows(zf_state_store *store, zf_access way, const zf_piece_shard *own, zf_plane plane,
                  zf_range rows, void *values);

/* Gives the host lane work that calls that. */
void zf_state_store_submit_copies(zf_state_store *store, zf_work work, const void *arguments,
                                  size_t bytes);

/* Waits for all that the host lane was given up to a ticket. The time since the last stall mark is
 * blamed on the update, or on the drive. */
void zf_state_store_await(zf_state_store *store, zf_ticket ticket);

#endif
