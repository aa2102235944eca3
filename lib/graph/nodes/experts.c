/* The block's side of a mixture of experts: see graph/experts.h. The node's inputs are the experts'
 * input, the router's logits, and any shared expert's result. */
#include "graph/experts.h"

#include "graph/nodes/node.h"

enum { INPUT, LOGITS, SHARED };

/* The routing's arrays, from the frame's first token on. */
static zf_routing routing_of(const zf_frame *frame) {
    const zf_graph *graph = frame->graph;
    zf_area_address pass = frame->areas[ZF_LAYER_INPUT];
    zf_routing at = zf_routing_in(frame->routing, graph, pass.rows);
    int64_t choice = pass.first * graph->experts.top_k;
    at.input = zf_element(at.input, graph->type, pass.first * graph->hidden);
    at.sums += pass.first * graph->hidden;
    at.chosen += choice, at.weights += choice, at.d_weights += choice;
    at.gates += pass.first, at.d_gates += pass.first;
    return at;
}

static zf_route_op route_op(const zf_frame *frame, const zf_graph_node *node) {
    const zf_graph *graph = frame->graph;
    zf_routing at = routing_of(frame);
    return (zf_route_op){.type = graph->type,
                         .tokens = frame->tokens,
                         .experts = graph->experts.count,
                         .top_k = graph->experts.top_k,
                         .normalizes = node->as.experts.normalizes,
                         .logits = zf_value_at(frame, node->in[LOGITS]),
                         .chosen = at.chosen,
                         .weights = at.weights,
                         .gates = node->in[LOGITS].width > graph->experts.count ? at.gates : NULL};
}

static void copy_rows(const zf_frame *frame, void *to, const void *from) {
    ZF_EMIT(frame, move_columns, .columns = frame->tokens, .from = from, .to = to,
            .column_bytes = frame->graph->hidden * zf_dtype_bytes(frame->graph->type));
}

static void route(const zf_frame *frame, const zf_graph_node *node, bool sums_chances) {
    zf_routing at = routing_of(frame);
    zf_route_op op = route_op(frame, node);
    op.chances = sums_chances ? frame->workspace : NULL;
    frame->emit(frame->sink, &(zf_op){ZF_OP_route, .as.route = op});
    if (sums_chances)
        ZF_EMIT(frame, sum_rows, .type = ZF_FP32, .rows = op.tokens, .width = op.experts,
                .d_out = op.chances, .accumulate = true, .sums = at.chance_sums);
    copy_rows(frame, at.input, zf_value_at(frame, node->in[INPUT]));
}

void zf_emit_routing(const zf_frame *frame) {
    route(frame, zf_experts_of(frame->graph, frame->layer), false);
}

/* The sums are in fp32, or each expert's small part would be rounded at the stream's size. */
static void experts_forward(const zf_frame *frame, const zf_graph_node *node) {
    route(frame, node, frame->sums_chances);
    zf_op add = {ZF_OP_combine, .as.combine = {.type = frame->graph->type,
                                               .rows = frame->tokens,
                                               .width = frame->graph->hidden,
                                               .top_k = 1,
                                               .in = zf_value_at(frame, node->in[ZF_ADDEND]),
                                               .overwrites = true,
                                               .sums = routing_of(frame).sums}};
    frame->emit(frame->sink, &add);
    if (!node->in[SHARED].activation)
        return;
    add.as.combine.in = zf_value_at(frame, node->in[SHARED]);
    add.as.combine.weights = route_op(frame, node).gates;
    add.as.combine.overwrites = false;
    frame->emit(frame->sink, &add);
}

static void round_sums(const zf_frame *frame, void *to) {
    ZF_EMIT(frame, round_columns, .type = frame->graph->type, .columns = frame->tokens,
            .length = frame->graph->hidden, .from = routing_of(frame).sums, .to = to);
}

void zf_emit_experts_result(const zf_frame *frame) {
    round_sums(frame, zf_value_at(frame, zf_experts_of(frame->graph, frame->layer)->out));
}

/* The groups have run, and left the gradients of their input and their weights. */
static void experts_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_routing at = routing_of(frame);
    zf_route_op op = route_op(frame, node);
    void *d_shared = zf_gradient_at(frame, node->in[SHARED]);
    round_sums(frame, zf_gradient_at(frame, node->in[INPUT]));
    if (d_shared)
        copy_rows(frame, d_shared, zf_gradient_at(frame, node->out));
    if (op.gates)
        ZF_EMIT(frame, weigh, .type = op.type, .rows = op.tokens, .width = frame->graph->hidden,
                .weights = op.gates, .d_weights = at.d_gates, .gradient = d_shared,
                .values = zf_value_at(frame, node->in[SHARED]));
    ZF_EMIT(frame, route_backward, .route = op, .d_weights = at.d_weights, .d_gates = at.d_gates,
            .d_chances = frame->graph->experts.aux_weight > 0 ? at.d_chances : NULL,
            .d_logits = zf_gradient_at(frame, node->in[LOGITS]));
}

static int64_t experts_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    return zf_max(zf_multiply(room.tokens, graph->experts.count * ZF_FLOAT_BYTES),
                  zf_group_workspace(graph, node, room));
}

const zf_node_rules zf_experts_rules = {
    .forward = experts_forward, .backward = experts_backward, .workspace_bytes = experts_workspace};
