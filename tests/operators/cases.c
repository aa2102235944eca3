/* The operator cases. Each runs in every type, with its arrays aligned and not. */
#include <math.h>
#include <stdlib.h>

#include "base/integers.h"
#include "base/memory.h"
#include "delta_net.h"
#include "trial.h"

#define INPUT(type, count) trial_array_of(self, "an input", type, count, 1, EXACT)
#define OUTPUT(name, type, count, agrees) trial_array_of(self, name, type, count, 1, agrees)

/* Indices count from this far before their array, so that offsets overflow 32 bits. */
enum { FAR = 1 << 28 };

#define FAR_INDICES(count, limit, distinct) trial_indices(self, count, FAR, FAR + (limit), distinct)

static void *from_afar(const void *array, zf_dtype type, int64_t row_length) {
    return array ? zf_element(array, type, -FAR * row_length) : NULL;
}

static void zero(trial *self, zf_dtype type, const int64_t *a) {
    void *to = OUTPUT("to", type, a[0] + 1, EXACT);
    RUN(self, zero, .to = to, .bytes = a[0] * zf_dtype_bytes(type));
}

enum {
    TRANSPOSE_A = 1,
    TRANSPOSE_B = 2,
    BIAS = 4,
    ADDEND = 8,
    ACCUMULATE = 16,
    TO_FP32 = 32,
    PADDED = 64,
    SCALED = 128
};

/* m, n, k, flags */
static void gemm(trial *self, zf_dtype type, const int64_t *a) {
    zf_gemm_op op = {.type = type,
                     .c_type = a[3] & TO_FP32 ? ZF_FP32 : type,
                     .m = a[0],
                     .n = a[1],
                     .k = a[2],
                     .transpose_a = a[3] & TRANSPOSE_A,
                     .transpose_b = a[3] & TRANSPOSE_B,
                     .scale = a[3] & SCALED ? 0.22F : 0};
    if (a[3] & PADDED) {
        op.a_stride = zf_divide_up(zf_a_stride(&op), 64) * 64;
        op.b_stride = zf_divide_up(zf_b_stride(&op), 64) * 64;
        op.c_stride = zf_divide_up(op.n, 64) * 64;
    }
    op.a = INPUT(type, (op.transpose_a ? op.k : op.m) * zf_a_stride(&op));
    op.b = INPUT(type, (op.transpose_b ? op.n : op.k) * zf_b_stride(&op));
    op.bias = a[3] & BIAS ? INPUT(type, op.n) : NULL;
    op.c = OUTPUT("c", op.c_type, op.m * zf_c_stride(&op), ROUNDED);
    op.addend = a[3] & ADDEND ? INPUT(op.c_type, op.m * zf_c_stride(&op)) : NULL;
    op.addend = a[3] & ACCUMULATE ? op.c : op.addend;
    trial_run(self, &(zf_op){ZF_OP_gemm, .as.gemm = op});
}

/* tokens, width, vocabulary, whether there are learned positions, scale */
static void embed(trial *self, zf_dtype type, const int64_t *a) {
    int64_t tokens = a[0], width = a[1], vocab = a[2], first = FAR + vocab / 4, count = vocab / 2;
    const void *table = from_afar(INPUT(type, vocab * width), type, width);
    const void *position_table = from_afar(a[3] ? INPUT(type, 9 * width) : NULL, type, width);
    const int32_t *ids = FAR_INDICES(tokens, vocab, false);
    const int32_t *positions = FAR_INDICES(tokens, 9, false);
    void *out = OUTPUT("out", type, tokens * width, ROUNDED);
    const void *d_out = INPUT(type, tokens * width);
    float *gradient = OUTPUT("gradient", ZF_FP32, count * width, ROUNDED);
    const void *type_table = from_afar(a[5] ? INPUT(type, a[5] * width) : NULL, type, width);
    const int32_t *types = a[5] ? FAR_INDICES(tokens, a[5], false) : NULL;
    RUN(self, embed, type, tokens, width, table, position_table, ids, positions, out, (float)a[4],
        type_table, types);
    RUN(self, embed_backward, .type = type, .tokens = tokens, .width = width, .first = first,
        .count = count, .frozen_id = a[3] ? -1 : first + 1, .d_out = d_out, .ids = ids,
        .gradient = gradient, .scale = (float)a[4]);
}

enum {
    CENTRED = 1,
    ADDS_TO_D_IN = 2,
    ADDS_TO_SUMS = 4,
    OUT_AGAIN = 8, /* over d_out */
    OFFSET = 16,   /* and an addend */
    NO_WEIGHT = 32
};

/* rows, width, flags, rows to a token, the stride between tokens */
static void norm(trial *self, zf_dtype type, const int64_t *a) {
    int64_t rows = a[0], width = a[1], in_count = a[3] ? rows / a[3] * a[4] : rows * width;
    zf_norm_op op = {
        type, rows, width, a[2] & CENTRED, .epsilon = 0.01F, .heads = a[3], .in_stride = a[4]};
    op.in = trial_array_of(self, "in", type, in_count, -1, EXACT);
    op.weight = a[2] & NO_WEIGHT ? NULL : INPUT(type, width);
    op.offset = a[2] & (OFFSET | NO_WEIGHT) ? 1 : 0;
    op.addend = a[2] & OFFSET ? INPUT(type, rows * width) : NULL;
    op.bias = op.centred ? INPUT(type, width) : NULL;
    op.out = OUTPUT("out", type, rows * width, ROUNDED);
    void *d_out = OUTPUT("d_out", type, rows * width, a[2] & OUT_AGAIN ? ROUNDED : EXACT);
    void *d_in = OUTPUT("d_in", type, in_count, ROUNDED);
    float *statistics = OUTPUT("statistics", ZF_FP32, 2 * rows, SCRATCH);
    float *d_weight = op.weight ? OUTPUT("d_weight", ZF_FP32, width, ROUNDED) : NULL;
    float *d_bias = op.bias ? OUTPUT("d_bias", ZF_FP32, width, ROUNDED) : NULL;
    trial_run(self, &(zf_op){ZF_OP_norm, .as.norm = op});
    op.out = a[2] & OUT_AGAIN ? d_out : NULL;
    op.addend = NULL;
    RUN(self, norm_backward, op, d_out, a[2] & ADDS_TO_D_IN, a[2] & ADDS_TO_SUMS, d_in, d_weight,
        d_bias, statistics);
}

/* rows, width, whether to scale and accumulate, stride */
static void sum_rows(trial *self, zf_dtype type, const int64_t *a) {
    const void *d_out = INPUT(type, a[0] * ZF_OR(a[3], a[1]));
    float *sums = OUTPUT("sums", ZF_FP32, a[1], ROUNDED);
    RUN(self, sum_rows, type, a[0], a[1], d_out, .accumulate = a[2], sums, a[2] ? 0.22F : 0, a[3]);
}

/* tokens, heads, head size, inverse, stride */
static void rope(trial *self, zf_dtype type, const int64_t *a) {
    const float *table =
        from_afar(INPUT(ZF_FP32, 11 * ZF_OR(a[5], a[2])), ZF_FP32, ZF_OR(a[5], a[2]));
    const int32_t *positions = FAR_INDICES(a[0], 11, false);
    void *values = OUTPUT("values", type, a[0] * ZF_OR(a[4], a[1] * a[2]), ROUNDED);
    RUN(self, rope, type, a[0], a[1], a[2], table, positions, .inverse = a[3], values, a[4],
        .rotated = a[5]);
}

/* With a qkv_layout. */
enum { UNEQUAL = 4, STEEP = 8, ROPE = 16, BOTH_WAYS = 32, CAP = 64, SINKS = 128, DROPOUT = 256 };

/* sequences, length, heads, key heads, head size, window, queries that there is room for, flags */
static void try_attention(trial *self, zf_dtype type, const int64_t *a, bool fused) {
    int32_t lengths[ZF_MOST_SEQUENCES];
    for (int64_t i = 0; i < a[0]; i++)
        lengths[i] = (int32_t)(a[7] & UNEQUAL && i != a[0] / 2 ? 1 + i * i * 29 % a[1] : a[1]);
    float scale = (a[7] & STEEP ? -1.5F : 1) / sqrtf((float)a[4]);
    zf_attention_op op = {type, a[0], a[1],    a[2],           a[3],
                          a[4], a[5], lengths, .scale = scale, .fused = fused};
    op.is_bidirectional = a[7] & BOTH_WAYS;
    op.cap = a[7] & CAP ? 1.5F : 0;
    op.dropout = a[7] & DROPOUT ? 0.3F : 0;
    trial_attention(self, op, a[6], (qkv_layout)(a[7] % UNEQUAL), a[7] & ROPE, a[7] & SINKS);
}

static void attention(trial *self, zf_dtype type, const int64_t *a) {
    try_attention(self, type, a, false);
}

static void fused_attention(trial *self, zf_dtype type, const int64_t *a) {
    try_attention(self, type, a, true);
}

/* tokens, heads, head size, accumulate */
static void sinks_backward(trial *self, zf_dtype type, const int64_t *a) {
    zf_sinks_backward_op op = {type, a[0], a[1], a[2], INPUT(type, a[1]), .accumulate = a[3]};
    op.out = INPUT(type, a[0] * a[1] * a[2]);
    op.d_out = INPUT(type, a[0] * a[1] * a[2]);
    op.logsumexp = INPUT(ZF_FP32, a[0] * a[1]);
    op.d_sinks = OUTPUT("d_sinks", ZF_FP32, a[1], ROUNDED);
    trial_run(self, &(zf_op){ZF_OP_sinks_backward, .as.sinks_backward = op});
}

/* tokens, the least and the most keys, heads, kv heads, head size, window, and a factor for the
 * scores, to which CAP and SINKS may be added */
static void cached_attention(trial *self, zf_dtype type, const int64_t *a) {
    int64_t tokens = a[0], q = a[3] * a[5], row = 2 * a[4] * a[5], rows = a[2] + 7;
    zf_cached_attention_op op = {type, tokens, a[3], a[4], a[5], .window = a[6]};
    op.cache = from_afar(INPUT(type, rows * row), type, row);
    op.slots = trial_indices(self, tokens, 0, tokens + 2, true);
    op.positions = trial_indices(self, tokens, a[1] - 1, a[2], false);
    op.table_stride = a[2] + 1;
    op.table = FAR_INDICES((tokens + 2) * op.table_stride, rows, false);
    op.q_stride = q + row;
    op.q = INPUT(type, tokens * op.q_stride);
    op.out = OUTPUT("out", type, tokens * q, ROUNDED);
    op.scale = (float)(a[7] % CAP) / sqrtf((float)a[5]);
    op.cap = a[7] & CAP ? 1.5F : 0;
    op.sinks = a[7] & SINKS ? INPUT(type, op.heads) : NULL;
    trial_run(self, &(zf_op){ZF_OP_cached_attention, .as.cached_attention = op});
}

enum {
    GELU = 1, /* its tanh form */
    GATED = 2,
    BACKWARD = 4,
    ONE_ROW = 8,     /* holds the input and the factor */
    TWO_STRIDES = 16 /* and the gradients have arrays of their own */
};

/* rows, width, flags, the inputs' scale, another function than SiLU */
static void activate(trial *self, zf_dtype type, const int64_t *a) {
    int64_t count = a[0] * a[1], slices = a[2] & (ONE_ROW | TWO_STRIDES) ? 2 : 1;
    zf_activate_op op = {type,
                         a[0],
                         a[1],
                         a[2] & GELU ? ZF_GELU_TANH : (zf_activation_kind)ZF_OR(a[4], ZF_SILU),
                         .backward = a[2] & BACKWARD,
                         .stride = slices > 1 ? 2 * a[1] : 0};
    op.in = trial_array_of(self, "in", type, slices * count, (float)a[3], ROUNDED);
    op.factor = a[2] & ONE_ROW                 ? zf_element(op.in, type, a[1])
                : a[2] & (GATED | TWO_STRIDES) ? OUTPUT("factor", type, count, ROUNDED)
                                               : NULL;
    op.out = OUTPUT("out", type, count, ROUNDED);
    if (a[2] & TWO_STRIDES) {
        op.factor_stride = a[1];
        op.d_in = OUTPUT("d_in", type, 2 * count, ROUNDED);
        op.d_factor = OUTPUT("d_factor", type, count, ROUNDED);
    }
    trial_run(self, &(zf_op){ZF_OP_activate, .as.activate = op});
}

/* tokens, width, whether to add to the output, whether only to scale */
static void dropout(trial *self, zf_dtype type, const int64_t *a) {
    const void *in = INPUT(type, a[0] * a[1]);
    const int32_t *records = trial_indices(self, a[0], 0, 5, false);
    const int32_t *positions = trial_indices(self, a[0], 0, 1000, false);
    void *out = OUTPUT("out", type, a[0] * a[1], ROUNDED);
    RUN(self, dropout, type, a[0], a[1], in, out, .addend = a[2] ? out : NULL, records, positions,
        77, a[3] ? 0 : 0.3F, a[3] ? 0.7F : 0);
}

enum { NO_GRADIENT, APART, IN_PLACE };

/* tokens, vocabulary, stride, where the gradient goes, the logits' scale, a slice's first, the cap
 */
static void cross_entropy(trial *self, zf_dtype type, const int64_t *a) {
    int64_t tokens = a[0], vocab = a[1], count = tokens * a[2];
    float *logits = trial_array_of(self, "logits", ZF_FP32, count, (float)a[4], SCRATCH);
    zf_cross_entropy_op op = {
        type, tokens, vocab, .stride = a[2], logits, .scale = 3, .cap = (float)a[6]};
    op.targets = trial_indices(self, tokens, -1 - vocab / 4, vocab, false);
    op.results = OUTPUT("results", ZF_FP32, 2 * tokens, ROUNDED);
    void *d_logits = a[3] == NO_GRADIENT ? NULL : OUTPUT("d_logits", type, count, ROUNDED);
    int64_t bytes = zf_dtype_bytes(type), row_bytes = op.stride * (int64_t)sizeof *logits;
    op.d_logits = a[3] == IN_PLACE ? logits : d_logits;
    op.d_stride = a[3] == IN_PLACE ? row_bytes / bytes : 0;
    op.logsumexp = OUTPUT("logsumexp", ZF_FP32, tokens, ROUNDED);
    if (a[5] > 0) {
        op.is_slice = true;
        op.first = a[5];
        op.targets = trial_indices(self, tokens, 0, 2 * a[5] + vocab, false);
    }
    trial_run(self, &(zf_op){ZF_OP_cross_entropy, .as.cross_entropy = op});
    if (a[3] == IN_PLACE) /* to where it is compared in its own type */
        RUN(self, move_columns, tokens, vocab * bytes, logits, .to = d_logits,
            .from_stride_bytes = row_bytes, .to_stride_bytes = op.stride * bytes);
}

/* tokens, stride, whether there is a gradient */
static void squared_error(trial *self, zf_dtype type, const int64_t *a) {
    zf_squared_error_op op = {type, a[0], .stride = a[1], .d_stride = a[1] + 1, .scale = 3};
    op.logits = INPUT(ZF_FP32, op.tokens * op.stride);
    op.targets = INPUT(ZF_FP32, op.tokens);
    op.results = OUTPUT("results", ZF_FP32, 2 * op.tokens, ROUNDED);
    op.d_logits = a[2] ? OUTPUT("d_logits", type, op.tokens * op.d_stride, ROUNDED) : NULL;
    trial_run(self, &(zf_op){ZF_OP_squared_error, .as.squared_error = op});
}

/* Bytes are compared two at a time, as the bits of 16-bit numbers. */
#define BYTES(name, count) OUTPUT(name, ZF_BF16, ((count) + 1) / 2, EXACT)

/* columns, hot columns, length, whether to measure only, stride, whether cold ones become bytes */
static void split(trial *self, zf_dtype type, const int64_t *a) {
    int64_t columns = a[0], hot = a[1], length = a[2], cold = columns - hot;
    int64_t stride = ZF_OR(a[4], length);
    zf_split_columns_op op = {type,
                              columns,
                              hot,
                              length,
                              .gradient =
                                  from_afar(INPUT(ZF_FP32, columns * stride), ZF_FP32, stride),
                              .gradient_stride = a[4]};
    op.order = FAR_INDICES(columns, columns, true);
    op.norms = from_afar(OUTPUT("norms", ZF_FP32, columns, ROUNDED), ZF_FP32, 1);
    op.hot = hot > 0 && !a[3] ? OUTPUT("hot", type, hot * length, EXACT) : NULL;
    if (a[5]) {
        op.cold = BYTES("cold", cold * length);
        op.cold_scales = OUTPUT("scales", ZF_FP32, cold, EXACT);
        op.dither_key = 0x9d2c5680a5b3c1e7U;
        op.first_place = 1000;
    } else if (cold > 0 && !a[3]) {
        op.cold = OUTPUT("cold", type, cold * length, EXACT);
    }
    trial_run(self, &(zf_op){ZF_OP_split_columns, .as.split_columns = op});
}

/* columns, length, stride, the numbers' size as a power of two. They go into bytes and back. */
static void encode(trial *self, zf_dtype type, const int64_t *a) {
    int64_t count = a[0] * ZF_OR(a[2], a[1]);
    zf_encode_columns_op op = {a[0], a[1], .stride = a[2], .dither_key = type, .first_place = FAR};
    op.values = trial_array_of(self, "an input", ZF_FP32, count, ldexpf(1, (int)a[3]), EXACT);
    op.bytes = BYTES("bytes", a[0] * a[1]);
    op.scales = OUTPUT("scales", ZF_FP32, a[0], EXACT);
    trial_run(self, &(zf_op){ZF_OP_encode_columns, .as.encode_columns = op});
    op.values = OUTPUT("decoded", ZF_FP32, count, EXACT);
    trial_run(self, &(zf_op){ZF_OP_decode_columns, .as.decode_columns = op});
}

/* columns moved, length, whether to gather rather than scatter, the two strides */
static void move(trial *self, zf_dtype type, const int64_t *a) {
    int64_t all = a[0] + 3, from_stride = ZF_OR(a[3], a[1]), to_stride = ZF_OR(a[4], a[1]);
    int64_t bytes = zf_dtype_bytes(type);
    zf_move_columns_op op = {a[0], a[1] * bytes, .from_stride_bytes = a[3] * bytes,
                             .to_stride_bytes = a[4] * bytes};
    op.from = from_afar(INPUT(type, all * from_stride), type, a[2] ? from_stride : 0);
    *(a[2] ? &op.from_index : &op.to_index) = FAR_INDICES(a[0], all, true);
    op.to = from_afar(OUTPUT("to", type, all * to_stride, EXACT), type, a[2] ? 0 : to_stride);
    trial_run(self, &(zf_op){ZF_OP_move_columns, .as.move_columns = op});
}

/* columns, length, stride. The bytes of any floats will do for the codes. */
static void dequantize(trial *self, zf_dtype type, const int64_t *a) {
    void *from = INPUT(ZF_FP32, zf_divide_up(zf_nf4_bytes(a[0], a[1]), sizeof(float)));
    RUN(self, dequantize, type, {a[0], a[1], from},
        OUTPUT("to", type, a[0] * ZF_OR(a[2], a[1]), EXACT), a[2], a[3], a[4]);
}

enum { NORMALIZES = 1, BALANCES = 2, HAS_GATE = 4 };

/* tokens, experts, top_k, flags. In 16 bits, some logits are equal. */
static void route(trial *self, zf_dtype type, const int64_t *a) {
    int64_t logits = a[0] * (a[1] + !!(a[3] & HAS_GATE)), choices = a[0] * a[2];
    zf_route_op op = {type, a[0], a[1], a[2], a[3] & NORMALIZES, .logits = INPUT(type, logits)};
    op.chosen = trial_indices(self, choices, 0, 1, false);
    op.weights = OUTPUT("weights", ZF_FP32, choices, ROUNDED);
    op.gates = a[3] & HAS_GATE ? OUTPUT("gates", ZF_FP32, a[0], ROUNDED) : NULL;
    op.chances = a[3] & BALANCES ? OUTPUT("chances", ZF_FP32, a[0] * a[1], ROUNDED) : NULL;
    zf_route_backward_op back = {op, .d_weights = INPUT(ZF_FP32, choices)};
    back.d_gates = INPUT(ZF_FP32, a[0]);
    back.d_chances = op.chances ? INPUT(ZF_FP32, a[1]) : NULL;
    back.d_logits = OUTPUT("d_logits", type, logits, ROUNDED);
    trial_run(self, &(zf_op){ZF_OP_route, .as.route = op});
    trial_run(self, &(zf_op){ZF_OP_route_backward, .as.route_backward = back});
}

/* tokens, width, top_k, the first row, rows. With no top_k, a row overwrites its own token's sum.
 */
static void combine(trial *self, zf_dtype type, const int64_t *a) {
    zf_combine_op op = {type, ZF_OR(a[4], a[0]), a[1], a[3], ZF_OR(a[2], 1), .overwrites = !a[2]};
    op.in = INPUT(type, op.rows * op.width);
    op.sums = OUTPUT("sums", ZF_FP32, a[0] * op.width, ROUNDED);
    if (a[2] > 0) {
        int64_t count = a[0] * a[2];
        int32_t *choices = ZF_NEW(int32_t, count), *places = ZF_NEW(int32_t, count);
        int64_t *made = ZF_NEW(int64_t, a[0]);
        for (int32_t row = 0; row < count;) {
            int64_t token = zf_random_below(&self->random, a[0]);
            if (made[token] == a[2])
                continue;
            choices[row] = (int32_t)(token * a[2] + made[token]++);
            places[choices[row]] = row;
            row++;
        }
        free(made);
        op.choices = trial_given_indices(self, choices, count);
        op.places = trial_given_indices(self, places, count);
        op.weights = INPUT(ZF_FP32, count);
    }
    trial_run(self, &(zf_op){ZF_OP_combine, .as.combine = op});
}

/* rows, width, and 1 to weigh the values too, or 2 if they are a bias */
static void weigh(trial *self, zf_dtype type, const int64_t *a) {
    zf_weigh_op op = {type, a[0], a[1], .weighs_values = a[2] == 1, .is_bias = a[2] == 2};
    op.gradient = OUTPUT("gradient", type, a[0] * a[1], ROUNDED);
    op.values = OUTPUT("values", type, (op.is_bias ? 1 : a[0]) * a[1], ROUNDED);
    op.choices = a[2] ? trial_indices(self, a[0], 0, a[0] + 3, true) : NULL;
    op.weights = INPUT(ZF_FP32, a[0] + 3);
    op.d_weights = OUTPUT("d_weights", ZF_FP32, a[0] + 3, ROUNDED);
    trial_run(self, &(zf_op){ZF_OP_weigh, .as.weigh = op});
}

/* columns, length, whether they are scattered rather than gathered, stride */
static void rounding(trial *self, zf_dtype type, const int64_t *a) {
    int64_t all = a[0] + 3, stride = ZF_OR(a[3], a[1]);
    const float *from = INPUT(ZF_FP32, a[0] * a[1]);
    const int32_t *index = a[2] ? FAR_INDICES(a[0], all, true) : NULL;
    void *to = OUTPUT("to", type, all * stride, EXACT);
    RUN(self, round_columns, type, a[0], a[1], from, index, a[2] ? from_afar(to, type, stride) : to,
        a[3], a[2] ? NULL : trial_indices(self, a[0], 0, a[0], false));
}

/* columns, length, the columns of a shard, the gap between shards, whether it is the source that
 * has shards */
static void shard(trial *self, zf_dtype type, const int64_t *a) {
    int64_t stride = a[2] * a[1] + a[3], count = (a[0] / a[2] + 1) * stride;
    zf_move_columns_op op = {a[0], a[1] * zf_dtype_bytes(type), .from = INPUT(type, count)};
    op.to_index = trial_indices(self, a[0], 0, a[0], true);
    op.to = OUTPUT("to", type, count, EXACT);
    *(a[4] ? &op.from_shards : &op.to_shards) =
        (zf_column_shards){a[2], stride * zf_dtype_bytes(type)};
    trial_run(self, &(zf_op){ZF_OP_move_columns, .as.move_columns = op});
}

/* hot columns, length, whether they have no order, the strides of the weights and the master, and
 * for moments in bf16 their first place */
static void adamw(trial *self, zf_dtype type, const int64_t *a) {
    int64_t all = a[0] + 2, count = a[0] * a[1], stride = ZF_OR(a[3], a[1]);
    zf_adamw_op op = {type,
                      a[0],
                      a[1],
                      {0.9F, 0.1F, 0.8F, 0.2F, 0.95F, 0.3F, 1.7F, 0.01F},
                      .clip = 0.6F,
                      .weight_stride = a[3],
                      .master_stride = a[4]};
    op.gradient = INPUT(type, count);
    op.order = a[2] ? NULL : FAR_INDICES(a[0], all, true);
    op.master = OUTPUT("master", ZF_FP32, a[0] * ZF_OR(a[4], a[1]), ROUNDED);
    agreement moments_agree = ROUNDED;
    if (a[5] && type != ZF_FP32) { /* exact arithmetic, so that every rounding must agree */
        op.moments_type = ZF_BF16, op.dither_key = 77, op.first_place = a[5];
        op.places = trial_indices(self, a[0], 0, 1000, true);
        op.adam.beta1 = op.adam.beta2 = 0.75F + 0x1p-12F, op.adam.gain1 = op.adam.gain2 = 0;
        moments_agree = EXACT;
    }
    op.first_moments = OUTPUT("first_moments", op.moments_type, count, moments_agree);
    op.second_moments =
        trial_array_of(self, "second_moments", op.moments_type, count, -1, moments_agree);
    op.weights = from_afar(OUTPUT("weights", type, all * stride, ROUNDED), type, a[2] ? 0 : stride);
    trial_run(self, &(zf_op){ZF_OP_adamw, .as.adamw = op});
}

// clang-format off
#define CASE(kind, ...) {#kind " " #__VA_ARGS__, kind, {__VA_ARGS__}, 0}
#define SPOILT(value, kind, ...) {#kind " " #__VA_ARGS__ " given " #value, kind, {__VA_ARGS__}, value}

const operator_case operator_cases[] = {
    CASE(zero, 1), CASE(zero, 5003),

    CASE(gemm, 1, 1, 1, 0),
    CASE(gemm, 5, 19, 1031, BIAS),
    CASE(gemm, 531, 7, 9, BIAS | ADDEND),
    CASE(gemm, 33, 1104, 16, BIAS | ADDEND),
    CASE(gemm, 201, 203, 2, TRANSPOSE_B | ACCUMULATE),
    CASE(gemm, 37, 24, 600, TRANSPOSE_A | TO_FP32),
    CASE(gemm, 16, 40, 8, TRANSPOSE_A | TO_FP32 | ACCUMULATE),
    CASE(gemm, 9, 40, 8, BIAS | ADDEND | TO_FP32),
    CASE(gemm, 9, 5, 3, TRANSPOSE_A | TRANSPOSE_B | ADDEND),
    CASE(gemm, 13, 2061, 24, TRANSPOSE_B | TO_FP32 | PADDED),
    CASE(gemm, 2061, 24, 13, TRANSPOSE_A | TO_FP32 | ACCUMULATE | PADDED),
    CASE(gemm, 13, 24, 2061, PADDED),
    CASE(gemm, 35, 113, 290, TRANSPOSE_B | BIAS | ACCUMULATE),
    CASE(gemm, 40, 160, 275, TRANSPOSE_A | ADDEND),
    CASE(gemm, 3, 3100, 17, BIAS),
    CASE(gemm, 16, 700, 403, SCALED | BIAS | ADDEND),
    CASE(gemm, 2, 50, 403, TRANSPOSE_B | TO_FP32 | ACCUMULATE),
    CASE(gemm, 21, 50, 403, TRANSPOSE_A | TRANSPOSE_B),
    CASE(gemm, 35, 56, 290, SCALED | BIAS | ADDEND),
    CASE(gemm, 13, 24, 2061, SCALED | TO_FP32 | ACCUMULATE | PADDED),
    CASE(gemm, 19, 40, 24, BIAS),
    CASE(gemm, 19, 40, 24, SCALED | ADDEND | TRANSPOSE_B | PADDED),
    CASE(gemm, 24, 40, 19, TRANSPOSE_A | BIAS | ACCUMULATE),
    CASE(gemm, 300, 384, 256, BIAS | ADDEND),
    SPOILT(INFINITY, gemm, 16, 40, 8, TRANSPOSE_A | TO_FP32),

    CASE(embed, 1, 1, 4, true), CASE(embed, 37, 21, 12, false), CASE(embed, 5, 2312, 8, true),
    CASE(embed, 1100, 8, 6, false), CASE(embed, 300, 16, 900, true), CASE(embed, 37, 24, 12, true, 12),
    CASE(embed, 37, 21, 12, true, 0, 3), CASE(embed, 9, 264, 12, true, 0, 1),

    CASE(norm, 1, 1, CENTRED | ADDS_TO_D_IN | ADDS_TO_SUMS),
    CASE(norm, 3, 37, CENTRED | ADDS_TO_D_IN | OUT_AGAIN),
    CASE(norm, 301, 14, 0),
    CASE(norm, 150, 128, ADDS_TO_D_IN | ADDS_TO_SUMS | OUT_AGAIN),
    CASE(norm, 17, 1027, OUT_AGAIN),
    CASE(norm, 25, 776, CENTRED | ADDS_TO_SUMS | OUT_AGAIN),
    CASE(norm, 17, 4104, CENTRED | ADDS_TO_D_IN | ADDS_TO_SUMS | OUT_AGAIN),
    CASE(norm, 2, 8200, 0),
    CASE(norm, 2100, 8, CENTRED),
    CASE(norm, 15, 16, 0, 3, 88),
    CASE(norm, 14, 8, CENTRED | ADDS_TO_D_IN | OUT_AGAIN, 2, 21),
    SPOILT(NAN, norm, 3, 37, ADDS_TO_D_IN),

    CASE(sum_rows, 1, 1, true), CASE(sum_rows, 301, 14, false), CASE(sum_rows, 70, 128, true),
    CASE(sum_rows, 3, 8200, false), CASE(sum_rows, 8203, 8, true),
    CASE(sum_rows, 70, 16, false, 40), CASE(sum_rows, 9, 16, true, 19),

    CASE(rope, 1, 1, 2, false), CASE(rope, 53, 3, 14, true), CASE(rope, 19, 5, 128, false),
    CASE(rope, 7, 3, 16, false, 64), CASE(rope, 7, 3, 16, true, 51),
    CASE(rope, 7, 3, 64, false, 0, 16), CASE(rope, 9, 2, 15, true, 51, 6),

    CASE(attention, 1, 1, 1, 1, 1, 1, 1, 0),
    CASE(attention, 3, 13, 3, 3, 7, 13, 13, SIDE_BY_SIDE),
    CASE(attention, 2, 21, 6, 2, 16, 21, 8, ROPE),
    CASE(attention, 2, 19, 2, 1, 10, 4, 1, 0),
    CASE(attention, 1, 301, 2, 1, 8, 301, 128, 0),
    CASE(attention, 1, 290, 1, 1, 5, 141, 50, SIDE_BY_SIDE),
    CASE(attention, 2, 141, 4, 2, 8, 141, 141, 0),
    CASE(attention, 1, 1100, 1, 1, 8, 1100, 512, 0),
    CASE(attention, 3, 75, 4, 2, 16, 20, 16, SIDE_BY_SIDE | ROPE),
    CASE(attention, 1, 9, 2, 2, 264, 9, 9, SIDE_BY_SIDE),
    CASE(attention, 5, 43, 4, 2, 8, 43, 16, UNEQUAL | WIDE_V | ROPE),
    CASE(attention, 4, 37, 3, 1, 5, 6, 3, UNEQUAL | SIDE_BY_SIDE),
    CASE(attention, 64, 11, 2, 1, 8, 11, 11, UNEQUAL),
    CASE(attention, 2, 70, 2, 1, 64, 70, 32, STEEP),
    CASE(attention, 3, 43, 4, 2, 8, 43, 16, UNEQUAL | BOTH_WAYS),
    CASE(attention, 2, 150, 2, 1, 5, 150, 64, UNEQUAL | BOTH_WAYS | DROPOUT),
    CASE(attention, 2, 170, 2, 1, 8, 30, 32, DROPOUT | CAP | SINKS | ROPE),
    CASE(attention, 2, 21, 6, 2, 16, 21, 8, CAP | STEEP), CASE(attention, 2, 21, 6, 2, 7, 4, 8, SINKS),

    CASE(fused_attention, 1, 2, 1, 1, 64, 2, 1, 0),
    CASE(fused_attention, 2, 65, 2, 2, 64, 65, 1, SIDE_BY_SIDE | STEEP | ROPE),
    CASE(fused_attention, 1, 330, 1, 1, 64, 100, 1, 0),
    CASE(fused_attention, 64, 5, 1, 1, 64, 3, 1, UNEQUAL),
    CASE(fused_attention, 3, 63, 6, 2, 64, 63, 1, UNEQUAL | WIDE_V),
    CASE(fused_attention, 3, 200, 2, 1, 128, 200, 1, UNEQUAL | ROPE),
    CASE(fused_attention, 1, 150, 1, 1, 128, 1, 1, SIDE_BY_SIDE),
    CASE(fused_attention, 2, 130, 2, 1, 256, 70, 1, UNEQUAL | ROPE),
    CASE(fused_attention, 3, 140, 1, 1, 64, 140, 1, UNEQUAL | BOTH_WAYS | DROPOUT),
    CASE(fused_attention, 2, 70, 2, 1, 128, 40, 1, UNEQUAL | SINKS | DROPOUT | CAP),
    CASE(fused_attention, 1, 70, 1, 1, 256, 70, 1, CAP | STEEP | DROPOUT),
    CASE(fused_attention, 2, 40, 2, 2, 64, 9, 1, SINKS | CAP),
    CASE(fused_attention, 1, 20, 2, 1, 64, 9, 1, SINKS), CASE(fused_attention, 1, 9, 1, 1, 128, 9, 1, SINKS),

    CASE(sinks_backward, 1, 1, 1, false), CASE(sinks_backward, 37, 5, 7, true),
    CASE(sinks_backward, 150, 6, 64, false),

    CASE(cached_attention, 1, 1, 1, 1, 1, 1, 1, 1), CASE(cached_attention, 5, 1, 40, 6, 2, 8, 40, 1),
    CASE(cached_attention, 2, 513, 600, 2, 1, 64, 600, 3), CASE(cached_attention, 3, 5, 70, 3, 3, 5, 17, 1),
    CASE(cached_attention, 1, 300, 300, 11, 1, 24, 256, 1), CASE(cached_attention, 1, 9, 9, 2, 2, 264, 9, 1),
    CASE(cached_attention, 8, 1, 20, 36, 12, 4, 20, 1),
    CASE(cached_attention, 5, 1, 40, 6, 2, 8, 9, 1 | SINKS),
    CASE(cached_attention, 2, 260, 300, 4, 1, 5, 300, 3 | CAP | SINKS),

    CASE(activate, 1, 1, GELU, 1), CASE(activate, 3, 1667, GELU, 3),
    CASE(activate, 1, 5001, GELU | BACKWARD, 3), CASE(activate, 5, 8000, GATED, 3),
    CASE(activate, 21, 37, GATED | BACKWARD, 3), CASE(activate, 9, 37, GELU | GATED | BACKWARD, 60),
    CASE(activate, 9, 37, 0, 60), CASE(activate, 9, 37, ONE_ROW, 3),
    CASE(activate, 21, 37, BACKWARD, 3, ZF_GELU), CASE(activate, 9, 48, GATED | BACKWARD, 60, ZF_GELU),
    CASE(activate, 21, 37, BACKWARD, 3, ZF_RELU), CASE(activate, 21, 37, BACKWARD, 1, ZF_TANH),
    CASE(activate, 21, 48, TWO_STRIDES | BACKWARD, 3, ZF_SIGMOID),
    CASE(activate, 21, 37, ONE_ROW | BACKWARD, 6, ZF_CLAMPED_SWIGLU),
    CASE(dropout, 9, 37, true, true), CASE(norm, 21, 37, OFFSET), CASE(norm, 9, 48, NO_WEIGHT | OUT_AGAIN),
    CASE(cross_entropy, 9, 613, 640, IN_PLACE, 4, 0, 5), CASE(cross_entropy, 9, 100, 128, APART, 1, 50, 2),
    CASE(activate, 70, 48, ONE_ROW | BACKWARD, 3),
    SPOILT(NAN, activate, 9, 37, GELU | GATED | BACKWARD, 3),

    CASE(convolve, ONE_TOKEN, 1, 1), CASE(convolve, AROUND_A_CHUNK, 21, 4, ACCUMULATING),
    CASE(convolve, MANY_SHORT, 264, 5, IN_PLACE_OF_INPUTS), CASE(convolve, TWO_CHUNKS, 16, 2, FROZEN),
    CASE(convolve, MANY_SHORT, 264, 4, SAMPLING), CASE(convolve, TWO_CHUNKS, 7, 3, SAMPLING),

    CASE(delta_rule, ONE_TOKEN, 1, 3, 1, 2), CASE(delta_rule, AROUND_A_CHUNK, 1, 7, 3, 19),
    CASE(delta_rule, MANY_SHORT, 2, 8, 2, 16, IN_PLACE_OF_INPUTS),
    CASE(delta_rule, TWO_CHUNKS, 1, 128, 2, 128), CASE(delta_rule, LONGER_THAN_A_WINDOW, 1, 8, 1, 8),
    CASE(delta_rule, AROUND_A_CHUNK, 1, 9, 2, 5, SAMPLING),
    CASE(delta_rule, TWO_CHUNKS, 2, 16, 4, 40, SAMPLING),

    CASE(dropout, 1, 1, false), CASE(dropout, 21, 37, true), CASE(dropout, 5, 4104, false),

    CASE(cross_entropy, 5, 1, 1, APART, 1), CASE(cross_entropy, 40, 3, 64, APART, 1),
    CASE(cross_entropy, 9, 613, 613, IN_PLACE, 3), CASE(cross_entropy, 6, 613, 640, NO_GRADIENT, 60),
    CASE(cross_entropy, 4, 17003, 17024, APART, 3), CASE(cross_entropy, 4, 9000, 9000, IN_PLACE, 3),
    CASE(cross_entropy, 4, 4101, 4160, IN_PLACE, 3), CASE(cross_entropy, 40, 43, 64, IN_PLACE, 3),
    CASE(cross_entropy, 3, 151665, 151680, APART, 3),
    CASE(cross_entropy, 40, 43, 64, IN_PLACE, 1, 9), CASE(cross_entropy, 9, 613, 613, APART, 1, 70),
    CASE(cross_entropy, 6, 4101, 9024, IN_PLACE, 1, 1001),
    SPOILT(-INFINITY, cross_entropy, 9, 613, 613, APART, 3),
    SPOILT(INFINITY, cross_entropy, 9, 613, 613, NO_GRADIENT, 3),
    SPOILT(NAN, cross_entropy, 9, 613, 613, APART, 3),
    CASE(squared_error, 1, 1, true), CASE(squared_error, 301, 64, true), CASE(squared_error, 9, 3, false),

    CASE(split, 1, 1, 1, false), CASE(split, 1, 0, 4100, false), CASE(split, 301, 16, 21, false),
    CASE(split, 19, 19, 256, false), CASE(split, 7, 2, 9000, false), CASE(split, 7, 2, 1027, true),
    CASE(split, 19, 3, 32, false, 80), CASE(split, 19, 3, 32, false, 37),
    SPOILT(65520, split, 19, 3, 256, false), SPOILT(NAN, split, 19, 3, 256, false),
    CASE(split, 1, 0, 1, false, 0, true), CASE(split, 301, 16, 21, false, 0, true),
    CASE(split, 7, 2, 4104, false, 0, true), CASE(split, 19, 3, 40, false, 80, true),
    SPOILT(65520, split, 19, 0, 256, false, 0, true), SPOILT(NAN, split, 19, 0, 256, false, 0, true),
    CASE(encode, 1, 1), CASE(encode, 301, 21, 37), CASE(encode, 7, 4100), CASE(encode, 9, 64, 80),
    CASE(encode, 9, 40, 0, -100), CASE(encode, 9, 40, 0, -140), CASE(encode, 9, 40, 0, -200),
    CASE(encode, 9, 40, 0, 100), SPOILT(1e5, encode, 3, 256), SPOILT(NAN, encode, 3, 256),
    SPOILT(-INFINITY, encode, 3, 256),

    CASE(move, 1, 1, false), CASE(move, 301, 21, false), CASE(move, 13, 256, true),
    CASE(move, 3, 9000, false), CASE(move, 13, 32, true, 80, 35), CASE(move, 13, 32, false, 35, 0),

    CASE(dequantize, 128, 40, 56),
    CASE(dequantize, 64, 19),
    CASE(dequantize, 24, 16),
    CASE(dequantize, 7, 37, 39),
    CASE(dequantize, 192, 40, 0, 64, 64), CASE(dequantize, 21, 37, 0, 14, 7),
    CASE(route, 1, 1, 1, 0), CASE(route, 9, 5, 5, NORMALIZES), CASE(route, 21, 11, 3, BALANCES),
    CASE(route, 6, 128, 8, NORMALIZES | BALANCES | HAS_GATE), CASE(route, 5, 67, 40, HAS_GATE),
    SPOILT(NAN, route, 9, 11, 3, BALANCES),
    CASE(combine, 1, 1, 0), CASE(combine, 21, 37, 0), CASE(combine, 21, 37, 3, 0, 63),
    CASE(combine, 21, 64, 4, 17, 40), CASE(combine, 3, 4104, 2, 1, 4),
    CASE(weigh, 1, 1, 0), CASE(weigh, 21, 37, 1), CASE(weigh, 21, 64, 2), CASE(weigh, 3, 2056, 1),
    CASE(rounding, 1, 1, true), CASE(rounding, 301, 21, true), CASE(rounding, 13, 256, false),
    CASE(rounding, 13, 32, true, 80), CASE(rounding, 13, 32, false, 35),

    CASE(shard, 11, 21, 4, 5, 0), CASE(shard, 11, 32, 4, 3, 1), CASE(shard, 7, 64, 3, 16, 1),
    CASE(adamw, 1, 1), CASE(adamw, 301, 21), CASE(adamw, 5, 24, 1),
    CASE(adamw, 13, 256), CASE(adamw, 3, 9000), CASE(adamw, 13, 32, 0, 35),
    CASE(adamw, 13, 32, 1, 80, 80), CASE(adamw, 13, 32, 1, 0, 35),
    CASE(adamw, 301, 21, 0, 0, 0, 5), CASE(adamw, 3, 9000, 1, 0, 0, 1), CASE(adamw, 13, 32, 0, 35, 0, 9),
};
// clang-format on

const int64_t operator_case_count = ZF_COUNT(operator_cases);
