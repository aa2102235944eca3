/* How the parameters are divided into units, each unit's columns into hot and cold, and the
 * optimizer's state among the ranks that own it. */
#ifndef ZF_LAYOUT_PARTITION_H
#define ZF_LAYOUT_PARTITION_H

#include "model/tensors.h"

/* Counts of the things that buffers are indexed by; also an offset into each. */
typedef struct {
    int64_t parameters, columns, hot_parameters, hot_columns, cold_parameters;
} zf_extent;

static inline int64_t zf_cold_columns(zf_extent extent) {
    return extent.columns - extent.hot_columns;
}

/* A tensor, or a slice of the columns of an embedding or head. Selection is made piece by piece.
 *
 * Each owner has a run of its columns, and a run of its hot slots. A `share` is the room that any
 * owner needs for them. Which of its columns are hot changes, so it has room for all to be cold. */
typedef struct {
    const zf_param *tensor;
    int64_t first_column; /* in the tensor */
    int64_t length;       /* of a column */
    zf_extent start, size, share_start, share;
} zf_piece;

/* A transformer block, a block-sized slice of an embedding or head, or the final norm. */
typedef struct {
    const zf_piece *pieces;
    int64_t piece_count;
    zf_extent start, size, share_start, share;
} zf_unit;

typedef struct {
    zf_params tensors;
    zf_piece *pieces;
    zf_unit *units; /* in the order of the tensors */
    int64_t piece_count, unit_count;
    int64_t owners;
    zf_extent total, share;
} zf_partition;

/* ceil(`hot_share` x columns) of a selected tensor are hot, and all of another if `hot_rest`. */
zf_partition zf_partition_of(const zf_shape *shape, double hot_share, bool hot_rest,
                             int64_t owners);
void zf_partition_free(zf_partition *partition);

static inline zf_role zf_unit_role(const zf_unit *unit) {
    return unit->pieces[0].tensor->role;
}

typedef struct {
    int64_t first, count;
} zf_range;

/* An owner's run of `count` columns or slots. The last owners' are shorter, or empty. */
zf_range zf_owned(int64_t count, int64_t share, int64_t owner);

#endif
