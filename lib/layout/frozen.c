#include "layout/frozen.h"

#include <stdlib.h>

#include "base/memory.h"
#include "layout/parts.h"

enum { ALIGNMENT_BYTES = ZF_FROZEN_ALIGNMENT_BYTES, SLICE_ELEMENTS = 1 << 20 };

static int64_t bytes_of(const zf_graph *graph, int64_t elements) {
    return zf_multiply(elements, zf_dtype_bytes(graph->type));
}

static bool is_in_image(const zf_param *param) {
    return param->is_frozen && !param->is_tied;
}

/* Arranges a layer's parameters in the training precision: those that are expanded from NF4, or
 * the others. Returns their bytes, and gives each an offset. Matrices come before vectors, so that
 * those of one array are neighbours. Groups of experts are expanded in turn, in one place. */
static int64_t arrange(const zf_graph *graph, const zf_layer *layer, bool nf4,
                       int64_t *offsets_bytes) {
    int64_t end = 0, array = 0, most = 0, groups = -1, group = -1;
    for (int vectors = 0; vectors <= 1; vectors++)
        for (int64_t i = layer->first_param; i < layer->first_param + layer->param_count; i++) {
            const zf_param *param = &graph->params.items[i];
            if (!is_in_image(param) || param->is_nf4 != nf4 || zf_is_vector(param) != vectors)
                continue;
            if (nf4 && param->experts.count > 0 && param->experts.first != group) {
                end = groups = groups < 0 ? end : groups;
                group = param->experts.first;
            }
            if (param->device_offset == 0)
                end = array = zf_round_up(end, ALIGNMENT_BYTES);
            offsets_bytes[i] = array + bytes_of(graph, param->device_offset);
            end = zf_add(end, bytes_of(graph, param->columns * param->length));
            most = zf_max(most, end);
        }
    return zf_round_up(most, ALIGNMENT_BYTES);
}

/* Returns the image's bytes, and gives each of its parameters an offset within it. */
static int64_t pack_image(const zf_graph *graph, const zf_layer *layer, zf_frozen_map *map) {
    int64_t end = arrange(graph, layer, false, map->offsets_bytes);
    for (int64_t i = layer->first_param; i < layer->first_param + layer->param_count; i++) {
        const zf_param *param = &graph->params.items[i];
        if (!param->is_nf4)
            continue;
        map->nf4_offsets_bytes[i] = end;
        end =
            zf_round_up(zf_add(end, zf_nf4_bytes(param->columns, param->length)), ALIGNMENT_BYTES);
    }
    return end;
}

static int64_t tied_bytes(const zf_graph *graph) {
    const zf_param *head = zf_graph_head(graph);
    int64_t elements = head->is_tied && head->is_frozen ? head->columns * head->length : 0;
    return zf_round_up(bytes_of(graph, elements), ALIGNMENT_BYTES);
}

zf_frozen_map zf_map_frozen(const zf_layout *layout) {
    const zf_graph *graph = &layout->graph;
    int64_t layers = graph->blocks + 2, shards = layout->partition.shard_count;
    bool is_resident = layout->weight_placement == ZF_RESIDENT_WEIGHTS;
    zf_frozen_map map = {ZF_NEW(zf_frozen_image, layers), ZF_NEW(int64_t, graph->params.count),
                         ZF_NEW(int64_t, graph->params.count), .weights_bytes = tied_bytes(graph)};
    int64_t place_bytes[2] = {0}, expanded_bytes = 0;
    for (int64_t i = 0; i < layers; i++) {
        int64_t bytes = pack_image(graph, &graph->layers[i], &map);
        expanded_bytes =
            zf_max(expanded_bytes, arrange(graph, &graph->layers[i], true, map.offsets_bytes));
        int64_t shard = is_resident ? 0 : zf_round_up(zf_divide_up(bytes, shards), ALIGNMENT_BYTES);
        map.images[i] = (zf_frozen_image){map.weights_bytes, map.shard_bytes, shard};
        map.weights_bytes = zf_add(map.weights_bytes, is_resident ? bytes : 0);
        map.shard_bytes = zf_add(map.shard_bytes, shard);
        place_bytes[i % 2] = zf_max(place_bytes[i % 2], zf_multiply(shard, shards));
    }
    for (int64_t i = 1; i < layers; i += 2)
        map.images[i].offset_bytes += place_bytes[0];
    map.weights_bytes = zf_add(map.weights_bytes, zf_add(place_bytes[0], place_bytes[1]));
    for (int64_t i = 0; i < graph->params.count; i++) {
        const zf_param *param = &graph->params.items[i];
        int64_t image = map.images[param->layer + 1].offset_bytes;
        map.nf4_offsets_bytes[i] += image;
        if (is_in_image(param))
            map.offsets_bytes[i] += param->is_nf4 ? map.weights_bytes : image;
    }
    map.weights_bytes = zf_add(map.weights_bytes, expanded_bytes);
    return map;
}

void zf_frozen_map_free(zf_frozen_map *map) {
    free(map->images);
    free(map->offsets_bytes);
    free(map->nf4_offsets_bytes);
    *map = (zf_frozen_map){0};
}

/* A file gives a transposed matrix only as a whole, and NF4's blocks run across the columns. */
int64_t zf_frozen_slice(const zf_param *param) {
    int64_t columns = param->transposed || param->is_nf4 || param->experts.count > 0
                          ? INT64_MAX
                          : zf_divide_up(SLICE_ELEMENTS, param->length);
    return zf_min(columns, param->columns);
}

void zf_lay_out_frozen(zf_layout *layout) {
    const zf_params *params = &layout->graph.params;
    if (!layout->graph.has_frozen)
        return;
    int64_t staging_bytes = 0;
    for (const zf_param *param = params->items; param < params->items + params->count; param++)
        if (param->is_frozen)
            staging_bytes =
                zf_max(staging_bytes,
                       zf_frozen_slice(param) * param->length * WORD +
                           (param->is_nf4 ? zf_nf4_bytes(param->columns, param->length) : 0));
    zf_frozen_map map = zf_map_frozen(layout);
    DEVICE(FROZEN_WEIGHTS, "weights", map.weights_bytes, 1);
    if (layout->weight_placement == ZF_STREAMED_WEIGHTS)
        PINNED(FROZEN_SHARD, "weights", map.shard_bytes, 1);
    else
        DEVICE(FROZEN_SHARD, "weights", map.shard_bytes, 1);
    PINNED(FROZEN_STAGING, "transfers", staging_bytes, 1);
    zf_frozen_map_free(&map);
}
