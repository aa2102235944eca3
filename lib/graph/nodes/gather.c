/* The rows of the tokens that have a target, which are all that the head reads. */
#include "graph/nodes/node.h"

static void gather_forward(const zf_frame *frame, const zf_graph_node *node) {
    ZF_EMIT(frame, move_columns, .columns = frame->tokens,
            .column_bytes = node->out.width * zf_dtype_bytes(frame->graph->type),
            .from = zf_value_at(frame, node->in[0]), .from_index = frame->target_rows,
            .to = zf_value_at(frame, node->out));
}

static void gather_backward(const zf_frame *frame, const zf_graph_node *node) {
    ZF_EMIT(frame, move_columns, .columns = frame->tokens,
            .column_bytes = node->out.width * zf_dtype_bytes(frame->graph->type),
            .from = zf_gradient_at(frame, node->out), .to_index = frame->target_rows,
            .to = zf_gradient_at(frame, node->in[0]));
}

const zf_node_rules zf_gather_rules = {.forward = gather_forward, .backward = gather_backward};
