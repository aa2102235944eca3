/* A block's experts. They run after the rest of the block, on all the tokens of a pass and a group
 * at a time, so that a group's weights are fetched once and its gradient is finished at once.
 *
 *     forward     zf_emit_forward, for each micro-batch, which ends by routing its tokens
 *                 the host sorts the choices by expert
 *                 zf_emit_group_forward, for each group
 *                 zf_emit_experts_result
 *     backward    zf_emit_routing, for each micro-batch
 *                 zf_begin_experts_backward
 *                 zf_emit_group_backward, for each group
 *                 zf_emit_backward, for each micro-batch
 *
 * The other calls take a frame of the whole pass. See graph/expert_ops.h for choices and rows. */
#ifndef ZF_GRAPH_EXPERTS_H
#define ZF_GRAPH_EXPERTS_H

#include <stddef.h>

#include "graph/frame.h"

/* The last node of a block that has experts; otherwise NULL. */
static inline const zf_graph_node *zf_experts_of(const zf_graph *graph, int64_t layer) {
    const zf_subgraph *subgraph = zf_graph_layer(graph, layer)->subgraph;
    const zf_graph_node *last = &subgraph->nodes[subgraph->node_count - 1];
    return last->kind == ZF_NODE_EXPERTS ? last : NULL;
}

static inline int64_t zf_group_count(const zf_graph *graph) {
    return zf_divide_up(graph->experts.count, graph->experts.group_size);
}

/* A group's parameters follow each other: for each stack a matrix, and any bias. */
static inline int64_t zf_params_a_group(const zf_graph_node *node) {
    return ZF_STACKS * zf_params_a_module(node);
}

static inline int64_t zf_stack_param(const zf_graph_node *node, int64_t group, zf_stack_id stack) {
    return node->weight + group * zf_params_a_group(node) + stack * zf_params_a_module(node);
}

/* What passes between the block and its experts, for T tokens. All blocks use the same memory. */
typedef struct {
    void *input; /* [T][hidden] */
    float *sums; /* [T][hidden]: the block's output, and in backward the input's gradient */
    int32_t *chosen;
    float *weights, *d_weights, *gates, *d_gates; /* see zf_route_op */

    /* From the host, each with an entry for every choice of the pass: the rows' tokens, the rows'
     * choices, and the choices' rows. */
    int32_t *order;

    float *chance_sums, *d_chances; /* [experts], for the auxiliary loss */
    int64_t bytes;
} zf_routing;

enum { ZF_ORDER_LISTS = 3 };

/* With no `memory`, it gives only the bytes. */
zf_routing zf_routing_in(void *memory, const zf_graph *graph, int64_t tokens);

/* What a block's experts save for each token, behind its other saved activations. */
int64_t zf_experts_saved_bytes(const zf_graph *graph, int64_t layer);

/* From the block's saved activations to the routing's input and weights. */
void zf_emit_routing(const zf_frame *frame);

/* Expert e has the rows from starts[e] up to starts[e + 1]. */
void zf_emit_group_forward(const zf_frame *frame, int64_t group, const int64_t *starts);
void zf_emit_experts_result(const zf_frame *frame);
void zf_begin_experts_backward(const zf_frame *frame);
void zf_emit_group_backward(const zf_frame *frame, int64_t group, const int64_t *starts);

/* For the node: the workspace that a group needs. */
int64_t zf_group_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room);

#endif
