/* One token's attention over the KV cache, LANES keys at a time with a running softmax. A task is a
 * token's key head with its group of query heads, so that the cache is read once. */
#include <float.h>

#include "base/integers.h"
#include "device/cpu/kernels.h"
#include "device/cpu/vector.h"

enum { HEADS_AT_ONCE = 8, CACHE_LINE_BYTES = 64 };
_Static_assert(2 * (HEADS_AT_ONCE + LANES) * ZF_LARGEST_HEAD <= ZF_SCRATCH_FLOATS, "heads fit");

/* In scratch, each of these rows is `width` vectors of fp32, with zeros past the head's end. */
typedef struct {
    int64_t width;
    vec *keys, *values;  /* [LANES] rows */
    vec *queries, *sums; /* [HEADS_AT_ONCE] rows */
    float greatest[HEADS_AT_ONCE];
    vec total[HEADS_AT_ONCE]; /* of the weights so far, lane by lane */
} attending;

VEC_INLINE void widen(zf_dtype type, vec *to, const void *from, int64_t size) {
    for (int64_t i = 0; i < size; i += LANES)
        *to++ = vec_load(from, type, i, size);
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
            widen(type, (half ? work->values : work->keys) + j * work->width,
                  zf_element(op->cache, type, row * 2 * kv + within), size);
        }
    }
}

/* Lane j is the query's product with key j. Each round of adding halves the number of vectors. */
static vec score_keys(const attending *work, const vec *query) {
    vec sums[LANES] = {0};
    for (int64_t i = 0; i < work->width; i++)
#pragma GCC unroll 16
        for (int j = 0; j < LANES; j++)
            sums[j] += query[i] * work->keys[j * work->width + i];
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2)
#pragma GCC unroll 8
        for (int j = 0; j < half; j++)
            sums[j] =
                vec_zip(sums[j], sums[j + half], false) + vec_zip(sums[j], sums[j + half], true);
    return sums[0];
}

static void add_values(attending *work, int64_t head, vec scores) {
    float greatest = fmaxf(work->greatest[head], vec_greatest(scores));
    vec rescale = vec_exp(vec_splat(work->greatest[head] - greatest));
    vec weights = vec_exp(scores - greatest);
    work->greatest[head] = greatest;
    work->total[head] = work->total[head] * rescale + weights;
    vec *sums = work->sums + head * work->width;
    for (int64_t i = 0; i < work->width; i++) {
        vec chains[2] = {sums[i] * rescale, {0}};
#pragma GCC unroll 16
        for (int j = 0; j < LANES; j++)
            chains[j % 2] += weights[j] * work->values[j * work->width + i];
        sums[i] = chains[0] + chains[1];
    }
}

static void attend_heads(const zf_cached_attention_op *op, attending *work, int64_t token,
                         int64_t first_head, int64_t heads) {
    int64_t size = op->head_size, width = work->width, end = op->positions[token] + 1;
    const int32_t *rows = op->table + op->slots[token] * op->table_stride;
    for (int64_t head = 0; head < heads; head++) {
        widen(op->type, work->queries + head * width,
              zf_element(op->q, op->type, token * op->q_stride + (first_head + head) * size), size);
        work->greatest[head] = -FLT_MAX;
        work->total[head] = (vec){0};
    }
    memset(work->sums, 0, (size_t)(heads * width) * sizeof(vec));
    for (int64_t key = zf_max(end - op->window, 0); key < end; key += LANES) {
        FOR_TYPE(op->type, take_rows, op, work, rows + key, end - key,
                 first_head / (op->heads / op->kv_heads));
        for (int64_t head = 0; head < heads; head++) {
            vec scores = score_keys(work, work->queries + head * width) * op->scale;
            add_values(work, head, vec_select(vec_before(key, end), scores, vec_splat(-INFINITY)));
        }
    }
    for (int64_t head = 0; head < heads; head++) {
        void *out = zf_element(op->out, op->type, (token * op->heads + first_head + head) * size);
        view_copy(view_of(out, op->type, 0), view_of(work->sums + head * width, ZF_FP32, 0), 1,
                  size, 1 / vec_sum(work->total[head]));
    }
}

static void attend(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_cached_attention_op *op = arguments;
    int64_t width = zf_divide_up(op->head_size, LANES), group = op->heads / op->kv_heads;
    attending work = {.width = width, .keys = (vec *)scratch};
    work.values = work.keys + LANES * width;
    work.queries = work.values + LANES * width;
    work.sums = work.queries + HEADS_AT_ONCE * width;
    for (int64_t i = begin; i < end; i++)
        for (int64_t done = 0; done < group; done += HEADS_AT_ONCE)
            attend_heads(op, &work, i / op->kv_heads, i % op->kv_heads * group + done,
                         zf_min(group - done, HEADS_AT_ONCE));
}

ZF_CPU_KERNEL(cached_attention) {
    return (zf_work){attend, op->tokens * op->kv_heads, 1};
}
