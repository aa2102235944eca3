/* A causal depthwise convolution with SiLU. */
#include "graph/nodes/node.h"

static zf_convolve_op convolve_op(const zf_frame *frame, const zf_graph_node *node) {
    return (zf_convolve_op){.type = frame->graph->type,
                            .tokens = frame->tokens,
                            .channels = node->out.width,
                            .taps = node->as.convolve.taps,
                            .in = zf_value_at(frame, node->in[0]),
                            .in_stride = zf_stride_of(frame, node->in[0]),
                            .weights = zf_param_at(frame, node->weight).weights,
                            .positions = frame->positions,
                            .out = zf_value_at(frame, node->out),
                            .tails = zf_cache_of(frame, node),
                            .slots = frame->cache.token_slots,
                            .single_tokens = frame->cache.tokens};
}

static void convolve_forward(const zf_frame *frame, const zf_graph_node *node) {
    frame->emit(frame->sink, &(zf_op){ZF_OP_convolve, .as.convolve = convolve_op(frame, node)});
}

static void convolve_backward(const zf_frame *frame, const zf_graph_node *node) {
    ZF_EMIT(frame, convolve_backward, .convolve = convolve_op(frame, node),
            .d_out = zf_gradient_at(frame, node->out), .d_in = zf_gradient_at(frame, node->in[0]),
            .d_weights = zf_param_at(frame, node->weight).gradient,
            .accumulate = frame->accumulates, .band_sums = frame->workspace);
}

static int64_t convolve_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    (void)graph;
    return zf_multiply(zf_divide_up(room.tokens, ZF_CONVOLVED_BAND),
                       node->as.convolve.taps * node->out.width * ZF_FLOAT_BYTES);
}

const zf_node_rules zf_convolve_rules = {convolve_forward, convolve_backward, NULL,
                                         convolve_workspace};
