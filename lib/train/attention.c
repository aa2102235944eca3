#include "train/attention.h"

#include <math.h>

#include "base/integers.h"

/* Queries, keys and values: side by side in each row when one matrix gives them, otherwise three
 * dense matrices one after another. */
typedef struct {
    void *q, *k, *v;
    int64_t q_stride, kv_stride;
} qkv;

static int64_t q_width(const zf_shape *shape) {
    return shape->heads * shape->head_size;
}

static int64_t kv_width(const zf_shape *shape) {
    return shape->kv_heads * shape->head_size;
}

static qkv qkv_in(const zf_block *block, zf_buffer_id id, int64_t row) {
    const zf_engine *engine = block->rows.engine;
    int64_t q = q_width(engine->shape), kv = kv_width(engine->shape), all = q + 2 * kv;
    bool fused = engine->shape->fused_qkv;
    int64_t rows = fused ? 1 : block->rows.rows;
    void *first = zf_row_at(engine, id, row, id == ZF_SAVED_RAW_QK ? q + kv : all);
    return (qkv){first, zf_element(first, engine->type, rows * q),
                 zf_element(first, engine->type, rows * (q + kv)), fused ? all : q,
                 fused ? all : kv};
}

static qkv qkv_from(const zf_block *block, qkv whole, int64_t row) {
    zf_dtype type = block->rows.engine->type;
    whole.q = zf_element(whole.q, type, row * whole.q_stride);
    whole.k = zf_element(whole.k, type, row * whole.kv_stride);
    whole.v = zf_element(whole.v, type, row * whole.kv_stride);
    return whole;
}

void *zf_attended(const zf_block *block) {
    const zf_engine *engine = block->rows.engine;
    return zf_row_at(engine, ZF_SAVED_ATTENDED, block->saved_row, q_width(engine->shape));
}

/* The same rows, with each head as a row of its own. */
static zf_rows by_head(const zf_block *block, int64_t heads) {
    zf_rows rows = block->rows;
    rows.rows *= heads;
    return rows;
}

static void rotate(const zf_block *block, qkv values, bool inverse) {
    const zf_engine *engine = block->rows.engine;
    const zf_shape *shape = engine->shape;
    if (shape->positions != ZF_ROTARY_POSITIONS)
        return;
    ZF_REQUIRE(!shape->fused_qkv);
    for (int is_key = 0; is_key <= 1; is_key++)
        ZF_LAUNCH(engine->device, rope, .type = engine->type, .tokens = block->rows.rows,
                  .heads = is_key ? shape->kv_heads : shape->heads, .head_size = shape->head_size,
                  .table = engine->memory.at[ZF_ROPE_TABLE],
                  .positions = zf_tokens_at(engine, ZF_POSITIONS, block->micro->first_token),
                  .inverse = inverse, .values = is_key ? values.k : values.q);
}

static void project(const zf_block *block, const void *normed, qkv out) {
    const zf_shape *shape = block->rows.engine->shape;
    const zf_parameter *layers = block->parameters;
    if (shape->fused_qkv) {
        zf_linear(block->rows, &layers[ZF_QKV], normed, NULL, out.q);
        return;
    }
    qkv raw = shape->qk_norm ? qkv_in(block, ZF_SAVED_RAW_QK, block->saved_row) : out;
    zf_linear(block->rows, &layers[ZF_QUERY], normed, NULL, raw.q);
    zf_linear(block->rows, &layers[ZF_KEY], normed, NULL, raw.k);
    zf_linear(block->rows, &layers[ZF_VALUE], normed, NULL, out.v);
    if (shape->qk_norm) {
        zf_norm(by_head(block, shape->heads), &layers[ZF_QUERY_NORM], raw.q, out.q);
        zf_norm(by_head(block, shape->kv_heads), &layers[ZF_KEY_NORM], raw.k, out.k);
    }
}

static void project_backward(const zf_block *block, const void *normed, qkv d, void *d_normed) {
    const zf_shape *shape = block->rows.engine->shape;
    const zf_parameter *layers = block->parameters;
    if (shape->fused_qkv) {
        zf_linear_backward(block->rows, &layers[ZF_QKV], normed, d.q, ZF_OVERWRITE, d_normed);
        return;
    }
    qkv d_raw = d;
    if (shape->qk_norm) {
        qkv raw = qkv_in(block, ZF_SAVED_RAW_QK, block->saved_row);
        d_raw = qkv_in(block, ZF_SAVED_QKV, block->saved_row); /* attention is done with it */
        zf_norm_backward(by_head(block, shape->heads), &layers[ZF_QUERY_NORM], raw.q, d.q,
                         ZF_OVERWRITE, d_raw.q);
        zf_norm_backward(by_head(block, shape->kv_heads), &layers[ZF_KEY_NORM], raw.k, d.k,
                         ZF_OVERWRITE, d_raw.k);
    }
    zf_linear_backward(block->rows, &layers[ZF_QUERY], normed, d_raw.q, ZF_OVERWRITE, d_normed);
    zf_linear_backward(block->rows, &layers[ZF_KEY], normed, d_raw.k, ZF_ADD, d_normed);
    zf_linear_backward(block->rows, &layers[ZF_VALUE], normed, d.v, ZF_ADD, d_normed);
}

/* `run` is some of the micro-batch's records, and `lengths` is room for theirs. */
static zf_attention_op attention_of(const zf_block *block, const zf_batch *run, int32_t *lengths) {
    const zf_engine *engine = block->rows.engine;
    const zf_shape *shape = engine->shape;
    int64_t length = 0, row = block->saved_row + run->first_token;
    for (int64_t i = 0; i < run->record_count; i++) {
        lengths[i] = (int32_t)run->records[i].length;
        length = zf_max(length, lengths[i]);
    }
    qkv in = qkv_from(block, qkv_in(block, ZF_SAVED_QKV, block->saved_row), run->first_token);
    return (zf_attention_op){
        .type = engine->type,
        .sequences = run->record_count,
        .length = length,
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .head_size = shape->head_size,
        .window = shape->slides[block->layer] ? zf_min(shape->window, length) : length,
        .lengths = lengths,
        .q = in.q,
        .k = in.k,
        .v = in.v,
        .q_stride = in.q_stride,
        .k_stride = in.kv_stride,
        .v_stride = in.kv_stride,
        .out = zf_row_at(engine, ZF_SAVED_ATTENDED, row, q_width(shape)),
        .logsumexp = (float *)engine->memory.at[ZF_SAVED_LOGSUMEXP] + row * shape->heads,
        .workspace = engine->memory.at[ZF_ATTENTION_WORKSPACE],
        .workspace_bytes = engine->layout.buffers[ZF_ATTENTION_WORKSPACE].bytes,
        .scale = 1 / sqrtf((float)shape->head_size),
        .fused = engine->fuses_attention,
    };
}

void zf_attend(const zf_block *block, const void *normed) {
    zf_device *device = block->rows.engine->device;
    qkv saved = qkv_in(block, ZF_SAVED_QKV, block->saved_row);
    project(block, normed, saved);
    rotate(block, saved, false);
    int32_t lengths[ZF_MOST_SEQUENCES];
    for (zf_batch run = {0}; zf_batch_next(block->micro, ZF_MOST_SEQUENCES, &run);)
        device->launch(
            device, &(zf_op){ZF_OP_attention, .as.attention = attention_of(block, &run, lengths)});
}

void zf_attend_backward(const zf_block *block, const void *normed, void *gradient) {
    const zf_engine *engine = block->rows.engine;
    qkv d = qkv_in(block, ZF_QKV_GRADIENT, 0);
    int32_t lengths[ZF_MOST_SEQUENCES];
    for (zf_batch run = {0}; zf_batch_next(block->micro, ZF_MOST_SEQUENCES, &run);) {
        qkv d_run = qkv_from(block, d, run.first_token);
        ZF_LAUNCH(
            engine->device, attention_backward, .attention = attention_of(block, &run, lengths),
            .d_out = zf_element(gradient, engine->type, run.first_token * q_width(engine->shape)),
            .d_q = d_run.q, .d_k = d_run.k, .d_v = d_run.v);
    }
    rotate(block, d, true);
    project_backward(block, normed, d, gradient);
}
