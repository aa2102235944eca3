/* What the passes work in: tokens, activations and scratch. */
#include "layout/needs.h"

enum {
    ATTENTION_BLOCK_QUERIES = 128,
    LEAST_LIBRARY_BYTES = 16 << 10, /* what cuBLAS needs */
    MOST_LIBRARY_BYTES = 32 << 20,  /* and what it asks for on the largest cards */
};

/* As zf_attention_op counts it. */
static int64_t attention_bytes(const zf_job *job, int64_t tokens) {
    const zf_shape *shape = &job->model.shape;
    int64_t number = zf_dtype_bytes(job->precision);
    int64_t rows =
        (3 * shape->heads * number + 2 * shape->kv_heads * (number + WORD)) * shape->head_size;
    int64_t keys = zf_multiply(tokens / job->seq_len, zf_round_up(job->seq_len, 8));
    int64_t scores =
        zf_min(job->seq_len, ATTENTION_BLOCK_QUERIES) * shape->heads * 2 * (WORD + number);
    return zf_add(zf_add(zf_multiply(tokens, rows), zf_multiply(keys, scores)), 4096);
}

/* Its size decides how a GPU splits its sums, so it depends on the model's shape alone. */
static int64_t library_bytes(const zf_layout *layout) {
    int64_t parameters = zf_max(layout->embedding_parameters, layout->block_parameters);
    return zf_min(zf_max(parameters, LEAST_LIBRARY_BYTES), MOST_LIBRARY_BYTES);
}

static void lay_out_residuals(zf_layout *layout, const zf_job *job, bool parks) {
    const zf_shape *shape = &job->model.shape;
    int64_t room_bytes =
        zf_multiply(layout->pass_tokens, shape->hidden * zf_dtype_bytes(job->precision));
    layout->residual_rooms = parks ? 2 : shape->layers + 1;
    DEVICE(RESIDUALS, "activations", layout->residual_rooms, room_bytes);
    DEVICE(RESIDUAL_GRADIENT, "activations", 1, room_bytes);
    PINNED(OFFLOADED_INPUTS, "activations", shape->layers + 1 - layout->residual_rooms, room_bytes);
}

void zf_lay_out_activations(zf_layout *layout, const zf_job *job, const zf_strategy *strategy) {
    const zf_shape *shape = &job->model.shape;
    int64_t number = zf_dtype_bytes(job->precision);
    int64_t q = shape->heads * shape->head_size, kv = shape->kv_heads * shape->head_size;
    int64_t micro = layout->micro_batch_tokens, pass = layout->pass_tokens;
    int64_t saved = strategy->recompute ? micro : zf_multiply(pass, shape->layers);
    int64_t chunk = zf_min(micro, ZF_LOSS_CHUNK_TOKENS);
    bool rotary = shape->positions == ZF_ROTARY_POSITIONS;
    int64_t classified = shape->head == ZF_CLASSIFIER_HEAD ? layout->step_tokens / job->seq_len : 0;

    DEVICE(TOKENS, "tokens", zf_multiply(pass, 3), WORD);
    DEVICE(TOKEN_RESULTS, "tokens", zf_multiply(pass, 2), WORD);
    PINNED(HOST_TOKENS, "tokens", zf_multiply(layout->step_tokens, 3), WORD);
    PINNED(HOST_TOKEN_RESULTS, "tokens", zf_multiply(layout->step_tokens, 2), WORD);
    PINNED(HOST_CLASS_LOGITS, "tokens", classified, layout->logit_stride * WORD);

    lay_out_residuals(layout, job, strategy->offload_activations);
    DEVICE(SAVED_QKV, "activations", saved, (q + 2 * kv) * number);
    DEVICE(SAVED_RAW_QK, "activations", shape->qk_norm ? saved : 0, (q + kv) * number);
    DEVICE(SAVED_ATTENDED, "activations", saved, q * number);
    DEVICE(SAVED_LOGSUMEXP, "activations", saved, shape->heads * WORD);
    DEVICE(SAVED_MIDDLE, "activations", saved, shape->hidden * number);
    DEVICE(SAVED_MLP, "activations", saved, (shape->gated_mlp ? 2 : 1) * shape->ffn * number);

    DEVICE(NORMED, "workspace", micro, shape->hidden * number);
    DEVICE(NORMED_GRADIENT, "workspace", micro, zf_max(shape->hidden, q) * number);
    DEVICE(NORM_STATISTICS, "workspace", micro, (shape->qk_norm ? shape->heads : 1) * 2 * WORD);
    DEVICE(ACTIVATED, "workspace", micro, shape->ffn * number);
    DEVICE(QKV_GRADIENT, "workspace", micro, (q + 2 * kv) * number);
    DEVICE(ATTENTION_WORKSPACE, "workspace", attention_bytes(job, micro), 1);
    DEVICE(LIBRARY_WORKSPACE, "workspace", library_bytes(layout), 1);
    DEVICE(LOGITS, "workspace", chunk, layout->logit_stride * WORD);
    DEVICE(LOGIT_GRADIENT, "workspace", number == WORD ? 0 : chunk, layout->logit_stride * number);
    DEVICE(ROPE_TABLE, "workspace", rotary ? job->seq_len : 0, shape->head_size * WORD);
}
