/* What it takes to try a model: the buffers of eval and sample, and for keeping the best of a run.
 */
#include <math.h>

#include "layout/parts.h"

/* With no table's gradient to write, the head reads only the table for each chunk. */
enum { EVALUATED_HEAD_TOKENS = 512 };

/* A step takes a micro-batch of prompts, and a token of each other sequence. The cache holds the
 * longest sequence beside others of the mean length. */
static void lay_out_sampling(zf_layout *layout, const zf_job *job) {
    int64_t slots = job->global_batch, mean = (int64_t)ceil(zf_job_mean_seq_len(job));
    layout->micro_batch.tokens =
        zf_add(layout->micro_batch.tokens, zf_round_up(slots - 1, job->seq_len));
    layout->pass_tokens = layout->step_tokens = layout->micro_batch.tokens;
    layout->head_chunk.tokens = slots;
    layout->cache_size = (zf_cache_size){zf_add(job->seq_len, zf_multiply(slots - 1, mean)), slots};
    int64_t bytes = 0;
    for (int64_t layer = 0; layer < layout->graph.blocks; layer++)
        bytes = zf_add(bytes, zf_cache_bytes(&layout->graph, layer, layout->cache_size));
    int64_t indices = zf_multiply(slots, job->seq_len + 1);
    DEVICE(KV_CACHE, "kv cache", bytes, 1);
    DEVICE(CACHE_TABLES, "kv cache", indices, WORD);
    PINNED(HOST_CACHE_TABLES, "tokens", indices, WORD);
    PINNED(HOST_NEXT_LOGITS, "tokens", slots, zf_logit_stride(&layout->graph) * WORD);
}

void zf_lay_out_inference(zf_layout *layout, const zf_job *job) {
    if (job->inference == ZF_EVALUATING)
        layout->head_chunk.tokens = zf_min(layout->head_chunk.tokens, EVALUATED_HEAD_TOKENS);
    if (job->inference == ZF_SAMPLING)
        lay_out_sampling(layout, job);
    int64_t largest = 0;
    for (int64_t i = 0; job->keep == ZF_BEST_MODEL && i < layout->partition.piece_count; i++)
        largest = zf_max(largest, layout->partition.pieces[i].size.parameters);
    PINNED(EVALUATED_PIECE, "transfers", largest, zf_dtype_bytes(job->precision));
}
