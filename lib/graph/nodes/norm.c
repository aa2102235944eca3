/* Layer and RMS norms. */
#include "graph/nodes/node.h"

static zf_norm_op norm_op(const zf_frame *frame, const zf_graph_node *node) {
    int64_t heads = node->in[0].width / node->as.norm.width;
    return (zf_norm_op){.type = frame->graph->type,
                        .rows = frame->tokens * heads,
                        .width = node->as.norm.width,
                        .heads = heads,
                        .in_stride = zf_stride_of(frame, node->in[0]),
                        .centred = node->as.norm.is_centred,
                        .epsilon = (float)node->as.norm.epsilon,
                        .in = zf_value_at(frame, node->in[0]),
                        .weight = zf_param_at(frame, node->weight).weights,
                        .bias = zf_param_at(frame, node->bias).weights,
                        .out = zf_value_at(frame, node->out),
                        .offset = (float)node->as.norm.offset,
                        .addend = zf_value_at(frame, node->in[ZF_ADDEND])};
}

static void norm_forward(const zf_frame *frame, const zf_graph_node *node) {
    frame->emit(frame->sink, &(zf_op){ZF_OP_norm, .as.norm = norm_op(frame, node)});
}

static void norm_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_norm_op norm = norm_op(frame, node);
    norm.addend = NULL;
    if (!zf_activation_of(frame, node->out)->is_recomputed)
        norm.out = NULL;
    ZF_EMIT(frame, norm_backward, .norm = norm, .d_out = zf_gradient_at(frame, node->out),
            .adds_to_d_in = zf_adds_to_gradient(frame, node), .accumulate = frame->accumulates,
            .d_in = zf_gradient_at(frame, node->in[0]),
            .d_weight = zf_param_at(frame, node->weight).gradient,
            .d_bias = zf_param_at(frame, node->bias).gradient, .statistics = frame->workspace);
}

/* Each row's mean and inverse deviation. */
static int64_t norm_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    (void)graph;
    return zf_multiply(room.tokens, node->in[0].width / node->as.norm.width * 2 * ZF_FLOAT_BYTES);
}

const zf_node_rules zf_norm_rules = {norm_forward, norm_backward, NULL, norm_workspace};
