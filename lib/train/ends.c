#include "train/ends.h"

#include "base/integers.h"
#include "train/block.h"

void zf_embed(const zf_engine *engine, const zf_batch *micro) {
    ZF_LAUNCH(engine->device, embed, .type = engine->type, .tokens = micro->tokens,
              .width = engine->shape->hidden, .table = engine->ends[ZF_TOKEN_EMBEDDING].weight,
              .position_table = engine->ends[ZF_POSITION_EMBEDDING].weight,
              .ids = zf_tokens_at(engine, ZF_IDS, micro->first_token),
              .positions = zf_tokens_at(engine, ZF_POSITIONS, micro->first_token),
              .out = zf_residual(engine, 0, micro));
}

void zf_embed_backward(const zf_engine *engine, const zf_unit *slice, const zf_batch *pass) {
    zf_token_field field = zf_unit_role(slice) == ZF_TOKEN_EMBEDDING ? ZF_IDS : ZF_POSITIONS;
    ZF_LAUNCH(engine->device, embed_backward, .type = engine->type, .tokens = pass->tokens,
              .width = engine->shape->hidden, .first = slice->pieces[0].first_column,
              .count = slice->size.columns,
              .frozen_id = field == ZF_IDS ? engine->shape->padding_token : -1,
              .d_out = engine->memory.at[ZF_RESIDUAL_GRADIENT],
              .ids = zf_tokens_at(engine, field, 0), .gradient = zf_unit_gradient(engine, slice));
}

/* A few of a micro-batch's tokens, so that the logits never grow with the batch. */
typedef struct {
    int64_t row, tokens;
} chunk;

static bool next_chunk(const zf_batch *micro, chunk *part) {
    int64_t chunks = zf_divide_up(micro->tokens, ZF_LOSS_CHUNK_TOKENS);
    part->row += part->tokens;
    part->tokens = zf_min(zf_divide_up(micro->tokens, chunks), micro->tokens - part->row);
    return part->tokens > 0;
}

static void project_chunk(const zf_engine *engine, chunk part) {
    const zf_parameter *head = &engine->ends[ZF_HEAD];
    ZF_LAUNCH(engine->device, gemm, .type = engine->type, .c_type = ZF_FP32, .m = part.tokens,
              .n = head->columns, .k = head->length,
              .a = zf_row_at(engine, ZF_NORMED, part.row, head->length), .b = head->weight,
              .transpose_b = true, .c = engine->memory.at[ZF_LOGITS],
              .c_stride = engine->layout.logit_stride);
}

static void download_pooled_logits(zf_engine *engine, const zf_batch *micro, chunk part,
                                   float *to) {
    const float *logits = engine->memory.at[ZF_LOGITS];
    int64_t stride = engine->layout.logit_stride, start = -part.row;
    for (int64_t i = 0; i < micro->record_count; start += micro->records[i++].length) {
        int64_t row = start + zf_pooled_token(engine, &micro->records[i]);
        if (row >= 0 && row < part.tokens)
            zf_download(&engine->transfers, to + i * stride, logits + row * stride,
                        engine->shape->labels * (int64_t)sizeof *logits);
    }
}

static void score_chunk(const zf_engine *engine, const zf_batch *micro, chunk part, float scale,
                        void *d_logits) {
    int64_t token = micro->first_token + part.row;
    ZF_LAUNCH(engine->device, cross_entropy, .type = engine->type, .tokens = part.tokens,
              .vocab = engine->ends[ZF_HEAD].columns, .stride = engine->layout.logit_stride,
              .logits = engine->memory.at[ZF_LOGITS],
              .targets = zf_tokens_at(engine, ZF_TARGETS, token), .scale = scale,
              .results = (float *)engine->memory.at[ZF_TOKEN_RESULTS] + 2 * token,
              .d_logits = d_logits);
}

static void chunk_backward(const zf_engine *engine, chunk part, const void *d_logits,
                           bool accumulate) {
    const zf_parameter *head = &engine->ends[ZF_HEAD];
    int64_t vocab = head->columns, hidden = head->length;
    ZF_LAUNCH(engine->device, gemm, .type = engine->type, .c_type = ZF_FP32, .m = vocab,
              .n = hidden, .k = part.tokens, .a = d_logits, .a_stride = engine->layout.logit_stride,
              .transpose_a = true, .b = zf_row_at(engine, ZF_NORMED, part.row, hidden),
              .addend = accumulate ? head->weight_gradient : NULL, .c = head->weight_gradient);
    ZF_LAUNCH(engine->device, gemm, .type = engine->type, .c_type = engine->type, .m = part.tokens,
              .n = hidden, .k = vocab, .a = d_logits, .a_stride = engine->layout.logit_stride,
              .b = head->weight, .c = zf_row_at(engine, ZF_NORMED_GRADIENT, part.row, hidden));
}

static void final_norm(const zf_engine *engine, const zf_batch *micro) {
    zf_norm((zf_rows){.engine = engine, .rows = micro->tokens}, &engine->ends[ZF_FINAL_NORM],
            zf_residual(engine, engine->shape->layers, micro), engine->memory.at[ZF_NORMED]);
}

void zf_head_forward(zf_engine *engine, const zf_batch *micro, float *class_logits) {
    final_norm(engine, micro);
    for (chunk part = {0}; next_chunk(micro, &part);) {
        project_chunk(engine, part);
        if (class_logits)
            download_pooled_logits(engine, micro, part, class_logits);
        score_chunk(engine, micro, part, 0, NULL);
    }
}

void zf_head_forward_backward(const zf_engine *engine, const zf_batch *micro, float scale,
                              bool accumulate) {
    void *d_logits = engine->memory.at[engine->type == ZF_FP32 ? ZF_LOGITS : ZF_LOGIT_GRADIENT];
    final_norm(engine, micro);
    for (chunk part = {0}; next_chunk(micro, &part);) {
        project_chunk(engine, part);
        score_chunk(engine, micro, part, scale, d_logits);
        chunk_backward(engine, part, d_logits, accumulate || part.row > 0);
    }
    zf_norm_backward((zf_rows){engine, micro->tokens, accumulate}, &engine->ends[ZF_FINAL_NORM],
                     zf_residual(engine, engine->shape->layers, micro),
                     engine->memory.at[ZF_NORMED_GRADIENT], ZF_OVERWRITE,
                     zf_residual_gradient(engine, micro));
}
