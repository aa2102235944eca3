/* How the trained parameters are divided into units, each unit's columns into hot and cold, and the
 * optimizer's state among the ranks that own it. */
#ifndef ZF_LAYOUT_PARTITION_H
#define ZF_LAYOUT_PARTITION_H

#include "graph/graph.h"

/* Counts of the things that buffers are indexed by; also an offset into each. */
typedef struct {
    int64_t parameters, columns, hot_parameters, hot_columns, cold_parameters;
} zf_extent;

static inline int64_t zf_cold_columns(zf_extent extent) {
    return extent.columns - extent.hot_columns;
}

/* A tensor, or a slice of the columns of an embedding or head. Selection is made piece by piece.
 * A hot column occupies one of the piece's slots, which is where the device keeps its state.
 *
 * A rank's shard is a run of the columns and a run of the slots. `shard` is the room that any rank
 * needs for them. Which of its columns are hot changes, so it has room for all to be cold. */
typedef struct {
    const zf_param *tensor;
    int64_t first_column; /* in the tensor */
    int64_t length;       /* of a column */
    zf_extent start, size, shard_start, shard;
    int64_t unit_start; /* the trained elements before its unit */
} zf_piece;

/* Where a piece starts among the trained elements, in the order that the device has them in. */
static inline int64_t zf_device_start(const zf_piece *piece) {
    return piece->tensor->device_offset + piece->first_column * piece->tensor->stride;
}

/* A transformer block without its experts, a group of those, a block-sized slice of an embedding or
 * head, or the final norm. */
typedef struct {
    const zf_piece *pieces;
    int64_t piece_count;
    zf_extent start, size, shard_start, shard;
} zf_unit;

typedef struct {
    zf_piece *pieces;
    zf_unit *units; /* in the order of the tensors */
    int64_t piece_count, unit_count;
    int64_t shard_count;   /* the ranks, or 1 in stage 0, where every rank keeps everything */
    int64_t largest_block; /* the elements of such a unit */
    zf_extent total, shard;
} zf_partition;

/* ceil(`hot_ratio` x columns) of a selected tensor are hot, and all of another if `hot_rest`.
 * The graph must outlive the result. */
zf_partition zf_partition_of(const zf_graph *graph, double hot_ratio, bool hot_rest,
                             int64_t shard_count);
void zf_partition_free(zf_partition *partition);

typedef struct {
    int64_t first, count;
} zf_range;

/* Shard `index` of `count` columns or slots. The last shards are shorter, or empty. */
zf_range zf_shard_range(int64_t count, int64_t shard_size, int64_t index);

#endif
