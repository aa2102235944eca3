/* One token's attention over the KV cache, LANES keys at a time with a running softmax. A task is a
 * token and some of its heads. Heads that share keys go together, so that the cache is read once.
 */
#include <float.h>

#include "base/integers.h"
#include "device/cpu/kernels.h"
#include "device/cpu/vector.h"

enum { HEADS_AT_ONCE = 32, FEW_TOKENS = 8, CACHE_LINE_BYTES = 64 };
_Static_assert(2 * (HEADS_AT_ONCE + LANES) * ZF_LARGEST_HEAD <= ZF_SCRATCH_FLOATS, "heads fit");

/* In scratch, a head is `width` vectors of fp32, with zeros past its end. */
typedef struct {
    int64_t width;
    vec *keys, *values;  /* [width][LANES] */
    vec *queries, *sums; /* [HEADS_AT_ONCE][width] */
    float greatest[HEADS_AT_ONCE];
    vec total[HEADS_AT_ONCE]; /* of the weights so far, lane by lane */
} attending;

VEC_INLINE void widen(zf_dtype type, vec *to, int64_t step, const void *from, int64_t size) {
    for (int64_t i = 0; i < size; i += LANES, to += step)
        *to = vec_load(from, type, i, size);
}

/* A sequence's rows are scattered, so the processor cannot tell by itself which come next. */
VEC_INLINE void take_rows(zf_dtype type, const zf_cached_attention_op *op, attending *work,
                          const int32_t *rows, int64_t left, int64_t kv_head) {
    int64_t size = op->head_size, kv = op->kv_heads * size, bytes = size * zf_dtype_bytes(type);
    for (int64_t j = 0; j < LANES; j++) {
        int64_t row = rows[zf_min(j, left - 1)], later = rows[zf_min(j + LANES, left - 1)];
        for (int64_t half = 0; half < 2; half++) {
            int64_t within = half * kv + kv_head * size;
            const char *ahead = zf_element(op->cache, type, later * 2 * kv + within);
            for (int64_t at = 0; at < bytes; at += CACHE_LINE_BYTES)
                __builtin_prefetch(ahead + at);
            widen(type, (half ? work->values : work->keys) + j, LANES,
                  zf_element(op->cache, type, row * 2 * kv + within), size);
        }
    }
}

/* Lane j is the query's product with key j. Each round of adding halves the number of vectors. */
static vec score_keys(const attending *work, const vec *query) {
    vec sums[LANES];
#pragma GCC unroll 16
    for (int j = 0; j < LANES; j++)
        sums[j] = query[0] * work->keys[j];
    for (int64_t i = 1; i < work->width; i++) {
#pragma GCC unroll 16
        for (int j = 0; j < LANES; j++)
            sums[j] += query[i] * work->keys[i * LANES + j];
    }
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2)
#pragma GCC unroll 8
        for (int j = 0; j < half; j++)
            sums[j] =
                vec_zip(sums[j], sums[j + half], false) + vec_zip(sums[j], sums[j + half], true);
    return sums[0];
}

/* After the first few keys the greatest score seldom changes. */
static void raise_greatest(attending *work, int64_t head, float greatest) {
    float rescale = expf(work->greatest[head] - greatest);
    work->greatest[head] = greatest;
    work->total[head] *= rescale;
    for (int64_t i = 0; i < work->width; i++)
        work->sums[head * work->width + i] *= rescale;
}

static void add_values(attending *work, int64_t head, vec scores) {
    enum { CHAINS = 4 }; /* of multiply-adds, which then need not wait for each other */
    float greatest = vec_greatest(scores);
    if (greatest > work->greatest[head])
        raise_greatest(work, head, greatest);
    vec weights = vec_exp(scores - work->greatest[head]);
    work->total[head] += weights;
    for (int64_t i = 0; i < work->width; i++) {
        vec chains[CHAINS];
#pragma GCC unroll 16
        for (int j = 0; j < LANES; j++) {
            vec term = weights[j] * work->values[i * LANES + j];
            chains[j % CHAINS] = j < CHAINS ? term : chains[j % CHAINS] + term;
        }
        work->sums[head * work->width + i] += (chains[0] + chains[1]) + (chains[2] + chains[3]);
    }
}

static void attend_heads(const zf_cached_attention_op *op, attending *work, int64_t token,
                         int64_t first_head, int64_t heads) {
    int64_t size = op->head_size, width = work->width, end = op->positions[token] + 1;
    const int32_t *rows = op->table + op->slots[token] * op->table_stride;
    for (int64_t head = 0; head < heads; head++) {
        widen(op->type, work->queries + head * width, 1,
              zf_element(op->q, op->type, token * op->q_stride + (first_head + head) * size), size);
        work->greatest[head] = -FLT_MAX;
        work->total[head] = (vec){0};
        if (op->sinks) {
            work->greatest[head] = vec_load(op->sinks, op->type, first_head + head, op->heads)[0];
            work->total[head][0] = 1;
        }
    }
    memset(work->sums, 0, (size_t)(heads * width) * sizeof(vec));
    int64_t group = op->heads / op->kv_heads;
    for (int64_t key = zf_max(end - op->window, 0); key < end; key += LANES) {
        for (int64_t head = 0; head < heads; head++) {
            if (head == 0 || (first_head + head) % group == 0)
                FOR_TYPE(op->type, take_rows, op, work, rows + key, end - key,
                         (first_head + head) / group);
            vec scores = score_keys(work, work->queries + head * width) * op->scale;
            if (op->cap > 0)
                scores = vec_cap(scores, op->cap);
            add_values(work, head, vec_select(vec_before(key, end), scores, vec_splat(-INFINITY)));
        }
    }
    for (int64_t head = 0; head < heads; head++) {
        void *out = zf_element(op->out, op->type, (token * op->heads + first_head + head) * size);
        view_copy(view_of(out, op->type, 0), view_of(work->sums + head * width, ZF_FP32, 0), 1,
                  size, 1 / vec_sum(work->total[head]));
    }
}

/* Memory is quickest when whole rows are read. A few tokens would then leave threads idle, so their
 * tasks take one key head each. No sum's order depends on this. */
static int64_t heads_of_task(const zf_cached_attention_op *op) {
    return zf_min(op->tokens < FEW_TOKENS ? op->heads / op->kv_heads : op->heads, HEADS_AT_ONCE);
}

static void attend(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_cached_attention_op *op = arguments;
    int64_t width = zf_divide_up(op->head_size, LANES);
    attending work = {.width = width, .keys = (vec *)scratch};
    work.values = work.keys + LANES * width;
    work.queries = work.values + LANES * width;
    work.sums = work.queries + HEADS_AT_ONCE * width;
    int64_t heads = heads_of_task(op), tasks = zf_divide_up(op->heads, heads);
    for (int64_t i = begin; i < end; i++)
        attend_heads(op, &work, i / tasks, i % tasks * heads,
                     zf_min(heads, op->heads - i % tasks * heads));
}

ZF_CPU_KERNEL(cached_attention) {
    return (zf_work){attend, op->tokens * zf_divide_up(op->heads, heads_of_task(op)), 1};
}
