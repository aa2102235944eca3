/* Each kind of node has a row in `rules`, near the end. T is the frame's tokens. */
#include "graph/emit.h"

#include <stddef.h>

#define EMIT(frame, op, ...)                                                                       \
    (frame)->emit((frame)->sink, &(zf_op){.kind = ZF_OP_##op, .as.op = {__VA_ARGS__}})

enum { FLOAT_BYTES = sizeof(float), WORKSPACE_ALIGNMENT = 256 };

/* Addresses */

static char dry_memory[2 * ZF_AREA_COUNT * FLOAT_BYTES];

static const zf_subgraph *subgraph_of(const zf_frame *frame) {
    return zf_graph_layer(frame->graph, frame->layer)->subgraph;
}

static const zf_activation *activation_of(const zf_frame *frame, zf_value value) {
    return &subgraph_of(frame)->activations[value.activation];
}

/* From one token's row to the next's. */
static int64_t stride_of(const zf_frame *frame, zf_value value) {
    return activation_of(frame, value)->width;
}

static void *address(const zf_frame *frame, zf_value value, zf_area_offset place) {
    if (!value.activation)
        return NULL;
    zf_area_address area = frame->areas[place.area];
    return zf_element((char *)area.base + area.rows * place.offset_bytes, frame->graph->type,
                      area.first * stride_of(frame, value) + value.first);
}

static void *value_at(const zf_frame *frame, zf_value value) {
    return address(frame, value, activation_of(frame, value)->place);
}

static void *gradient_at(const zf_frame *frame, zf_value value) {
    return address(frame, value, activation_of(frame, value)->gradient);
}

static zf_param_address param_at(const zf_frame *frame, int64_t index) {
    if (index == ZF_NO_PARAM)
        return (zf_param_address){0};
    bool is_frozen = zf_layer_param(frame->graph, frame->layer, index)->is_frozen;
    if (!frame->params)
        return (zf_param_address){dry_memory, is_frozen ? NULL : (void *)dry_memory};
    return frame->params[zf_graph_layer(frame->graph, frame->layer)->first_param + index];
}

static bool accumulates(const zf_frame *frame, const zf_graph_node *node) {
    return subgraph_of(frame)->accumulates[node - subgraph_of(frame)->nodes];
}

/* An adapter's token rows: see graph/lora.h */

/* Some of the rows, whose tokens have consecutive ids. */
typedef struct {
    int64_t row, count, id;
} token_run;

/* Moves `run` on, among the rows before `end`. It starts with no `count`. */
static bool next_tokens(const zf_graph *graph, int64_t end, token_run *run) {
    const int64_t *ids = graph->lora.tokens;
    *run = (token_run){.row = run->row + run->count};
    while (run->row + run->count < end && ids[run->row + run->count] == ids[run->row] + run->count)
        run->count++;
    run->id = run->count > 0 ? ids[run->row] : 0;
    return run->count > 0;
}

static int64_t token_rows(const zf_frame *frame, const zf_graph_node *node) {
    return node->adapter == ZF_NO_PARAM
               ? 0
               : zf_layer_param(frame->graph, frame->layer, node->adapter)->columns;
}

/* Copies them over their tokens' columns of the frozen table. */
static void place_token_rows(const zf_frame *frame, const zf_graph_node *node) {
    const zf_graph *graph = frame->graph;
    const void *rows = param_at(frame, node->adapter).weights;
    const void *table = param_at(frame, node->weight).weights;
    for (token_run run = {0}; next_tokens(graph, token_rows(frame, node), &run);)
        EMIT(frame, move_columns, .columns = run.count,
             .column_bytes = graph->hidden * zf_dtype_bytes(graph->type),
             .from = zf_element(rows, graph->type, run.row * graph->hidden),
             .to = zf_element(table, graph->type, run.id * graph->hidden));
}

/* Embedding */

static void embed_forward(const zf_frame *frame, const zf_graph_node *node) {
    place_token_rows(frame, node);
    EMIT(frame, embed, .type = frame->graph->type, .tokens = frame->tokens,
         .width = node->out.width, .table = param_at(frame, node->weight).weights,
         .position_table = param_at(frame, node->as.embed.positions).weights, .ids = frame->ids,
         .positions = frame->positions, .scale = (float)node->scale,
         .out = value_at(frame, node->out));
}

static void embed_backward(const zf_frame *frame, const zf_param *table, int64_t first,
                           int64_t count, float *gradient) {
    const zf_graph_node *node = &subgraph_of(frame)->nodes[0];
    EMIT(frame, embed_backward, .type = frame->graph->type, .tokens = frame->tokens,
         .width = table->length, .first = first, .count = count, .frozen_id = table->padding_column,
         .d_out = gradient_at(frame, node->out),
         .ids = table->is_by_token ? frame->ids : frame->positions,
         .scale = table->is_by_token ? (float)node->scale : 1, .gradient = gradient);
}

void zf_emit_embedding_backward(const zf_frame *frame, const zf_param *table, int64_t first,
                                int64_t count, float *gradient) {
    if (table->role == ZF_BASE)
        embed_backward(frame, table, first, count, gradient);
    else
        for (token_run run = {.row = first}; next_tokens(frame->graph, first + count, &run);)
            embed_backward(frame, table - table->distance, run.id, run.count,
                           gradient ? gradient + (run.row - first) * table->length : NULL);
}

/* Norm */

static zf_norm_op norm_op(const zf_frame *frame, const zf_graph_node *node) {
    int64_t heads = node->in[0].width / node->as.norm.width;
    return (zf_norm_op){.type = frame->graph->type,
                        .rows = frame->tokens * heads,
                        .width = node->as.norm.width,
                        .heads = heads,
                        .in_stride = stride_of(frame, node->in[0]),
                        .centred = node->as.norm.is_centred,
                        .epsilon = (float)node->as.norm.epsilon,
                        .in = value_at(frame, node->in[0]),
                        .weight = param_at(frame, node->weight).weights,
                        .bias = param_at(frame, node->bias).weights,
                        .out = value_at(frame, node->out)};
}

static void norm_forward(const zf_frame *frame, const zf_graph_node *node) {
    frame->emit(frame->sink, &(zf_op){ZF_OP_norm, .as.norm = norm_op(frame, node)});
}

static void norm_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_norm_op norm = norm_op(frame, node);
    if (!activation_of(frame, node->out)->is_recomputed)
        norm.out = NULL;
    EMIT(frame, norm_backward, .norm = norm, .d_out = gradient_at(frame, node->out),
         .adds_to_d_in = accumulates(frame, node), .accumulate = frame->accumulates,
         .d_in = gradient_at(frame, node->in[0]),
         .d_weight = param_at(frame, node->weight).gradient,
         .d_bias = param_at(frame, node->bias).gradient, .statistics = frame->workspace);
}

/* Each row's mean and inverse deviation. */
static int64_t norm_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    (void)graph;
    return zf_multiply(room.tokens, node->in[0].width / node->as.norm.width * 2 * FLOAT_BYTES);
}

/* A linear layer's adapter: see graph/lora.h. For its m modules that have one, a single GEMM gives
 * reduced [T][m r] = dropout(in) x A', and each then adds reduced [T][r] x B to its part of out. */

static bool has_dropout(const zf_frame *frame) {
    return frame->record_numbers && frame->graph->lora.dropout > 0;
}

/* Modules that share a GEMM share their mask. */
static void emit_dropout(const zf_frame *frame, const zf_graph_node *node, const void *in,
                         void *out, bool accumulate) {
    int64_t place = frame->layer * ZF_MOST_LAYER_NODES + (node - subgraph_of(frame)->nodes);
    EMIT(frame, dropout, .type = frame->graph->type, .tokens = frame->tokens,
         .width = node->in[0].width, .in = in, .out = out, .accumulate = accumulate,
         .records = frame->record_numbers, .positions = frame->positions,
         .key = zf_draw(frame->dropout_key, (uint64_t)place),
         .rate = (float)frame->graph->lora.dropout);
}

/* What is dropped out is never saved: backward draws the same mask again. */
static const void *adapter_input(const zf_frame *frame, const zf_graph_node *node) {
    if (!has_dropout(frame))
        return value_at(frame, node->in[0]);
    emit_dropout(frame, node, value_at(frame, node->in[0]), frame->workspace, false);
    return frame->workspace;
}

static int64_t adapter_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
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
        at->b = param_at(frame, node->adapter + (all.width + at->reduced.first) / rank);
        return true;
    }
    return false;
}

static void reduce(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    const void *in = adapter_input(frame, node);
    EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens,
         .n = node->as.linear.reduced.width, .k = node->in[0].width, .a = in,
         .b = param_at(frame, node->adapter).weights, .transpose_b = true,
         .c = value_at(frame, node->as.linear.reduced));
}

static float adapter_scale(const zf_frame *frame, const zf_graph_node *node) {
    return (float)(node->scale * frame->graph->lora.scale);
}

static void adapter_forward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    reduce(frame, node);
    for (adapted_module at = {0}; next_adapted(frame, node, &at);)
        EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = at.out.width,
             .k = at.reduced.width, .a = value_at(frame, at.reduced),
             .a_stride = stride_of(frame, at.reduced), .b = at.b.weights,
             .scale = adapter_scale(frame, node), .addend = value_at(frame, at.out),
             .c = value_at(frame, at.out), .c_stride = node->out.width);
}

/* dB [r][n] = reduced' x d_out, and then d_reduced = d_out x B' takes the place of reduced. Last,
 * d_in += dropout(d_reduced x A). */
static void adapter_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    zf_value reduced = node->as.linear.reduced;
    for (adapted_module at = {0}; next_adapted(frame, node, &at);) {
        EMIT(frame, gemm, .type = type, .c_type = ZF_FP32, .m = at.reduced.width, .n = at.out.width,
             .k = frame->tokens, .a = value_at(frame, at.reduced), .transpose_a = true,
             .a_stride = reduced.width, .b = gradient_at(frame, at.out),
             .b_stride = node->out.width, .scale = adapter_scale(frame, node),
             .addend = frame->accumulates ? at.b.gradient : NULL, .c = at.b.gradient);
        EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = at.reduced.width,
             .k = at.out.width, .a = gradient_at(frame, at.out), .a_stride = node->out.width,
             .b = at.b.weights, .transpose_b = true, .scale = adapter_scale(frame, node),
             .c = gradient_at(frame, at.reduced), .c_stride = reduced.width);
    }
    void *d_in = gradient_at(frame, node->in[0]);
    bool drops = has_dropout(frame);
    EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = node->in[0].width,
         .k = reduced.width, .a = gradient_at(frame, reduced),
         .b = param_at(frame, node->adapter).weights, .addend = drops ? NULL : d_in,
         .c = drops ? frame->workspace : d_in);
    if (drops)
        emit_dropout(frame, node, frame->workspace, d_in, true);
}

/* dA [m r][k] = d_reduced' x dropout(in) */
static void adapter_weight_gradient(const zf_frame *frame, const zf_graph_node *node) {
    float *d_a = param_at(frame, node->adapter).gradient;
    const void *in = adapter_input(frame, node);
    EMIT(frame, gemm, .type = frame->graph->type, .c_type = ZF_FP32,
         .m = node->as.linear.reduced.width, .n = node->in[0].width, .k = frame->tokens,
         .a = gradient_at(frame, node->as.linear.reduced), .transpose_a = true, .b = in,
         .addend = frame->accumulates ? d_a : NULL, .c = d_a);
}

/* Linear: out [T][n] = in [T][k] x W [k][n] */

/* The modules that one GEMM computes: all of a node's, unless it is split. */
typedef struct {
    int64_t module, modules;
    zf_value out;
    zf_param_address weight, bias;
} linear_part;

/* Moves `part`, which starts as {0}, on. */
static bool next_part(const zf_frame *frame, const zf_graph_node *node, linear_part *part) {
    int64_t module = part->module + part->modules, skipped = module * zf_params_a_module(node);
    if (module == node->as.linear.modules)
        return false;
    bool is_split = node->as.linear.is_split;
    int64_t length = zf_layer_param(frame->graph, frame->layer, node->weight + skipped)->length;
    *part = (linear_part){
        module, is_split ? 1 : node->as.linear.modules,
        .out = {node->out.activation, part->out.first + part->out.width,
                is_split ? length : node->out.width},
        .weight = param_at(frame, node->weight + skipped),
        .bias = param_at(frame, node->bias == ZF_NO_PARAM ? ZF_NO_PARAM : node->bias + skipped)};
    return true;
}

static void linear_forward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    zf_value addend = node->in[ZF_ADDEND];
    for (linear_part part = {0}; next_part(frame, node, &part); addend.first += part.out.width)
        EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = part.out.width,
             .k = node->in[0].width, .a = value_at(frame, node->in[0]), .b = part.weight.weights,
             .bias = part.bias.weights, .scale = (float)node->scale,
             .addend = value_at(frame, addend), .c = value_at(frame, part.out),
             .c_stride = node->out.width);
    if (zf_is_adapted(node))
        adapter_forward(frame, node);
}

/* d_in [T][k] = d_out [T][n] x W', and the bias's gradient is the sum of d_out's rows. */
static void linear_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    void *d_in = gradient_at(frame, node->in[0]);
    for (linear_part part = {0}; next_part(frame, node, &part);) {
        const void *d_out = gradient_at(frame, part.out);
        if (part.bias.gradient)
            EMIT(frame, sum_rows, .type = type, .rows = frame->tokens, .width = part.out.width,
                 .stride = node->out.width, .d_out = d_out, .scale = (float)node->scale,
                 .accumulate = frame->accumulates, .sums = part.bias.gradient);
        EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = node->in[0].width,
             .k = part.out.width, .a = d_out, .a_stride = node->out.width, .b = part.weight.weights,
             .transpose_b = true, .scale = (float)node->scale,
             .addend = accumulates(frame, node) || part.module > 0 ? d_in : NULL, .c = d_in);
    }
    if (zf_is_adapted(node))
        adapter_backward(frame, node);
}

/* dW [k][n] = in' x d_out */
static void linear_weight_gradient(const zf_frame *frame, const zf_graph_node *node) {
    for (linear_part part = {0}; next_part(frame, node, &part);) {
        float *d_weight = part.weight.gradient;
        if (d_weight)
            EMIT(frame, gemm, .type = frame->graph->type, .c_type = ZF_FP32, .m = node->in[0].width,
                 .n = part.out.width, .k = frame->tokens, .a = value_at(frame, node->in[0]),
                 .transpose_a = true, .b = gradient_at(frame, part.out),
                 .b_stride = node->out.width, .scale = (float)node->scale,
                 .addend = frame->accumulates ? d_weight : NULL, .c = d_weight);
    }
    if (zf_is_adapted(node))
        adapter_weight_gradient(frame, node);
}

/* Attention */

/* What zf_attention_op asks for, to take 128 queries at a time. */
static int64_t attention_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    int64_t size = zf_dtype_bytes(graph->type), q = node->in[0].width, kv = node->in[1].width;
    int64_t token_bytes = 3 * q * size + 2 * kv * (size + FLOAT_BYTES);
    int64_t keys = zf_multiply(room.tokens / room.seq_len, zf_round_up(room.seq_len, 8));
    int64_t heads = q / node->as.attention.head_size;
    int64_t key_bytes = zf_min(room.seq_len, 128) * heads * 2 * (FLOAT_BYTES + size);
    return zf_add(zf_add(zf_multiply(room.tokens, token_bytes), zf_multiply(keys, key_bytes)),
                  4096);
}

/* Some of a frame's records, which one operation takes. */
typedef struct {
    int64_t first_record, records, first_token, tokens, longest;
} record_run;

/* Moves `run`, which starts as {0}, on. Unless attention is fused, its workspace is for records
 * that are padded to the longest, so a run holds no more of those than there is room for. */
static bool next_run(const zf_frame *frame, record_run *run) {
    *run = (record_run){.first_record = run->first_record + run->records,
                        .first_token = run->first_token + run->tokens};
    while (run->first_record + run->records < frame->records && run->records < ZF_MOST_SEQUENCES) {
        int64_t length = frame->lengths[run->first_record + run->records];
        int64_t longest = zf_max(run->longest, length);
        if (!frame->fuses_attention && (run->records + 1) * longest > frame->room.tokens)
            break;
        run->records++;
        run->tokens += length;
        run->longest = longest;
    }
    return run->records > 0;
}

static void *run_at(const zf_frame *frame, record_run run, zf_value value, bool is_gradient) {
    return zf_element((is_gradient ? gradient_at : value_at)(frame, value), frame->graph->type,
                      run.first_token * stride_of(frame, value));
}

static zf_attention_op attention_op(const zf_frame *frame, const zf_graph_node *node,
                                    record_run run) {
    zf_value q = node->in[0], k = node->in[1], v = node->in[2];
    int64_t head_size = node->as.attention.head_size, window = node->as.attention.window;
    return (zf_attention_op){.type = frame->graph->type,
                             .sequences = run.records,
                             .length = run.longest,
                             .heads = q.width / head_size,
                             .kv_heads = k.width / head_size,
                             .head_size = head_size,
                             .window = window > 0 ? zf_min(window, run.longest) : run.longest,
                             .lengths = frame->lengths + run.first_record,
                             .q = run_at(frame, run, q, false),
                             .k = run_at(frame, run, k, false),
                             .v = run_at(frame, run, v, false),
                             .q_stride = stride_of(frame, q),
                             .k_stride = stride_of(frame, k),
                             .v_stride = stride_of(frame, v),
                             .out = run_at(frame, run, node->out, false),
                             .logsumexp = run_at(frame, run, node->logsumexp, false),
                             .workspace = frame->workspace,
                             .workspace_bytes =
                                 attention_workspace(frame->graph, node, frame->room),
                             .scale = (float)node->scale,
                             .fused = frame->fuses_attention};
}

static void rotate(const zf_frame *frame, const zf_graph_node *node, zf_value value) {
    int64_t head_size = node->as.attention.head_size;
    EMIT(frame, rope, .type = frame->graph->type, .tokens = frame->tokens,
         .heads = value.width / head_size, .head_size = head_size,
         .stride = stride_of(frame, value), .table = frame->rope_table,
         .positions = frame->positions, .values = value_at(frame, value));
}

/* Puts every token's `value` in its row of the cache, after `before` elements. */
static void cache_value(const zf_frame *frame, zf_value value, int64_t before, int64_t row_width) {
    zf_dtype type = frame->graph->type;
    int64_t size = zf_dtype_bytes(type);
    EMIT(frame, move_columns, .columns = frame->tokens, .column_bytes = value.width * size,
         .from = value_at(frame, value), .from_stride_bytes = stride_of(frame, value) * size,
         .to = zf_element(frame->cache.entries, type, before), .to_index = frame->cache.rows,
         .to_stride_bytes = row_width * size);
}

static void attend_to_cache(const zf_frame *frame, const zf_graph_node *node) {
    zf_value q = node->in[0], k = node->in[1], v = node->in[2];
    if (k.activation == v.activation && k.first + k.width == v.first) {
        cache_value(frame, (zf_value){k.activation, k.first, 2 * k.width}, 0, 2 * k.width);
    } else {
        cache_value(frame, k, 0, 2 * k.width);
        cache_value(frame, v, k.width, 2 * k.width);
    }
    const zf_cache_view *cache = &frame->cache;
    record_run single = {.first_token = frame->tokens - cache->tokens};
    int64_t head_size = node->as.attention.head_size, seq_len = frame->room.seq_len;
    if (cache->tokens > 0)
        EMIT(frame, cached_attention, .type = frame->graph->type, .tokens = cache->tokens,
             .heads = q.width / head_size, .kv_heads = k.width / head_size, .head_size = head_size,
             .window = ZF_OR(node->as.attention.window, seq_len), .keys = cache->keys,
             .slots = cache->slots, .positions = frame->positions + single.first_token,
             .table = cache->table, .table_stride = seq_len, .cache = cache->entries,
             .q = run_at(frame, single, q, false), .q_stride = stride_of(frame, q),
             .out = run_at(frame, single, node->out, false), .scale = (float)node->scale);
}

static void attention_forward(const zf_frame *frame, const zf_graph_node *node) {
    zf_value q = node->in[0], k = node->in[1];
    if (node->as.attention.has_rope && q.activation == k.activation &&
        q.first + q.width == k.first) {
        rotate(frame, node, (zf_value){q.activation, q.first, q.width + k.width});
    } else if (node->as.attention.has_rope) {
        rotate(frame, node, q);
        rotate(frame, node, k);
    }
    for (record_run run = {0}; next_run(frame, &run);)
        frame->emit(frame->sink,
                    &(zf_op){ZF_OP_attention, .as.attention = attention_op(frame, node, run)});
    if (frame->cache.entries)
        attend_to_cache(frame, node);
}

static void attention_backward(const zf_frame *frame, const zf_graph_node *node) {
    for (record_run run = {0}; next_run(frame, &run);)
        EMIT(frame, attention_backward, .attention = attention_op(frame, node, run),
             .d_out = run_at(frame, run, node->out, true),
             .d_q = run_at(frame, run, node->in[0], true),
             .d_k = run_at(frame, run, node->in[1], true),
             .d_v = run_at(frame, run, node->in[2], true),
             .rope_table = node->as.attention.has_rope ? frame->rope_table : NULL,
             .positions = frame->positions + run.first_token);
}

/* Activation function */

static void activate(const zf_frame *frame, const zf_graph_node *node, bool is_backward) {
    EMIT(frame, activate, .type = frame->graph->type, .rows = frame->tokens,
         .width = node->out.width, .stride = stride_of(frame, node->in[0]),
         .gelu = node->as.activate.is_gelu, .backward = is_backward,
         .in = value_at(frame, node->in[0]), .factor = value_at(frame, node->in[1]),
         .out = (is_backward ? gradient_at : value_at)(frame, node->out));
}

static void activate_forward(const zf_frame *frame, const zf_graph_node *node) {
    activate(frame, node, false);
}

static void activate_backward(const zf_frame *frame, const zf_graph_node *node) {
    activate(frame, node, true);
}

/* Gather: the rows of the tokens that have a target */

static void gather_forward(const zf_frame *frame, const zf_graph_node *node) {
    EMIT(frame, move_columns, .columns = frame->tokens,
         .column_bytes = node->out.width * zf_dtype_bytes(frame->graph->type),
         .from = value_at(frame, node->in[0]), .from_index = frame->target_rows,
         .to = value_at(frame, node->out));
}

static void gather_backward(const zf_frame *frame, const zf_graph_node *node) {
    EMIT(frame, move_columns, .columns = frame->tokens,
         .column_bytes = node->out.width * zf_dtype_bytes(frame->graph->type),
         .from = gradient_at(frame, node->out), .to_index = frame->target_rows,
         .to = gradient_at(frame, node->in[0]));
}

/* Head: logits [T][V] = in [T][H] x table [V][H]'. Their gradient is written over them. */

/* Rows are padded so that tensor cores find them aligned. */
int64_t zf_logit_stride(const zf_graph *graph) {
    return zf_round_up(zf_graph_head(graph)->columns, 64);
}

static int64_t d_logit_stride(const zf_graph *graph) {
    return zf_logit_stride(graph) * FLOAT_BYTES / zf_dtype_bytes(graph->type);
}

static int64_t head_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    (void)node;
    return room.tokens * zf_logit_stride(graph) * FLOAT_BYTES;
}

/* The logits of `count` of the table's columns from `first` on, at the start of their rows. */
static void emit_logits(const zf_frame *frame, const zf_graph_node *node, int64_t first,
                        int64_t count) {
    const zf_graph *graph = frame->graph;
    int64_t hidden = node->in[0].width;
    EMIT(frame, gemm, .type = graph->type, .c_type = ZF_FP32, .m = frame->tokens, .n = count,
         .k = hidden, .a = value_at(frame, node->in[0]),
         .b = zf_element(param_at(frame, node->weight).weights, graph->type, first * hidden),
         .transpose_b = true, .scale = (float)node->scale, .c = frame->workspace,
         .c_stride = zf_logit_stride(graph));
}

static void head_forward(const zf_frame *frame, const zf_graph_node *node) {
    if (!zf_graph_head(frame->graph)->is_tied)
        place_token_rows(frame, node);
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
                                        .logsumexp = frame->logsumexp}};
}

void zf_emit_loss(const zf_frame *frame, float scale) {
    zf_op loss = loss_op(frame, scale);
    frame->emit(frame->sink, &loss);
}

/* d_table [count][H] = d_logits' x in, from logit `first` of each row on. */
static void emit_table_gradient(const zf_frame *frame, const zf_graph_node *node, int64_t first,
                                int64_t count, float *gradient) {
    const zf_graph *graph = frame->graph;
    EMIT(frame, gemm, .type = graph->type, .c_type = ZF_FP32, .m = count, .n = node->in[0].width,
         .k = frame->tokens, .a = zf_element(frame->workspace, graph->type, first),
         .a_stride = d_logit_stride(graph), .transpose_a = true, .b = value_at(frame, node->in[0]),
         .scale = (float)node->scale, .addend = frame->accumulates ? gradient : NULL,
         .c = gradient);
}

/* The table's gradient comes first, since the input's overwrites the input. */
static void head_backward(const zf_frame *frame, const zf_graph_node *node) {
    const zf_graph *graph = frame->graph;
    zf_param_address table = param_at(frame, node->weight);
    int64_t vocab = zf_graph_head(graph)->columns, hidden = node->in[0].width;
    if (table.gradient && !frame->logsumexp)
        emit_table_gradient(frame, node, 0, vocab, table.gradient);
    for (token_run run = {0}; next_tokens(graph, token_rows(frame, node), &run);)
        emit_table_gradient(frame, node, run.id, run.count,
                            param_at(frame, node->adapter).gradient + run.row * hidden);
    EMIT(frame, gemm, .type = graph->type, .c_type = graph->type, .m = frame->tokens, .n = hidden,
         .k = vocab, .a = frame->workspace, .a_stride = d_logit_stride(graph), .b = table.weights,
         .scale = (float)node->scale, .c = gradient_at(frame, node->in[0]));
}

/* The rules */

static const struct {
    void (*forward)(const zf_frame *, const zf_graph_node *);

    /* Writes the inputs' gradients. If the result is recomputed, it writes that again too. */
    void (*backward)(const zf_frame *, const zf_graph_node *);

    /* Writes the parameters' gradients, if `backward` does not. It needs the input. */
    void (*weight_gradient)(const zf_frame *, const zf_graph_node *);

    int64_t (*workspace_bytes)(const zf_graph *, const zf_graph_node *, zf_room); /* or NULL */
} rules[ZF_NODE_KINDS] = {
    [ZF_NODE_EMBED] = {embed_forward},
    [ZF_NODE_NORM] = {norm_forward, norm_backward, NULL, norm_workspace},
    [ZF_NODE_LINEAR] = {linear_forward, linear_backward, linear_weight_gradient, adapter_workspace},
    [ZF_NODE_ATTENTION] = {attention_forward, attention_backward, NULL, attention_workspace},
    [ZF_NODE_ACTIVATE] = {activate_forward, activate_backward},
    [ZF_NODE_GATHER] = {gather_forward, gather_backward},
    [ZF_NODE_HEAD] = {head_forward, head_backward, NULL, head_workspace},
};

static void forward(const zf_frame *frame, int64_t node_count) {
    const zf_graph_node *nodes = subgraph_of(frame)->nodes;
    for (int64_t i = 0; i < node_count; i++)
        rules[nodes[i].kind].forward(frame, &nodes[i]);
}

void zf_emit_forward(const zf_frame *frame) {
    forward(frame, subgraph_of(frame)->node_count);
}

void zf_emit_recomputation(const zf_frame *frame) {
    const zf_subgraph *subgraph = subgraph_of(frame);
    const zf_graph_node *next = &subgraph->nodes[subgraph->saving_nodes];
    forward(frame, subgraph->saving_nodes);
    if (subgraph->saving_nodes < subgraph->node_count && zf_is_adapted(next))
        reduce(frame, next);
}

void zf_emit_backward(const zf_frame *frame) {
    const zf_subgraph *subgraph = subgraph_of(frame);
    for (int64_t i = subgraph->node_count - 1; subgraph->has_backward && i >= 0; i--) {
        const zf_graph_node *node = &subgraph->nodes[i];
        bool lacks_input = activation_of(frame, node->in[0])->is_recomputed;
        rules[node->kind].backward(frame, node);
        if (rules[node->kind].weight_gradient && !lacks_input)
            rules[node->kind].weight_gradient(frame, node);
        if (activation_of(frame, node->out)->is_recomputed) /* the next node has its input now */
            rules[node[1].kind].weight_gradient(frame, &node[1]);
    }
}

void zf_emit_head(const zf_frame *frame, float scale) {
    zf_emit_forward(frame);
    zf_emit_loss(frame, scale);
    zf_emit_backward(frame);
}

void zf_emit_head_slice(const zf_frame *frame, float scale, int64_t first, int64_t count,
                        float *gradient) {
    int64_t last = subgraph_of(frame)->node_count - 1;
    const zf_graph_node *head = &subgraph_of(frame)->nodes[last];
    forward(frame, last);
    emit_logits(frame, head, first, count);
    zf_op loss = loss_op(frame, scale);
    loss.as.cross_entropy.is_slice = true;
    loss.as.cross_entropy.first = first;
    loss.as.cross_entropy.vocab = count;
    frame->emit(frame->sink, &loss);
    emit_table_gradient(frame, head, 0, count, gradient);
}

/* Scratch: a layer's arrays, and after them the workspace */

int64_t zf_workspace_bytes(const zf_graph *graph, int64_t layer, zf_room room) {
    const zf_subgraph *subgraph = zf_graph_layer(graph, layer)->subgraph;
    int64_t bytes = 0;
    for (int64_t i = 0; i < subgraph->node_count; i++) {
        const zf_graph_node *node = &subgraph->nodes[i];
        if (rules[node->kind].workspace_bytes)
            bytes = zf_max(bytes, rules[node->kind].workspace_bytes(graph, node, room));
    }
    return bytes;
}

/* The head's backward follows its forward at once, so what it saves is scratch too. */
static int64_t array_bytes(const zf_graph *graph, int64_t layer, zf_room room) {
    const zf_subgraph *subgraph = zf_graph_layer(graph, layer)->subgraph;
    int64_t token_bytes =
        subgraph->scratch_bytes + (layer == graph->blocks) * subgraph->saved_bytes;
    return zf_round_up(zf_multiply(zf_aligned_rows(room.tokens), token_bytes), WORKSPACE_ALIGNMENT);
}

int64_t zf_scratch_bytes(const zf_graph *graph, int64_t layer, zf_room room) {
    return zf_add(array_bytes(graph, layer, room), zf_workspace_bytes(graph, layer, room));
}

void zf_frame_enter(zf_frame *frame, int64_t layer, zf_room room, void *scratch) {
    frame->layer = layer;
    frame->room = room;
    int64_t rows = zf_aligned_rows(room.tokens);
    frame->areas[ZF_SCRATCH] = (zf_area_address){scratch, rows, 0};
    if (layer == frame->graph->blocks)
        frame->areas[ZF_SAVED] =
            (zf_area_address){(char *)scratch + rows * subgraph_of(frame)->scratch_bytes, rows, 0};
    frame->workspace = (char *)scratch + array_bytes(frame->graph, layer, room);
}

zf_frame zf_dry_frame(const zf_graph *graph, int64_t layer, zf_room room) {
    zf_frame frame = {.graph = graph, .layer = layer, .room = room, .workspace = dry_memory};
    frame.ids = frame.positions = frame.target_rows = frame.targets = (void *)dry_memory;
    frame.record_numbers = frame.ids;
    frame.rope_table = frame.results = (void *)dry_memory;
    for (int area = 0; area < ZF_AREA_COUNT; area++)
        frame.areas[area] = (zf_area_address){dry_memory + area * FLOAT_BYTES, 1, 0};
    return frame;
}
