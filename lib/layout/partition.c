#include "layout/partition.h"

#include <stdlib.h>

#include "base/integers.h"
#include "base/memory.h"

enum { MOST_SLICES = 4096 }; /* of a tensor, however small the blocks are */

static void extend(zf_extent *extent, zf_extent by) {
    extent->parameters += by.parameters;
    extent->columns += by.columns;
    extent->hot_parameters += by.hot_parameters;
    extent->hot_columns += by.hot_columns;
    extent->cold_parameters += by.cold_parameters;
}

static zf_extent shard_of(int64_t columns, int64_t hot, int64_t length, int64_t shard_count) {
    int64_t owned = zf_divide_up(columns, shard_count), slots = zf_divide_up(hot, shard_count);
    return (zf_extent){owned * length, owned, slots * length, slots,
                       zf_min(owned, columns - hot) * length};
}

zf_range zf_shard_range(int64_t count, int64_t shard_size, int64_t index) {
    int64_t first = zf_min(index * shard_size, count);
    return (zf_range){first, zf_min(shard_size, count - first)};
}

/* The tables of the embedding and the head are cut into slices, and each is a unit. */
static bool is_sliced(const zf_graph *graph, const zf_param *tensor) {
    return tensor->kind == ZF_TABLE && (tensor->layer < 0 || tensor->layer == graph->blocks);
}

static void cut_into_pieces(zf_partition *partition, const zf_graph *graph, double hot_ratio,
                            bool hot_rest) {
    int64_t block = zf_block_parameters(graph);
    int64_t capacity = 0;
    for (int64_t i = 0; i < graph->params.count; i++) {
        const zf_param *tensor = &graph->params.items[i];
        int64_t slice = zf_max(block / tensor->length, zf_divide_up(tensor->columns, MOST_SLICES));
        slice = is_sliced(graph, tensor) ? slice : tensor->columns;
        for (int64_t first = 0; !tensor->is_frozen && first < tensor->columns; first += slice) {
            int64_t columns = zf_min(slice, tensor->columns - first);
            int64_t hot =
                tensor->is_selected ? zf_ceil_product(hot_ratio, columns) : hot_rest * columns;
            zf_extent size = shard_of(columns, hot, tensor->length, 1);
            zf_extent shard = shard_of(columns, hot, tensor->length, partition->shard_count);
            ZF_GROW(partition->pieces, capacity, partition->piece_count + 1);
            partition->pieces[partition->piece_count++] = (zf_piece){
                tensor, first, tensor->length, partition->total, size, partition->shard, shard, 0};
            extend(&partition->total, size);
            extend(&partition->shard, shard);
        }
    }
}

static bool share_a_unit(const zf_graph *graph, const zf_param *a, const zf_param *b) {
    return a->layer == b->layer && !is_sliced(graph, a) && !is_sliced(graph, b) &&
           a->experts.first == b->experts.first && a->experts.count == b->experts.count;
}

static void group_into_units(zf_partition *partition, const zf_graph *graph) {
    partition->units = ZF_NEW(zf_unit, partition->piece_count);
    zf_unit *unit = NULL;
    for (int64_t i = 0; i < partition->piece_count; i++) {
        zf_piece *piece = &partition->pieces[i];
        if (!unit || !share_a_unit(graph, unit->pieces[0].tensor, piece->tensor)) {
            unit = &partition->units[partition->unit_count++];
            *unit = (zf_unit){
                .pieces = piece, .start = piece->start, .shard_start = piece->shard_start};
        }
        unit->piece_count++;
        extend(&unit->size, piece->size);
        extend(&unit->shard, piece->shard);
        piece->unit_start = unit->start.parameters;
        if (!is_sliced(graph, piece->tensor) && piece->tensor->experts.count == 0)
            partition->largest_block = zf_max(partition->largest_block, unit->size.parameters);
    }
}

zf_partition zf_partition_of(const zf_graph *graph, double hot_ratio, bool hot_rest,
                             int64_t shard_count) {
    zf_partition partition = {.shard_count = shard_count};
    cut_into_pieces(&partition, graph, hot_ratio, hot_rest);
    group_into_units(&partition, graph);
    return partition;
}

void zf_partition_free(zf_partition *partition) {
    free(partition->pieces);
    free(partition->units);
    *partition = (zf_partition){0};
}
