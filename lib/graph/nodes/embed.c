/* The embedding. Its backward goes by slices of its tables, so it is not among its rules. */
#include "graph/emit.h"
#include "graph/nodes/adapter.h"

static void embed_forward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    const void *positions = zf_param_at(frame, node->as.embed.positions).weights;
    if (positions)
        positions = zf_element(positions, type, node->as.embed.position_offset * node->out.width);
    zf_place_token_rows(frame, node);
    ZF_EMIT(frame, embed, .type = type, .tokens = frame->tokens, .width = node->out.width,
            .table = zf_param_at(frame, node->weight).weights, .position_table = positions,
            .type_table = zf_param_at(frame, node->as.embed.types).weights, .ids = frame->ids,
            .positions = frame->positions, .types = frame->token_types, .scale = (float)node->scale,
            .out = zf_value_at(frame, node->out));
}

/* Each token reads the column `offset` + its id. */
typedef struct {
    const int32_t *ids;
    int64_t offset;
    double scale;
} table_reading;

static table_reading reading_of(const zf_frame *frame, const zf_graph_node *node,
                                const zf_param *table) {
    if (table->is_by_token)
        return (table_reading){frame->ids, 0, node->scale};
    if (table - zf_layer_param(frame->graph, frame->layer, 0) == node->as.embed.types)
        return (table_reading){frame->token_types, 0, 1};
    return (table_reading){frame->positions, node->as.embed.position_offset, 1};
}

static void embed_backward(const zf_frame *frame, const zf_param *table, int64_t first,
                           int64_t count, float *gradient) {
    const zf_graph_node *node = &zf_subgraph_of(frame)->nodes[0];
    table_reading reading = reading_of(frame, node, table);
    int64_t unread = zf_max(reading.offset - first, 0);
    if (unread >= count)
        return;
    ZF_EMIT(frame, embed_backward, .type = frame->graph->type, .tokens = frame->tokens,
            .width = table->length, .first = first + unread - reading.offset,
            .count = count - unread, .frozen_id = table->padding_column - reading.offset,
            .d_out = zf_gradient_at(frame, node->out), .ids = reading.ids,
            .scale = (float)reading.scale,
            .gradient = gradient ? gradient + unread * table->length : NULL);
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
