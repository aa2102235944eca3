/* Attention a block of queries against a block of keys at a time, so that memory is linear in the
 * length. Forward keeps a running softmax; backward rebuilds the weights from its logarithm. */
#include <float.h>

#include "base/integers.h"
#include "device/cpu/kernels.h"
#include "device/cpu/serial_gemm.h"

enum { BLOCK = 128 };
_Static_assert(BLOCK *(6 * ZF_LARGEST_HEAD + 2 * BLOCK) + GEMM_FLOATS(BLOCK) <= ZF_SCRATCH_FLOATS,
               "blocks fit");
_Static_assert((int)BLOCK <= GEMM_DEPTH, "a block may be a triangle");

/* Consecutive tokens of one sequence. */
typedef struct {
    int64_t token;    /* the first one's row */
    int64_t position; /* and its place in the sequence */
    int64_t count;
} span;

static span sequence_of(const zf_cpu_attention_job *job, int64_t index) {
    const int32_t *start = &job->starts[job->order[index]];
    return (span){start[0], 0, start[1] - start[0]};
}

static span block_at(span sequence, int64_t position) {
    return (span){sequence.token + position, position, zf_min(BLOCK, sequence.count - position)};
}

/* One head's part of some tokens' rows. */
static view head_of(const zf_attention_op *op, const void *rows, int64_t stride, span tokens,
                    int64_t head) {
    return view_from(view_of(rows, op->type, stride), tokens.token, head * op->head_size);
}

static view take_block(float **scratch, int64_t width) {
    view taken = view_of(*scratch, ZF_FP32, width);
    *scratch += BLOCK * width;
    return taken;
}

static void clear_block(view block) {
    memset(block.first, 0, (size_t)(BLOCK * block.stride) * sizeof(float));
}

typedef enum { SET, ADD } writing;

/* A GEMM sets scores, or takes them and adds to its result. Where causal queries are the keys,
 * half of the scores are hidden. */
static void multiply(writing how, bool is_diagonal, matrices of, float *scratch) {
    if (how == ADD)
        of.addend = of.c;
    if (is_diagonal)
        of.shortcut = how == SET ? TRIANGULAR_C : TRIANGULAR_A;
    ZF_SIMD(zf_cpu_multiply)(&of, scratch);
}

/* One query against a block of keys, which are counted from the block's first. */
typedef struct {
    int64_t begin, end; /* the keys that it sees */
    int64_t reach;      /* the end, rounded up to whole vectors */
    zf_dither dropout;  /* the numbers of its pairs */
} query_row;

static zf_dither dropout_of(const zf_attention_op *op, span tokens, int64_t head) {
    return op->dropout > 0 ? zf_dropout_head(op->dropout_key, op->records[tokens.token], head)
                           : (zf_dither){0};
}

VEC_INLINE query_row row_at(const zf_attention_op *op, int64_t position, span keys,
                            zf_dither head) {
    int64_t after = position - keys.position + 1;
    int64_t end = op->is_bidirectional ? keys.count : zf_min(after, keys.count);
    return (query_row){zf_max(after - op->window, 0),
                       end,
                       zf_round_up(end, LANES),
                       {zf_dropout_pair(head, position, keys.position), head.stride}};
}

/* The scores at `i` of a query, or minus infinity for keys that it does not see. */
VEC_INLINE vec visible_scores(const float *scores, int64_t i, query_row query) {
    vec_mask seen = vec_before(i, query.end) & ~vec_before(i, query.begin);
    return vec_select(seen, vec_load(scores, ZF_FP32, i, BLOCK), vec_splat(-INFINITY));
}

/* What dropout multiplies the query's weights at `i` by. */
VEC_INLINE vec dropout_factors(float rate, int64_t i, query_row query) {
    vec_bits bits = zf_dither_at(query.dropout, i) + (vec_bits)vec_lanes() * query.dropout.stride;
    ZF_SCRAMBLE(bits);
    return vec_select(bits >= zf_dropout_threshold(rate), vec_splat(1 / (1 - rate)), (vec){0});
}

static void cap_scores(float cap, float *scores, int64_t end) {
    for (int64_t i = 0; cap > 0 && i < end; i += LANES)
        vec_store(scores, ZF_FP32, i, BLOCK, vec_cap(vec_load(scores, ZF_FP32, i, BLOCK), cap));
}

static void clear_from(float *scores, int64_t first) {
    memset(scores + first, 0, (size_t)(BLOCK - first) * sizeof *scores);
}

typedef struct {
    float greatest, sum;
} running_softmax;

/* Turns a row of scores into weights, and rescales what earlier blocks added to the output. */
static void weigh_row(const zf_attention_op *op, running_softmax *softmax, float *scores,
                      query_row query, float *output) {
    clear_from(scores, query.reach);
    cap_scores(op->cap, scores, query.reach);
    vec greatest = vec_splat(softmax->greatest), sum = {0};
    for (int64_t i = 0; i < query.reach; i += LANES)
        greatest = vec_max(visible_scores(scores, i, query), greatest);
    float shift = vec_greatest(greatest), rescale = expf(softmax->greatest - shift);
    float rate = op->dropout;
    for (int64_t i = 0; i < query.reach; i += LANES) {
        vec weights = vec_exp(visible_scores(scores, i, query) - shift);
        sum += weights;
        if (rate > 0)
            weights *= dropout_factors(rate, i, query);
        vec_store(scores, ZF_FP32, i, BLOCK, weights);
    }
    *softmax = (running_softmax){shift, softmax->sum * rescale + vec_sum(sum)};
    view row = view_of(output, ZF_FP32, 0);
    view_copy(row, row, 1, op->head_size, rescale);
}

static void attend_block(const zf_attention_op *op, span sequence, int64_t head, span queries,
                         float *scratch) {
    int64_t size = op->head_size, kv_head = head / (op->heads / op->kv_heads);
    view q = take_block(&scratch, size), output = take_block(&scratch, size);
    view scores = take_block(&scratch, BLOCK);
    running_softmax softmax[BLOCK];
    softmax[0] = (running_softmax){-FLT_MAX, 0}; /* finite: a block may show a row no key */
    if (op->sinks)
        softmax[0] = (running_softmax){vec_load(op->sinks, op->type, head, head + 1)[0], 1};
    for (int64_t row = 1; row < BLOCK; row++)
        softmax[row] = softmax[0];
    zf_dither dropout = dropout_of(op, queries, head);
    clear_block(output);
    view_copy(q, head_of(op, op->q, op->q_stride, queries, head), queries.count, size, op->scale);

    int64_t earliest = zf_max(queries.position - op->window + 1, 0) / BLOCK * BLOCK;
    int64_t end = op->is_bidirectional ? sequence.count : queries.position + queries.count;
    for (int64_t position = earliest; position < end; position += BLOCK) {
        span keys = block_at(sequence, position);
        bool is_diagonal = !op->is_bidirectional && position == queries.position;
        view k = head_of(op, op->k, op->k_stride, keys, kv_head);
        view v = head_of(op, op->v, op->v_stride, keys, kv_head);
        multiply(SET, is_diagonal,
                 (matrices){queries.count, keys.count, size, q, k, .c = scores, .b_is = TRANSPOSED},
                 scratch);
        for (int64_t row = 0; row < queries.count; row++)
            weigh_row(op, &softmax[row], view_row(scores, row),
                      row_at(op, queries.position + row, keys, dropout), view_row(output, row));
        multiply(ADD, is_diagonal,
                 (matrices){queries.count, size, keys.count, scores, v, .c = output}, scratch);
    }

    view out = head_of(op, op->out, op->heads * size, queries, head);
    for (int64_t row = 0; row < queries.count; row++) {
        view_copy(view_from(out, row, 0), view_from(output, row, 0), 1, size, 1 / softmax[row].sum);
        op->logsumexp[(queries.token + row) * op->heads + head] =
            softmax[row].greatest + logf(softmax[row].sum);
    }
}

/* A task is a block of one head's queries. Later blocks see more keys, so they come first. */
static void attend(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_cpu_attention_job *job = arguments;
    const zf_attention_op *op = &job->op.attention;
    int64_t blocks = zf_divide_up(op->length, BLOCK);
    for (int64_t i = begin; i < end; i++) {
        span sequence = sequence_of(job, i / blocks / op->heads);
        span queries = block_at(sequence, (blocks - 1 - i % blocks) * BLOCK);
        if (queries.count > 0)
            attend_block(op, sequence, i / blocks % op->heads, queries, scratch);
    }
}

ZF_CPU_KERNEL(attention) {
    return (zf_work){attend, op->sequences * op->heads * zf_divide_up(op->length, BLOCK), 1};
}

/* A block of keys and values in fp32, and their gradients so far. */
typedef struct {
    span tokens;
    view k, v, d_k, d_v;
} key_block;

static float dot(const float *a, const void *b, zf_dtype b_type, int64_t n) {
    vec sum = {0};
    for (int64_t i = 0; i < n; i += LANES)
        sum += vec_load(a, ZF_FP32, i, n) * vec_load(b, b_type, i, n);
    return vec_sum(sum);
}

static view query_sums(const zf_attention_backward_op *backward, span tokens, int64_t head) {
    const zf_attention_op *op = &backward->attention;
    view all = view_of(op->workspace, ZF_FP32, op->heads * op->head_size);
    return view_from(all, tokens.token, head * op->head_size);
}

/* Turns a row of scores into the weights that met the values, and those weights' gradients into the
 * scores'. `mean` is that of the gradients under the softmax. */
static void differentiate_row(const zf_attention_op *op, query_row query, float logsumexp,
                              float mean, float *scores, float *gradients) {
    float rate = op->dropout, inverse_cap = op->cap > 0 ? 1 / op->cap : 0;
    clear_from(scores, query.reach);
    clear_from(gradients, query.reach);
    cap_scores(op->cap, scores, query.reach);
    for (int64_t i = 0; i < query.reach; i += LANES) {
        vec weights = vec_exp(visible_scores(scores, i, query) - logsumexp);
        vec factors = rate > 0 ? dropout_factors(rate, i, query) : vec_splat(1);
        vec d_scores = weights * (vec_load(gradients, ZF_FP32, i, BLOCK) * factors - mean);
        if (inverse_cap > 0) {
            vec tangent = vec_load(scores, ZF_FP32, i, BLOCK) * inverse_cap;
            d_scores *= 1 - tangent * tangent;
        }
        vec_store(scores, ZF_FP32, i, BLOCK, weights * factors);
        vec_store(gradients, ZF_FP32, i, BLOCK, d_scores);
    }
}

static void differentiate_block(const zf_attention_backward_op *backward, const key_block *keys,
                                span queries, int64_t head, float *scratch) {
    const zf_attention_op *op = &backward->attention;
    int64_t size = op->head_size, rows = queries.count, columns = keys->tokens.count;
    view q = take_block(&scratch, size), d_out = take_block(&scratch, size);
    bool is_diagonal = !op->is_bidirectional && queries.position == keys->tokens.position;
    view weights = take_block(&scratch, BLOCK), d_scores = take_block(&scratch, BLOCK);
    view out = head_of(op, op->out, op->heads * size, queries, head);
    view_copy(q, head_of(op, op->q, op->q_stride, queries, head), rows, size, op->scale);
    view_copy(d_out, head_of(op, backward->d_out, op->heads * size, queries, head), rows, size, 1);

    multiply(SET, is_diagonal,
             (matrices){rows, columns, size, q, keys->k, .c = weights, .b_is = TRANSPOSED},
             scratch);
    multiply(SET, is_diagonal,
             (matrices){rows, columns, size, d_out, keys->v, .c = d_scores, .b_is = TRANSPOSED},
             scratch);
    zf_dither dropout = dropout_of(op, queries, head);
    for (int64_t row = 0; row < rows; row++)
        differentiate_row(op, row_at(op, queries.position + row, keys->tokens, dropout),
                          op->logsumexp[(queries.token + row) * op->heads + head],
                          dot(view_row(d_out, row), view_row(out, row), op->type, size),
                          view_row(weights, row), view_row(d_scores, row));
    multiply(ADD, is_diagonal,
             (matrices){columns, size, rows, weights, d_out, .c = keys->d_v, .a_is = TRANSPOSED},
             scratch);
    multiply(ADD, is_diagonal,
             (matrices){columns, size, rows, d_scores, q, .c = keys->d_k, .a_is = TRANSPOSED},
             scratch);
    multiply(ADD, is_diagonal,
             (matrices){rows, size, columns, d_scores, keys->k,
                        .c = query_sums(backward, queries, head)},
             scratch);
}

static void differentiate_keys(const zf_attention_backward_op *backward, span sequence,
                               int64_t kv_head, span tokens, float *scratch) {
    const zf_attention_op *op = &backward->attention;
    int64_t size = op->head_size, group = op->heads / op->kv_heads, count = tokens.count;
    key_block keys = {.tokens = tokens, .k = take_block(&scratch, size)};
    keys.v = take_block(&scratch, size);
    keys.d_k = take_block(&scratch, size);
    keys.d_v = take_block(&scratch, size);
    view_copy(keys.k, head_of(op, op->k, op->k_stride, tokens, kv_head), count, size, 1);
    view_copy(keys.v, head_of(op, op->v, op->v_stride, tokens, kv_head), count, size, 1);
    clear_block(keys.d_k);
    clear_block(keys.d_v);

    int64_t first = op->is_bidirectional ? 0 : tokens.position;
    int64_t end = zf_min(sequence.count, tokens.position + count - 1 + op->window);
    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; head++)
        for (int64_t position = first; position < end; position += BLOCK)
            differentiate_block(backward, &keys, block_at(sequence, position), head, scratch);

    view_copy(head_of(op, backward->d_k, op->k_stride, tokens, kv_head), keys.d_k, count, size, 1);
    view_copy(head_of(op, backward->d_v, op->v_stride, tokens, kv_head), keys.d_v, count, size, 1);
}

/* A task owns a key head of a sequence and its group of query heads, so no sum is shared. */
static void differentiate(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_cpu_attention_job *job = arguments;
    const zf_attention_backward_op *backward = &job->op;
    const zf_attention_op *op = &backward->attention;
    int64_t group = op->heads / op->kv_heads, width = group * op->head_size;
    for (int64_t i = begin; i < end; i++) {
        int64_t kv_head = i % op->kv_heads;
        span sequence = sequence_of(job, i / op->kv_heads);
        view sums = query_sums(backward, sequence, kv_head * group);
        for (int64_t row = 0; row < sequence.count; row++)
            memset(view_row(sums, row), 0, (size_t)width * sizeof(float));
        for (int64_t position = 0; position < sequence.count; position += BLOCK)
            differentiate_keys(backward, sequence, kv_head, block_at(sequence, position), scratch);
        view_copy(head_of(op, backward->d_q, op->q_stride, sequence, kv_head * group), sums,
                  sequence.count, width, op->scale);
    }
}

ZF_CPU_KERNEL(attention_backward) {
    return (zf_work){differentiate, op->attention.sequences * op->attention.kv_heads, 1};
}

static void differentiate_sinks(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_sinks_backward_op *op = arguments;
    int64_t size = op->head_size;
    for (int64_t head = begin; head < end; head++) {
        float sink = vec_load(op->sinks, op->type, head, head + 1)[0];
        vec sum = {0};
        for (int64_t row = head; row < op->tokens * op->heads; row += op->heads) {
            const void *out = zf_element(op->out, op->type, row * size);
            const void *d_out = zf_element(op->d_out, op->type, row * size);
            float weight = expf(sink - op->logsumexp[row]);
            for (int64_t i = 0; i < size; i += LANES)
                sum +=
                    weight * vec_load(out, op->type, i, size) * vec_load(d_out, op->type, i, size);
        }
        op->d_sinks[head] = (op->accumulate ? op->d_sinks[head] : 0) - vec_sum(sum);
    }
}

ZF_CPU_KERNEL(sinks_backward) {
    return (zf_work){differentiate_sinks, op->heads, 1};
}
