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

/* A GEMM sets scores, or takes them and adds to its result. Where the queries are the keys, half of
 * the scores are hidden. */
static void multiply(writing how, bool is_diagonal, matrices of, float *scratch) {
    if (how == ADD)
        of.addend = of.c;
    if (is_diagonal)
        of.shortcut = how == SET ? TRIANGULAR_C : TRIANGULAR_A;
    ZF_SIMD(zf_cpu_multiply)(&of, scratch);
}

/* The scores at `i` of the query at `position`, or minus infinity for keys that it does not see. */
VEC_INLINE vec visible_scores(const zf_attention_op *op, const float *scores, int64_t i,
                              int64_t position, span keys) {
    int64_t end = position - keys.position + 1;
    vec_mask seen =
        vec_before(i, zf_min(end, keys.count)) & ~vec_before(i, zf_max(end - op->window, 0));
    return vec_select(seen, vec_load(scores, ZF_FP32, i, BLOCK), vec_splat(-INFINITY));
}

/* The query at `position` sees no key past this many, which fill whole vectors. */
static int64_t reach(int64_t position, span keys) {
    return zf_round_up(zf_min(position - keys.position + 1, keys.count), LANES);
}

static void clear_from(float *scores, int64_t first) {
    memset(scores + first, 0, (size_t)(BLOCK - first) * sizeof *scores);
}

typedef struct {
    float greatest, sum;
} running_softmax;

/* Turns a row of scores into weights, and rescales what earlier blocks added to the output. */
static void weigh_row(const zf_attention_op *op, running_softmax *softmax, float *scores,
                      int64_t position, span keys, float *output) {
    int64_t end = reach(position, keys);
    clear_from(scores, end);
    vec greatest = vec_splat(softmax->greatest), sum = {0};
    for (int64_t i = 0; i < end; i += LANES)
        greatest = vec_max(visible_scores(op, scores, i, position, keys), greatest);
    float shift = vec_greatest(greatest), rescale = expf(softmax->greatest - shift);
    for (int64_t i = 0; i < end; i += LANES) {
        vec weights = vec_exp(visible_scores(op, scores, i, position, keys) - shift);
        vec_store(scores, ZF_FP32, i, BLOCK, weights);
        sum += weights;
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
    for (int64_t row = 0; row < BLOCK; row++)
        softmax[row] = (running_softmax){-FLT_MAX, 0}; /* finite: a block may show a row no key */
    clear_block(output);
    view_copy(q, head_of(op, op->q, op->q_stride, queries, head), queries.count, size, op->scale);

    int64_t earliest = zf_max(queries.position - op->window + 1, 0) / BLOCK * BLOCK;
    for (int64_t position = earliest; position <= queries.position; position += BLOCK) {
        span keys = block_at(sequence, position);
        bool is_diagonal = position == queries.position;
        view k = head_of(op, op->k, op->k_stride, keys, kv_head);
        view v = head_of(op, op->v, op->v_stride, keys, kv_head);
        multiply(SET, is_diagonal,
                 (matrices){queries.count, keys.count, size, q, k, .c = scores, .b_is = TRANSPOSED},
                 scratch);
        for (int64_t row = 0; row < queries.count; row++)
            weigh_row(op, &softmax[row], view_row(scores, row), queries.position + row, keys,
                      view_row(output, row));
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

static void differentiate_block(const zf_attention_backward_op *backward, const key_block *keys,
                                span queries, int64_t head, float *scratch) {
    const zf_attention_op *op = &backward->attention;
    int64_t size = op->head_size, rows = queries.count, columns = keys->tokens.count;
    view q = take_block(&scratch, size), d_out = take_block(&scratch, size);
    bool is_diagonal = queries.position == keys->tokens.position;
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
    for (int64_t row = 0; row < rows; row++) {
        float row_logsumexp = op->logsumexp[(queries.token + row) * op->heads + head];
        float mean = dot(view_row(d_out, row), view_row(out, row), op->type, size);
        float *weight_row = view_row(weights, row), *d_row = view_row(d_scores, row);
        int64_t end = reach(queries.position + row, keys->tokens);
        clear_from(weight_row, end);
        clear_from(d_row, end);
        for (int64_t i = 0; i < end; i += LANES) {
            vec scores = visible_scores(op, weight_row, i, queries.position + row, keys->tokens);
            vec weight = vec_exp(scores - row_logsumexp);
            vec_store(weight_row, ZF_FP32, i, BLOCK, weight);
            vec_store(d_row, ZF_FP32, i, BLOCK,
                      weight * (vec_load(d_row, ZF_FP32, i, BLOCK) - mean));
        }
    }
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

    int64_t end = zf_min(sequence.count, tokens.position + count - 1 + op->window);
    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; head++)
        for (int64_t position = tokens.position; position < end; position += BLOCK)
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
