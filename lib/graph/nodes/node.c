#include "graph/nodes/node.h"

static char dry_memory[2 * ZF_AREA_COUNT * ZF_FLOAT_BYTES];

const zf_subgraph *zf_subgraph_of(const zf_frame *frame) {
    return zf_graph_layer(frame->graph, frame->layer)->subgraph;
}

const zf_activation *zf_activation_of(const zf_frame *frame, zf_value value) {
    return &zf_subgraph_of(frame)->activations[value.activation];
}

int64_t zf_stride_of(const zf_frame *frame, zf_value value) {
    return zf_activation_of(frame, value)->width;
}

static void *address(const zf_frame *frame, zf_value value, zf_area_offset place) {
    if (!value.activation)
        return NULL;
    zf_area_address area = frame->areas[place.area];
    return zf_element((char *)area.base + area.rows * place.offset_bytes, frame->graph->type,
                      area.first * zf_stride_of(frame, value) + value.first);
}

void *zf_value_at(const zf_frame *frame, zf_value value) {
    return address(frame, value, zf_activation_of(frame, value)->place);
}

void *zf_gradient_at(const zf_frame *frame, zf_value value) {
    return address(frame, value, zf_activation_of(frame, value)->gradient);
}

zf_param_address zf_param_at(const zf_frame *frame, int64_t index) {
    if (index == ZF_NO_PARAM)
        return (zf_param_address){0};
    bool is_frozen = zf_layer_param(frame->graph, frame->layer, index)->is_frozen;
    if (!frame->params)
        return (zf_param_address){dry_memory, is_frozen ? NULL : (void *)dry_memory};
    return frame->params[zf_graph_layer(frame->graph, frame->layer)->first_param + index];
}

void *zf_cache_of(const zf_frame *frame, const zf_graph_node *node) {
    if (!frame->cache.entries)
        return NULL;
    int64_t before = node - zf_subgraph_of(frame)->nodes;
    return (char *)frame->cache.entries +
           zf_cache_offset(frame->graph, frame->layer, before, frame->cache.size);
}

bool zf_adds_to_gradient(const zf_frame *frame, const zf_graph_node *node) {
    return zf_subgraph_of(frame)->accumulates[node - zf_subgraph_of(frame)->nodes];
}

uint64_t zf_dropout_key_of(const zf_frame *frame, const zf_graph_node *node) {
    int64_t place = frame->layer * ZF_MOST_LAYER_NODES + (node - zf_subgraph_of(frame)->nodes);
    return zf_draw(frame->dropout_key, (uint64_t)place);
}

zf_frame zf_dry_frame(const zf_graph *graph, int64_t layer, zf_room room) {
    zf_frame frame = {.graph = graph, .layer = layer, .room = room, .workspace = dry_memory};
    frame.ids = frame.positions = frame.target_rows = frame.targets = (void *)dry_memory;
    frame.record_numbers = frame.token_types = frame.ids;
    frame.routing = dry_memory;
    frame.rope_table = frame.results = (void *)dry_memory;
    for (int area = 0; area < ZF_AREA_COUNT; area++)
        frame.areas[area] = (zf_area_address){dry_memory + area * ZF_FLOAT_BYTES, 1, 0};
    return frame;
}
