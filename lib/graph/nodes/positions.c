/* Learned positions inside a block, for a model that projects its tokens before it adds them. */
#include "graph/nodes/node.h"

static void positions_forward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    int64_t width = node->out.width, skipped = node->as.embed.position_offset * width;
    ZF_EMIT(frame, embed, .type = type, .tokens = frame->tokens, .width = width,
            .table = zf_element(zf_param_at(frame, node->weight).weights, type, skipped),
            .ids = frame->positions, .out = zf_value_at(frame, node->out));
}

static void positions_backward(const zf_frame *frame, const zf_graph_node *node) {
    float *gradient = zf_param_at(frame, node->weight).gradient;
    if (!gradient)
        return;
    int64_t columns = zf_layer_param(frame->graph, frame->layer, node->weight)->columns;
    int64_t width = node->out.width, offset = node->as.embed.position_offset;
    if (!frame->accumulates)
        ZF_EMIT(frame, zero, .to = gradient, .bytes = columns * width * ZF_FLOAT_BYTES);
    ZF_EMIT(frame, embed_backward, .type = frame->graph->type, .tokens = frame->tokens,
            .width = width, .count = columns - offset, .frozen_id = -1,
            .d_out = zf_gradient_at(frame, node->out), .ids = frame->positions,
            .gradient = gradient + offset * width);
}

const zf_node_rules zf_positions_rules = {.forward = positions_forward,
                                          .backward = positions_backward};
