/* What a kind of node provides, and what it may use. Each kind has a file in this folder, in whose
 * comments T is the frame's tokens. */
#ifndef ZF_GRAPH_NODES_NODE_H
#define ZF_GRAPH_NODES_NODE_H

#include <stddef.h>

#include "graph/frame.h"

typedef struct {
    void (*forward)(const zf_frame *, const zf_graph_node *);

    /* Writes the inputs' gradients. If the result is recomputed, it writes that again too. */
    void (*backward)(const zf_frame *, const zf_graph_node *);

    /* Writes the parameters' gradients, if `backward` does not. It needs the input. */
    void (*weight_gradient)(const zf_frame *, const zf_graph_node *);

    int64_t (*workspace_bytes)(const zf_graph *, const zf_graph_node *, zf_room); /* or NULL */
} zf_node_rules;

#define ZF_DECLARE_RULES(KIND, name) extern const zf_node_rules zf_##name##_rules;
ZF_NODES(ZF_DECLARE_RULES)

#define ZF_EMIT(frame, op, ...)                                                                    \
    (frame)->emit((frame)->sink, &(zf_op){.kind = ZF_OP_##op, .as.op = {__VA_ARGS__}})

enum { ZF_FLOAT_BYTES = sizeof(float) };

const zf_subgraph *zf_subgraph_of(const zf_frame *frame);
const zf_activation *zf_activation_of(const zf_frame *frame, zf_value value);

/* From one token's row to the next's. */
int64_t zf_stride_of(const zf_frame *frame, zf_value value);

/* These give NULL for the value {0} and for ZF_NO_PARAM. */
void *zf_value_at(const zf_frame *frame, zf_value value);
void *zf_gradient_at(const zf_frame *frame, zf_value value);
zf_param_address zf_param_at(const zf_frame *frame, int64_t index);

/* The node's part of the cache, or NULL unless it is sampling. */
void *zf_cache_of(const zf_frame *frame, const zf_graph_node *node);

/* Whether backward adds to the gradient of the node's input, which a later node has begun. */
bool zf_adds_to_gradient(const zf_frame *frame, const zf_graph_node *node);

/* What the node's dropout draws its masks from, so that no two nodes share them. */
uint64_t zf_dropout_key_of(const zf_frame *frame, const zf_graph_node *node);

#endif
