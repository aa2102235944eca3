/* What sampling keeps from one step to the next, node by node: attention's keys and values for each
 * token, and a convolution's tail and the delta rule's state for each sequence. */
#ifndef ZF_GRAPH_CACHE_H
#define ZF_GRAPH_CACHE_H

#include "graph/graph.h"

typedef struct {
    int64_t rows, slots; /* the tokens, and the sequences, that there is room for */
} zf_cache_size;

/* The bytes that a layer's first `nodes` take. Each node's part follows those before it. */
int64_t zf_cache_offset(const zf_graph *graph, int64_t layer, int64_t nodes, zf_cache_size size);

static inline int64_t zf_cache_bytes(const zf_graph *graph, int64_t layer, zf_cache_size size) {
    return zf_cache_offset(graph, layer, zf_graph_layer(graph, layer)->subgraph->node_count, size);
}

#endif
