/* The embedding. Its backward goes by slices of its tables, so it is not among its rules. */
#include "graph/emit.h"
#include "graph/nodes/adapter.h"

static void embed_forward(const zf_frame *frame, const zf_graph_node *node) {
    zf_place_token_rows(frame, node);
    ZF_EMIT(frame, embed, .type = frame->graph->type, .tokens = frame->tokens,
            .width = node->out.width, .table = zf_param_at(frame, node->weight).weights,
            .position_table = zf_param_at(frame, node->as.embed.positions).weights,
            .ids = frame->ids, .positions = frame->positions, .scale = (float)node->scale,
            .out = zf_value_at(frame, node->out));
}

static void embed_backward(const zf_frame *frame, const zf_param *table, int64_t first,
                           int64_t count, float *gradient) {
    const zf_graph_node *node = &zf_subgraph_of(frame)->nodes[0];
    ZF_EMIT(frame, embed_backward, .type = frame->graph->type, .tokens = frame->tokens,
            .width = table->length, .first = first, .count = count,
            .frozen_id = table->padding_column, .d_out = zf_gradient_at(frame, node->out),
            .ids = table->is_by_token ? frame->ids : frame->positions,
            .scale = table->is_by_token ? (float)node->scale : 1, .gradient = gradient);
}

void zf_emit_embedding_backward(const zf_frame *frame, const zf_param *table, int64_t first,
                                int64_t count, float *gradient) {
    if (table->role == ZF_BASE)
        embed_backward(frame, table, first, count, gradient);
    else
        for (zf_token_run run = {.row = first}; zf_next_tokens(frame->graph, first + count, &run);)
            embed_backward(frame, table - table->distance, run.id, run.count,
                           gradient ? gradient + (run.row - first) * table->length : NULL);
}

const zf_node_rules zf_embed_rules = {.forward = embed_forward};
