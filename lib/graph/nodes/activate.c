/* An activation function, perhaps gated. */
#include "graph/nodes/node.h"

static void activate(const zf_frame *frame, const zf_graph_node *node, bool is_backward) {
    ZF_EMIT(frame, activate, .type = frame->graph->type, .rows = frame->tokens,
            .width = node->out.width, .stride = zf_stride_of(frame, node->in[0]),
            .factor_stride = zf_stride_of(frame, node->in[1]),
            .function = (zf_activation_kind)node->as.activate.function, .backward = is_backward,
            .in = zf_value_at(frame, node->in[0]), .factor = zf_value_at(frame, node->in[1]),
            .d_in = is_backward ? zf_gradient_at(frame, node->in[0]) : NULL,
            .d_factor = is_backward ? zf_gradient_at(frame, node->in[1]) : NULL,
            .out = (is_backward ? zf_gradient_at : zf_value_at)(frame, node->out));
}

static void activate_forward(const zf_frame *frame, const zf_graph_node *node) {
    activate(frame, node, false);
}

static void activate_backward(const zf_frame *frame, const zf_graph_node *node) {
    activate(frame, node, true);
}

const zf_node_rules zf_activate_rules = {.forward = activate_forward,
                                         .backward = activate_backward};
