#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../support/formats.h"
#include "base/dither.h"
#include "base/memory.h"
#include "delta_net.h"
#include "experts.h"
#include "plain.h"
#include "trial.h"

static double scale_of(float scale) {
    return scale == 0 ? 1 : scale;
}

static int64_t stride_of(int64_t stride, int64_t dense) {
    return stride == 0 ? dense : stride;
}

/* Where a row of a norm's input starts, found by walking over the tokens before it. */
static int64_t row_start(int64_t row, int64_t width, int64_t heads, int64_t stride) {
    int64_t start = 0;
    for (; heads > 0 && row >= heads; row -= heads)
        start += stride;
    return start + row * width;
}

static double *doubles_of(const void *array, zf_dtype type, int64_t count) {
    double *values = ZF_NEW(double, count);
    EACH (i, count)
        values[i] = get(array, type, i);
    return values;
}

static void plain_zero(const zf_zero_op *op) {
    memset(op->to, 0, (size_t)op->bytes);
}

static void plain_gemm(const zf_gemm_op *op) {
    int64_t stride = zf_a_stride(op), b_stride = zf_b_stride(op);
    double *a = doubles_of(op->a, op->type, (op->transpose_a ? op->k : op->m) * stride);
    double *b = doubles_of(op->b, op->type, (op->transpose_b ? op->n : op->k) * b_stride);
    EACH (i, op->m)
        EACH (j, op->n) {
            int64_t at = i * zf_c_stride(op) + j;
            double sum = get(op->bias, op->type, j);
            EACH (k, op->k)
                sum += a[op->transpose_a ? k * stride + i : i * stride + k] *
                       b[op->transpose_b ? j * b_stride + k : k * b_stride + j];
            put(op->c, op->c_type, at, scale_of(op->scale) * sum + get(op->addend, op->c_type, at));
        }
    free(a);
    free(b);
}

static void plain_embed(const zf_embed_op *op) {
    EACH (t, op->tokens)
        EACH (i, op->width)
            put(op->out, op->type, t * op->width + i,
                scale_of(op->scale) * get(op->table, op->type, op->ids[t] * op->width + i) +
                    get(op->position_table, op->type, op->positions[t] * op->width + i) +
                    (op->type_table ? get(op->type_table, op->type, op->types[t] * op->width + i)
                                    : 0));
}

static void plain_embed_backward(const zf_embed_backward_op *op) {
    EACH (row, op->count)
        EACH (t, op->tokens) {
            if (op->ids[t] == op->first + row && op->ids[t] != op->frozen_id)
                EACH (i, op->width)
                    op->gradient[row * op->width + i] +=
                        (float)(scale_of(op->scale) * get(op->d_out, op->type, t * op->width + i));
        }
}

/* A row, centred and scaled; and the mean and factor that did it. */
static double *normalised_row(const zf_norm_op *op, int64_t row, double statistics[2]) {
    int64_t start = row_start(row, op->width, op->heads, op->in_stride);
    double *x = doubles_of(zf_element(op->in, op->type, start), op->type, op->width);
    double mean = 0, variance = 0, n = (double)op->width;
    EACH (i, op->width)
        mean += op->centred ? x[i] / n : 0;
    EACH (i, op->width)
        variance += (x[i] - mean) * (x[i] - mean) / n;
    statistics[0] = mean;
    statistics[1] = 1 / sqrt(variance + op->epsilon);
    EACH (i, op->width)
        x[i] = (x[i] - mean) * statistics[1];
    return x;
}

static void plain_norm(const zf_norm_op *op) {
    EACH (row, op->rows) {
        double statistics[2], *x = normalised_row(op, row, statistics);
        EACH (i, op->width)
            put(op->out, op->type, row * op->width + i,
                x[i] * (op->offset + get(op->weight, op->type, i)) + get(op->bias, op->type, i) +
                    get(op->addend, op->type, row * op->width + i));
        free(x);
    }
}

static void plain_norm_backward(const zf_norm_backward_op *op) {
    zf_dtype type = op->norm.type;
    int64_t n = op->norm.width;
    double *d_weight = doubles_of(op->accumulate ? op->d_weight : NULL, ZF_FP32, n);
    double *d_bias = doubles_of(op->accumulate ? op->d_bias : NULL, ZF_FP32, n);
    EACH (row, op->norm.rows) {
        double statistics[2], *x = normalised_row(&op->norm, row, statistics), mean = 0, along = 0;
        double *d = doubles_of(zf_element(op->d_out, type, row * n), type, n);
        EACH (i, n) {
            d_weight[i] += d[i] * x[i];
            d_bias[i] += d[i];
            d[i] *= op->norm.offset + get(op->norm.weight, type, i);
            mean += op->norm.centred ? d[i] / (double)n : 0;
            along += d[i] * x[i] / (double)n;
        }
        int64_t start = row_start(row, n, op->norm.heads, op->norm.in_stride);
        EACH (i, n)
            put(op->d_in, type, start + i,
                (d[i] - mean - along * x[i]) * statistics[1] +
                    (op->adds_to_d_in ? get(op->d_in, type, start + i) : 0));
        free(x);
        free(d);
    }
    EACH (i, n) {
        put(op->d_weight, ZF_FP32, i, d_weight[i]);
        put(op->d_bias, ZF_FP32, i, d_bias[i]);
    }
    free(d_weight), free(d_bias);
    plain_norm(&op->norm);
}

static void plain_sum_rows(const zf_sum_rows_op *op) {
    EACH (i, op->width) {
        double sum = 0;
        EACH (row, op->rows)
            sum += get(op->d_out, op->type, row * stride_of(op->stride, op->width) + i);
        op->sums[i] = (float)(scale_of(op->scale) * sum + (op->accumulate ? op->sums[i] : 0));
    }
}

static void plain_rope(const zf_rope_op *op) {
    int64_t half = (op->rotated ? op->rotated : op->head_size) / 2;
    EACH (t, op->tokens)
        EACH (head, op->heads)
            EACH (i, half) {
                const float *angle = op->table + op->positions[t] * 2 * half + i;
                double cosine = angle[0], sine = op->inverse ? -angle[half] : angle[half];
                int64_t at =
                    t * stride_of(op->stride, op->heads * op->head_size) + head * op->head_size + i;
                double x = get(op->values, op->type, at), y = get(op->values, op->type, at + half);
                put(op->values, op->type, at, x * cosine - y * sine);
                put(op->values, op->type, at + half, y * cosine + x * sine);
            }
}

/* Attention's inputs as doubles, and one query's view of them. */
typedef struct {
    const zf_attention_op *op;
    double *q, *k, *v;
    double *weights, *slopes, *factors; /* for each key: the softmax's, the cap's and dropout's */
    int64_t token, head, first_key, keys;
} attending;

static int64_t tokens_of(const zf_attention_op *op) {
    int64_t tokens = 0;
    EACH (i, op->sequences)
        tokens += op->lengths[i];
    return tokens;
}

static int64_t position_of(const zf_attention_op *op, int64_t token) {
    for (const int32_t *length = op->lengths; token >= *length; length++)
        token -= *length;
    return token;
}

static int64_t length_of(const zf_attention_op *op, int64_t token) {
    const int32_t *length = op->lengths;
    for (; token >= *length; length++)
        token -= *length;
    return *length;
}

static double capped_score(double score, double cap) {
    return cap > 0 ? cap * tanh(score / cap) : score;
}

static double pair_factor(const zf_attention_op *op, int64_t token, int64_t head, int64_t key) {
    if (op->dropout == 0)
        return 1;
    uint32_t bits = zf_dropout_pair(zf_dropout_head(op->dropout_key, op->records[token], head),
                                    position_of(op, token), position_of(op, key));
    ZF_SCRAMBLE(bits);
    return bits < zf_dropout_threshold(op->dropout) ? 0 : 1 / (1 - (double)op->dropout);
}

static int64_t extent(const zf_attention_op *op, int64_t stride, int64_t heads) {
    return (tokens_of(op) - 1) * stride + heads * op->head_size;
}

static attending start_attending(const zf_attention_op *op) {
    return (attending){.op = op,
                       .q = doubles_of(op->q, op->type, extent(op, op->q_stride, op->heads)),
                       .k = doubles_of(op->k, op->type, extent(op, op->k_stride, op->kv_heads)),
                       .v = doubles_of(op->v, op->type, extent(op, op->v_stride, op->kv_heads)),
                       .weights = ZF_NEW(double, op->length),
                       .slopes = ZF_NEW(double, op->length),
                       .factors = ZF_NEW(double, op->length)};
}

static void stop_attending(attending *a) {
    free(a->q), free(a->k), free(a->v), free(a->weights), free(a->slopes), free(a->factors);
}

static int64_t query_at(const attending *a) {
    return a->token * a->op->q_stride + a->head * a->op->head_size;
}

static int64_t key_at(const attending *a, int64_t key, int64_t stride) {
    const zf_attention_op *op = a->op;
    return (a->first_key + key) * stride + a->head / (op->heads / op->kv_heads) * op->head_size;
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    EACH (i, count)
        sum += a[i] * b[i];
    return sum;
}

/* Returns the logarithm of the softmax's denominator. */
static double weigh_keys(attending *a, int64_t token, int64_t head) {
    const zf_attention_op *op = a->op;
    int64_t earlier = position_of(op, token) + 1;
    a->token = token, a->head = head, a->keys = earlier < op->window ? earlier : op->window;
    a->first_key = token + 1 - a->keys;
    if (op->is_bidirectional)
        a->first_key = token + 1 - earlier, a->keys = length_of(op, token);
    double sum = op->sinks ? exp(get(op->sinks, op->type, head)) : 0;
    EACH (j, a->keys) {
        double score =
            dot(a->q + query_at(a), a->k + key_at(a, j, op->k_stride), op->head_size) * op->scale;
        sum += a->weights[j] = exp(capped_score(score, op->cap));
        a->slopes[j] = op->cap > 0 ? pow(cosh(score / op->cap), -2) : 1;
        a->factors[j] = pair_factor(op, token, head, a->first_key + j);
    }
    EACH (j, a->keys)
        a->weights[j] /= sum;
    return log(sum);
}

static void plain_attention(const zf_attention_op *op) {
    attending a = start_attending(op);
    EACH (t, tokens_of(op))
        EACH (head, op->heads) {
            op->logsumexp[t * op->heads + head] = (float)weigh_keys(&a, t, head);
            EACH (i, op->head_size) {
                double sum = 0;
                EACH (j, a.keys)
                    sum += a.weights[j] * a.factors[j] * a.v[key_at(&a, j, op->v_stride) + i];
                put(op->out, op->type, (t * op->heads + head) * op->head_size + i, sum);
            }
        }
    stop_attending(&a);
}

/* Multiplies each head of a gradient by the transpose of its token's rotation. */
static void rotate_back(const zf_attention_backward_op *backward, double *d, int64_t heads,
                        int64_t stride) {
    int64_t size = backward->attention.head_size, half = size / 2;
    EACH (t, backward->rope_table ? tokens_of(&backward->attention) : 0)
        EACH (head, heads)
            EACH (i, half) {
                const float *angle = backward->rope_table + backward->positions[t] * size + i;
                double *pair = d + t * stride + head * size + i, x = pair[0], y = pair[half];
                pair[0] = angle[0] * x + angle[half] * y;
                pair[half] = angle[0] * y - angle[half] * x;
            }
}

static void plain_attention_backward(const zf_attention_backward_op *backward) {
    const zf_attention_op *op = &backward->attention;
    int64_t size = op->head_size, tokens = tokens_of(op);
    double *d_out = doubles_of(backward->d_out, op->type, tokens * op->heads * size);
    double *d_q = ZF_NEW(double, tokens * op->q_stride),
           *d_k = ZF_NEW(double, tokens * op->k_stride);
    double *d_v = ZF_NEW(double, tokens * op->v_stride);
    attending a = start_attending(op);
    EACH (t, tokens)
        EACH (head, op->heads) {
            const double *d = d_out + (t * op->heads + head) * size;
            double mean = 0;
            weigh_keys(&a, t, head);
            EACH (j, a.keys)
                mean +=
                    a.weights[j] * a.factors[j] * dot(d, a.v + key_at(&a, j, op->v_stride), size);
            EACH (j, a.keys) {
                int64_t query = query_at(&a), key = key_at(&a, j, op->k_stride);
                int64_t value = key_at(&a, j, op->v_stride);
                double d_score = a.weights[j] * (a.factors[j] * dot(d, a.v + value, size) - mean) *
                                 a.slopes[j] * op->scale;
                EACH (i, size) {
                    d_q[query + i] += d_score * a.k[key + i];
                    d_k[key + i] += d_score * a.q[query + i];
                    d_v[value + i] += a.weights[j] * a.factors[j] * d[i];
                }
            }
        }
    rotate_back(backward, d_q, op->heads, op->q_stride);
    rotate_back(backward, d_k, op->kv_heads, op->k_stride);
    EACH (t, tokens)
        EACH (i, op->heads * size)
            put(backward->d_q, op->type, t * op->q_stride + i, d_q[t * op->q_stride + i]);
    EACH (t, tokens)
        EACH (i, op->kv_heads * size) {
            put(backward->d_k, op->type, t * op->k_stride + i, d_k[t * op->k_stride + i]);
            put(backward->d_v, op->type, t * op->v_stride + i, d_v[t * op->v_stride + i]);
        }
    stop_attending(&a);
    free(d_out), free(d_q), free(d_k), free(d_v);
}

static double activation(zf_activation_kind f, double x, double factor) {
    switch (f) {
    case ZF_GELU_TANH:
        return factor * x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case ZF_SILU:
        return factor * x / (1 + exp(-x));
    case ZF_GELU:
        return factor * x / 2 * erfc(-x / sqrt(2));
    case ZF_RELU:
        return factor * fmax(x, 0);
    case ZF_TANH:
        return factor * tanh(x);
    case ZF_SIGMOID:
        return factor / (1 + exp(-x));
    case ZF_CLAMPED_SWIGLU:
        break;
    }
    return (fmin(fmax(factor, -7), 7) + 1) * fmin(x, 7) / (1 + exp(-1.702 * fmin(x, 7)));
}

/* A sink has the weight w, and its growth shrinks all other weights, and so `out`, by that part. */
static void plain_sinks_backward(const zf_sinks_backward_op *op) {
    EACH (head, op->heads) {
        double sum = op->accumulate ? op->d_sinks[head] : 0;
        EACH (t, op->tokens)
            EACH (i, op->head_size) {
                int64_t row = t * op->heads + head, at = row * op->head_size + i;
                double w = exp(get(op->sinks, op->type, head) - op->logsumexp[row]);
                sum -= w * get(op->out, op->type, at) * get(op->d_out, op->type, at);
            }
        op->d_sinks[head] = (float)sum;
    }
}

static void attend_to_cache(const zf_cached_attention_op *op, int64_t token, int64_t head) {
    int64_t size = op->head_size, kv = op->kv_heads * size, position = op->positions[token];
    double *q =
        doubles_of(zf_element(op->q, op->type, token * op->q_stride + head * size), op->type, size);
    double *sums = ZF_NEW(double, size),
           total = op->sinks ? exp(get(op->sinks, op->type, head)) : 0;
    for (int64_t key = position; key >= 0 && key > position - op->window; key--) {
        int64_t row = op->table[op->slots[token] * op->table_stride + key];
        int64_t at = row * 2 * kv + head / (op->heads / op->kv_heads) * size;
        double score = 0;
        EACH (i, size)
            score += q[i] * get(op->cache, op->type, at + i);
        double weight = exp(capped_score(score * op->scale, op->cap));
        total += weight;
        EACH (i, size)
            sums[i] += weight * get(op->cache, op->type, at + kv + i);
    }
    EACH (i, size)
        put(op->out, op->type, (token * op->heads + head) * size + i, sums[i] / total);
    free(q), free(sums);
}

static void plain_cached_attention(const zf_cached_attention_op *op) {
    EACH (token, op->tokens)
        EACH (head, op->heads)
            attend_to_cache(op, token, head);
}

/* tests/reference/test_lora.py checks how the masks are distributed. */
static void plain_dropout(const zf_dropout_op *op) {
    EACH (t, op->tokens)
        EACH (i, op->width) {
            zf_dither row = zf_dropout_row(op->key, op->records[t], op->positions[t]);
            uint32_t bits = zf_dither_at(row, i);
            ZF_SCRAMBLE(bits);
            int64_t at = t * op->width + i;
            double kept = bits < zf_dropout_threshold(op->rate) ? 0 : 1 / (1 - (double)op->rate);
            put(op->out, op->type, at,
                get(op->in, op->type, at) * kept * scale_of(op->scale) +
                    get(op->addend, op->type, at));
        }
}

/* Slopes are taken on the side of zero, where torch takes them at a clamp's limit. */
static void plain_activate(const zf_activate_op *op) {
    EACH (row, op->rows)
        EACH (i, op->width) {
            int64_t stride = stride_of(op->stride, op->width), at = row * stride + i;
            int64_t factor_at = row * stride_of(op->factor_stride, stride) + i;
            double x = get(op->in, op->type, at), d = get(op->out, op->type, row * op->width + i);
            double factor = op->factor ? get(op->factor, op->type, factor_at) : 1;
            double y = activation(op->function, x, factor);
            double dx = x < 0 ? -1e-8 : 1e-8, df = copysign(1e-8, factor);
            put(op->out, op->type, row * op->width + i, y);
            if (!op->backward)
                continue;
            put(op->d_in ? op->d_in : op->in, op->type, at,
                d * (y - activation(op->function, x - dx, factor)) / dx);
            put(op->d_factor ? op->d_factor : op->factor, op->type, factor_at,
                d * (y - activation(op->function, x, factor - df)) / df);
        }
}

static void plain_cross_entropy(const zf_cross_entropy_op *op) {
    EACH (t, op->tokens) {
        double *logits = doubles_of(op->logits + t * op->stride, ZF_FP32, op->vocab), sum = 0,
               greatest = -INFINITY, *slopes = ZF_NEW(double, op->vocab), cap = op->cap;
        EACH (i, op->vocab) {
            slopes[i] = cap > 0 ? pow(cosh(logits[i] / cap), -2) : 1;
            logits[i] = cap > 0 ? cap * tanh(logits[i] / cap) : logits[i];
        }
        int64_t target = op->targets[t];
        EACH (i, op->vocab)
            sum += exp(logits[i]), greatest = fmax(greatest, logits[i]);
        if (op->is_slice) {
            sum = exp((double)op->logsumexp[t]);
        } else {
            op->results[2 * t] = target < 0 ? 0 : (float)(log(sum) - logits[target]);
            op->results[2 * t + 1] = target >= 0 && logits[target] == greatest ? 1 : 0;
            if (op->logsumexp && target >= 0)
                op->logsumexp[t] = (float)log(sum);
        }
        EACH (i, op->vocab)
            put(op->d_logits, op->type, t * stride_of(op->d_stride, op->stride) + i,
                target < 0
                    ? 0
                    : op->scale * slopes[i] * (exp(logits[i]) / sum - (op->first + i == target)));
        free(logits), free(slopes);
    }
}

static void plain_squared_error(const zf_squared_error_op *op) {
    EACH (t, op->tokens) {
        double error = (double)op->logits[t * op->stride] - op->targets[t];
        op->results[2 * t] = (float)(error * error);
        op->results[2 * t + 1] = 0;
        put(op->d_logits, op->type, t * op->d_stride, 2 * error * op->scale);
    }
}

/* Returns the scale. */
static float encode_column(uint8_t *bytes, const double *values, int64_t length, uint64_t key,
                           int64_t place) {
    double largest = 0;
    EACH (i, length)
        largest = fmax(largest, isnan(values[i]) ? INFINITY : fabs(values[i]));
    double scale = plain_scale(largest);
    zf_dither dither = zf_dither_of(key, ZF_DITHER_GRADIENT, place);
    EACH (i, length)
        bytes[i] = scale > 0 ? plain_to_e4m3(values[i] / scale, zf_dither_at(dither, i)) : 0;
    return (float)scale;
}

static void plain_split_columns(const zf_split_columns_op *op) {
    double *g = ZF_NEW(double, op->length);
    EACH (position, op->columns) {
        double squares = 0;
        int64_t column = op->order[position], cold = position - op->hot_columns;
        EACH (i, op->length) {
            float rounded;
            put(&rounded, op->type, 0,
                op->gradient[column * stride_of(op->gradient_stride, op->length) + i]);
            g[i] = get(&rounded, op->type, 0);
            if (cold < 0)
                put(op->hot, op->type, position * op->length + i, g[i]);
            else if (!op->cold_scales)
                put(op->cold, op->type, cold * op->length + i, g[i]);
            squares += g[i] * g[i];
        }
        op->norms[column] = (float)squares;
        if (cold >= 0 && op->cold && op->cold_scales)
            op->cold_scales[cold] =
                encode_column((uint8_t *)op->cold + cold * op->length, g, op->length,
                              op->dither_key, op->first_place + column);
    }
    free(g);
}

static void plain_encode_columns(const zf_encode_columns_op *op) {
    EACH (column, op->columns) {
        double *values = doubles_of(op->values + column * stride_of(op->stride, op->length),
                                    ZF_FP32, op->length);
        op->scales[column] = encode_column(op->bytes + column * op->length, values, op->length,
                                           op->dither_key, op->first_place + column);
        free(values);
    }
}

static void plain_decode_columns(const zf_decode_columns_op *op) {
    EACH (column, op->columns)
        EACH (i, op->length)
            op->values[column * stride_of(op->stride, op->length) + i] =
                (float)(plain_from_e4m3(op->bytes[column * op->length + i]) * op->scales[column]);
}

static char *find_column(const void *array, int64_t column, int64_t bytes,
                         zf_column_shards shards) {
    char *shard = (char *)array;
    for (; shards.columns > 0 && column >= shards.columns; column -= shards.columns)
        shard += shards.stride_bytes;
    return shard + column * bytes;
}

static void plain_move_columns(const zf_move_columns_op *op) {
    int64_t bytes = op->column_bytes;
    EACH (i, op->columns) {
        char *to = find_column(op->to, op->to_index ? op->to_index[i] : i,
                               stride_of(op->to_stride_bytes, bytes), op->to_shards);
        const char *from = find_column(op->from, op->from_index ? op->from_index[i] : i,
                                       stride_of(op->from_stride_bytes, bytes), op->from_shards);
        EACH (byte, bytes)
            to[byte] = from[byte];
    }
}

static void plain_dequantize(const zf_dequantize_op *op) {
    static const double levels[] = ZF_NF4_LEVELS;
    int64_t columns = op->from.columns, length = op->from.length;
    const float *scales = op->from.bytes;
    const uint8_t *codes = (const uint8_t *)(scales + (columns * length + 63) / 64);
    for (int64_t column = op->first; column < op->first + stride_of(op->count, columns); column++)
        EACH (i, length) {
            int both = codes[column * ((length + 1) / 2) + i / 2];
            int64_t block = columns % 64 ? (i * columns + column) / 64 : column / 64 * length + i;
            put(op->to, op->type, column * stride_of(op->to_stride, length) + i,
                levels[i % 2 ? both / 16 : both % 16] * scales[block]);
        }
}

static void plain_round_columns(const zf_round_columns_op *op) {
    EACH (column, op->columns)
        EACH (i, op->length)
            put(op->to, op->type,
                (op->to_index ? op->to_index[column] : column) *
                        stride_of(op->to_stride, op->length) +
                    i,
                op->from[(op->from_index ? op->from_index[column] : column) * op->length + i]);
}

/* In bf16 a moment goes away from zero with the chance of its fraction of the gap. */
static double moment(const zf_adamw_op *op, zf_dither_use use, int64_t slot, int64_t i, double x) {
    if (op->moments_type == ZF_FP32 || x == 0)
        return x;
    zf_dither dither = zf_dither_of(op->dither_key, use, op->first_place + op->places[slot]);
    double gap = ldexp(1, ilogb(x) - 7), chance = ldexp(zf_dither_at(dither, i) >> 16, -16);
    return copysign(floor(fabs(x) / gap + chance) * gap, x);
}

static void plain_adamw(const zf_adamw_op *op) {
    zf_adam_constants adam = op->adam;
    EACH (slot, op->columns)
        EACH (i, op->length) {
            int64_t at = slot * op->length + i;
            float *master = op->master + slot * stride_of(op->master_stride, op->length) + i;
            double g = op->clip * get(op->gradient, op->type, at);
            double m = adam.beta1 * get(op->first_moments, op->moments_type, at) + adam.gain1 * g;
            double v =
                adam.beta2 * get(op->second_moments, op->moments_type, at) + adam.gain2 * g * g;
            double w = (double)adam.keep * *master -
                       adam.step * m / (sqrt(v * adam.correction2) + adam.epsilon);
            put(op->first_moments, op->moments_type, at,
                moment(op, ZF_DITHER_FIRST_MOMENTS, slot, i, m));
            put(op->second_moments, op->moments_type, at,
                moment(op, ZF_DITHER_SECOND_MOMENTS, slot, i, v));
            *master = (float)w;
            put(op->weights, op->type,
                (op->order ? op->order[slot] : slot) * stride_of(op->weight_stride, op->length) + i,
                w);
        }
}

#define RUN_PLAINLY(name)                                                                          \
    case ZF_OP_##name:                                                                             \
        plain_##name(&op->as.name);                                                                \
        break;

void run_plainly(const zf_op *op) {
    switch (op->kind) { ZF_OPS(RUN_PLAINLY) }
}
