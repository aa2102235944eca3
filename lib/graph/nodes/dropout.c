/* scale x dropout(in) + addend. No mask is saved: backward draws the same one again. */
#include "graph/nodes/node.h"

static void drop(const zf_frame *frame, const zf_graph_node *node, const void *in,
                 const void *addend, void *out) {
    ZF_EMIT(frame, dropout, .type = frame->graph->type, .tokens = frame->tokens,
            .width = node->out.width, .in = in, .out = out, .addend = addend,
            .records = frame->record_numbers, .positions = frame->positions,
            .key = zf_dropout_key_of(frame, node),
            .rate = frame->record_numbers ? (float)node->as.dropout.rate : 0,
            .scale = (float)node->scale);
}

static void dropout_forward(const zf_frame *frame, const zf_graph_node *node) {
    drop(frame, node, zf_value_at(frame, node->in[0]), zf_value_at(frame, node->in[ZF_ADDEND]),
         zf_value_at(frame, node->out));
}

static void dropout_backward(const zf_frame *frame, const zf_graph_node *node) {
    drop(frame, node, zf_gradient_at(frame, node->out), NULL, zf_gradient_at(frame, node->in[0]));
}

const zf_node_rules zf_dropout_rules = {.forward = dropout_forward, .backward = dropout_backward};
