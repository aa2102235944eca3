/* The operations that every device offers, as plain data.
 *
 * Pointers are device addresses. `void *` arrays hold elements of `type`; arithmetic is in fp32.
 * Matrices are row-major. A stride counts the elements from one row's start to the next's. Unless
 * it is marked as required, a stride left at 0 means dense, and a scale left at 0 means 1. An
 * output is overwritten unless its comment says otherwise. Results are the same on every run. */
#ifndef ZF_GRAPH_OPS_H
#define ZF_GRAPH_OPS_H

#include <stdbool.h>

#include "base/dtype.h"
#include "graph/activation.h"
#include "graph/delta_net.h"
#include "graph/dropout.h"
#include "graph/expert_ops.h"
#include "graph/nf4.h"

/* A stride or a scale, or its default if it is 0. A macro, so that a GPU's kernels can use it. */
#define ZF_OR(field, by_default) ((field) != 0 ? (field) : (by_default))

typedef struct {
    void *to;
    int64_t bytes;
} zf_zero_op;

/* c[m][n] = scale (a[m][k] b[k][n] + bias[n]) + addend[m][n] */
typedef struct {
    zf_dtype type, c_type;
    int64_t m, n, k;
    const void *a, *b;
    bool transpose_a, transpose_b; /* stored as a[k][m], as b[n][k] */
    const void *bias;              /* or NULL */
    const void *addend;            /* of c_type; NULL, or `c` itself to accumulate */
    void *c;
    int64_t a_stride, b_stride, c_stride; /* as stored; the addend has c's */
    float scale;
    int64_t threads; /* that share it; the CPU device fills this in */
} zf_gemm_op;

static inline int64_t zf_a_stride(const zf_gemm_op *op) {
    return ZF_OR(op->a_stride, op->transpose_a ? op->m : op->k);
}

static inline int64_t zf_b_stride(const zf_gemm_op *op) {
    return ZF_OR(op->b_stride, op->transpose_b ? op->k : op->n);
}

static inline int64_t zf_c_stride(const zf_gemm_op *op) {
    return ZF_OR(op->c_stride, op->n);
}

/* out[i] = scale table[ids[i]] + position_table[positions[i]] + type_table[types[i]] */
typedef struct {
    zf_dtype type;
    int64_t tokens, width;
    const void *table, *position_table; /* the second may be NULL */
    const int32_t *ids, *positions;
    void *out;
    float scale;
    const void *type_table; /* or NULL */
    const int32_t *types;
} zf_embed_op;

/* Adds scale d_out[i] to gradient[ids[i] - first], for the `count` ids from `first`. */
typedef struct {
    zf_dtype type;
    int64_t tokens, width, first, count;
    int64_t frozen_id; /* gets nothing; or -1 */
    const void *d_out;
    const int32_t *ids;
    float *gradient;
    float scale;
} zf_embed_backward_op;

/* out = normalised(in) (offset + weight) + bias + addend. A layer norm if `centred`, otherwise an
 * RMS norm. */
typedef struct {
    zf_dtype type;
    int64_t rows, width;
    bool centred;
    float epsilon;
    const void *in, *weight, *bias; /* the last two may be NULL */
    void *out;

    /* To normalise each head in a slice of wider rows: the rows of `in` come `heads` to a token,
     * and its tokens are `in_stride` apart. Give both or neither. */
    int64_t heads, in_stride;

    float offset;
    const void *addend; /* dense, or NULL. Backward takes none. */
} zf_norm_op;

/* Where a row of a norm's `in` starts. */
#define ZF_NORM_ROW(op, row)                                                                       \
    ((op).heads > 0 ? (row) / (op).heads * (op).in_stride + (row) % (op).heads * (op).width        \
                    : (row) * (op).width)

/* Unless `norm.out` is NULL it is written again, for the next layer's weight gradient, so that it
 * need not be saved or recomputed. It may be `d_out`. */
typedef struct {
    zf_norm_op norm;
    const void *d_out;
    bool adds_to_d_in, accumulate; /* the second adds to d_weight and d_bias */
    void *d_in;                    /* strided as `in` is */
    float *d_weight, *d_bias;      /* [width]; either may be NULL */
    float *statistics;             /* scratch: [rows][2] */
} zf_norm_backward_op;

/* sums[width] = scale times the sum of d_out's rows: a bias's gradient. */
typedef struct {
    zf_dtype type;
    int64_t rows, width;
    const void *d_out;
    bool accumulate; /* add to sums */
    float *sums;
    float scale;
    int64_t stride; /* of d_out */
} zf_sum_rows_op;

/* Rotates element j of each head with element j + rotated / 2, in place. */
typedef struct {
    zf_dtype type;
    int64_t tokens, heads, head_size;
    const float *table; /* for each position its cosines, then its sines */
    const int32_t *positions;
    bool inverse; /* which is also the backward pass */
    void *values;
    int64_t stride;  /* from token to token */
    int64_t rotated; /* a head's first so many elements, and the table's width; 0 for head_size */
} zf_rope_op;

enum { ZF_LARGEST_HEAD = 1024, ZF_MOST_SEQUENCES = 64 };

/* Attention within each of a few consecutive sequences. `length` is the longest's. */
typedef struct {
    zf_dtype type;
    int64_t sequences, length, heads, kv_heads, head_size;
    int64_t window;         /* a token sees this many, itself included */
    const int32_t *lengths; /* on the host, and read only during the launch */
    const void *q, *k, *v;
    int64_t q_stride, k_stride, v_stride; /* from token to token; required */
    void *out;
    float *logsumexp; /* [token][head]: the logarithm of the softmax's denominator */

    /* Scratch, of which each token gets 3 q + 2 kv elements and 2 kv floats, for rows of q and of
     * kv elements. Each query of a block then gets, for every head, two floats and two elements for
     * each key of its sequence, their count rounded up to 8. Another 4 KiB allow for alignment. A
     * device takes as many queries at a time as there is room for. Here every sequence counts as if
     * it were as long as the longest. */
    void *workspace;
    int64_t workspace_bytes;

    float scale; /* a score is this times the product of a query and a key; required */

    /* Keep the scores on the chip, for a type and head size that the device's `fuses_attention` has
     * accepted. Every row of q, k, v, `out` and their gradients then starts on a 16-byte boundary.
     */
    bool fused;

    bool is_bidirectional; /* a token sees all of its sequence, and `window` must be `length` */
    float cap;             /* a score s becomes cap tanh(s / cap); 0 for none */
    const void *sinks;     /* [heads] or NULL: one more score in each softmax, with no value */

    /* Dropout of the softmax's results: see zf_dropout_head. A rate of 0 turns it off. */
    float dropout;
    uint64_t dropout_key;
    const int32_t *records; /* [tokens] */
} zf_attention_op;

typedef struct {
    zf_attention_op attention; /* as it ran; `out` and `logsumexp` are read */
    const void *d_out;
    void *d_q, *d_k, *d_v; /* strided as q, k and v are */

    /* Unless the table is NULL, d_q and d_k also go back through RoPE, as in zf_rope_op. */
    const float *rope_table;
    const int32_t *positions;
} zf_attention_backward_op;

/* That part on its own, for a device that does not fuse it: for d_q, or else for d_k. */
static inline zf_rope_op zf_rope_backward(const zf_attention_backward_op *op, bool of_q) {
    const zf_attention_op *of = &op->attention;
    zf_rope_op rope = {of->type,      0,    of->kv_heads, of->head_size, op->rope_table,
                       op->positions, true, op->d_k,      of->k_stride,  0};
    if (of_q)
        rope.values = op->d_q, rope.heads = of->heads, rope.stride = of->q_stride;
    for (int64_t i = 0; i < of->sequences; i++)
        rope.tokens += of->lengths[i];
    return rope;
}

/* The gradient of attention's sinks, from what its forward wrote:
 * d_sinks[h] = - the sum over the tokens of exp(sinks[h] - logsumexp[h]) out[h].d_out[h] */
typedef struct {
    zf_dtype type;
    int64_t tokens, heads, head_size;
    const void *sinks, *out, *d_out;
    const float *logsumexp;
    bool accumulate; /* add to d_sinks */
    float *d_sinks;
} zf_sinks_backward_op;

/* Attention for one token of each of some sequences, whose keys and values, its own included, are
 * in a cache. Those of position p of the sequence in slot s are in row table[s][p]. */
typedef struct {
    zf_dtype type;
    int64_t tokens, heads, kv_heads, head_size;
    int64_t window; /* a token sees this many, itself included; required */
    int64_t keys;   /* that all the tokens see together; only the operation's cost depends on it */
    const int32_t *slots, *positions; /* [tokens] */
    const int32_t *table;
    int64_t table_stride; /* required */
    const void *cache;    /* [rows][keys, then values][kv_heads][head_size] */
    const void *q;
    int64_t q_stride; /* required, as is the scale */
    void *out;
    float scale, cap;
    const void *sinks; /* as in zf_attention_op, like the cap */
} zf_cached_attention_op;

/* out = f(in) * factor. For the backward pass `out` comes in holding its own gradient. It is
 * written then too, for the next layer's weight gradient, so that it need not be saved or
 * recomputed. */
typedef struct {
    zf_dtype type;
    int64_t rows, width;
    zf_activation_kind function;
    bool backward;
    void *in, *factor, *out;       /* the factor may be NULL */
    int64_t stride, factor_stride; /* the second is the first unless it is given */
    void *d_in, *d_factor; /* strided alike. NULL overwrites `in`, or `factor`, with its gradient */
} zf_activate_op;

/* For each token with a target that is not negative: its loss, whether no logit is greater than
 * the target's, and `scale` times the loss's gradient. For any other token, zeros. */
typedef struct {
    zf_dtype type;
    int64_t tokens, vocab;
    int64_t stride; /* from token to token; required, as is the scale */
    float *logits;  /* destroyed */
    const int32_t *targets;
    float scale;
    float *results;   /* [token][2] */
    void *d_logits;   /* NULL for none. It may be `logits`, if the rows of both start together. */
    int64_t d_stride; /* 0 for `stride` */

    /* [tokens], or NULL: the logarithm of the softmax's denominator. With `is_slice` it is read
     * instead, and `logits` are only the `vocab` from `first` on. Then just their gradient is
     * written, and every token must have a target, in the slice or not. */
    float *logsumexp;
    bool is_slice;
    int64_t first;

    float cap; /* unless it is 0, the softmax is of cap tanh(logits / cap) */
} zf_cross_entropy_op;

/* The same for regression, where a token has one logit: the square of its distance from the target,
 * then 0, and `scale` times that square's gradient. */
typedef struct {
    zf_dtype type;
    int64_t tokens;
    int64_t stride, d_stride; /* required, as is the scale */
    const float *logits, *targets;
    float scale;
    float *results; /* [token][2] */
    void *d_logits; /* NULL for none. It may be `logits`, if the rows of both start together. */
} zf_squared_error_op;

/* Rounds a gradient to `type`, writes each column's squared norm, and sorts the columns:
 * column order[i] goes to hot[i], or from `hot_columns` on to cold[i - hot_columns].
 *
 * With `cold_scales`, the cold columns are then rounded stochastically to e4m3 bytes (see
 * base/compact.h). A column that is not finite gets zeros, and the scale NaN. */
typedef struct {
    zf_dtype type;
    int64_t columns, hot_columns, length;
    const float *gradient;
    const int32_t *order;
    float *norms;
    void *hot, *cold;        /* either may be NULL, to drop those columns */
    int64_t gradient_stride; /* from column to column, as in all that follow */
    float *cold_scales;      /* [columns - hot_columns] */
    uint64_t dither_key;
    int64_t first_place; /* of column 0, for zf_dither_of */
} zf_split_columns_op;

/* Rounds columns stochastically to e4m3 bytes, each with a scale, as split_columns does cold ones.
 * Decoding gives their values back, and NaN for all of a column that was not finite. */
typedef struct {
    int64_t columns, length;
    float *values;
    int64_t stride;
    uint8_t *bytes;      /* [columns][length] */
    float *scales;       /* [columns] */
    uint64_t dither_key; /* only for encoding, like the next */
    int64_t first_place;
} zf_encode_columns_op, zf_decode_columns_op;

/* An array whose columns come in shards, one for each rank. With {0} it is dense. */
typedef struct {
    int64_t columns;      /* in a shard */
    int64_t stride_bytes; /* from one shard's start to the next's */
} zf_column_shards;

/* to[to_index[i]] = from[from_index[i]], a column at a time. A NULL index stands for i. */
typedef struct {
    int64_t columns, column_bytes;
    const void *from;
    const int32_t *from_index, *to_index;
    void *to;
    zf_column_shards from_shards, to_shards;
    int64_t from_stride_bytes, to_stride_bytes; /* within a shard */
} zf_move_columns_op;

/* Rounds from[from_index[i]] into to[to_index[i]], a column at a time. A NULL index stands for i.
 */
typedef struct {
    zf_dtype type;
    int64_t columns, length;
    const float *from;
    const int32_t *to_index;
    void *to;
    int64_t to_stride;
    const int32_t *from_index;
} zf_round_columns_op;

/* The constants of an AdamW update, from a gradient g and its square q:
 *     m = beta1 m + gain1 g
 *     v = beta2 v + gain2 q
 *     w = keep w - step m / (sqrt(v correction2) + epsilon) */
typedef struct {
    float beta1, gain1, beta2, gain2, keep, step, correction2, epsilon;
} zf_adam_constants;

/* Updates slot i of the state from `clip` times slot i of the gradient, and rounds the new master
 * weights into column order[i] of `weights`, or column i if there is no order. */
typedef struct {
    zf_dtype type;
    int64_t columns, length;
    zf_adam_constants adam;
    float clip;
    const void *gradient;
    const int32_t *order;
    float *master;
    void *first_moments, *second_moments;
    void *weights;
    int64_t weight_stride, master_stride; /* fp32 weights may be their own master */

    /* fp32, or with a 16-bit `type` bf16. That is rounded stochastically, after the weights have
     * moved. For base/dither.h, slot i is then the column at `first_place` + places[i]. */
    zf_dtype moments_type;
    uint64_t dither_key;
    int64_t first_place;
    const int32_t *places;
} zf_adamw_op;

// clang-format off
#define ZF_OPS(X)                                                                                \
    X(zero) X(gemm) X(embed) X(embed_backward) X(norm) X(norm_backward) X(sum_rows) X(rope)      \
    X(attention) X(attention_backward) X(activate) X(cross_entropy) X(split_columns)             \
    X(squared_error)                                                                             \
    X(convolve) X(convolve_backward) X(delta_rule) X(delta_rule_backward)                        \
    X(move_columns) X(round_columns) X(encode_columns) X(decode_columns) X(dequantize) X(adamw)   \
    X(route) X(route_backward) X(combine) X(weigh)                                               \
    X(dropout)  \
    X(sinks_backward) X(cached_attention)
// clang-format on

#define ZF_OP_KIND(name) ZF_OP_##name,
#define ZF_OP_MEMBER(name) zf_##name##_op name;

typedef struct {
    enum { ZF_OPS(ZF_OP_KIND) } kind;
    union {
        ZF_OPS(ZF_OP_MEMBER)
    } as;
} zf_op;

#endif
