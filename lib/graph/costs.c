#include "graph/costs.h"

#include <math.h>

#include "base/error.h"
#include "base/integers.h"

enum { WORD = 4 };

typedef zf_op_cost cost;

static double area(int64_t rows, int64_t width) {
    return (double)rows * (double)width;
}

static double size_of(zf_dtype type) {
    return (double)zf_dtype_bytes(type);
}

/* Reading or writing so many arrays of `count` numbers. */
static cost sweeps(int arrays, double count, zf_dtype type) {
    return (cost){.bytes = arrays * count * size_of(type)};
}

static cost zero_cost(const zf_zero_op *op) {
    return (cost){.bytes = (double)op->bytes};
}

static cost gemm_cost(const zf_gemm_op *op) {
    double inputs = (area(op->m, op->k) + area(op->k, op->n)) * size_of(op->type);
    double output = area(op->m, op->n) * size_of(op->c_type);
    return (cost){.flops = 2 * area(op->m, op->n) * (double)op->k,
                  .bytes = inputs + (op->addend ? 2 : 1) * output};
}

static cost embed_cost(const zf_embed_op *op) {
    return sweeps(op->position_table ? 3 : 2, area(op->tokens, op->width), op->type);
}

/* As if every token were in the slice, or else every row of it were hit once. */
static cost embed_backward_cost(const zf_embed_backward_op *op) {
    return (cost){.bytes = area(zf_min(op->tokens, op->count), op->width) *
                           (size_of(op->type) + 2 * WORD)};
}

static cost norm_cost(const zf_norm_op *op) {
    return sweeps(2, area(op->rows, op->width), op->type);
}

static cost norm_backward_cost(const zf_norm_backward_op *op) {
    return sweeps(op->accumulate ? 4 : 3, area(op->norm.rows, op->norm.width), op->norm.type);
}

static cost sum_rows_cost(const zf_sum_rows_op *op) {
    return sweeps(op->in ? 2 : 1, area(op->rows, op->width), op->type);
}

static cost rope_cost(const zf_rope_op *op) {
    return sweeps(2, area(op->tokens, op->heads * op->head_size), op->type);
}

/* Two products for each pair of a query and a key that it sees. */
static cost attention_cost(const zf_attention_op *op) {
    double pairs = 0, tokens = 0;
    for (int64_t i = 0; i < op->sequences; i++) {
        double length = op->lengths[i], window = fmin((double)op->window, length);
        pairs += window * (length - window / 2);
        tokens += length;
    }
    cost forward = sweeps(2, tokens * area(op->heads + op->kv_heads, op->head_size), op->type);
    forward.flops = 4 * pairs * area(op->heads, op->head_size);
    return forward;
}

/* Five products, since the scores are worked out again. */
static cost attention_backward_cost(const zf_attention_backward_op *op) {
    cost forward = attention_cost(&op->attention);
    return (cost){.flops = 2.5 * forward.flops, .bytes = 2 * forward.bytes};
}

static cost activate_cost(const zf_activate_op *op) {
    int inputs = op->factor ? 2 : 1;
    return sweeps((op->backward ? 2 : 1) * inputs + 1, (double)op->count, op->type);
}

/* The logits are read for their sum, and again for their gradient. */
static cost cross_entropy_cost(const zf_cross_entropy_op *op) {
    return (cost){.bytes = area(op->tokens, op->vocab) *
                           (WORD + (op->d_logits ? WORD + size_of(op->type) : 0))};
}

static cost split_columns_cost(const zf_split_columns_op *op) {
    int64_t kept = (op->hot ? op->hot_columns : 0) + (op->cold ? op->columns - op->hot_columns : 0);
    return (cost){.bytes = area(op->columns, op->length) * WORD +
                           area(kept, op->length) * size_of(op->type)};
}

static cost move_columns_cost(const zf_move_columns_op *op) {
    return (cost){.bytes = 2 * area(op->columns, op->column_bytes)};
}

static cost round_columns_cost(const zf_round_columns_op *op) {
    return (cost){.bytes = area(op->columns, op->length) * (WORD + size_of(op->type))};
}

/* The gradient comes in, the weights go out, and three planes of state do both. */
static cost adamw_cost(const zf_adamw_op *op) {
    return (cost){.bytes = area(op->columns, op->length) * 2 * (size_of(op->type) + 3 * WORD)};
}

#define COST_OF(name)                                                                              \
    case ZF_OP_##name:                                                                             \
        return name##_cost(&op->as.name);

zf_op_cost zf_cost_of(const zf_op *op) {
    switch (op->kind) { ZF_OPS(COST_OF) }
    zf_abort("a known operation", __FILE__, __LINE__);
}
