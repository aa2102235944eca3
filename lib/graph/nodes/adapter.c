#include "graph/nodes/adapter.h"

/* Token rows */

bool zf_next_tokens(const zf_graph *graph, int64_t end, zf_token_run *run) {
    const int64_t *ids = graph->lora.tokens;
    *run = (zf_token_run){.row = run->row + run->count};
    while (run->row + run->count < end && ids[run->row + run->count] == ids[run->row] + run->count)
        run->count++;
    run->id = run->count > 0 ? ids[run->row] : 0;
    return run->count > 0;
}

int64_t zf_token_rows(const zf_frame *frame, const zf_graph_node *node) {
    return node->adapter == ZF_NO_PARAM
               ? 0
               : zf_layer_param(frame->graph, frame->layer, node->adapter)->columns;
}

void zf_place_token_rows(const zf_frame *frame, const zf_graph_node *node) {
    const zf_graph *graph = frame->graph;
    const void *rows = zf_param_at(frame, node->adapter).weights;
    const void *table = zf_param_at(frame, node->weight).weights;
    int64_t length = zf_layer_param(graph, frame->layer, node->weight)->length;
    for (zf_token_run run = {0}; zf_next_tokens(graph, zf_token_rows(frame, node), &run);)
        ZF_EMIT(frame, move_columns, .columns = run.count,
                .column_bytes = length * zf_dtype_bytes(graph->type),
                .from = zf_element(rows, graph->type, run.row * length),
                .to = zf_element(table, graph->type, run.id * length));
}

/* A linear layer's adapter. For its m modules that have one, a single GEMM gives
 * reduced [T][m r] = dropout(in) x A', and each then adds reduced [T][r] x B to its part of out. */

static bool has_dropout(const zf_frame *frame) {
    return frame->record_numbers && frame->graph->lora.dropout > 0;
}

/* Modules that share a GEMM share their mask. */
static void emit_dropout(const zf_frame *frame, const zf_graph_node *node, const void *in,
                         void *out, bool accumulate) {
    ZF_EMIT(frame, dropout, .type = frame->graph->type, .tokens = frame->tokens,
            .width = node->in[0].width, .in = in, .out = out, .addend = accumulate ? out : NULL,
            .records = frame->record_numbers, .positions = frame->positions,
            .key = zf_dropout_key_of(frame, node), .rate = (float)frame->graph->lora.dropout);
}

/* What is dropped out is never saved: backward draws the same mask again. */
static const void *adapter_input(const zf_frame *frame, const zf_graph_node *node) {
    if (!has_dropout(frame))
        return zf_value_at(frame, node->in[0]);
    emit_dropout(frame, node, zf_value_at(frame, node->in[0]), frame->workspace, false);
    return frame->workspace;
}

int64_t zf_adapter_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    bool drops = zf_is_adapted(node) && graph->lora.dropout > 0;
    return drops ? zf_multiply(room.tokens, node->in[0].width * zf_dtype_bytes(graph->type)) : 0;
}

typedef struct {
    int64_t next_module;
    zf_value out, reduced;
    zf_param_address b;
} adapted_module;

/* Moves `at`, which starts as {0}, on. The B matrices follow the node's A matrices. */
static bool next_adapted(const zf_frame *frame, const zf_graph_node *node, adapted_module *at) {
    int64_t rank = frame->graph->lora.rank;
    while (at->next_module < node->as.linear.modules) {
        int64_t module = at->next_module++;
        const zf_param *matrix = zf_layer_param(frame->graph, frame->layer,
                                                node->weight + module * zf_params_a_module(node));
        at->out = (zf_value){node->out.activation, at->out.first + at->out.width, matrix->length};
        if (!(node->as.linear.adapted >> module & 1))
            continue;
        zf_value all = node->as.linear.reduced;
        at->reduced = (zf_value){all.activation, at->reduced.first + at->reduced.width, rank};
        at->b = zf_param_at(frame, node->adapter + (all.width + at->reduced.first) / rank);
        return true;
    }
    return false;
}

void zf_adapter_reduce(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    const void *in = adapter_input(frame, node);
    ZF_EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens,
            .n = node->as.linear.reduced.width, .k = node->in[0].width, .a = in,
            .b = zf_param_at(frame, node->adapter).weights, .transpose_b = true,
            .c = zf_value_at(frame, node->as.linear.reduced));
}

static float adapter_scale(const zf_frame *frame, const zf_graph_node *node) {
    return (float)(node->scale * frame->graph->lora.scale);
}

void zf_adapter_forward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    zf_adapter_reduce(frame, node);
    for (adapted_module at = {0}; next_adapted(frame, node, &at);)
        ZF_EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = at.out.width,
                .k = at.reduced.width, .a = zf_value_at(frame, at.reduced),
                .a_stride = zf_stride_of(frame, at.reduced), .b = at.b.weights,
                .scale = adapter_scale(frame, node), .addend = zf_value_at(frame, at.out),
                .c = zf_value_at(frame, at.out), .c_stride = node->out.width);
}

/* dB [r][n] = reduced' x d_out, and then d_reduced = d_out x B' takes the place of reduced. Last,
 * d_in += dropout(d_reduced x A). */
void zf_adapter_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    zf_value reduced = node->as.linear.reduced;
    for (adapted_module at = {0}; next_adapted(frame, node, &at);) {
        ZF_EMIT(frame, gemm, .type = type, .c_type = ZF_FP32, .m = at.reduced.width,
                .n = at.out.width, .k = frame->tokens, .a = zf_value_at(frame, at.reduced),
                .transpose_a = true, .a_stride = reduced.width, .b = zf_gradient_at(frame, at.out),
                .b_stride = node->out.width, .scale = adapter_scale(frame, node),
                .addend = frame->accumulates ? at.b.gradient : NULL, .c = at.b.gradient);
        ZF_EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens,
                .n = at.reduced.width, .k = at.out.width, .a = zf_gradient_at(frame, at.out),
                .a_stride = node->out.width, .b = at.b.weights, .transpose_b = true,
                .scale = adapter_scale(frame, node), .c = zf_gradient_at(frame, at.reduced),
                .c_stride = reduced.width);
    }
    void *d_in = zf_gradient_at(frame, node->in[0]);
    bool drops = has_dropout(frame);
    ZF_EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = node->in[0].width,
            .k = reduced.width, .a = zf_gradient_at(frame, reduced),
            .b = zf_param_at(frame, node->adapter).weights, .addend = drops ? NULL : d_in,
            .c = drops ? frame->workspace : d_in);
    if (drops)
        emit_dropout(frame, node, frame->workspace, d_in, true);
}

/* dA [m r][k] = d_reduced' x dropout(in) */
void zf_adapter_weight_gradient(const zf_frame *frame, const zf_graph_node *node) {
    float *d_a = zf_param_at(frame, node->adapter).gradient;
    const void *in = adapter_input(frame, node);
    ZF_EMIT(frame, gemm, .type = frame->graph->type, .c_type = ZF_FP32,
            .m = node->as.linear.reduced.width, .n = node->in[0].width, .k = frame->tokens,
            .a = zf_gradient_at(frame, node->as.linear.reduced), .transpose_a = true, .b = in,
            .addend = frame->accumulates ? d_a : NULL, .c = d_a);
}
