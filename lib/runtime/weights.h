/* The weight store: it keeps the weights, in the training precision, and has each unit's on the
 * device when it is needed. They are resident, sharded or streamed: see zf_weight_placement.
 *
 * Every rank makes the same calls. Only load and save wait for the device. */
#ifndef ZF_RUNTIME_WEIGHTS_H
#define ZF_RUNTIME_WEIGHTS_H

#include "runtime/embedding_rows.h"

typedef struct zf_weight_store zf_weight_store;

zf_weight_store *zf_weight_store_new(const zf_sharding *sharding, zf_pool *pool);
void zf_weight_store_free(zf_weight_store *store);

/* Where a piece is on the device while its unit is acquired. This never changes. A piece that is
 * looked up has only ZF_GRADIENT to be loaded, saved or updated in, between backward passes. */
zf_columns zf_weight_store_locate(const zf_weight_store *store, const zf_piece *piece);

/* Names the units that will be acquired, in order, and starts on the first. The array must last
 * until then. A unit is not committed while it is still to come. */
void zf_weight_store_prefetch(zf_weight_store *store, const int64_t *units, int64_t count);

/* Gives the compute stream the next of them. This also releases the units that were in its place
 * (see zf_weights_offset): the stream's order ensures that it has finished with them. */
void zf_weight_store_acquire(zf_weight_store *store);

/* NULL unless the layout `looks_up_rows`. */
zf_embedding_rows *zf_weight_store_rows(const zf_weight_store *store);

/* To change hot columns, have the compute stream write this rank's slots of each piece to their
 * target, and commit. Streamed weights are rounded from ZF_HOT_MASTER at each use instead. */
zf_columns zf_weight_store_hot_target(const zf_weight_store *store, const zf_piece_shard *own);
void zf_weight_store_commit_hot(zf_weight_store *store, const zf_unit_shard *unit);

/* To change cold columns, write this rank's to pinned memory, and commit. With compact state they
 * go to the unit's latest weights on the host, which are otherwise NULL. */
zf_host_weights *zf_weight_store_on_host(const zf_weight_store *store);
void zf_weight_store_commit_cold(zf_weight_store *store, const zf_unit_shard *unit);

/* With fp32 state they go to the unit's staging buffer, [cold][length] for each piece. The caller
 * may use that buffer for other things too. But streamed weights have no other home unless there is
 * a ZF_SECOND_STAGING and some columns may be hot. */
void *zf_weight_store_staging(const zf_weight_store *store, const zf_unit_shard *unit);

/* If those were overwritten, or their order has changed, they must be written again where they lie.
 * The store waits for `written` before it reads them. */
void *zf_weight_store_streamed(const zf_weight_store *store, const zf_unit_shard *unit);
void zf_weight_store_commit_streamed(zf_weight_store *store, const zf_unit_shard *unit,
                                     zf_ticket written);

/* Both copy a whole piece, [columns][length], from or to pinned memory, between steps. Loading
 * leaves streamed weights out, since those are committed. Saving takes every piece in order. */
void zf_weight_store_load(zf_weight_store *store, const zf_piece *piece, const void *values);
void zf_weight_store_save(zf_weight_store *store, const zf_piece *piece, void *values);

#endif
