/* An adapter's part in the nodes that it adapts: see graph/lora.h. */
#ifndef ZF_GRAPH_NODES_ADAPTER_H
#define ZF_GRAPH_NODES_ADAPTER_H

#include "graph/nodes/node.h"

/* A linear layer's. Forward begins with zf_adapter_reduce, which writes all that is saved. */
void zf_adapter_reduce(const zf_frame *frame, const zf_graph_node *node);
void zf_adapter_forward(const zf_frame *frame, const zf_graph_node *node);
void zf_adapter_backward(const zf_frame *frame, const zf_graph_node *node);
void zf_adapter_weight_gradient(const zf_frame *frame, const zf_graph_node *node);
int64_t zf_adapter_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room);

/* Some of a table's token rows, whose tokens have consecutive ids. */
typedef struct {
    int64_t row, count, id;
} zf_token_run;

/* Moves `run` on, among the rows before `end`. It starts with no `count`. */
bool zf_next_tokens(const zf_graph *graph, int64_t end, zf_token_run *run);
int64_t zf_token_rows(const zf_frame *frame, const zf_graph_node *node);

/* Copies them over their tokens' columns of the frozen table. */
void zf_place_token_rows(const zf_frame *frame, const zf_graph_node *node);

#endif
