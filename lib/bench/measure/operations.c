#include "bench/measure/operations.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/memory.h"
#include "bench/measure/operands.h"
#include "bench/measure/report.h"
#include "graph/costs.h"
#include "model/objective.h"

#define N "%" PRId64
#define OP(name, ...) (&(zf_op){.kind = ZF_OP_##name, .as.name = {__VA_ARGS__}})

typedef struct {
    const zf_micro_batch *batch;
    const zf_shape *shape;
    zf_dtype type;
    int64_t tokens;
    zf_operands operands;
    const char *name; /* of the operation in hand */
    double progress;
    json_t *rows;
    zf_error failure; /* the first; after it, nothing more is timed */
} bench;

static void *elements(bench *it, int64_t count) {
    return zf_operand_random(&it->operands, it->type, count);
}

static float *floats(bench *it, int64_t count) {
    return zf_operand_random(&it->operands, ZF_FP32, count);
}

static void *room(bench *it, int64_t count) {
    return zf_operand_room(&it->operands, it->type, count);
}

static float *float_room(bench *it, int64_t count) {
    return zf_operand_room(&it->operands, ZF_FP32, count);
}

static int32_t *indices(bench *it, int64_t count, int64_t limit) {
    return zf_operand_indices(&it->operands, count, limit);
}

/* `use` tells apart the rows of one operation, and may be NULL. The format gives the shape. */
ZF_PRINTF(4)
static void add_row(bench *it, const zf_op *op, const char *use, const char *format, ...) {
    zf_fixture *fixture = it->operands.buffers.fixture;
    va_list values;
    va_start(values, format);
    json_t *row = json_pack("{ss ss* so}", "name", it->name, "use", use, "shape",
                            json_vsprintf(format, values));
    va_end(values);
    zf_add_row(it->rows, row);
    zf_console_progress(fixture->console, it->progress, "timing %s %s", it->name, use ? use : "");
    double seconds = 0;
    if (!zf_time_op(&it->operands, op, fixture->request.seconds, &seconds, &it->failure))
        it->operands.buffers.failure = it->failure;
    zf_cost cost = zf_cost_of(op, NULL);
    zf_set_number(row, "seconds", seconds);
    zf_set_number(row, "flops", cost.flops);
    zf_set_number(row, "bytes", cost.bytes);
}

/* GEMMs */

typedef struct {
    zf_gemm_op op; /* its sizes, types and strides */
    bool has_bias;
    enum { OVERWRITES, ADDS_RESIDUAL, ACCUMULATES } output;
} gemm_use;

static void time_one_gemm(bench *it, const char *layer, const char *form, gemm_use wanted) {
    zf_gemm_op op = wanted.op;
    int64_t c_count = op.m * zf_c_stride(&op);
    op.type = it->type;
    op.a = elements(it, (op.transpose_a ? op.k : op.m) * zf_a_stride(&op));
    op.b = elements(it, op.k * op.n);
    op.bias = wanted.has_bias ? elements(it, op.n) : NULL;
    op.c = (wanted.output == ACCUMULATES ? zf_operand_random : zf_operand_room)(&it->operands,
                                                                                op.c_type, c_count);
    if (wanted.output != OVERWRITES)
        op.addend = wanted.output == ACCUMULATES ? op.c : elements(it, c_count);
    char *use = zf_format("%s %s", layer, form);
    add_row(it, &(zf_op){ZF_OP_gemm, .as.gemm = op}, use, N "x" N "x" N, op.m, op.n, op.k);
    free(use);
}

typedef struct {
    int64_t tokens, in, out;
    bool has_bias, feeds_residual;
} linear_sizes;

static void time_linear_layer(bench *it, const char *name, linear_sizes sizes) {
    int64_t tokens = sizes.tokens, in = sizes.in, out = sizes.out;
    time_one_gemm(it, name, "forward",
                  (gemm_use){.op = {.c_type = it->type, .m = tokens, .n = out, .k = in},
                             .has_bias = sizes.has_bias,
                             .output = sizes.feeds_residual ? ADDS_RESIDUAL : OVERWRITES});
    time_one_gemm(
        it, name, "d_input",
        (gemm_use){
            .op = {.c_type = it->type, .m = tokens, .n = in, .k = out, .transpose_b = true}});
    time_one_gemm(
        it, name, "d_weight",
        (gemm_use){.op = {.c_type = ZF_FP32, .m = in, .n = out, .k = tokens, .transpose_a = true}});
}

/* The head takes a micro-batch in chunks of this many tokens. */
static int64_t chunk_tokens(const bench *it) {
    return zf_head_chunk(it->tokens, it->tokens);
}

static int64_t head_columns(const bench *it) {
    return zf_objective_of(it->shape)->has_classes ? zf_max(it->shape->labels, 2)
                                                   : it->shape->vocab;
}

static void time_head(bench *it) {
    int64_t tokens = chunk_tokens(it), vocab = head_columns(it), hidden = it->shape->hidden;
    int64_t stride = zf_max(zf_logit_stride(&it->batch->layout->graph), vocab);
    // clang-format off
    time_one_gemm(it, "head", "forward", (gemm_use){.op = {
        .c_type = ZF_FP32, .m = tokens, .n = vocab, .k = hidden, .transpose_b = true, .c_stride = stride}});
    time_one_gemm(it, "head", "d_input", (gemm_use){.op = {
        .c_type = it->type, .m = tokens, .n = hidden, .k = vocab, .a_stride = stride}});
    time_one_gemm(it, "head", "d_weight", (gemm_use){.output = ACCUMULATES, .op = {
        .c_type = ZF_FP32, .m = vocab, .n = hidden, .k = tokens, .transpose_a = true, .a_stride = stride}});
    // clang-format on
}

/* One expert's, on an even share of the tokens. */
static void time_expert(bench *it) {
    const zf_experts *experts = &it->shape->experts;
    int64_t rows = zf_divide_up(it->tokens * experts->top_k, experts->count);
    int64_t hidden = it->shape->hidden;
    time_linear_layer(it, "expert up",
                      (linear_sizes){rows, hidden, 2 * experts->ffn, experts->bias, false});
    time_linear_layer(it, "expert down",
                      (linear_sizes){rows, experts->ffn, hidden, experts->bias, false});
}

static void time_gemm(bench *it) {
    static const char *const names[] = {"qkv", "out", "up", "down"};
    const zf_graph *graph = &it->batch->layout->graph;
    const zf_subgraph *block = zf_graph_layer(graph, 0)->subgraph;
    for (int64_t i = 0, linears = 0; i < block->node_count; i++) {
        const zf_graph_node *node = &block->nodes[i];
        if (node->kind != ZF_NODE_LINEAR)
            continue;
        bool is_router = zf_layer_param(graph, 0, node->weight)->is_router;
        time_linear_layer(it, is_router ? "router" : names[zf_min(linears++, ZF_COUNT(names) - 1)],
                          (linear_sizes){it->tokens, node->in[0].width, node->out.width,
                                         node->bias != ZF_NO_PARAM,
                                         node->in[ZF_ADDEND].activation != 0});
    }
    if (graph->experts.count > 0)
        time_expert(it);
    time_head(it);
}

/* Attention */

typedef struct {
    void *q, *k, *v;
    int64_t stride;
} qkv;

/* Side by side in each row. */
static qkv qkv_in(bench *it, void *(*take)(bench *, int64_t)) {
    const zf_shape *shape = it->shape;
    int64_t q = shape->heads * shape->head_size, kv = shape->kv_heads * shape->head_size;
    void *first = take(it, it->tokens * (q + 2 * kv));
    if (!first)
        return (qkv){0};
    return (qkv){first, zf_element(first, it->type, q), zf_element(first, it->type, q + kv),
                 q + 2 * kv};
}

static int64_t longest(const zf_micro_batch *batch) {
    int64_t length = 0;
    for (int64_t i = 0; i < batch->sequences; i++)
        length = zf_max(length, batch->lengths[i]);
    return length;
}

static zf_attention_op attention_of(bench *it, int64_t window, bool fused) {
    const zf_shape *shape = it->shape;
    int64_t layer = 0;
    while (shape->recurs[layer])
        layer++;
    int64_t workspace_bytes =
        zf_workspace_bytes(&it->batch->layout->graph, layer, it->batch->layout->micro_batch);
    qkv in = qkv_in(it, elements);
    return (zf_attention_op){.type = it->type,
                             .sequences = it->batch->sequences,
                             .length = longest(it->batch),
                             .heads = shape->heads,
                             .kv_heads = shape->kv_heads,
                             .head_size = shape->head_size,
                             .window = window,
                             .lengths = it->batch->lengths,
                             .q = in.q,
                             .k = in.k,
                             .v = in.v,
                             .q_stride = in.stride,
                             .k_stride = in.stride,
                             .v_stride = in.stride,
                             .out = room(it, it->tokens * shape->heads * shape->head_size),
                             .logsumexp = float_room(it, it->tokens * shape->heads),
                             .workspace =
                                 zf_buffers_take(&it->operands.buffers, workspace_bytes, false),
                             .workspace_bytes = workspace_bytes,
                             .scale = 1 / sqrtf((float)shape->head_size),
                             .fused = fused,
                             .is_bidirectional = shape->encoder_layers > 0,
                             .cap = (float)shape->score_cap};
}

static void time_one_attention(bench *it, int64_t window, bool fused, bool backward) {
    zf_device *device = it->operands.buffers.fixture->device;
    zf_attention_op forward = attention_of(it, window, fused);
    zf_op op = {ZF_OP_attention, .as.attention = forward};
    if (backward) {
        qkv d = qkv_in(it, room);
        void *d_out = elements(it, it->tokens * forward.heads * forward.head_size);
        if (d_out)
            device->launch(device, &op); /* backward reads what forward wrote */
        op = *OP(attention_backward, .attention = forward, .d_out = d_out, .d_q = d.q, .d_k = d.k,
                 .d_v = d.v);
        if (it->shape->positions == ZF_ROTARY_POSITIONS) {
            op.as.attention_backward.rope_table = floats(it, forward.length * forward.head_size);
            op.as.attention_backward.positions = indices(it, it->tokens, forward.length);
        }
    }
    bool is_ragged = false;
    for (int64_t i = 0; i < forward.sequences; i++)
        is_ragged |= forward.lengths[i] < forward.length;
    char *slides = window < forward.length ? zf_format(" window " N, window) : NULL;
    const char *path = fused ? "fused" : "batched";
    add_row(it, &op, device->card ? path : NULL, N "x%s" N " " N "/" N "x" N "%s",
            forward.sequences, is_ragged ? "<=" : "", forward.length, forward.heads,
            forward.kv_heads, forward.head_size, slides ? slides : "");
    free(slides);
}

/* With each window that the model's layers have, on each path that the device has. */
static void time_each_attention(bench *it, bool backward) {
    int64_t length = longest(it->batch);
    bool has_layer[2] = {false, false};
    for (int64_t layer = 0; layer < it->shape->layers; layer++)
        has_layer[it->shape->slides[layer] && it->shape->window < length] |=
            !it->shape->recurs[layer];
    for (int slides = 0; slides <= 1; slides++)
        for (int fused = it->batch->fuses_attention; has_layer[slides] && fused >= 0; fused--)
            time_one_attention(it, slides ? it->shape->window : length, fused, backward);
}

static void time_attention(bench *it) {
    time_each_attention(it, false);
}

static void time_attention_backward(bench *it) {
    time_each_attention(it, true);
}

static void time_sinks_backward(bench *it) {
    int64_t tokens = it->tokens, heads = it->shape->heads, size = it->shape->head_size;
    add_row(it,
            OP(sinks_backward, .type = it->type, .tokens = tokens, .heads = heads,
               .head_size = size, .sinks = elements(it, heads),
               .out = elements(it, tokens * heads * size),
               .d_out = elements(it, tokens * heads * size),
               .logsumexp = floats(it, tokens * heads), .d_sinks = float_room(it, heads)),
            NULL, N "x" N "x" N, tokens, heads, size);
}

/* A step of sampling: the last token of each sequence, with all of them as long as the longest. */
static void time_cached_attention(bench *it) {
    const zf_shape *shape = it->shape;
    int64_t count = it->batch->sequences, length = longest(it->batch), rows = count * length;
    int64_t q = shape->heads * shape->head_size, kv = shape->kv_heads * shape->head_size;
    add_row(it,
            OP(cached_attention, .type = it->type, .tokens = count, .heads = shape->heads,
               .kv_heads = shape->kv_heads, .head_size = shape->head_size, .window = length,
               .keys = rows, .slots = indices(it, count, count),
               .positions = zf_operand_indices_from(&it->operands, count, length - 1, length),
               .table = indices(it, rows, rows), .table_stride = length,
               .cache = elements(it, rows * 2 * kv), .q = elements(it, count * q), .q_stride = q,
               .out = room(it, count * q), .scale = 1 / sqrtf((float)shape->head_size)),
            NULL, N "x" N " " N "/" N "x" N, count, length, shape->heads, shape->kv_heads,
            shape->head_size);
}

/* A gated delta net, if the model has one */

static int32_t *whole_positions(bench *it, int64_t *tokens) {
    return zf_operand_positions(&it->operands, it->batch->lengths, it->batch->sequences, tokens);
}

static void time_convolution(bench *it, bool backward) {
    const zf_delta_net *net = &it->shape->delta_net;
    if (net->taps == 0)
        return;
    int64_t channels = zf_delta_qkv_width(net->heads), weights = net->taps * channels;
    zf_convolve_op of = {it->type, 0, channels, net->taps, .in_stride = channels};
    of.positions = whole_positions(it, &of.tokens);
    int64_t count = of.tokens * channels, bands = zf_divide_up(of.tokens, ZF_CONVOLVED_BAND);
    of.in = elements(it, count), of.weights = elements(it, weights), of.out = room(it, count);
    zf_op op = {ZF_OP_convolve, .as.convolve = of};
    if (backward)
        op =
            *OP(convolve_backward, .convolve = of, .d_in = of.out,
                .d_out = zf_operand_used_up(&it->operands, it->type, count),
                .d_weights = float_room(it, weights), .band_sums = float_room(it, bands * weights));
    add_row(it, &op, NULL, N "x" N "x" N, of.tokens, channels, net->taps);
}

static void time_convolve(bench *it) {
    time_convolution(it, false);
}

static void time_convolve_backward(bench *it) {
    time_convolution(it, true);
}

static void time_recurrence(bench *it, bool backward) {
    zf_delta_heads heads = it->shape->delta_net.heads;
    if (heads.value_heads == 0)
        return;
    zf_delta_rule_op of = {it->type,
                           heads,
                           0,
                           it->batch->sequences,
                           it->batch->lengths,
                           .gate_stride = 2 * heads.value_heads};
    of.positions = whole_positions(it, &of.tokens);
    int64_t inputs = of.tokens * zf_delta_qkv_width(heads), gates = of.tokens * of.gate_stride;
    of.qkv = elements(it, inputs), of.gates = elements(it, gates);
    of.log_rates = of.step_biases = elements(it, heads.value_heads);
    of.out = elements(it, of.tokens * heads.value_heads * heads.value_size);
    of.workspace = zf_buffers_take(&it->operands.buffers,
                                   zf_delta_workspace_bytes(it->type, heads, of.tokens), false);
    zf_op op = {ZF_OP_delta_rule, .as.delta_rule = of};
    if (backward)
        op = *OP(delta_rule_backward, .rule = of, .d_out = of.out, .d_qkv = room(it, inputs),
                 .d_gates = room(it, gates), .d_parameters = float_room(it, gates));
    add_row(it, &op, NULL, N "x" N " " N "x" N "/" N "x" N, of.sequences, longest(it->batch),
            heads.key_heads, heads.key_size, heads.value_heads, heads.value_size);
}

static void time_delta_rule(bench *it) {
    time_recurrence(it, false);
}

static void time_delta_rule_backward(bench *it) {
    time_recurrence(it, true);
}

/* The rest of a pass */

static void time_embed(bench *it) {
    const zf_shape *shape = it->shape;
    int64_t tokens = it->tokens, width = shape->hidden, length = it->batch->job->seq_len;
    bool has_positions = shape->positions == ZF_LEARNED_POSITIONS;
    add_row(it,
            OP(embed, .type = it->type, .tokens = tokens, .width = width,
               .table = elements(it, shape->vocab * width),
               .position_table = has_positions ? elements(it, length * width) : NULL,
               .ids = indices(it, tokens, shape->vocab), .positions = indices(it, tokens, length),
               .out = room(it, tokens * width)),
            NULL, N "x" N, tokens, width);
}

/* The embedding's first slice, with every token in it. */
static void time_embed_backward(bench *it) {
    int64_t tokens = it->tokens, width = it->shape->hidden;
    int64_t count = it->batch->layout->partition.units[0].size.columns;
    add_row(it,
            OP(embed_backward, .type = it->type, .tokens = tokens, .width = width, .count = count,
               .frozen_id = -1, .d_out = elements(it, tokens * width),
               .ids = indices(it, tokens, count), .gradient = floats(it, count * width)),
            NULL, N "x" N, tokens, width);
}

static zf_norm_op norm_of(bench *it) {
    bool centred = it->shape->norm == ZF_LAYER_NORM;
    int64_t width = it->shape->hidden;
    return (zf_norm_op){.type = it->type,
                        .rows = it->tokens,
                        .width = width,
                        .centred = centred,
                        .epsilon = (float)it->shape->norm_epsilon,
                        .in = elements(it, it->tokens * width),
                        .weight = elements(it, width),
                        .bias = centred ? elements(it, width) : NULL};
}

static void time_norm(bench *it) {
    zf_norm_op op = norm_of(it);
    op.out = room(it, op.rows * op.width);
    add_row(it, &(zf_op){ZF_OP_norm, .as.norm = op}, NULL, N "x" N, op.rows, op.width);
}

static void time_norm_backward(bench *it) {
    int64_t rows = it->tokens, width = it->shape->hidden;
    zf_norm_op norm = norm_of(it);
    norm.out = elements(it, rows * width);
    add_row(it,
            OP(norm_backward, .norm = norm, .d_out = norm.out, .adds_to_d_in = true,
               .d_in = elements(it, rows * width), .d_weight = float_room(it, width),
               .d_bias = norm.bias ? float_room(it, width) : NULL,
               .statistics = float_room(it, 2 * rows)),
            NULL, N "x" N, rows, width);
}

static void time_sum_rows(bench *it) {
    int64_t rows = it->tokens, width = it->shape->hidden;
    add_row(it,
            OP(sum_rows, .type = it->type, .rows = rows, .width = width,
               .d_out = elements(it, rows * width), .sums = float_room(it, width)),
            "d_bias", N "x" N, rows, width);
}

/* Random cosines and sines are no rotation, and would soon leave only zeros and infinities. */
static void time_rope(bench *it) {
    int64_t tokens = it->tokens, heads = it->shape->heads + it->shape->kv_heads,
            size = it->shape->head_size;
    int64_t length = it->batch->job->seq_len;
    if (it->shape->positions == ZF_ROTARY_POSITIONS)
        add_row(it,
                OP(rope, .type = it->type, .tokens = tokens, .heads = heads, .head_size = size,
                   .table = floats(it, length * size), .positions = indices(it, tokens, length),
                   .values = zf_operand_used_up(&it->operands, it->type, tokens * heads * size)),
                NULL, N "x" N "x" N, tokens, heads, size);
}

static void time_activate(bench *it) {
    int64_t count = it->tokens * it->shape->ffn;
    for (int backward = 0; backward <= 1; backward++) {
        void *(*take)(zf_operands *, zf_dtype, int64_t) =
            backward ? zf_operand_used_up : zf_operand_random;
        add_row(it,
                OP(activate, .type = it->type, .rows = it->tokens, .width = it->shape->ffn,
                   .function = it->shape->activation, .backward = backward,
                   .in = take(&it->operands, it->type, count),
                   .factor = it->shape->gated_mlp ? take(&it->operands, it->type, count) : NULL,
                   .out = elements(it, count)),
                backward ? "backward" : "forward", N "x" N, it->tokens, it->shape->ffn);
    }
}

static void time_dropout(bench *it) {
    int64_t count = it->tokens * it->shape->hidden;
    const int32_t *positions = indices(it, it->tokens, it->tokens);
    add_row(it,
            OP(dropout, .type = it->type, .tokens = it->tokens, .width = it->shape->hidden,
               .in = elements(it, count), .out = room(it, count), .records = positions,
               .positions = positions, .rate = 0.1F),
            NULL, N "x" N, it->tokens, it->shape->hidden);
}

static void time_cross_entropy(bench *it) {
    int64_t tokens = chunk_tokens(it), vocab = head_columns(it);
    int64_t stride = zf_max(zf_logit_stride(&it->batch->layout->graph), vocab);
    float *logits = zf_operand_used_up(&it->operands, ZF_FP32, tokens * stride);
    add_row(it,
            OP(cross_entropy, .type = it->type, .tokens = tokens, .vocab = vocab, .stride = stride,
               .logits = logits, .targets = indices(it, tokens, vocab), .scale = 1,
               .results = float_room(it, 2 * tokens), .d_logits = logits,
               .d_stride = stride * zf_dtype_bytes(ZF_FP32) / zf_dtype_bytes(it->type)),
            NULL, N "x" N, tokens, vocab);
}

static void time_squared_error(bench *it) {
    int64_t tokens = chunk_tokens(it);
    add_row(it,
            OP(squared_error, .type = it->type, .tokens = tokens, .stride = 1, .d_stride = 1,
               .logits = floats(it, tokens), .targets = floats(it, tokens), .scale = 1,
               .results = float_room(it, 2 * tokens), .d_logits = room(it, tokens)),
            NULL, N "x1", tokens);
}

/* A mixture's. Each row is taken for another token's, as those of one expert are. */

static zf_route_op route_of(bench *it) {
    int64_t experts = it->shape->experts.count, top_k = it->shape->experts.top_k;
    return (zf_route_op){.type = it->type,
                         .tokens = it->tokens,
                         .experts = experts,
                         .top_k = top_k,
                         .normalizes = it->shape->experts.normalizes,
                         .logits = elements(it, it->tokens * experts),
                         .chosen = indices(it, it->tokens * top_k, experts),
                         .weights = floats(it, it->tokens * top_k)};
}

static void time_route(bench *it) {
    if (it->shape->experts.count > 0)
        add_row(it, &(zf_op){ZF_OP_route, .as.route = route_of(it)}, NULL, N "x" N, it->tokens,
                it->shape->experts.count);
}

static void time_route_backward(bench *it) {
    int64_t tokens = it->tokens, experts = it->shape->experts.count;
    if (experts > 0)
        add_row(it,
                OP(route_backward, .route = route_of(it),
                   .d_weights = floats(it, tokens * it->shape->experts.top_k),
                   .d_logits = room(it, tokens * experts)),
                NULL, N "x" N, tokens, experts);
}

static void time_combine(bench *it) {
    int64_t rows = it->tokens, width = it->shape->hidden;
    if (it->shape->experts.count > 0)
        add_row(it,
                OP(combine, .type = it->type, .rows = rows, .width = width, .top_k = 1,
                   .in = elements(it, rows * width), .weights = floats(it, rows),
                   .sums = floats(it, rows * width)),
                NULL, N "x" N, rows, width);
}

static void time_weigh(bench *it) {
    int64_t rows = it->tokens, width = it->shape->experts.ffn;
    if (it->shape->experts.count > 0)
        add_row(it,
                OP(weigh, .type = it->type, .rows = rows, .width = width,
                   .choices = indices(it, rows, rows), .weights = floats(it, rows),
                   .d_weights = float_room(it, rows), .weighs_values = true,
                   .gradient = zf_operand_used_up(&it->operands, it->type, rows * width),
                   .values = zf_operand_used_up(&it->operands, it->type, rows * width)),
                NULL, N "x" N, rows, width);
}

/* The optimizer's, on the MLP's first matrix, which has a column for each of its inputs */

static int64_t matrix_size(const bench *it) {
    return it->shape->hidden * it->shape->ffn;
}

static int32_t *column_order(bench *it) {
    return indices(it, it->shape->hidden, it->shape->hidden);
}

static void add_matrix_row(bench *it, const zf_op *op) {
    add_row(it, op, NULL, N "x" N, it->shape->hidden, it->shape->ffn);
}

static void time_zero(bench *it) {
    add_matrix_row(it, OP(zero, .to = float_room(it, matrix_size(it)),
                          .bytes = matrix_size(it) * zf_dtype_bytes(ZF_FP32)));
}

static void time_split_columns(bench *it) {
    int64_t columns = it->shape->hidden, length = it->shape->ffn;
    int64_t hot = (int64_t)ceil(it->batch->job->zenflow.topk_ratio * (double)columns);
    add_matrix_row(it, OP(split_columns, .type = it->type, .columns = columns, .hot_columns = hot,
                          .length = length, .gradient = floats(it, matrix_size(it)),
                          .order = column_order(it), .norms = float_room(it, columns),
                          .hot = hot > 0 ? room(it, hot * length) : NULL,
                          .cold = hot < columns ? room(it, (columns - hot) * length) : NULL));
}

static zf_encode_columns_op columns_and_bytes(bench *it) {
    return (zf_encode_columns_op){.columns = it->shape->hidden,
                                  .length = it->shape->ffn,
                                  .values = floats(it, matrix_size(it)),
                                  .bytes = elements(it, zf_divide_up(matrix_size(it), 2)),
                                  .scales = floats(it, it->shape->hidden)};
}

static void time_encode_columns(bench *it) {
    add_matrix_row(it, &(zf_op){ZF_OP_encode_columns, .as.encode_columns = columns_and_bytes(it)});
}

static void time_decode_columns(bench *it) {
    add_matrix_row(it, &(zf_op){ZF_OP_decode_columns, .as.decode_columns = columns_and_bytes(it)});
}

static void time_move_columns(bench *it) {
    add_matrix_row(it, OP(move_columns, .columns = it->shape->hidden,
                          .column_bytes = it->shape->ffn * zf_dtype_bytes(it->type),
                          .from = elements(it, matrix_size(it)), .to_index = column_order(it),
                          .to = room(it, matrix_size(it))));
}

static void time_dequantize(bench *it) {
    int64_t columns = it->shape->hidden, length = it->shape->ffn;
    float *from = floats(it, zf_divide_up(zf_nf4_bytes(columns, length), sizeof *from));
    add_matrix_row(it, OP(dequantize, .type = it->type, .from = {columns, length, from},
                          .to = room(it, matrix_size(it))));
}

static void time_round_columns(bench *it) {
    add_matrix_row(it, OP(round_columns, .type = it->type, .columns = it->shape->hidden,
                          .length = it->shape->ffn, .from = floats(it, matrix_size(it)),
                          .to_index = column_order(it), .to = room(it, matrix_size(it))));
}

static float *cleared_floats(bench *it, int64_t count) {
    zf_device *device = it->operands.buffers.fixture->device;
    float *memory = float_room(it, count);
    if (memory)
        ZF_LAUNCH(device, zero, .to = memory, .bytes = count * (int64_t)sizeof *memory);
    return memory;
}

/* The moments start at zero, as in a run, and the untimed launch fills them. */
static void time_adamw(bench *it) {
    static const zf_adam_constants usual = {0.9F, 0.1F, 0.999F, 0.001F, 1, 1e-5F, 1, 1e-8F};
    int64_t count = matrix_size(it);
    add_matrix_row(it, OP(adamw, .type = it->type, .columns = it->shape->hidden,
                          .length = it->shape->ffn, .adam = usual, .clip = 1,
                          .gradient = elements(it, count), .order = column_order(it),
                          .master = floats(it, count), .first_moments = cleared_floats(it, count),
                          .second_moments = cleared_floats(it, count), .weights = room(it, count)));
}

#define NAME_AND_FUNCTION(name) {#name, time_##name},

bool zf_time_operations(zf_fixture *fixture, const zf_micro_batch *batch, json_t *rows,
                        zf_error *error) {
    static const struct {
        const char *name;
        void (*time)(bench *);
    } all[] = {ZF_OPS(NAME_AND_FUNCTION)};
    bench it = {.batch = batch,
                .shape = &batch->job->model.shape,
                .type = batch->job->precision,
                .tokens = batch->tokens,
                .operands.buffers.fixture = fixture,
                .rows = rows};
    for (int64_t i = 0; i < ZF_COUNT(all); i++) {
        it.name = all[i].name;
        it.progress = (double)i / (double)ZF_COUNT(all);
        if (!batch->only || zf_is_listed(it.name, batch->only, ','))
            all[i].time(&it);
        if (it.failure.status != ZF_OK) {
            *error = it.failure;
            return zf_fail_in(error, "%s", it.name);
        }
    }
    return true;
}
