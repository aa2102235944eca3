/* What it takes to try a model: the buffers of eval and sample, and for keeping the best of a run.
 */
#include <math.h>

#include "layout/parts.h"

/* With no table's gradient to write, the head reads only the table for each chunk. */
enum { EVALUATED_HEAD_TOKENS = 512 };

int64_t zf_cache_offset(const zf_layout *layout, int64_t layer) {
    int64_t row_width = 0;
    for (int64_t before = 0; before < layer; before++) {
        const zf_subgraph *block = zf_graph_layer(&layout->graph, before)->subgraph;
        for (const zf_graph_node *node = block->nodes; node < block->nodes + block->node_count;
             node++)
            if (node->kind == ZF_NODE_ATTENTION)
                row_width += node->in[1].width + node->in[2].width;
    }
    return zf_multiply(layout->cache_rows, row_width * zf_dtype_bytes(layout->graph.type));
}

/* A step takes a micro-batch of prompts, and a token of each other sequence. The cache holds the
 * longest sequence beside others of the mean length. */
static void lay_out_sampling(zf_layout *layout, const zf_job *job) {
    const zf_shape *shape = &job->model.shape;
    int64_t slots = job->global_batch, mean = (int64_t)ceil(zf_job_mean_seq_len(job));
    layout->micro_batch.tokens =
        zf_add(layout->micro_batch.tokens, zf_round_up(slots - 1, job->seq_len));
    layout->pass_tokens = layout->step_tokens = layout->micro_batch.tokens;
    layout->head_chunk.tokens = slots;
    layout->cache_rows = zf_add(job->seq_len, zf_multiply(slots - 1, mean));
    int64_t indices = zf_multiply(slots, job->seq_len + 1);
    DEVICE(KV_CACHE, "kv cache", zf_cache_offset(layout, shape->layers), 1);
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
