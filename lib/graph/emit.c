#include "graph/emit.h"

#include "graph/nodes/adapter.h"
#include "graph/nodes/head.h"

enum { WORKSPACE_ALIGNMENT = 256 };

#define RULES_OF(KIND, name) &zf_##name##_rules,
static const zf_node_rules *const rules[] = {ZF_NODES(RULES_OF)};

static void forward(const zf_frame *frame, int64_t node_count) {
    const zf_graph_node *nodes = zf_subgraph_of(frame)->nodes;
    for (int64_t i = 0; i < node_count; i++)
        rules[nodes[i].kind]->forward(frame, &nodes[i]);
}

void zf_emit_forward(const zf_frame *frame) {
    forward(frame, zf_subgraph_of(frame)->node_count);
}

void zf_emit_recomputation(const zf_frame *frame) {
    const zf_subgraph *subgraph = zf_subgraph_of(frame);
    const zf_graph_node *next = &subgraph->nodes[subgraph->saving_nodes];
    forward(frame, subgraph->saving_nodes);
    if (subgraph->saving_nodes < subgraph->node_count && zf_is_adapted(next))
        zf_adapter_reduce(frame, next);
}

void zf_emit_backward(const zf_frame *frame) {
    const zf_subgraph *subgraph = zf_subgraph_of(frame);
    for (int64_t i = subgraph->node_count - 1; subgraph->has_backward && i >= 0; i--) {
        const zf_graph_node *node = &subgraph->nodes[i];
        bool lacks_input = zf_activation_of(frame, node->in[0])->is_recomputed;
        rules[node->kind]->backward(frame, node);
        if (rules[node->kind]->weight_gradient && !lacks_input)
            rules[node->kind]->weight_gradient(frame, node);
        if (zf_activation_of(frame, node->out)->is_recomputed) /* the next node has its input now */
            rules[node[1].kind]->weight_gradient(frame, &node[1]);
    }
}

void zf_emit_head(const zf_frame *frame, float scale) {
    zf_emit_forward(frame);
    zf_emit_loss(frame, scale);
    zf_emit_backward(frame);
}

void zf_emit_head_slice(const zf_frame *frame, float scale, int64_t first, int64_t count,
                        float *gradient) {
    int64_t last = zf_subgraph_of(frame)->node_count - 1;
    const zf_graph_node *head = &zf_subgraph_of(frame)->nodes[last];
    forward(frame, last);
    zf_head_slice_gradient(frame, head, scale, first, count, gradient);
}

/* Scratch: a layer's arrays, and after them the workspace */

int64_t zf_workspace_bytes(const zf_graph *graph, int64_t layer, zf_room room) {
    const zf_subgraph *subgraph = zf_graph_layer(graph, layer)->subgraph;
    int64_t bytes = 0;
    for (int64_t i = 0; i < subgraph->node_count; i++) {
        const zf_graph_node *node = &subgraph->nodes[i];
        if (rules[node->kind]->workspace_bytes)
            bytes = zf_max(bytes, rules[node->kind]->workspace_bytes(graph, node, room));
    }
    return bytes;
}

/* The head's backward follows its forward at once, so what it saves is scratch too. */
static int64_t array_bytes(const zf_graph *graph, int64_t layer, zf_room room) {
    const zf_subgraph *subgraph = zf_graph_layer(graph, layer)->subgraph;
    int64_t token_bytes =
        subgraph->scratch_bytes + (layer == graph->blocks) * subgraph->saved_bytes;
    return zf_round_up(zf_multiply(zf_aligned_rows(room.tokens), token_bytes), WORKSPACE_ALIGNMENT);
}

int64_t zf_scratch_bytes(const zf_graph *graph, int64_t layer, zf_room room) {
    return zf_add(array_bytes(graph, layer, room), zf_workspace_bytes(graph, layer, room));
}

void zf_frame_enter(zf_frame *frame, int64_t layer, zf_room room, void *scratch) {
    frame->layer = layer;
    frame->room = room;
    int64_t rows = zf_aligned_rows(room.tokens);
    frame->areas[ZF_SCRATCH] = (zf_area_address){scratch, rows, 0};
    if (layer == frame->graph->blocks)
        frame->areas[ZF_SAVED] = (zf_area_address){
            (char *)scratch + rows * zf_subgraph_of(frame)->scratch_bytes, rows, 0};
    frame->workspace = (char *)scratch + array_bytes(frame->graph, layer, room);
}
