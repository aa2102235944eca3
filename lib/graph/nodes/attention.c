/* Attention within each record, with RoPE before it, and the KV cache in sampling. */
#include "graph/nodes/node.h"

/* What zf_attention_op asks for, to take 128 queries at a time. */
static int64_t attention_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    int64_t size = zf_dtype_bytes(graph->type), q = node->in[0].width, kv = node->in[1].width;
    int64_t token_bytes = 3 * q * size + 2 * kv * (size + ZF_FLOAT_BYTES);
    int64_t keys = zf_multiply(room.tokens / room.seq_len, zf_round_up(room.seq_len, 8));
    int64_t heads = q / node->as.attention.head_size;
    int64_t key_bytes = zf_min(room.seq_len, 128) * heads * 2 * (ZF_FLOAT_BYTES + size);
    return zf_add(zf_add(zf_multiply(room.tokens, token_bytes), zf_multiply(keys, key_bytes)),
                  4096);
}

static bool is_fused(const zf_frame *frame, const zf_graph_node *node) {
    return node->as.attention.head_size == frame->fused_head_size;
}

/* Some of a frame's records, which one operation takes. */
typedef struct {
    int64_t first_record, records, first_token, tokens, longest;
} record_run;

/* Moves `run`, which starts as {0}, on. Unless attention is fused, its workspace is for records
 * that are padded to the longest, so a run holds no more of those than there is room for. */
static bool next_run(const zf_frame *frame, const zf_graph_node *node, record_run *run) {
    *run = (record_run){.first_record = run->first_record + run->records,
                        .first_token = run->first_token + run->tokens};
    while (run->first_record + run->records < frame->records && run->records < ZF_MOST_SEQUENCES) {
        int64_t length = frame->lengths[run->first_record + run->records];
        int64_t longest = zf_max(run->longest, length);
        if (!is_fused(frame, node) && (run->records + 1) * longest > frame->room.tokens)
            break;
        run->records++;
        run->tokens += length;
        run->longest = longest;
    }
    return run->records > 0;
}

static void *run_at(const zf_frame *frame, record_run run, zf_value value, bool is_gradient) {
    return zf_element((is_gradient ? zf_gradient_at : zf_value_at)(frame, value),
                      frame->graph->type, run.first_token * zf_stride_of(frame, value));
}

static zf_attention_op attention_op(const zf_frame *frame, const zf_graph_node *node,
                                    record_run run) {
    zf_value q = node->in[0], k = node->in[1], v = node->in[2];
    int64_t head_size = node->as.attention.head_size, window = node->as.attention.window;
    const int32_t *records = frame->record_numbers;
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
                             .q_stride = zf_stride_of(frame, q),
                             .k_stride = zf_stride_of(frame, k),
                             .v_stride = zf_stride_of(frame, v),
                             .out = run_at(frame, run, node->out, false),
                             .logsumexp = run_at(frame, run, node->logsumexp, false),
                             .workspace = frame->workspace,
                             .workspace_bytes =
                                 attention_workspace(frame->graph, node, frame->room),
                             .scale = (float)node->scale,
                             .fused = is_fused(frame, node),
                             .is_bidirectional = node->as.attention.is_bidirectional,
                             .cap = (float)node->as.attention.cap,
                             .sinks = zf_param_at(frame, node->weight).weights,
                             .dropout = records ? (float)node->as.attention.dropout : 0,
                             .dropout_key = zf_dropout_key_of(frame, node),
                             .records = records ? records + run.first_token : NULL};
}

static const float *rope_table(const zf_frame *frame, int64_t table) {
    return frame->rope_table + table * frame->room.seq_len;
}

static const int32_t *rope_rows(const zf_frame *frame) {
    return frame->rope_rows ? frame->rope_rows : frame->positions;
}

static void rotate(const zf_frame *frame, const zf_graph_node *node, zf_value value, int64_t table,
                   bool is_backward) {
    int64_t head_size = node->as.attention.head_size;
    ZF_EMIT(frame, rope, .type = frame->graph->type, .tokens = frame->tokens,
            .heads = value.width / head_size, .head_size = head_size,
            .rotated = node->as.attention.rope.size, .stride = zf_stride_of(frame, value),
            .table = rope_table(frame, table), .positions = rope_rows(frame),
            .inverse = is_backward,
            .values = (is_backward ? zf_gradient_at : zf_value_at)(frame, value));
}

static void rotate_q_and_k(const zf_frame *frame, const zf_graph_node *node, bool is_backward) {
    zf_value q = node->in[0], k = node->in[1];
    zf_rotation rope = node->as.attention.rope;
    if (rope.size == 0)
        return;
    if (rope.q_table == rope.k_table && q.activation == k.activation &&
        q.first + q.width == k.first)
        q.width += k.width;
    else
        rotate(frame, node, k, rope.k_table, is_backward);
    rotate(frame, node, q, rope.q_table, is_backward);
}

/* Puts every token's `value` in its row of the cache, after `before` elements. */
static void cache_value(const zf_frame *frame, const zf_graph_node *node, zf_value value,
                        int64_t before, int64_t row_width) {
    zf_dtype type = frame->graph->type;
    int64_t size = zf_dtype_bytes(type);
    ZF_EMIT(frame, move_columns, .columns = frame->tokens, .column_bytes = value.width * size,
            .from = zf_value_at(frame, value),
            .from_stride_bytes = zf_stride_of(frame, value) * size,
            .to = zf_element(zf_cache_of(frame, node), type, before), .to_index = frame->cache.rows,
            .to_stride_bytes = row_width * size);
}

static void attend_to_cache(const zf_frame *frame, const zf_graph_node *node) {
    zf_value q = node->in[0], k = node->in[1], v = node->in[2];
    if (k.activation == v.activation && k.first + k.width == v.first) {
        cache_value(frame, node, (zf_value){k.activation, k.first, 2 * k.width}, 0, 2 * k.width);
    } else {
        cache_value(frame, node, k, 0, 2 * k.width);
        cache_value(frame, node, v, k.width, 2 * k.width);
    }
    const zf_cache_view *cache = &frame->cache;
    record_run single = {.first_token = frame->tokens - cache->tokens};
    int64_t head_size = node->as.attention.head_size, seq_len = frame->room.seq_len;
    if (cache->tokens > 0)
        ZF_EMIT(frame, cached_attention, .type = frame->graph->type, .tokens = cache->tokens,
                .heads = q.width / head_size, .kv_heads = k.width / head_size,
                .head_size = head_size, .window = ZF_OR(node->as.attention.window, seq_len),
                .keys = cache->keys, .slots = cache->slots,
                .positions = frame->positions + single.first_token, .table = cache->table,
                .table_stride = seq_len, .cache = zf_cache_of(frame, node),
                .q = run_at(frame, single, q, false), .q_stride = zf_stride_of(frame, q),
                .out = run_at(frame, single, node->out, false), .scale = (float)node->scale,
                .cap = (float)node->as.attention.cap,
                .sinks = zf_param_at(frame, node->weight).weights);
}

static void attention_forward(const zf_frame *frame, const zf_graph_node *node) {
    rotate_q_and_k(frame, node, false);
    for (record_run run = {0}; next_run(frame, node, &run);)
        frame->emit(frame->sink,
                    &(zf_op){ZF_OP_attention, .as.attention = attention_op(frame, node, run)});
    if (frame->cache.entries)
        attend_to_cache(frame, node);
}

static void sinks_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_param_address sinks = zf_param_at(frame, node->weight);
    int64_t head_size = node->as.attention.head_size;
    if (sinks.gradient)
        ZF_EMIT(frame, sinks_backward, .type = frame->graph->type, .tokens = frame->tokens,
                .heads = node->out.width / head_size, .head_size = head_size,
                .sinks = sinks.weights, .out = zf_value_at(frame, node->out),
                .d_out = zf_gradient_at(frame, node->out),
                .logsumexp = zf_value_at(frame, node->logsumexp), .accumulate = frame->accumulates,
                .d_sinks = sinks.gradient);
}

/* The operation itself goes back through the usual RoPE: whole heads, and one table. */
static void attention_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_rotation rope = node->as.attention.rope;
    bool is_usual = rope.size == node->as.attention.head_size && rope.q_table == rope.k_table;
    sinks_backward(frame, node);
    for (record_run run = {0}; next_run(frame, node, &run);)
        ZF_EMIT(frame, attention_backward, .attention = attention_op(frame, node, run),
                .d_out = run_at(frame, run, node->out, true),
                .d_q = run_at(frame, run, node->in[0], true),
                .d_k = run_at(frame, run, node->in[1], true),
                .d_v = run_at(frame, run, node->in[2], true),
                .rope_table = is_usual ? rope_table(frame, rope.k_table) : NULL,
                .positions = rope_rows(frame) + run.first_token);
    if (!is_usual)
        rotate_q_and_k(frame, node, true);
}

const zf_node_rules zf_attention_rules = {attention_forward, attention_backward, NULL,
                                          attention_workspace};
