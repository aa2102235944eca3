/* The gated delta rule within each record, and its states in sampling. */
#include "graph/nodes/node.h"

/* For `tokens` of the frame's, from `first` on. */
static zf_delta_rule_op delta_rule_op(const zf_frame *frame, const zf_graph_node *node,
                                      int64_t first, int64_t tokens) {
    zf_dtype type = frame->graph->type;
    int64_t gate_stride = zf_stride_of(frame, node->in[1]);
    return (zf_delta_rule_op){
        .type = type,
        .heads = node->as.delta_rule,
        .tokens = tokens,
        .sequences = frame->records,
        .lengths = frame->lengths,
        .positions = frame->positions + first,
        .qkv = zf_element(zf_value_at(frame, node->in[0]), type, first * node->in[0].width),
        .gates = zf_element(zf_value_at(frame, node->in[1]), type, first * gate_stride),
        .gate_stride = gate_stride,
        .log_rates = zf_param_at(frame, node->weight).weights,
        .step_biases = zf_param_at(frame, node->bias).weights,
        .out = zf_element(zf_value_at(frame, node->out), type, first * node->out.width),
        .workspace = frame->workspace,
        .cache = zf_cache_of(frame, node),
        .slots = frame->cache.entries ? frame->cache.token_slots + first : NULL};
}

static void delta_rule_forward(const zf_frame *frame, const zf_graph_node *node) {
    int64_t singles = frame->cache.tokens, in_records = frame->tokens - singles;
    zf_op op = {ZF_OP_delta_rule, .as.delta_rule = delta_rule_op(frame, node, 0, in_records)};
    if (in_records > 0)
        frame->emit(frame->sink, &op);
    op.as.delta_rule = delta_rule_op(frame, node, in_records, singles);
    op.as.delta_rule.continues = true;
    if (singles > 0)
        frame->emit(frame->sink, &op);
}

/* The tokens' parts of the parameters' gradients follow the operation's own workspace. */
static void delta_rule_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_delta_rule_op rule = delta_rule_op(frame, node, 0, frame->tokens);
    int64_t heads = rule.heads.value_heads;
    int64_t own_bytes = zf_delta_workspace_bytes(rule.type, rule.heads, frame->tokens);
    float *parts = zf_element(frame->workspace, ZF_FP32, own_bytes / ZF_FLOAT_BYTES);
    ZF_EMIT(frame, delta_rule_backward, .rule = rule, .d_out = zf_gradient_at(frame, node->out),
            .d_qkv = zf_gradient_at(frame, node->in[0]),
            .d_gates = zf_gradient_at(frame, node->in[1]), .d_parameters = parts);
    for (int64_t i = 0; i < 2; i++) {
        float *gradient = zf_param_at(frame, node->weight + i).gradient;
        if (gradient)
            ZF_EMIT(frame, sum_rows, .type = ZF_FP32, .rows = frame->tokens, .width = heads,
                    .stride = 2 * heads, .d_out = parts + i * heads,
                    .accumulate = frame->accumulates, .sums = gradient);
    }
}

static int64_t delta_rule_workspace(const zf_graph *graph, const zf_graph_node *node,
                                    zf_room room) {
    return zf_add(zf_delta_workspace_bytes(graph->type, node->as.delta_rule, room.tokens),
                  zf_multiply(room.tokens, node->in[1].width * ZF_FLOAT_BYTES));
}

const zf_node_rules zf_delta_rule_rules = {delta_rule_forward, delta_rule_backward, NULL,
                                           delta_rule_workspace};
