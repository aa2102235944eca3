/* Attention as batched GEMMs, a block of queries at a time against the keys that it can see, so
 * that memory is linear in the length.
 *
 * A GEMM is one key head of one sequence. The query heads of its group are rows of one matrix,
 * so one call covers every head, and the GEMM itself sums d_k and d_v over the group. */
#include <inttypes.h>

#include "base/integers.h"
#include "gemm.h"
#include "sequences.h"

enum { ALIGNMENT = 256 }; /* what cuBLAS can make use of */

/* [sequence][kv head][position][group][head_size] */
typedef struct {
    void *elements;
    zf_dtype type;
    int64_t group;
} grouped;

typedef struct {
    const zf_cuda_queue *queue;
    const zf_attention_op *op;
    grouped q, k, v, d_out, d_k, d_v;
    grouped result; /* out, or d_q */
    int64_t queries_at_once;
    zf_score_block block;
} attention;

static int64_t round_up(int64_t count) {
    return zf_aligned_part(count + ZF_TENSOR_CORE_MULTIPLE - 1);
}

static void *take(char **room, zf_dtype type, int64_t count) {
    char *taken = *room + -(uintptr_t)*room % ALIGNMENT;
    *room = zf_element(taken, type, count);
    return taken;
}

static int64_t padded_length(const attention *work) {
    return work->block.sequences.padded_length;
}

static int64_t elements_in(const attention *work, int64_t heads) {
    return work->block.sequences.count * padded_length(work) * heads * work->op->head_size;
}

static grouped take_grouped(char **room, const attention *work, zf_dtype type, int64_t heads) {
    return (grouped){take(room, type, elements_in(work, heads)), type, heads / work->op->kv_heads};
}

/* False unless there is room for `least_queries` at a time. */
static bool lay_out(attention *work, int64_t length, int64_t least_queries) {
    const zf_attention_op *op = work->op;
    char *room = op->workspace;
    work->block.sequences.padded_length = length;
    work->q = take_grouped(&room, work, op->type, op->heads);
    work->d_out = take_grouped(&room, work, op->type, op->heads);
    work->result = take_grouped(&room, work, op->type, op->heads);
    work->k = take_grouped(&room, work, op->type, op->kv_heads);
    work->v = take_grouped(&room, work, op->type, op->kv_heads);
    work->d_k = take_grouped(&room, work, ZF_FP32, op->kv_heads);
    work->d_v = take_grouped(&room, work, ZF_FP32, op->kv_heads);

    int64_t spare = op->workspace_bytes - (room - (char *)op->workspace) - 4 * ALIGNMENT;
    int64_t scores = work->block.sequences.count * op->heads * round_up(length);
    int64_t fit = spare / (scores * 2 * (zf_dtype_bytes(ZF_FP32) + zf_dtype_bytes(op->type)));
    if (fit < least_queries)
        return false;
    work->queries_at_once = fit >= length ? length : zf_preferably_aligned(fit);
    scores *= work->queries_at_once;
    work->block.scores = take(&room, ZF_FP32, scores);
    work->block.d_weights = take(&room, ZF_FP32, scores);
    work->block.weights = take(&room, op->type, scores);
    work->block.d_scores = take(&room, op->type, scores);
    return true;
}

/* Where there is room, a little more padding spares every GEMM a call for its odd end. */
static bool start_batch(attention *work) {
    int64_t longest = padded_length(work);
    work->block.first_query = work->block.queries = 0;
    return lay_out(work, round_up(longest), ZF_TENSOR_CORE_MULTIPLE) || lay_out(work, longest, 1) ||
           zf_fail(work->queue->error, ZF_FAILED,
                   "a workspace of %" PRId64 " bytes is too small for one query at a time",
                   work->op->workspace_bytes);
}

static bool next_block(attention *work) {
    zf_score_block *block = &work->block;
    block->first_query += block->queries;
    block->queries = zf_min(work->queries_at_once, padded_length(work) - block->first_query);
    block->first_key = zf_aligned_part(zf_max(block->first_query + 1 - work->op->window, 0));
    block->keys = work->op->is_bidirectional
                      ? padded_length(work)
                      : block->first_query + block->queries - block->first_key;
    block->stride = round_up(block->keys);
    return block->queries > 0;
}

typedef enum { FROM_TOKENS, TO_TOKENS } direction;

static bool regroup(const attention *work, grouped array, direction way, const void *tokens,
                    int64_t stride) {
    const zf_attention_op *op = work->op;
    zf_regroup_op move = {.type = op->type,
                          .grouped_type = array.type,
                          .sequences = work->block.sequences,
                          .kv_heads = op->kv_heads,
                          .group = array.group,
                          .head_size = op->head_size,
                          .stride = stride,
                          .to_tokens = way == TO_TOKENS,
                          .tokens = (void *)tokens,
                          .grouped = array.elements};
    return zf_queued(work->queue, zf_cuda_regroup(work->queue->stream, &move));
}

static bool group_inputs(const attention *work) {
    const zf_attention_op *op = work->op;
    return regroup(work, work->q, FROM_TOKENS, op->q, op->q_stride) &&
           regroup(work, work->k, FROM_TOKENS, op->k, op->k_stride) &&
           regroup(work, work->v, FROM_TOKENS, op->v, op->v_stride);
}

/* Each of attention's GEMMs runs over the same three extents, in some order. */
typedef struct {
    zf_axis queries, keys, head;
} axes;

static zf_operand heads_from(const attention *work, grouped array, int64_t position, zf_axis rows,
                             zf_axis columns) {
    int64_t size = work->op->head_size, width = array.group * size;
    return (zf_operand){zf_element(array.elements, array.type, position * width),
                        array.type,
                        rows,
                        columns,
                        size,
                        padded_length(work) * width};
}

static zf_operand queries_of(const attention *work, grouped array, axes along) {
    return heads_from(work, array, work->block.first_query, along.queries, along.head);
}

static zf_operand keys_of(const attention *work, grouped array, axes along) {
    return heads_from(work, array, work->block.first_key, along.keys, along.head);
}

static zf_operand pairs_of(const attention *work, const void *array, zf_dtype type, axes along) {
    int64_t stride = work->block.stride, rows = work->block.queries * work->q.group;
    return (zf_operand){array, type, along.queries, along.keys, stride, rows * stride};
}

static bool multiply(const attention *work, axes along, zf_batched_gemm gemm) {
    gemm.size[along.queries] = work->block.queries * work->q.group;
    gemm.size[along.keys] = work->block.keys;
    gemm.size[along.head] = work->op->head_size;
    gemm.size[ZF_BATCH] = work->block.sequences.count * work->op->kv_heads;
    return zf_cuda_multiply(work->queue, gemm);
}

/* pairs = scale queries keys' */
static bool pair_up(const attention *work, float *pairs, float scale, grouped queries,
                    grouped keys) {
    axes along = {.queries = ZF_M, .keys = ZF_N, .head = ZF_K};
    return multiply(work, along,
                    (zf_batched_gemm){.a = queries_of(work, queries, along),
                                      .b = keys_of(work, keys, along),
                                      .c = pairs_of(work, pairs, ZF_FP32, along),
                                      .scale = scale});
}

/* queries = scale pairs keys */
static bool sum_over_keys(const attention *work, grouped queries, float scale, const void *pairs,
                          grouped keys) {
    axes along = {.queries = ZF_M, .keys = ZF_K, .head = ZF_N};
    return multiply(work, along,
                    (zf_batched_gemm){.a = pairs_of(work, pairs, work->op->type, along),
                                      .b = keys_of(work, keys, along),
                                      .c = queries_of(work, queries, along),
                                      .scale = scale});
}

/* keys += scale pairs' queries */
static bool add_over_queries(const attention *work, grouped keys, float scale, const void *pairs,
                             grouped queries) {
    axes along = {.queries = ZF_K, .keys = ZF_M, .head = ZF_N};
    return multiply(work, along,
                    (zf_batched_gemm){.a = pairs_of(work, pairs, work->op->type, along),
                                      .b = queries_of(work, queries, along),
                                      .c = keys_of(work, keys, along),
                                      .scale = scale,
                                      .accumulate = true});
}

static bool attend_block(const attention *work) {
    const zf_score_block *block = &work->block;
    return pair_up(work, block->scores, work->op->scale, work->q, work->k) &&
           zf_queued(work->queue, zf_cuda_softmax(work->queue->stream, work->op, block)) &&
           sum_over_keys(work, work->result, 1, block->weights, work->v);
}

static bool attend_batch(attention *work) {
    const zf_attention_op *op = work->op;
    bool ok = start_batch(work) && group_inputs(work);
    while (ok && next_block(work))
        ok = attend_block(work);
    return ok && regroup(work, work->result, TO_TOKENS, op->out, op->heads * op->head_size);
}

bool zf_cuda_attention(const zf_cuda_queue *queue, const zf_attention_op *op) {
    attention work = {.queue = queue, .op = op};
    for (uint64_t taken = 0; zf_next_sequences(op, &taken, &work.block.sequences);)
        if (!attend_batch(&work))
            return false;
    return true;
}

/* d_v follows d_k in the workspace. */
static bool clear_key_sums(const attention *work) {
    int64_t count = elements_in(work, work->op->kv_heads);
    char *first = work->d_k.elements, *end = zf_element(work->d_v.elements, ZF_FP32, count);
    return zf_queued(work->queue,
                     cudaMemsetAsync(first, 0, (size_t)(end - first), work->queue->stream));
}

static bool differentiate_block(const attention *work) {
    const zf_score_block *block = &work->block;
    float scale = work->op->scale;
    return pair_up(work, block->scores, scale, work->q, work->k) &&
           pair_up(work, block->d_weights, 1, work->d_out, work->v) &&
           zf_queued(work->queue, zf_cuda_softmax_backward(work->queue->stream, work->op, block)) &&
           sum_over_keys(work, work->result, scale, block->d_scores, work->k) &&
           add_over_queries(work, work->d_k, scale, block->d_scores, work->q) &&
           add_over_queries(work, work->d_v, 1, block->weights, work->d_out);
}

static bool differentiate_batch(attention *work, const zf_attention_backward_op *backward) {
    const zf_attention_op *op = work->op;
    bool ok = start_batch(work) && group_inputs(work) && clear_key_sums(work) &&
              regroup(work, work->d_out, FROM_TOKENS, backward->d_out, op->heads * op->head_size);
    while (ok && next_block(work))
        ok = differentiate_block(work);
    return ok && regroup(work, work->result, TO_TOKENS, backward->d_q, op->q_stride) &&
           regroup(work, work->d_k, TO_TOKENS, backward->d_k, op->k_stride) &&
           regroup(work, work->d_v, TO_TOKENS, backward->d_v, op->v_stride);
}

bool zf_cuda_attention_backward(const zf_cuda_queue *queue,
                                const zf_attention_backward_op *backward) {
    attention work = {.queue = queue, .op = &backward->attention};
    for (uint64_t taken = 0; zf_next_sequences(work.op, &taken, &work.block.sequences);)
        if (!differentiate_batch(&work, backward))
            return false;
    for (int of_q = 0; backward->rope_table && of_q <= 1; of_q++) {
        zf_rope_op rope = zf_rope_backward(backward, of_q);
        if (!zf_queued(queue, zf_cuda_rope(queue->stream, &rope)))
            return false;
    }
    return true;
}
