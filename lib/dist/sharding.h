/* This rank's shard of the parameters, and the collectives that join the ranks' shards.
 *
 * Of each piece a rank has a run of the columns, whose cold ones its host keeps, and a run of the
 * slots, which its device keeps whichever hot columns are in them. A sole rank has all of both.
 *
 * Collectives run on a stream of their own. Each starts after all that the compute stream has been
 * given so far, which goes on meanwhile until it is told to wait. A rank finishes its collectives
 * before it waits for another's host, which may be held up in one. */
#ifndef ZF_DIST_SHARDING_H
#define ZF_DIST_SHARDING_H

#include "device/transfers.h"
#include "dist/collectives.h"
#include "layout/layout.h"

/* A view of columns on the device. */
typedef struct {
    void *address;
    int64_t stride;          /* in elements, from column to column; 0 if they are dense */
    const int32_t *index;    /* the view's column i is the array's index[i]; NULL for i itself */
    zf_column_shards shards; /* {0} unless the array holds every rank's shard */
} zf_columns;

/* Which columns are hot. The host and the device each have a copy. */
typedef struct {
    int32_t *order;     /* [the piece's columns]: the hot ones by slot, then the cold ones */
    int32_t *own_order; /* [this rank's columns]: the same, counted from its first */
    int32_t *own_slots; /* [this rank's hot columns]: their slots; only with several shards */
} zf_column_order;

/* A change of that order which is under way: the column in slot slots[i] is to swap places with
 * the cold one at position partners[i]. */
typedef struct {
    int32_t *slots, *partners;
    int64_t count;
} zf_swaps;

typedef struct zf_unit_shard zf_unit_shard;
typedef struct zf_sharding zf_sharding;

/* This rank's shard of a piece. Offsets count elements from the unit's first. */
typedef struct {
    const zf_piece *piece;
    const zf_unit_shard *unit;
    const zf_sharding *sharding;
    int64_t length;          /* of a column */
    zf_range columns, slots; /* among the piece's */
    int64_t hot, cold;       /* how many of `columns` are each, by the present selection */
    int64_t column_offset;   /* in an array of this rank's columns */
    int64_t slot_offset;     /* ... of its slots */
    int64_t cold_offset;     /* ... of its cold columns, which have no gaps between them */
    zf_column_order host, device;
    zf_swaps swaps;
} zf_piece_shard;

struct zf_unit_shard {
    const zf_unit *whole;
    int64_t index;
    zf_piece_shard *pieces, *end;
    const zf_sharding *sharding;
    bool has_hot, has_cold;            /* on any rank */
    int64_t cold_start, cold_elements; /* in an fp32 state's ZF_STAGING and ZF_ACCUMULATOR */
    int64_t migrating_start;           /* in ZF_MIGRATING_STATE */
    zf_event *downloaded; /* follows the latest download of its gradient or its state */
};

/* Only this file's functions write it, except for the pieces' `host.order` and `swaps`. */
struct zf_sharding {
    const zf_layout *layout;
    const zf_memory *memory;
    zf_dtype type; /* the training precision */
    zf_transfers *transfers;
    zf_device *device;
    zf_group *group; /* these two are NULL for one rank */
    zf_collectives *collectives;
    int64_t index, count; /* of this rank's shard, and of all; in stage 0, 0 and 1 */
    bool is_all_cold;
    zf_piece_shard *pieces; /* in the partition's order */
    zf_unit_shard *units, *end;
    zf_event *reached;     /* by the compute stream, before a collective */
    zf_event *bucket_done; /* follows the last collective on ZF_BUCKET */
};

/* Columns start in their natural order, which must not change until the compute stream has been
 * drained, as it is by loading weights. The arguments must outlive the result. */
zf_sharding *zf_sharding_new(const zf_layout *layout, const zf_memory *memory, zf_dtype type,
                             zf_transfers *transfers, zf_group *group, zf_collectives *collectives);
void zf_sharding_free(zf_sharding *sharding);

static inline zf_piece_shard *zf_shard_of(const zf_sharding *sharding, const zf_piece *piece) {
    return &sharding->pieces[piece - sharding->layout->partition.pieces];
}

/* The number of this rank's first column of a piece among all of the model's. */
static inline int64_t zf_first_place(const zf_piece_shard *own) {
    return own->piece->start.columns + own->columns.first;
}

/* Makes all columns count as cold, whatever the partition says, or undoes that. */
void zf_set_all_cold(zf_sharding *sharding, bool is_all_cold);

/* Makes the unit's counts, and the device, follow a change of `host.order`. */
void zf_adopt_order(const zf_unit_shard *unit);

/* Uploads some of a buffer of int32, and counts that as the selection's traffic. */
void zf_upload_indices(const zf_sharding *sharding, zf_buffer_id to, zf_buffer_id from,
                       zf_range which);

/* Element `index` of a buffer in the training precision, or in fp32. NULL if it is absent. */
void *zf_elements_at(const zf_sharding *sharding, zf_buffer_id id, int64_t index);
float *zf_floats_at(const zf_sharding *sharding, zf_buffer_id id, int64_t index);

/* Copies `count` columns of a piece, which may be none, on the compute stream. */
void zf_move_columns(const zf_piece_shard *own, zf_dtype type, int64_t count, zf_columns to,
                     zf_columns from);

/* The same from pinned memory, to a view with no index. An upload has no stride, so if the view has
 * one the columns go through the device's buffer `scratch`. */
void zf_upload_columns(const zf_piece_shard *own, zf_dtype type, int64_t count, zf_columns to,
                       const void *host, zf_buffer_id scratch);

/* Where a rank's hot columns may lie in other ranks' slots. If all are hot, none does. */
static inline bool zf_slots_are_remote(const zf_unit_shard *unit) {
    return unit->sharding->count > 1 && unit->has_hot && unit->has_cold;
}

/* Records `done` after it, and counts its bytes. */
void zf_start_collective(const zf_sharding *sharding, zf_collective collective, zf_event *done);

/* ZF_BUCKET lets one collective carry a whole unit: [ranks][pieces][columns or slots][length].
 * These are views of a piece in it, and this rank's part of such a view. */
zf_columns zf_bucket_columns(const zf_piece_shard *own, zf_dtype type);
zf_columns zf_bucket_slots(const zf_piece_shard *own);
zf_columns zf_own_part(const zf_sharding *sharding, zf_columns view);

/* Makes the compute stream wait for `bucket_done`; the second first starts a collective. */
void zf_await_bucket(const zf_sharding *sharding);
void zf_run_on_bucket(const zf_sharding *sharding, zf_collective collective);

#endif
