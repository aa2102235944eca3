/* logits [T][V] = in [T][H] x table [V][H]' + bias [V]. Their gradient is written over them. */
#include "graph/nodes/head.h"

#include "graph/emit.h"
#include "graph/nodes/adapter.h"

/* Rows are padded so that tensor cores find them aligned. */
int64_t zf_logit_stride(const zf_graph *graph) {
    return zf_round_up(zf_graph_head(graph)->columns, 64);
}

static int64_t d_logit_stride(const zf_graph *graph) {
    return zf_logit_stride(graph) * ZF_FLOAT_BYTES / zf_dtype_bytes(graph->type);
}

static int64_t head_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    (void)node;
    return room.tokens * zf_logit_stride(graph) * ZF_FLOAT_BYTES;
}

/* The logits of `count` of the table's columns from `first` on, at the start of their rows. */
static void emit_logits(const zf_frame *frame, const zf_graph_node *node, int64_t first,
                        int64_t count) {
    const zf_graph *graph = frame->graph;
    int64_t hidden = node->in[0].width;
    const void *bias = zf_param_at(frame, node->bias).weights;
    ZF_EMIT(frame, gemm, .type = graph->type, .c_type = ZF_FP32, .m = frame->tokens, .n = count,
            .k = hidden, .a = zf_value_at(frame, node->in[0]),
            .b = zf_element(zf_param_at(frame, node->weight).weights, graph->type, first * hidden),
            .transpose_b = true, .scale = (float)node->scale, .c = frame->workspace,
            .c_stride = zf_logit_stride(graph),
            .bias = bias ? zf_element(bias, graph->type, first) : NULL);
}

static void head_forward(const zf_frame *frame, const zf_graph_node *node) {
    if (!zf_graph_head(frame->graph)->is_tied)
        zf_place_token_rows(frame, node);
    emit_logits(frame, node, 0, zf_graph_head(frame->graph)->columns);
}

static zf_op loss_op(const zf_frame *frame, float scale) {
    const zf_graph *graph = frame->graph;
    return (zf_op){ZF_OP_cross_entropy,
                   .as.cross_entropy = {.type = graph->type,
                                        .tokens = frame->tokens,
                                        .vocab = zf_graph_head(graph)->columns,
                                        .stride = zf_logit_stride(graph),
                                        .logits = frame->workspace,
                                        .targets = frame->targets,
                                        .scale = scale,
                                        .results = frame->results,
                                        .d_logits = scale != 0 ? frame->workspace : NULL,
                                        .d_stride = d_logit_stride(graph),
                                        .logsumexp = frame->logsumexp,
                                        .cap = (float)zf_graph_head_node(graph)->as.head.cap}};
}

static zf_op squared_error_op(const zf_frame *frame, float scale) {
    const zf_graph *graph = frame->graph;
    return (zf_op){ZF_OP_squared_error,
                   .as.squared_error = {.type = graph->type,
                                        .tokens = frame->tokens,
                                        .stride = zf_logit_stride(graph),
                                        .d_stride = d_logit_stride(graph),
                                        .logits = frame->workspace,
                                        .targets = (const void *)frame->targets,
                                        .scale = scale,
                                        .results = frame->results,
                                        .d_logits = scale != 0 ? frame->workspace : NULL}};
}

void zf_emit_loss(const zf_frame *frame, float scale) {
    zf_op loss = frame->graph->regresses ? squared_error_op(frame, scale) : loss_op(frame, scale);
    frame->emit(frame->sink, &loss);
}

/* d_table [count][H] = d_logits' x in, from logit `first` of each row on. */
static void emit_table_gradient(const zf_frame *frame, const zf_graph_node *node, int64_t first,
                                int64_t count, float *gradient) {
    const zf_graph *graph = frame->graph;
    ZF_EMIT(frame, gemm, .type = graph->type, .c_type = ZF_FP32, .m = count, .n = node->in[0].width,
            .k = frame->tokens, .a = zf_element(frame->workspace, graph->type, first),
            .a_stride = d_logit_stride(graph), .transpose_a = true,
            .b = zf_value_at(frame, node->in[0]), .scale = (float)node->scale,
            .addend = frame->accumulates ? gradient : NULL, .c = gradient);
}

/* The table's gradient comes first, since the input's overwrites the input. */
static void head_backward(const zf_frame *frame, const zf_graph_node *node) {
    const zf_graph *graph = frame->graph;
    zf_param_address table = zf_param_at(frame, node->weight);
    int64_t vocab = zf_graph_head(graph)->columns, hidden = node->in[0].width;
    float *d_bias = zf_param_at(frame, node->bias).gradient;
    if (d_bias)
        ZF_EMIT(frame, sum_rows, .type = graph->type, .rows = frame->tokens, .width = vocab,
                .d_out = frame->workspace, .stride = d_logit_stride(graph),
                .accumulate = frame->accumulates, .sums = d_bias, .scale = (float)node->scale);
    if (table.gradient && !frame->logsumexp)
        emit_table_gradient(frame, node, 0, vocab, table.gradient);
    for (zf_token_run run = {0}; zf_next_tokens(graph, zf_token_rows(frame, node), &run);)
        emit_table_gradient(frame, node, run.id, run.count,
                            zf_param_at(frame, node->adapter).gradient + run.row * hidden);
    ZF_EMIT(frame, gemm, .type = graph->type, .c_type = graph->type, .m = frame->tokens,
            .n = hidden, .k = vocab, .a = frame->workspace, .a_stride = d_logit_stride(graph),
            .b = table.weights, .scale = (float)node->scale,
            .c = zf_gradient_at(frame, node->in[0]));
}

void zf_head_slice_gradient(const zf_frame *frame, const zf_graph_node *head, float scale,
                            int64_t first, int64_t count, float *gradient) {
    emit_logits(frame, head, first, count);
    zf_op loss = loss_op(frame, scale);
    loss.as.cross_entropy.is_slice = true;
    loss.as.cross_entropy.first = first;
    loss.as.cross_entropy.vocab = count;
    frame->emit(frame->sink, &loss);
    emit_table_gradient(frame, head, 0, count, gradient);
}

const zf_node_rules zf_head_rules = {head_forward, head_backward, NULL, head_workspace};
